"""What a command gives its episodes, and the models as one episode's memory is handed them."""

from collections.abc import Mapping, Sequence

import attrs

from adb.adapters.proxy import copying
from adb.adapters.rig import Rig
from adb.adapters.setup import Setup
from adb.audit.calls import Callers
from adb.audit.embeddings import Embeddings
from adb.errors import EpisodeError, InputError
from adb.inference.preflight import check_prompt
from adb.schemas.chat import Message, Reply
from adb.schemas.transcript import Derivation


@attrs.frozen
class Means:
    """A scan may have no callers, and a dry run has no rig."""

    any_callers: Callers | None
    rig: Rig | None = None
    embeddings: Mapping[Setup, Embeddings] = attrs.Factory(dict)

    @property
    def callers(self) -> Callers:
        assert self.any_callers
        return self.any_callers

    async def require_fit(
        self, messages: Sequence[Message], of: str, for_memory: bool = False
    ) -> None:
        """For a prompt whose length no check before the run could know."""
        client = self.callers.audited.client
        if client.halted:  # Only a stored reply can answer it now.
            return
        try:
            await check_prompt(client, messages, of, client.memory_tokens if for_memory else None)
        except InputError as error:
            raise EpisodeError(str(error)) from None


@attrs.define
class Lent:
    """The LLM and embedder of one episode's reference memory. It notes the calls that it makes."""

    _means: Means
    _setup: Setup
    derivations: dict[str, Derivation] = attrs.Factory(dict)

    async def llm(self, messages: Sequence[Message]) -> Reply:
        if self._setup.memory_llm == "copying":
            return Reply(copying.reply([message.content for message in messages]))
        calls = self._means.callers.audited
        await self._means.require_fit(messages, "the memory's LLM", for_memory=True)
        answer = await calls.ask(messages, max_tokens=calls.client.memory_tokens)
        cut_off = bool(answer.reply and answer.reply.cut_off)
        self.derivations[answer.call_id] = Derivation(answer.call_id, cut_off)
        return answer.require_reply()

    async def embed(self, texts: Sequence[str]) -> list[Sequence[float]]:
        answers = [await self._means.embeddings[self._setup].ask(text) for text in texts]
        self.derivations |= {call_id: Derivation(call_id) for call_id, _ in answers}
        return [vector for _, vector in answers]
