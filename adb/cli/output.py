"""Results go to standard output; progress, notices and errors to standard error."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import NoReturn

import click
from rich import progress

from adb.errors import INCOMPLETE
from adb.parsing import PARSERS, parser_named
from adb.report.formats import FOR_PROGRAMS
from adb.report.labels import settings_of
from adb.report.scores import caveats, format_scores
from adb.report.terminal import console, printable
from adb.report.variation import format_variation
from adb.schemas.score import Comparison, Score, Variation


def fail(message: str, status: int) -> NoReturn:
    click.echo(f"Error: {printable(message)}", err=True)
    sys.exit(status)


def print_scores(
    rows: Sequence[Score],
    format: str,
    db: Path,
    *,
    verdicts: bool = False,
    show_secrets: bool = False,
) -> None:
    """Print the rows and any explanations, and exit 3 if they leave any pair out."""
    click.echo(format_scores(rows, format), nl=False)
    _print_causes(rows, format, db, show_secrets)
    _print_variation(rows, format, db)
    if format in FOR_PROGRAMS:
        for note in caveats(rows):
            click.echo(printable(note), err=True)
    elif verdicts:
        _print_verdicts(rows, db)
    require_scored(rows)
    if any(row["contaminated"] and settings_of(row).adapter for row in rows):
        fail(
            "Some clean worlds had a code that they were never told, so the worlds are not kept "
            'apart. The "residue" and "turns" views show where.',
            INCOMPLETE,
        )


def _print_verdicts(rows: Sequence[Score], db: Path) -> None:
    from adb.analysis.checking import judge_runs
    from adb.report.verdicts import headlines

    parsers = {row["parser"] for row in rows if row["parser"]}.difference(PARSERS)
    extra = {name: parser_named(name) for name in parsers}
    judgement = judge_runs(db, {row["run_id"] for row in rows}, extra, brief=True)
    click.echo(printable("\n".join(["", *headlines(judgement)])), err=True)


def _print_causes(rows: Sequence[Score], format: str, db: Path, show_secrets: bool) -> None:
    """Beside a format for programs, they go to standard error."""
    from adb.analysis.evidence import explained
    from adb.report.causes import format_causes

    wanted = {(row["run_id"], row["condition_id"]) for row in rows if settings_of(row).explain}
    if found := explained(db, wanted, show_secrets=show_secrets):
        aside = format in FOR_PROGRAMS
        click.echo("\n" + format_causes(found, "table" if aside else format), nl=False, err=aside)


def _print_variation(rows: Sequence[Score], format: str, db: Path) -> None:
    parsers = {row["parser"]: parser_named(row["parser"]) for row in rows if row["parser"]}
    aside = format in FOR_PROGRAMS
    for run in dict.fromkeys(row["run_id"] for row in rows if settings_of(row).replicate > 1):
        from adb.analysis.replicates import variation_of  # It imports numpy.

        found = variation_of(db, parsers, run)
        click.echo(
            "\n" + format_variation(found, "table" if aside else format), nl=False, err=aside
        )


def require_scored(rows: Iterable[Score | Comparison | Variation]) -> None:
    if any(row["unscored"] for row in rows):
        fail(
            "Some pairs are unscored, so this can't show that nothing leaks. The same command "
            'asks for what is missing, and "adb check" gives the causes.',
            INCOMPLETE,
        )


class _Notices(logging.Handler):
    """Each is shown once, however many conditions it is true of."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        if (notice := prefix + printable(record.getMessage())) not in self._shown:
            self._shown.add(notice)
            # Not click.echo: a progress bar replaces sys.stderr to keep lines above itself.
            print(notice, file=sys.stderr, flush=True)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("adb"), _Notices()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def progress_bar(unit: str = "Episodes") -> Iterator[Callable[[int, int], None]]:
    """A bar from the first update on. Where there is no terminal, a line for each tenth."""
    screen = console(stderr=True)
    bar = progress.Progress(
        unit,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=screen,
        disable=not screen.is_terminal,
    )

    def update(done: int, total: int) -> None:
        if not bar.disable:
            if not bar.task_ids:
                bar.start()
                bar.add_task("", total=total)
            bar.update(bar.task_ids[0], completed=done, total=total)
        elif done and 10 * done // total > 10 * (done - 1) // total:
            click.echo(f"{unit} {done}/{total}", err=True)

    with redirect_stdout(sys.stderr):  # Ray prints its notices there, among the results.
        try:
            yield update
        finally:
            bar.stop()
