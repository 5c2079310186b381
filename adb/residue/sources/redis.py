"""`--search redis://`: every key of every type, in every database of every primary."""

import os
import re
import shlex
import socket
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from adb.errors import InputError
from adb.residue.decoders import Blob, Unread, rdb
from adb.residue.decoders.blobs import Budget
from adb.residue.sources.base import (
    Source,
    SourceContext,
    SourceError,
    batched,
    missing_extra,
    passwords_of,
    split_url,
)
from adb.residue.sources.census import OUR_USER, Item, is_bookkeeping, is_ours

_AT_ONCE = 500
# DUMP holds the server up for as long as it takes.
_LONGEST_DUMPED_STREAM = 100_000
_SCANS = {"hash": "HSCAN", "set": "SSCAN", "zset": "ZSCAN"}
_AS_TEXT = ("string", "list", "stream", "ReJSON-RL", *_SCANS)
_OUR_USER = re.compile(OUR_USER + "(-2)?")
_PREFIX = re.compile(r"[A-Za-z_-]{1,30}(:|\Z)")


class _Node(NamedTuple):
    host: str
    port: int
    # What its places start with, where there are several nodes.
    prefix: str = ""


class _Key(NamedTuple):
    name: bytes
    type: str
    place: str
    # The reply to the first command that reads it.
    first: Any


class Redis(Source):
    def __init__(self, address: str, context: SourceContext) -> None:
        super().__init__(address, context)
        try:
            from redis.connection import parse_url
        except ImportError:
            raise missing_extra("redis") from None
        url = split_url(re.sub("(?i)^valkey", "redis", address))
        try:
            self._settings: dict[str, Any] = {**parse_url(url.geturl())}
        except ValueError:
            raise InputError("Give --search as redis://[USER:PASSWORD@]HOST:PORT.") from None
        if "password" not in self._settings and (password := os.environ.get("REDISCLI_AUTH")):
            self._settings["password"] = password
        self.passwords = [*passwords_of(url), *filter(None, [self._settings.get("password")])]
        self._named = _Node(
            self._settings.get("host", "localhost"), self._settings.get("port", 6379)
        )
        self.name = f"{url.scheme}://{self._named.host}:{self._named.port}"

    def open(self) -> None:
        primaries = self._primaries()
        for node in primaries:
            with self._connected(node) as client:
                info = client.info()
        name = "Valkey" if "valkey_version" in info else "Redis"
        self.version = f"{name} {info[f'{name.lower()}_version']}"
        self.searched = ["every key in every database", "the slow log"]
        self.addresses = [
            f"{found[4][0]}:{node.port}"
            for node in (self._named, *primaries)
            for found in socket.getaddrinfo(node.host, node.port, type=socket.SOCK_STREAM)
        ]

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        for node in self._primaries():
            with self._connected(node) as client:
                found = [*self._files(client), *self._slow_log(client)]
            yield from (each._replace(place=node.prefix + each.place) for each in found)
            for client, keys in self._pages(node):
                self.amount["keys"] += len(keys)
                yield from _read(client, keys, everything)

    def items(self) -> Iterator[Item]:
        """Yield each entry of a collection, since one key may hold every user's data."""
        for node in self._primaries():
            for client, keys in self._pages(node):
                for key in keys:
                    if not (is_ours(key.name) or is_bookkeeping(key.name.decode(errors="replace"))):
                        yield from _items(client, key)

    def _primaries(self) -> list[_Node]:
        """Ask a Sentinel or a cluster for its primaries, afresh since they may fail over."""
        with self._connected(self._named) as client:
            info = client.info()
            if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
                listed = map(_mapping, client.execute_command("SENTINEL", "MASTERS"))
                found = [(each[b"ip"], each[b"port"]) for each in listed]
            elif info.get("cluster_enabled"):
                found = [each[2][:2] for each in client.execute_command("CLUSTER", "SLOTS")]
            elif info.get("role") == "slave":
                raise SourceError("It is a replica, which may lag. Name its primary.")
            else:
                return [self._named]
        nodes = sorted({(host.decode() if host else self._named.host, int(n)) for host, n in found})
        if not nodes:
            raise SourceError("It knows of no primary.")
        return [_Node(host, port, f"node {host}:{port}, ") for host, port in nodes]

    def _pages(self, node: _Node) -> Iterator[tuple[Any, list[_Key]]]:
        """Yield the keys of each database, a page at a time, with a client of that database."""
        with self._connected(node) as client:
            databases = [int(name[2:]) for name in client.info("keyspace") if name[2:].isdigit()]
        for number in databases:
            with self._connected(node, number) as client:
                cursor = None
                while cursor != 0:
                    cursor, names = client.scan(cursor or 0, count=_AT_ONCE)
                    yield client, _keys(client, names, f"{node.prefix}database {number}")

    def _files(self, client: Any) -> Iterator[Unread]:
        import redis

        info, folder = client.info("persistence"), None
        patterns = {}
        if info.get("aof_enabled"):
            patterns["append-only files"] = "*/*.aof"
        # A server that doesn't count its snapshots may have one.
        if info.get("rdb_saves", 1) or info.get("rdb_last_load_keys_loaded"):
            patterns["snapshots"] = "*.rdb"
        if patterns:
            with suppress(redis.ResponseError):  # Managed servers refuse CONFIG.
                folder = client.config_get("dir").get("dir")
        flag = f"--search {shlex.quote(folder)}" if folder else "--search with their folder"
        for place, pattern in patterns.items():
            if not self.is_in_a_folder(folder, pattern):
                yield Unread(place, flag, code="server-files")

    def _slow_log(self, client: Any) -> Iterator[Blob | Unread]:
        """It keeps the arguments of the slowest commands."""
        import redis

        try:
            entries = client.execute_command("SLOWLOG", "GET", 1_000_000)
        except redis.exceptions.NoPermissionError:
            grant = f"ACL SETUSER {self._settings.get('username', 'default')} +slowlog|get"
            yield Unread("slow log", grant, code="needs-grant")
        except redis.ResponseError:
            yield Unread("slow log", "the server refuses SLOWLOG", code="server-internals")
        else:
            yield from (Blob("log", "slow log", b" ".join(each[3])) for each in entries)

    @contextmanager
    def _connected(self, node: _Node, database: int = 0) -> Iterator[Any]:
        import redis

        own = {"host": node.host, "port": node.port, "db": database}
        own |= dict.fromkeys(["socket_timeout", "socket_connect_timeout"], self.context.timeout)
        own |= {"protocol": 2, "decode_responses": False}
        pool = redis.ConnectionPool(**self._settings | own)
        try:
            client: Any = redis.Redis(connection_pool=pool)
            try:
                client.execute_command("CLIENT", "NO-TOUCH", "ON")  # Or reading delays eviction.
            except redis.AuthenticationError as error:
                # A Sentinel often has no password, though its primaries do.
                if "without any password configured" not in str(error):
                    raise
                own |= {"username": None, "password": None}
                pool = redis.ConnectionPool(**self._settings | own)
                client = redis.Redis(connection_pool=pool)
            except redis.ResponseError:
                pass
            # Replies as they come, whatever their type.
            for name in (*_SCANS.values(), "XRANGE"):
                client.response_callbacks.pop(name, None)
            yield client
        except redis.exceptions.NoPermissionError as error:
            command = re.search(r"'([\w|]+)' command", str(error))
            raise SourceError(
                f"Its user may not {f'run {command[1].upper()}' if command else 'read every key'}. "
                "It needs ~* +@read +info +select +slowlog|get."
            ) from None
        except (redis.RedisError, OSError, TypeError) as error:
            raise SourceError(
                str(error).rpartition("caused error: ")[2].rstrip(".") + "."
            ) from None
        finally:
            pool.disconnect()


def _together(client: Any, commands: Iterable[tuple[object, ...]]) -> list[Any]:
    pipeline = client.pipeline(transaction=False)
    for command in commands:
        pipeline.execute_command(*command)
    return list(pipeline.execute())


def _mapping(reply: Sequence[Any]) -> dict[bytes, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


def _keys(client: Any, names: Sequence[bytes], database: str) -> list[_Key]:
    types = (each.decode() for each in _together(client, (("TYPE", name) for name in names)))
    present = [(name, type) for name, type in zip(names, types, strict=True) if type != "none"]
    firsts = _together(client, (_command(type, name, None) for name, type in present))
    return [
        _Key(name, type, f"{database}, {type} {_shown(name)}", first)
        for (name, type), first in zip(present, firsts, strict=True)
    ]


def _read(client: Any, keys: Sequence[_Key], in_bulk: bool) -> Iterator[Blob | Unread]:
    """Out of bulk each value is alone, so that it is recognised in the next pass."""
    by_place = defaultdict(list)
    for key in keys:
        by_place[key.place].append(key)
    for place, own in by_place.items():
        names = (key.name for key in own)
        values = (value for key in own for entry in _entries(client, key) for value in entry)
        for part, found in (("in its name", names), ("", values)):
            if in_bulk:
                each_key = partial(_each_key, client, own)
                for blob in batched("live key", place, part, found):
                    yield blob._replace(each=each_key)
            else:
                yield from (Blob("live key", place, each, part=part) for each in found)
        for key in own:
            if key.type == "stream":
                yield from _deleted_entries(client, key)
            elif key.type == "vectorset":
                yield from _vector_set(client, key)
            elif key.type not in _AS_TEXT:
                yield Unread(place, "its type is unknown, so only its dump was searched")


def _each_key(client: Any, keys: Sequence[_Key]) -> Iterator[Blob]:
    for key in keys:
        place = key.place.removesuffix(_shown(key.name)) + key.name.decode(errors="replace")
        yield Blob("live key", place, key.name, part="in its name")
        values = (value for entry in _entries(client, key) for value in entry)
        yield from batched("live key", place, "", values)


def _items(client: Any, key: _Key) -> Iterator[Item]:
    if key.type == "vectorset":
        entries: Iterable[Sequence[bytes]] = ([each] for each in _members(client, key))
    else:
        entries = _entries(client, key)
    for entry in entries:
        if key.type in (*_SCANS, "list", "stream", "vectorset"):
            if not any(map(is_ours, entry)):
                yield Item(key.place, "entries", key.name + b"\0" + entry[0])
        # A lone number is a counter.
        elif not (is_ours(entry[0]) or (entry[0].isdigit() and len(entry[0]) < 7)):
            yield Item(key.place, "keys", key.name)


def _command(type: str, name: bytes, position: Any) -> tuple[object, ...]:
    """Return the command for a page of a key, so that no command holds the server up."""
    match type:
        case "string":
            return "GET", name
        case "hash" | "set" | "zset":
            return _SCANS[type], name, position or 0, "COUNT", _AT_ONCE
        case "list":
            return "LRANGE", name, position or 0, (position or 0) + _AT_ONCE - 1
        case "stream":
            return "XRANGE", name, b"(" + position if position else "-", "+", "COUNT", _AT_ONCE
        case "ReJSON-RL":
            return "JSON.GET", name
        case "vectorset":
            return "VINFO", name
    return "DUMP", name


def _entries(client: Any, key: _Key) -> Iterator[Sequence[bytes]]:
    """Yield the values of each entry of a key, starting with the one that identifies it."""
    reply, position = key.first, 0
    if key.type == "vectorset":
        return
    if isinstance(reply, bytes):
        yield [reply] if key.type in _AS_TEXT else _dumped(reply)
        return
    while reply:
        is_full = len(reply) == _AT_ONCE
        if key.type == "stream":
            yield from ([id, *fields] for id, fields in reply)
            position = reply[-1][0] if is_full else 0
        elif key.type == "list":
            yield from ([each] for each in reply)
            position = position + _AT_ONCE if is_full else 0
        else:
            position, found = int(reply[0]), reply[1]
            size = 1 if key.type == "set" else 2
            yield from (found[n : n + size] for n in range(0, len(found), size))
        reply = position and client.execute_command(*_command(key.type, key.name, position))


def _dumped(dump: bytes) -> list[bytes]:
    return [dump, *(part.data for part in rdb.strings(dump, Budget()))]


def _deleted_entries(client: Any, key: _Key) -> Iterator[Blob | Unread]:
    """XDEL and XTRIM only mark an entry, until all of its node are gone. DUMP shows it."""
    import redis

    try:
        info = _mapping(client.execute_command("XINFO", "STREAM", key.name))
        if info.get(b"entries-added") == info[b"length"]:
            return
        if info[b"length"] > _LONGEST_DUMPED_STREAM:
            why = f"it has over {_LONGEST_DUMPED_STREAM:,} entries, too many to dump"
            yield Unread(key.place, why, part="deleted entries")
            return
        for data in _dumped(client.dump(key.name) or b""):
            yield Blob("deleted entry", key.place, data, part="deleted entries")
    except redis.ResponseError:
        if client.exists(key.name):
            why = "the server refuses XINFO or DUMP"
            yield Unread(key.place, why, code="server-internals", part="deleted entries")


def _members(client: Any, key: _Key) -> list[bytes]:
    size = _mapping(key.first or []).get(b"size", 0)
    return list(client.execute_command("VRANDMEMBER", key.name, size))


def _vector_set(client: Any, key: _Key) -> Iterator[Blob | Unread]:
    info = _mapping(key.first or [])
    if info.get(b"quant-type") == b"bin" or info.get(b"projection-input-dim"):
        yield Unread(key.place, "its vectors are reduced, or of one bit a number")
    members = _members(client, key)
    for start in range(0, len(members), _AT_ONCE):
        page = members[start : start + _AT_ONCE]
        attributes = _together(client, (("VGETATTR", key.name, each) for each in page))
        yield from batched("live key", key.place, "", [*page, *attributes])
        for vector in filter(None, _together(client, (("VEMB", key.name, n) for n in page))):
            packed = struct.pack(f"<{len(vector)}f", *map(float, vector))
            yield Blob("live key", key.place, packed, form="embedding")


def _shown(key: bytes) -> str:
    """Another user's key may be their name or address, so only its prefix is shown."""
    text = key[:200].decode(errors="replace")
    if "adb-" in text and _OUR_USER.search(text):
        return _OUR_USER.sub("USER", text)
    prefix = _PREFIX.match(text)
    if not prefix:
        return "*"
    return prefix[0] + "*" if prefix[1] else prefix[0]
