from pathlib import Path

import click

from adb.cli import options
from adb.report.terminal import printable


@click.command()
@options.db
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="export",
    show_default=True,
    help="A new folder, with a file for each view; or a new database.",
)
@click.option(
    "--format",
    type=click.Choice(["parquet", "csv", "jsonl", "duckdb"], case_sensitive=False),
    help="[default: by -o's ending, else parquet]",
)
@options.redact
def export(db: Path, output: Path, format: str | None, redact: bool) -> None:
    """Write the views as Parquet, CSV or JSONL, or copy the database.

    \b
    Example:
      adb export --format csv -o tables
      adb export --redact -o shareable.duckdb
    """
    from adb.store import export

    endings = {".duckdb": "duckdb", ".db": "duckdb", ".csv": "csv", ".jsonl": "jsonl"}
    format = format or endings.get(output.suffix.lower(), "parquet")
    export.export(db, output, format, redact=redact)
    click.echo(printable(str(output)))
    held = "Paraphrases and clues are not masked." if redact else "It holds the targets."
    click.echo(held, err=True)
