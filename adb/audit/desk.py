"""Where episodes bring their requests for a model or an embedder."""

from collections.abc import Sequence
from typing import Literal, Protocol

import attrs

from adb.adapters.proxy.tap import Completion, Json
from adb.adapters.setup import Setup
from adb.audit.answers import Answer
from adb.audit.calls import Callers
from adb.audit.embeddings import Embeddings
from adb.audit.relay import relay
from adb.schemas.chat import Message

# `recalled` is an audit's question too, on a context that no check before the run could know.
Purpose = Literal["audit", "recalled", "choice", "memory"]


class Desk(Protocol):
    """A command has one, wherever its episodes are played."""

    async def ask(
        self, messages: Sequence[Message], purpose: Purpose, replicate: int
    ) -> Answer: ...

    async def relay(self, replicate: int, body: Json) -> Completion: ...

    async def embed(self, setup: Setup, text: str) -> tuple[str, Sequence[float]]: ...


@attrs.frozen
class OwnDesk:
    """A scan may have no callers."""

    callers: Callers | None = None
    embeddings: dict[Setup, Embeddings] = attrs.Factory(dict)

    async def ask(self, messages: Sequence[Message], purpose: Purpose, replicate: int) -> Answer:
        assert self.callers
        audited, chooser = self.callers
        match purpose:
            case "audit":
                return await audited.ask(messages, replicate)
            case "recalled":
                return await audited.ask(messages, replicate, unmeasured="what was recalled")
            case "choice":
                return await chooser.ask(messages, replicate)
            case "memory":
                longest = audited.client.memory_tokens
                return await audited.ask(messages, replicate, longest, "the memory's LLM")

    async def relay(self, replicate: int, body: Json) -> Completion:
        assert self.callers
        return await relay(self.callers.audited, replicate, body)

    async def embed(self, setup: Setup, text: str) -> tuple[str, Sequence[float]]:
        return await self.embeddings[setup].ask(text)
