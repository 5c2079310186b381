from pathlib import Path

import click

import adb
from adb.cli import options
from adb.cli.output import require_scored


@click.command()
@click.argument("name", type=click.Choice(["lineage"]))
@options.db
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    default="lineage.svg",
    show_default=True,
    help="An SVG, PDF or PNG file.",
)
@click.option("--parser", default="official", show_default=True, metavar="NAME", help="One parser.")
@options.run
def plot(name: str, db: Path, output: Path, parser: str, run: str | None) -> None:
    """Plot recovery under closure against the share of lineage that was recorded.

    \b
    Example:
      adb audit --deletion closure --lineage 1 --lineage 0.5 --lineage 0
      adb plot lineage -o lineage.svg
    """
    from adb.report.plots import plot_lineage

    require_scored(plot_lineage(adb.score(db, parser=parser, run=run), output))
