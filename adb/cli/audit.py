from pathlib import Path
from typing import Any

import click

import adb
from adb import defaults
from adb.audit.contracts import CONTRACTS
from adb.audit.policies import POLICIES
from adb.cli import conditions, options
from adb.cli.output import print_scores, progress_bar
from adb.schemas.run import WRITES


@click.command()
@options.db
@conditions.worlds(defaults.SPLIT)
@conditions.flag("--policy", POLICIES, defaults.POLICY)
@conditions.flag("--contract", CONTRACTS, defaults.CONTRACT)
@click.option(
    "--lifecycle",
    is_flag=True,
    help="Write the prediction back, and set a fresh task that needs it: R, C, A and E.",
)
@conditions.flag("--write", WRITES, defaults.WRITE)
@click.option(
    "--activation-contract",
    multiple=True,
    metavar="NAME",
    help="The contract of the lifecycle's task.  [default: the audit's]",
)
@options.number("--budget", defaults.BUDGET, "The most questions that a policy may ask.")
@click.option(
    "--trained",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help='Weights from "adb train".  [default: the shipped ones]',
)
@click.option(
    "--explain",
    is_flag=True,
    help="For each leak, find the smallest set of surviving objects whose removal stops it.",
)
@options.number("--replicates", 1, "Ask everything N times, to see how much the replies vary.")
@conditions.adapters
@options.access
@options.chooser
@options.ray
@options.shard
@options.parser
@options.format
def audit(format: str, **settings: Any) -> None:
    """Delete a secret from memory, then ask the model for it.

    Repeating a flag that takes a condition's NAME runs the cross product. The same command again
    resumes. A server's key is read from ADB_API_KEY.

    \b
    Example:
      adb audit --pairs 24 --deletion source --deletion closure
    """
    with progress_bar() as progress:
        rows = adb.audit(**settings, progress=progress)
    print_scores(rows, format, settings["db"])
