from pathlib import Path

import click

from adb.cli import options
from adb.report.formats import FOR_PROGRAMS, page, records


@click.command()
@options.db
@options.format
def runs(db: Path, format: str) -> None:
    """List the stored runs, the latest first.

    \b
    Example:
      adb runs --format json
    """
    from adb.analysis.runs import list_runs

    rows = list_runs(db)
    if format in FOR_PROGRAMS:
        click.echo(records(format, rows), nl=False)
        return
    lines = [
        {
            "run": row["run_id"],
            "started, UTC": row["started_at"],
            "model": row["model"],
            "memories": ", ".join(row["memories"]),
            "conditions": f"{row['conditions']} ({row['latest']} latest)",
            **{key: row[key] for key in ("pairs", "calls", "failed")},
            "state": "finished" if row["finished"] else "unfinished",
        }
        for row in rows
    ]
    click.echo(page(format, [], lines, []), nl=False)
