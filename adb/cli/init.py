from pathlib import Path

import click

from adb.adapters.starter import MEMORY, write_starter
from adb.report.terminal import printable


@click.command()
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
def init(folder: Path) -> None:
    """Write a working adapter and a CI workflow to start from. Nothing is overwritten.

    \b
    Example:
      adb init
    """
    for path in write_starter(folder):
        click.echo(printable(str(path)))
    next_step = f"adb doctor --memory {folder / MEMORY}"
    click.echo(printable(f"Make the adapter call your memory. Then run: {next_step}"), err=True)
