"""The four kinds of figure. Series differ in their marker too, and cells show their counts."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from adb.report.terminal import printable

# Narrow enough to be read on a phone.
_WIDTH = 5.2
# Okabe and Ito's, which stay apart under colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MARKERS = "osD^vPX*"
# A name is never read as mathematics, and the same data gives the same file.
_STYLE: Any = {
    "text.parse_math": False,
    "svg.hashsalt": "adb",
    "svg.fonttype": "none",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Grid(NamedTuple):
    title: str
    # Hits and pairs, by row and column.
    cells: Mapping[tuple[str, str], tuple[int, int]]
    columns: Sequence[str]
    missing: str = "–"


class Chart(NamedTuple):
    name: str
    title: str
    about: str
    draw: Callable[[], Figure]
    # Sentences on what it has no room for.
    left_out: str = ""

    @property
    def caption(self) -> str:
        return self.about + self.left_out

    def figure(self) -> Figure:
        """Draw it to stand alone, under its title and its caption."""
        with matplotlib.rc_context(_STYLE):
            figure, lines = self.draw(), textwrap.wrap(self.caption, 78)
            figure.set_figheight(figure.get_figheight() + 0.15 * (len(lines) + 1))
            figure.suptitle("\n".join([self.title, *lines]), x=0.02, ha="left", size=8.5)
        return figure

    def render(self, format: str, *, titled: bool = False) -> bytes:
        output = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Of a user's name that the font lacks.
            figure = self.figure() if titled else self.draw()
            undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
            figure.savefig(output, format=format, dpi=150, metadata=undated.get(format))
        return output.getvalue()


def dots(
    points: Mapping[tuple[str, str], Estimate],
    axis: str,
    *,
    percent: bool = True,
    numbered: bool = False,
) -> Figure:
    """An estimate for each label and series."""
    labels, series = (list(dict.fromkeys(key[n] for key in points)) for n in (0, 1))
    figure, axes = _figure(
        1.1
        + 0.2 * (len(series) // 3)
        + len(labels) * max(0.3 + 0.1 * (max(map(len, labels)) // 26), 0.12 * len(series) + 0.12)
    )
    for number, (name, style) in enumerate(zip(series, _styles(), strict=False)):
        own = {labels.index(label): each for (label, of), each in points.items() if of == name}
        shift = (number - (len(series) - 1) / 2) * 0.75 / len(series)
        values = list(own.values())
        places = [place + shift for place in own]
        axes.errorbar(
            [v.value for v in values],
            places,
            xerr=_errors(values),
            ls="",
            label=_text(name),
            **style,
        )
        for place, each in zip(places, values, strict=True) if numbered else ():
            where = axes.get_yaxis_transform()
            axes.text(
                1.01,
                place,
                f"{each.value:.1%}",
                transform=where,
                va="center",
                color=style["color"],
                size=8,
            )
    axes.set_yticks(range(len(labels)), [_text(label, 28) for label in labels])
    least = min(0, *(each.low for each in points.values()))
    axes.set(xlabel=axis, xlim=(least - 0.03, 1.03), ylim=(len(labels) - 0.5, -0.5))
    for place in range(0, len(labels), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#f0f0f0", zorder=0)
    axes.tick_params(axis="x", labeltop=len(labels) > 12)
    if percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    if len(series) > 1:
        above: Any = {"bbox_to_anchor": (1, 1), "borderaxespad": 0.3 + 1.6 * (len(labels) > 12)}
        axes.legend(loc="lower right", ncols=2, columnspacing=1, frameon=False, **above)
    return figure


def lines(
    series: Mapping[str, Mapping[float, Estimate]],
    baselines: Mapping[str, Mapping[float, float]],
    x: str,
    y: str,
    *,
    shares: bool,
) -> Figure:
    """A panel for each series, since those with the same values would hide each other."""
    columns = min(2, len(series))
    rows = -(-len(series) // columns)
    figure = Figure(figsize=(_WIDTH, 1.2 + 1.45 * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).flat)
    for axes, (name, points) in zip(panels, series.items(), strict=False):
        places = sorted(points)
        values = [points[place] for place in places]
        axes.errorbar(places, [v.value for v in values], _errors(values), **next(_styles()))
        if baseline := sorted(baselines[name].items()):
            axes.plot(*zip(*baseline, strict=True), color="#555555", ls="--", linewidth=1, zorder=3)
        axes.set_title(_text(name, 64 // columns), fontsize="medium")
        axes.tick_params(labelbottom=True)
    for axes in panels[len(series) :]:
        axes.remove()
    if shares:
        panels[0].xaxis.set_major_formatter(PercentFormatter(1))
    else:
        panels[0].xaxis.set_major_locator(MaxNLocator(5, integer=True))
    panels[0].set_ylim(-0.08, 1.08)
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.supxlabel(x, fontsize="medium")
    figure.supylabel(y, fontsize="medium")
    return figure


def scatter(points: Mapping[str, tuple[Estimate, Estimate]], x: str, y: str) -> Figure:
    figure, axes = _figure(3.4 + 0.22 * len(points))
    for number, ((name, (across, up)), style) in enumerate(
        zip(points.items(), _styles(), strict=False)
    ):
        # Hollow and of different sizes, so that points in one place all show.
        style |= {
            "markerfacecolor": "none",
            "markersize": 7 + 2.5 * (number % 5),
            "elinewidth": 0.6,
        }
        axes.errorbar(
            across.value,
            up.value,
            _errors([up]),
            _errors([across]),
            ls="",
            label=_text(name, 60),
            **style,
        )
    axes.set(xlabel=x, ylabel=y, xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", frameon=False)
    return figure


def grids(panels: Sequence[Grid]) -> Figure:
    rows = [list(dict.fromkeys(row for row, _ in panel.cells)) for panel in panels]
    heights = [0.75 + 0.42 * len(each) for each in rows]
    figure = Figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
    stacked = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, panel, names in zip(stacked, panels, rows, strict=True):
        counts = [[panel.cells.get((row, column)) for column in panel.columns] for row in names]
        rates = [[each[0] / each[1] if each else float("nan") for each in row] for row in counts]
        # Pale, so that the counts also stand out when a dark page inverts the figure.
        axes.pcolormesh(rates, cmap="Oranges", vmin=-0.05, vmax=4, edgecolors="white", linewidth=2)
        for y, row in enumerate(counts):
            for x, each in enumerate(row):
                said = f"{each[0]}/{each[1]}" if each else panel.missing
                axes.text(x + 0.5, y + 0.5, said, ha="center", va="center")
        axes.set_xticks(
            [n + 0.5 for n in range(len(panel.columns))], [_text(c, 12) for c in panel.columns]
        )
        axes.set_yticks([n + 0.5 for n in range(len(names))], [_text(name, 24) for name in names])
        axes.invert_yaxis()
        axes.set_title(_text(panel.title, 44), fontsize="medium")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return figure


def _figure(height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    return figure, figure.subplots()


def _styles() -> Iterator[dict[str, Any]]:
    for colour, marker in zip(cycle(_COLOURS), cycle(_MARKERS)):
        yield {"color": colour, "marker": marker, "capsize": 2, "linewidth": 1.2}


def _errors(values: Sequence[Estimate]) -> list[list[float]]:
    return [[max(0, v.value - v.low) for v in values], [max(0, v.high - v.value) for v in values]]


def _text(text: str, width: int = 30) -> str:
    """At most three lines. A legend drops a label that starts with an underscore."""
    shown = printable(text).replace("\uffff", "").replace("\ufffe", "")
    return textwrap.fill(shown, width, max_lines=3, placeholder="…").replace(
        "_", " _", shown[:1] == "_"
    )
