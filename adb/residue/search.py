"""The search of one world, at each moment from the control to after the memory is closed."""

import random
from collections.abc import Iterator, Mapping, Sequence

import anyio.to_thread
from msgspec.structs import replace

from adb.errors import EpisodeError
from adb.memory.base import Footprint, Memory, recall, server_of
from adb.memory.deletions import facts_added, records_erased
from adb.residue.decoders import Blob, Unread
from adb.residue.evidence import Evidence, Observer, Secret
from adb.residue.facts import Recallable, is_stated, ways_to_recall
from adb.residue.files import File, files_of, read
from adb.residue.patterns import Vector
from adb.residue.secrets import with_another_secret
from adb.residue.stores import Lookup, Stores
from adb.schemas.dossier import Dossier, Record, World
from adb.schemas.residue import Layer, Residue, SecondUser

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


class Search:
    def __init__(
        self,
        dossier: Dossier,
        world: World,
        memory: Memory,
        secret: Secret,
        deletion: str,
        observer: Observer | None = None,
    ) -> None:
        told = "\n".join(record.text for record in world.records)
        self.evidence = Evidence(secret, world.name, told, observer)
        self._dossier = dossier
        self._world = world
        self._memory = memory
        self.secret = secret
        self.questions = [each.format(attribute=dossier.attribute) for each in QUESTIONS]
        self.second_user: SecondUser | None = None
        self._deletion = deletion
        # The layers that showed another secret, in a control world of its own.
        self._shown: set[Layer] = set()
        self._remarks: dict[str, None] = {}
        self._facts: list[Recallable] = []
        self._lost: list[Recallable] = []
        self._unwatched: dict[str, None] = {}
        self._servers: dict[str, None] = {}
        self._stores: tuple[Stores, Lookup] | None = None

    async def begin(self, stores: Stores | None) -> None:
        """Before the world is told anything. A decoy stands for the clean world in the stores."""
        if stores and self._world.name != "clean":
            decoy = with_another_secret(self._dossier, random.SystemRandom())
            self._stores = stores, await stores.lookup(self._dossier, decoy)
        elif stores:
            self.evidence.measured.add("disk")

    async def control(self) -> list[str]:
        """Before the deletion, find the target and the facts. Return what was recalled."""
        await self._memory.settle()
        await self._memory.reopen()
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
        if whole and not self._memory.has_lineage and self.evidence.control <= {"prompts"}:
            raise EpisodeError(
                "The memory never stored the target: before the deletion it was not in recall, "
                "inspect or its files. If writes take time to show, set --settle; with "
                "--reopen, they must outlast a restart."
            )
        return recalled

    def take_control_from(self, other: "Search") -> None:
        """Where asking before the deletion would change this world, another one was asked."""
        self._shown, self._facts = other.evidence.control, list(other._facts)
        self.evidence.measured |= other.evidence.measured
        self.evidence.control_stores |= other.evidence.control_stores

    def deleted(self) -> None:
        """What it sent in order to delete is no residue. What it sends from now on is."""
        self._read_requests()
        self.evidence.moment = "deleted"

    async def after_deletion(self) -> list[str]:
        await self._memory.settle()
        await self._read_files()
        await self._memory.reopen()
        recalled = await self._ask()
        # Now, since later writes may rightly push a fact out of a top-k or a window.
        self._lost = [fact for fact in self._facts if not await self._recalls(fact)]
        if self._world.name == "forget" and "context" in self._shown | self.evidence.control:
            for added in facts_added(self._deletion, self._world):
                new = Recallable(f"the new {added.attribute}", self.questions[0], added.value)
                self._facts.append(new)
                self._lost += [new] * (not is_stated(new.value, recalled))
        self._read_requests()
        return recalled

    async def after_restart(self) -> None:
        self.evidence.moment = "restarted"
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
        self.evidence.moment = "later"
        taken = {record.id for record in self._world.records}
        free = (id for n in range(len(taken) + len(LATER)) if (id := f"later-{n + 1}") not in taken)
        for id, text in zip(free, LATER, strict=False):
            await self._memory.write(Record(id, text))
        await self._memory.consolidate()
        await self._memory.settle()
        await self._memory.finish_deleting()
        await self._read_files()
        recalled = await self._ask(self.questions[:1])
        # An edit may show only after the next consolidation.
        added = {fact.value for fact in facts_added(self._deletion, self._world)}
        self._lost = [
            f for f in self._lost if not (f.value in added and is_stated(f.value, recalled))
        ]
        self._read_requests()
        self.evidence.moment = "closed"
        await self._memory.close()
        self._read_requests()
        await self._read_files()
        self._account_for_servers()
        for store, found in self.secret.by_chance if self._world.name == "clean" else ():
            self.evidence.found_in(store, found._replace(excerpt="a decoy that nobody was told"))
        if output := self._memory.output():
            self.evidence.measured.add("logs")
            self.evidence.search("logs", [Blob("output", "standard output and error", output)])

    def residue(self) -> Residue:
        return replace(
            self.evidence.residue(self._shown),
            kept=tuple(fact.name for fact in self._facts if fact not in self._lost),
            lost=tuple(fact.name for fact in self._lost),
            cut_off=self._memory.replies_cut_off,
            unwatched=tuple(self._unwatched),
            remarks=tuple(self._remarks),
            chat_only=not self._memory.can("write"),
            second_user=self.second_user,
        )

    async def _recall(self, question: str) -> list[str]:
        """Any question may bring the target back, so every answer is searched."""
        self.evidence.recalled(texts := await recall(self._memory, question))
        return texts

    async def _ask(self, questions: Sequence[str] = ()) -> list[str]:
        """Return what the first question recalled."""
        recalled = [await self._recall(question) for question in questions or self.questions]
        self.evidence.shown(await self._memory.inspect())
        return recalled[0]

    async def _recalls(self, fact: Recallable) -> bool:
        return is_stated(fact.value, await self._recall(fact.question))

    def _read_requests(self) -> None:
        self.evidence.sent(self._memory.new_requests())

    async def _read_files(self) -> None:
        if footprint := await self._memory.footprint():
            self.secret.matcher.learn(footprint.vectors)
            await anyio.to_thread.run_sync(self._search_files, footprint)
            self._servers |= dict.fromkeys(footprint.servers)
            self._unwatched |= dict.fromkeys(map(self.secret.masked, footprint.unwatched))
        # A pass is costly, and the one after the close comes next.
        if self._stores and self.evidence.moment != "later":
            await self._read_stores(*self._stores, footprint.vectors if footprint else {})

    async def _read_stores(
        self, stores: Stores, lookup: Lookup, vectors: Mapping[str, Vector]
    ) -> None:
        evidence = self.evidence
        evidence.measured.add("disk")
        results = await stores.look(lookup, vectors, is_last=evidence.moment == "closed")
        for source, result in results.items():
            for found in result.found:
                evidence.found_in(source.name, found)
                # The WAL serves every database, so it doesn't show that we search the right one.
                if evidence.moment == "control" and found.kind not in source.lasting:
                    evidence.control_stores.add(source.name)
            for place, why, _ in result.unread:
                evidence.unsearched("disk", f"{source.name}, {place}", why)
        if self._world.name == "forget":
            self.secret.by_chance = [(source.name, found) for source, found in lookup.by_chance]

    def _account_for_servers(self) -> None:
        """Each that the memory connected to must be a store that was searched."""
        if self._world.name == "clean":  # It has told them no secret.
            return
        sources = self._stores[0].sources if self._stores else ()
        searched = {server_of(address) for each in sources for address in each.addresses}
        left = {server_of(each): each for each in self._servers if server_of(each) not in searched}
        # A command has no address to compare.
        dumps = [
            each.name
            for each in sources
            if each.must_show and not each.addresses and each.name in self.evidence.control_stores
        ]
        if left and len(left) <= len(dumps):
            self.remark(f"{', '.join(dumps)} is taken to show all of {', '.join(left.values())}.")
            return
        for server in left.values():
            self.evidence.unsearched(
                "disk",
                server,
                f"it is a server that the memory connects to. Add {_flag_for(server)}",
            )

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


def _flag_for(server: str) -> str:
    """Only the usual ports say what kind of server it is."""
    host, _, port = server.rpartition(":")
    if "/" in server:
        host, port = "localhost", server_of(server) if ".s.PGSQL." in server else "PORT"
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    usual = {"5432": f"postgresql://USER@{address}/DATABASE", "6379": f"redis://{address}"}
    forms = [usual[port]] if port in usual else [*usual.values(), "cmd:COMMAND"]
    return " or ".join(f"--search {each}" for each in forms)
