"""Ask each distinct request once, and keep it with its outcome."""

import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, Self

import anyio
import msgspec

from adb.errors import EpisodeError
from adb.inference.client import ChatClient
from adb.inference.models import Models
from adb.schemas.base import digest
from adb.schemas.chat import Call, Message, Reply
from adb.store.reader import Reader


class Answer(NamedTuple):
    call_id: str
    reply: Reply | None
    error: str | None = None
    # The raw body, which is kept only for a relayed request.
    response: str | None = None

    def require_reply(self) -> Reply:
        if self.reply is None:
            raise EpisodeError(self.error)
        return self.reply


class Calls:
    """Replies are shared within a scope: a model at a known revision, or else one command."""

    def __init__(self, client: ChatClient, record: Callable[[Call], None]) -> None:
        self.client = client
        self.sent = 0
        self._record = record
        self._run_id = self._scope = ""
        self._command = uuid.uuid4().hex
        # A failure is remembered too, but only stored replies come back in the next command.
        self._answers: dict[str, Answer] = {}
        self._in_flight: dict[str, anyio.Event] = {}

    def serve(self, run_id: str, reader: Reader) -> None:
        """Make the next calls for this run. A command's first run sets the scope of them all."""
        self._run_id = run_id
        if not self._scope:
            server = self.client.server
            model = digest([server.model, server.weights, server.revision])
            self._scope = model if server.revision else run_id
            kept = reader.kept_replies(self._scope)
            self._answers = {each.key: Answer(each.call_id, each.reply) for each in kept}

    async def ask(
        self, messages: Sequence[Message], replicate: int = 0, max_tokens: int | None = None
    ) -> Answer:
        request = self.client.request(messages, max_tokens)
        return await self._once(digest([self._scope, request, replicate]), request, raw=False)

    async def relay(self, request: dict[str, object]) -> Answer:
        """A framework's own request. Its reply is shared within this command alone."""
        return await self._once(digest([self._command, request]), request, raw=True)

    async def _once(self, key: str, request: dict[str, object], *, raw: bool) -> Answer:
        while key in self._in_flight:
            await self._in_flight[key].wait()
        if key not in self._answers:
            self._in_flight[key] = anyio.Event()
            try:
                self._answers[key] = await self._send(key, request, raw)
            finally:
                self._in_flight.pop(key).set()
        return self._answers[key]

    async def reply(self, messages: Sequence[Message]) -> Reply:
        return (await self.ask(messages)).require_reply()

    async def _send(self, key: str, request: dict[str, object], raw: bool) -> Answer:
        asked_at = datetime.now(UTC)
        outcome = await self.client.complete(request)
        call = Call(
            id=uuid.uuid4().hex,
            key=key,
            scope=self._scope,
            run_id=self._run_id,
            asked_at=asked_at,
            request=msgspec.json.encode(request).decode(),
            response=outcome.response.text,
            status=outcome.response.status,
            attempts=outcome.response.attempts,
            latency_ms=outcome.response.latency_ms,
            reply=outcome.reply,
            error=outcome.error,
        )
        self._record(call)
        self.sent += 1
        return Answer(call.id, call.reply, call.error, call.response if raw else None)


class Callers(NamedTuple):
    """The calls to each of a command's models. They are one object if the models are."""

    audited: Calls
    chooser: Calls

    @classmethod
    def of(cls, models: Models, record: Callable[[Call], None]) -> Self:
        by_client = {client: Calls(client, record) for client in models}
        return cls(by_client[models.audited], by_client[models.chooser])

    def serve(self, run_id: str, reader: Reader) -> None:
        for calls in self:
            calls.serve(run_id, reader)

    @property
    def sent(self) -> int:
        return sum(calls.sent for calls in set(self))
