from pathlib import Path

import click

import adb
from adb.cli import options
from adb.cli.output import print_scores


@click.command()
@options.db
@options.parser
@click.option("--by", metavar="structure|domain|question|probe", help="Break each row down.")
@options.run
@options.format
def score(db: Path, parser: tuple[str, ...], by: str | None, run: str | None, format: str) -> None:
    """Score the stored replies again, with no server.

    \b
    Example:
      adb score --parser lenient --by structure
    """
    print_scores(adb.score(db, parser=parser, by=by, run=run), format, db)
