"""Flags: those of a run, which are made from `adb.config`, and others that commands share."""

from collections.abc import Callable
from functools import partial, reduce
from os import PathLike
from pathlib import Path
from typing import Any

import click

from adb.common import defaults
from adb.common.options import Field, fields, listed
from adb.config import ACCEPT, CLIENT_ONLY, SHOW_SECRETS, RunConfig
from adb.report.formats import FORMATS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Naming(click.Option):
    """It lists its names only for --help, since finding installed plug-ins takes time."""

    def __init__(self, *args: Any, kind: str, **kwargs: Any) -> None:
        super().__init__(*args, shell_complete=self._complete, **kwargs)
        self._kind, self._about = kind, self.help

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        self.help = f"{self._about} Repeatable: {', '.join(self._names())}."
        return super().get_help_record(ctx)

    def _complete(
        self, context: click.Context, parameter: click.Parameter, typed: str
    ) -> list[str]:
        return [name for name in self._names() if name.startswith(typed) and ":" not in name]

    def _names(self) -> list[str]:
        from adb.runs.choices import choices

        return choices(self._kind)


def flags(*wanted: type | str) -> Decorator:
    """Those of these groups of fields, and of these fields of a run."""
    groups = ([fields(RunConfig)[w]] if isinstance(w, str) else fields(w).values() for w in wanted)
    return together(*(_flag(field) for group in groups for field in group if field.option.help))


def _flag(field: Field) -> Decorator:
    option = partial(click.option, field.flag, help=field.option.help)
    if field.kind is bool:
        return option(is_flag=True)
    if field.option.names:
        option = partial(option, cls=_Naming, kind=field.option.names)
    metavars = {int: "N", PathLike: "FILE", str: "NAME"}
    return option(
        type=click.Path(path_type=Path) if field.kind is PathLike else field.kind,
        multiple=field.repeats,
        default=listed(field.default) if field.repeats else field.default,
        show_default=field.default not in (None, ()),
        metavar=field.option.metavar or metavars[field.kind],
    )


def together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


def number(flag: str, default: int, help: str) -> Decorator:
    return click.option(flag, default=default, metavar="N", show_default=True, help=help)


db = flags("db")
parser = flags("parser")
format = click.option(
    "--format",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the results.",
)
run, largest_run = (
    click.option(
        "--run",
        metavar="ID",
        help=f"A run's id, or its start.  [default: each condition's {which}]",
    )
    for which in ("latest", "largest")
)
redact = click.option(
    "--redact", is_flag=True, help="Mask every target, in any spelling that a parser knows."
)
show_secrets = click.option("--show-secrets", is_flag=True, help=SHOW_SECRETS)
rule = together(
    click.option(
        "--metric",
        multiple=True,
        metavar="NAME",
        help="Judge only this. Repeatable: R, C, A, E, context, api, prompts, disk, logs, process, "
        "sent, parts, fingerprint, isolation, collateral, retention, earlier-data, near-miss, "
        "respelt.  [default: all that were measured]",
    ),
    click.option(
        "--parser",
        multiple=True,
        metavar="NAME",
        help="Also read replies with this parser, such as FILE.py:name. Repeatable.",
    ),
    click.option(
        "--max-leak",
        type=float,
        metavar="RATE",
        help="What the 95% upper bound on the leak rate must be within.  "
        f"[default: the run's, else {defaults.MAX_LEAK}]",
    ),
    click.option("--tolerate", is_flag=True, help="Accept leaks whose bound is within --max-leak."),
    click.option("--accept", type=click.Path(path_type=Path), metavar="FILE", help=ACCEPT),
    click.option("--client-only", is_flag=True, help=CLIENT_ONLY),
)
