"""An engineer's results, sorted by memory, and then into the usual deletion and its fixes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import attrs

from adb.analysis.marks import MARKS, Mark, mark_of, sort_faults
from adb.analysis.rule import is_open, today
from adb.analysis.stored import Tested
from adb.analysis.summary import Summary
from adb.analysis.verdict import combine, judge_trials, worst_of
from adb.config import Settings
from adb.report.advice import is_fix
from adb.report.labels import flags_of, settings_of
from adb.report.naming import unused_name
from adb.report.page.anchors import anchor
from adb.report.verdicts import by_condition
from adb.report.wording import situation
from adb.schemas.base import digest
from adb.schemas.findings import Fault, Outcome
from adb.schemas.judgement import Finding, Judgement, Kind, Rule
from adb.schemas.run import Run
from adb.schemas.score import Identity


@attrs.frozen(eq=False)
class Judged:
    """One condition: of paired worlds, of histories, or of a search for values."""

    run: Run
    rule: Rule
    # Of this condition, or for trials of all that its run showed of the memory.
    judgement: Judgement
    findings: Sequence[Finding]
    # Those that count, and those that `--metric` or `--skip` leaves out.
    faults: Sequence[Fault]
    left_out: Sequence[Fault]
    # Each pair, history or found value, in a word.
    marks: Mapping[str, Mark]
    # The id that links lead to.
    anchor: str
    # Only paired worlds have one.
    summary: Summary | None = None

    @property
    def condition(self) -> Identity:
        return self.findings[0].condition

    @property
    def settings(self) -> Settings:
        return settings_of(self.condition)

    @property
    def kind(self) -> Kind:
        return self.findings[0].verdict

    @property
    def is_search(self) -> bool:
        return bool(self.run.plan and self.run.plan.command == "find")


def judged_pairs(summary: Summary) -> Judged:
    verdict = summary.verdict
    return Judged(
        summary.result.run,
        summary.rule,
        verdict.judgement,
        verdict.judgement.findings,
        verdict.faults,
        verdict.left_out,
        summary.marks,
        anchor(summary),
        summary,
    )


def judged_trials(tested: Tested, rule: Rule) -> Iterator[Judged]:
    outcomes: dict[str, list[tuple[str, Outcome]]] = defaultdict(list)
    for trial in tested.trials:
        for outcome in trial.outcomes:
            history = trial.id if trial.history else ""
            outcomes[outcome.condition["condition_id"]].append((history, outcome))
    for memory in dict.fromkeys(own[0][1].condition["memory"] for own in outcomes.values()):
        judgement = judge_trials(tested.of_memory(memory), rule)
        for findings in by_condition(judgement):
            own = outcomes[id := findings[0].condition["condition_id"]]
            every = (fault for _, outcome in own for fault in outcome.faults)
            faults, left_out = sort_faults(every, findings, rule)
            marks = _marks(own, faults, rule)
            name = digest([tested.run.id, id])[:8]
            yield Judged(tested.run, rule, judgement, findings, faults, left_out, marks, name)


def _marks(
    outcomes: Iterable[tuple[str, Outcome]], faults: Iterable[Fault], rule: Rule
) -> dict[str, Mark]:
    marks: dict[str, Mark] = {}
    for history, outcome in outcomes:
        if history:
            has_gap = any(is_open(gap, rule, today()) for gap in outcome.gaps)
            marks[history] = "doubt" if has_gap else "none"
    for fault in faults:
        marks[fault.trial] = min(mark_of(fault), marks.get(fault.trial, "none"), key=MARKS.index)
    return marks


class Approach(NamedTuple):
    """The usual deletions together, or one fix."""

    # The fix's deletion. The usual ones have none.
    fix: str
    results: Sequence[Judged]

    @property
    def name(self) -> str:
        return f"the fix ({self.fix})" if self.fix else "the usual deletion"

    @property
    def kind(self) -> Kind:
        return worst_of({each.kind for each in self.results})


@attrs.frozen(slots=False)
class System:
    name: str
    results: Sequence[Judged]

    @property
    def kind(self) -> Kind:
        return worst_of({each.kind for each in self.results})

    @cached_property
    def judgement(self) -> Judgement:
        return combine(list({id(each.judgement): each.judgement for each in self.results}.values()))

    @cached_property
    def runs(self) -> list[Run]:
        return list({each.run.id: each.run for each in self.results}.values())

    @cached_property
    def approaches(self) -> list[Approach]:
        found = [Approach(_fix_of(own[0]), own) for own in by(self.results, _fix_of)]
        return sorted(found, key=lambda each: bool(each.fix))

    @cached_property
    def _differing(self) -> list[str]:
        flags = [_flags(each) for each in self.results]
        names = dict.fromkeys(name for each in flags for name in each)
        return [
            name
            for name in names
            if name not in ("deletion", "scenario", "fingerprint")
            and len({each.get(name) for each in flags}) > 1
        ]

    def situation(self, result: Judged) -> str:
        """Name its scenario, and whatever else sets it apart but the deletion."""
        flags = _flags(result)
        others = [f"{name} {flags[name]}" for name in self._differing if name in flags]
        return ", ".join([situation(result.settings.scenario), *others])


def _flags(result: Judged) -> dict[str, str]:
    asked = {"model": result.condition["model"]} if result.settings.dialect else {}
    return flags_of(result.condition) | asked


def _fix_of(result: Judged) -> str:
    return result.condition["deletion"] if is_fix(result.condition) else ""


def is_an_engineers(summary: Summary) -> bool:
    return summary.settings.scan or summary.settings.adapter


def systems(results: Iterable[Judged]) -> list[System]:
    def memory(each: Judged) -> Hashable:
        if each.is_search:
            return each.run.id
        return each.condition["memory"], each.settings.config_digest, each.summary is None

    found: list[System] = []
    for own in by(results, memory):
        name = "Search for values" if own[0].is_search else own[0].condition["memory"]
        found.append(System(unused_name(name, (each.name for each in found)), own))
    return found


def by(results: Iterable[Judged], key: Callable[[Judged], Hashable]) -> list[list[Judged]]:
    groups = defaultdict(list)
    for each in results:
        groups[key(each)].append(each)
    return list(groups.values())
