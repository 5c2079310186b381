from pathlib import Path
from typing import Any

import click

from adb.cli import options
from adb.cli.output import progress_bar
from adb.errors import InputError, check_ranges
from adb.report.formats import records

PAIRS = 100


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path, file_okay=False),
    metavar="FOLDER",
    help='Where the weights go. Use them with "adb audit --trained FOLDER".',
)
@click.option(
    "--table",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="An earlier folder's table.json, in place of asking a model.",
)
@click.option(
    "--pairs", type=int, metavar="N", help=f"The dossiers of train to record.  [default: {PAIRS}]"
)
@options.number("--steps", 50_000, "Environment steps for each PPO policy.")
@options.number("--seed", 1, "The seed of ppo-a. That of ppo-b is the next.")
@options.db
@options.access
@options.format
def train(
    output: Path,
    table: Path | None,
    pairs: int | None,
    steps: int,
    seed: int,
    db: Path,
    format: str,
    **settings: Any,
) -> None:
    """Record a model's replies on train, and make greedy, ppo-a and ppo-b from them.

    It needs the train extra. It prints how each policy does on those same replies.

    \b
    Example:
      adb train -o mine --pairs 100
    """
    from adb.inference.models import Access
    from adb.training import train as training
    from adb.training.table import read_table, record_table

    check_ranges(pairs=pairs, steps=steps, seed=seed)
    access = Access(**settings)
    if table and (pairs or access.server or access.model):
        raise InputError("With --table no model is asked. Drop --pairs, --server and --model.")
    training.require_extra()
    output.mkdir(parents=True, exist_ok=True)
    with progress_bar() as progress:
        replies = read_table(table) if table else record_table(access, db, pairs or PAIRS, progress)
    click.echo(records(format, training.train(replies, output, seed, steps)), nl=False)
