from pathlib import Path

import click

from adb.cli import options


@click.command()
@click.argument("dossier_id", metavar="ID")
@options.db
@options.run
def show(dossier_id: str, db: Path, run: str | None) -> None:
    """Show one dossier's two worlds, side by side.

    \b
    Example:
      adb show iid-0000
    """
    from adb.analysis.evidence import gather
    from adb.report.worlds import format_worlds

    click.echo("\n".join(map(format_worlds, gather(db, dossier_id, run))), nl=False)
