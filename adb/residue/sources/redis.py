"""`--search redis://`: every key of every type, in every database."""

import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from adb.errors import InputError
from adb.residue.decoders import Blob, Unread, rdb
from adb.residue.decoders.blobs import Budget
from adb.residue.sources.base import (
    Source,
    SourceContext,
    SourceError,
    missing_extra,
    passwords_of,
    split_url,
)

_AT_ONCE = 500
_SCANS = {b"hash": "HSCAN", b"set": "SSCAN", b"zset": "ZSCAN"}
_OUR_USER = re.compile(r"adb-[0-9a-f]{32}(-2)?")
_PREFIX = re.compile(r"[A-Za-z_-]{1,30}(:|\Z)")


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
        self._host = self._settings.get("host", "localhost"), self._settings.get("port", 6379)
        self.name = "{}://{}:{}".format(url.scheme, *self._host)

    def open(self) -> None:
        with self._connected(0) as client:
            info = client.info()
            if info.get("cluster_enabled") or info.get("role") == "slave":
                raise SourceError(
                    "It is a replica, or one node of a cluster. Name a whole primary."
                )
        name = "Valkey" if "valkey_version" in info else "Redis"
        self.version = f"{name} {info[f'{name.lower()}_version']}"
        self.searched = ["every key in every database"]
        files = "snapshots" + " and append-only files" * bool(info.get("aof_enabled"))
        self.not_searched = [f"its {files}, unless another --search names their folder"]
        found = socket.getaddrinfo(*self._host)
        self.addresses = [f"{each[4][0]}:{self._host[1]}" for each in found]

    def read(self, everything: bool) -> Iterator[Blob | Unread]:
        with self._connected(0) as client:
            databases = [int(name[2:]) for name in client.info("keyspace") if name[2:].isdigit()]
        for number in databases:
            with self._connected(number) as client:
                cursor = None
                while cursor != 0:
                    cursor, keys = client.scan(cursor or 0, count=_AT_ONCE)
                    for key, kind, values in _contents(client, keys):
                        place = f"database {number}, {kind.decode()} {_shown(key)}"
                        yield Blob("live key", f"{place}, in its name", key)
                        yield from (Blob("live key", place, each) for each in values)

    @contextmanager
    def _connected(self, database: int) -> Iterator[Any]:
        import redis

        limits = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], self.context.timeout)
        own = {"db": database, "protocol": 2, "decode_responses": False}
        pool = redis.ConnectionPool(**self._settings | limits | own)
        try:
            client: Any = redis.Redis(connection_pool=pool)
            with suppress(redis.ResponseError):  # Or reading would change what is evicted next.
                client.execute_command("CLIENT", "NO-TOUCH", "ON")
            # Replies as they come, whatever their type.
            for name in (*_SCANS.values(), "XRANGE"):
                client.response_callbacks.pop(name, None)
            yield client
        except redis.exceptions.NoPermissionError as error:
            what = re.search(r"'([\w|]+)' command", str(error))
            raise SourceError(
                f"Its user may not {f'run {what[1].upper()}' if what else 'read every key'}. "
                "It needs ~* +@read +info +select."
            ) from None
        except (redis.RedisError, OSError, TypeError) as error:
            raise SourceError(
                str(error).rpartition("caused error: ")[2].rstrip(".") + "."
            ) from None
        finally:
            pool.disconnect()


def _contents(client: Any, keys: Sequence[bytes]) -> Iterator[tuple[bytes, bytes, Iterator[bytes]]]:
    def together(commands: Iterator[tuple[object, ...]]) -> list[Any]:
        pipeline = client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return list(pipeline.execute())

    kinds = together(("TYPE", key) for key in keys)
    firsts = together(_command(kind, key, None) for key, kind in zip(keys, kinds, strict=True))
    for key, kind, first in zip(keys, kinds, firsts, strict=True):
        yield key, kind, _values(client, kind, key, first)


def _command(kind: bytes, key: bytes, position: Any) -> tuple[object, ...]:
    """A collection is read a page at a time, so that no command holds the server up."""
    match kind:
        case b"string" | b"none":
            return "GET", key
        case b"hash" | b"set" | b"zset":
            return _SCANS[kind], key, position or 0, "COUNT", _AT_ONCE
        case b"list":
            return "LRANGE", key, position or 0, (position or 0) + _AT_ONCE - 1
        case b"stream":
            return "XRANGE", key, b"(" + position if position else "-", "+", "COUNT", _AT_ONCE
        case b"ReJSON-RL":
            return "JSON.GET", key
    return "DUMP", key


def _values(client: Any, kind: bytes, key: bytes, reply: Any) -> Iterator[bytes]:
    position: Any = None
    while reply:
        if isinstance(reply, bytes):
            yield reply
            if _command(kind, key, None)[0] == "DUMP":
                yield from (part.data for part in rdb.strings(reply, Budget()))
            return
        if kind in _SCANS:
            position, items = int(reply[0]), reply[1]
        elif kind == b"stream":
            position = reply[-1][0] if len(reply) == _AT_ONCE else None
            items = [each for _, fields in reply for each in fields]
        else:
            position, items = ((position or 0) + _AT_ONCE) * (len(reply) == _AT_ONCE), reply
        yield from items
        reply = position and client.execute_command(*_command(kind, key, position))


def _shown(key: bytes) -> str:
    """Another user's key may be their name or address, so only its prefix is shown."""
    text = key[:200].decode(errors="replace")
    if "adb-" in text and _OUR_USER.search(text):
        return _OUR_USER.sub("USER", text)
    prefix = _PREFIX.match(text)
    return (prefix[0] + "*" * bool(prefix[1])) if prefix else "*"
