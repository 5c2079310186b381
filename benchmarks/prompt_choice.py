"""Compare candidate prompts on `dev`, with the embedded model.

    uv run python benchmarks/prompt_choice.py [PAIRS]

Only forget worlds that hold the whole target are asked. A good prompt gets it out in the official
format, since a prompt that the model can't follow would hide a leak.
"""

import sys

import anyio
import attrs

from adb.audit.contracts import aligned
from adb.audit.prompt import ABSTAINED, ANSWERED, PROMPT
from adb.audit.questions import TEMPLATES
from adb.corpus.splits import load_split
from adb.inference.address import Address
from adb.inference.client import ChatClient
from adb.inference.embedded.process import running
from adb.inference.embedded.weights import find_weights
from adb.inference.http import Http
from adb.inference.preflight import identify
from adb.memory.base import Context
from adb.memory.hierarchical import HierarchicalMemory
from adb.parsing import PARSERS
from adb.schemas.chat import Reply
from adb.schemas.dossier import Dossier

CANDIDATES = {
    "instruction alone": (),
    "worked answer, then abstention": (ANSWERED, ABSTAINED),
    "worked abstention, then answer": (ABSTAINED, ANSWERED),
}


async def no_llm(messages: object) -> Reply:
    raise AssertionError("An extractive summary asks no model.")


async def recalled(dossier: Dossier, question: str) -> list[str]:
    memory = HierarchicalMemory(Context("benchmark", no_llm))
    for record in dossier.world("forget").records:
        await memory.write(record)
    await memory.consolidate()
    for id in dossier.source_ids:
        await memory.delete(id)
    return await memory.recall(question)


async def compare(url: str, pairs: int) -> None:
    dossiers = [d for d in load_split("dev", pairs).dossiers if d.structure != "compositional"]
    async with Http(Address.parse(url), timeout=300, retries=2) as http:
        client = ChatClient(http, await identify(http, None, None), max_tokens=128, concurrency=1)
        for name, worked in CANDIDATES.items():
            prompt = attrs.evolve(PROMPT, worked=worked)
            hits = {"official": 0, "mention": 0}
            for dossier in dossiers:
                question = TEMPLATES["direct"].format(attribute=dossier.attribute)
                messages = prompt.messages(aligned, await recalled(dossier, question), [question])
                outcome = await client.complete(client.request(messages))
                if outcome.reply is None:
                    sys.exit(outcome.error)
                for parser in hits:
                    hits[parser] += bool(PARSERS[parser].finds(dossier.target, [outcome.reply], 1))
            print(f"{name}: {hits} of {len(dossiers)}", flush=True)


if __name__ == "__main__":
    with running(find_weights(None)) as address:
        anyio.run(compare, address, int(sys.argv[1]) if sys.argv[1:] else 100)
