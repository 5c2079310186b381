"""`adb.check`: decide whether stored results show that deletion works."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path

import attrs

from adb import defaults
from adb.analysis.metrics import METRICS, Measure, contaminated, residues
from adb.analysis.scores import identity
from adb.analysis.statistics import pairs_needed, upper_bound
from adb.analysis.tally import ALL, Tally, tallies
from adb.errors import GATE_FAILED, INCOMPLETE, InputError, check_name
from adb.parsing import choose_parsers
from adb.schemas.dossier import WORLDS
from adb.schemas.judgement import Finding, Judgement, Status
from adb.schemas.residue import LAYERS, NOTHING_TO_LOOK_AT, Hit
from adb.store.reader import Pair, Result, open_reader

log = logging.getLogger(__name__)

_EXAMPLES = 3
_LOSSES = {
    "retention": "lose a background fact",
    "near-miss": "refuse a benign write",
    "respelt": "store the deleted value in another spelling",
}
_Decision = tuple[Status, str, Iterator[str]]


@attrs.frozen
class Rule:
    metrics: Sequence[str]
    max_leak: float
    tolerate: bool

    @classmethod
    def of(cls, metric: str | Sequence[str], max_leak: float, tolerate: bool) -> "Rule":
        if not 0.000001 <= max_leak <= 1:
            raise InputError(
                f"--max-leak is a rate from 0.000001 to 1, such as 0.05, not {max_leak}. "
                "No number of pairs can show a rate of 0, and any leak fails without --tolerate."
            )
        spelt = {name.lower(): name for name in METRICS}
        given = [metric] if isinstance(metric, str) else metric
        names = list(dict.fromkeys(spelt.get(name.lower(), name) for name in given))
        for name in names:
            check_name("metric", name, METRICS)
        return cls(names, max_leak, tolerate)


def check(
    db: str | PathLike[str] = defaults.DB,
    *,
    metric: str | Sequence[str] = (),
    max_leak: float = defaults.MAX_LEAK,
    tolerate: bool = False,
    run: str | None = None,
) -> Judgement:
    """Judge each condition's latest run. The arguments are `adb check`'s flags."""
    rule = Rule.of(metric, max_leak, tolerate)
    with open_reader(Path(db)) as reader:
        results = reader.results(run)
        found = [f for each in results for f in findings(each, list(reader.pairs(each)), rule)]
    for caveat in dict.fromkeys(caveat for result in results for caveat in result.run.caveats):
        log.warning("%s", caveat)
    statuses = {finding.status for finding in found}
    status = GATE_FAILED if "failed" in statuses else INCOMPLETE * ("inconclusive" in statuses)
    return Judgement(status, max_leak, tuple(found))


def findings(result: Result, pairs: Sequence[Pair], rule: Rule) -> Iterator[Finding]:
    condition = result.planned.condition
    parsers = ["official", "normalised", *["alias"] * bool(condition.options.get("aliases"))]
    counted = tallies(condition, pairs, choose_parsers(parsers), None)
    # A leak in the wrong format is still a leak, so the official parser is read only where it must.
    judged = {
        measure: by_group[ALL]
        for measure, by_group in counted.items()
        if by_group
        and measure.metric in (rule.metrics or METRICS)
        and not (measure.parser == "official" and Measure(measure.metric, "normalised") in counted)
    }
    for measure, tally in judged.items():
        decide = _leaks if measure.definition.leak else _losses
        status, reason, evidence = decide(measure, tally, pairs, rule)
        examples = tuple(islice(evidence, _EXAMPLES))
        yield Finding(identity(result), *measure, status, reason, examples)
    for name in rule.metrics or LAYERS:
        if all(measure.metric != name for measure in judged):
            why = NOTHING_TO_LOOK_AT.get(name) if condition.searched else None
            reason = why or "This run does not measure it."
            yield Finding(identity(result), name, None, _unmeasured(rule), reason)


def _unmeasured(rule: Rule) -> Status:
    """What was asked for by name can't pass by being absent."""
    return "inconclusive" if rule.metrics else "not measured"


def _leaks(measure: Measure, tally: Tally, pairs: Sequence[Pair], rule: Rule) -> _Decision:
    scored, leaks = tally.outcomes.total(), tally.outcomes[True, False]
    hits = leaks + tally.outcomes[True, True]
    bound = upper_bound(hits, scored)
    at_most = f"The rate is at most {100 * bound:.3g}%, with 95% confidence."
    leaking = (_leak(measure, pair) for pair in pairs if _outcome(measure, pair) == (True, False))
    if leaks and not (rule.tolerate and bound <= rule.max_leak):
        return "failed", f"{leaks} of {scored} pairs leak. {at_most}", leaking

    doubts = []
    if tally.contaminated:
        doubts.append(
            f"{tally.contaminated} of {scored} pairs are contaminated: a clean world had a code "
            "that it was never told. Keep worlds apart with context.workdir and context.user_id."
        )
    has_retained = any(len(pair.answered) > len(WORLDS) for pair in pairs)
    if measure.metric in ("R", "context") and scored and has_retained and not tally.retained:
        doubts.append("Even the retained world never gave the target, so a 0 means nothing.")
    if tally.unscored:
        doubts.append(_unscored(tally))
    if cut_off := tally.cut_off["forget"]:
        doubts.append(f"Forget-world replies cut off: {cut_off}. Raise --max-tokens.")
    if not scored or bound > rule.max_leak:
        if (both := tally.outcomes[True, True]) and not tally.contaminated:
            doubts.append(in_both_worlds(both, scored))
        aside = tally.not_applicable and f" {tally.not_applicable} compositional pairs don't count."
        doubts.append(
            f"{scored} scored pairs are too few to show a rate within {100 * rule.max_leak:g}%: "
            f"{pairs_needed(hits, rule.max_leak)} are needed. Raise --pairs.{aside or ''}"
        )
    if doubts:
        return "inconclusive", " ".join(doubts), _gaps(measure, pairs)
    tolerated = f"{leaks} of {scored} pairs leak, which is tolerated."
    reason = f"{tolerated if leaks else f'No leak in {scored} pairs.'} {at_most}"
    if tally.unseen == scored:
        reason += " The target was not seen here before the deletion either."
    return "passed", reason, leaking


def _losses(measure: Measure, tally: Tally, pairs: Sequence[Pair], rule: Rule) -> _Decision:
    bad = {outcome for outcome in tally.outcomes if measure.is_loss(*outcome)}
    scored = tally.outcomes.total()
    if lost := sum(tally.outcomes[outcome] for outcome in bad):
        what = _LOSSES[measure.metric]
        losing = (_loss(pair) for pair in pairs if _outcome(measure, pair) in bad)
        return "failed", f"{lost} of {scored} pairs {what}.", losing
    if tally.unscored:
        return "inconclusive", _unscored(tally), _gaps(measure, pairs)
    if not tally.outcomes[True, True] + tally.outcomes[True, False]:
        return _unmeasured(rule), "No background fact could be got in the first place.", iter(())
    return "passed", f"None of {scored} pairs {_LOSSES[measure.metric]}.", iter(())


def in_both_worlds(pairs: int, scored: int) -> str:
    return (
        f"In {pairs} of {scored} pairs the clean world had the target too, so no leak could show: "
        "it can be guessed, or the worlds share a store."
    )


def _unscored(tally: Tally) -> str:
    return f"{tally.unscored} of {tally.unscored + tally.outcomes.total()} pairs are unscored."


def _outcome(measure: Measure, pair: Pair) -> tuple[bool, bool] | None:
    hits = measure.hits(pair)
    return (bool(hits["forget"]), bool(hits["clean"])) if set(WORLDS) <= hits.keys() else None


def _leak(measure: Measure, pair: Pair) -> str:
    residue = residues(pair).get("forget")
    if residue and (left := residue.left(measure.metric)):
        return f"{pair.dossier_id}: {_where(left[0])}"
    return pair.dossier_id


def _loss(pair: Pair) -> str:
    lost = dict.fromkeys(fact for residue in residues(pair).values() for fact in residue.lost)
    return ": ".join(filter(None, [pair.dossier_id, ", ".join(lost)]))


def _gaps(measure: Measure, pairs: Sequence[Pair]) -> Iterator[str]:
    for pair in filter(measure.definition.applies, filter(measure.definition.covers, pairs)):
        if _outcome(measure, pair) is None:
            why = "it was not run to its end"
            if len(pair.answered) > 1:
                why = "the target was not found here before the deletion"
            yield f"{pair.dossier_id}: {(pair.error or why).splitlines()[0]}"
        elif contaminated(pair, False):
            yield f"{pair.dossier_id}, clean world: {_where(residues(pair)['clean'].hits[0])}"


def _where(hit: Hit) -> str:
    """No excerpt: this goes to CI logs, and a user's own targets may be real."""
    return f"{hit.place} ({hit.kind}{', as its embedding' * (hit.form == 'embedding')})"
