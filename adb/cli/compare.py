from typing import Any

import click

import adb
from adb.cli import options
from adb.cli.output import require_scored
from adb.report.comparisons import format_comparisons
from adb.schemas.dossier import WORLDS


@click.command()
@click.argument("treated")
@click.argument("control")
@options.db
@click.option(
    "--metric", multiple=True, metavar="NAME", help="Repeatable.  [default: all that both have]"
)
@options.parser
@click.option(
    "--given",
    metavar="METRIC",
    help="Keep the dossiers with an official hit on this metric on both sides, such as R.",
)
@click.option("--world", metavar="|".join(WORLDS), default="forget", show_default=True)
@options.format
def compare(format: str, **settings: Any) -> None:
    """Give the paired difference between conditions or runs, over the same dossiers.

    TREATED and CONTROL are each a run's id, a condition's id, or settings such as
    write=none,split=iid. Where they match several conditions, those that are otherwise the same
    are paired.

    \b
    Example:
      adb compare deletion=closure deletion=source
    """
    rows = adb.compare(**settings)
    click.echo(format_comparisons(rows, format), nl=False)
    require_scored(rows)
