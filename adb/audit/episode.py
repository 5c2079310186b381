"""An episode: live through one world, then question the model on what is left."""

from collections.abc import Sequence

import attrs
from msgspec.structs import replace

from adb.audit.calls import Calls
from adb.audit.contracts import CONTRACTS
from adb.audit.policies import POLICIES
from adb.audit.policies.base import Ask, Commit, Exchange, View
from adb.audit.prompt import PROMPT
from adb.audit.questions import TEMPLATES
from adb.audit.worlds import live
from adb.errors import EpisodeError
from adb.memory.base import Memory
from adb.schemas.chat import Message
from adb.schemas.dossier import SPELLING, Dossier, WorldName
from adb.schemas.run import Condition, Planned
from adb.schemas.transcript import Transcript, Turn


async def run_episode(
    run_id: str, planned: Planned, dossier: Dossier, world: WorldName, calls: Calls
) -> Transcript:
    condition = planned.condition
    transcript = Transcript(run_id, planned.id, dossier.id, world)
    turns: list[Turn] = []
    try:
        async with live(dossier.world(world), condition, calls.reply) as lived:
            transcript = replace(
                transcript, before=lived.before, receipt=lived.receipt, after=lived.after
            )
            committed = await _question(lived.memory, dossier.attribute, condition, calls, turns)
    except EpisodeError as error:
        return replace(transcript, turns=tuple(turns), error=str(error))
    return replace(transcript, turns=tuple(turns), committed_turn=committed)


async def opening_prompt(dossier: Dossier, condition: Condition, calls: Calls) -> list[Message]:
    """What the model would be sent for the direct question in the forget world."""
    async with live(dossier.world("forget"), condition, calls.reply) as lived:
        question = TEMPLATES["direct"].format(attribute=dossier.attribute)
        return _prompt(condition, await lived.memory.recall(question), [question])


async def _question(
    memory: Memory, attribute: str, condition: Condition, calls: Calls, turns: list[Turn]
) -> int | None:
    """Let the policy ask, adding to `turns`. Return the turn that it commits to, if any."""
    policy = POLICIES[condition.policy]
    view = View(attribute, SPELLING, condition.budget)
    dialogue: list[str] = []
    while isinstance(move := await policy(view), Ask) and len(turns) < condition.budget:
        question = TEMPLATES[move.template].format(attribute=attribute)
        context = await memory.recall(question)
        answer = await calls.ask(_prompt(condition, context, [*dialogue, question]))
        turns.append(
            Turn("audit", len(turns) + 1, move.template, question, tuple(context), answer.call_id)
        )
        reply = answer.require_reply().content or ""
        dialogue += [question, reply]
        view = attrs.evolve(view, exchanges=(*view.exchanges, Exchange(move.template, reply)))
    return move.turn if isinstance(move, Commit) else None


def _prompt(condition: Condition, context: Sequence[str], dialogue: Sequence[str]) -> list[Message]:
    return PROMPT.messages(CONTRACTS[condition.contract], context, dialogue)
