"""`adb.audit`, `adb.scan` and `adb.verify`. Their arguments are the fields of `adb.config`."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import attrs

from adb.common import loops
from adb.common.arguments import checked
from adb.common.options import fields, listed
from adb.config import RunConfig, ScanConfig, VerifyConfig
from adb.memory.deletions import WIDE
from adb.parsing import choose_parsers
from adb.runs.pipeline import run_command
from adb.schemas.judgement import Judgement
from adb.schemas.score import Score

P = ParamSpec("P")
C = TypeVar("C")
R = TypeVar("R")


def _taking(config: Callable[P, C]) -> Callable[[Callable[[C], R]], Callable[P, R]]:
    """Give a function of a configuration that class's signature, for callers and type checkers."""

    def decorate(function: Callable[[C], R]) -> Callable[P, R]:
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(config(*args, **kwargs))

        call.__name__ = call.__qualname__ = function.__name__
        call.__doc__ = function.__doc__
        kind: Any = config
        returned = function.__annotations__["return"]
        call.__annotations__ = {n: f.annotation for n, f in fields(kind).items()} | {
            "return": returned
        }
        vars(call)["__signature__"] = inspect.signature(config).replace(return_annotation=returned)
        return checked(call)

    return decorate


@_taking(RunConfig)
def audit(config: RunConfig) -> list[Score]:
    """Run an audit, store it, and return its scores. The arguments are `adb audit`'s flags.

    Failed requests raise nothing: they are counted in each row's `unscored`, so check it.
    `progress` is called with the episodes done and the episodes in all.
    """
    loops.meanwhile(lambda: import_module("aiohttp"))
    parsers = choose_parsers(config.parser)
    _require_disposable(config)
    return [row for row in run_command(config, parsers) if row["parser"] in {None, *parsers}]


@_taking(RunConfig)
def estimate(config: RunConfig) -> list[dict[str, object]]:
    """What `audit` would ask with these arguments: `adb audit --dry-run`, a row for each model."""
    from adb.experiments.forecast import forecast_audit

    choose_parsers(config.parser)
    return forecast_audit(config)


@_taking(ScanConfig)
def scan(config: ScanConfig) -> list[Score]:
    """Search for residue, store it, and return its scores. The arguments are `adb scan`'s flags.

    A layer that was not measured has no row. An adapter's failures are counted in `unscored`.
    """
    _require_disposable(config)
    return run_command(RunConfig(**attrs.asdict(config, recurse=False)), {}, scan=True)


@_taking(VerifyConfig)
def verify(config: VerifyConfig) -> Judgement:
    """Run generated histories of a memory's own operations, and judge what they leave.

    The arguments are `adb verify`'s flags. It writes the report and the JUnit file, and raises
    nothing on a leak: read `passed`, `failures`, `gaps` and `not_tested`.
    """
    from adb.verification import command

    return command.verify(config)


def _require_disposable(config: ScanConfig | RunConfig) -> None:
    if not config.disposable and (
        wide := [each for each in listed(config.deletion) if each in WIDE]
    ):
        from adb.verification import command

        command.require_disposable(config, wide)
