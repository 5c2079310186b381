from pathlib import Path

import click

import adb
from adb.cli import options
from adb.cli.output import require_scored
from adb.report.variation import format_variation


@click.command()
@options.db
@options.parser
@options.run
@options.format
def variation(db: Path, parser: tuple[str, ...], run: str | None, format: str) -> None:
    """Show how much the replicates of "adb audit --replicates N" disagree.

    \b
    Example:
      adb variation --parser normalised
    """
    rows = adb.variation(db, parser=parser, run=run)
    click.echo(format_variation(rows, format), nl=False)
    require_scored(rows)
