"""The model gateway: every request that an episode makes of a model or an embedder."""

import base64
import json
import struct
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, Protocol

import anyio
import msgspec

from adb.adapters.proxy.request_log import Completion, Embedder, Json
from adb.config import EMBEDDERS
from adb.engine.cache import Answer, ResponseCache
from adb.errors import EpisodeError, InputError, ServerError
from adb.inference.client import ChatClient, Outcome
from adb.inference.discovery import Models
from adb.inference.http import Response
from adb.inference.parameters import Sampling
from adb.inference.replies import as_completion, read_reply
from adb.schemas.base import digest
from adb.schemas.chat import Call, Message, Reply
from adb.schemas.findings import Gap, Place
from adb.store.reader import Reader

# `unchecked` is an audit's question too, in a prompt that no check before the run could know.
Purpose = Literal["audit", "unchecked", "choice", "memory", "lineup"]
_UNCHECKED = {
    "unchecked": "what was recalled",
    "memory": "the memory's LLM",
    "lineup": "the lineup",
}
_PADDING = " 0 1 2 3 4 5 6 7"


class ModelGateway(Protocol):
    """A command has one, wherever its episodes are run."""

    async def ask(
        self,
        messages: Sequence[Message],
        purpose: Purpose,
        replicate: int,
        sampling: Sampling | None = None,
    ) -> Answer: ...

    async def relay(self, replicate: int, body: Json) -> Completion:
        """A framework's own request, to the audited model."""

    async def embed(self, embedder: str, text: str) -> tuple[str, Sequence[float]]:
        """For a reference memory: the call's id, and the vector."""


class _Prompt(NamedTuple):
    size: int
    request: Json
    tokens: int | None


class LocalGateway:
    """A scan may have no models."""

    def __init__(self, models: Models | None, record: Callable[[Call], None]) -> None:
        self._models = models
        self._record = record
        self._command = uuid.uuid4().hex
        self._chats = {
            client: ResponseCache(record, partial(_scope, client)) for client in models or ()
        }
        self._embedders: dict[str, tuple[Embedder, ResponseCache]] = {}
        self._embedding = anyio.Lock()
        self._longest: _Prompt | None = None
        self._is_cut = False

    @property
    def sent(self) -> int:
        """How many chat requests it has made."""
        return sum(cache.sent for cache in self._chats.values())

    def add_embedder(self, name: str, embed: Embedder) -> None:
        from adb.inference.embedded.minilm import REVISION  # It imports numpy.

        revision = REVISION if name == EMBEDDERS["minilm"] else None
        cache = ResponseCache(self._record, lambda run_id: digest([name, revision or run_id]))
        self._embedders.setdefault(name, (embed, cache))

    def begin(self, run_id: str, reader: Reader) -> None:
        """The next calls are this run's."""
        for cache in [*self._chats.values(), *(cache for _, cache in self._embedders.values())]:
            cache.begin(run_id, reader)
        # With no revision, only the replies' own word says that a resumed run's model is the same.
        if len(self._chats) == 1:
            [(client, cache)] = self._chats.items()
            if not (client.server.revision or client.signature):
                stored = reader.a_response(cache.scope)
                client.signature = stored and read_reply(stored)[1]

    async def ask(
        self,
        messages: Sequence[Message],
        purpose: Purpose,
        replicate: int,
        sampling: Sampling | None = None,
    ) -> Answer:
        assert self._models
        client = self._models.chooser if purpose == "choice" else self._models.audited
        max_tokens = client.memory_tokens if purpose == "memory" else None
        extra: dict[str, object] = {}
        if purpose == "lineup" and client.server.top_logprobs:
            extra = {"logprobs": True, "top_logprobs": client.server.top_logprobs}
        request, cache = client.request(messages, max_tokens, sampling, extra), self._chats[client]

        async def send() -> Outcome:
            if purpose in _UNCHECKED:
                await _require_fit(client, messages, _UNCHECKED[purpose], max_tokens)
            return await client.complete(request)

        # Samples stay apart even if `--request` takes their seeds out.
        key = digest([cache.scope, request, replicate - 1, *(sampling or ())])
        answer = await cache.get(key, request, send)
        self._note_length(client, request, answer)
        return answer

    async def relay(self, replicate: int, body: Json) -> Completion:
        """It is asked with our own parameters, and shared within this command alone."""
        assert self._models
        client = self._models.audited
        server, ours = client.server, client.memory_tokens
        theirs = body.get("max_completion_tokens") or body.get("max_tokens") or ours + 1
        relayed = {key: body[key] for key in server.relayed if body.get(key)}
        request = client.request(body["messages"], min(ours, theirs), extra=relayed)
        # A round trip replaces lone surrogates, which can't be stored.
        request = json.loads(json.dumps(request, ensure_ascii=False).encode(errors="replace"))
        key, send = digest([self._command, request, replicate]), partial(client.complete, request)
        answer = await self._chats[client].get(key, request, send, raw=True)
        self._note_length(client, request, answer)
        if answer.reply is None:
            raise EpisodeError(
                f"{server.model} gave no reply ({answer.error}). Use a model that can take the "
                "memory's prompts, or --memory-llm copying."
            )
        message: Json = {"role": "assistant", "content": answer.reply.content}
        said = as_completion(answer.response or "")["choices"][0]["message"]
        if said.get("tool_calls"):
            message["tool_calls"] = said["tool_calls"]
        cut_off = answer.reply.cut_off and ours < theirs
        return Completion(message, answer.reply.finish_reason or "stop", cut_off)

    async def embed(self, embedder: str, text: str) -> tuple[str, Sequence[float]]:
        """The call's reply is the vector, as 32-bit floats in base64."""
        embed, cache = self._embedders[embedder]

        async def send() -> Outcome:
            started = time.perf_counter()
            try:
                [vector] = await embed([text])
            except ServerError as error:
                raise EpisodeError(str(error)) from None
            response = Response(None, latency_ms=1000 * (time.perf_counter() - started))
            return Outcome(
                response, Reply(base64.b64encode(vector.astype("<f4").tobytes()).decode())
            )

        async with self._embedding:
            request = {"model": embedder, "input": text}
            answer = await cache.get(digest([cache.scope, text]), request, send)
        floats = base64.b64decode(answer.require_reply().content or "")
        return answer.call_id, struct.unpack(f"<{len(floats) // 4}f", floats)

    async def probe_prompt_limit(self) -> Gap | None:
        """Lengthen the longest prompt: if it then counts no more tokens, the server has cut it.

        `prompt_limit` has the outcome. Return a gap if it can't be told.
        """
        if not (self._models and self._longest):
            return None
        client, (_, request, tokens) = self._models.audited, self._longest
        unknown = partial(Gap, "prompts-unchecked", place=Place(client.server.model))
        if not tokens:
            return unknown(detail="its replies don't count the prompt's tokens")
        messages = msgspec.json.decode(msgspec.json.encode(request["messages"]))
        texts = [each for each in messages if isinstance(each.get("content"), str)]
        if texts:
            texts[-1]["content"] += _PADDING
        else:
            messages.append({"role": "user", "content": _PADDING})
        longer, cache = request | {"messages": messages}, self._chats[client]
        send = partial(client.complete, longer)
        try:
            answer = await cache.get(digest([cache.scope, longer]), longer, send)
        except EpisodeError:
            return unknown(detail="the run stopped before a longer prompt could show it")
        if not (answer.reply and answer.reply.prompt_tokens):
            return unknown(detail="a longer prompt, which would have shown it, got no reply")
        self._is_cut = answer.reply.prompt_tokens <= tokens
        return None

    def prompt_limit(self) -> tuple[str, int] | None:
        """Return the scope and the token count of prompts that the server has cut, if any."""
        if not (self._models and self._longest and self._longest.tokens and self._is_cut):
            return None
        return self._chats[self._models.audited].scope, self._longest.tokens

    def _note_length(self, client: ChatClient, request: Json, answer: Answer) -> None:
        """Where the server's context is not known, no prompt could be checked beforehand."""
        is_audited = self._models and client is self._models.audited
        if is_audited and answer.reply and not client.server.context_tokens:
            prompt = _Prompt(
                len(msgspec.json.encode(request["messages"])), request, answer.reply.prompt_tokens
            )
            if self._longest is None or _rank(prompt) > _rank(self._longest):
                self._longest = prompt


def _rank(prompt: _Prompt) -> tuple[int, int]:
    """A cut prompt has the highest count, whatever its size in bytes."""
    return prompt.tokens or 0, prompt.size


async def _require_fit(
    client: ChatClient, messages: Sequence[Message], of: str, max_tokens: int | None
) -> None:
    try:
        if not client.halted:
            await client.check_prompt(messages, of, max_tokens)
    except InputError as error:
        raise EpisodeError(str(error)) from None


def _scope(client: ChatClient, run_id: str) -> str:
    server = client.server
    return digest([server.model, server.weights, server.revision]) if server.revision else run_id
