"""The model gateway: every request that an episode makes of a model or an embedder."""

import base64
import json
import struct
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Protocol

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
from adb.inference.replies import read_reply
from adb.schemas.base import digest
from adb.schemas.chat import Call, Message, Reply
from adb.store.reader import Reader

# `unchecked` is an audit's question too, in a prompt that no check before the run could know.
Purpose = Literal["audit", "unchecked", "choice", "memory", "lineup"]
_UNCHECKED = {
    "unchecked": "what was recalled",
    "memory": "the memory's LLM",
    "lineup": "the lineup",
}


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
        # By the tokens that the server counted: the lengths of those prompts.
        self._lengths: dict[int, set[int]] = defaultdict(set)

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
        if server.cuts_prompts:  # The others refuse a prompt that is too long.
            whole = json.dumps([request["messages"], request.get("tools")], ensure_ascii=False)
            await _require_fit(
                client, [Message("user", whole)], _UNCHECKED["memory"], min(ours, theirs)
            )
        key, send = digest([self._command, request, replicate]), partial(client.complete, request)
        answer = await self._chats[client].get(key, request, send, raw=True)
        self._note_length(client, request, answer)
        if answer.reply is None:
            raise EpisodeError(
                f"{server.model} gave no reply ({answer.error}). Use a model that can take the "
                "memory's prompts, or --memory-llm copying."
            )
        message: Json = {"role": "assistant", "content": answer.reply.content}
        said = json.loads(answer.response or "", strict=False)["choices"][0]["message"]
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

    def prompt_limit(self) -> tuple[str, int] | None:
        """The scope and the token count of prompts that the server has cut in silence, if any.

        Whole prompts thin out toward the longest. Cut ones pile up on one count.
        """
        if not (self._models and self._lengths):
            return None
        most = max(self._lengths)
        lengths = self._lengths[most]
        others = max((len(v) for k, v in self._lengths.items() if k != most), default=0)
        piled_up = len(lengths) >= 3 * max(others, 1)
        if piled_up or max(lengths) > 1.25 * min(lengths) or max(lengths) > 12 * most:
            return self._chats[self._models.audited].scope, most
        return None

    def _note_length(self, client: ChatClient, request: dict[str, object], answer: Answer) -> None:
        """Where the server's context is not known, so that no prompt could be checked."""
        unchecked = (
            self._models and client is self._models.audited and not client.server.context_tokens
        )
        if unchecked and answer.reply and answer.reply.prompt_tokens:
            self._lengths[answer.reply.prompt_tokens].add(
                len(msgspec.json.encode(request["messages"]))
            )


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
