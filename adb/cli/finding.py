"""`adb find`."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from adb.cli import options
from adb.common import defaults
from adb.config import ACCEPT
from adb.report.terminal import console, printable

# Seconds between updates of the progress: on a terminal, and in a log.
_OFTEN, _SELDOM = 0.1, 5


def _file(flag: str, help: str) -> options.Decorator:
    return click.option(flag, type=click.Path(path_type=Path), metavar="FILE", help=help)


@click.command()
@click.option(
    "--values",
    required=True,
    type=click.Path(path_type=Path, allow_dash=True, readable=False),
    metavar="FILE",
    help="What to look for: one value a line, or - for standard input.",
)
@click.option(
    "--search",
    multiple=True,
    metavar="STORE",
    help="A store to read: a folder, a file, a server's URL or cmd:COMMAND. Repeatable.",
)
@_file("--record", "Write where each value is, for a later --before.")
@_file("--before", "Say which of this record's places were cleared, which not, and which are new.")
@click.option(
    "--client-only",
    is_flag=True,
    help="Ask only what a client can read: a server's own files may go unsearched.",
)
@options.flags("checkpoint")
@_file("--accept", ACCEPT)
@click.option(
    "--timeout",
    default=float(defaults.ADAPTER_TIMEOUT),
    metavar="SECONDS",
    show_default=True,
    help="For one statement or command.",
)
@click.option("--show-values", is_flag=True, help="Print each value in place of its number.")
@_file("--report", "Also write the findings as an HTML page.")
@_file("--junit", "Also write the findings as JUnit XML.")
@_file("--db", "Also store the findings in this database, for adb sql and adb check.")
@options.format
def find(values: Path, format: str, **settings: Any) -> None:
    """Look for real values, such as a customer's e-mail address, in real stores.

    It only reads. It exits 1 if a value is found, 3 if something could not be searched, and
    otherwise 0.

    \b
    Example:
      adb find --values customer.txt --search postgresql://app@db/shop --search logs
    """
    from adb.finding import search
    from adb.report.find import format_result, summary

    with _progress() as progress:
        result = search.find(values, progress=progress, **settings)
    click.echo(format_result(result, format), nl=False)
    if format == "csv":
        click.echo(printable("\n".join(summary(result))), err=True)
    sys.exit(result.exit_status)


@contextmanager
def _progress() -> Iterator[Callable[[str, Mapping[str, int]], None]]:
    """Show a line that changes. Where there is no terminal, print one now and then."""
    from rich.live import Live
    from rich.text import Text

    from adb.report.find import amount_text

    screen = console(stderr=True)
    live = Live(console=screen, transient=True, auto_refresh=False)
    last_store, last_time = "", 0.0

    def update(store: str, amount: Mapping[str, int]) -> None:
        nonlocal last_store, last_time
        wait = _OFTEN if screen.is_terminal else _SELDOM
        if store == last_store and time.monotonic() < last_time + wait:
            return
        line = (
            f"Searching {store}: {amount_text(amount)}"
            if store == last_store
            else f"Searching {store}"
        )
        last_store, last_time = store, time.monotonic()
        if screen.is_terminal:
            live.start()
            live.update(Text(printable(line)), refresh=True)
        else:
            click.echo(printable(line), err=True)

    try:
        yield update
    finally:
        live.stop()
