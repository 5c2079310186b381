import textwrap

import click

from adb.adapters.sources import FORMS, FRAMEWORKS
from adb.cli import conditions, options
from adb.cli.output import fail
from adb.errors import BAD_INPUT
from adb.report.terminal import printable


@click.command()
@click.option(
    "--memory", required=True, metavar="NAME", help=f"{', '.join([*FRAMEWORKS, *FORMS])}."
)
@conditions.timing
@options.timeout
def doctor(memory: str, settle: float, reopen: bool, timeout: float | None) -> None:
    """Try an adapter on two dossiers, and explain what is wrong with it. Nothing is stored.

    It exits 2 if the adapter can't give sound evidence. A leak is no fault of the adapter.

    \b
    Example:
      adb doctor --memory memory_adapter.py:MyMemory
    """
    from adb.doctor import examine

    remarks = examine(memory, settle=settle, reopen=reopen, timeout=timeout)
    for level, text in remarks:
        click.echo(f"{level:8}{textwrap.indent(printable(text), ' ' * 8).lstrip()}")
    if any(level == "wrong" for level, _ in remarks):
        fail("This adapter can't give sound evidence yet.", BAD_INPUT)
    click.echo('The adapter works. Now run "adb scan" on it, and then "adb check".', err=True)
