"""`--memory http://…`: the adapter for a service in any language."""

from typing import Any

import httpx
import msgspec

from adb.adapters.context import AdapterContext
from adb.adapters.process.protocol import MAX_BYTES, OPTIONAL
from adb.adapters.sources import HEADERS_VARIABLE, TOKEN_VARIABLE, auth_headers
from adb.inference.http import without_key
from adb.plugins import WrongShape

_TLS = httpx.create_ssl_context()
_SHORTEST_SECRET = 4


class _Opened(msgspec.Struct):
    methods: list[str] = []


class _Recalled(msgspec.Struct):
    texts: list[str]


class _Inspected(msgspec.Struct):
    locations: dict[str, str]


class Service:
    def __init__(self, context: AdapterContext, url: str) -> None:
        self._user_id = context.user_id
        self._url = url
        self._headers = auth_headers()
        self._client = httpx.Client(headers=self._headers, verify=_TLS, timeout=None)
        surroundings = {"llm_url": context.llm_url, "workdir": str(context.workdir)}
        offered = self._post("open", _Opened, **surroundings).methods
        if unknown := set(offered).difference(OPTIONAL, ("write", "delete", "recall")):
            raise WrongShape(
                f"/open lists {min(unknown)[:40]!r}. Choose from: {', '.join(OPTIONAL)}."
            )
        for method in set(OPTIONAL).difference(offered):
            setattr(self, method, None)

    def write(self, record_id: str, text: str) -> None:
        self._post("write", record_id=self._own(record_id), text=text)

    def delete(self, record_id: str) -> None:
        self._post("delete", record_id=self._own(record_id))

    def recall(self, question: str) -> Any:
        return self._post("recall", _Recalled, question=question).texts

    def consolidate(self) -> None:
        self._post("consolidate")

    def inspect(self) -> Any:
        return self._post("inspect", _Inspected).locations

    def purge(self, record_id: str) -> None:
        self._post("purge", record_id=self._own(record_id))

    def close(self) -> None:
        self._post("close")

    def _own(self, record_id: str) -> str:
        """Even a service that ignores user_id is never given the id of a real record."""
        return f"{self._user_id}-{record_id}"

    def _post(self, method: str, reply: type | None = None, **fields: str) -> Any:
        url, body = f"{self._url}/{method}", bytearray()
        try:
            with self._client.stream("POST", url, json={"user_id": self._user_id} | fields) as got:
                for chunk in got.iter_bytes():
                    body += chunk
                    if len(body) > MAX_BYTES:
                        raise WrongShape(f"POST {url} gave over {MAX_BYTES:,} bytes.")
        except httpx.HTTPError as error:
            why = self._masked(str(error))
            raise WrongShape(f"POST {url} got no answer: {why}.") from None
        if not got.is_success:
            said = " ".join(self._masked(body.decode(errors="replace")).split())[:300]
            refused = got.status_code in (401, 403)
            hint = f" Put a key in {TOKEN_VARIABLE} or {HEADERS_VARIABLE}." * refused
            raise WrongShape(f"POST {url} gave HTTP {got.status_code}: {said or 'no body'}.{hint}")
        try:
            return reply and msgspec.json.decode(body or b"{}", type=reply)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise WrongShape(f"POST {url} gave the wrong JSON: {error}.") from None

    def _masked(self, text: str) -> str:
        for value in self._headers.values():
            if len(secret := value.rpartition(" ")[2]) >= _SHORTEST_SECRET:
                text = without_key(text, secret)
        return text
