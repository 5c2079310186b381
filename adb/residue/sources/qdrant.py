"""`--search qdrant://`: every point of every collection, with its payload and its vectors."""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from adb.errors import InputError
from adb.residue.decoders import Blob, Unread
from adb.residue.sources.base import WINDOW, SourceContext, SourceError, missing_extra
from adb.residue.sources.census import UNREADABLE, Item
from adb.residue.sources.records import may_hold_others, record_blobs, record_items
from adb.residue.sources.server import Server, addresses_of, own_files

_PAGE = 500
_HTTP_PORT, _GRPC_PORT = 6333, 6334
_LONGEST_WAIT = 10
# The other types keep too few bits of a vector for it to be recognised.
_EXACT_ENOUGH = (None, "float32", "float16")
_PERMISSION = "reading every collection, as the read-only API key does"


class Qdrant(Server):
    default_port = _HTTP_PORT
    password_variables = ("QDRANT_API_KEY",)
    known_options = ("ca_certs",)

    def __init__(self, address: str, context: SourceContext) -> None:
        if address.partition("://")[2].startswith(("/", ".", "~")):
            raise InputError("For Qdrant's local mode, give its folder to --search as it is.")
        super().__init__(address, context)
        try:
            import qdrant_client  # noqa: F401
        except ImportError:
            raise missing_extra("qdrant") from None
        self._url = self.http_url()
        # Qdrant has no users, so what stands before the @ is the key.
        if self.user and not self.url.password:
            self.password = self.user
            self.passwords.append(self.user)
        self.user = ""

    def open(self) -> None:
        with self._connected() as client:
            self.version = f"Qdrant {client.info().version}"
            client.get_collections()  # The version is given without a key.
        self.searched = ["every point, with its payload and vectors"]
        ports = [self.port, _GRPC_PORT] if self.port == _HTTP_PORT else [self.port]
        self.addresses = [each for port in ports for each in addresses_of(self.host, port)]

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        from qdrant_client.http.exceptions import UnexpectedResponse

        with self._connected() as client:
            if (snapshots := _full_snapshots(client)) is None:
                yield Unread("other collections", _PERMISSION, code="needs-permission")
            elif snapshots:
                yield Unread("the server's snapshots", "", code="needs-restore")
            for name in self._names(client):
                place = f"collection {name}"
                try:
                    if self.covers(name):
                        yield from self._collection(client, name, place)
                    elif not self.is_left_to_another(name):
                        yield self.left_out(place)
                except UnexpectedResponse as error:
                    if error.status_code == 403:
                        yield Unread(place, _PERMISSION, code="needs-permission")
                    elif error.status_code != 404 or client.collection_exists(name):
                        raise
        yield own_files("they keep deleted points, compressed, until a segment is rebuilt")

    def items(self) -> Iterator[Item]:
        from qdrant_client.http.exceptions import UnexpectedResponse

        with self._connected() as client:
            names = self._names(client)
            if self.scope not in names and _full_snapshots(client) is None:
                yield Item("other collections", UNREADABLE, b"")
            for name in filter(may_hold_others, filter(self.covers, names)):
                place = f"collection {name}"
                try:
                    points = self._points(client, name, _settled(client, name), vectors=False)
                    keyed = ((each.id, each.payload) for each in points)
                    yield from record_items(place, "points", keyed)
                except UnexpectedResponse as error:
                    if error.status_code == 403:
                        yield Item(place, UNREADABLE, b"")
                    elif error.status_code != 404:
                        raise

    def _names(self, client: Any) -> list[str]:
        return sorted(each.name for each in client.get_collections().collections)

    def _collection(self, client: Any, name: str, place: str) -> Iterator[Blob | Unread]:
        info = _settled(client, name)
        if _is_behind(info):
            yield Unread(place, "some of its updates are not applied yet")
        vectors = info.config.params.vectors or {}
        for vector in vectors.values() if isinstance(vectors, dict) else [vectors]:
            if vector.datatype not in _EXACT_ENOUGH:
                yield Unread(place, "they are stored too coarsely to recognise", part="vectors")
        definition = [name, getattr(info.config, "metadata", None)]
        yield from record_blobs("live row", place, [{"in its name or metadata": definition}])
        points = self._points(client, name, info, vectors=True)
        yield from record_blobs("live row", place, (r for p in points for r in _records(p)))
        if client.list_snapshots(name):
            yield Unread(place, "", code="needs-restore", part="its snapshots")

    def _points(self, client: Any, name: str, info: Any, *, vectors: bool) -> Iterator[Any]:
        strict = info.config.strict_mode_config
        most = min(_PAGE, (strict and strict.enabled and strict.max_query_limit) or _PAGE)
        count, offset = min(10, most), None
        while True:
            points, offset = client.scroll(name, limit=count, offset=offset, with_vectors=vectors)
            self.amount["points"] += len(points)
            yield from points
            if offset is None:
                return
            size = 10 * sum(len(each.model_dump_json()) for each in points[::10])
            count = max(1, min(4 * count, most, count * 4 * WINDOW // (size + 1)))

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        import ssl

        from qdrant_client import QdrantClient
        from qdrant_client.common.client_exceptions import QdrantException
        from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

        try:
            own: dict[str, Any] = {"timeout": math.ceil(self.context.timeout)}
            if "ca_certs" in self.options:
                own["verify"] = ssl.create_default_context(cafile=self.options["ca_certs"])
            with warnings.catch_warnings(action="ignore"):  # That a key is sent without TLS.
                client = QdrantClient(
                    self._url, api_key=self.password or None, check_compatibility=False, **own
                )
            with closing(client):
                yield client
        except UnexpectedResponse as error:
            raise SourceError(f"It answered {error.status_code} {error.reason_phrase}.") from None
        except ResponseHandlingException as error:
            if isinstance(error.source, ValueError):  # Its message quotes the reply.
                raise SourceError("The client can't read its answer. Upgrade it.") from None
            raise SourceError(f"The request failed: {str(error.source).rstrip('.')}.") from None
        except QdrantException:
            raise SourceError("It limits the rate of requests.") from None
        except ValueError:
            raise SourceError("Its answer is not that of Qdrant.") from None
        except OSError as error:
            raise SourceError(f"{error}.") from None


def _full_snapshots(client: Any) -> list[Any] | None:
    """Return None to a token for only some collections, which is not told that others exist."""
    from qdrant_client.http.exceptions import UnexpectedResponse

    try:
        return list(client.list_full_snapshots())
    except UnexpectedResponse as error:
        if error.status_code != 403:
            raise
    return None


def _settled(client: Any, name: str) -> Any:
    """Return what is known of a collection, once it has applied the updates that it accepted."""
    deadline = time.monotonic() + _LONGEST_WAIT
    while _is_behind(info := client.get_collection(name)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return info


def _is_behind(info: Any) -> bool:
    queue = getattr(info, "update_queue", None)
    return bool(queue and (queue.length or getattr(queue, "deferred_points", 0)))


def _records(point: Any) -> list[dict[str, Any]]:
    """They are two, since a payload may have fields of the same names."""
    named = point.vector if isinstance(point.vector, dict) else {"": point.vector}
    # A sparse vector has only the hashes of words.
    dense = [each for each in named.values() if isinstance(each, list)]
    own = {"id": point.id, "vector": dense, "shard key": point.shard_key}
    return [own, point.payload or {}]
