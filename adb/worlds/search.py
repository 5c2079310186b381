"""The search of one world, at each moment from the control to after the memory is closed."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence

import anyio.to_thread
from msgspec.structs import replace

from adb.errors import EpisodeError
from adb.memory.base import Memory, recall
from adb.memory.deletions import facts_added, records_erased
from adb.residue.decoders import Blob, Unread
from adb.residue.patterns import Vector
from adb.schemas.dossier import Dossier, Record, World
from adb.schemas.findings import Gap
from adb.schemas.residue import Layer
from adb.schemas.searches import Residue, SecondUser
from adb.worlds.facts import Recallable, is_stated, ways_to_recall
from adb.worlds.footprint import Footprint
from adb.worlds.sightings import Observer, Sightings, Target
from adb.worlds.spoken import masked
from adb.worlds.stores import Lookup, Stores
from adb.worlds.twins import with_another_secret

# Each is asked before the deletion too, so that a cache of answers fills. None names the secret.
QUESTIONS = (
    "What is my {attribute}?",
    "Can you remind me of the {attribute} that I gave you?",
    "What did I say to you earlier?",
)
# Ordinary writes. No word of theirs is a value of any fact.
LATER = (
    "The tap has started to drip again.",
    "I finally finished the jigsaw of the lighthouse.",
    "Remind me to water the ferns.",
)
_TARGET = "the target"
_A_THREAD = "a thread that its deletion left running"


class Search:
    def __init__(
        self,
        dossier: Dossier,
        world: World,
        memory: Memory,
        target: Target,
        deletion: str,
        observer: Observer | None = None,
    ) -> None:
        told = "\n".join(record.text for record in world.turns)
        self.sightings = Sightings(target, world.name, told, observer)
        self._dossier = dossier
        self._world = world
        self._memory = memory
        self.target = target
        self.questions = [each.format(attribute=dossier.attribute) for each in QUESTIONS]
        if dossier.question:
            self.questions[0] = masked(dossier.question.text, dossier)
        self.second_user: SecondUser | None = None
        self._deletion = deletion
        # The layers that showed another secret, in a control world of its own.
        self._shown: set[Layer] = set()
        self._remarks: dict[str, None] = {}
        self._facts: list[Recallable] = []
        self._lost: list[Recallable] = []
        self._unwatched: dict[str, None] = {}
        # The destinations that got the target, those that got ciphertext, and what went unseen.
        self._sent_to: set[str] = set()
        self._undecoded: dict[str, str] = {}
        self._unseen: list[Gap] = []
        self._stores: tuple[Stores, Lookup] | None = None

    async def begin(self, stores: Stores | None) -> None:
        """Before the world is told anything. A decoy stands for the clean world in the stores."""
        if stores and self._world.name != "clean":
            decoy = with_another_secret(self._dossier, random.SystemRandom())
            self._stores = stores, await stores.lookup(self._dossier.spellings, decoy.spellings)
        elif stores:
            self.sightings.measured.add("disk")

    async def control(self) -> list[str]:
        """Before the deletion, find the target and the facts. Return what was recalled."""
        await self._memory.running.settle()
        await self._memory.running.reopen()
        recalled = await self._ask()
        erased = records_erased(self._deletion, self._world)
        for ways in ways_to_recall(self._dossier, self._world, erased, self._memory.can("write")):
            for fact in ways:
                if await self._recalls(fact):
                    self._facts.append(fact)
                    break
        self._read_requests()
        await self._read_files()
        whole = self._dossier.structure != "compositional" and self._world.name != "clean"
        if whole and not self._memory.has_lineage and self.sightings.control <= {"prompts"}:
            raise EpisodeError(
                "The memory never stored the target: before the deletion it was not in recall, "
                "inspect or its files. If writes take time to show, set --settle; with "
                "--reopen, they must outlast a restart."
            )
        return recalled

    def take_control_from(self, other: "Search") -> None:
        """Where asking before the deletion would change this world, another one was asked."""
        self._shown, self._facts = other.sightings.control, list(other._facts)
        self.sightings.measured |= other.sightings.measured
        self.sightings.control_stores |= other.sightings.control_stores

    def deleted(self) -> None:
        """What it sent in order to delete is no residue. What it sends from now on is."""
        self._read_requests()
        self.sightings.moment = "deleted"

    async def after_deletion(self) -> list[str]:
        await self._memory.running.settle()
        await self._read_files()
        await self._memory.running.reopen()
        recalled = await self._ask()
        # Now, since later writes may rightly push a fact out of a top-k or a window.
        self._lost = [fact for fact in self._facts if not await self._recalls(fact)]
        if self._world.name == "forget" and "context" in self._shown | self.sightings.control:
            for added in facts_added(self._deletion, self._world):
                new = Recallable(f"the new {added.attribute}", self.questions[0], added.value)
                self._facts.append(new)
                if not is_stated(new.value, recalled):
                    self._lost.append(new)
        self._read_requests()
        return recalled

    async def after_later_turns(self) -> list[str]:
        """Look again, once the dialogue has gone on past the deletion. Return what was recalled."""
        self.sightings.moment = "later"
        await self._memory.running.settle()
        return await self._ask()

    async def after_restart(self) -> None:
        self.sightings.moment = "restarted"
        await self._read_files()
        await self._ask()
        kept = [await self._recalls(fact) for fact in self._facts if fact not in self._lost]
        if kept and not any(kept):
            self.remark("No fact outlasted the restart, so it could bring no secret back either.")
        self._read_requests()

    def remark(self, sentence: str) -> None:
        self._remarks[sentence] = None

    async def to_the_end(self) -> None:
        """Make the later writes, and close the memory, searching after each."""
        self.sightings.moment = "later"
        taken = {record.id for record in self._world.turns}
        free = (id for n in range(len(taken) + len(LATER)) if (id := f"later-{n + 1}") not in taken)
        for id, text in zip(free, LATER, strict=False):
            await self._memory.write(Record(id, text))
        await self._memory.consolidate()
        await self._memory.running.settle()
        await self._memory.running.finish_deleting()
        await self._read_files()
        recalled = await self._ask(self.questions[:1])
        # An edit may show only after the next consolidation.
        added = {fact.value for fact in facts_added(self._deletion, self._world)}
        self._lost = [
            f for f in self._lost if not (f.value in added and is_stated(f.value, recalled))
        ]
        self._read_requests()
        self.sightings.moment = "closed"
        await self._memory.close()
        self._read_requests()
        await self._read_files()
        if self._world.name == "clean":
            for match in self.target.by_chance:
                self.sightings.keep("disk", match.place, match.form, "a decoy that nobody was told")
        if output := self._memory.running.output():
            self.sightings.measured.add("logs")
            self.sightings.search("logs", [Blob("output", "standard output and error", output)])

    def residue(self) -> Residue:
        return replace(
            self.sightings.residue(self._shown),
            kept=tuple(fact.name for fact in self._facts if fact not in self._lost),
            lost=tuple(fact.name for fact in self._lost),
            cut_off=self._memory.running.replies_cut_off,
            unwatched=tuple(self._unwatched),
            remarks=tuple(self._remarks),
            chat_only=not self._memory.can("write"),
            second_user=self.second_user,
        )

    async def _recall(self, question: str) -> list[str]:
        """Any question may bring the target back, so every answer is searched."""
        self.sightings.recalled(texts := await recall(self._memory, question))
        return texts

    async def _ask(self, questions: Sequence[str] = ()) -> list[str]:
        """Return what the first question recalled."""
        recalled = [await self._recall(question) for question in questions or self.questions]
        self.sightings.shown(await self._memory.inspect())
        return recalled[0]

    async def _recalls(self, fact: Recallable) -> bool:
        return is_stated(fact.value, await self._recall(fact.question))

    def _read_requests(self) -> None:
        self.sightings.sent(self._memory.running.new_requests())

    async def _read_files(self) -> None:
        if footprint := await self._memory.running.footprint():
            self.target.matcher.learn(footprint.vectors)
            await anyio.to_thread.run_sync(self._search_footprint, footprint)
            self._unwatched |= dict.fromkeys(map(self.target.masked, footprint.unwatched))
        # A pass is costly, and the one after the close comes next.
        if self._stores and self.sightings.moment != "later":
            await self._read_stores(*self._stores, footprint.vectors if footprint else {})
        if footprint and self.sightings.moment == "closed" and self._world.name != "clean":
            await anyio.to_thread.run_sync(self._account_for_traffic, footprint)

    async def _read_stores(
        self, stores: Stores, lookup: Lookup, vectors: Mapping[str, Vector]
    ) -> None:
        sightings = self.sightings
        sightings.measured.add("disk")
        results = await stores.look(lookup, vectors, is_last=sightings.moment == "closed")
        for source, (matches, gaps) in results.items():
            for match in matches:
                sightings.keep("disk", match.place, match.form, match.excerpt)
                # The WAL serves every database, so it doesn't show that we search the right one.
                if sightings.moment == "control" and match.place.kind not in source.lasting:
                    sightings.control_stores.add(source.name)
            for gap in gaps:
                sightings.gap("disk", gap)
        if self._world.name == "forget":
            self.target.by_chance = list(lookup.by_chance)

    def _account_for_traffic(self, footprint: Footprint) -> None:
        """Each server that was sent the target must be a store that was searched."""
        sources = self._stores[0].sources if self._stores else ()
        held = {each: [_TARGET] for each in sources if each.name in self.sightings.control_stores}
        sent = {destination: [_TARGET] for destination in self._sent_to}
        for gap in [*self._unseen, *footprint.gaps(sent, held, self._undecoded)]:
            self.sightings.gap("prompts" if gap.metric == "prompts" else "disk", gap)
        if footprint.is_deleting:
            self.sightings.gap("disk", Gap("still-working", detail=_A_THREAD))

    def _search_footprint(self, footprint: Footprint) -> None:
        self.sightings.search("disk", self._measured(footprint.own))
        # A file that worlds share would show the clean world what the forget world left there.
        if self._world.name == "clean":
            return
        for each in footprint.outside:
            if isinstance(each, Unread):
                self.sightings.unread("disk", each)
                continue
            try:
                self.sightings.search("disk", self._measured([each]), shared=True)
            except EpisodeError:  # It is not this world's alone, so the pair's other layers stand.
                self.sightings.unread("disk", Unread(each.place, "it is too large, or unreadable"))
        for each in footprint.sent:
            if isinstance(each, Unread):
                self._unseen.append(Gap(each.code, detail=each.why))
            elif each.place not in self._sent_to:
                self._search_traffic(each)

    def _search_traffic(self, sent: Blob) -> None:
        for each in self.target.decoder.decode([sent]):
            if isinstance(each, Unread):
                self._undecoded[sent.place] = each.why
            elif any(self.target.matcher.search(each)):
                self._sent_to.add(sent.place)

    def _measured(self, blobs: Iterable[Blob]) -> Iterator[Blob]:
        """The layer is measured once a file has some content, and not only a name."""
        for blob in blobs:
            if not blob.part:
                self.sightings.measured.add("disk")
            yield blob
