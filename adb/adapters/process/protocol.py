"""What the audit, the fork server and a world's process say to each other, as lines of JSON.

Their side may run in a user's own interpreter, so it imports only the standard library.
"""

import base64
import json
import socket
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

MAX_BYTES = 64_000_000
# Each side waits so long for the other before it gives its event loop a turn.
QUICK_MILLISECONDS = 1
# The flags of a response, by which the watcher lets it pass. They make no sense for any other send.
UNWATCHED = int(socket.MSG_DONTROUTE | socket.MSG_WAITALL)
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
# Only generated histories call these.
HISTORY_METHODS = {
    "upload": ("file_id", "name", "data"),
    "delete_file": ("file_id",),
    "key": ("record_id",),
}
# By what a declared operation erases, the name of its first argument.
ERASED_IDS = {"record": "record_id", "file": "file_id", "conversation": "conversation_id"}
_BYTES = "\0bytes"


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
    # Whether the server imports the adapter. If not, each process does, as an application would.
    preload: bool
    # Whether its processes are paired worlds, which are killed when they are done.
    paired: bool


class ServerRequest(NamedTuple):
    """To the server: end this process, or else fork one on the descriptors sent along."""

    end: int | None = None
    # What the new process gives to `watch.begin`.
    watch: Sequence[Any] | None = None


class Request(NamedTuple):
    """An adapter's method, or one of our own steps, whose names start with an underscore."""

    method: str
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = {}
    user_id: str = ""

    def shown(self, adapter: str) -> str:
        """Return its name in an error."""
        if self.method == "_start":
            return "Importing it"
        method = {"_open": "__init__", "_close": "close"}.get(self.method, self.method)
        return f"{adapter}.{method}"


class Response(NamedTuple):
    value: object = None
    error: str | None = None


class Shape(NamedTuple):
    """What an adapter has."""

    # The methods that the paired worlds call, and the keywords that `write` takes.
    standard: list[str]
    # Each public method, with the keywords that it takes.
    methods: dict[str, list[str]]
    operations: dict[str, Any]
    shared_folder: bool


class Logged(NamedTuple):
    """A record of Python's `logging`."""

    logger: str
    level: str
    text: str


def line(message: tuple[object, ...]) -> bytes:
    """Encode a message, which may hold bytes, and paths that are not UTF-8."""
    return _ENCODER.encode(message).encode(errors="surrogatepass") + b"\n"


def read_line(data: bytes | bytearray) -> Any:
    return _DECODER.decode(data.decode(errors="surrogatepass"))


def _wrap_bytes(value: bytes) -> dict[str, str]:
    return {_BYTES: base64.b64encode(value).decode()}


def _unwrap_bytes(value: dict[str, Any]) -> object:
    return base64.b64decode(value[_BYTES]) if _BYTES in value else value


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_wrap_bytes)
_DECODER = json.JSONDecoder(object_hook=_unwrap_bytes)


def encodable(text: str) -> str:
    """Without lone surrogates, which the store refuses."""
    return text.encode(errors="replace").decode()
