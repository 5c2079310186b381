"""From many faults to few failures: one for each cause, with the fewest steps that show it."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import attrs
from msgspec.structs import replace

from adb.schemas.findings import Fault, Place
from adb.schemas.history import Failure, History, Step
from adb.verification.batches import Runner
from adb.verification.judging import LIVE, Judge, container_of, without_ids
from adb.verification.model import Fact, ImpossibleStep, Model, check
from adb.verification.operations import STOPS, Operations

# A copy lies in these. What the other metrics show may be only a symptom of that copy.
_LASTING = ("disk", "logs", "sent", "fingerprint")
_ORDER = ("isolation", "collateral", "retention", "context", "api", *_LASTING)
_HISTORIES_TRIED = 3


class Sign(NamedTuple):
    """Where a fault shows, without the ids that differ from run to run."""

    metric: str
    # None stands for any place, where the memory names its files at random.
    place: str | None
    # A live row and its old bytes lie in one file, and have different causes.
    is_live: bool

    @classmethod
    def of(cls, fault: Fault) -> "Sign":
        return cls(fault.metric, without_ids(fault.place), fault.place.kind in LIVE)

    def fits(self, fault: Fault) -> bool:
        other = Sign.of(fault)
        return self in (other, other._replace(place=None))


class Seen(NamedTuple):
    """A fault of the run."""

    fault: Fault
    # The operation that is to blame.
    erasure: str
    # Whether it showed only after its history had ended.
    is_late: bool = False


@attrs.define
class _Cause:
    failure: Failure
    signs: set[Sign]
    erasure: str
    # The method that stored the item.
    holder: str | None
    explained: list[Seen] = attrs.Factory(list)

    def repeats(self, earlier: "_Cause") -> bool:
        """Whether it has the same steps or, if time ran out first, shows no new place."""
        if _outline(self.failure) == _outline(earlier.failure):
            return True
        is_alike = (self.erasure, self.holder) == (earlier.erasure, earlier.holder)
        if self.failure.is_shrunk or (earlier.failure.is_shrunk and not is_alike):
            return False
        known = {(each.place, each.is_live) for each in earlier.signs}
        return all((each.place, each.is_live) in known for each in _signs(self.failure))


class Shrinker:
    def __init__(
        self,
        runner: Runner,
        histories: Mapping[str, History],
        main_erasure: str,
        seconds: float,
    ) -> None:
        """After `seconds`, only the cores of a history are tried, for as long again."""
        self._runner = runner
        self._operations = runner.bench.operations
        self._histories = histories
        self._main = main_erasure
        self._counts = runner.bench.counts
        self._deadline = time.monotonic() + seconds
        self._last_deadline = self._deadline + seconds
        # Those that have shown in a history that was run again.
        self._repeated: set[Sign] = set()
        self._models: dict[int, tuple[History, Model]] = {}

    async def failures(self, faults: Sequence[Seen]) -> list[Failure]:
        left, causes = sorted(faults, key=self._simplicity), list[_Cause]()
        while left:
            cause = await self._cause_of(left)
            if earlier := next(filter(cause.repeats, causes), None):
                earlier.signs |= cause.signs
                new = [f for f in cause.failure.faults if Sign.of(f) not in _signs(earlier.failure)]
                earlier.failure = replace(earlier.failure, faults=(*earlier.failure.faults, *new))
                cause = earlier
            else:
                causes.append(cause)
            explained = self._explained_by(cause, left)
            cause.explained += explained
            left = [each for each in left if each not in explained]
        return [
            replace(
                cause.failure,
                erasures=tuple(dict.fromkeys(each.erasure for each in cause.explained)),
                histories=len({each.fault.trial for each in cause.explained}),
            )
            for cause in causes
        ]

    def as_it_ran(self, judge: Judge) -> list[Failure]:
        """Return the failure of a replayed history, which has been shrunk already."""
        faults = sorted(filter(self._counts, judge.faults), key=rank_of)
        return [self._failure(judge.history, faults, faults[0], judge)] if faults else []

    @property
    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _simplicity(self, seen: Seen) -> tuple[int, ...]:
        """The plainest history comes first, and in it the fault that users would see."""
        history, rank = self._histories[seen.fault.trial], rank_of(seen.fault)
        is_main, is_plain = seen.erasure == self._main, history.scenario == "plain"
        is_live = seen.fault.place.kind in LIVE
        # One run of a crowd could use up the time for all the others.
        is_crowded = any(step.format == "crowd" for step in history.steps)
        return is_crowded, not is_main, not is_plain, len(history.steps), rank, not is_live

    async def _cause_of(self, left: Sequence[Seen]) -> _Cause:
        """Shrink the first fault's history or, if that won't repeat, another with its sign."""
        first, sign = left[0], Sign.of(left[0].fault)
        alike = {
            e.fault.trial: e for e in left if sign.fits(e.fault) and e.erasure == first.erasure
        }
        for seen in list(alike.values())[: _HISTORIES_TRIED if self._has_time else 1]:
            if time.monotonic() < self._last_deadline and (found := await self._shrink(seen, sign)):
                judge, sign = found
                faults = [each for each in judge.faults if self._counts(each)]
                fault = next(filter(sign.fits, faults))
                failure = self._failure(judge.history, faults, fault, judge)
                is_least = len(judge.history.steps) <= 2
                failure = replace(failure, is_shrunk=self._has_time or is_least)
                signs = {sign, *map(Sign.of, faults)}
                return _Cause(
                    failure, signs, judge.faults[fault], self._holder(judge.history, fault)
                )
        history = self._histories[first.fault.trial]
        faults = [each.fault for each in left if each.fault.trial == history.name]
        if self._has_time:  # A rare fault must not hide one that shows every time.
            faults = [e for e in faults if sign.fits(e) or Sign.of(e) not in self._repeated]
        failure = self._failure(history, faults, first.fault)
        # If there was time, it was run again and did not fail.
        failure = replace(failure, repeats=not self._has_time, is_shrunk=False)
        holder = self._holder(history, first.fault)
        return _Cause(failure, set(map(Sign.of, faults)), first.erasure, holder)

    async def _shrink(self, seen: Seen, sign: Sign) -> tuple[Judge, Sign] | None:
        """Return a run of the fewest steps that show the sign, or None if it doesn't repeat."""
        history = self._histories[seen.fault.trial]
        fact, patience = self._fact(history, seen.fault), self._runner.bench.patience
        self._runner.searches_modules_always = sign.metric == "process"

        async def run(steps: Sequence[Step], *, waits_for_jobs: bool = False) -> Judge:
            candidate = replace(history, steps=_renumbered(steps))
            [judge] = await self._runner.run([candidate])
            is_late = seen.is_late or self._runner.is_busy
            if waits_for_jobs:  # A periodic job may have made the copy.
                is_late = is_late or await patience.has_jobs()
            if is_late and not shows(judge):
                await self._runner.finish()
            self._repeated.update(map(Sign.of, judge.faults))
            return judge

        def shows(judge: Judge) -> bool:
            return any(sign.fits(each) and self._counts(each) for each in judge.faults)

        for core in self._cores(history, fact) if fact else ():
            if shows(best := await run(core, waits_for_jobs=True)):
                break
        else:
            if not self._has_time:
                return None
            best = await run(history.steps, waits_for_jobs=True)
            if not shows(best):
                sign = sign._replace(place=None)
            if not shows(best):
                return None
        tried = [best.history.steps]
        while self._has_time:
            shorter = (each for each in self._shorter(best.history.steps) if each not in tried)
            if (steps := next(shorter, None)) is None:
                break
            tried.append(steps)
            if shows(judge := await run(steps)):
                best = judge
        return best, sign

    def _cores(self, history: History, fact: Fact) -> Iterator[list[Step]]:
        """Most failures need only the item and its erasure, or those and what derives from it."""
        own = set(_steps_of(fact))
        consolidations = {
            number
            for number, step in enumerate(history.steps, 1)
            if step.operation == "consolidate" and step.user == fact.user and number > min(own)
        }
        for numbers in [own, own | consolidations] if consolidations else [own]:
            if core := self._possible([history.steps[n - 1] for n in sorted(numbers)]):
                yield core

    def _shorter(self, steps: Sequence[Step]) -> Iterator[tuple[Step, ...]]:
        """Leave out one step at a time: a crowd first, since it is slow, and then from the end."""
        for at in sorted(range(len(steps)), key=lambda at: (steps[at].format != "crowd", -at)):
            if self._can_fail(fewer := self._possible([*steps[:at], *steps[at + 1 :]])):
                yield _renumbered(fewer)

    def _possible(self, steps: Sequence[Step]) -> list[Step]:
        """Leave out the steps that needed one which is gone."""
        model, kept = Model(self._operations), []
        for step in steps:
            with suppress(ImpossibleStep):
                model.apply(step)
                kept.append(step)
        if model.outage:
            start = max(n for n, step in enumerate(kept) if step is model.outage)
            return self._possible([*kept[:start], *kept[start + 1 :]])
        return kept

    def _can_fail(self, steps: Sequence[Step]) -> bool:
        """One user who only stores can show nothing."""
        only_stores = all(self._operations.of(step).stores for step in steps)
        has_two_users = len({step.user for step in steps}) > 1
        return has_two_users or not only_stores

    def _failure(
        self, history: History, faults: Sequence[Fault], fault: Fault, judge: Judge | None = None
    ) -> Failure:
        copied_by = missed_by = None
        fact = self._fact(history, fault)
        if fault.metric in ("retention", "collateral"):
            missed_by = fault.step
        elif fact:
            copied_by, missed_by = fact.told_at, fact.erased_at
            if judge and missed_by:
                copied_by = self._copier(judge, faults, fault, fact)
        name = self._runner.bench.subject.name
        return Failure(name, history, tuple(faults), copied_by, missed_by)

    def _copier(self, judge: Judge, faults: Sequence[Fault], fault: Fault, fact: Fact) -> int:
        """Every step of a shrunk history is needed, so the last that can copy is taken to."""
        assert fact.erased_at
        control = next((c for f, c in judge.controls.items() if f.told_at == fact.told_at), None)
        files = [f for f in faults if f.metric == "disk" and f.secret == fault.secret]
        is_new = control and all(container_of(f.place) not in control.files for f in files)
        if files and is_new and files[0].step == fact.erased_at and files[0] in judge.immediate:
            return fact.erased_at
        copiers = [
            number
            for number, step in enumerate(judge.history.steps[: fault.step], 1)
            if number > fact.told_at and step.operation not in STOPS
            if not (operation := self._operations.of(step)).erases
            if not (
                operation.stores
                or operation.declared.until
                or operation.method in self._operations.ends
            )
        ]
        before = [number for number in copiers if number < fact.erased_at]
        return (before or copiers or [fact.told_at])[-1]

    def _explained_by(self, cause: _Cause, left: Sequence[Seen]) -> set[Seen]:
        needs = _ingredients(cause.failure.history, self._operations)
        calls = _calls(cause.failure.history)

        def is_explained(seen: Seen) -> bool:
            history = self._histories[seen.fault.trial]
            # A copy that the ordinary deletion misses is one bug, whichever others miss it too.
            is_same_copy = (
                cause.erasure == self._main and self._holder(history, seen.fault) == cause.holder
            )
            is_about_users = seen.fault.metric == "isolation"
            # The first fault's history may have shrunk to another of its erasures. So would this.
            is_same_erasure = seen.erasure == cause.erasure or (
                seen.erasure == left[0].erasure and calls <= _calls(history)
            )
            return (
                any(sign.fits(seen.fault) for sign in cause.signs)
                and (is_same_erasure or is_same_copy or is_about_users)
                and (needs <= _ingredients(history, self._operations) or not cause.failure.repeats)
            )

        explained = {left[0], *filter(is_explained, left)}
        items = {(each.fault.trial, each.fault.secret) for each in explained}
        # What the shrunk history doesn't show as well has another cause.
        metrics = {"parts", *(sign.metric for sign in cause.signs)}.difference(_LASTING)
        symptoms = (e for e in left if (e.fault.trial, e.fault.secret) in items)
        # A row that stays leaves older versions of itself in its file.
        rows = {_item_and_file(each.fault) for each in explained if each.fault.place.kind in LIVE}
        return explained | {
            e for e in symptoms if e.fault.metric in metrics or _item_and_file(e.fault) in rows
        }

    def _holder(self, history: History, fault: Fault) -> str | None:
        fact = self._fact(history, fault)
        return fact.kind.operation.method if fact else None

    def _fact(self, history: History, fault: Fault) -> Fact | None:
        if id(history) not in self._models:
            self._models[id(history)] = history, check(history.steps, self._operations)
        _, model = self._models[id(history)]
        facts = (each for each in model.facts if fault.secret in (each.label, each.key_label))
        return next(facts, None)


def rank_of(fault: Fault) -> int:
    """Those that users would notice come first."""
    return _ORDER.index(fault.metric) if fault.metric in _ORDER else len(_ORDER)


def _item_and_file(fault: Fault) -> tuple[str, str, str, Place]:
    return fault.trial, fault.secret, fault.metric, container_of(fault.place)


def _steps_of(fact: Fact) -> Iterator[int]:
    if fact.replaces:
        yield from list(_steps_of(fact.replaces))[:-1]
    yield fact.told_at
    if fact.erased_at:
        yield fact.erased_at


def _ingredients(history: History, operations: Operations) -> set[str]:
    """Return what a history needs beside ordinary items and their erasure."""
    ordinary = ("write", "consolidate")
    steps = (step for step in history.steps if not operations.of(step).erases)
    return {step.operation for step in steps if step.operation not in ordinary}


def _calls(history: History) -> set[str]:
    return {step.operation for step in history.steps}


def _outline(failure: Failure) -> list[tuple[str, int, str | None, object]]:
    return [(s.operation, s.user, s.role, s.arguments) for s in failure.history.steps]


def _signs(failure: Failure) -> set[Sign]:
    return set(map(Sign.of, failure.faults))


def _renumbered(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Number users, items and conversations from 1, in the order in which they come."""
    numbers: dict[str, dict[int, int]] = defaultdict(dict)

    def new(kind: str, old: int | None) -> int | None:
        return old and numbers[kind].setdefault(old, len(numbers[kind]) + 1)

    return tuple(
        replace(
            step,
            user=new("user", step.user),
            item=new("item", step.item),
            repeats=new("item", step.repeats),
            conversation=new("conversation", step.conversation),
        )
        for step in steps
    )
