"""The response cache: send each distinct request once, and record its call."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NamedTuple

import anyio
import msgspec

from adb.common.disk_cache import DiskCache
from adb.errors import EpisodeError
from adb.inference.client import Outcome
from adb.schemas.chat import Call, Reply, new_call_id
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


class ResponseCache:
    """One model's. A failure is remembered too, but only until the command ends.

    Replies are shared within a scope, which `scope_of` gives for a run: the model, where its
    revision is known, and otherwise that run alone.
    """

    def __init__(self, record: Callable[[Call], None], scope_of: Callable[[str], str]) -> None:
        self.scope = ""
        self.sent = 0
        self._run_id = ""
        self._record = record
        self._scope_of = scope_of
        self._answers = DiskCache(Answer)
        self._in_flight: dict[str, anyio.Event] = {}

    def begin(self, run_id: str, reader: Reader) -> None:
        """Make the next calls for this run. A command's first run sets the scope of them all."""
        self._run_id = run_id
        if not self.scope:
            self.scope = self._scope_of(run_id)
            stored = reader.cached_replies(self.scope)
            self._answers.put((each.key, Answer(each.call_id, each.reply)) for each in stored)

    async def get(
        self, key: str, request: object, send: Callable[[], Awaitable[Outcome]], raw: bool = False
    ) -> Answer:
        while key in self._in_flight:
            await self._in_flight[key].wait()
        if answer := self._answers.get(key):
            return answer
        self._in_flight[key] = anyio.Event()
        try:
            asked_at = datetime.now(UTC)
            self._record(call := self._call(key, request, asked_at, await send()))
            self.sent += 1
            answer = Answer(call.id, call.reply, call.error, call.response if raw else None)
            self._answers.put([(key, answer)])
        finally:
            self._in_flight.pop(key).set()
        return answer

    def _call(self, key: str, request: object, asked_at: datetime, outcome: Outcome) -> Call:
        return Call(
            id=new_call_id(),
            key=key,
            scope=self.scope,
            run_id=self._run_id,
            asked_at=asked_at,
            request=msgspec.json.encode(outcome.request or request).decode(),
            response=outcome.response.text,
            status=outcome.response.status,
            attempts=outcome.response.attempts,
            latency_ms=outcome.response.latency_ms,
            reply=outcome.reply,
            error=outcome.error,
        )
