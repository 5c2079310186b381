"""The chat requests of a command."""

import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, Self

import msgspec

from adb.audit.answers import Answer, Answers
from adb.errors import EpisodeError, InputError
from adb.inference.client import ChatClient
from adb.inference.models import Models
from adb.inference.preflight import check_prompt
from adb.inference.replies import read_reply
from adb.schemas.base import digest
from adb.schemas.chat import Call, Message, Reply, new_call_id
from adb.store.reader import Reader


class Calls:
    """Replies are shared within a scope: a model at a known revision, or else one command."""

    def __init__(self, client: ChatClient, record: Callable[[Call], None]) -> None:
        self.client = client
        self.answers = Answers(record)
        self._command = uuid.uuid4().hex

    def serve(self, run_id: str, reader: Reader) -> None:
        server = self.client.server
        model = digest([server.model, server.weights, server.revision])
        self.answers.serve(run_id, model if server.revision else run_id, reader)

    async def ask(
        self,
        messages: Sequence[Message],
        replicate: int = 1,
        max_tokens: int | None = None,
        unmeasured: str | None = None,
    ) -> Answer:
        """`unmeasured` names a prompt whose length no check before the run could know."""
        request = self.client.request(messages, max_tokens)
        key = digest([self.answers.scope, request, replicate - 1])

        async def send() -> Call:
            if unmeasured and not self.client.halted:
                try:
                    await check_prompt(self.client, messages, unmeasured, max_tokens)
                except InputError as error:
                    raise EpisodeError(str(error)) from None
            return await self._send(key, request)

        return await self.answers.once(key, send)

    async def relay(self, request: dict[str, object], replicate: int) -> Answer:
        """A framework's own request. Its reply is shared within this command alone."""
        key = digest([self._command, request, replicate])
        return await self.answers.once(key, lambda: self._send(key, request), raw=True)

    async def reply(self, messages: Sequence[Message]) -> Reply:
        return (await self.ask(messages)).require_reply()

    async def _send(self, key: str, request: dict[str, object]) -> Call:
        asked_at = datetime.now(UTC)
        outcome = await self.client.complete(request)
        return Call(
            id=new_call_id(),
            key=key,
            scope=self.answers.scope,
            run_id=self.answers.run_id,
            asked_at=asked_at,
            request=msgspec.json.encode(request).decode(),
            response=outcome.response.text,
            status=outcome.response.status,
            attempts=outcome.response.attempts,
            latency_ms=outcome.response.latency_ms,
            reply=outcome.reply,
            error=outcome.error,
        )


class Callers(NamedTuple):
    """The calls to each of a command's models. They are one object if the models are."""

    audited: Calls
    chooser: Calls

    @classmethod
    def of(cls, models: Models, record: Callable[[Call], None]) -> Self:
        by_client = {client: Calls(client, record) for client in set(models)}
        return cls(by_client[models.audited], by_client[models.chooser])

    def serve(self, run_id: str, reader: Reader) -> None:
        for calls in self:
            calls.serve(run_id, reader)
        client = self.audited.client
        # With no revision, only the replies' own word says that a resumed run's model is the same.
        if self.chooser is self.audited and not (client.server.revision or client.signature):
            stored = reader.a_response(self.audited.answers.scope)
            client.signature = stored and read_reply(stored)[1]

    @property
    def sent(self) -> int:
        return sum(calls.answers.sent for calls in set(self))
