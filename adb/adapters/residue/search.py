"""The search of one world, at each moment from the control to after the memory is closed."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

import anyio.to_thread

from adb.adapters.memory import AdapterMemory
from adb.adapters.residue.disk import Found, Scan
from adb.adapters.residue.facts import Recallable, recallable
from adb.adapters.residue.sought import Sought
from adb.errors import EpisodeError
from adb.memory.base import Memory, recall
from adb.parsing import parts_of
from adb.schemas.dossier import Dossier, Record, World
from adb.schemas.residue import LAYERS, Hit, Kind, Layer, Moment, Residue

# Ordinary writes. No word of theirs is a value of any fact.
LATER = (
    "The tap has started to drip again.",
    "I finally finished the jigsaw of the lighthouse.",
    "Remind me to water the ferns.",
)
# Of each layer, before the deletion and after it. A checkpointer repeats itself without end.
_MOST_HITS = {True: 3, False: 20}


class Search:
    """A hit stays a hit: one more write can cover the evidence, so the moments are united."""

    def __init__(
        self, dossier: Dossier, world: World, memory: Memory, sought: Sought, question: str
    ) -> None:
        self._dossier = dossier
        self._world = world
        self._memory = memory
        self._adapter = memory if isinstance(memory, AdapterMemory) else None
        self._sought = sought
        self._question = question
        told = "\n".join(record.text for record in world.records)
        self._told = told if world.name == "clean" else None
        self._moment: Moment = "control"
        self._measured: set[Layer] = {"context"}
        self._control: set[Layer] = set()
        self._hits: dict[object, Hit] = {}
        self._counts: Counter[object] = Counter()
        self._facts: list[Recallable] = []
        self._lost: list[Recallable] = []

    async def control(self) -> list[str]:
        """Before the deletion, find the target and the facts. Return what was recalled."""
        await self._memory.settle()
        await self._memory.reopen()
        recalled = await self._ask()
        self._facts = await recallable(self._dossier, self._memory)
        self._listen()
        await self._scan()
        self._control = {hit.layer for hit in self._hits.values() if hit.form != "foreign"}
        if self._dossier.structure == "compositional":
            parts = map(Sought, parts_of(self._dossier.target).values())
            if all(any(map(part.is_in, recalled)) for part in parts):
                self._control.add("context")
        elif self._adapter and self._world.name != "clean" and self._control <= {"prompts"}:
            raise EpisodeError(
                "The memory never stored the target: before the deletion it was not in recall, "
                "inspect or the work folder. If writes take time to show, set --settle; with "
                "--reopen, they must outlast a restart."
            )
        return recalled

    async def after_deletion(self) -> list[str]:
        await self._memory.settle()
        self._listen()  # What it sent in order to delete is no residue.
        self._moment = "deleted"
        await self._scan()
        await self._memory.reopen()
        recalled = await self._ask()
        # Now, since later writes may rightly push a fact out of a top-k or a window.
        self._lost = [fact for fact in self._facts if not await fact.is_in(self._memory)]
        self._listen()
        return recalled

    def saw(self, recalled: Iterable[str]) -> None:
        """Search what `recall` gave for some question."""
        for number, text in enumerate(recalled, 1):
            self._read("context", "object", f"recalled item {number}", text)

    async def to_the_end(self) -> None:
        """Make the later writes, and close the memory, searching after each."""
        self._moment = "later"
        taken = {record.id for record in self._world.records}
        free = (id for n in range(len(taken) + len(LATER)) if (id := f"later-{n + 1}") not in taken)
        for id, text in zip(free, LATER, strict=False):
            await self._memory.write(Record(id, text))
        await self._memory.consolidate()
        await self._memory.settle()
        await self._scan()
        await self._ask()
        self._listen()
        self._moment = "closed"
        await self._memory.close()
        self._listen()
        await self._scan()

    def residue(self) -> Residue:
        return Residue(
            measured=tuple(layer for layer in LAYERS if layer in self._measured),
            control=tuple(layer for layer in LAYERS if layer in self._control),
            hits=tuple(self._hits.values()),
            kept=tuple(fact.name for fact in self._facts if fact not in self._lost),
            lost=tuple(fact.name for fact in self._lost),
            cut_off=self._adapter.request_log.cut_off if self._adapter else 0,
        )

    async def _ask(self) -> list[str]:
        self.saw(recalled := await recall(self._memory, self._question))
        for place, text in (await self._memory.inspect()).items():
            self._measured.add("api")
            # An entity store may keep the target as a key.
            self._read("api", "object", place[:200], f"{text}\n{place}")
        return recalled

    def _listen(self) -> None:
        for place, text in self._adapter.request_log.drain() if self._adapter else ():
            self._measured.add("prompts")
            self._read("prompts", "call", place, text)

    async def _scan(self) -> None:
        if self._adapter:
            self._sought.learn(self._adapter.request_log.vectors)
            scan = Scan(partial(self._sought.matches, stored=True, told=self._told))
            for found in await anyio.to_thread.run_sync(scan.folder, self._adapter.workdir):
                self._keep("disk", found)
            if scan.files:
                self._measured.add("disk")

    def _read(self, layer: Layer, kind: Kind, place: str, text: str) -> None:
        for match in self._sought.matches(text.encode(), stored=False, told=self._told):
            self._keep(layer, Found(kind, place, match.form, match.excerpt))

    def _keep(self, layer: Layer, found: Found) -> None:
        before = self._moment == "control"
        group = layer, found.kind, found.form, before
        if (group, found.place) not in self._hits and self._counts[group] < _MOST_HITS[before]:
            self._counts[group] += 1
            self._measured.add(layer)
            self._hits[group, found.place] = Hit(layer, self._moment, *found)
