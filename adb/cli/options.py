"""The options that several commands share."""

from pathlib import Path

import click

from adb import defaults
from adb.parsing import DEFAULT_PARSERS, PARSER_GROUPS, PARSERS
from adb.report.formats import FORMATS

db = click.option(
    "--db",
    type=click.Path(path_type=Path, dir_okay=False),
    default=defaults.DB,
    show_default=True,
    help="The database.",
)
format = click.option(
    "--format",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the results.",
)
parser = click.option(
    "--parser",
    multiple=True,
    metavar="NAME",
    default=DEFAULT_PARSERS,
    show_default=True,
    help=f"Repeatable: {', '.join([*(p for p in PARSERS if '.' not in p), *PARSER_GROUPS])}.",
)
run = click.option(
    "--run", metavar="ID", help="A run's id, or its start.  [default: each condition's latest]"
)
