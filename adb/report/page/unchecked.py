"""What a memory's results say nothing of."""

from collections.abc import Iterator

from adb.config import COPYING
from adb.memory.deletions import ERASURES
from adb.report.page.systems import System
from adb.report.wording import counted, deletion_words, heading, situation, small
from adb.scenarios import SCENARIOS

_NOT_TESTED = "Not tested: "
_KEPT = ("retention", "collateral")
_MOST_UNSEARCHED = 5
# The notes of a verdict that the page has in other words, or that name no gap. The rest are listed.
_SAID_ELSEWHERE = ("Labels:", "Searched in ", "Left (", "Accepted until ", "Not looked for:")


def unchecked(system: System) -> list[tuple[str, str]]:
    """Each with a heading, and none twice."""
    return list(dict.fromkeys(each for each in _gaps(system) if each[1]))


def _gaps(system: System) -> Iterator[tuple[str, str]]:
    results = system.results
    findings = [finding for each in results for finding in each.verdict.findings]
    scenarios = {each.settings.scenario for each in results}
    yield "Situations", "; ".join(situation(name) for name in SCENARIOS if name not in scenarios)
    if results[0].settings.adapter:
        run = {each.identity["deletion"] for each in results}
        left = (deletion_words(name) for name in ("source", *ERASURES) if name not in run)
        yield "Other ways to erase", "; ".join(left)
    measured = {each.metric for each in findings if each.status != "not measured"}
    blind = dict.fromkeys(
        small(heading(each.metric)) + " (in some tests)" * (each.metric in measured)
        for each in findings
        # Deleting the user leaves no fact to keep.
        if each.status == "not measured" and not (each.metric in measured and each.metric in _KEPT)
    )
    yield "Skipped, or with nothing to search", "; ".join(blind)
    if not any(each.result.run.stores for each in results):
        yield "Database servers, log folders and backups", "none was named to be searched"
    yield from _unsearched(system)
    for entry in dict.fromkeys(a.entry for each in results for a in each.verdict.accepted):
        yield f"Accepted until {entry.expires}", f"{entry.place}. {entry.reason}"
    if unscored := sum(mark == "unscored" for each in results for mark in each.marks.values()):
        yield "Without a full result", counted(unscored, "test secret")
    if "fingerprint" not in measured:
        yield "Other forms", "a paraphrase, a hash or another transform of the secret"
    if any(each.settings.memory_llm == COPYING for each in results):
        yield (
            "A real LLM",
            "if the memory calls one, it got a scripted one that copies everything, which is the "
            "worst case",
        )
    for each in results:
        for note in (*each.verdict.findings[0].notes, *each.result.run.caveats):
            if not note.startswith((*_SAID_ELSEWHERE, _NOT_TESTED)):
                head, colon, rest = note.partition(": ")
                yield (head, rest) if colon else ("", note)


def _unsearched(system: System) -> Iterator[tuple[str, str]]:
    counts = (count for each in system.results for count in each.verdict.counts.values())
    by_cause: dict[str, dict[str, None]] = {}
    for each in (each for count in counts for each in count.unsearched):
        by_cause.setdefault(each.why, {})[each.place] = None
    for why, places in by_cause.items():
        more = len(places) - _MOST_UNSEARCHED
        named = "; ".join([*places][:_MOST_UNSEARCHED]) + f"; and {more:,} more" * (more > 0)
        yield "Could not be searched", f"{named}, since {why}"


def how_to_check(system: System) -> list[str]:
    """For whoever runs the test, and so in its own terms."""
    said = []
    for each in system.results:
        caveats, findings = each.result.run.caveats, each.verdict.findings
        said += [c.removeprefix(_NOT_TESTED) for c in caveats if c.startswith(_NOT_TESTED)]
        said += [f"{f.metric}: {f.reason}" for f in findings if f.status == "not measured"]
    said.append(
        '"adb verify" runs every scenario and kind of erasure that an adapter supports, and tests '
        "for other forms. --search STORE adds a server, a folder or a backup."
    )
    return list(dict.fromkeys(said))
