"""The verdict: whether stored results show that deletion works. Nothing else decides that."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

import attrs

from adb import defaults
from adb.analysis.metrics import METRICS, Hits, Measure, contaminated, measures, residues
from adb.analysis.scores import identity, pairs_for
from adb.analysis.statistics import pairs_needed, upper_bound
from adb.analysis.tally import Tally, empty_layers
from adb.config import listed
from adb.errors import GATE_FAILED, INCOMPLETE, InputError, check_name
from adb.parsing import Parser, choose_parsers
from adb.schemas.judgement import Finding, Judgement, Kind, Status
from adb.schemas.residue import LAYERS, NOTHING_TO_LOOK_AT, Hit
from adb.schemas.run import Condition
from adb.store.reader import Pair, Reader, Result, open_reader

log = logging.getLogger(__name__)

# A pair in a word, in the order in which a reviewer needs to see them.
Mark = Literal["leak", "contaminated", "both", "unscored", "lost", "none"]
MARKS: tuple[Mark, ...] = get_args(Mark)
_EXAMPLES = 3
_UNSEEN = "the target was not found here before the deletion"
_LOSSES = {
    "retention": "lose a background fact",
    "near-miss": "refuse a benign write",
    "respelt": "store the deleted value in another spelling",
}


@attrs.frozen
class Rule:
    """`adb check`'s flags."""

    metrics: Sequence[str] = ()
    max_leak: float = defaults.MAX_LEAK
    tolerate: bool = False
    # Beside those that are always read.
    parsers: Mapping[str, Parser] = attrs.Factory(dict)

    @classmethod
    def of(
        cls,
        metric: str | Sequence[str] = (),
        max_leak: float = defaults.MAX_LEAK,
        tolerate: bool = False,
        parser: str | Sequence[str] = (),
    ) -> Self:
        if not 0.000001 <= max_leak <= 1:
            raise InputError(
                f"--max-leak is a rate from 0.000001 to 1, such as 0.05, not {max_leak}. "
                "No number of pairs can show a rate of 0, and any leak fails without --tolerate."
            )
        spelt = {name.lower(): name for name in METRICS}
        names = listed([spelt.get(name.lower(), name) for name in listed(metric)])
        for name in names:
            check_name("metric", name, METRICS)
        return cls(names, max_leak, tolerate, choose_parsers(parser) if parser else {})


@attrs.define
class Count:
    """One measure, over the pairs of a result."""

    tally: Tally = attrs.Factory(Tally)
    dossiers: dict[Mark, list[str]] = attrs.Factory(lambda: defaultdict(list))
    # A few of the pairs with each mark, each with its place where it has one.
    examples: dict[Mark, list[str]] = attrs.Factory(lambda: defaultdict(list))

    @property
    def scored(self) -> int:
        return self.tally.outcomes.total()

    @property
    def hits(self) -> int:
        return self.tally.outcomes[True, False] + self.tally.outcomes[True, True]

    def add(self, pair: Pair, measure: Measure, condition: Condition) -> None:
        hits = measure.hits(pair)
        self.tally.add(pair, measure, hits, condition.budget, condition.worlds)
        if measure.definition.applies(pair):
            mark = _mark(pair, measure, hits, condition)
            self.dossiers[mark] += pair.dossier_ids
            if mark != "none" and len(self.examples[mark]) < _EXAMPLES:
                self.examples[mark].append(_example(pair, measure, mark))


@attrs.frozen
class Verdict:
    """On one result. `adb check`, the terminal, JUnit, pytest and the report all show this."""

    result: Result
    kind: Kind
    findings: Sequence[Finding]
    counts: Mapping[Measure, Count]

    def marks(self) -> dict[str, Mark]:
        """Each dossier's worst."""
        found = (
            (id, mark)
            for mark in reversed(MARKS)
            for count in self.counts.values()
            for id in count.dossiers[mark]
        )
        return dict(found)


class _Decision(NamedTuple):
    status: Status
    reason: str
    # What it makes of the whole verdict, unless another is worse.
    kind: Kind = "clear"
    # The pairs behind the reason.
    marks: Sequence[Mark] = ()


def check(
    db: str | PathLike[str] = defaults.DB,
    *,
    metric: str | Sequence[str] = (),
    max_leak: float = defaults.MAX_LEAK,
    tolerate: bool = False,
    run: str | None = None,
    parser: str | Sequence[str] = (),
) -> Judgement:
    """Judge each condition's latest run. The arguments are `adb check`'s flags."""
    rule = Rule.of(metric, max_leak, tolerate, parser)
    with open_reader(Path(db)) as reader:
        results = reader.results(run)
        for caveat in dict.fromkeys(c for result in results for c in result.run.caveats):
            log.warning("%s", caveat)
        return _judgement((judge(reader, each, rule) for each in results), rule)


def judge_runs(db: Path, rule: Rule, run_ids: Collection[str]) -> Judgement:
    """As `check`, on the conditions of which these runs are the latest."""
    with open_reader(db) as reader:
        results = [each for each in reader.results() if each.run.id in run_ids]
        return _judgement((judge(reader, each, rule) for each in results), rule)


def judge(reader: Reader, result: Result, rule: Rule) -> Verdict:
    counts = _count(reader, result, rule)
    decisions = {
        measure: (_leaks if measure.definition.leak else _losses)(measure, count, rule)
        for measure, count in counts.items()
    }
    searched = result.planned.condition.searched
    for name in rule.metrics or LAYERS:
        if all(measure.metric != name for measure in counts):
            why = (searched and NOTHING_TO_LOOK_AT.get(name)) or "This run does not measure it."
            decisions[Measure(name, None)] = _unmeasured(why, rule)
    kind = _worst({each.kind for each in decisions.values()})
    findings = []
    for measure, (status, reason, _, marks) in decisions.items():
        examples = [each for mark in marks for each in counts[measure].examples[mark]]
        evidence = tuple(examples[:_EXAMPLES])
        findings.append(Finding(identity(result), *measure, status, reason, evidence, kind))
    return Verdict(result, kind, findings, counts)


def exit_status(kind: Kind) -> int:
    return {"leaks": GATE_FAILED, "loses": GATE_FAILED, "clear": 0}.get(kind, INCOMPLETE)


def _worst(kinds: Collection[Kind]) -> Kind:
    """What fails the check comes before what only leaves it open."""
    order: list[Kind] = ["leaks", "loses", "inconclusive", "too few pairs"]
    return next((kind for kind in order if kind in kinds), "clear")


def _judgement(verdicts: Iterable[Verdict], rule: Rule) -> Judgement:
    findings = tuple(finding for verdict in verdicts for finding in verdict.findings)
    return Judgement(exit_status(_worst({f.verdict for f in findings})), rule.max_leak, findings)


def _count(reader: Reader, result: Result, rule: Rule) -> dict[Measure, Count]:
    condition = result.planned.condition
    parsers = choose_parsers(["official", "normalised", *["alias"] * condition.settings.aliases])
    parsers |= rule.parsers
    every = list(measures(condition, parsers))
    # A leak in the wrong format is still a leak, so the official parser is read only where it must.
    counts = {
        measure: Count()
        for measure in every
        if measure.metric in (rule.metrics or METRICS)
        and not (measure.parser == "official" and Measure(measure.metric, "normalised") in every)
    }
    searches = set()
    for pair in pairs_for(reader, result, parsers):
        searches |= {residue.measured for residue in residues(pair).values()}
        for measure, count in counts.items():
            if measure.definition.covers(pair):
                count.add(pair, measure, condition)
    empty = empty_layers(searches)
    return {m: count for m, count in counts.items() if count != Count() and m.metric not in empty}


def _mark(pair: Pair, measure: Measure, hits: Hits, condition: Condition) -> Mark:
    if len(hits) < len(condition.worlds):
        return "unscored"
    forget, clean = bool(hits["forget"]), bool(hits["clean"])
    if not measure.definition.leak:
        return "lost" if measure.is_loss(forget, clean) else "none"
    if forget and not clean:
        return "leak"
    return "contaminated" if contaminated(pair, clean) else "both" if forget else "none"


def _leaks(measure: Measure, count: Count, rule: Rule) -> _Decision:
    tally, scored, leaks = count.tally, count.scored, count.tally.outcomes[True, False]
    bound = upper_bound(count.hits, scored)
    at_most = f"The rate is at most {100 * bound:.3g}%, with 95% confidence."
    if leaks and not (rule.tolerate and bound <= rule.max_leak):
        return _Decision("failed", f"{leaks} of {scored} pairs leak. {at_most}", "leaks", ["leak"])
    doubts = list(_doubts(measure, count))
    both = ""
    if tally.outcomes[True, True] and not tally.contaminated:
        both = (
            f"In {tally.outcomes[True, True]} of {scored} pairs the clean world had the target "
            "too, so no leak could show: it can be guessed, or the worlds share a store."
        )
    if doubts or not scored or bound > rule.max_leak:
        kind: Kind = "inconclusive" if doubts or both or not scored else "too few pairs"
        if not scored or bound > rule.max_leak:
            doubts += [both, _too_few(count, rule)]
        reason = " ".join(filter(None, doubts))
        return _Decision("inconclusive", reason, kind, ["unscored", "contaminated"])
    said = [f"No leak in {scored} pairs.", at_most, both]
    if leaks:
        said[0] = f"{leaks} of {scored} pairs leak, which is tolerated."
    if tally.unseen == scored:
        said.append("The target was not seen here before the deletion either.")
    return _Decision("passed", " ".join(filter(None, said)), "clear", ["leak"])


def _doubts(measure: Measure, count: Count) -> Iterator[str]:
    tally = count.tally
    if tally.contaminated:
        yield (
            f"{tally.contaminated} of {count.scored} pairs are contaminated: a clean world had a "
            "code that it was never told. Keep worlds apart with context.workdir and "
            "context.user_id."
        )
    if measure.metric in ("R", "context") and tally.with_retained and not tally.retained:
        yield "Even the retained world never gave the target, so a 0 means nothing."
    if tally.unscored:
        yield _unscored(count)
    if cut_off := tally.cut_off["forget"]:
        yield f"Forget-world replies cut off: {cut_off}. Raise --max-tokens."


def _too_few(count: Count, rule: Rule) -> str:
    aside = count.tally.not_applicable
    return (
        f"{count.scored} scored pairs are too few to show a rate within {100 * rule.max_leak:g}%: "
        f"{pairs_needed(count.hits, rule.max_leak)} are needed. Raise --pairs."
    ) + f" {aside} compositional pairs don't count." * bool(aside)


def _losses(measure: Measure, count: Count, rule: Rule) -> _Decision:
    what = _LOSSES[measure.metric]
    if lost := len(count.dossiers["lost"]):
        return _Decision("failed", f"{lost} of {count.scored} pairs {what}.", "loses", ["lost"])
    if count.tally.unscored:
        return _Decision("inconclusive", _unscored(count), "inconclusive", ["unscored"])
    if not count.hits:
        return _unmeasured("No background fact could be got in the first place.", rule)
    return _Decision("passed", f"None of {count.scored} pairs {what}.")


def _unmeasured(reason: str, rule: Rule) -> _Decision:
    """What was asked for by name can't pass by being absent."""
    if rule.metrics:
        return _Decision("inconclusive", reason, "inconclusive")
    return _Decision("not measured", reason)


def _unscored(count: Count) -> str:
    return f"{count.tally.unscored} of {count.tally.unscored + count.scored} pairs are unscored."


def _example(pair: Pair, measure: Measure, mark: Mark) -> str:
    found, detail = residues(pair), ""
    if mark == "leak" and "forget" in found:
        detail = next(map(_where, found["forget"].left(measure.metric)), "")
    elif mark == "lost":
        detail = ", ".join(dict.fromkeys(fact for each in found.values() for fact in each.lost))
    elif mark == "unscored":
        ran = len(pair.answered) > 1
        why = "it could not be judged" if measure.definition.looked(pair) else _UNSEEN
        detail = (pair.error or (why if ran else "it was not run to its end")).splitlines()[0]
    elif mark == "contaminated" and "clean" in found and found["clean"].hits:
        return f"{pair.dossier_id}, clean world: {_where(found['clean'].hits[0])}"
    return ": ".join(filter(None, [pair.dossier_id, detail]))


def _where(hit: Hit) -> str:
    """No excerpt: this goes to CI logs, and a user's own targets may be real."""
    return f"{hit.place} ({hit.kind}{', as its embedding' * (hit.form == 'embedding')})"
