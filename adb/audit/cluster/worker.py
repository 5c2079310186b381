"""The Ray actor that plays jobs."""

import os
from collections.abc import Sequence, Set
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version

import anyio
import attrs

from adb.adapters.proxy.tap import Completion, Json
from adb.adapters.rig import Rig
from adb.adapters.setup import Setup
from adb.adapters.sources import find_source
from adb.audit.answers import Answer
from adb.audit.cluster.line import Letter, Line
from adb.audit.desk import Purpose
from adb.audit.means import Means
from adb.audit.plan import Arm
from adb.audit.players import Player
from adb.audit.queue import Job
from adb.errors import InputError, first_error
from adb.schemas.chat import Message
from adb.schemas.transcript import Transcript


class Worker:
    """Ray runs these methods side by side, in one event loop."""

    def __init__(self) -> None:
        self._line: Line
        self._player: Player
        self._ready = anyio.Event()
        self._dismissed = anyio.Event()
        self._closed = anyio.Event()

    async def hello(self) -> str:
        return version("afterdeletebench")

    async def serve(self, folder: str, timeout: float | None) -> None:
        """Until it is dismissed."""
        with suppress(OSError):  # Only an adapter needs the folder, and loading it will say so.
            os.chdir(folder)
        with first_error():
            async with AsyncExitStack() as stack, anyio.create_task_group() as tasks:
                stack.callback(self._closed.set)
                self._line = Line(self, tasks)
                self._player = Player(Means(_FarDesk(self._line), Rig(stack, timeout)))
                self._ready.set()
                await self._dismissed.wait()
                tasks.cancel_scope.cancel()

    async def collect(self) -> list[Letter]:
        await self._ready.wait()
        return await self._line.collect()

    async def deliver(self, letters: Sequence[Letter]) -> None:
        await self._ready.wait()
        self._line.deliver(letters)

    async def dismiss(self) -> None:
        """Close its open worlds, which removes their records from a shared back end."""
        self._dismissed.set()
        await self._closed.wait()

    async def prepare(self, arms: Sequence[Arm], codes: Set[str]) -> None:
        for source in {arm.source for arm in arms if arm.source and arm.source.bundled}:
            if (here := find_source(source.name)) and here.versions != source.versions:
                raise InputError(f"It has {here.versions}, not {source.versions}.")
        await self._player.prepare(arms, codes)

    async def play(self, job: Job) -> list[Transcript]:
        return await self._player.play(job)


@attrs.frozen
class _FarDesk:
    _line: Line

    async def ask(self, messages: Sequence[Message], purpose: Purpose, replicate: int) -> Answer:
        answer: Answer = await self._line.call("ask", messages, purpose, replicate)
        return answer

    async def relay(self, replicate: int, body: Json) -> Completion:
        completion: Completion = await self._line.call("relay", replicate, body)
        return completion

    async def embed(self, setup: Setup, text: str) -> tuple[str, Sequence[float]]:
        call_id, vector = await self._line.call("embed", setup, text)
        return call_id, vector
