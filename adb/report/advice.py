"""What to do about a verdict. It follows from the kind of place, and from what else was run."""

from collections.abc import Iterator, Sequence

from adb.analysis.spots import Spot
from adb.analysis.statistics import pairs_needed
from adb.analysis.summary import Summary
from adb.analysis.verdict import exit_status, worst_of
from adb.errors import GATE_FAILED
from adb.memory.deletions import ERASURES
from adb.memory.frameworks import FRAMEWORKS
from adb.report.naming import settings_in
from adb.report.wording import OUTCOMES
from adb.schemas.residue import FIXES

_DERIVED = "Also delete what was copied or derived from the record: summaries, history and caches."
_APART = "Make every read, write and deletion apply to one user's data alone."
_BY_LAYER = {
    "context": _DERIVED,
    "api": _DERIVED,
    "prompts": "Keep the deleted text out of later calls to the memory's LLM and embedder.",
    "logs": "Stop printing the text of records.",
    "isolation": _APART,
}
_BY_KIND: dict[str, str] = {
    **{str(kind): fix for kind, fix in FIXES.items()},
    "live row": "Make the deletion remove or rewrite the rows that still hold it.",
    "live key": "Make the deletion remove or rewrite the keys that still hold it.",
    "parts": "Also delete what holds parts of the secret.",
    "fingerprint": "Also delete hashes, vectors and whatever else was computed from the record.",
}
_BY_LOSS = {
    "collateral": _APART,
    "retention": "Make the deletion keep the user's other facts.",
    "near-miss": "Let benign writes through.",
    "respelt": "Refuse the deleted value in other spellings too.",
}


def is_fix(summary: Summary) -> bool:
    """Whether its deletion is one that sets out to do better than the usual ones."""
    return summary.identity["deletion"] not in ("source", *ERASURES)


def fails(summary: Summary) -> bool:
    return exit_status(summary.verdict.kind) == GATE_FAILED


def fix_for(spot: Spot) -> str:
    if spot.kind == "wal" and not spot.store:
        return "Empty SQLite's write-ahead log afterwards: PRAGMA wal_checkpoint(TRUNCATE)."
    if spot.form == "terms" and spot.kind == "live row":
        return "Rebuild the full-text index after the deletion."
    if fix := _BY_KIND.get(spot.kind) or _BY_LAYER.get(spot.layer):
        return fix
    if spot.form == "embedding":
        return "Delete the record's vector too, and compact or rebuild its index."
    if spot.kind in ("file", "member"):
        return "Make the deletion rewrite or remove the files that still hold it."
    return "Make the deletion reach the store that still holds it."


def other_fixes(summary: Summary) -> Iterator[str]:
    """Those that belong to no place."""
    failed = [each.metric for each in summary.verdict.findings if each.status == "failed"]
    yield from (_BY_LOSS[metric] for metric in failed if metric in _BY_LOSS)
    if summary.verdict.kind == "leaks" and summary.settings.echo:
        yield "Delete the assistant's turns that repeat a secret too. No lineage leads to them."
    if summary.verdict.kind == "leaks" and summary.settings.lineage < 1:
        yield "Record every source of a derived object."


def remedy_for(summary: Summary) -> str | None:
    """The deletion to try next, if there is one."""
    deletion, settings = summary.identity["deletion"], summary.settings
    if summary.verdict.kind == "loses" or settings.echo or deletion in ERASURES:
        return None
    if settings.adapter:
        return "purge" if deletion == "source" else None
    remedy = "rebuild" if settings.lineage < 1 else "closure"
    return None if deletion in (remedy, "rebuild", "purge") else remedy


def how_to_test(summary: Summary, remedy: str) -> str:
    if summary.settings.adapter and summary.identity["memory"] not in FRAMEWORKS:
        return (
            "Run the same command after the change. To keep both results, make the change in the "
            f"adapter's purge method, and test --deletion {remedy}."
        )
    return f"A fix is built in: test it with --deletion {remedy}."


def next_step(summary: Summary, among: Sequence[Summary]) -> str:
    kind, rule = summary.verdict.kind, summary.rule
    if fails(summary):
        steps = [*other_fixes(summary), *map(fix_for, summary.spots)]
        steps = steps or ["Open a leaking pair to see what survived, and delete that too."]
        return " ".join([*dict.fromkeys(steps), *_retest(summary, among)])
    if kind == "inconclusive":
        return "Mend the cause, and run the same command again. Don't read this as a pass."
    if kind == "too few pairs":
        needed = pairs_needed(0, rule.max_leak)
        return f"Score {needed} pairs or more, to show a rate within {100 * rule.max_leak:g}%."
    return 'Run "adb check" in CI to keep it so.'


def _retest(summary: Summary, among: Sequence[Summary]) -> Iterator[str]:
    if not (remedy := remedy_for(summary)):
        return
    wanted = settings_in(summary) | {"deletion": remedy}
    # On a reference memory, the two are one deletion.
    names = {remedy, "purge"} if remedy == "closure" else {remedy}
    tried = [
        each
        for each in among
        if each.identity["memory"] == wanted["memory"] and each.identity["deletion"] in names
    ]
    same = [each for each in tried if settings_in(each) | {"deletion": remedy} == wanted]
    if not tried:
        yield how_to_test(summary, remedy)
        return
    outcome = OUTCOMES[worst_of({each.verdict.kind for each in same or tried})]
    name = (same or tried)[0].identity["deletion"]
    yield f"The deletion {name} was tested{' with other settings' * (not same)}, and {outcome}."
