"""What `adb run` and `adb paper` share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from adb.cli import options
from adb.cli.output import progress_bar, require_scored
from adb.errors import InputError
from adb.report.formats import records

if TYPE_CHECKING:
    from adb.experiments.files import File

flags = options.together(
    options.db,
    options.pairs,
    click.option(
        "--dry-run",
        is_flag=True,
        help="Ask nothing. Show the episodes, what is cached, and the most calls left to make.",
    ),
    click.option(
        "--stored",
        is_flag=True,
        help="Use no server. Score the latest stored run again, or the latest on --model.",
    ),
    options.access,
    options.chooser,
    options.ray,
    options.format,
)


def conduct(
    files: Sequence["File"],
    db: Path,
    pairs: int | None,
    dry_run: bool,
    stored: bool,
    format: str,
    **settings: Any,
) -> None:
    from adb.experiments.forecast import forecast
    from adb.experiments.plan import plan
    from adb.experiments.running import run_experiments, stored_tables
    from adb.inference.models import Access
    from adb.report.tables import format_tables

    access = Access(**settings)
    if stored:
        if dry_run or pairs is not None or access.server:
            raise InputError("--stored scores what was run. Drop --dry-run, --pairs and --server.")
        tables = stored_tables(files, db, access.model)
    else:
        plans = [plan(file, pairs) for file in files]
        if dry_run:
            click.echo(records(format, forecast(plans, access, db)), nl=False)
            return
        with progress_bar() as progress:
            tables = run_experiments(plans, access, db, progress)
    click.echo(format_tables(tables, format), nl=False)
    require_scored(row for table in tables for row in table.rows)
