"""Requests to OpenSearch or Elasticsearch, each through its own maker's client."""

import json
import os
from base64 import b64encode
from typing import Any
from urllib.parse import urlencode

from adb.residue.sources.base import SourceError, missing_extra
from adb.residue.sources.server import Server


class RefusedError(SourceError):
    """The server answered with an error."""

    def __init__(self, status: int, reply: object) -> None:
        error = reply.get("error") if isinstance(reply, dict) else None
        # Its reason may quote a document.
        self.status, self.type = status, error.get("type", "") if isinstance(error, dict) else ""
        super().__init__(f"It answered {status} {self.type}".rstrip() + ".")


class Client:
    def __init__(self, server: Server) -> None:
        self._timeout = server.context.timeout
        self._headers = {"content-type": "application/json", "accept": "application/json"}
        if server.user:
            pair = b64encode(f"{server.user}:{server.password}".encode()).decode()
            self._headers["authorization"] = f"Basic {pair}"
            server.passwords.append(pair)
        elif server.url.scheme == "elasticsearch" and (key := os.environ.get("ELASTIC_API_KEY")):
            self._headers["authorization"] = f"ApiKey {key}"
            server.passwords.append(key)
        self._where: dict[str, Any] = {"host": server.host, "port": server.port}
        self._where["ca_certs"] = server.options.get("ca_certs")
        self._is_tls = server.http_url().startswith("https")
        self._is_elastic = server.url.scheme == "elasticsearch"
        self._node: Any = None
        try:
            __import__("elastic_transport" if self._is_elastic else "opensearchpy")
        except ImportError:
            raise missing_extra(server.url.scheme) from None

    def __call__(self, method: str, path: str, body: object = None, **query: object) -> Any:
        target = f"{path}?{urlencode(query)}" if query else path
        data = None if body is None else json.dumps(body).encode()
        send = self._to_elasticsearch if self._is_elastic else self._to_opensearch
        try:
            status, text = send(method, target, data)
        except OSError as error:
            raise SourceError(f"{error}.") from None
        try:
            reply = json.loads(text)
        except ValueError:
            reply = None
        if not 200 <= status < 300:
            raise RefusedError(status, reply)
        if not isinstance(reply, dict):
            raise SourceError("Its answer is not that of a search server.")
        return reply

    def close(self) -> None:
        if self._node:
            self._node.close()
            self._node = None

    def _to_opensearch(self, method: str, target: str, data: bytes | None) -> tuple[int, Any]:
        from opensearchpy import Urllib3HttpConnection, exceptions

        try:
            self._node = self._node or Urllib3HttpConnection(
                **self._where, use_ssl=self._is_tls, timeout=self._timeout
            )
            # Any error that it raised, it would also log, with the reply.
            status, _, text = self._node.perform_request(
                method, target, body=data, ignore=range(300, 600), headers=self._headers
            )
        except exceptions.ConnectionError as error:
            raise _unreached(error.info) from None
        except exceptions.ImproperlyConfigured as error:
            raise SourceError(str(error)) from None
        return status, text

    def _to_elasticsearch(self, method: str, target: str, data: bytes | None) -> tuple[int, Any]:
        from elastic_transport import NodeConfig, TransportError, Urllib3HttpNode

        try:
            scheme = "https" if self._is_tls else "http"
            self._node = self._node or Urllib3HttpNode(
                NodeConfig(scheme, **self._where, request_timeout=self._timeout)
            )
            meta, text = self._node.perform_request(method, target, data, self._headers)
        except TransportError as error:
            raise _unreached(next(iter(error.errors), error)) from None
        except ValueError as error:
            raise SourceError(f"{error}.") from None
        return meta.status, text


def _unreached(cause: object) -> SourceError:
    return SourceError(f"The request failed: {str(cause).rstrip('.')}.")
