"""The Ray actor that runs jobs."""

import os
from collections.abc import Sequence, Set
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version

import anyio
import attrs

from adb.adapters.proxy.request_log import Completion, Json
from adb.adapters.runtime import AdapterRuntime
from adb.corpus.files import Corpus
from adb.engine.cache import Answer
from adb.engine.executors import Job
from adb.engine.executors.channel import Channel
from adb.engine.executors.channel import Message as Envelope
from adb.engine.executors.local import LocalExecutor
from adb.engine.gateway import Purpose
from adb.engine.plan import Arm, load_parts
from adb.errors import InputError, first_error
from adb.inference.parameters import Sampling
from adb.policies.base import Arrays
from adb.schemas.chat import Message
from adb.schemas.run import Condition
from adb.schemas.transcript import Transcript

# Code is not sent: a worker loads what the condition names, as the command did.
ArmMessage = tuple[Condition, Corpus, Arrays]


class Worker:
    """Ray runs these methods side by side, in one event loop."""

    def __init__(self) -> None:
        self._channel: Channel
        self._executor: LocalExecutor
        self._ready = anyio.Event()
        self._stopped = anyio.Event()
        self._closed = anyio.Event()

    async def version(self) -> str:
        return version("afterdeletebench")

    async def serve(self, folder: str, timeout: float | None) -> None:
        """Until it is stopped."""
        with suppress(OSError):  # Only a user's code needs the folder, and loading it will say so.
            os.chdir(folder)
        with first_error():
            async with AsyncExitStack() as stack, anyio.create_task_group() as tasks:
                stack.callback(self._closed.set)
                self._channel = Channel(self, tasks)
                self._executor = LocalExecutor(
                    _RemoteGateway(self._channel), AdapterRuntime(stack, timeout)
                )
                self._ready.set()
                await self._stopped.wait()
                tasks.cancel_scope.cancel()

    async def collect(self) -> list[Envelope]:
        await self._ready.wait()
        return await self._channel.collect()

    async def deliver(self, messages: Sequence[Envelope]) -> None:
        await self._ready.wait()
        self._channel.deliver(messages)

    async def stop(self) -> None:
        """Close its open worlds, which removes their records from a shared back end."""
        self._stopped.set()
        await self._closed.wait()

    async def prepare(self, sent: Sequence[ArmMessage], codes: Set[str]) -> None:
        arms = []
        for condition, corpus, weights in sent:
            settings = condition.settings
            parts = load_parts(condition.memory, condition.deletion, condition.policy, settings)
            if parts.backend.versions != settings.versions:
                raise InputError(f"It has {parts.backend.versions}, not {settings.versions}.")
            if parts.backend.config.digest != settings.config_digest:
                raise InputError(f"Its copy of {settings.config} is not the same as ours.")
            wording = parts.prompt.digest(parts.prompt.contract_named(condition.contract))
            if parts.digest != settings.plugins or condition.prompt_digest not in ("", wording):
                raise InputError("Its copy of a plug-in or of the prompt is not the same as ours.")
            arms.append(Arm(condition, parts, corpus, weights))
        await self._executor.prepare(arms, codes)

    async def run(self, job: Job) -> list[Transcript]:
        return await self._executor.run(job)


@attrs.frozen
class _RemoteGateway:
    _channel: Channel

    async def ask(
        self,
        messages: Sequence[Message],
        purpose: Purpose,
        replicate: int,
        sampling: Sampling | None = None,
    ) -> Answer:
        answer: Answer = await self._channel.call("ask", messages, purpose, replicate, sampling)
        return answer

    async def relay(self, replicate: int, body: Json) -> Completion:
        completion: Completion = await self._channel.call("relay", replicate, body)
        return completion

    async def embed(self, embedder: str, text: str) -> tuple[str, Sequence[float]]:
        call_id, vector = await self._channel.call("embed", embedder, text)
        return call_id, vector
