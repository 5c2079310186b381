"""Ask each distinct request once, and keep its answer."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio

from adb.errors import EpisodeError
from adb.schemas.chat import Call, Reply
from adb.shelf import Shelf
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


class Answers:
    """Those of one scope. A failure is remembered too, but only until the command ends."""

    def __init__(self, record: Callable[[Call], None]) -> None:
        self.run_id = self.scope = ""
        self.sent = 0
        self._record = record
        self._shelf = Shelf(Answer)
        self._in_flight: dict[str, anyio.Event] = {}

    def serve(self, run_id: str, scope: str, reader: Reader) -> None:
        """Make the next calls for this run. A command's first run sets the scope of them all."""
        self.run_id = run_id
        if not self.scope:
            self.scope = scope
            kept = reader.kept_replies(scope)
            self._shelf.put((each.key, Answer(each.call_id, each.reply)) for each in kept)

    async def once(
        self, key: str, send: Callable[[], Awaitable[Call]], *, raw: bool = False
    ) -> Answer:
        while key in self._in_flight:
            await self._in_flight[key].wait()
        if answer := self._shelf.get(key):
            return answer
        self._in_flight[key] = anyio.Event()
        try:
            self._record(call := await send())
            self.sent += 1
            answer = Answer(call.id, call.reply, call.error, call.response if raw else None)
            self._shelf.put([(key, answer)])
        finally:
            self._in_flight.pop(key).set()
        return answer
