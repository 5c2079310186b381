"""`adb plot`: one figure of what a database holds."""

import logging
from pathlib import Path

from adb.analysis.checking import rule_for
from adb.analysis.summary import summarise
from adb.errors import InputError, check_name
from adb.report.plots.charts import CHARTS, charts
from adb.report.plots.drawing import Chart
from adb.store.reader import open_reader

log = logging.getLogger(__name__)


def chart_named(db: Path, name: str, run: str | None) -> Chart:
    check_name("figure", name, CHARTS)
    with open_reader(db) as reader:
        results = reader.largest(run)
        summaries = [summarise(reader, each, rule_for(each.run, {}), {}) for each in results]
    drawn = {chart.name: chart for chart in charts(summaries)}
    if name not in drawn:
        names = ", ".join(drawn) or "none"
        raise InputError(f"These results don't support the figure {name}. They support: {names}.")
    if left_out := drawn[name].left_out:
        log.warning("%s Choose with --run.", left_out.strip())
    return drawn[name]


def save_chart(chart: Chart, path: Path) -> None:
    if (suffix := path.suffix.lower().removeprefix(".")) not in ("svg", "pdf", "png"):
        raise InputError(f"{path} must end in .svg, .pdf or .png.")
    try:
        path.write_bytes(chart.render(suffix, titled=True))
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Can't write {path}: {error.strerror}.") from None
