import os
from pathlib import Path
from typing import Any

import click

from adb.cli import options
from adb.errors import InputError
from adb.report.terminal import printable


@click.command()
@options.db
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False, allow_dash=True),
    help="[default: report.html; for Markdown, standard output]",
)
@click.option(
    "--format",
    type=click.Choice(["html", "markdown"], case_sensitive=False),
    help="Markdown is a short summary for a pull request.  [default: by -o's ending, else html]",
)
@click.option(
    "--figures",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="FOLDER",
    help="Also save the plots there, as SVG and PDF.",
)
@options.redact
@options.run
def report(db: Path, output: Path | None, format: str | None, **settings: Any) -> None:
    """Write a report for a reviewer: one HTML file that needs no server, model or network.

    \b
    Example:
      adb report -o report.html --figures figures
    """
    from adb.report import document

    format = format or ("markdown" if output and output.suffix.lower() == ".md" else "html")
    output = output or Path("report.html" if format == "html" else "-")
    if output.exists() and db.exists() and output.samefile(db):
        raise InputError(f"{output} is the database. Name another file with -o.")
    text = document.report(db, format=format, **settings)
    if output == Path("-"):
        click.echo(text, nl=False)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    # Like the database, a page that holds the targets is for its owner alone.
    mode = 0o600 if format == "html" and not settings["redact"] else 0o666
    with open(output, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
        file.write(text.encode())
    click.echo(printable(str(output)))
