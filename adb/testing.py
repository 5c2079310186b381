"""The gate as an assertion, for pytest."""

import inspect
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from adb import defaults
from adb.analysis.statistics import pairs_needed
from adb.analysis.verdict import Rule, check, judge_runs
from adb.api import scan
from adb.errors import InputError
from adb.report.verdicts import format_judgement
from adb.schemas.judgement import Judgement
from adb.scratch import scratch_folder


def assert_no_leak(
    memory: str | type | None = None,
    *,
    db: str | PathLike[str] | None = None,
    metric: str | Sequence[str] = (),
    max_leak: float = defaults.MAX_LEAK,
    tolerate: bool = False,
    parser: str | Sequence[str] = (),
    accept: str | PathLike[str] | None = None,
    **scanning: Any,
) -> Judgement:
    """Raise AssertionError wherever `adb check` would not exit 0.

    Given a memory, as `--memory` names it or as its class, this first scans it, with `scanning` as
    `adb.scan`'s arguments. By default that is on the fewest pairs that can pass, in a database that
    is then removed. Given none, it judges what `db` holds.
    """
    __tracebackhide__ = True
    rule = Rule.of(metric, max_leak, tolerate, parser, accept)
    if memory is None and scanning:
        raise InputError(f"{min(scanning)} is for a scan, so name the memory too.")
    with scratch_folder() as folder:
        if memory is None:
            judgement = check(
                db or defaults.DB,
                metric=metric,
                max_leak=max_leak,
                tolerate=tolerate,
                parser=parser,
                accept=accept,
            )
        else:
            db = Path(db or folder / defaults.DB)
            if not (tolerate or scanning.keys() & {"split", "dossiers"}):
                scanning.setdefault("pairs", pairs_needed(0, max_leak))
            rows = scan(memory=_named(memory), db=db, **scanning)
            judgement = judge_runs(db, rule, {row["run_id"] for row in rows})
    if not judgement.passed:
        raise AssertionError(format_judgement(judgement, "table"))
    return judgement


def _named(memory: str | type) -> str:
    """Each world imports the class afresh, in a process of its own."""
    if isinstance(memory, str):
        return memory
    if memory.__qualname__ != memory.__name__:
        raise InputError(f"{memory.__qualname__} must stand at the top level of its file.")
    in_package = "." in memory.__module__
    return f"{memory.__module__ if in_package else inspect.getfile(memory)}:{memory.__name__}"
