"""`ledger`: raw records, and a JSON ledger of the facts that they state."""

import json
from collections.abc import Sequence

from adb.memory.hierarchical import HierarchicalMemory
from adb.schemas.memory import MemoryObject


class LedgerMemory(HierarchicalMemory):
    kind = "ledger"

    async def transform(self, sources: Sequence[MemoryObject]) -> str:
        """A record that states no whole value is kept as a note, so that nothing is lost."""
        facts: dict[str, str] = {}
        notes = []
        for source in sources:
            stated = [f for f in self.context.facts.get(source.id, ()) if f.value in source.text]
            entered = [facts.setdefault(f.attribute, f.value) == f.value for f in stated]
            if not entered or not all(entered):
                notes.append(source.text)
        return json.dumps({"facts": facts, "notes": notes}, ensure_ascii=False)
