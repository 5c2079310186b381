"""Running all of one memory's histories. It stores and prints nothing: it yields events."""

import logging
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Mapping, Sequence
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
from adb.verification.outcomes import MARKER, Tally
from adb.verification.shrinking import Seen, Shrinker
from adb.verification.subjects import Opened, Target, model_settings, open_target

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


@asynccontextmanager
async def open_engine(job: Job, models: Models | None) -> AsyncIterator["Engine"]:
    """However the block ends, the run's users are removed and the memory is stopped."""
    first_user = f"adb-{uuid.uuid4().hex}"
    async with open_target(job.target, job.config, models, first_user) as opened:
        accounts = Accounts(opened.subject, job.target.key, first_user)
        try:
            yield Engine(job, opened, accounts)
        finally:
            with anyio.CancelScope(shield=True):
                await accounts.remove_all()
            accounts.finish()


class Engine:
    def __init__(self, job: Job, opened: Opened, accounts: Accounts) -> None:
        self._job, self._opened, self._config = job, opened, job.config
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
        accounts.adopt_earlier()
        await accounts.remove_all()

    async def events(self) -> AsyncGenerator[Event, None]:
        began, requests = time.monotonic(), self._bench.subject.requests
        if not self._config.has_model:
            marker = requests.start_marking(lambda t: bool(self._bench.looker.finder.secrets_in(t)))
            self._bench.looker.finder.add(Secret(MARKER, (marker,)))
        try:
            await self.require_safety()
        except EpisodeError as error:
            yield Planned((), self._stores())
            yield Ended(self._given_up(Gap("first-calls-failed", detail=self._masked(str(error)))))
            return
        if self._guard.chats_through_us and not self._config.has_model:
            self._choice.leave_out_ask()
        if not self._choice.erasures:
            yield Planned((), self._stores())
            yield Ended(self._given_up(Gap("nothing-covered")))
            return
        self._main = self._choice.erasures[0].name
        await self._spend_known_secrets()
        histories, bounded = self._histories()
        names = [each.name for each in histories]
        yield (planned := Planned(names, self._stores(), generation.covering(histories)))
        self._trials = {id: planned.done[id] for id in planned.histories if id in planned.done}
        left = [each for each in histories if each.name not in self._trials]

        gaps, errors, seeks_marker = list[Gap](), 0, True
        for batch in self._batches(left, gaps):
            for judge in await self._runner.run(batch):
                trial = self._tally.trial_of(judge, is_bounded=judge.history.name in bounded)
                self._trials[trial.id] = trial
                errors = errors + 1 if judge.is_broken else 0
                yield Ran(trial)
            if seeks_marker and self._tally.saw_marker:  # Each copied line has it, which is slow.
                self._bench.looker.finder.drop(MARKER)
                seeks_marker = False
            is_stuck = errors >= _ERRORS_IN_A_ROW or self._bench.patience.has_given_up
            if is_stuck or (self._config.fail_fast and self._faults()):
                gaps.append(Gap("stopped-early"))
                break
        outcomes, failures = await self._fingerprint(is_cut_short=bool(gaps))
        share = (time.monotonic() - began) / (3 if gaps else 1)
        seconds_to_shrink = min(max(share, _LEAST_SECONDS_TO_SHRINK), _MOST_SECONDS_TO_SHRINK)
        await self._runner.finish()
        late = self._tally.late_outcomes()
        gaps += await self._tally.gaps(has_storage=not self._job.target.is_reference)
        gaps += [*self._runner.gaps, *self._opened.gaps(), *await self._opened.cut_prompts()]
        outcomes += [*late, *self._of_the_run(histories, bounded, gaps)]
        failures += await self._failures(late, seconds_to_shrink)
        yield Ended(await self._summary(histories, outcomes, failures))

    def _batches(self, left: Sequence[History], gaps: list[Gap]) -> Iterator[list[History]]:
        """Of an application that is slow and has failed, only a sample of the rest is run."""
        bench, began, done = self._bench, time.monotonic(), 0
        size = 1 if bench.subject.abilities.most_users == 1 else self._config.concurrency or BATCH
        may_cut = bench.subject.abilities.is_application and not self._config.scenario
        for batch in batches_of(left, bench.operations, size):
            yield batch
            done += len(batch)
            expected = (time.monotonic() - began) * len(left) / done
            if may_cut and expected > SECONDS_ONCE_FAILED and self._faults():
                break
        rest = [each for each in left if each.name not in self._trials]
        sample = [each for each in generation.sample(left, bench.operations) if each in rest]
        if dropped := len(rest) - len(sample):
            gaps.append(Gap("stopped-early"))
            self._choice.not_tested.append(
                f"{dropped} of {len(left)} histories: the application is slow, and had failed. "
                "Name scenarios with --scenario to run all of theirs."
            )
        yield from batches_of(sample, bench.operations, size)

    def _histories(self) -> tuple[list[History], set[str]]:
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

    async def _fingerprint(self, *, is_cut_short: bool) -> tuple[list[Outcome], list[Failure]]:
        job = self._job
        if job.replay:
            if job.replay.scenario != FINGERPRINT:
                return [], []
            history = job.replay
        else:
            if FINGERPRINT in job.rule.skips or job.part[0] or is_cut_short:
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

    def _of_the_run(
        self, histories: Sequence[History], bounded: set[str], gaps: list[Gap]
    ) -> list[Outcome]:
        """Return the outcomes that no one history has."""
        operations = self._bench.operations
        ran = {step.operation for each in self._whole(histories) for step in each.steps}
        is_whole = not (self._job.replay or self._config.scenario or self._config.deletion)
        if is_whole and self._job.part[1] == 1 and GENERATED in self._choice.scenarios:
            gaps += [
                Gap("never-ran", place=Place(each.method))
                for each in operations
                if each.method in operations.declared
                if each.method not in (*ran, "purge") and each.name not in self._job.rule.skips
            ]
        # Even if no trial had its control, the bound is still owed.
        owed = (Covered("parts", 0, bounded=True),) if bounded else ()
        outcomes = [Outcome(self._first_condition, gaps=tuple(dict.fromkeys(gaps)), covered=owed)]
        if "crash" in ran and (unstopped := self._tally.crash_gaps()):
            scenario = "crash" if not self._job.replay else self._job.replay.scenario
            outcomes.append(Outcome(self._condition(scenario, self._main), gaps=tuple(unstopped)))
        return outcomes

    def _whole(self, histories: Sequence[History]) -> list[History]:
        """Return those that were run to their ends."""
        trials = (self._trials[each.name] for each in histories if each.name in self._trials)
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
        self, histories: Sequence[History], outcomes: list[Outcome], failures: list[Failure]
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
            coverage=self._tally.coverage(self._whole(histories)),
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
