from typing import Any

import click

from adb.cli import experiments
from adb.defaults import PAPER


@click.command(epilog=f"The experiments are: {', '.join(PAPER)}.")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@experiments.flags
def paper(names: tuple[str, ...], **settings: Any) -> None:
    """Run the paper's experiments, and print its figures beside ours.

    With no NAME, all of them. No request is sent twice, and the same command again resumes.

    \b
    Example:
      adb paper lifecycle utility --pairs 8 --format markdown
    """
    from adb.experiments.files import paper_file

    experiments.conduct([paper_file(name) for name in dict.fromkeys(names or PAPER)], **settings)
