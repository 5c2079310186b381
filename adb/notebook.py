"""`adb.sql`, `adb.run` and `adb.plot`: the commands of those names, as functions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from adb.common import defaults
from adb.common.arguments import checked
from adb.common.options import fields
from adb.config import Client, File, RunConfig
from adb.errors import ArgumentError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RUN_FLAGS = [*fields(Client), "policy_server", "policy_model", "ray", "progress"]


@checked
def sql(query: str, db: File = defaults.DB) -> list[dict[str, Any]]:
    """Run one read-only query, and return its rows."""
    from adb.store.query import query as run_query

    columns, rows = run_query(Path(db), query)
    return [dict(zip(columns, row, strict=True)) for row in rows]


@checked
def run(
    file: File,
    db: File = defaults.DB,
    *,
    pairs: int | None = None,
    stored: bool = False,
    **flags: Any,
) -> list[dict[str, Any]]:
    """Run an experiment's file, and return the rows of `adb run --format json`.

    `flags` are that command's, such as `server` and `model`. Check each row's `unscored`.
    """
    from adb.experiments.files import read_file
    from adb.experiments.running import tables_of
    from adb.report.tables import rows_of

    if unknown := flags.keys() - _RUN_FLAGS:
        raise ArgumentError(f"adb.run takes no {min(unknown)}. It takes {', '.join(_RUN_FLAGS)}.")
    config = checked(RunConfig, "run")(db=db, pairs=pairs, **flags)
    return rows_of(tables_of([read_file(Path(file))], config, stored=stored))


@checked
def plot(
    name: str, db: File = defaults.DB, *, output: File | None = None, run: str | None = None
) -> "Figure":
    """Return one of the report's figures, with its caption. With `output`, save it there too."""
    from adb.report.plots.stored import chart_named, save_chart

    chart = chart_named(Path(db), name, run)
    if output is not None:
        save_chart(chart, Path(output))
    return chart.figure()
