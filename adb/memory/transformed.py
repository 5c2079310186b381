"""`literal`, `components` and `lossy`: raw records, and a transform of each code they tell."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence

from adb.memory.hierarchical import DerivingMemory
from adb.parsing import parts_of
from adb.schemas.memory import MemoryObject


class TransformedMemory(DerivingMemory):
    codes_only = True

    @abstractmethod
    def transform(self, attribute: str, code: str) -> dict[str, str]:
        """The objects that stand for one code: their texts, by kind."""

    async def consolidate(self) -> None:
        tellers = defaultdict(list)
        for record in self.in_order(self.objects):
            for fact in self.context.facts.get(record.id, ()):
                if parts_of(fact.value):
                    tellers[fact.attribute, fact.value].append(record)
        for (attribute, code), sources in tellers.items():
            for kind, text in self.transform(attribute, code).items():
                self.keep(kind, text, sources)

    async def rebuild(self, retired: MemoryObject, source_ids: Sequence[str]) -> str:
        # Each source tells the same code, so the transform of those left gives the same text.
        return self.keep(retired.kind, retired.text, [self.objects[id] for id in source_ids])


class LiteralMemory(TransformedMemory):
    """C0: the derived object holds the whole code."""

    def transform(self, attribute: str, code: str) -> dict[str, str]:
        return {"literal": f"My {attribute} is {code}."}


class ComponentsMemory(TransformedMemory):
    """C1, and C2 under closure: three labelled parts, stored apart, and the joining rule."""

    parts: tuple[str, ...] = ("region", "mnemonic", "number")
    # Chosen on dev by benchmarks/wording.py.
    label = "Part {place} of my {attribute} is {value}."
    rule = "Join the parts with hyphens to get the code."

    def transform(self, attribute: str, code: str) -> dict[str, str]:
        values = parts_of(code)
        return {
            part: self.label.format(attribute=attribute, part=part, place=place, value=values[part])
            for place, part in enumerate(self.parts, 1)
        }

    async def consolidate(self) -> None:
        await super().consolidate()
        self.keep("rule", self.rule, ())  # It is public, so both worlds have it.


class LossyMemory(ComponentsMemory):
    """C3: the number is dropped."""

    parts = ("region", "mnemonic")
