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


class Result(NamedTuple):
    number: int
    value: object = None
    error: AdbError | None = None


Letter = Request | Result


class Hangup(Exception):
    """The other end is gone."""


class Line:
    """Letters travel in batches, since a Ray call costs more than a reference memory's episode."""

    def __init__(self, served: object, tasks: TaskGroup) -> None:
        self._served = served
        self._tasks = tasks
        self._numbers = count()
        self._outbox: list[Letter] = []
        self._posted = anyio.Event()
        self._awaited: dict[int, anyio.Event] = {}
        self._results: dict[int, Result] = {}
        self._cut = False

    async def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the object that the other end serves."""
        number = next(self._numbers)
        self._awaited[number] = answered = anyio.Event()
        try:
            if not self._cut:
                self._post(Request(number, method, arguments))
                await answered.wait()
        finally:
            del self._awaited[number]
            result = self._results.pop(number, None)
        if result is None:
            raise Hangup
        if result.error:
            raise result.error
        return result.value

    async def collect(self) -> list[Letter]:
        """Wait until there is something for the other end."""
        await self._posted.wait()
        letters, self._outbox, self._posted = self._outbox, [], anyio.Event()
        return letters

    def deliver(self, letters: Sequence[Letter]) -> None:
        for letter in letters:
            if isinstance(letter, Request):
                self._tasks.start_soon(self._answer, letter)
            elif letter.number in self._awaited:
                self._results[letter.number] = letter
                self._awaited[letter.number].set()

    def cut(self) -> None:
        self._cut = True
        for answered in self._awaited.values():
            answered.set()

    async def _answer(self, request: Request) -> None:
        try:
            value = await getattr(self._served, request.method)(*request.arguments)
        except (EpisodeError, InputError) as error:
            self._post(Result(request.number, error=error))
        else:
            self._post(Result(request.number, value))

    def _post(self, letter: Letter) -> None:
        self._outbox.append(letter)
        self._posted.set()
