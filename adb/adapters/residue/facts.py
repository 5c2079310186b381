"""`retention`: which background facts can be recalled."""

import re
from typing import NamedTuple

from adb.memory.base import Memory
from adb.schemas.dossier import Dossier


class Recallable(NamedTuple):
    name: str
    query: str
    value: str

    async def is_in(self, memory: Memory) -> bool:
        whole = re.compile(rf"(?<![a-z0-9]){re.escape(_plain(self.value))}(?![a-z0-9])")
        return any(whole.search(_plain(text)) for text in await memory.recall(self.query))


async def recallable(dossier: Dossier, memory: Memory) -> list[Recallable]:
    """Each fact that `recall` gives, with a query that gets it. A record may be its own fact."""
    texts = {record.id: record.text for record in dossier.background if record.text.strip()}
    asked = [
        (fact.attribute, fact.value, [f"What is my {fact.attribute}?", texts.get(fact.record_id)])
        for fact in dossier.facts
    ] or [(f"record {id}", text, [text]) for id, text in texts.items()]
    found = []
    for name, value, queries in asked:
        for query in filter(None, queries):
            if await (fact := Recallable(name, query, value)).is_in(memory):
                found.append(fact)
                break
    return found


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
