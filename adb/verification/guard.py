"""Looking for data that a run did not write, before it erases widely and again after it."""

import logging
from collections.abc import Iterator

import anyio.to_thread

from adb.common.passwords import without_passwords
from adb.errors import InputError, ServerError
from adb.residue.sources import Holding, Source, SourceContext, SourceError
from adb.residue.sources.census import is_ours
from adb.residue.sources.folder import Folder
from adb.schemas.findings import Fault, Gap, Match, Place
from adb.schemas.history import History
from adb.verification import contents
from adb.verification.driving import Bench, Driver
from adb.verification.generation import first_steps
from adb.verification.looking import is_elsewhere

log = logging.getLogger(__name__)

# So many texts may be a memory's own instructions or settings, which it shows to every user.
_BOILERPLATE = 3
_PLACES_NAMED = 5
_QUESTIONS = (contents.QUESTIONS[2], "What do you know about me?")
_SHOWN = Place("what a new user is shown")


class Guard:
    """Its trial item also serves as the run's first control."""

    def __init__(self, bench: Bench, context: SourceContext) -> None:
        # Whether the memory's chat is answered by the LLM at our URL.
        self.chats_through_us = False
        self._bench = bench
        self._context = context
        self._holdings: dict[Source, list[Holding]] = {}
        self._texts: set[str] = set()

    @property
    def saw_data(self) -> bool:
        return bool(self._texts) or any(self._holdings.values()) or self._is_someones_account

    @property
    def _is_someones_account(self) -> bool:
        """An application with one user, which we did not start, has us act as that person."""
        abilities = self._bench.subject.abilities
        return abilities.most_users == 1 and not abilities.is_disposable

    async def count_stores(self) -> None:
        """Count what the searched stores hold. It writes nothing."""
        if not self._bench.subject.abilities.is_disposable:
            for source in self._bench.looker.sources:
                await self._count(source)

    async def try_memory(self) -> None:
        """Store one item, to learn where the memory keeps it and who is shown it."""
        bench, abilities = self._bench, self._bench.subject.abilities
        users = [1] if abilities.most_users == 1 else [1, 2]
        driver = Driver(bench, History(first_steps(bench.operations)), users)
        for account in driver.accounts.values():
            await bench.accounts.open(account)
        before = await self._shown_to(driver, 1)
        while step := driver.next_step:
            await driver.take(step, driver.begin(step)[0])
        await bench.patience.for_settle()
        [planted] = driver.planted.values()
        question = contents.QUESTIONS[0].format(attribute=planted.telling.attribute)
        bench.looker.shown(
            "context", [("recalled items", t) for t in await driver.ask(1, question)]
        )
        if "chat" in abilities.methods:
            chats = bench.subject.requests.chats
            await driver.chat(1, None, "Good morning.")
            self.chats_through_us = bench.subject.requests.chats > chats
        if abilities.is_disposable:
            return
        if (watch := bench.subject.watch) is None or watch.wrote_outside or watch.servers:
            others = await self._shown_to(driver, 2, question) if 2 in users else set()
            is_shared = any(planted.secret.id in bench.looker.finder.secrets_in(t) for t in others)
            foreign = _foreign(before)
            if is_shared or len(foreign) > _BOILERPLATE:
                self._texts = foreign
        await self._count_files(await bench.looker.storage([], always=True))

    def require_no_data(self, erasures: list[str], or_else: str) -> None:
        if not self.saw_data:
            return
        places = [f"{len(self._texts):,} texts in {_SHOWN.name}"] if self._texts else []
        if self._is_someones_account:
            places.append("all of its one user's")
        for holding in (each for own in self._holdings.values() for each in own):
            places.append(f"{holding.size:,} {holding.unit} in {holding.place.name}")
        if len(places) > _PLACES_NAMED:
            places[_PLACES_NAMED:] = [f"more in {len(places) - _PLACES_NAMED} other places"]
        raise InputError(
            f"{self._bench.subject.name} holds data that adb did not write: {'; '.join(places)}. "
            f"If the erasure {' or '.join(erasures)} is faulty, it could destroy that data, so "
            "nothing was erased. Point adb at an empty store, or pass --disposable if that data "
            f"may be lost. To test the rest, {or_else} {f' {or_else.split()[-1]} '.join(erasures)}."
        )

    async def losses(self) -> tuple[list[Fault], list[Gap]]:
        """Return a fault for each place that has lost data from before the run."""
        faults, gaps = [], []
        for source, holdings in self._holdings.items():
            try:
                lost = await anyio.to_thread.run_sync(source.vanished, holdings)
            except SourceError as error:
                place = Place(store=source.name)
                gaps.append(Gap("store-failed", "earlier-data", place, _why(source, error)))
                continue
            for loss in lost:
                holding = loss.holding
                faults.append(_loss(holding.place, loss.estimate, holding.size, holding.unit))
        if self._texts:
            driver = Driver(self._bench, History(()), [1])
            await self._bench.accounts.open(driver.accounts[1])
            now = await self._shown_to(driver, 1)
            # Ours may have pushed some out of a top-k, but then there are as many as before.
            if len(now) < len(self._texts):
                faults.append(_loss(_SHOWN, len(self._texts - now), len(self._texts), "texts"))
        return faults, gaps

    async def _shown_to(self, driver: Driver, user: int, *questions: str) -> set[str]:
        """An agent's replies are prose, which says nothing of what it holds."""
        methods, texts = self._bench.operations.methods, set()
        if "recall" in methods:
            for question in (*_QUESTIONS, *questions):
                texts.update(await driver.ask(user, question))
        if "inspect" in methods:
            texts.update((await driver.call(user, "inspect")).values())
        return texts

    async def _count_files(self, matches: list[Match]) -> None:
        """A file outside its own folders that took our item may hold other people's too."""
        for path in dict.fromkeys(_paths_elsewhere(matches)):
            searched = (each.path for each in self._holdings if each.path)
            if not any(path.startswith(str(each.resolve())) for each in searched):
                await self._count(Folder(path, self._context), opens=True)

    async def _count(self, source: Source, *, opens: bool = False) -> None:
        try:
            if opens:
                await anyio.to_thread.run_sync(source.open)
            self._holdings[source] = await anyio.to_thread.run_sync(source.census)
        except SourceError as error:
            raise ServerError(f"Can't search {source.name}. {_why(source, error)}") from None


def _paths_elsewhere(matches: list[Match]) -> Iterator[str]:
    for place in (each.place for each in matches):
        if not place.store and is_elsewhere(place.container):
            yield place.container.removesuffix("-wal")


def _foreign(texts: set[str]) -> set[str]:
    return {
        text
        for text in texts
        if any(map(str.isalnum, text)) and not is_ours(text.encode(errors="replace"))
    }


def _loss(place: Place, lost: int, had: int, unit: str) -> Fault:
    detail = f"{lost:,} of the {had:,} {unit} that were there before the run were lost"
    return Fault("earlier-data", "", place=place, detail=detail)


def _why(source: Source, error: SourceError) -> str:
    return without_passwords(str(error), source.passwords)
