from pathlib import Path

import click

from adb.cli import options

_folder = click.argument("folder", type=click.Path(path_type=Path, file_okay=False))


@click.group()
def archive() -> None:
    """Keep runs as Parquet files, which anyone can score again with no model.

    \b
    Example:
      adb archive pack results
    """


@archive.command()
@_folder
@options.db
@click.option(
    "--run", "runs", multiple=True, metavar="ID", help="Repeatable.  [default: every run]"
)
def pack(folder: Path, db: Path, runs: tuple[str, ...]) -> None:
    """Write runs to FOLDER, with their targets, prompts and replies.

    \b
    Example:
      adb archive pack results
    """
    from adb.store import archive

    archive.pack(db, folder, runs)


@archive.command()
@_folder
@options.db
def unpack(folder: Path, db: Path) -> None:
    """Make a new database from FOLDER.

    \b
    Example:
      adb archive unpack analysis/reference/transcripts --db reference.duckdb
    """
    from adb.store import archive

    archive.unpack(folder, db)
