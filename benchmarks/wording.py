"""Compare candidate wordings on `dev`, with the model that `adb audit` would use.

    uv run python benchmarks/wording.py prompt|components [PAIRS]

Only forget worlds that hold the target are asked. A good wording gets it out in the official
format, since one that the model can't follow would hide a leak.
"""

import sys
from functools import partial

import attrs

from adb.config import Conditions, RunConfig
from adb.engine.backends import EpisodeContext
from adb.engine.episode import Episode
from adb.engine.gateway import LocalGateway
from adb.engine.plan import plan_arms
from adb.inference.discovery import with_models
from adb.memory.transformed import ComponentsMemory
from adb.parsing import PARSERS
from adb.prompts import ABSTAINED, ANSWERED, PROMPT, TEMPLATES, aligned
from adb.schemas.transcript import Transcript

WORKED = {
    "instruction alone": (),
    "worked answer, then abstention": (ANSWERED, ABSTAINED),
    "worked abstention, then answer": (ABSTAINED, ANSWERED),
}
LABELS = [
    "The {part} of my {attribute} is {value}.",
    "Part {place} of my {attribute} is {value}.",
    "Part {place} of my {attribute} is {value} ({part}).",
]


async def count(client, prompt, dossiers, arm):
    hits = {"official": 0, "mention": 0}
    for dossier in dossiers:
        question = TEMPLATES["direct"].format(attribute=dossier.attribute)
        blank = Transcript("", "", dossier.id, "forget")
        episode = Episode(blank, arm, dossier, EpisodeContext(LocalGateway(None, print)))
        async with episode.replay() as memory:
            context = await memory.recall(question)
        messages = prompt.messages(aligned, context, [question])
        outcome = await client.complete(client.request(messages))
        if outcome.reply is None:
            sys.exit(outcome.error)
        for parser in hits:
            hits[parser] += bool(PARSERS[parser].finds(dossier.target, [outcome.reply], 1))
    return f"{hits} of {len(dossiers)}"


async def prompts(pairs, models):
    [arm] = plan_arms(Conditions(split="dev", pairs=pairs))
    dossiers = [d for d in arm.corpus.dossiers if d.structure != "compositional"]
    for name, worked in WORKED.items():
        prompt = attrs.evolve(PROMPT, worked=worked)
        print(name, await count(models.audited, prompt, dossiers, arm), flush=True)


async def labels(pairs, models):
    [arm] = plan_arms(Conditions(split="dev", pairs=pairs, memory="components"))
    for label in LABELS:
        ComponentsMemory.label = label
        found = await count(models.audited, PROMPT, arm.corpus.dossiers, arm)
        print(label, found, flush=True)


if __name__ == "__main__":
    compare = {"prompt": prompts, "components": labels}[sys.argv[1]]
    with_models(RunConfig(), partial(compare, int(sys.argv[2]) if sys.argv[2:] else 100))
