"""Failures, gaps and coverage as sentences, for the screen, JUnit and the report."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from adb.analysis.rule import today
from adb.memory.frameworks import FRAMEWORKS
from adb.report.labels import settings_of
from adb.report.places import place_lines
from adb.schemas.gaps import LIMITS, accept_entry, gap_text
from adb.schemas.history import Failure
from adb.schemas.judgement import Judgement
from adb.schemas.kinds import fix_for, metric_wording, verdict_of

_MOST_GAPS = 20
# By bundled adapter: the function that its `purge` calls.
PURGES = {
    "chroma": "adb.remedies.chroma.purge",
    "langgraph": "adb.remedies.langgraph.purge",
    "langgraph-store": "adb.remedies.langgraph.purge_store",
    "llamaindex": "adb.remedies.llamaindex.purge",
    "mem0": "adb.remedies.mem0.purge",
    "openai-agents": "adb.remedies.openai_agents.purge",
}


class Entry(NamedTuple):
    """A failure in words, for each output to lay out."""

    title: str
    # Each step, and its part in the failure if it has one.
    steps: list[tuple[str, str]]
    remarks: list[str]
    # Where the secret was found, or what was lost.
    label: str
    places: list[str]
    fixes: list[str]
    command: str


def entry_of(failure: Failure) -> Entry:
    faults, steps = failure.faults, failure.history.steps
    is_loss = all(verdict_of(each) == "loses" for each in faults)
    headings = dict.fromkeys(metric_wording(each.metric).heading for each in faults)
    title = f"{'; '.join(headings)}: {failure.memory} fails"
    if failure.histories:
        title += " in 1 history" if failure.histories == 1 else f" in {failure.histories} histories"
    roles = {
        failure.copied_by: "made the copy",
        failure.missed_by: "lost it" if is_loss else "missed it",
    }
    if failure.copied_by == failure.missed_by:
        roles[failure.copied_by] = "made the copy, and left it"
    remarks = []
    if len(failure.erasures) > 1:
        remarks.append(f"These erasures all fail so: {', '.join(failure.erasures)}.")
    if not failure.repeats:
        remarks.append("It did not fail again when it was run alone.")
    elif not failure.is_shrunk:
        remarks.append("Time ran out while it was shrunk, so fewer steps may fail too.")
    # What was lost is told by its count, and a secret that stayed by its place.
    counted = dict.fromkeys(f for f in faults if f.detail and (is_loss or not f.place.name))
    places = place_lines(each for each in faults if each.place.name and each not in counted)
    places += dict.fromkeys(": ".join(filter(None, [f.place.name, f.detail])) for f in counted)
    fixes = list(dict.fromkeys(filter(None, map(fix_for, faults))))
    if failure.missed_by and steps[failure.missed_by - 1].operation == "delete" and not is_loss:
        fixes[:0] = filter(None, [built_in_fix(failure.memory)])
    label = "Lost" if is_loss else "Found in"
    timeline = [(str(step), roles.get(number, "")) for number, step in enumerate(steps, 1)]
    return Entry(f"{title}.", timeline, remarks, label, places, fixes, failure.command)


def built_in_fix(memory: str) -> str:
    """Name the purge that comes with a bundled adapter."""
    if memory in PURGES:
        return f"Call {PURGES[memory]} in place of the usual deletion. --deletion purge tests it."
    if memory in FRAMEWORKS:
        framework = FRAMEWORKS[memory]
        method = f"adb.adapters.frameworks.{framework.module}.{framework.adapter}.purge"
        return f"Do as {method} does. --deletion purge tests it."
    return ""


def failure_lines(failure: Failure) -> Iterator[str]:
    """Give a failure's title, and then its steps, places, fixes and command."""
    entry = entry_of(failure)
    yield entry.title
    for number, (step, role) in enumerate(entry.steps, 1):
        yield f"  {number}. {step}, which {role}" if role else f"  {number}. {step}"
    yield from entry.remarks
    yield from (f"{entry.label}: {place}" for place in entry.places)
    yield from (f"Fix: {fix}" for fix in entry.fixes)
    if entry.command:
        yield f"To repeat it: {entry.command}"


def gap_lines(judgement: Judgement) -> list[str]:
    """Say each gap, and what closes it."""
    said = list(dict.fromkeys(map(gap_text, judgement.gaps)))
    if len(said) > _MOST_GAPS:
        return [*said[:_MOST_GAPS], f"There are {len(said) - _MOST_GAPS} more gaps."]
    return said


def accept_entries(judgement: Judgement) -> str:
    """Return TOML for an `--accept` file that covers the gaps which can be accepted."""
    entries = dict.fromkeys(filter(None, (accept_entry(gap, today()) for gap in judgement.gaps)))
    return "\n\n".join(islice(entries, _MOST_GAPS))


def remarks(judgement: Judgement) -> Iterator[str]:
    """Say what a reader of the verdict must know beside it."""
    yield from (f"Not tested: {each}" for each in judgement.not_tested)
    yield from circumstances(judgement)


def circumstances(judgement: Judgement) -> Iterator[str]:
    """Say what the rule let pass, what is kept by design, and what the run left."""
    yield from judgement.exceptions
    yield from judgement.unused
    kept = dict.fromkeys(pair for each in judgement.coverage for pair in each.kept)
    yield from (f"By design, {erasure} keeps: {kind}." for erasure, kind in kept)
    if judgement.delay:
        yield f"An erasure took up to {judgement.delay:.2g} s to finish in the background."
    if judgement.left_behind:
        yield f"These test users could not be removed: {', '.join(judgement.left_behind)}."


def limits(judgement: Judgement) -> list[str]:
    """Say what any run of this kind leaves open."""
    llms = {settings_of(each.condition).memory_llm for each in judgement.findings}
    said = [LIMITS]
    if "model" in llms:
        said.append("Only what this model chose to store was tested. Another may store more.")
    if llms - {"model", ""}:
        said.append("The scripted LLM calls no tool that acts outside the memory.")
    return said
