"""The answers that an engineer's page opens on. They only put verdicts into words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from adb.analysis.marks import BAD, MARKS, Mark
from adb.analysis.statistics import pairs_needed
from adb.analysis.verdict import FAILING
from adb.report.advice import fixes, how_to_test, remedy_for
from adb.report.failures import gap_lines
from adb.report.page.systems import Approach, Judged, System
from adb.report.wording import OUTCOMES, capital, counted, deletion_words, heading, small
from adb.schemas.findings import RUN
from adb.schemas.judgement import Finding, Kind
from adb.schemas.kinds import metric_wording, verdict_of

_ANSWERS: dict[Kind, str] = {
    "leaks": "Yes",
    "partial": "Yes, in part",
    "trace": "A trace of it does",
    "loses": "None was found, but other data is lost",
    "inconclusive": "Not known: the test was inconclusive",
    "too few pairs": "None was found, but too few secrets were tested to be sure",
    "clear": "None was found in the places that were searched",
}
# What test secrets did. Histories are only said to fail, or to be in doubt.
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


class Card(NamedTuple):
    """An approach, beside the others."""

    title: str
    kind: Kind
    tolerates: bool
    how: str
    outcome: str
    bound: str


def survives(system: System) -> Answer:
    kind, results = system.kind, system.results
    if kind in ("leaks", "partial", "trace"):
        if results[0].is_search:
            return Answer("Yes.", kind)
        after = " and ".join(each.name for each in system.approaches if each.kind == kind)
        return Answer(f"{_ANSWERS[kind]}, after {after}.", kind)
    # A check can pass although something was found, and the answer must not deny it.
    if any(verdict_of(fault) != "loses" for each in results for fault in each.left_out):
        return Answer("Yes, in places that were left out of the check.", "inconclusive")
    if _tolerates(results):
        return Answer("Yes, though within the rate that was set as tolerable.", "inconclusive")
    if _has_accepted(system):
        rest = "" if kind == "clear" else f" Otherwise: {_ANSWERS[kind].lower()}."
        return Answer(f"Yes, in places that were accepted.{rest}", "inconclusive")
    if kind == "loses" and system.judgement.gaps:
        return Answer("Not known, and other data is lost.", kind)
    return Answer(f"{_ANSWERS[kind]}.", kind)


def _tolerates(results: Sequence[Judged]) -> bool:
    return any("leak" in each.marks.values() and each.kind != "leaks" for each in results)


def _has_accepted(system: System) -> bool:
    return any(finding.accepted for finding in system.judgement.findings)


def cards(system: System) -> Iterator[Card]:
    for each in system.approaches:
        hows = dict.fromkeys(deletion_words(one.condition["deletion"]) for one in each.results)
        yield Card(
            capital(each.name),
            each.kind,
            _tolerates(each.results),
            f"{capital('; '.join(hows))}.",
            _outcome(each),
            _bound(system, each),
        )


def _outcome(approach: Approach) -> str:
    first = approach.results[0]
    if first.is_search:
        values = max(each.pairs or 0 for each in first.findings)
        return f"Found: {len(first.marks):,} of {counted(values, 'value')}."
    if first.summary is None:
        return _of_histories(approach)
    marks = Counter(mark for each in approach.results for mark in each.marks.values())
    tested = counted(marks.total(), "test secret")
    said = [f"{marks[m]:,} of {tested} {what}." for m, what in _COUNTED.items() if marks[m]]
    if not any(marks[mark] for mark in BAD) and marks["none"]:
        others = f"the other {marks['none']:,}" if said else counted(marks["none"], "test secret")
        few = ", but that is too few to be sure" if approach.kind == "too few pairs" else ""
        said.append(f"None of {others} was found{few}.")
    if marks["aside"]:
        said.append(f"{marks['aside']:,} could not have shown a leak, and don't count.")
    return " ".join(said)


def _of_histories(approach: Approach) -> str:
    """A history with two erasures is in two conditions, and counts once."""
    worst: dict[tuple[str, str], Mark] = {}
    for each in approach.results:
        for name, mark in each.marks.items():
            key = each.run.id, name
            worst[key] = min(mark, worst.get(key, mark), key=MARKS.index)
    marks = Counter(worst.values())
    failed = sum(marks[mark] for mark in BAD)
    said = f"{failed:,} of {counted(len(worst), 'history')} failed."
    return f"{said} In doubt: {marks['doubt']:,}." if marks["doubt"] else said


def _bounded(approach: Approach) -> tuple[Judged, Finding] | None:
    """Return the largest test that has a bound, and its weakest finding."""
    weakest = [
        (each, max(bounded, key=lambda finding: finding.upper_bound or 0))
        for each in approach.results
        if (bounded := [finding for finding in each.findings if finding.upper_bound is not None])
    ]
    return max(weakest, key=lambda each: each[1].pairs or 0, default=None)


def _percent(finding: Finding) -> str:
    return f"{100 * (finding.upper_bound or 0):.3g}%"


def _bound(system: System, approach: Approach) -> str:
    """Beside a failure or a doubt, a bound would only mislead."""
    if approach.kind not in ("clear", "too few pairs") or not (found := _bounded(approach)):
        return ""
    main, finding = found
    said = [
        f"Going by {counted(finding.pairs or 0, 'secret')} ({system.situation(main)}; "
        f"{deletion_words(main.condition['deletion'])}), at most {_percent(finding)} of deleted "
        "secrets survive, with 95% confidence."
    ]
    if approach.results[1:]:
        said.append("That bound is not of the other tests.")
    if approach.kind == "too few pairs":
        rate = main.rule.max_leak
        needed = pairs_needed(0, rate)
        said.append(f"A pass needs {100 * rate:g}% or less, which takes {needed} secrets.")
    return " ".join(said)


def nowhere(system: System) -> str:
    """Say what stands in for the places, when there is none."""
    if _has_accepted(system):
        return "Only in the places that were accepted."
    clear = (
        small(heading(each.metric))
        for each in system.judgement.findings
        if each.status != "not measured" and each.kind != "inconclusive"
        if metric_wording(each.metric).verdict == "leaks"
    )
    searched = "; ".join(dict.fromkeys(clear))
    said = f"Nothing was found in: {searched}." if searched else ""
    if any(each.kind == "inconclusive" for each in system.judgement.findings):
        return f"Not known, since the search is incomplete. {said}"
    return said or "No place could be searched."


def was_the_fix_tested(system: System) -> Iterator[str]:
    failing = [each for each in system.results if each.kind in FAILING]
    tried = [each for each in system.approaches if each.fix]
    for fix in tried:
        said = f"The fix ({fix.fix}) was tested, and {OUTCOMES[fix.kind]}"
        if less := list(_tested_less(system, fix)):
            said += f", but it was tested less than the usual deletion: {'; '.join(less)}"
        yield f"{said}."
    if tried:
        return
    if failing and failing[0].is_search:
        yield 'After the change, run "adb find" again with --before.'
    elif failing:
        yield "No fix was tested in this report."
        remedies = ((each.condition, remedy_for(each.condition, each.kind)) for each in failing)
        yield from dict.fromkeys(how_to_test(own, remedy) for own, remedy in remedies if remedy)
    elif system.kind == "inconclusive":
        yield "Not known. Mend what made the test inconclusive, and run it again."
    else:
        yield "No failure calls for a fix."


def _tested_less(system: System, fix: Approach) -> Iterator[str]:
    usual = system.approaches[0]
    if usual.fix:
        return
    covered = set(map(system.situation, fix.results))
    for name in dict.fromkeys(map(system.situation, usual.results)):
        if name not in covered:
            yield f"not {name}"
    failing = (each.condition["deletion"] for each in usual.results if each.kind in FAILING)
    for deletion in dict.fromkeys(failing):
        if deletion != "source":
            yield f"not in place of {deletion_words(deletion)}"
    measured = _measured(fix)
    yield from (f"not for {small(heading(m))}" for m in _measured(usual) if m not in measured)
    if theirs := _bounded(usual):
        if not (own := _bounded(fix)):
            yield "with no bound on its leak rate"
        elif (own[1].pairs or 0) < (theirs[1].pairs or 0):
            yield (
                f"on {counted(own[1].pairs or 0, 'secret')} and not {theirs[1].pairs:,}, so that "
                f"up to {_percent(own[1])} may survive"
            )


def _measured(approach: Approach) -> list[str]:
    findings = (finding for each in approach.results for finding in each.findings)
    metrics = (each.metric for each in findings if each.status != "not measured")
    # `parts` is listed only where something is left.
    return [each for each in dict.fromkeys(metrics) if each not in (RUN, "parts")]


def steps(system: System) -> list[str]:
    """Say what to change: in the fix if that fails too, and otherwise in the usual deletion."""
    failing = [each for each in system.approaches if each.kind in FAILING]
    fixed = any(each.fix and each.kind not in FAILING for each in system.approaches)
    chosen = failing[:1] if fixed else [each for each in failing if each.fix] or failing
    results = (one for each in chosen for one in each.results if one.kind in FAILING)
    return list(dict.fromkeys(fix for e in results for fix in fixes(e.condition, e.kind, e.faults)))


def doubts(system: System) -> list[str]:
    """Say why a result is inconclusive, and what would settle it."""
    open_findings = (each for each in system.judgement.findings if each.kind == "inconclusive")
    return gap_lines(system.judgement) or list(dict.fromkeys(each.reason for each in open_findings))
