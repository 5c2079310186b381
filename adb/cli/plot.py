from pathlib import Path

import click

from adb.cli import options


@click.command()
@click.argument("name")
@options.db
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    help="An SVG, PDF or PNG file.  [default: NAME.svg]",
)
@options.run
def plot(name: str, db: Path, output: Path | None, run: str | None) -> None:
    """Save one of the report's figures.

    NAME is delta, layers, remedies, structure, questions, lifecycle, contracts, lineage or paper.

    \b
    Example:
      adb plot lineage -o lineage.pdf
    """
    from adb.report.document import save_chart

    save_chart(db, name, output or Path(f"{name}.svg"), run)
