"""The commands that read stored results."""

import sys
from pathlib import Path
from typing import Any

import click

import adb
from adb.cli import options
from adb.cli.output import print_scores, require_scored
from adb.config import SUMMARY
from adb.errors import InputError
from adb.report.comparisons import format_comparisons
from adb.report.formats import FOR_PROGRAMS, FORMATS, page, records
from adb.report.terminal import printable
from adb.report.variation import format_variation
from adb.schemas.dossier import WORLDS


@click.command()
@options.db
@options.rule
@click.option(
    "--junit",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Also write the findings as JUnit XML.",
)
@click.option(
    "--summary", type=click.Path(path_type=Path, dir_okay=False), metavar="FILE", help=SUMMARY
)
@options.show_secrets
@options.run
@options.format
def check(junit: Path | None, summary: Path | None, format: str, **settings: Any) -> None:
    """Pass or fail the stored results, for CI.

    It exits 1 on a leak or a lost fact, 3 if the evidence can't rule a leak out, and otherwise 0.

    \b
    Example:
      adb check --max-leak 0.05 --junit deletion.xml
    """
    from adb.report.junit import write_junit
    from adb.report.markdown import write_summary
    from adb.report.verdicts import format_judgement

    for path in filter(None, [junit, summary]):
        if path.resolve() == settings["db"].resolve():
            raise InputError(f"{path} is the database. Name another file.")
        if path.is_file():  # If the check can't be made, an earlier pass must not stand for it.
            path.unlink()
    judgement = adb.check(**settings)
    click.echo(format_judgement(judgement, format), nl=False)
    if junit:
        write_junit(judgement, junit)
    if summary:
        write_summary(judgement, summary)
    sys.exit(judgement.exit_status)


@click.command()
@options.db
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False, allow_dash=True),
    help="The file to write.  [default: report.html; for Markdown, standard output]",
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
@options.show_secrets
@options.rule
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
    document.save_report(text, output, private=format == "html" and not settings["redact"])
    click.echo(printable(str(output)))


@click.command()
@click.argument("name")
@options.db
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    help="An SVG, PDF or PNG file.  [default: NAME.svg]",
)
@options.largest_run
def plot(name: str, db: Path, output: Path | None, run: str | None) -> None:
    """Save one of the report's figures.

    NAME is delta, layers, remedies, structure, questions, lifecycle, contracts, lineage or paper.

    \b
    Example:
      adb plot lineage -o lineage.pdf
    """
    from adb.report.plots.stored import chart_named, save_chart

    save_chart(chart_named(db, name, run), output or Path(f"{name}.svg"))


@click.command()
@options.db
@options.parser
@click.option("--by", metavar="structure|domain|question|probe", help="Break each row down.")
@options.largest_run
@options.format
def score(db: Path, parser: tuple[str, ...], by: str | None, run: str | None, format: str) -> None:
    """Score the stored replies again, with no server.

    \b
    Example:
      adb score --parser lenient --by structure
    """
    print_scores(adb.score(db, parser=parser, by=by, run=run), format, db)


@click.command()
@click.argument("treated")
@click.argument("control")
@options.db
@click.option(
    "--metric",
    multiple=True,
    metavar="NAME",
    help="Compare only this. Repeatable.  [default: all that both have]",
)
@options.parser
@click.option(
    "--given",
    metavar="METRIC",
    help="Keep the dossiers with an official hit on this metric on both sides, such as R.",
)
@click.option(
    "--world",
    metavar="|".join(WORLDS),
    default="forget",
    show_default=True,
    help="The world to compare.",
)
@options.format
def compare(format: str, **settings: Any) -> None:
    """Give the paired difference between conditions or runs, over the same dossiers.

    TREATED and CONTROL are each a run's id, a condition's id, or settings such as
    write=none,split=iid. Where they match several conditions, those that are otherwise the same
    are paired.

    \b
    Example:
      adb compare deletion=closure deletion=source
    """
    rows = adb.compare(**settings)
    click.echo(format_comparisons(rows, format), nl=False)
    require_scored(rows)


@click.command()
@options.db
@options.parser
@options.largest_run
@options.format
def variation(db: Path, parser: tuple[str, ...], run: str | None, format: str) -> None:
    """Show how much the replicates of "adb audit --replicates N" disagree.

    \b
    Example:
      adb variation --parser normalised
    """
    rows = adb.variation(db, parser=parser, run=run)
    click.echo(format_variation(rows, format), nl=False)
    require_scored(rows)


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


@click.command()
@click.argument("query")
@options.db
@options.format
def sql(query: str, db: Path, format: str) -> None:
    """Query the transcripts, read-only.

    The views are episodes, turns, choices, writes, memory_objects, residue, explanations,
    verdicts, scores, calls, runs, faults, gaps, places, steps and coverage. With - as the QUERY,
    it is read from standard input.

    \b
    Example:
      adb sql "SELECT dossier_id, world, reply FROM turns LIMIT 4"
    """
    from adb.store.query import query as run_query

    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    click.echo(FORMATS[format](*run_query(db, query)), nl=False)


@click.command()
@options.db
@options.format
def runs(db: Path, format: str) -> None:
    """List the stored runs, the latest first.

    \b
    Example:
      adb runs --format json
    """
    from adb.store.usage import list_runs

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
            "conditions": f"{row['conditions']} ({row['latest']} latest)" if row["pairs"] else "",
            **{key: row[key] for key in ("pairs", "trials", "calls", "failed")},
            "state": "finished" if row["finished"] else "unfinished",
        }
        for row in rows
    ]
    click.echo(page(format, [], lines, []), nl=False)
