"""What the audit, the fork server and a world's process say to each other, as lines of JSON.

Their side may run in a user's own interpreter, so it imports only the standard library.
"""

import json
from typing import Any, Literal, NamedTuple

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


class Launch(NamedTuple):
    """The first line on the control socket. A command line would show the passwords."""

    # A module, or a file's absolute path; and the class in it.
    location: str
    adapter: str
    url: str | None
    bundled: bool
    config: dict[str, Any]
    # Those that the configuration names.
    hosts: list[str]
    # The folder that holds every world's, and that the server removes when it ends.
    root: str
    import_path: list[str]


class ServerRequest(NamedTuple):
    """To the server: end this process, or else fork one on the descriptors sent along."""

    end: int | None = None


class Request(NamedTuple):
    method: str
    arguments: list[str]


class Response(NamedTuple):
    value: object = None
    error: str | None = None


# guess: a path that may have been written. listening: a server of the world's own.
EventKind = Literal["file", "folder", "guess", "connection", "listening", "program"]


class Event(NamedTuple):
    """Something that a world's process did outside itself."""

    kind: EventKind
    # A path, an address or a program's name.
    value: str
    # A connection's own end.
    local: str = ""


def line(message: tuple[object, ...]) -> bytes:
    """`json.loads` reads it, with any path that is not UTF-8."""
    return json.dumps(message, ensure_ascii=False).encode(errors="surrogatepass") + b"\n"


def encodable(text: str) -> str:
    """Without lone surrogates, which the store refuses."""
    return text.encode(errors="replace").decode()
