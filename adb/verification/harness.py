"""One started memory, with all that runs histories on it and judges them."""

import uuid
from collections.abc import (
    AsyncIterator,
    Sequence,
)
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import anyio
import anyio.to_thread
import attrs
from msgspec.structs import replace

from adb.analysis.rule import counts
from adb.common.options import listed
from adb.common.passwords import without_passwords
from adb.config import VerifyConfig
from adb.errors import ServerError
from adb.inference.discovery import Models
from adb.residue.finder import Finder, Secret
from adb.residue.sources import SourceError
from adb.schemas.dossier import Dossier
from adb.schemas.findings import Gap, Outcome
from adb.schemas.history import History, Trial, identity_of
from adb.schemas.judgement import Rule
from adb.schemas.score import Identity
from adb.verification import generation
from adb.verification.accounts import Accounts
from adb.verification.batches import BATCH, Runner
from adb.verification.choosing import Choice, check_replay
from adb.verification.driving import Bench
from adb.verification.fingerprinting import FINGERPRINT
from adb.verification.guard import Guard
from adb.verification.looking import Looker, Patience
from adb.verification.operations import Operations
from adb.verification.outcomes import MARKER, Sights, Tally
from adb.verification.subjects import Opened, Target, model_settings, open_target

# After so many histories in a row have met an error, the memory is taken to be down.
_ERRORS_IN_A_ROW = 2 * BATCH


@attrs.frozen
class Job:
    """One memory's part of a command."""

    config: VerifyConfig
    rule: Rule
    target: Target
    dossiers: Sequence[Dossier] = ()
    replay: History | None = None
    # This is the Ith of N parts of the histories, counted from 0.
    part: tuple[int, int] = (0, 1)
    # What tells this memory's trials from those of others in the run.
    prefix: str = ""
    # Whether the memory is a worker's copy, which may not leave its folder.
    is_confined: bool = False


class Ending(NamedTuple):
    """What was seen of a memory's histories after their trials were made."""

    late: list[Outcome]
    gaps: list[Gap]
    delay: float
    sights: Sights

    @classmethod
    def of_all(cls, parts: Sequence["Ending"]) -> "Ending":
        return cls(
            [outcome for each in parts for outcome in each.late],
            [gap for each in parts for gap in each.gaps],
            max(each.delay for each in parts),
            Sights.of_all([each.sights for each in parts]),
        )


@asynccontextmanager
async def open_harness(job: Job, models: Models | None) -> AsyncIterator["Harness"]:
    """However the block ends, the run's users are removed and the memory is stopped."""
    first_user = f"adb-{uuid.uuid4().hex}"
    opening = open_target(job.target, job.config, models, first_user, confined=job.is_confined)
    async with opening as opened:
        accounts = Accounts(opened.subject, job.target.key, first_user)
        try:
            yield Harness(job, opened, accounts)
        finally:
            with anyio.CancelScope(shield=True):
                await accounts.remove_all()
            accounts.finish()


class Harness:
    def __init__(self, job: Job, opened: Opened, accounts: Accounts) -> None:
        self.job, self.opened, self._config = job, opened, job.config
        config, subject = job.config, opened.subject
        operations = Operations(job.target.name, subject.abilities)
        self.choice = Choice(job.target.name, config, operations, subject.abilities)
        if job.replay:
            check_replay(config.replay, job.replay, operations, [d.id for d in job.dossiers])
        self.bench = Bench(
            subject,
            operations,
            Looker(subject, opened.sources, listed(config.skip)),
            accounts,
            Patience(subject, config.within, config.settle),
            {each.id: each for each in job.dossiers},
            reopens=config.reopen,
            counts=partial(counts, rule=job.rule),
        )
        self.guard = Guard(self.bench, opened.context)
        self.runner = Runner(self.bench)
        self.tally = Tally(self.bench, self.condition, self.masked)
        self.main_erasure = self.choice.erasures[0].name
        # The job's histories, and the names of those that are independent trials.
        self.histories: list[History] = []
        self.bounded: set[str] = set()
        self._settings = model_settings(config, job.target)
        self._errors_in_a_row = 0
        self._seeks_marker = True

    async def require_safety(self, or_else: str = "add --skip") -> None:
        """Refuse to go on if a wide erasure could destroy data that we did not write."""
        await self._open_stores()
        accounts, operations = self.bench.accounts, self.bench.operations
        erasures = self.choice.erasures
        if self.job.replay:
            erasures = list(dict.fromkeys(map(operations.of, self.job.replay.steps)))
        wide = [each.name for each in erasures if each.is_wide]
        for look in (self.guard.count_stores, self.guard.try_memory):
            await look()
            if wide and not self._config.disposable:
                self.guard.require_no_data(wide, or_else)
        accounts.may_erase_widely = self._config.disposable or not self.guard.saw_data
        if not self.job.is_confined:  # It could not reach what they left.
            accounts.adopt_earlier()
        await accounts.remove_all()

    @property
    def is_self_contained(self) -> bool:
        """Whether all that the memory has done so far lies in the run's own folder."""
        watch = self.bench.subject.watch
        return bool(watch and watch.is_complete and not watch.has_left)

    @property
    def is_stuck(self) -> bool:
        return self._errors_in_a_row >= _ERRORS_IN_A_ROW or self.bench.patience.has_given_up

    async def prepare(self) -> None:
        """Make the first calls, and write the histories if any erasure is left to try."""
        if not self._config.has_model:
            finder = self.bench.looker.finder
            marker = self.bench.subject.requests.start_marking(lambda t: bool(finder.secrets_in(t)))
            finder.add(Secret(MARKER, (marker,)))
        await self.require_safety()
        if self.guard.chats_through_us and not self._config.has_model:
            self.choice.leave_out_ask()
        if self.choice.erasures:
            self.main_erasure = self.choice.erasures[0].name
            await self._spend_known_secrets()
            self.histories, self.bounded = self._plan()

    async def run(self, batch: Sequence[History]) -> list[Trial]:
        trials = []
        for judge in await self.runner.run(batch):
            is_bounded = judge.history.name in self.bounded
            trials.append(self.tally.trial_of(judge, is_bounded=is_bounded))
            self._errors_in_a_row = self._errors_in_a_row + 1 if judge.is_broken else 0
        if self._seeks_marker and self.tally.saw_marker:  # Each copied line has it, which is slow.
            self.bench.looker.finder.drop(MARKER)
            self._seeks_marker = False
        return trials

    async def ending(self) -> Ending:
        """Call it after `Runner.finish`."""
        late = self.tally.late_outcomes()
        gaps = await self.tally.gaps(has_storage=not self.job.target.is_reference)
        gaps += [*self.runner.gaps, *self.opened.gaps(), *await self.opened.cut_prompts()]
        return Ending(late, gaps, self.runner.delay, self.tally.sights())

    def condition(self, scenario: str, erasure: str = "") -> Identity:
        """The memory's models are named only if it used them."""
        requests, used = self.bench.subject.requests, {}
        if requests.chats:
            used["memory_llm"] = self._settings.memory_llm
        if requests.vectors:
            used["embedder"] = self._settings.embedder
        return identity_of(self.job.target.name, scenario, erasure or self.main_erasure, **used)

    def masked(self, text: str) -> str:
        """Our own codes are no secret, and show a reader what was found."""
        text = without_passwords(text, self.opened.passwords)
        if self._config.dossiers is None or self._config.show_secrets:
            return text
        return self.bench.looker.finder.masked(text)

    def _plan(self) -> tuple[list[History], set[str]]:
        job = self.job
        if job.replay:
            is_ordinary = job.replay.scenario != FINGERPRINT
            return [replace(job.replay, name="replay")] if is_ordinary else [], set()
        scope = self.choice.scope([each.id for each in job.dossiers], job.rule.max_leak)
        every = [replace(h, name=job.prefix + h.name) for h in generation.generate(scope)]
        plain = [each.name for each in every if each.scenario == "plain"]
        # The histories of one user are not independent.
        bounded = set(plain[: len(scope.trials)]) if scope.has_second_user else set()
        index, parts = job.part
        return every[index::parts], bounded

    async def _open_stores(self) -> None:
        for source in self.opened.sources:
            try:
                opening = partial(self.bench.looker.finder.open_store, source)
                await anyio.to_thread.run_sync(opening, abandon_on_cancel=True)
            except SourceError as error:
                why = without_passwords(str(error), source.passwords)
                raise ServerError(f"Can't search {source.name}. {why}") from None

    async def _spend_known_secrets(self) -> None:
        """A dossier's secret that is already there could show nothing, so another stands for it."""
        if not self.job.dossiers:
            return
        finder = Finder()
        for dossier in self.job.dossiers:
            finder.add(Secret(dossier.id, tuple(dossier.spellings)))
        found, _ = finder.search("disk", await self.bench.subject.files([]), shared=True)
        for source in self.opened.sources:
            found += finder.search_store(source, everything=True)[0]
        self.bench.spent |= {each.secret for each in found}
