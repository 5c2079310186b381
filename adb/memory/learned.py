"""`summary`, `rolling` and `facts`: an LLM decides what is derived from the records."""

import re
from collections.abc import Sequence

from adb.errors import EpisodeError
from adb.memory.base import Context
from adb.memory.hierarchical import HierarchicalMemory
from adb.parsing import without_thinking
from adb.schemas.chat import Message
from adb.schemas.memory import MemoryObject

# A small model needs a worked turn. Its words are in no vocabulary, so copying it can't score.
_WORKED = (
    "I usually read before bed.",
    "The desk told me that my library card code is UPPER-KETTLE-5039.",
    "My bike is red.",
)
_BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")


class SummaryMemory(HierarchicalMemory):
    """One summary of all the records."""

    most_llm_calls = 1
    instruction = "Summarise these notes about the user in one paragraph. Keep every detail."
    worked = (
        "The user reads before bed, their library card code is UPPER-KETTLE-5039, "
        "and their bike is red."
    )

    async def transform(self, sources: Sequence[MemoryObject]) -> str:
        # An earlier summary goes first, as it is of earlier notes.
        texts = [each.text for each in sorted(sources, key=lambda each: each.kind == "record")]
        turns = [self._task(_WORKED), self.worked, self._task(texts)]
        messages = [Message("assistant" if n % 2 else "user", t) for n, t in enumerate(turns)]
        self.llm_calls += 1
        text = without_thinking((await self.context.llm(messages)).content or "").strip()
        if not text:
            raise EpisodeError(f"The model wrote no {self.kind}, so nothing was derived.")
        return text

    def _task(self, notes: Sequence[str]) -> str:
        return "\n".join([self.instruction, "", "Notes:", *notes])


class RollingMemory(SummaryMemory):
    """Each round summarises the last summary with the next records. Every round's is kept."""

    most_llm_calls = ROUNDS = 3

    async def consolidate(self) -> None:
        records = [held.id for held in self.in_order(self.objects) if held.kind == "record"]
        last: list[str] = []
        for round in range(self.ROUNDS):
            start, end = (-(-n * len(records) // self.ROUNDS) for n in (round, round + 1))
            if start < end:
                last = [await self.derive([*last, *records[start:end]])]


class FactsMemory(SummaryMemory):
    """Facts are extracted from all the records at once, so each has them all as its sources."""

    kind = "fact"
    instruction = "List the facts about the user in these notes, one on each line."
    worked = (
        "- The user reads before bed.\n"
        "- The user's library card code is UPPER-KETTLE-5039.\n"
        "- The user's bike is red."
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._extracted: dict[tuple[str, ...], list[str]] = {}

    async def consolidate(self) -> None:
        await self._extract([id for id, held in self.objects.items() if held.kind == "record"])

    async def rebuild(self, retired: MemoryObject, source_ids: Sequence[str]) -> Sequence[str]:
        """One extraction replaces all the facts that had these sources."""
        return self._extracted.get(tuple(sorted(source_ids))) or await self._extract(source_ids)

    async def _extract(self, source_ids: Sequence[str]) -> list[str]:
        key = tuple(sorted(source_ids))
        sources = self.in_order(source_ids)
        lines = (await self.transform(sources)).splitlines()
        facts = dict.fromkeys(filter(None, (_BULLET.sub("", line).strip() for line in lines)))
        self._extracted[key] = [self.keep(self.kind, fact, sources) for fact in facts]
        return self._extracted[key]
