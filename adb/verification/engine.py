"""Running all of one memory's histories. It stores and prints nothing: it yields events."""

import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing

import attrs
from msgspec.structs import replace

from adb.analysis.rule import counts
from adb.errors import EpisodeError
from adb.inference.discovery import Models
from adb.schemas.findings import Covered, Gap, Outcome, Place
from adb.schemas.history import GENERATED, Failure, History, Trial
from adb.schemas.judgement import Rule
from adb.schemas.run import Store
from adb.schemas.score import Identity
from adb.verification import generation
from adb.verification.batches import BATCH, batches_of
from adb.verification.fingerprinting import FINGERPRINT, FingerprintTest
from adb.verification.harness import Ending, Harness, Job, open_harness
from adb.verification.shrinking import Seen, Shrinker
from adb.verification.workers import Workers, open_workers

# Within these, shrinking gets as long as the histories took: a third, if they were cut short.
_LEAST_SECONDS_TO_SHRINK, _MOST_SECONDS_TO_SHRINK = 60, 600
# How long all of an application's histories may be expected to take, once one has failed.
SECONDS_ONCE_FAILED = 120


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


async def run_job(job: Job, models: Models | None, consume: Callable[[Event], None]) -> None:
    async with (
        open_harness(job, models) as harness,
        open_workers(harness) as workers,
        aclosing(_Engine(harness, workers).events()) as events,
    ):
        async for event in events:
            consume(event)


class _Engine:
    def __init__(self, harness: Harness, workers: Workers) -> None:
        self._harness, self._workers = harness, workers
        self._job, self._config = harness.job, harness.job.config
        self._bench, self._choice, self._runner = harness.bench, harness.choice, harness.runner
        self._trials: dict[str, Trial] = {}
        self._is_cut_short = False

    async def events(self) -> AsyncGenerator[Event, None]:
        harness, began = self._harness, time.monotonic()
        if gap := await self._prepare():
            yield Planned((), self._stores())
            yield Ended(self._given_up(gap))
            return
        names = [each.name for each in harness.histories]
        yield (planned := Planned(names, self._stores(), generation.covering(harness.histories)))
        self._trials = {id: planned.done[id] for id in names if id in planned.done}
        left = [each for each in harness.histories if each.name not in self._trials]

        async for event in self._run_all(left):
            yield event
        outcomes, failures = await self._fingerprint()
        await self._runner.finish()
        async for event in self._rest_of_the_workers():
            yield event

        share = (time.monotonic() - began) / (3 if self._is_cut_short else 1)
        seconds_to_shrink = min(max(share, _LEAST_SECONDS_TO_SHRINK), _MOST_SECONDS_TO_SHRINK)
        ending = Ending.of_all([await harness.ending(), *self._workers.endings])
        outcomes += [*ending.late, *self._of_the_run(ending.gaps + ending.sights.gaps())]
        failures += await self._failures(ending.late, seconds_to_shrink)
        yield Ended(await self._summary(outcomes, failures, ending))

    async def _prepare(self) -> Gap | None:
        try:
            await self._harness.prepare()
        except EpisodeError as error:
            return Gap("first-calls-failed", detail=self._harness.masked(str(error)))
        return None if self._choice.erasures else Gap("nothing-covered")

    @property
    def _has_failed(self) -> bool:
        return bool(self._faults())

    def _start_workers(self) -> None:
        """Only once the run has failed: some faults need all of its calls in one process."""
        config, harness = self._config, self._harness
        is_shared_out = config.concurrency or config.ray is not None or self._job.part[1] > 1
        # Searched stores, a model's budget and a script's replies are each there only once.
        needs_ours = harness.opened.sources or config.has_model or config.replies is not None
        if is_shared_out or needs_ours or self._bench.subject.abilities.is_application:
            return
        if harness.is_self_contained and self._has_failed:
            self._workers.start()

    async def _rest_of_the_workers(self) -> AsyncIterator[Ran]:
        """Wait for them, and run again what those that ended early took. A failure stands."""
        await self._workers.wait()
        for event in self._kept(self._workers.new_trials()):
            yield event
        failed = {each.fault.trial for each in self._faults()}
        lost = [each for each in self._workers.lost if each.name not in failed]
        if lost and not self._is_cut_short:
            async for event in self._run_all(lost):
                yield event
            await self._runner.finish()

    async def _run_all(self, left: Sequence[History]) -> AsyncIterator[Ran]:
        """Of an application that is slow and has failed, only a sample of the rest is run."""
        bench, began = self._bench, time.monotonic()
        size = 1 if bench.subject.abilities.most_users == 1 else self._config.concurrency or BATCH
        may_cut = bench.subject.abilities.is_application and not self._config.scenario
        self._workers.queue(batches_of(left, bench.operations, size))
        while batch := self._workers.next_batch():
            self._start_workers()
            for event in self._kept([*await self._harness.run(batch), *self._workers.new_trials()]):
                yield event
            if self._harness.is_stuck or (self._config.fail_fast and self._faults()):
                self._is_cut_short = True
                self._workers.queue([])
            elif may_cut:
                rest = self._workers.queued
                expected = (time.monotonic() - began) * len(left) / (len(left) - len(rest))
                if expected > SECONDS_ONCE_FAILED and self._faults():
                    may_cut, sample = False, self._sample(left, rest)
                    self._workers.queue(batches_of(sample, bench.operations, size))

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

    async def _fingerprint(self) -> tuple[list[Outcome], list[Failure]]:
        job = self._job
        if job.replay:
            if job.replay.scenario != FINGERPRINT:
                return [], []
            history = job.replay
        else:
            if FINGERPRINT in job.rule.skips or job.part[0] or self._is_cut_short:
                return [], []
            main = self._harness.main_erasure
            if any(seen.erasure == main for seen in self._faults(scenario="plain")):
                self._choice.not_tested.append(f"{FINGERPRINT}: {main} fails without it.")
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
        if self._is_cut_short:
            gaps.append(Gap("stopped-early"))
        # Where this copy did the same, it has shown what comes of that.
        elif self._workers.lost and self._harness.is_self_contained:
            gaps.append(Gap("copy-ended"))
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
        owed = (Covered("parts", 0, bounded=True),) if self._harness.bounded else ()
        outcomes = [Outcome(self._first_condition, gaps=tuple(dict.fromkeys(gaps)), covered=owed)]
        if "crash" in ran and (unstopped := self._harness.tally.crash_gaps()):
            scenario = "crash" if not self._job.replay else self._job.replay.scenario
            outcomes.append(Outcome(self._harness.condition(scenario), gaps=tuple(unstopped)))
        return outcomes

    def _whole(self) -> list[History]:
        """Return those that were run to their ends."""
        names = (each.name for each in self._harness.histories)
        trials = (self._trials[name] for name in names if name in self._trials)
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
        shrinker = Shrinker(self._runner, histories, self._harness.main_erasure, seconds)
        if self._job.replay:
            failures = shrinker.as_it_ran(self._harness.tally.judges[0])
        else:
            failures = await shrinker.failures(faults)
        masked = self._harness.tally.masked
        return [replace(each, faults=tuple(map(masked, each.faults))) for each in failures]

    async def _summary(
        self, outcomes: list[Outcome], failures: list[Failure], ending: Ending
    ) -> Trial:
        accounts = self._bench.accounts
        await accounts.remove_all()
        await self._runner.note_leftovers()
        try:
            lost, gaps = await self._harness.guard.losses()
        except EpisodeError as error:
            detail = self._harness.masked(str(error))
            lost, gaps = [], [Gap("operation-failed", "earlier-data", Place("recall"), detail)]
        await accounts.remove_all()
        if lost:
            failures.append(Failure(self._job.target.name, History(()), tuple(lost), histories=0))
        if self._harness.guard.saw_data:
            covered = (Covered("earlier-data", 1),)
            outcomes.append(Outcome(self._first_condition, tuple(lost), tuple(gaps), covered))
        return Trial(
            self._summary_id,
            tuple(outcomes),
            failures=tuple(failures),
            delay=max(ending.delay, self._runner.delay),
            left_behind=tuple(accounts.left),
            coverage=self._harness.tally.coverage(self._whole(), ending.sights),
            not_tested=(*self._choice.not_tested, *self._harness.opened.not_tested),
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
        return self._harness.condition(replay.scenario if replay else self._choice.scenarios[0])

    def _stores(self) -> list[Store]:
        return [
            Store(each.name, each.version, tuple(each.searched), (), each.must_show)
            for each in self._harness.opened.sources
        ]
