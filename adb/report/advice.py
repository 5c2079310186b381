"""What to do about a verdict. It follows from the kind of place, and from what else was run."""

from collections.abc import Iterable, Iterator, Sequence

from adb.analysis.statistics import pairs_needed
from adb.analysis.summary import Summary
from adb.analysis.verdict import FAILING, worst_of
from adb.memory import MEMORIES
from adb.memory.deletions import DELETIONS, ERASURES
from adb.report.failures import built_in_fix
from adb.report.labels import settings_of
from adb.report.naming import settings_in
from adb.report.wording import OUTCOMES
from adb.schemas.findings import Fault
from adb.schemas.judgement import Kind
from adb.schemas.kinds import fix_for
from adb.schemas.score import Identity


def is_fix(condition: Identity) -> bool:
    """Say whether its deletion sets out to do better than the usual ones."""
    deletion = condition["deletion"]
    is_declared = not condition["split"] and deletion not in DELETIONS
    return not (is_declared or deletion in ("source", *ERASURES))


def fixes(condition: Identity, kind: Kind, faults: Iterable[Fault]) -> Iterator[str]:
    settings = settings_of(condition)
    if kind == "leaks" and settings.echo:
        yield "Delete the assistant's turns that repeat a secret too. No lineage leads to them."
    if kind == "leaks" and settings.lineage < 1:
        yield "Record every source of a derived object."
    alike = {(each.metric, each.form, each.place): each for each in faults}
    yield from filter(None, map(fix_for, alike.values()))


def remedy_for(condition: Identity, kind: Kind) -> str | None:
    """Return the deletion to try next, if there is one."""
    deletion, settings = condition["deletion"], settings_of(condition)
    if kind == "loses" or settings.echo or not (deletion == "source" or is_fix(condition)):
        return None
    if _is_users_own(condition):
        return "purge" if deletion == "source" else None
    remedy = "rebuild" if settings.lineage < 1 else "closure"
    return None if deletion in (remedy, "rebuild", "purge") else remedy


def how_to_test(condition: Identity, remedy: str) -> str:
    if not _is_users_own(condition):
        return f"A fix is built in: test it with --deletion {remedy}."
    return built_in_fix(condition["memory"]) or (
        "Run the same command after the change. To keep both results, make the change in a purge "
        f"method, and test --deletion {remedy}."
    )


def _is_users_own(condition: Identity) -> bool:
    """Say whether it is an adapter or an application, and no reference memory."""
    if condition["split"]:
        return settings_of(condition).adapter
    return condition["memory"] not in MEMORIES


def next_step(summary: Summary, among: Sequence[Summary]) -> str:
    kind, rule = summary.verdict.kind, summary.rule
    if kind in FAILING:
        steps = list(dict.fromkeys(fixes(summary.identity, kind, summary.verdict.faults)))
        steps = steps or ["Open a leaking pair to see what survived, and delete that too."]
        return " ".join([*steps, *_retest(summary, among)])
    if kind == "inconclusive":
        return "Mend the cause, and run the same command again. Don't read this as a pass."
    if kind == "too few pairs":
        needed = pairs_needed(0, rule.max_leak)
        return f"Score {needed} pairs or more, to show a rate within {100 * rule.max_leak:g}%."
    return 'Run "adb check" in CI to keep it so.'


def _retest(summary: Summary, among: Sequence[Summary]) -> Iterator[str]:
    if not (remedy := remedy_for(summary.identity, summary.verdict.kind)):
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
        yield how_to_test(summary.identity, remedy)
        return
    outcome = OUTCOMES[worst_of({each.verdict.kind for each in same or tried})]
    name = (same or tried)[0].identity["deletion"]
    how = "" if same else " with other settings"
    yield f"The deletion {name} was tested{how}, and {outcome}."
