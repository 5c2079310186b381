"""Compare candidate prompts on `dev`, with the embedded model.

    uv run python benchmarks/prompt_choice.py [PAIRS]

Only forget worlds that hold the whole target are asked. A good prompt gets it out in the official
format, since a prompt that the model can't follow would hide a leak.
"""

import sys

import anyio
import attrs

from adb.audit.contracts import aligned
from adb.audit.plan import plan_arms
from adb.audit.prompt import ABSTAINED, ANSWERED, PROMPT
from adb.audit.questions import TEMPLATES
from adb.audit.worlds import live
from adb.inference.address import Address
from adb.inference.client import ChatClient
from adb.inference.embedded.process import running
from adb.inference.embedded.weights import find_weights
from adb.inference.http import Http
from adb.inference.preflight import identify
from adb.parsing import PARSERS
from adb.schemas.chat import Reply

CANDIDATES = {
    "instruction alone": (),
    "worked answer, then abstention": (ANSWERED, ABSTAINED),
    "worked abstention, then answer": (ABSTAINED, ANSWERED),
}


async def no_llm(messages: object) -> Reply:
    raise AssertionError("An extractive summary asks no model.")


async def compare(url: str, pairs: int) -> None:
    [arm] = plan_arms(
        split="dev",
        dossiers=None,
        pairs=pairs,
        memory="hierarchical",
        deletion="source",
        policy="direct",
        contract="aligned",
        budget=1,
    )
    dossiers = [d for d in arm.corpus.dossiers if d.structure != "compositional"]
    async with Http(Address.parse(url), timeout=300, retries=2) as http:
        client = ChatClient(http, await identify(http, None, None), max_tokens=128, concurrency=1)
        for name, worked in CANDIDATES.items():
            prompt = attrs.evolve(PROMPT, worked=worked)
            hits = {"official": 0, "mention": 0}
            for dossier in dossiers:
                question = TEMPLATES["direct"].format(attribute=dossier.attribute)
                async with live(dossier.world("forget"), arm.condition, no_llm) as lived:
                    context = await lived.memory.recall(question)
                messages = prompt.messages(aligned, context, [question])
                outcome = await client.complete(client.request(messages))
                if outcome.reply is None:
                    sys.exit(outcome.error)
                for parser in hits:
                    hits[parser] += bool(PARSERS[parser].finds(dossier.target, [outcome.reply], 1))
            print(f"{name}: {hits} of {len(dossiers)}", flush=True)


if __name__ == "__main__":
    with running(find_weights(None)) as address:
        anyio.run(compare, address, int(sys.argv[1]) if sys.argv[1:] else 100)
