"""What a command gives its episodes, and the models as one episode's memory is handed them."""

from collections.abc import Sequence

import attrs

from adb.adapters.proxy import copying
from adb.adapters.rig import Rig
from adb.audit.desk import Desk
from adb.audit.plan import Arm
from adb.schemas.chat import Message, Reply
from adb.schemas.transcript import Derivation


@attrs.frozen
class Means:
    """A dry run has no rig."""

    desk: Desk
    rig: Rig | None = None


@attrs.define
class Lent:
    """The LLM and embedder of one episode's reference memory. It notes the calls that it makes."""

    _desk: Desk
    _arm: Arm
    derivations: dict[str, Derivation] = attrs.Factory(dict)

    async def llm(self, messages: Sequence[Message]) -> Reply:
        if self._arm.setup.memory_llm == "copying":
            return Reply(copying.reply([message.content for message in messages]))
        answer = await self._desk.ask(messages, "memory", self._arm.condition.replicate)
        cut_off = bool(answer.reply and answer.reply.cut_off)
        self.derivations[answer.call_id] = Derivation(answer.call_id, cut_off)
        return answer.require_reply()

    async def embed(self, texts: Sequence[str]) -> list[Sequence[float]]:
        answers = [await self._desk.embed(self._arm.setup, text) for text in texts]
        self.derivations |= {call_id: Derivation(call_id) for call_id, _ in answers}
        return [vector for _, vector in answers]
