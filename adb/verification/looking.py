"""Searching every layer of a memory for all of a run's secrets at once."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import anyio.to_thread

from adb.adapters.subject import Subject
from adb.errors import EpisodeError
from adb.residue.decoders import Blob, Unread
from adb.residue.finder import Finder, Secret
from adb.residue.sources import Source
from adb.schemas.findings import Gap, Match, Place

# We can't see whether a server is still at work, so we look again for this long.
SECONDS_FOR_A_SERVER = 5
# What one wait may take once the run's own time for waiting is spent.
_BRIEF_SECONDS = 0.05
# A memory that has been at work for so many times `within` is taken never to go quiet.
_WAITS_BEFORE_GIVING_UP = 4
MOST_FILES_NAMED = 100
_SECONDS_BETWEEN_READS = 0.1


class Looker:
    """It remembers what it has seen, from which the run's controls and gaps follow."""

    def __init__(self, subject: Subject, sources: Sequence[Source], skip: Collection[str]) -> None:
        self.finder = Finder()
        self.finder.learn(subject.requests.vectors)
        self.sources = sources
        self.gaps: dict[Gap, None] = {}
        # The layers that had something to search.
        self.measured: set[str] = set()
        # The secrets that were ever seen: by layer, by store, and by where they were sent.
        self.seen: dict[str, set[str]] = defaultdict(set)
        self.held: dict[Source, set[str]] = {each: set() for each in sources}
        self.sent: dict[str, set[str]] = defaultdict(set)
        # By destination, why what was sent there could not be read.
        self.unread_traffic: dict[str, str] = {}
        # No erasure takes a line out of a log, so these count once their secret is erased.
        self.logged: dict[str, dict[Match, None]] = defaultdict(dict)
        # The names of the files that were searched.
        self.files: dict[str, None] = {}
        self._subject = subject
        self._skip = skip
        self._unreported: list[Match] = []
        self._news_read_at = time.monotonic()

    def shown(self, layer: str, items: Sequence[tuple[str, str]]) -> list[Match]:
        """Search what one call gave a user."""
        if items:
            self.measured.add(layer)
        return self._noted(*self.finder.search_items(layer, items))

    async def news(self) -> list[Match]:
        """Search what the memory has sent or printed since this was last called."""
        found, self._unreported = self._unreported + await self._search_news(), []
        return found

    async def keep_up(self) -> None:
        """Search the news now and then between looks, so that a long step piles none up."""
        if time.monotonic() - self._news_read_at > _SECONDS_BETWEEN_READS:
            self._unreported += await self._search_news()

    async def _search_news(self) -> list[Match]:
        self._news_read_at = time.monotonic()
        blobs: dict[str, list[Blob | Unread]] = defaultdict(list)
        for place, text in self._subject.requests.drain():
            blobs["prompts"].append(Blob("call", place, text.encode(errors="replace")))
        for layer, blob in await self._subject.news():
            if isinstance(blob, Unread):
                self.gaps[Gap(blob.code, layer, detail=blob.why)] = None
            else:
                blobs[layer].append(blob)
        found = []
        for layer, own in blobs.items():
            self.measured.add(layer)
            matches, gaps = self.finder.search(layer, own, final=False)
            if layer == "sent":  # A store that is searched may account for these.
                self.unread_traffic |= {gap.place.container: gap.detail for gap in gaps}
                gaps = []
            found += self._noted(matches, gaps)
        for match in found:
            if match.layer == "logs":
                self.logged[match.secret][match] = None
            elif match.layer == "sent" and match.form != "some-parts":
                self.sent[match.place.container].add(match.secret)
        return found

    async def storage(
        self, user_ids: Collection[str], *, final: bool = False, always: bool = False
    ) -> list[Match]:
        """Search these users' folders, the files that it wrote elsewhere, and the stores."""
        if "disk" in self._skip and not always:
            return []
        files = await self._subject.files(user_ids)
        return await anyio.to_thread.run_sync(self._search_storage, files, final)

    async def process(self, secrets: Iterable[Secret], *, everywhere: bool) -> list[Match]:
        """Search what the memory's objects still refer to."""
        needles = {each.data for each in secrets if each.data}
        for spelling in (spelling for each in secrets for spelling in each.spellings):
            needles |= {spelling.encode(), spelling.lower().encode()}
        if "process" in self._skip or not needles:
            return []
        if (values := await self._subject.held(needles, everywhere=everywhere)) is None:
            return []
        self.measured.add("process")
        return self._noted(*self.finder.search("process", values))

    def _search_storage(self, files: Iterable[Blob | Unread], final: bool) -> list[Match]:
        own: list[Blob | Unread] = []
        elsewhere: list[Blob | Unread] = []
        for each in files:
            (elsewhere if is_elsewhere(each.place) else own).append(each)
            if isinstance(each, Blob) and len(self.files) < MOST_FILES_NAMED:
                self.files[Place(each.place, kind="file").folded().container] = None
        if own or elsewhere or self.sources:
            self.measured.add("disk")
        found = self._noted(*self.finder.search("disk", own, final=final))
        found += self._noted(*self.finder.search("disk", elsewhere, shared=True, final=final))
        for source in self.sources:
            matches = self._noted(*self.finder.search_store(source, final=final))
            # A server's log is of all its databases, so it doesn't show that we search this one.
            self.held[source] |= {m.secret for m in matches if m.place.kind not in source.lasting}
            found += matches
        return found

    def _noted(self, matches: list[Match], gaps: Iterable[Gap]) -> list[Match]:
        self.gaps.update(dict.fromkeys(gaps))
        for match in matches:
            if match.form != "some-parts":
                self.seen[match.layer].add(match.secret)
        return matches


def is_elsewhere(place: str) -> bool:
    """Return whether a file lies outside the memory's own folders, where others' data may too."""
    return Path(place).is_absolute()


class Patience:
    """How long a run waits for work in the background. It waits once, not for each history."""

    def __init__(self, subject: Subject, within: float, settle: float) -> None:
        self.within = within
        self._subject = subject
        self._settle = settle
        self._left = within
        # Once a wait has cleared nothing, what stays is taken to stay.
        self._waits_for_erasures = True
        self._is_first = True
        self._busy_since: float | None = None
        # Whether it never goes quiet. Its work may then pile up, so the run should end.
        self.has_given_up = False

    async def for_settle(self) -> None:
        """Wait for as long as the user said that a call takes to have its effect."""
        await anyio.sleep(self._settle)

    async def for_quiet(self) -> bool:
        """Let stored items take effect. Return whether the memory is quiet now."""
        await self.for_settle()
        began = time.monotonic()
        # Once, a periodic job gets its turn while there are live items for it to copy.
        pending = await self._pending(max(self._left, _BRIEF_SECONDS), rounds=self._is_first)
        self._is_first = False
        # Work that ends soon is always waited for. Only long waits use up the time.
        if (waited := time.monotonic() - began) > 1 or pending:
            self._left -= waited
        self._busy_since = (self._busy_since or began) if pending else None
        if self._busy_since and began - self._busy_since > _WAITS_BEFORE_GIVING_UP * self.within:
            pending = await self._pending(self.within, rounds=False)
            self._busy_since, self.has_given_up = None, bool(pending)
        return not pending

    async def has_jobs(self) -> bool:
        """Return whether the memory may change something unasked, within the time of a wait."""
        with suppress(EpisodeError):  # The next call fails too, and reports it.
            return await self._subject.has_jobs(self.within)
        return False

    async def for_an_erasure(self, began: float, *, had_jobs: bool) -> bool:
        """Give an erasure that has left something more time. Return whether to look again.

        Give `has_jobs` as it was before the look, since a job may have ended during it.
        """
        waited = (start := time.monotonic()) - began
        if self._waits_for_erasures and waited < self.within:
            await self._pending(self.within - waited, rounds=True)
            if time.monotonic() - start > _BRIEF_SECONDS:
                return True
            if had_jobs or (self._is_remote and waited < SECONDS_FOR_A_SERVER):
                await anyio.sleep(max(waited / 2, _BRIEF_SECONDS))
                return True
        if waited > 1:
            self._waits_for_erasures = False
        return False

    async def for_the_end(self) -> list[Gap]:
        await self.for_settle()
        return await self._pending(0 if self.has_given_up else self.within, rounds=True)

    @property
    def _is_remote(self) -> bool:
        watch = self._subject.watch
        if watch is None:
            return not self._subject.abilities.is_disposable
        return bool(watch.servers) or self._subject.abilities.is_application

    async def _pending(self, seconds: float, *, rounds: bool) -> list[Gap]:
        try:
            return await self._subject.settle(seconds, rounds=rounds)
        except EpisodeError as error:
            return [Gap("still-working", detail=str(error))]
