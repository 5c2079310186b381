"""Running all of one memory's histories. It stores and prints nothing: it yields events."""

import logging
import time
import uuid
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager
from functools import partial

import anyio
import anyio.to_thread
import attrs
from msgspec.structs import replace

from adb.analysis.rule import counts
from adb.common.options import listed
from adb.common.passwords import without_passwords
from adb.config import VerifyConfig
from adb.errors import EpisodeError, ServerError
from adb.inference.discovery import Models
from adb.residue.finder import Finder, Secret
from adb.residue.sources import SourceError
from adb.schemas.dossier import Dossier
from adb.schemas.findings import Covered, Gap, Outcome, Place
from adb.schemas.history import GENERATED, Failure, History, Trial, identity_of
from adb.schemas.judgement import Rule
from adb.schemas.run import Store
from adb.schemas.score import Identity
from adb.verification import generation
from adb.verification.accounts import Accounts
from adb.verification.batches import BATCH, Runner, batches_of
from adb.verification.choosing import Choice, check_replay
from adb.verification.driving import Bench
from adb.verification.fingerprinting import FINGERPRINT, FingerprintTest
from adb.verification.guard import Guard
from adb.verification.looking import Looker, Patience
from adb.verification.operations import Operations
from adb.verification.outcomes import MARKER, Sights, Tally
from adb.verification.shrinking import Seen, Shrinker
from adb.verification.subjects import Opened, Target, model_settings, open_target
from adb.verification.workers import Ending, Workers, affordable

log = logging.getLogger(__name__)

# Within these, shrinking gets as long as the histories took: a third, if they were cut short.
_LEAST_SECONDS_TO_SHRINK, _MOST_SECONDS_TO_SHRINK = 60, 600
# How long all of an application's histories may be expected to take, once one has failed.
SECONDS_ONCE_FAILED = 120
# After so many histories in a row have met an error, the memory is taken to be down.
_ERRORS_IN_A_ROW = 2 * BATCH


@attrs.frozen
class Planned:
    """The memory may be tested, and these histories are to be run on it."""

    histories: Sequence[str]
    stores: Sequence[Store]
    # The end of a run judges what it saw of each kind of step: late jobs, traffic, unread files.
    # An interrupted run has lost that, so it runs these again.
    covering: Collection[str] = ()
    done: dict[str, Trial] = attrs.Factory(dict)

    def reuse(self, stored: Mapping[str, Trial], rule: Rule) -> None:
        """Note the trials of an interrupted run that need not be run again. A failure stands."""
        for id, trial in stored.items():
            has_gaps = any(outcome.gaps for outcome in trial.outcomes)
            has_failed = any(counts(f, rule) for outcome in trial.outcomes for f in outcome.faults)
            if has_failed or not (has_gaps or id in self.covering):
                self.done[id] = trial


@attrs.frozen
class Ran:
    trial: Trial


@attrs.frozen
class Ended:
    """What was seen of the run as a whole, with its failures."""

    trial: Trial


Event = Planned | Ran | Ended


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


@asynccontextmanager
async def open_engine(job: Job, models: Models | None) -> AsyncIterator["Engine"]:
    """However the block ends, the run's users are removed and the memory is stopped."""
    first_user = f"adb-{uuid.uuid4().hex}"
    opening = open_target(job.target, job.config, models, first_user, confined=job.is_confined)
    async with opening as opened:
        accounts, workers = Accounts(opened.subject, job.target.key, first_user), Workers()
        try:
            yield Engine(job, opened, accounts, workers)
        finally:
            with anyio.CancelScope(shield=True):
                await workers.stop()
                await accounts.remove_all()
            accounts.finish()


class Engine:
    def __init__(self, job: Job, opened: Opened, accounts: Accounts, workers: Workers) -> None:
        self._job, self._opened, self._config, self._workers = job, opened, job.config, workers
        config, subject = job.config, opened.subject
        operations = Operations(job.target.name, subject.abilities)
        self._choice = Choice(job.target.name, config, operations, subject.abilities)
        if job.replay:
            check_replay(config.replay, job.replay, operations, [d.id for d in job.dossiers])
        self._bench = Bench(
            subject,
            operations,
            Looker(subject, opened.sources, listed(config.skip)),
            accounts,
            Patience(subject, config.within, config.settle),
            {each.id: each for each in job.dossiers},
            reopens=config.reopen,
            counts=partial(counts, rule=job.rule),
        )
        self._guard = Guard(self._bench, opened.context)
        self._runner = Runner(self._bench)
        self._tally = Tally(self._bench, self._condition, self._masked)
        self._settings = model_settings(config, job.target)
        self._trials: dict[str, Trial] = {}
        self._main = self._choice.erasures[0].name
        self._histories: list[History] = []
        self._bounded: set[str] = set()
        self._errors_in_a_row = 0
        self._seeks_marker, self._is_cut_short = True, False

    async def require_safety(self, or_else: str = "add --skip") -> None:
        """Refuse to go on if a wide erasure could destroy data that we did not write."""
        await self._open_stores()
        accounts, operations = self._bench.accounts, self._bench.operations
        erasures = self._choice.erasures
        if self._job.replay:
            erasures = list(dict.fromkeys(map(operations.of, self._job.replay.steps)))
        wide = [each.name for each in erasures if each.is_wide]
        for look in (self._guard.count_stores, self._guard.try_memory):
            await look()
            if wide and not self._config.disposable:
                self._guard.require_no_data(wide, or_else)
        accounts.may_erase_widely = self._config.disposable or not self._guard.saw_data
        if not self._job.is_confined:  # It could not reach what they left.
            accounts.adopt_earlier()
        await accounts.remove_all()

    @property
    def is_self_contained(self) -> bool:
        """Whether all that the memory has done so far lies in the run's own folder."""
        watch = self._bench.subject.watch
        return bool(watch and watch.is_complete and not watch.has_left)

    @property
    def is_stuck(self) -> bool:
        return self._errors_in_a_row >= _ERRORS_IN_A_ROW or self._bench.patience.has_given_up

    async def prepare(self) -> None:
        if not self._config.has_model:
            finder = self._bench.looker.finder
            marker = self._bench.subject.requests.start_marking(
                lambda t: bool(finder.secrets_in(t))
            )
            finder.add(Secret(MARKER, (marker,)))
        await self.require_safety()
        if self._guard.chats_through_us and not self._config.has_model:
            self._choice.leave_out_ask()
        if self._choice.erasures:
            self._main = self._choice.erasures[0].name
            await self._spend_known_secrets()
            self._histories, self._bounded = self._plan()

    async def run(self, batch: Sequence[History]) -> list[Trial]:
        trials = []
        for judge in await self._runner.run(batch):
            is_bounded = judge.history.name in self._bounded
            trials.append(self._tally.trial_of(judge, is_bounded=is_bounded))
            self._errors_in_a_row = self._errors_in_a_row + 1 if judge.is_broken else 0
        if self._seeks_marker and self._tally.saw_marker:  # Each copied line has it, which is slow.
            self._bench.looker.finder.drop(MARKER)
            self._seeks_marker = False
        return trials

    async def end(self) -> Ending:
        await self._runner.finish()
        return await self._ending()

    async def events(self) -> AsyncGenerator[Event, None]:
        began = time.monotonic()
        try:
            await self.prepare()
        except EpisodeError as error:
            yield Planned((), self._stores())
            yield Ended(self._given_up(Gap("first-calls-failed", detail=self._masked(str(error)))))
            return
        if not self._choice.erasures:
            yield Planned((), self._stores())
            yield Ended(self._given_up(Gap("nothing-covered")))
            return
        names = [each.name for each in self._histories]
        yield (planned := Planned(names, self._stores(), generation.covering(self._histories)))
        self._trials = {id: planned.done[id] for id in names if id in planned.done}
        left = [each for each in self._histories if each.name not in self._trials]

        async for event in self._run_all(left, workers=self._workers_for(left)):
            yield event
        outcomes, failures = await self._fingerprint()
        await self._runner.finish()
        await self._workers.wait()
        for event in self._kept(self._workers.trials()):
            yield event
        # A failure stands, though its worker did not end well.
        failed = {each.fault.trial for each in self._faults()}
        if lost := [each for each in self._workers.lost if each.name not in failed]:
            async for event in self._run_all(lost, workers=0):
                yield event
            await self._runner.finish()

        share = (time.monotonic() - began) / (3 if self._is_cut_short else 1)
        seconds_to_shrink = min(max(share, _LEAST_SECONDS_TO_SHRINK), _MOST_SECONDS_TO_SHRINK)
        endings = [await self._ending(), *self._workers.endings]
        late = [outcome for each in endings for outcome in each.late]
        sights = Sights.of_all([each.sights for each in endings])
        gaps = [gap for each in endings for gap in each.gaps] + sights.gaps()
        outcomes += [*late, *self._of_the_run(gaps)]
        failures += await self._failures(late, seconds_to_shrink)
        summary = await self._summary(outcomes, failures, sights)
        yield Ended(replace(summary, delay=max(summary.delay, *(e.delay for e in endings))))

    def _workers_for(self, left: Sequence[History]) -> int:
        config = self._config
        is_shared_out = config.concurrency or config.ray is not None or self._job.part[1] > 1
        # Our stores, a model's budget and a script's replies are each there only once.
        needs_ours = self._opened.sources or config.has_model or config.replies is not None
        if is_shared_out or needs_ours or self._bench.subject.abilities.is_application:
            return 0
        return affordable(len(left)) if self.is_self_contained else 0

    async def _run_all(self, left: Sequence[History], *, workers: int) -> AsyncIterator[Ran]:
        """Of an application that is slow and has failed, only a sample of the rest is run."""
        bench, batches, began = self._bench, self._workers.batches, time.monotonic()
        size = 1 if bench.subject.abilities.most_users == 1 else self._config.concurrency or BATCH
        may_cut = bench.subject.abilities.is_application and not self._config.scenario
        batches += batches_of(left, bench.operations, size)
        for _ in range(workers):
            config = attrs.evolve(self._config, progress=None)
            self._workers.start(attrs.evolve(self._job, config=config, is_confined=True))
        while batch := self._workers.next_batch():
            for event in self._kept([*await self.run(batch), *self._workers.trials()]):
                yield event
            if self.is_stuck or (self._config.fail_fast and self._faults()):
                self._is_cut_short = True
                batches.clear()
            elif may_cut:
                rest = [history for each in batches for history in each]
                expected = (time.monotonic() - began) * len(left) / (len(left) - len(rest))
                if expected > SECONDS_ONCE_FAILED and self._faults():
                    may_cut = False
                    batches.clear()
                    batches += batches_of(self._sample(left, rest), bench.operations, size)

    def _kept(self, trials: Iterable[Trial]) -> Iterator[Ran]:
        for trial in trials:
            self._trials[trial.id] = trial
            yield Ran(trial)

    def _sample(self, left: Sequence[History], rest: Sequence[History]) -> list[History]:
        sample = [each for each in generation.sample(left, self._bench.operations) if each in rest]
        if dropped := len(rest) - len(sample):
            self._is_cut_short = True
            self._choice.not_tested.append(
                f"{dropped} of {len(left)} histories: the application is slow, and had failed. "
                "Name scenarios with --scenario to run all of theirs."
            )
        return sample

    async def _ending(self) -> Ending:
        late = self._tally.late_outcomes()
        gaps = [Gap("stopped-early")] if self._is_cut_short else []
        gaps += await self._tally.gaps(has_storage=not self._job.target.is_reference)
        gaps += [*self._runner.gaps, *self._opened.gaps(), *await self._opened.cut_prompts()]
        return Ending(late, gaps, self._runner.delay, self._tally.sights())

    def _plan(self) -> tuple[list[History], set[str]]:
        """Return this part's histories, and the names of those that are independent trials."""
        job = self._job
        if job.replay:
            is_ordinary = job.replay.scenario != FINGERPRINT
            return [replace(job.replay, name="replay")] if is_ordinary else [], set()
        scope = self._choice.scope([each.id for each in job.dossiers], job.rule.max_leak)
        every = [replace(h, name=job.prefix + h.name) for h in generation.generate(scope)]
        plain = [each.name for each in every if each.scenario == "plain"]
        # The histories of one user are not independent.
        bounded = set(plain[: len(scope.trials)]) if scope.has_second_user else set()
        index, parts = job.part
        return every[index::parts], bounded

    async def _open_stores(self) -> None:
        for source in self._opened.sources:
            try:
                opening = partial(self._bench.looker.finder.open_store, source)
                await anyio.to_thread.run_sync(opening, abandon_on_cancel=True)
            except SourceError as error:
                why = without_passwords(str(error), source.passwords)
                raise ServerError(f"Can't search {source.name}. {why}") from None

    async def _spend_known_secrets(self) -> None:
        """A dossier's secret that is already there could show nothing, so another stands for it."""
        if not self._job.dossiers:
            return
        finder = Finder()
        for dossier in self._job.dossiers:
            finder.add(Secret(dossier.id, tuple(dossier.spellings)))
        found, _ = finder.search("disk", await self._bench.subject.files([]), shared=True)
        for source in self._opened.sources:
            found += finder.search_store(source, everything=True)[0]
        self._bench.spent |= {each.secret for each in found}

    async def _fingerprint(self) -> tuple[list[Outcome], list[Failure]]:
        job = self._job
        if job.replay:
            if job.replay.scenario != FINGERPRINT:
                return [], []
            history = job.replay
        else:
            if FINGERPRINT in job.rule.skips or job.part[0] or self._is_cut_short:
                return [], []
            if any(seen.erasure == self._main for seen in self._faults(scenario="plain")):
                self._choice.not_tested.append(f"{FINGERPRINT}: {self._main} fails without it.")
                return [], []
            scope = self._choice.scope([], job.rule.max_leak)
            steps = generation.for_a_fingerprint(scope)
            history = History(steps, FINGERPRINT, job.prefix + FINGERPRINT)
        faults, gaps = await FingerprintTest(self._runner, history).run()
        covered = () if gaps else (Covered(FINGERPRINT, 1),)
        outcome = Outcome(self._first_condition, tuple(faults), tuple(gaps), covered)
        failure = Failure(job.target.name, history, tuple(faults), missed_by=len(history.steps))
        return [outcome], [failure] if faults else []

    def _of_the_run(self, gaps: list[Gap]) -> list[Outcome]:
        """Return the outcomes that no one history has."""
        operations = self._bench.operations
        ran = {step.operation for each in self._whole() for step in each.steps}
        is_whole = not (self._job.replay or self._config.scenario or self._config.deletion)
        if is_whole and self._job.part[1] == 1 and GENERATED in self._choice.scenarios:
            gaps += [
                Gap("never-ran", place=Place(each.method))
                for each in operations
                if each.method in operations.declared
                if each.method not in (*ran, "purge") and each.name not in self._job.rule.skips
            ]
        # Even if no trial had its control, the bound is still owed.
        owed = (Covered("parts", 0, bounded=True),) if self._bounded else ()
        outcomes = [Outcome(self._first_condition, gaps=tuple(dict.fromkeys(gaps)), covered=owed)]
        if "crash" in ran and (unstopped := self._tally.crash_gaps()):
            scenario = "crash" if not self._job.replay else self._job.replay.scenario
            outcomes.append(Outcome(self._condition(scenario, self._main), gaps=tuple(unstopped)))
        return outcomes

    def _whole(self) -> list[History]:
        """Return those that were run to their ends."""
        trials = (self._trials[each.name] for each in self._histories if each.name in self._trials)
        return [t.history for t in trials if t.history and not any(o.gaps for o in t.outcomes)]

    def _faults(self, scenario: str | None = None) -> list[Seen]:
        return [
            Seen(fault, outcome.condition["deletion"])
            for trial in self._trials.values()
            if trial.history and scenario in (None, trial.history.scenario)
            for outcome in trial.outcomes
            for fault in filter(self._bench.counts, outcome.faults)
        ]

    async def _failures(self, late: Sequence[Outcome], seconds: float) -> list[Failure]:
        faults = self._faults() + [
            Seen(fault, outcome.condition["deletion"], is_late=True)
            for outcome in late
            for fault in filter(self._bench.counts, outcome.faults)
        ]
        if not faults:
            return []
        histories = {id: trial.history for id, trial in self._trials.items() if trial.history}
        shrinker = Shrinker(self._runner, histories, self._main, seconds)
        if self._job.replay:
            failures = shrinker.as_it_ran(self._tally.judges[0])
        else:
            failures = await shrinker.failures(faults)
        return [replace(f, faults=tuple(map(self._tally.masked, f.faults))) for f in failures]

    async def _summary(
        self, outcomes: list[Outcome], failures: list[Failure], sights: Sights
    ) -> Trial:
        accounts = self._bench.accounts
        await accounts.remove_all()
        await self._runner.note_leftovers()
        try:
            lost, gaps = await self._guard.losses()
        except EpisodeError as error:
            detail = self._masked(str(error))
            lost, gaps = [], [Gap("operation-failed", "earlier-data", Place("recall"), detail)]
        await accounts.remove_all()
        if lost:
            failures.append(Failure(self._job.target.name, History(()), tuple(lost), histories=0))
        if self._guard.saw_data:
            covered = (Covered("earlier-data", 1),)
            outcomes.append(Outcome(self._first_condition, tuple(lost), tuple(gaps), covered))
        return Trial(
            self._summary_id,
            tuple(outcomes),
            failures=tuple(failures),
            delay=self._runner.delay,
            left_behind=tuple(accounts.left),
            coverage=self._tally.coverage(self._whole(), sights),
            not_tested=(*self._choice.not_tested, *self._opened.not_tested),
        )

    def _given_up(self, gap: Gap) -> Trial:
        outcome = Outcome(self._first_condition, gaps=(gap,))
        return Trial(self._summary_id, (outcome,), not_tested=tuple(self._choice.not_tested))

    @property
    def _summary_id(self) -> str:
        return f"{self._job.prefix}end-{self._job.part[0]:04d}"

    @property
    def _first_condition(self) -> Identity:
        replay = self._job.replay
        return self._condition(replay.scenario if replay else self._choice.scenarios[0], self._main)

    def _condition(self, scenario: str, erasure: str) -> Identity:
        """The memory's models are named only if it used them."""
        requests, used = self._bench.subject.requests, {}
        if requests.chats:
            used["memory_llm"] = self._settings.memory_llm
        if requests.vectors:
            used["embedder"] = self._settings.embedder
        return identity_of(self._job.target.name, scenario, erasure, **used)

    def _masked(self, text: str) -> str:
        """Our own codes are no secret, and show a reader what was found."""
        text = without_passwords(text, self._opened.passwords)
        if self._config.dossiers is None or self._config.show_secrets:
            return text
        return self._bench.looker.finder.masked(text)

    def _stores(self) -> list[Store]:
        return [
            Store(each.name, each.version, tuple(each.searched), (), each.must_show)
            for each in self._opened.sources
        ]
