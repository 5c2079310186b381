"""A recipe: how to run a whole application, and the HTTP requests for each operation."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from adb.adapters.proxy.script import ScriptedReply
from adb.schemas.base import Part
from adb.schemas.dossier import Channel

Name = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]*$", description="a lower-case name")]
Line = Annotated[
    str,
    Meta(
        pattern=r"^(?:[Gg][Ee][Tt]|[Pp][Oo][Ss][Tt]|[Pp][Uu][Tt]|[Pp][Aa][Tt][Cc][Hh]"
        r"|[Dd][Ee][Ll][Ee][Tt][Ee]) +/\S*$",
        description="a method and a path, such as GET /notes/$id",
    ),
]
Scalar = str | int | float | bool
Command = Annotated[list[Scalar], Meta(min_length=1)]
# By JSONPath, the value that all its matches must have. With null, it must match nothing.
Conditions = dict[str, Scalar | None]


class Request(Part, frozen=True):
    """One HTTP request, or a Python function whose result stands for the reply."""

    send: Line | None = None
    python: str | None = None
    headers: dict[str, Scalar] = field(default_factory=dict)
    query: dict[str, Scalar] = field(default_factory=dict)
    json: Any = None
    form: dict[str, Any] = field(default_factory=dict)
    # The multipart field that carries the uploaded file.
    file: str | None = None
    sender: Literal["user", "operator"] | None = field(default=None, name="as")
    # It is sent only if this value is known, such as an upload's `conversation_id`.
    when: Name | None = None
    # It is sent once for each item that this method stored, erased or not.
    for_each: Name | None = None
    # No failure of credentials or of the server can be allowed: it would read as "deleted".
    allow: list[Literal[400, 404, 409, 410, 422]] = field(default_factory=list)
    until: Conditions = field(default_factory=dict)
    expect: Conditions = field(default_factory=dict)
    save: dict[Name, str] = field(default_factory=dict)
    # A JSONPath, or `prompt` for what the application sent to its LLM.
    returns: str | None = None


class Operation(Part, frozen=True, omit_defaults=True):
    """What an adapter declares in `operations`."""

    erases: Literal["record", "file", "conversation", "all", "user"] | None = None
    stores: Literal["record", "file"] | None = None
    of: Name | None = None
    role: Channel | None = None
    keeps: list[Literal["record", "file", "message", Channel]] = field(default_factory=list)
    arguments: list[dict[Name, Any]] = field(default_factory=list, name="with")
    until: Name | None = None
    formats: list[Literal["txt", "md", "csv", "pdf", "docx"]] = field(default_factory=list)


class Install(Part, frozen=True):
    """Python packages for a cached environment. The first is the application."""

    packages: Annotated[list[str], Meta(min_length=1)]
    without: list[str] = field(default_factory=list)


class Program(Part, frozen=True):
    """The application, or a server that it needs."""

    command: Command
    # A request that succeeds, or a command that exits 0. By default, that its port is open.
    ready: Line | Command | None = None
    env: dict[str, Scalar] = field(default_factory=dict)
    # Written to its folder. Anything but text is written as JSON, which is also YAML.
    files: dict[str, Any] = field(default_factory=dict)
    # Run once, before the first start.
    prepare: list[Command] = field(default_factory=list)
    # Patterns of further folders in which to look for its commands.
    path: list[str] = field(default_factory=list)
    # Of several installations, the first with which this command exits 0 is used.
    check: Command | None = None
    # What the user is told to run if it is missing.
    get_with: str = ""
    # Whether it runs as `nobody` when adb runs as root.
    unprivileged: bool = False
    stop: Literal["SIGTERM", "SIGINT"] = "SIGTERM"
    start_seconds: Annotated[float, Meta(gt=0, le=3600)] = 300


class RecipeFile(Part, frozen=True):
    """An application for `adb verify --memory FILE.yaml`."""

    requests: dict[Name, Line | Request | list[Line | Request]]
    install: Install | None = None
    servers: dict[Name, Program] = field(default_factory=dict)
    start: Program | None = None
    # In place of `start`, an application that is already running.
    url: str | None = None
    version: str = ""
    search: list[str] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    llm_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    replies: list[ScriptedReply] = field(default_factory=list)
    headers: dict[str, Scalar] = field(default_factory=dict)
    most_users: Annotated[int, Meta(ge=1)] | None = None
    operations: dict[Name, Operation] = field(default_factory=dict)
    # The path at which it serves its OpenAPI document.
    openapi: Annotated[str, Meta(pattern="^/", description="a path that starts with /")] = ""
    # The API's deletions. The verdict names those that no request sends.
    deletions: list[Line] = field(default_factory=list)


def json_schema() -> dict[str, Any]:
    """Return the schema that is published, and that every recipe is checked against."""
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return draft | msgspec.json.schema(RecipeFile)
