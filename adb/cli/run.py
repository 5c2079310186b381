from pathlib import Path
from typing import Any

import click

from adb.cli import experiments


@click.command()
@click.argument("file", type=click.Path(path_type=Path), metavar="FILE.toml")
@experiments.flags
def run(file: Path, **settings: Any) -> None:
    """Run an experiment that a file describes, and print its tables.

    \b
    Example:
      adb run analysis/experiments/lifecycle.toml --dry-run
    """
    from adb.experiments.files import read_file

    experiments.conduct([read_file(file)], **settings)
