"""The answers that an engineer's page opens on. They only put verdicts into words."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from adb.analysis.counts import BAD, Mark
from adb.analysis.metrics import Measure
from adb.analysis.statistics import pairs_needed
from adb.analysis.summary import Summary
from adb.report.advice import fails, fix_for, how_to_test, other_fixes, remedy_for
from adb.report.page.systems import Approach, System
from adb.report.places import Group, masked
from adb.report.wording import OUTCOMES, capital, counted, deletion_words, heading, small, who
from adb.schemas.judgement import Kind
from adb.schemas.residue import MORE_PLACES

_MOST_NAMED = 4
_ANSWERS: dict[Kind, str] = {
    "leaks": "Yes",
    "partial": "Yes, in part",
    "trace": "A trace of it does",
    "loses": "None was found, but other data is lost",
    "inconclusive": "Not known: the test was inconclusive",
    "too few pairs": "None was found, but too few secrets were tested to be sure",
    "clear": "None was found in the places that were searched",
}
_COUNTED: dict[Mark, str] = {
    "leak": "survived",
    "partial": "survived in part",
    "trace": "left a trace",
    "lost": "took other data with them",
    "contaminated": "turned up where they were never stored",
    "both": "were also found where they were never stored",
    "unscored": "could not be fully tested",
    "doubt": "are in doubt",
}


class Answer(NamedTuple):
    text: str
    # A verdict's kind, for its colour.
    tone: str


class Where(NamedTuple):
    heading: str
    places: str
    who: str


class Card(NamedTuple):
    """An approach, beside the others."""

    title: str
    kind: Kind
    results: Sequence[Summary]
    how: str
    outcome: str
    bound: str


def tolerates(results: Sequence[Summary]) -> bool:
    """Whether a leak was seen that `--tolerate` lets pass."""
    return any("leak" in each.marks.values() and each.verdict.kind != "leaks" for each in results)


def survives(system: System) -> Answer:
    kind, verdicts = system.kind, [each.verdict for each in system.results]
    if kind in ("leaks", "partial", "trace"):
        after = " and ".join(each.name for each in system.approaches if each.kind == kind)
        return Answer(f"{_ANSWERS[kind]}, after {after}.", kind)
    # A check can pass although something was found, and the answer must not deny it.
    if any(not count.marked("lost") for each in verdicts for count in each.excused.values()):
        return Answer("Yes, in places that were left out of the check.", "inconclusive")
    if tolerates(system.results):
        return Answer("Yes, though within the rate that was set as tolerable.", "inconclusive")
    if any(finding.accepted for each in verdicts for finding in each.findings):
        rest = "" if kind == "clear" else f" Otherwise: {_ANSWERS[kind].lower()}."
        return Answer(f"Yes, in places that were accepted.{rest}", "inconclusive")
    if kind == "loses" and any("inconclusive" in each.kinds.values() for each in verdicts):
        return Answer("Not known, and other data is lost.", kind)
    return Answer(f"{_ANSWERS[kind]}.", kind)


def cards(system: System) -> Iterator[Card]:
    for each in system.approaches:
        hows = dict.fromkeys(deletion_words(one.identity["deletion"]) for one in each.results)
        yield Card(
            capital(each.name),
            each.kind,
            each.results,
            f"{capital('; '.join(hows))}.",
            _outcome(each),
            _bound(each),
        )


def _outcome(approach: Approach) -> str:
    marks = Counter(mark for each in approach.results for mark in each.marks.values())
    tested = counted(marks.total(), "test secret")
    said = [f"{marks[m]:,} of {tested} {what}." for m, what in _COUNTED.items() if marks[m]]
    if not any(marks[mark] for mark in BAD) and marks["none"]:
        others = f"the other {marks['none']:,}" if said else counted(marks["none"], "test secret")
        few = ", but that is too few to be sure" * (approach.kind == "too few pairs")
        said.append(f"None of {others} was found{few}.")
    if marks["aside"]:
        said.append(f"{marks['aside']:,} could not have shown a leak, and don't count.")
    return " ".join(said)


def _bound(approach: Approach) -> str:
    """Of the largest test. Beside a failure or a doubt, a bound would only mislead."""
    if approach.kind not in ("clear", "too few pairs"):
        return ""
    main = max(approach.results, key=lambda each: (not each.settings.spot_check, len(each.marks)))
    bounded = [each for each in main.verdict.findings if each.upper_bound is not None]
    if not (worst := max(bounded, key=lambda each: each.upper_bound or 0, default=None)):
        return ""
    said = (
        f"Going by {'the largest' if approach.results[1:] else 'this'} test, of "
        f"{counted(worst.pairs or 0, 'secret')}, at most "
        f"{100 * (worst.upper_bound or 0):.3g}% of deleted secrets survive, with 95% confidence."
    )
    if any(each.settings.spot_check for each in approach.results if each is not main):
        said += " The other tests are small, and find only a fault that repeats."
    if approach.kind == "too few pairs":
        rate = main.rule.max_leak
        said += (
            f" A pass needs {100 * rate:g}% or less, which takes {pairs_needed(0, rate)} secrets."
        )
    return said


def wheres(system: System, mask: Callable[[str], str]) -> Iterator[Where]:
    """Each layer that holds something, split by who could get at it."""
    found: dict[tuple[str, str], dict[str, dict[str, None]]] = defaultdict(dict)
    for summary in system.results:
        for measure, count in {**summary.verdict.counts, **summary.verdict.excused}.items():
            if measure.parser and measure.definition.leak and count.marked("leak"):
                found.setdefault((measure.metric, who(measure.metric)), {})
            for group in (Group.of(masked(spot, mask)) for spot in count.spots):
                holders = found[group.layer, who(group.layer, group.kind)]
                if group.layer == "disk" and group.file != MORE_PLACES:
                    holders.setdefault(group.holder, {})[group.table] = None
    for (layer, by_whom), holders in found.items():
        names = [holder + _tables([*filter(None, own)]) for holder, own in holders.items()]
        yield Where(heading(layer), _some(names), by_whom)


def _tables(names: Sequence[str]) -> str:
    return f" (table{'s' * (len(names) > 1)} {_some(names)})" * bool(names)


def nowhere(system: System) -> str:
    """In place of `wheres`, when there is none."""
    if any(finding.accepted for each in system.results for finding in each.verdict.findings):
        return "Only in the places that were accepted."
    searched = dict.fromkeys(
        small(heading(measure.metric))
        for each in system.results
        for measure, kind in each.verdict.kinds.items()
        if kind != "inconclusive" and _is_measured(each, measure)
    )
    said = f"Nothing was found in: {'; '.join(searched)}." * bool(searched)
    if any("inconclusive" in each.verdict.kinds.values() for each in system.results):
        return f"Not known, since the search is incomplete. {said}"
    return said or "No place could be searched."


def _is_measured(summary: Summary, measure: Measure) -> bool:
    return any(
        (each.metric, each.parser) == measure and each.upper_bound is not None
        for each in summary.verdict.findings
    )


def was_the_fix_tested(system: System) -> Iterator[str]:
    failing = [each for each in system.results if fails(each)]
    fixes = [each for each in system.approaches if each.fix]
    for fix in fixes:
        yield f"The fix ({fix.fix}) was tested, and {OUTCOMES[fix.kind]}."
        covered = {system.situation(each) for each in fix.results}
        usual = [each for each in system.approaches[0].results if fails(each)]
        untried = [
            system.situation(each)
            if each.identity["deletion"] == "source"
            else f"in place of {deletion_words(each.identity['deletion'])}"
            for each in usual * (not system.approaches[0].fix)
            if each.identity["deletion"] != "source" or system.situation(each) not in covered
        ]
        if untried:
            yield f"It was not tested in these cases: {'; '.join(dict.fromkeys(untried))}."
    if failing and not fixes:
        yield "No fix was tested in this report."
        yield from dict.fromkeys(how_to_test(e, r) for e in failing if (r := remedy_for(e)))
    elif not fixes:
        yield (
            "Not known. Mend what made the test inconclusive, and run it again."
            if system.kind == "inconclusive"
            else "No failure calls for a fix."
        )


def steps(system: System) -> list[str]:
    """What to change: in the fix if that fails too, and otherwise in the usual deletion."""
    failing = [each for each in system.approaches if any(map(fails, each.results))]
    fixed = any(each.fix and each not in failing for each in system.approaches)
    chosen = failing[:1] if fixed else [each for each in failing if each.fix] or failing
    results = [one for each in chosen for one in each.results]
    by_place = (fix_for(spot) for each in results for spot in each.spots)
    return list(dict.fromkeys([*(fix for each in results for fix in other_fixes(each)), *by_place]))


def doubts(system: System) -> list[str]:
    """Why a result is inconclusive, in the gate's words."""
    found = (
        finding.reason
        for each in system.results
        for finding in each.verdict.findings
        if each.verdict.kinds[Measure(finding.metric, finding.parser)] == "inconclusive"
    )
    return list(dict.fromkeys(found))


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join([*names[:_MOST_NAMED], *[f"and {more:,} more"] * (more > 0)])
