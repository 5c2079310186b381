"""The gate as an assertion, for pytest."""

import inspect
from collections.abc import Sequence
from os import PathLike
from typing import Any

from adb.analysis.checking import check
from adb.common import defaults
from adb.common.options import fields
from adb.common.scratch import scratch_folder
from adb.config import VerifyConfig
from adb.errors import InputError
from adb.report.verdicts import format_judgement
from adb.report.verification import format_verification
from adb.schemas.judgement import Judgement
from adb.verification.command import verify


def assert_no_leak(
    memory: str | type | None = None,
    *,
    db: str | PathLike[str] | None = None,
    metric: str | Sequence[str] = (),
    max_leak: float | None = None,
    tolerate: bool = False,
    parser: str | Sequence[str] = (),
    accept: str | PathLike[str] | None = None,
    **settings: Any,
) -> Judgement:
    """Raise AssertionError wherever `adb verify` or `adb check` would not exit 0.

    Given a memory, as `--memory` names it or as its class, this runs `adb verify` on it, with
    `settings` as that command's other flags. It keeps only the files that those name, and each
    failure's history. Given no memory, it judges what `db` holds.
    """
    __tracebackhide__ = True
    if memory is None:
        if settings:
            raise InputError(f"{min(settings)} is for a run, so name the memory too.")
        flags: dict[str, Any] = {"metric": metric, "tolerate": tolerate, "parser": parser}
        judgement = check(db or defaults.DB, max_leak=max_leak, accept=accept, **flags)
        said = format_judgement(judgement, "table")
    else:
        if unknown := settings.keys() - fields(VerifyConfig).keys():
            raise InputError(f"adb verify has no setting {min(unknown)}.")
        with scratch_folder() as folder:
            files: dict[str, Any] = {
                "report": folder / "report.html",
                "junit": folder / "deletion.xml",
            }
            config = VerifyConfig(
                memory=_named(memory),
                db=db or folder / defaults.DB,
                max_leak=max_leak,
                accept=accept,
                **(files | settings),
            )
            judgement = verify(config, metric=metric, tolerate=tolerate)
        said = format_verification(judgement, "table")
    if not judgement.passed:
        raise AssertionError(said)
    return judgement


def _named(memory: str | type) -> str:
    """The class is imported afresh, in a process of its own."""
    if isinstance(memory, str):
        return memory
    if memory.__qualname__ != memory.__name__:
        raise InputError(f"{memory.__qualname__} must stand at the top level of its file.")
    in_package = "." in memory.__module__
    return f"{memory.__module__ if in_package else inspect.getfile(memory)}:{memory.__name__}"
