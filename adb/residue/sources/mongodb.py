"""`--search mongodb://`: every collection, and the history that the server keeps of them."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

from adb.errors import InputError
from adb.residue.decoders import Blob, Unread
from adb.residue.sources.base import SourceContext, SourceError, batched, missing_extra
from adb.residue.sources.census import UNREADABLE, Item, is_ours
from adb.residue.sources.mongodb_oplog import OPLOG, Oplog
from adb.residue.sources.records import may_hold_others, record_blobs, record_items
from adb.residue.sources.server import Server, addresses_of, own_files
from adb.residue.sources.streams import read_stream
from adb.schemas.residue import Kind

# Unauthorized, and what Atlas answers in its place.
_REFUSED = (13, 8000)
# CommandNotFound, CommandNotSupported, and DocumentDB's code for the same.
_UNSUPPORTED = (59, 115, 303)
_THE_SERVERS_OWN = ("config", "local")
_PREIMAGES = "system.preimages"
# Of the `system.` collections, the others hold credentials or repeat what is read elsewhere.
_SYSTEM_KINDS: dict[str, Kind] = {"system.js": "live row", "system.profile": "log"}
_ENCRYPTED = 6
_LONGEST_CONNECTING = 10
_ROLES = ("readAnyDatabase", "clusterMonitor")


class MongoDB(Server):
    known_options = None
    lasting: tuple[Kind, ...] = ("wal",)

    def __init__(self, address: str, context: SourceContext) -> None:
        super().__init__(address, context)
        try:
            import pymongo  # noqa: F401
        except ImportError:
            raise missing_extra("mongodb") from None
        if not self.server:
            raise InputError("Give --search as mongodb://USER:PASSWORD@HOST:PORT.")
        self._uri = f"{self.scheme}://{self.url.netloc}/{self.scope}?{self.url.query}"
        self.passwords += filter(None, [self.options.get("tlsCertificateKeyFilePassword")])
        self._oplog = Oplog(context.whole_history)

    def open(self) -> None:
        from pymongo.errors import OperationFailure

        with self._connected() as client:
            hello = client.admin.command("isMaster")
            if not hello["ismaster"]:
                raise SourceError("It is a secondary, which may lag. Name its primary.")
            status = client.admin.command("connectionStatus")
            self._users = status.get("authInfo", {}).get("authenticatedUsers", [])
            client.list_database_names()  # It fails if the server wants a password.
            self.version = f"MongoDB {client.server_info()['version']}"
            self.searched = ["every document and GridFS file", "the slow-query log"]
            self._is_router = hello.get("msg") == "isdbgrid"
            self._has_oplog = "setName" in hello
            if self._has_oplog:
                with suppress(OperationFailure):  # Each pass gives the gap.
                    self._oplog.open(client)
                    self.searched += ["the oplog", "the old versions that the server keeps"]
            members = (each.rpartition(":") for each in hello.get("hosts", ()))
            nodes = {*client.nodes, *((host, int(port)) for host, _, port in members)}
        self.addresses = sorted({each for node in nodes for each in addresses_of(*node)})

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        with self._connected() as client:
            keeps_preimages = False
            for each in self._collections(client):
                if isinstance(each, Unread):
                    yield each
                    continue
                collection, listed = each
                place = f"collection {collection.full_name}"
                yield from self._if_allowed(place, self._documents(collection, listed, place))
                images = listed.get("options", {}).get("changeStreamPreAndPostImages", {})
                keeps_preimages |= images.get("enabled", False)
            if self._has_oplog:
                yield from self._if_allowed(OPLOG, self._oplog.read(client, self.amount))
                yield from self._if_allowed("old versions", self._oplog.snapshots(client))
                yield from self._preimages(client, keeps_preimages)
            if self._is_router:
                why = "each shard has its own oplog"
                yield Unread("the history of changes", why, code="held-elsewhere")
            yield from self._if_allowed("slow-query log", _log(client))
        yield own_files("they are compressed in WiredTiger's own format")

    def items(self) -> Iterator[Item]:
        from pymongo.errors import OperationFailure

        with self._connected() as client:
            for each in self._collections(client):
                if isinstance(each, Unread):
                    name = each.place.removeprefix("database ")
                    if self.covers(name) and name not in _THE_SERVERS_OWN:
                        yield Item(each.place, UNREADABLE, b"")
                    continue
                collection, listed = each
                if _is_users_data(collection, listed):
                    place = f"collection {collection.full_name}"
                    keyed = ((one.get("_id", one), one) for one in collection.find())
                    try:
                        yield from record_items(place, "documents", keyed)
                    except OperationFailure as error:
                        if error.code not in _REFUSED:
                            raise
                        yield Item(place, UNREADABLE, b"")

    def _collections(self, client: Any) -> Iterator[tuple[Any, dict[str, Any]] | Unread]:
        """Yield each collection to search, with its entry in the list, or what is left out."""
        from pymongo.errors import OperationFailure

        try:
            # By default, those that the user may not read would be left out in silence.
            listed = client.list_databases(nameOnly=True, authorizedDatabases=False)
            names = [each["name"] for each in listed]
        except OperationFailure as error:
            yield self._refusal("other databases", error)
            names = [self.scope] if self.scope else client.list_database_names()
        for name in names:
            is_wanted = self.covers(name) or name in _THE_SERVERS_OWN
            if not self.covers(name) and self.is_left_to_another(name):
                continue
            try:
                entries = [each for each in client[name].list_collections() if _is_read(each)]
            except OperationFailure as error:
                yield self._refusal(f"database {name}", error)
                continue
            if is_wanted:
                yield from ((client[name][each["name"]], each) for each in entries)
            elif entries:
                yield self.left_out(f"database {name}")

    def _documents(
        self, collection: Any, listed: dict[str, Any], place: str
    ) -> Iterator[Blob | Unread]:
        kind = _SYSTEM_KINDS.get(collection.name, "live row")
        if collection.database.name in _THE_SERVERS_OWN:
            # Such as the copy that findAndModify keeps in config.image_collection, to retry.
            kind = "old version"
        definition = [collection.full_name, listed.get("options", {})]
        yield from record_blobs(kind, place, [{"in its name or definition": definition}])
        if listed.get("type") == "view":
            return
        query: dict[str, Any] = {}
        if _is_gridfs(collection):
            query = {"data": {"$not": {"$type": "binData"}}}
            yield from self._files(collection, place)
        encrypted: set[str] = set()

        def documents() -> Iterator[dict[str, Any]]:
            for document in collection.find(query):
                self.amount["documents"] += 1
                encrypted.update(key for key, each in document.items() if _is_encrypted(each))
                yield document

        yield from record_blobs(kind, place, documents())
        for field in sorted(encrypted):
            yield Unread(place, "the client encrypts it", code="ciphertext", part=field)

    def _files(self, chunks: Any, place: str) -> Iterator[Blob | Unread]:
        """Join each file's chunks, since a value may cross them and a format needs them all."""
        binary = {"data": {"$type": "binData"}}
        yield from record_blobs("live row", place, chunks.find(binary, {"data": False}))
        in_order = chunks.find(binary).sort([("files_id", 1), ("n", 1)])
        for _, own in groupby(in_order, lambda chunk: chunk.get("files_id")):
            self.amount["files"] += 1
            file = io.BufferedReader(_Chunks(map(itemgetter("data"), own)))
            yield from read_stream(Blob("live row", place, b"", part="data"), file)

    def _preimages(self, client: Any, are_kept: bool) -> Iterator[Blob | Unread]:
        from pymongo.errors import OperationFailure

        place = "change streams' pre-images"
        try:
            images = client.config[_PREIMAGES].find()
            yield from record_blobs("old version", place, (each["preImage"] for each in images))
        except OperationFailure as error:
            gap = self._refusal(place, error, ["readPreimages"])
            resource = f'{{db: "config", collection: "{_PREIMAGES}"}}'
            role = (
                'db.getSiblingDB("admin").createRole({role: "readPreimages", roles: [], '
                f'privileges: [{{resource: {resource}, actions: ["find"]}}]}}); '
            )
            if are_kept:
                yield gap._replace(why=role + gap.why)

    def _if_allowed(self, place: str, found: Iterable[Blob | Unread]) -> Iterator[Blob | Unread]:
        from pymongo.errors import OperationFailure

        try:
            yield from found
        except OperationFailure as error:
            yield self._refusal(place, error)

    def _refusal(self, place: str, error: Any, roles: Iterable[str] = _ROLES) -> Unread:
        """Return the gap that a refused command leaves. Any other error is raised again."""
        if error.code in _UNSUPPORTED:
            return Unread(place, "the server has no command for it", code="server-internals")
        if error.code not in _REFUSED:
            raise error
        user = self._users[0] if self._users else {"user": "USER", "db": "admin"}
        of_admin = [{"role": each, "db": "admin"} for each in roles]
        grant = (
            f"db.getSiblingDB({json.dumps(user['db'])})"
            f".grantRolesToUser({json.dumps(user['user'])}, {json.dumps(of_admin)})"
        )
        return Unread(place, grant, code="needs-grant")

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        from bson.errors import BSONError
        from pymongo import MongoClient, errors

        connecting = 1000 * min(self.context.timeout, _LONGEST_CONNECTING)
        try:
            with MongoClient(
                self._uri,
                readPreference="primary",
                readConcernLevel="local",
                serverSelectionTimeoutMS=connecting,
                socketTimeoutMS=1000 * self.context.timeout,
                retryReads=False,
                uuidRepresentation="standard",
                datetime_conversion="DATETIME_AUTO",
                unicode_decode_error_handler="replace",
            ) as client:
                yield client
        except errors.OperationFailure as error:  # Its message may quote a command or a document.
            name = (error.details or {}).get("codeName", error.code)
            raise SourceError(f"It answered {name}.") from None
        except (errors.PyMongoError, BSONError, ValueError, OSError) as error:
            text = str(error).partition(" (configured timeouts")[0].partition(", Timeout")[0]
            raise SourceError(f"{text.rstrip('.')}.") from None


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._current = filter(None, chunks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._current.readinto(buffer):
            return size
        self._current = io.BytesIO(next(self._chunks, b""))
        return self._current.readinto(buffer)


def _is_read(listed: dict[str, Any]) -> bool:
    name = listed["name"]
    is_internal = name.startswith(("system.", "replset.")) or name in ("oplog.rs", "startup_log")
    return name in _SYSTEM_KINDS or not is_internal


def _is_users_data(collection: Any, listed: dict[str, Any]) -> bool:
    database = collection.database.name
    if database in _THE_SERVERS_OWN or collection.name in _SYSTEM_KINDS:
        return False
    if listed.get("type") == "view" or _is_gridfs(collection):  # A file is counted in `.files`.
        return False
    return may_hold_others(collection.name) and not is_ours(database.encode())


def _is_gridfs(collection: Any) -> bool:
    return collection.name.endswith(".chunks") and "files_id_1_n_1" in (
        collection.index_information()
    )


def _is_encrypted(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_is_encrypted, value.values()))
    if isinstance(value, list):
        return bool(value) and not isinstance(value[0], float) and any(map(_is_encrypted, value))
    return getattr(value, "subtype", None) == _ENCRYPTED


def _log(client: Any) -> Iterator[Blob]:
    """The server's latest lines quote the filters of slow queries."""
    lines = client.admin.command("getLog", "global")["log"]
    slow = (each.encode(errors="replace") for each in lines if "Slow query" in each)
    yield from batched("log", "slow-query log", "", slow)
