import sys
from pathlib import Path
from typing import Any

import click

import adb
from adb import defaults
from adb.cli import options


@click.command()
@options.db
@click.option(
    "--metric",
    multiple=True,
    metavar="NAME",
    help="Repeatable: R, C, A, E, context, api, prompts, disk, retention, near-miss, "
    "respelt.  "
    "[default: all that were measured]",
)
@click.option(
    "--max-leak",
    default=defaults.MAX_LEAK,
    metavar="RATE",
    show_default=True,
    help="What the 95% upper bound on the leak rate must be within.",
)
@click.option("--tolerate", is_flag=True, help="Accept leaks whose bound is within --max-leak.")
@click.option(
    "--junit",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Also write the findings as JUnit XML.",
)
@options.run
@options.format
def check(junit: Path | None, format: str, **settings: Any) -> None:
    """Pass or fail the stored results, for CI.

    It exits 1 on a leak or a lost fact, 3 if the evidence can't rule a leak out, and otherwise 0.

    \b
    Example:
      adb check --max-leak 0.05 --junit deletion.xml
    """
    from adb.report.judgement import format_judgement
    from adb.report.junit import write_junit

    judgement = adb.check(**settings)
    click.echo(format_judgement(judgement, format), nl=False)
    if junit:
        write_junit(judgement, junit)
    sys.exit(judgement.exit_status)
