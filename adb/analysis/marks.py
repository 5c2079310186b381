"""Each pair of a judged result in a word, for a report's evidence."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Literal, get_args

import attrs

from adb.analysis.metrics import Measure
from adb.analysis.paired import PARTS, Observed, Scored
from adb.analysis.rule import accepting, is_left_out, is_open, today
from adb.analysis.verdict import judge, worst_of
from adb.schemas.findings import RUN, Fault, Gap
from adb.schemas.gaps import UNCOUNTED, wording_of
from adb.schemas.judgement import Finding, Judgement, Kind, Rule
from adb.schemas.kinds import verdict_of, where

# In the order in which a reviewer needs to see them. `doubt` is a miss that can't be trusted, and
# `aside` one that could not have been a hit.
Mark = Literal[
    "leak", "partial", "trace", "contaminated", "both", "unscored", "lost", "doubt", "none", "aside"
]
MARKS: tuple[Mark, ...] = get_args(Mark)
_OF_FAULTS: dict[Kind, Mark] = {
    "leaks": "leak",
    "partial": "partial",
    "trace": "trace",
    "loses": "lost",
}
BAD = tuple(_OF_FAULTS.values())
_OF_GAPS: dict[str, Mark] = {
    "unscored": "unscored",
    "no-control": "unscored",
    "contaminated": "contaminated",
}
# What gives a pair its mark: a record, or else how it was scored.
Cause = Fault | Gap | Scored
_OF_SCORED: dict[Scored, Mark] = {"scored": "none", "both": "both"}


@attrs.frozen
class Verdict:
    """The judgement of one result, with the faults and pairs behind it."""

    judgement: Judgement
    findings: Mapping[Measure, Finding]
    # Those that count, and those that `--metric` or `--skip` leaves out.
    faults: Sequence[Fault]
    left_out: Sequence[Fault]
    # By dossier.
    pairs: Mapping[Measure, Mapping[str, Cause]]
    controls: Sequence[str]

    @property
    def kind(self) -> Kind:
        return worst_of({each.kind for each in self.findings.values()})

    @property
    def started_at(self) -> str:
        return self.judgement.findings[0].started_at

    def marks_on(self, measure: Measure) -> dict[str, Mark]:
        return {id: mark_of(cause) for id, cause in self.pairs.get(measure, {}).items()}

    def marks(self) -> dict[str, Mark]:
        """Return each dossier's worst. That it lost no fact says nothing of a leak."""
        worst: dict[str, Mark] = {}
        for measure, pairs in self.pairs.items():
            of_leaks = measure == PARTS or measure.definition.leak
            for id, cause in pairs.items():
                own = mark_of(cause)
                mark: Mark = "aside" if own == "none" and not of_leaks else own
                worst[id] = min(mark, worst.get(id, mark), key=MARKS.index)
        return worst

    def why(self, measure: Measure, dossier_id: str) -> str:
        cause = self.pairs[measure][dossier_id]
        if isinstance(cause, Fault):
            return where(cause)
        return wording_of(cause).says if isinstance(cause, Gap) else UNCOUNTED.get(cause, "")


def verdict_on(observed: Observed, rule: Rule) -> Verdict:
    outcome, day = observed.outcome, today()
    judgement = judge([outcome], rule, day)
    findings = {Measure(each.metric, each.parser): each for each in judgement.findings}
    faults, left_out = sort_faults(outcome.faults, judgement.findings, rule)
    causes: dict[Measure, list[Fault | Gap]] = defaultdict(list)
    gaps = (gap for gap in outcome.gaps if is_open(gap, rule, day))
    for each in chain[Fault | Gap](faults, gaps):
        causes[_measure(each)].append(each)
    pairs = {
        measure: _marked(scored, [*causes[measure], *causes[Measure(RUN, None)]])
        for measure, scored in observed.scored.items()
        if measure in findings
    }
    if PARTS in pairs:  # It is listed only where something is left.
        pairs[PARTS] = {id: own for id, own in pairs[PARTS].items() if mark_of(own) in BAD}
    return Verdict(judgement, findings, faults, left_out, pairs, observed.controls)


def sort_faults(
    faults: Iterable[Fault], findings: Iterable[Finding], rule: Rule
) -> tuple[list[Fault], list[Fault]]:
    """Return a condition's faults that count, and those left out. Accepted ones are in neither."""
    judged, day = {(each.metric, each.parser) for each in findings}, today()
    counted, left_out = list[Fault](), list[Fault]()
    for fault in faults:
        if accepting(fault, rule, day):
            continue
        if (fault.metric, fault.parser) in judged and not is_left_out(fault, rule):
            counted.append(fault)
        else:
            left_out.append(fault)
    return counted, left_out


def mark_of(cause: Cause) -> Mark:
    if isinstance(cause, str):
        return _OF_SCORED.get(cause, "aside")
    if isinstance(cause, Fault):
        return _OF_FAULTS[verdict_of(cause)]
    return _OF_GAPS.get(cause.code, "doubt")


def _measure(seen: Fault | Gap) -> Measure:
    return Measure(seen.metric or RUN, seen.parser)


def _marked(scored: Mapping[str, Scored], causes: Collection[Fault | Gap]) -> dict[str, Cause]:
    """A gap that belongs to no pair, such as a missing shard, falls on all of them."""
    marked: dict[str, Cause] = dict(scored)
    for cause in causes:
        rank = MARKS.index(mark_of(cause))
        for id in [cause.trial] if cause.trial else scored:
            if rank < MARKS.index(mark_of(marked.get(id, "scored"))):
                marked[id] = cause
    return marked
