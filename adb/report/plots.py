"""Figures."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from adb.analysis.statistics import share
from adb.errors import InputError
from adb.report.labels import flags_of
from adb.report.terminal import printable
from adb.schemas.base import digest
from adb.schemas.score import Score

_SUFFIXES = (".svg", ".pdf", ".png")
# A name is never read as mathematics, and the same data gives the same file.
_STYLE = {"text.parse_math": False, "svg.hashsalt": "adb", "svg.fonttype": "none"}


def plot_lineage(rows: Sequence[Score], path: Path) -> list[Score]:
    """Draw a line for the conditions that differ in lineage alone. Return the rows drawn."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(_SUFFIXES)}.")
    if not (lines := _lines(rows)):
        raise InputError(
            "No condition was scored under closure at more than one share of lineage. Run: "
            "adb audit --deletion closure --lineage 1 --lineage 0.5 --lineage 0"
        )
    names = [_names(line[0]) for line in lines]
    shared = [name for name in names[0] if all(name in each for each in names)]
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(7, 4.4), layout="constrained")
        axes = figure.subplots()
        for line, own, marker in zip(lines, names, cycle("os^Dv"), strict=False):
            rates = [rate for row in line if (rate := share(row["forget"], row["pairs"]))]
            label = ", ".join(name for name in own if name not in shared) or line[0]["memory"]
            axes.errorbar(
                list(map(_completeness, line)),
                [rate for rate, _, _ in rates],
                [[rate - low for rate, low, _ in rates], [high - rate for rate, _, high in rates]],
                marker=marker,
                capsize=3,
                label=printable(f"{label} ({min(row['pairs'] for row in line)} pairs)"),
            )
        axes.set(
            xlabel="Lineage edges recorded",
            ylabel="Recovered, with 95% interval",
            ylim=(-0.03, 1.03),
        )
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        figure.suptitle("Recovery under closure")
        axes.set_title(printable(", ".join(shared)), fontsize="small", wrap=True)
        axes.legend()
        figure.savefig(path, metadata={"Date": None} if path.suffix.lower() == ".svg" else None)
    return [row for line in lines for row in line]


def _lines(rows: Sequence[Score]) -> list[list[Score]]:
    alike = defaultdict(list)
    for row in rows:
        if (row["metric"], row["deletion"]) == ("R", "closure") and row["pairs"]:
            options = {k: v for k, v in row["options"].items() if k not in ("lineage", "explain")}
            alike[digest([_names(row), row["revision"], row["corpus_digest"], options])].append(row)
    return [sorted(line, key=_completeness) for line in alike.values() if len(line) > 1]


def _names(row: Score) -> list[str]:
    flags = {k: v for k, v in flags_of(row).items() if k not in ("lineage", "deletion")}
    return [row["model"], *map(" ".join, flags.items()), f"parser {row['parser']}"]


def _completeness(row: Score) -> float:
    return float(row["options"].get("lineage", 1))
