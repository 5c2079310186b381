import sys
from pathlib import Path

import click

from adb.cli import options
from adb.report.formats import FORMATS


@click.command()
@click.argument("query")
@options.db
@options.format
def sql(query: str, db: Path, format: str) -> None:
    """Query the transcripts, read-only.

    The views are episodes, turns, choices, writes, memory_objects, residue, explanations,
    verdicts, scores and calls. With - as the QUERY, it is read from standard input.

    \b
    Example:
      adb sql "SELECT dossier_id, world, reply FROM turns LIMIT 4"
    """
    from adb.store.query import query as run_query

    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    click.echo(FORMATS[format](*run_query(db, query)), nl=False)
