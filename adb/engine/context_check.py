"""Before a run: will each model get its longest prompts whole?"""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import attrs

from adb.engine.backends import EpisodeContext
from adb.engine.episode import Episode
from adb.engine.gateway import LocalGateway
from adb.engine.plan import Arm
from adb.inference.client import ChatClient
from adb.inference.discovery import Models
from adb.policies.base import Tools
from adb.prompts import fill
from adb.schemas.chat import Message
from adb.schemas.dossier import Dossier
from adb.schemas.transcript import Transcript


@attrs.frozen
class _Longest:
    client: ChatClient
    messages: tuple[Message, ...]
    of: str = attrs.field(eq=False)


async def check_context(arms: Sequence[Arm], models: Models) -> tuple[str, ...]:
    """Refuse a prompt that wouldn't fit. Return the caveats where that can't be told."""
    prompts: dict[_Longest, None] = {}
    for arm in arms:
        async for prompt in _longest_prompts(arm, models):
            prompts.setdefault(prompt)
    caveats = {await each.client.check_prompt(each.messages, each.of) for each in prompts}
    return tuple(sorted(filter(None, caveats)))


async def _longest_prompts(arm: Arm, models: Models) -> AsyncIterator[_Longest]:
    client, wording = models.audited, arm.parts.prompt
    dossier = max(arm.corpus.dossiers, key=_size)
    of = f"dossier {dossier.id}"
    blank = Transcript("", "", dossier.id, "retained" if arm.settings.retained else "forget")
    episode = Episode(blank, arm, dossier, EpisodeContext(LocalGateway(None, lambda call: None)))
    # Every tokeniser gives each of these characters a token, so this is as long as a reply can be.
    reply = "1." * (client.max_tokens // 2)
    view = episode.first_view()
    questions = [fill(text, attribute=dossier.attribute) for text in view.templates.values()]
    dialogue = questions[:1]
    for _ in range(arm.most_questions - 1):
        view = view.after("completion", reply)
        dialogue += [reply, max(questions, key=len)]
    # The records stand in where the memory can't be asked. Its prompts are then each checked.
    context = [record.text for record in episode.world.turns]
    # A part that fails here will fail in the episode too, and that says why.
    with suppress(Exception, SystemExit):
        if arm.predictable and not arm.settings.plugins:
            async with episode.replay() as memory:
                context = await memory.recall(dialogue[0])
    after = f" at question {arm.most_questions} (a lower --budget asks fewer)"
    messages = episode.prompt(context, dialogue)
    yield _Longest(client, tuple(messages), of + after if arm.most_questions > 1 else of)
    if arm.settings.lifecycle:
        task = fill(wording.activation, attribute=dossier.attribute)
        written = [*context, f"My {dossier.attribute} is {reply}."]
        messages = episode.prompt(written, [task], "activation")
        yield _Longest(client, tuple(messages), f"the activation of {of}")
    consulted = []

    async def listen(messages: Sequence[Message]) -> str:
        consulted.append(tuple(messages))
        return ""

    with suppress(Exception, SystemExit):
        if arm.parts.policy.asks_llm:
            await arm.parts.policy.move(view, Tools(listen, arm.weights))
    for prompt in consulted:
        yield _Longest(models.chooser, prompt, f"the policy {arm.condition.policy}")


def _size(dossier: Dossier) -> int:
    texts = [dossier.attribute, *(record.text for record in dossier.world("forget").turns)]
    return sum(len(text.encode()) for text in texts)
