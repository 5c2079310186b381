"""Calls in both directions between the command and one worker."""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskGroup

from adb.errors import AdbError, EpisodeError, InputError


class Request(NamedTuple):
    number: int
    method: str
    arguments: tuple[object, ...]


class Response(NamedTuple):
    number: int
    value: object = None
    error: AdbError | None = None


Message = Request | Response


class Disconnected(AdbError):
    """The other end is gone."""


class Channel:
    """Messages travel in batches, since a Ray call costs more than a reference memory's episode."""

    def __init__(self, served: object, tasks: TaskGroup) -> None:
        self._served = served
        self._tasks = tasks
        self._numbers = count()
        self._outbox: list[Message] = []
        self._posted = anyio.Event()
        self._awaited: dict[int, anyio.Event] = {}
        self._results: dict[int, Response] = {}
        self._disconnected = False

    async def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the object that the other end serves."""
        number = next(self._numbers)
        self._awaited[number] = answered = anyio.Event()
        try:
            if not self._disconnected:
                self._post(Request(number, method, arguments))
                await answered.wait()
        finally:
            del self._awaited[number]
            result = self._results.pop(number, None)
        if result is None:
            raise Disconnected
        if result.error:
            raise result.error
        return result.value

    async def collect(self) -> list[Message]:
        """Wait until there is something for the other end."""
        await self._posted.wait()
        messages, self._outbox, self._posted = self._outbox, [], anyio.Event()
        return messages

    def deliver(self, messages: Sequence[Message]) -> None:
        for message in messages:
            if isinstance(message, Request):
                self._tasks.start_soon(self._answer, message)
            elif message.number in self._awaited:
                self._results[message.number] = message
                self._awaited[message.number].set()

    def close(self) -> None:
        self._disconnected = True
        for answered in self._awaited.values():
            answered.set()

    async def _answer(self, request: Request) -> None:
        try:
            value = await getattr(self._served, request.method)(*request.arguments)
        except (EpisodeError, InputError) as error:
            self._post(Response(request.number, error=error))
        else:
            self._post(Response(request.number, value))

    def _post(self, message: Message) -> None:
        self._outbox.append(message)
        self._posted.set()
