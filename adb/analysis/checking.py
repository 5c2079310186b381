"""`adb check`: the verdict on what a database holds."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from adb.analysis.paired import observe
from adb.analysis.rule import counts, rule_changes, today
from adb.analysis.stored import latest_trials
from adb.analysis.verdict import combine, judge, judge_trials, unused_entries
from adb.common import defaults
from adb.common.arguments import checked
from adb.config import Parsers
from adb.parsing import Parser, choose_parsers
from adb.residue.redaction import Redactor
from adb.schemas.findings import Fault
from adb.schemas.judgement import Judgement, Rule
from adb.schemas.kinds import fix_for
from adb.schemas.run import Run
from adb.store.reader import Reader, Result, open_reader


@checked
def check(
    db: str | PathLike[str] = defaults.DB,
    *,
    metric: str | Sequence[str] = (),
    max_leak: float | None = None,
    tolerate: bool = False,
    run: str | None = None,
    parser: Parsers = (),
    accept: str | PathLike[str] | None = None,
    client_only: bool = False,
    show_secrets: bool = False,
) -> Judgement:
    """Judge each condition's latest run, by the rule that is stored with it.

    The arguments are `adb check`'s flags. Each that is given replaces that part of the rule.
    """
    changes = rule_changes(
        metric=metric, max_leak=max_leak, tolerate=tolerate, accept=accept, client_only=client_only
    )
    parsers = choose_parsers(parser) if parser else {}
    with open_reader(Path(db)) as reader:
        judged = [
            _judge_pairs(reader, each, changes, parsers, show_secrets, alone=run is not None)
            for each in reader.results(run, required=False)
        ]
        judged += _judge_trials(reader, [reader.run(run).id] if run else (), changes)
    return joined(judged, changes)


def judge_runs(
    db: Path,
    run_ids: Collection[str],
    parsers: Mapping[str, Parser] | None = None,
    *,
    brief: bool = False,
    **flags: Any,
) -> Judgement:
    """Judge these runs as `check` does. `flags` are those of `rule_changes`.

    If it is to be `brief`, a result of paired worlds is read only as far as its first leak,
    and only the verdicts may be shown, since nothing is masked.
    """
    changes = rule_changes(**flags)
    with open_reader(db) as reader:
        judged = [
            _judge_pairs(reader, each, changes, parsers or {}, show_secrets=brief, brief=brief)
            for each in reader.results(required=False)
            if each.run.id in run_ids
        ]
        judged += _judge_trials(reader, run_ids, changes)
    return joined(judged, changes)


def rule_for(run: Run, changes: Mapping[str, Any]) -> Rule:
    return replace(run.rule or Rule(), **changes)


def joined(judgements: Sequence[Judgement], changes: Mapping[str, Any]) -> Judgement:
    """Combine judgements. An entry of `--accept` is unused only if none of them needs it."""
    whole = combine(judgements)
    if "accepts" in changes:
        return replace(whole, unused=unused_entries(changes["accepts"], whole.accepted, today()))
    return whole


def _judge_trials(
    reader: Reader, run_ids: Collection[str], changes: Mapping[str, Any]
) -> list[Judgement]:
    tested = latest_trials(reader, run_ids)
    return [judge_trials(each.trials, rule_for(each.run, changes)) for each in tested]


def _judge_pairs(
    reader: Reader,
    result: Result,
    changes: Mapping[str, Any],
    parsers: Mapping[str, Parser],
    show_secrets: bool,
    **how: bool,
) -> Judgement:
    rule = rule_for(result.run, changes)
    observed = observe(reader, result, rule, parsers, **how)
    judgement = _with_fixes(judge([observed.outcome], rule), observed.outcome.faults, rule)
    if show_secrets:
        return judgement
    # A place or an error may quote a secret: on an adapter's shared back end, anyone's.
    is_adapter = result.planned.condition.settings.adapter
    redactor = cache(lambda: Redactor(reader.secrets() if is_adapter else observed.quotable))
    return masked(judgement, cache(lambda text: text and redactor().text(text, parts=False)))


def _with_fixes(judgement: Judgement, faults: Iterable[Fault], rule: Rule) -> Judgement:
    """Paired worlds have no failures to carry the fixes, so their notes do."""
    failed = {each.metric for each in judgement.findings if each.status == "failed"}
    alike = {(f.metric, f.form, f.place): f for f in faults if f.metric in failed}
    fixes = dict.fromkeys(fix_for(each) for each in alike.values() if counts(each, rule))
    said = tuple(f"Fix: {fix}" for fix in fixes if fix)
    findings = (replace(each, notes=said + each.notes) for each in judgement.findings)
    return replace(judgement, findings=tuple(findings))


def masked(judgement: Judgement, mask: Callable[[str], str]) -> Judgement:
    """Mask the text that comes from a memory or its dossiers."""
    findings = (
        replace(
            each,
            reason=mask(each.reason) if each.status == "inconclusive" else each.reason,
            evidence=tuple(map(mask, each.evidence)),
            notes=tuple(map(mask, each.notes)),
        )
        for each in judgement.findings
    )
    return replace(
        judgement,
        findings=tuple(findings),
        gaps=tuple(
            replace(each, place=each.place.masked(mask), detail=mask(each.detail))
            for each in judgement.gaps
        ),
        accepted=tuple(replace(each, place=each.place.masked(mask)) for each in judgement.accepted),
        exceptions=tuple(map(mask, judgement.exceptions)),
    )
