"""What a memory's results rest on, and what they say nothing of."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from adb.config import COPYING
from adb.memory.deletions import ERASURES
from adb.report.failures import circumstances, limits
from adb.report.labels import setup_notes
from adb.report.page.answers import cards
from adb.report.page.systems import System
from adb.report.wording import counted, deletion_words, heading, situation, small
from adb.schemas.findings import RUN
from adb.schemas.gaps import LIMITS, wording_of
from adb.schemas.history import GENERATED, SCENARIOS, Coverage

_KEPT = ("retention", "collateral")
_MOST_GAPS = 5


def facts(system: System) -> dict[str, str]:
    dates = sorted({run.started for run in system.runs})
    settings = [each.settings for each in system.results]
    found = {
        "Tested": " to ".join(dict.fromkeys([dates[0], dates[-1]])),
        "Labels": _joined(label for run in system.runs for label in run.labels),
        "Versions": _joined(each.versions for each in settings),
        "Adapter's digest": _joined(each.adapter_digest[:12] for each in settings),
    }
    return {name: value for name, value in found.items() if value}


def rests_on(system: System) -> dict[str, list[str]]:
    """Return the lines of a sign-off, by heading."""
    judgement, is_search = system.judgement, system.results[0].is_search
    coverage, runs = judgement.coverage, system.runs
    measured = (each.metric for each in judgement.findings if each.status != "not measured")
    verdicts = [each.summary.verdict for each in system.results if each.summary]
    shown = [*(each.controls for each in coverage), *(each.controls for each in verdicts)]
    controls = _joined(name for names in shown for name in names)
    files = _joined(name for each in coverage for name in each.files)
    which = "The first files" if any(each.files[99:] for each in coverage) else "Files"
    stores = (sentence for run in runs for store in run.stores for sentence in store.sentences())
    found = {
        "Tested for": [] if is_search else [_joined(heading(m) for m in measured if m != RUN)],
        "Searched": [files and f"{which}: {files}.", *stores],
        "Controls": [controls and f"These showed a secret before its erasure: {controls}."],
        "Operations": [line for each in coverage if each.histories for line in _tried(each)],
        "Bound": [card.bound and f"{card.title}. {card.bound}" for card in cards(system)],
        "Exceptions": [each for each in circumstances(judgement) if each not in judgement.unused],
        "Set-up": setup_notes(each.condition for each in system.results)[-1:],
        "Runs": [
            f"{run.id}, of {run.started}, by adb {run.adb_version}"
            + (f", with seed {run.plan.seed}." if run.plan and run.plan.seed is not None else ".")
            for run in runs
        ],
        "Limits": [LIMITS] if is_search else limits(judgement),
    }
    return {name: list(dict.fromkeys(filter(None, lines))) for name, lines in found.items()}


def _tried(coverage: Coverage) -> Iterator[str]:
    yield (
        f"{counted(coverage.histories, 'history')}, of {counted(coverage.steps, 'step')} in all, "
        f"with {_joined(coverage.operations, ', ')}."
    )
    kinds = defaultdict(list)
    for erasure, kind in coverage.erased:
        kinds[erasure].append(kind)
    for erasure, own in kinds.items():
        yield f"Kinds of item erased by {deletion_words(erasure)}: {_joined(own)}."


def unchecked(system: System) -> list[tuple[str, str]]:
    """Return each thing with a heading, and none twice."""
    return list(dict.fromkeys(each for each in _unchecked(system) if each[1]))


def _unchecked(system: System) -> Iterator[tuple[str, str]]:
    first, judgement = system.results[0], system.judgement
    if first.is_search:
        yield "Other stores", "only those that are named below were searched"
        yield from (("No control", said) for said in judgement.not_tested)
    else:
        yield from _not_run(system)
    stores = [store for run in system.runs for store in run.stores]
    if not stores:
        yield "Database servers, log folders and backups", "none was named to be searched"
    yield from ((f"Not searched in {each.name}", "; ".join(each.not_searched)) for each in stores)
    yield from (("Not seen", said) for said in _gaps(system))
    for entry in dict.fromkeys(each.entry for each in judgement.accepted):
        yield f"Accepted until {entry.expires}", f"{entry.place}. {entry.reason}"
    marks = (mark for each in system.results for mark in each.marks.values())
    if unscored := sum(mark == "unscored" for mark in marks):
        yield "Without a full result", counted(unscored, "test secret")
    if any(each.settings.memory_llm == COPYING for each in system.results):
        yield "A real LLM", "it got a scripted one that copies everything, which is the worst case"


def _not_run(system: System) -> Iterator[tuple[str, str]]:
    results, findings = system.results, system.judgement.findings
    ran = {each.settings.scenario for each in results}
    if results[0].summary:
        ran.add(GENERATED)
    yield "Situations", _joined(situation(name) for name in SCENARIOS if name not in ran)
    if results[0].settings.adapter or not results[0].summary:
        tried = {each.condition["deletion"] for each in results}
        left = (deletion_words(name) for name in ("source", *ERASURES) if name not in tried)
        yield "Other ways to erase", _joined(left)
    measured = {each.metric for each in findings if each.status != "not measured"}
    blind = []
    for metric in dict.fromkeys(each.metric for each in findings if each.status == "not measured"):
        if metric not in measured:
            blind.append(small(heading(metric)))
        elif metric not in _KEPT:  # Deleting the user leaves no fact to keep.
            blind.append(f"{small(heading(metric))} (in some tests)")
    yield "Nothing to search in", _joined(blind)
    yield "Skipped", _joined(name for each in results for name in each.rule.skips)
    if "fingerprint" not in measured:
        yield "Other forms", "whatever else was computed from the secret"


def _gaps(system: System) -> Iterator[str]:
    """Say the gaps that have a place, a few of each code."""
    by_code: dict[str, dict[str, None]] = defaultdict(dict)
    for gap in system.judgement.gaps:
        if gap.place.name:
            by_code[gap.code][wording_of(gap).says] = None
    for said in map(list, by_code.values()):
        yield from said[:_MOST_GAPS]
        if len(said) > _MOST_GAPS:
            yield f"{len(said) - _MOST_GAPS:,} more such places"


def how_to_check(system: System) -> list[str]:
    """Say it for whoever runs the test, and so in its own terms."""
    absent = (each for each in system.judgement.findings if each.status == "not measured")
    said = [f"{each.metric}: {each.reason}" for each in absent]
    if not system.results[0].is_search:
        said += system.judgement.not_tested
    return [*dict.fromkeys(said), "--search STORE adds a server, a folder or a backup."]


def _joined(names: Iterable[str], separator: str = "; ") -> str:
    return separator.join(dict.fromkeys(filter(None, names)))
