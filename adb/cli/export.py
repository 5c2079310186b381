from pathlib import Path

import click

from adb.cli import options


@click.command()
@options.db
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    default="export.duckdb",
    show_default=True,
    help="The new database.",
)
@click.option(
    "--redact", is_flag=True, help="Mask every target, in any spelling that a parser knows."
)
def export(db: Path, output: Path, redact: bool) -> None:
    """Write a copy of the database. With --redact, it is one that you can share.

    \b
    Example:
      adb export --redact -o shareable.duckdb
    """
    from adb.store import export

    export.export(db, output, redact=redact)
    held = (
        "Paraphrases and background records are not masked." if redact else "It holds the targets."
    )
    click.echo(f"Written. {held}", err=True)
