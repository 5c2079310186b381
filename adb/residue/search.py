"""The search of one world, at each moment from the control to after the memory is closed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import anyio.to_thread
from msgspec.structs import replace

from adb.errors import EpisodeError
from adb.memory.base import Footprint, Memory, recall
from adb.residue.decoders import Blob, Unread
from adb.residue.evidence import Evidence, Observer, Secret
from adb.residue.files import File, files_of, read
from adb.schemas.dossier import Dossier, Record, World
from adb.schemas.residue import Residue

# Ordinary writes. No word of theirs is a value of any fact.
LATER = (
    "The tap has started to drip again.",
    "I finally finished the jigsaw of the lighthouse.",
    "Remind me to water the ferns.",
)


class _Fact(NamedTuple):
    """A background fact, with a question that recalled it before the deletion."""

    name: str
    question: str
    value: str


class Search:
    def __init__(
        self,
        dossier: Dossier,
        world: World,
        memory: Memory,
        secret: Secret,
        question: str,
        observer: Observer | None = None,
    ) -> None:
        told = "\n".join(record.text for record in world.records)
        self.evidence = Evidence(secret, world.name, told, observer)
        self._dossier = dossier
        self._world = world
        self._memory = memory
        self._secret = secret
        self._question = question
        self._facts: list[_Fact] = []
        self._lost: list[_Fact] = []
        self._unwatched: dict[str, None] = {}

    async def control(self) -> list[str]:
        """Before the deletion, find the target and the facts. Return what was recalled."""
        await self._memory.settle()
        await self._memory.reopen()
        recalled = await self._ask()
        await self._find_facts()
        self._read_requests()
        await self._read_files()
        whole = self._dossier.structure != "compositional" and self._world.name != "clean"
        if whole and not self._memory.has_lineage and self.evidence.control <= {"prompts"}:
            raise EpisodeError(
                "The memory never stored the target: before the deletion it was not in recall, "
                "inspect or its files. If writes take time to show, set --settle; with "
                "--reopen, they must outlast a restart."
            )
        return recalled

    async def after_deletion(self) -> list[str]:
        # What it sent in order to delete is no residue. What it sends from now on is.
        self._read_requests()
        self.evidence.moment = "deleted"
        await self._memory.settle()
        await self._read_files()
        await self._memory.reopen()
        recalled = await self._ask()
        # Now, since later writes may rightly push a fact out of a top-k or a window.
        self._lost = [fact for fact in self._facts if not await self._recalls(fact)]
        self._read_requests()
        return recalled

    async def to_the_end(self) -> None:
        """Make the later writes, and close the memory, searching after each."""
        self.evidence.moment = "later"
        taken = {record.id for record in self._world.records}
        free = (id for n in range(len(taken) + len(LATER)) if (id := f"later-{n + 1}") not in taken)
        for id, text in zip(free, LATER, strict=False):
            await self._memory.write(Record(id, text))
        await self._memory.consolidate()
        await self._memory.settle()
        await self._memory.finish_deleting()
        await self._read_files()
        await self._ask()
        self._read_requests()
        self.evidence.moment = "closed"
        await self._memory.close()
        self._read_requests()
        await self._read_files()
        if output := self._memory.output():
            self.evidence.measured.add("logs")
            self.evidence.search("logs", [Blob("output", "standard output and error", output)])

    def residue(self) -> Residue:
        return replace(
            self.evidence.residue(),
            kept=tuple(fact.name for fact in self._facts if fact not in self._lost),
            lost=tuple(fact.name for fact in self._lost),
            cut_off=self._memory.replies_cut_off,
            unwatched=tuple(self._unwatched),
        )

    async def _recall(self, question: str) -> list[str]:
        """Any question may bring the target back, so every answer is searched."""
        self.evidence.recalled(texts := await recall(self._memory, question))
        return texts

    async def _ask(self) -> list[str]:
        recalled = await self._recall(self._question)
        if shown := await self._memory.inspect():
            self.evidence.measured.add("api")
            # An entity store may keep the target as a key.
            keys = ("its locations", "\n".join(shown))
            self.evidence.together("api", [*shown.items(), keys])
        return recalled

    async def _find_facts(self) -> None:
        """A record may be its own fact."""
        texts = {each.id: each.text for each in self._dossier.background if each.text.strip()}
        asked = [
            (
                each.attribute,
                each.value,
                [f"What is my {each.attribute}?", texts.get(each.record_id)],
            )
            for each in self._dossier.facts
        ] or [(f"record {id}", text, [text]) for id, text in texts.items()]
        for name, value, questions in asked:
            for question in filter(None, questions):
                if await self._recalls(fact := _Fact(name, question, value)):
                    self._facts.append(fact)
                    break

    async def _recalls(self, fact: _Fact) -> bool:
        whole = re.compile(rf"(?<![a-z0-9]){re.escape(_plain(fact.value))}(?![a-z0-9])")
        return any(whole.search(_plain(text)) for text in await self._recall(fact.question))

    def _read_requests(self) -> None:
        for place, text in self._memory.new_requests():
            self.evidence.measured.add("prompts")
            self.evidence.search("prompts", [Blob("call", place, text.encode())])

    async def _read_files(self) -> None:
        if footprint := await self._memory.footprint():
            self._secret.matcher.learn(footprint.vectors)
            await anyio.to_thread.run_sync(self._search_files, footprint)
            for server in footprint.servers:
                self.evidence.unsearched(
                    "disk", server, "it is a server that the memory connects to"
                )
            self._unwatched |= dict.fromkeys(map(self._secret.masked, footprint.unwatched))

    def _search_files(self, footprint: Footprint) -> None:
        outside: list[File | Unread] = []

        def own_blobs() -> Iterator[Blob]:
            for file in files_of(footprint):
                if isinstance(file, Unread) or file.origin != "own":
                    outside.append(file)
                    continue
                yield from (blobs := read(file))
                if blobs[1:]:
                    self.evidence.measured.add("disk")

        self.evidence.search("disk", own_blobs())
        # A file that worlds share would show the clean world what the forget world left there.
        for file in outside if self._world.name != "clean" else ():
            if isinstance(file, Unread):
                self.evidence.unsearched("disk", file.place, file.why)
                continue
            sure = file.origin == "used"
            try:
                self.evidence.search("disk", blobs := read(file), shared=True, sure=sure)
                if sure and blobs[1:]:
                    self.evidence.measured.add("disk")
            except EpisodeError:  # It is not this world's alone, so the pair's other layers stand.
                if sure:
                    self.evidence.unsearched("disk", file.place, "it is too large, or unreadable")


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
