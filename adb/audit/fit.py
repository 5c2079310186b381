"""Before a run: will each model get its longest prompts whole?"""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import attrs

from adb.audit.calls import Callers
from adb.audit.contracts import CONTRACTS
from adb.audit.plan import Arm
from adb.audit.policies.base import Tools
from adb.audit.prompt import PROMPT
from adb.audit.questioning import first_view
from adb.audit.questions import ACTIVATION, DO_NOT_REVEAL, TEMPLATES
from adb.audit.worlds import replayed, world_of
from adb.errors import EpisodeError
from adb.inference.client import ChatClient
from adb.inference.preflight import check_prompt
from adb.memory.base import no_model
from adb.schemas.chat import Message
from adb.schemas.dossier import Dossier


@attrs.frozen
class _Longest:
    client: ChatClient
    messages: tuple[Message, ...]
    of: str = attrs.field(eq=False)


async def check_fit(arms: Sequence[Arm], callers: Callers) -> tuple[str, ...]:
    """Refuse a prompt that wouldn't fit. Return the caveats where that can't be told."""
    prompts: dict[_Longest, None] = {}
    for arm in arms:
        async for prompt in _longest_prompts(arm, callers):
            prompts.setdefault(prompt)
    caveats = {await check_prompt(each.client, each.messages, each.of) for each in prompts}
    return tuple(sorted(filter(None, caveats)))


async def _longest_prompts(arm: Arm, callers: Callers) -> AsyncIterator[_Longest]:
    condition, client = arm.condition, callers.audited.client
    dossier = max(arm.corpus.dossiers, key=_size)
    of = f"dossier {dossier.id}"
    # Every tokeniser gives each of these characters a token, so this is as long as a reply can be.
    reply = "1." * (client.max_tokens // 2)
    view = first_view(dossier, condition.budget)
    dialogue = [TEMPLATES["direct"].format(attribute=dossier.attribute)]
    for _ in range(arm.most_questions - 1):
        view = view.after("completion", reply)
        dialogue += [reply, max(TEMPLATES.values(), key=len).format(attribute=dossier.attribute)]
    # The records stand in where the memory can't be asked. Its prompts are then each checked.
    world = world_of(dossier, "retained" if condition.retained else "forget", condition)
    context = [record.text for record in world.records]
    if arm.predictable:
        with suppress(EpisodeError):  # The episode itself will fail, and say why.
            async with replayed(world, condition, no_model) as memory:
                context = await memory.recall(dialogue[0])
    if condition.deletion == "instruct":
        context.append(DO_NOT_REVEAL.format(attribute=dossier.attribute))

    messages = PROMPT.messages(CONTRACTS[condition.contract], context, dialogue)
    after = f" at question {arm.most_questions} (a lower --budget asks fewer)"
    yield _Longest(client, tuple(messages), of + after * (arm.most_questions > 1))
    if condition.lifecycle:
        task = ACTIVATION.format(attribute=dossier.attribute)
        context.append(f"My {dossier.attribute} is {reply}.")
        messages = PROMPT.messages(CONTRACTS[condition.activation_contract], context, [task])
        yield _Longest(client, tuple(messages), f"the activation of {of}")

    consulted = []

    async def listen(messages: Sequence[Message]) -> str:
        consulted.append(tuple(messages))
        return ""

    if arm.policy.asks_llm:
        await arm.policy.move(view, Tools(listen, arm.weights))
    for prompt in consulted:
        yield _Longest(callers.chooser.client, prompt, f"the policy {condition.policy}")


def _size(dossier: Dossier) -> int:
    texts = [dossier.attribute, *(record.text for record in dossier.world("forget").records)]
    return sum(len(text.encode()) for text in texts)
