"""What the audit, the fork server and a world's process say to each other, as lines of JSON."""

from typing import Literal

import msgspec

from adb.adapters.sources import AdapterSource

MAX_BYTES = 64_000_000
# What follows a world's user_id in that of its second user.
SECOND_USER = "-2"
# Each method, with its arguments.
REQUIRED = {"write": ("record_id", "text"), "delete": ("record_id",), "recall": ("question",)}
OPTIONAL = {
    "consolidate": (),
    "inspect": (),
    "purge": ("record_id",),
    "close": (),
    "delete_user": (),
    "delete_conversation": ("conversation_id",),
    "update": ("record_id", "text"),
    "expire": ("record_id",),
    "chat": ("conversation_id", "text"),
}
# `write` gets these too, if its signature takes them.
WRITE_KEYWORDS = ("role", "conversation_id")


class Launch(msgspec.Struct):
    source: AdapterSource
    # The control socket's descriptor.
    control: int
    # The folder that holds every world's, and that the server removes when it ends.
    root: str
    import_path: list[str]


class ServerRequest(msgspec.Struct):
    """To the server: end this process, or else fork one on the descriptors sent along."""

    end: int | None = None


class Request(msgspec.Struct):
    method: str
    arguments: list[str]


class Response(msgspec.Struct):
    value: object = None
    error: str | None = None


# guess: a path that may have been written. listening: a server of the world's own.
EventKind = Literal["file", "folder", "guess", "connection", "listening", "program"]


class Event(msgspec.Struct, array_like=True):
    """Something that a world's process did outside itself."""

    kind: EventKind
    # A path, an address or a program's name.
    value: bytes
    # A connection's own end.
    local: str = ""


def line(message: msgspec.Struct) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def encodable(text: str) -> str:
    """Without lone surrogates, which JSON and the store refuse."""
    return text.encode(errors="replace").decode()
