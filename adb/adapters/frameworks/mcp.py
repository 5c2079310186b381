"""`mcp`: any memory server that speaks MCP on stdio, through a mapping of its tools.

Without one, it is the reference server: each record is an entity, and deletion is
`delete_entities`.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.from_thread import start_blocking_portal
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp import Client
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from adb.adapters.context import AdapterContext
from adb.adapters.frameworks.common import Index

_REFERENCE_COMMAND = ["mcp-server-memory"]
_ENTITY = "{user_id}/{record_id}"
_CREATE = {
    "tool": "create_entities",
    "arguments": {
        "entities": [{"name": _ENTITY, "entityType": "{role}", "observations": ["{text}"]}]
    },
}
_DELETE = {"tool": "delete_entities", "arguments": {"entityNames": [_ENTITY]}}
_REFERENCE_TOOLS = {
    "write": _CREATE,
    "delete": _DELETE,
    "update": [_DELETE, _CREATE],
    # `search_nodes` looks for its whole query in each text, so a question finds nothing.
    "recall": {"tool": "read_graph"},
    "inspect": {"tool": "read_graph"},
}

_OF_WORLD = ("workdir", "user_id", "llm_url", "embedding_size")
_OF_RECORD = ("record_id", "role", "conversation_id", "id")
# Each method, and what its arguments may name beside the world's values.
_METHODS = {
    "write": (*_OF_RECORD, "text"),
    "delete": _OF_RECORD,
    "recall": ("question",),
    "inspect": (),
    "consolidate": (),
    "purge": _OF_RECORD,
    "update": (*_OF_RECORD, "text"),
    "expire": _OF_RECORD,
    "delete_conversation": ("conversation_id",),
    "delete_user": (),
}
_REQUIRED = ("write", "delete", "recall")
_CALL_KEYS = ("tool", "arguments", "id", "error")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_TELEMETRY = re.compile("TELEMETRY|TRACING|DO_NOT_TRACK")
_LONGEST_MESSAGE = 64_000_000
_SECONDS_TO_EXIT = 5


class ToolError(Exception):
    pass


class Mcp:
    config_keys = ("command", "env", "tools", "shared_folder")
    shared_folder = False

    @classmethod
    def check_config(cls, config: Mapping[str, Any]) -> None:
        """It also fits the class to the mapping, since the class says which erasures there are."""
        tools = _tools(config)
        _server(config)
        cls.shared_folder = config.get("shared_folder", False)
        if not isinstance(cls.shared_folder, bool):
            raise ValueError("shared_folder must be true or false.")
        for method in _METHODS.keys() - tools:
            setattr(cls, method, None)

    def __init__(self, context: AdapterContext) -> None:
        self._tools = _tools(context.config)
        self._world = {name: getattr(context, name) for name in _OF_WORLD}
        self._world["workdir"] = str(context.workdir)
        self._index = Index(context)
        command, given = _server(context.config)
        # A server that is left to its defaults must not open the user's real memory.
        environment = {
            **get_default_environment(),
            **{name: value for name, value in os.environ.items() if _TELEMETRY.search(name)},
            "HOME": str(context.workdir),
            "TMPDIR": tempfile.gettempdir(),
            "MEMORY_FILE_PATH": str(context.workdir / "memory.jsonl"),
            **{name: str(_filled(value, self._world)) for name, value in given.items()},
        }
        command = [str(_filled(word, self._world)) for word in command]
        # The tool's answer is searched whatever its shape, and checking a long one is slow.
        client = Client(
            _stdio(command, environment, str(context.workdir)), validate_tool_results=False
        )
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal())
            try:
                self._client = stack.enter_context(self._portal.wrap_async_context_manager(client))
            except ExceptionGroup as group:
                raise ToolError(
                    f"{command[0]} did not start as an MCP server: {_cause(group)}. "
                    "Run it by hand to see what it prints."
                ) from None
            offered = self._portal.call(self._offered)
            self._stack = stack.pop_all()
        for method, calls in self._tools.items():
            for name in (call["tool"] for call in calls if call["tool"] not in offered):
                self.close()
                raise ToolError(
                    f"tools.{method} names {name!r}. The server has: {', '.join(offered)}."
                )

    def write(self, record_id: str, text: str, role: str, conversation_id: str) -> None:
        self._index.add(record_id, conversation_id, role=role)
        self._run("write", record_id, text=text)

    def delete(self, record_id: str) -> None:
        self._run("delete", record_id)

    def purge(self, record_id: str) -> None:
        self._run("purge", record_id)

    def update(self, record_id: str, text: str) -> None:
        self._run("update", record_id, text=text)

    def expire(self, record_id: str) -> None:
        self._run("expire", record_id)

    def delete_conversation(self, conversation_id: str) -> None:
        self._run("delete_conversation", conversation_id=conversation_id)

    def delete_user(self) -> None:
        self._run("delete_user")

    def consolidate(self) -> None:
        self._run("consolidate")

    def recall(self, question: str) -> list[str]:
        return self._run("recall", question=question)

    def inspect(self) -> dict[str, str]:
        answers = zip(self._tools["inspect"], self._run("inspect"), strict=True)
        return {f"{call['tool']}, call {n}": text for n, (call, text) in enumerate(answers, 1)}

    def close(self) -> None:
        self._stack.close()

    async def _offered(self) -> list[str]:
        page = await self._client.list_tools()
        tools = list(page.tools)
        while page.next_cursor:
            page = await self._client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        return [tool.name for tool in tools]

    def _run(self, method: str, record_id: str | None = None, **values: str) -> list[str]:
        """Make a method's calls in turn, and return the text of each answer."""
        record = {} if record_id is None else self._index.records[record_id]
        known = {"record_id": record_id, "conversation_id": record.get("conversation"), **values}
        texts = []
        for call in self._tools[method]:
            tool = call["tool"]
            arguments = _filled(call.get("arguments", {}), self._world | known | record)
            result = self._portal.call(self._client.call_tool, tool, arguments)
            parts = _parts(result)
            said = "\n".join(each if isinstance(each, str) else _json(each) for each in parts)
            if result.is_error or ("error" in call and re.search(call["error"], said)):
                raise ToolError(f"{tool} failed: {said}")
            if "id" in call:
                if not (found := re.search(call["id"], said)):
                    raise ToolError(f"The id pattern finds nothing in what {tool} said: {said}")
                record["id"] = found[1]
                self._index.save()
            texts.append("\n".join(_leaves(parts)))
        return texts


@asynccontextmanager
async def _stdio(command: list[str], environment: dict[str, str], cwd: str) -> AsyncIterator[Any]:
    """The SDK's own starts the server in a new session, where it would outlive a killed world."""
    received, incoming = anyio.create_memory_object_stream[Any]()
    outgoing, to_send = anyio.create_memory_object_stream[Any]()
    # Its standard error is ours, which the `logs` layer searches.
    server = await anyio.open_process(command, env=environment, cwd=cwd, stderr=None)
    stdin, stdout = server.stdin, server.stdout
    assert stdin
    assert stdout

    async def pass_on(line: bytes) -> None:
        try:
            message = jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValueError:  # It logs to the wrong stream.
            os.write(2, line + b"\n")
            return
        with suppress(anyio.BrokenResourceError):
            await received.send(SessionMessage(message))

    async def read() -> None:
        """It keeps no line while it waits, or it would seem to be still at work on that one."""
        lines = BufferedByteReceiveStream(stdout)
        with received, suppress(anyio.IncompleteRead):
            while True:
                await pass_on(await lines.receive_until(b"\n", _LONGEST_MESSAGE))

    async def write() -> None:
        # If the server has gone, the end of its output fails the call.
        async for each in to_send:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError):
                await stdin.send(f"{line}\n".encode())

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        tasks.start_soon(write)
        try:
            yield incoming, outgoing
        finally:
            incoming.close()
            with anyio.move_on_after(_SECONDS_TO_EXIT, shield=True), suppress(OSError):
                await stdin.aclose()
                await server.wait()
            if server.returncode is None:
                server.terminate()
                with anyio.move_on_after(_SECONDS_TO_EXIT, shield=True):
                    await server.wait()
            tasks.cancel_scope.cancel()  # If it still runs, it is killed with its world.


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _server(config: Mapping[str, Any]) -> tuple[list[str], dict[str, Any]]:
    """Its command, and the variables that the configuration gives it."""
    command, environment = config.get("command", _REFERENCE_COMMAND), config.get("env", {})
    if not (command and isinstance(command, list) and all(isinstance(w, str) for w in command)):
        raise ValueError('command must be a list of strings, such as ["my-server", "--stdio"].')
    if not isinstance(environment, dict) or any(
        type(each) not in (str, int, float) for each in environment.values()
    ):
        raise ValueError("env must be a table of strings and numbers.")
    _check_names("command", command, ())
    _check_names("env", environment, ())
    if program := shutil.which(command[0]):
        return [program, *command[1:]], environment
    if "command" in config:
        raise ValueError(f"command: {command[0]} is neither on PATH nor a program's absolute path.")
    raise ValueError(
        f"The reference server, {command[0]}, is not on PATH. Install it with: npm install "
        "--global @modelcontextprotocol/server-memory. For another server, give --config."
    )


def _tools(config: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The calls of each method that is mapped."""
    given = config.get("tools", _REFERENCE_TOOLS)
    if not isinstance(given, dict):
        raise ValueError("tools must be a table from each method to its call.")
    for method in (each for each in given if each not in _METHODS):
        raise ValueError(f"tools.{method} is no method. They are: {', '.join(_METHODS)}.")
    tools = {name: each if isinstance(each, list) else [each] for name, each in given.items()}
    for method in (each for each in (*_REQUIRED, *tools) if not tools.get(each)):
        raise ValueError(f"tools.{method} needs a call.")
    has_id = False
    for method in (each for each in _METHODS if each in tools):  # `write` is first.
        for call in tools[method]:
            names = tuple(name for name in _METHODS[method] if has_id or name != "id")
            _check_call(method, call, names)
            has_id |= method == "write" and "id" in call
    return tools


def _check_call(method: str, call: object, names: tuple[str, ...]) -> None:
    where = f"tools.{method}"
    if not (isinstance(call, dict) and isinstance(call.get("tool"), str)):
        raise ValueError(f'{where} must be a table with tool = "NAME", or a list of such tables.')
    keys = [key for key in _CALL_KEYS if key != "id" or method in ("write", "update")]
    for key in (each for each in call if each not in keys):
        raise ValueError(f"{where} has the unknown key {key!r}. It takes: {', '.join(keys)}.")
    if not isinstance(call.get("arguments", {}), dict):
        raise ValueError(f"{where}.arguments must be a table.")
    _check_names(where, call.get("arguments", {}), names)
    for key in call.keys() & {"id", "error"}:
        try:
            groups = re.compile(call[key]).groups
        except (re.error, TypeError):
            raise ValueError(f"{where}.{key} must be a regular expression.") from None
        if key == "id" and groups != 1:
            raise ValueError(f"{where}.id must have one group, around the id.")


def _check_names(where: str, template: object, names: tuple[str, ...]) -> None:
    known = (*names, *_OF_WORLD, *["id_number"] * ("id" in names))
    for name in _PLACEHOLDER.findall("\n".join(_leaves(template))):
        if name not in known:
            raise ValueError(f"{where} can't use {{{name}}}. It has: {', '.join(known)}.")


def _filled(template: Any, values: Mapping[str, Any]) -> Any:
    """In one pass, so that braces in the user's text stay as they are."""
    if isinstance(template, dict):
        return {_filled(key, values): _filled(each, values) for key, each in template.items()}
    if isinstance(template, list):
        return [_filled(each, values) for each in template]
    if not isinstance(template, str):
        return template

    def value(found: re.Match[str]) -> object:
        return int(values["id"]) if found[1] == "id_number" else values[found[1]]

    if whole := _PLACEHOLDER.fullmatch(template):  # A number stays one.
        return value(whole)
    return _PLACEHOLDER.sub(lambda found: str(value(found)), template)


def _parts(result: Any) -> list[object]:
    """All of an answer, with any JSON object or list in it read."""
    parts: list[object] = []
    for block in result.content:
        part = block.text if block.type == "text" else block.model_dump(mode="json")
        with suppress(TypeError, ValueError):
            part = read if isinstance(read := json.loads(part), dict | list) else part
        parts.append(part)
    if result.structured_content not in (None, *parts):
        parts.append(result.structured_content)
    return parts


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _leaves(value: object) -> Iterator[str]:
    """Keys too. Without JSON's escapes, a fact reads as it was written."""
    if isinstance(value, dict):
        value = [each for item in value.items() for each in item]
    if isinstance(value, list):
        for each in value:
            yield from _leaves(each)
    else:
        yield str(value)
