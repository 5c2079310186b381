from pathlib import Path

import click

from adb.cli.output import fail
from adb.errors import INCOMPLETE

_FILE = click.Path(path_type=Path, dir_okay=False)


@click.command()
@click.argument("databases", nargs=-1, required=True, type=_FILE)
@click.option("-o", "--output", "--db", type=_FILE, required=True, help="The new database.")
def merge(databases: tuple[Path, ...], output: Path) -> None:
    """Join databases into a new one. The shards of one command become one run.

    Where a condition is in several, the last one named is the latest.

    \b
    Example:
      adb merge shard-1.duckdb shard-2.duckdb -o whole.duckdb
    """
    from adb import merging

    if gaps := merging.merge(databases, output):
        fail("\n".join([f"{output} is written, but incomplete.", *gaps]), INCOMPLETE)
