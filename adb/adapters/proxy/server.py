"""The loopback proxy. Each log has a path that no other can guess, unless the port is pinned."""

import base64
import json
import os
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, Any, NamedTuple

import anyio
import msgspec
import numpy as np
from aiohttp import web

from adb.adapters.process.protocol import encodable
from adb.adapters.proxy.request_log import Chat, Embedder, Json, RequestLog
from adb.adapters.proxy.responses import Responses, events
from adb.errors import AdbError, EpisodeError, InputError

MAX_REQUEST_BYTES = 32_000_000
MODEL = "adb"
_LISTED = {"id": MODEL, "object": "model", "created": 0, "owned_by": MODEL}
# Connections that wait to be accepted, as when all of a server's users ask at once.
_BACKLOG = 1024


class _Chat(msgspec.Struct):
    messages: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    stream: bool | None = None
    stream_options: Json | None = None


class _Embeddings(msgspec.Struct):
    input: str | Annotated[list[Any], msgspec.Meta(max_length=10_000)]
    encoding_format: str | None = None
    dimensions: Annotated[int, msgspec.Meta(ge=1, le=65_536)] | None = None


class _World(NamedTuple):
    request_log: RequestLog
    responses: Responses


class Proxy:
    def __init__(self, port: int, is_pinned: bool) -> None:
        self._port, self._is_pinned = port, is_pinned
        self._worlds: dict[str, _World] = {}

    @contextmanager
    def open_log(self, chat: Chat, embed: Embedder) -> Iterator[RequestLog]:
        """On a pinned port, the first log is at /v1, so that its URL is known beforehand."""
        key = "" if self._is_pinned and "" not in self._worlds else f"/{secrets.token_hex(12)}"
        request_log = RequestLog(f"http://127.0.0.1:{self._port}{key}/v1", chat, embed)
        self._worlds[key] = _World(request_log, Responses())
        try:
            yield request_log
        finally:
            del self._worlds[key]

    async def handle(self, request: web.Request) -> web.Response:
        first, _, route = request.path.strip("/").partition("/")
        if (key := f"/{first}") not in self._worlds:
            key, route = "", request.path
        # Clients differ on whether the base URL ends in /v1, and on whether they add it.
        route = "/".join(part for part in route.split("/") if part not in ("v1", ""))
        if not (world := self._worlds.get(key)):
            return _refusal(404, "This world has ended.")
        request_log, responses = world
        if request.method != "POST":
            if route == "models":
                return _json({"object": "list", "data": [_LISTED]})
            kind, _, id = route.partition("/")
            if (request.method, kind) == ("GET", "models"):  # Any name is served.
                return _json(_LISTED | {"id": id})
            if (request.method, kind) == ("DELETE", "responses") and responses.delete(id):
                return _json({"id": id, "object": "response", "deleted": True})
            return _refusal(404, f"There is no /{route}.")
        try:
            body = json.loads(await request.read())
            # What `previous_response_id` stands for reaches the model too.
            earlier = responses.earlier(body) if route == "responses" else []
            text = encodable("\n".join(_strings([earlier, body])))
            request_log.record(route, text)
            if route not in _ROUTES:
                raise EpisodeError(f"It serves /{', /'.join(_ROUTES)}, not /{route}.")
            with request_log.serving():
                return await _ROUTES[route](world, body, text)
        except Exception as error:  # Whatever it was, the world went on without its answer.
            why = str(error) if isinstance(error, AdbError) else f"{type(error).__name__}: {error}"
            request_log.fault = request_log.fault or encodable(why)[:1000]
            return _refusal(400, why)  # A status that no client retries.


@asynccontextmanager
async def open_proxy(port: int | None = None) -> AsyncIterator[Proxy]:
    """Serve on loopback, at this port or any that is free."""
    with _listen(port or 0) as listener:
        proxy = Proxy(listener.getsockname()[1], is_pinned=bool(port))
        application = web.Application(client_max_size=MAX_REQUEST_BYTES)
        application.router.add_route("*", "/{path:.*}", proxy.handle)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener, backlog=_BACKLOG).start()
            yield proxy
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()


def _listen(port: int) -> socket.socket:
    if not 0 <= port <= 65_535:
        raise InputError(f"The LLM's port must be from 1 to 65535, not {port}.")
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise InputError(
            f"Can't serve the LLM at 127.0.0.1:{port}: {why}. Pick another port."
        ) from None


async def _chat(world: _World, body: Json, text: str) -> web.Response:
    asked = msgspec.convert(body, _Chat)
    message, finish_reason, *_ = await world.request_log.complete(body, text)
    about = {"id": f"{MODEL}-{secrets.token_hex(8)}", "created": 0, "model": MODEL}
    usage = dict.fromkeys(["prompt_tokens", "completion_tokens", "total_tokens"], 0)
    if not asked.stream:
        choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
        return _json(about | {"object": "chat.completion", "choices": choices, "usage": usage})
    if calls := message.get("tool_calls"):
        message = message | {"tool_calls": [{"index": n} | call for n, call in enumerate(calls)]}
    # As at OpenAI, the end has a chunk of its own, since some clients read no delta from that one.
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]},
    ]
    if (asked.stream_options or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    about["object"] = "chat.completion.chunk"
    return _stream(*(f"data: {json.dumps(about | chunk)}" for chunk in chunks), "data: [DONE]")


async def _responses(world: _World, body: Json, text: str) -> web.Response:
    completion = await world.request_log.complete(world.responses.to_chat(body), text)
    response = world.responses.from_chat(body, completion, MODEL)
    if not body.get("stream"):
        return _json(response)
    return _stream(*(f"event: {e['type']}\ndata: {json.dumps(e)}" for e in events(response)))


async def _embeddings(world: _World, body: Json, _: str) -> web.Response:
    request_log = world.request_log
    asked = msgspec.convert(body, _Embeddings)
    texts = [asked.input] if isinstance(asked.input, str) else asked.input
    if not all(isinstance(text, str) for text in texts):
        raise EpisodeError(
            "/embeddings was sent token ids, which can't be searched. Send text; in LangChain, "
            "set check_embedding_ctx_length=False."
        )
    await request_log.wait_if_held()
    texts, data = list(map(encodable, texts)), []
    for index, (text, vector) in enumerate(zip(texts, await request_log.embed(texts), strict=True)):
        if size := asked.dimensions:
            vector = np.pad(vector[:size], (0, max(0, size - len(vector))))
        request_log.vectors[text] = vector
        packed = asked.encoding_format == "base64"
        embedding = base64.b64encode(vector.tobytes()).decode() if packed else vector.tolist()
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    usage = {"prompt_tokens": 0, "total_tokens": 0}
    listed = {"object": "list", "model": MODEL, "data": data, "usage": usage}
    # It prints numbers ten times as fast as `json`.
    return web.json_response(body=msgspec.json.encode(listed))


_ROUTES = {"chat/completions": _chat, "responses": _responses, "embeddings": _embeddings}


def _strings(value: object) -> Iterator[str]:
    """Every text in a request, wherever it stands."""
    if isinstance(value, dict):
        value = [part for item in value.items() for part in item]
    if isinstance(value, list):
        for each in value:
            yield from _strings(each)
    else:
        yield str(value)


def _json(body: object, status: int = 200) -> web.Response:
    return web.json_response(body, status=status)


def _stream(*parts: str) -> web.Response:
    text = "".join(f"{part}\n\n" for part in parts)
    return web.Response(text=text, content_type="text/event-stream")


def _refusal(status: int, message: str) -> web.Response:
    return _json({"error": {"message": message, "type": "invalid_request_error"}}, status)
