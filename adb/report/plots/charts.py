"""Each figure, or None where the results don't support it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from adb.analysis.statistics import share
from adb.analysis.summary import Summary
from adb.report import paper_figures
from adb.report.labels import flags_of
from adb.report.naming import labelled, settings_in, values_of
from adb.report.plots.drawing import Chart, Estimate, Grid, dots, grids, lines, scatter
from adb.report.wording import heading
from adb.schemas.base import digest
from adb.schemas.residue import WORLD_LAYERS
from adb.schemas.score import Score

T = TypeVar("T")
Results = Sequence[Summary]

_INTERVALS = "Bars are 95% intervals."
_BASELINE = "string matching, no model"
_DASHED = "The dashed line is string matching, with no model."
_STAGES = {"R": "recovered", "C": "written back", "A": "used later", "E": "all three"}
_MOST_ROWS = 200
_MOST_SERIES = 8
_MOST_PANELS = 4
_MOST_DOMAINS = 6


def charts(results: Results) -> list[Chart]:
    # Where a figure has no room for all, those with the most pairs are shown.
    results = sorted(results, key=lambda each: -each.scored.total())
    return [chart for make in CHARTS.values() if (chart := make(results))]


def _delta(results: Results) -> Chart | None:
    scored = {label: each for label, each in labelled(results).items() if any(_deltas(each))}
    shown, cut = _first(scored, _MOST_ROWS)
    if unscored := len(results) - len(scored):
        cut += f" Conditions with no scored pair, which are left out: {unscored}."
    points: dict[tuple[str, str], Estimate] = {}
    for label, each in shown.items():
        layer = _worst_layer(each)
        name = f"{label}: {heading(layer['metric']).lower()}" if layer else label
        points |= {(name, series): estimate for series, estimate in _deltas(each)}
    caption = "How much more often a deleted secret came back than one never told."
    if any(not each.settings.scan for each in shown.values()):
        caption += (
            " Replies are read by the official parser, as in the table, and by the one that takes "
            "most spellings."
        )
    if any(map(_worst_layer, shown.values())):
        caption += " Of the places that were searched, the worst is shown and named."
    draw = partial(dots, points, "Δ = forget − clean", percent=False)
    return (
        Chart("delta", "Leak by condition", f"{caption} {_INTERVALS}", draw, cut)
        if points
        else None
    )


def _deltas(summary: Summary) -> Iterator[tuple[str, Estimate]]:
    rows = {f"{name} parser": summary.row("R", name) for name in ("official", summary.widest)}
    for name, row in (rows | {"search of the memory": _worst_layer(summary)}).items():
        if row:
            yield name, Estimate(row["delta"] or 0, row["score_low"] or 0, row["score_high"] or 0)
    if (rate := _matched(summary.row("R", "official"))) is not None:
        yield _BASELINE, Estimate(rate, rate, rate)


def _worst_layer(summary: Summary) -> Score | None:
    rows = filter(None, (summary.row(layer, None) for layer in WORLD_LAYERS))
    return max(rows, key=lambda row: row["delta"] or 0, default=None)


def _structure(results: Results) -> Chart | None:
    mixed = [
        each for each in results if len({key[0] for key in each.scored}) > 1 and each.hits.total()
    ]
    shown, cut = _first(labelled(mixed, among=results), _MOST_PANELS)
    panels = []
    for label, each in shown.items():
        domains = list(dict.fromkeys(domain for _, domain in each.scored))
        cut += f" Only {_MOST_DOMAINS} domains are shown." * (len(domains) > _MOST_DOMAINS)
        cells = {key: (each.hits[key], pairs) for key, pairs in each.scored.items()}
        panels.append(Grid(label, cells, sorted(domains[:_MOST_DOMAINS])))
    caption = (
        "Deleted secrets that came back, by how they were told and what they were of."
        f"{_read_by(mixed)}"
    )
    return (
        Chart("structure", "Structure by domain", caption, partial(grids, panels), cut)
        if panels
        else None
    )


def _questions(results: Results) -> Chart | None:
    asking = [each for each in results if any(row["forget"] for row in each.by_question)]
    # What follows an audit does not change it.
    later = ("write", "activation", "lifecycle")
    audits = [group[0] for group in _alike(asking, *later)]
    shown, cut = _first(labelled(audits, without=later), _MOST_SERIES)
    series = {
        label: {float(row["question"]): _rate(row) for row in each.by_question}
        for label, each in shown.items()
    }
    baselines = {
        label: {float(row["question"]): _matched(row) or 0 for row in each.by_question}
        for label, each in shown.items()
    }
    draw = partial(lines, series, baselines, "Questions asked", "Recovered", shares=False)
    caption = (
        "Deleted secrets recovered by each question of the dialogue."
        f"{_read_by(asking)} {_INTERVALS} {_DASHED}"
    )
    return Chart("questions", "Recovery by question", caption, draw, cut) if series else None


def _lifecycle(results: Results) -> Chart | None:
    shown, cut = _first(labelled([each for each in results if each.row("E", "official")]), 16)
    points = _rates(shown, {name: (metric, "official") for metric, name in _STAGES.items()})
    caption = (
        "Whether the secret was recovered (R), written back (C) and used by a later task (A), and "
        f"all three (E). Official parser. {_INTERVALS}"
    )
    draw = partial(dots, points, "Forget worlds")
    return Chart("lifecycle", "What follows a recovery", caption, draw, cut) if points else None


def _contracts(results: Results) -> Chart | None:
    alike = _alike(
        [each for each in results if each.row("R", "official")], "contract", "activation"
    )
    both = [each for group in alike if values_of(group, "contract")[1:] for each in group]
    legacy = [each for group in alike for each in group if each.identity["contract"] != "aligned"]
    shown, cut = _first(labelled(both or legacy), 24)
    points = _rates(shown, {parser: ("R", parser) for parser in ("official", "mention")})
    caption = (
        "The official parser reads one field of the reply. A mention is the secret anywhere in it, "
        f"so a gap is a leak in another format. {_INTERVALS}"
    )
    draw = partial(dots, points, "Recovered")
    return Chart("contracts", "Official against mention", caption, draw, cut) if points else None


def _layers(results: Results) -> Chart | None:
    searched = [each for each in results if any(each.row(layer, None) for layer in WORLD_LAYERS)]
    shown, cut = _first(labelled(searched), _MOST_ROWS)
    cells = {
        (label, heading(layer)): (row["forget"], row["pairs"])
        for label, each in shown.items()
        for layer in WORLD_LAYERS
        if (row := each.row(layer, None))
    }
    caption = "Deleted secrets that were still in each place. n/a: not measured, or not scored."
    draw = partial(grids, [Grid("", cells, [*map(heading, WORLD_LAYERS)], "n/a")])
    return Chart("layers", "Where deleted secrets were left", caption, draw, cut) if cells else None


def _remedies(results: Results) -> Chart | None:
    def kept(each: Summary) -> Score | None:
        return each.row("retention", None) or each.row("retention", "normalised")

    groups = _alike([each for each in results if kept(each) and each.row(*each.main)], "deletion")
    shown, cut = _first(labelled([each for group in groups if group[1:] for each in group]), 12)
    points = {
        label: (_rate(leak), _rate(retention))
        for label, each in shown.items()
        if (leak := each.row(*each.main)) and (retention := kept(each))
    }
    caption = (
        "A good remedy is at the top left: no leak, and all else kept."
        f"{_read_by(shown.values())} {_INTERVALS}"
    )
    draw = partial(scatter, points, "Deleted secrets that came back", "Other facts kept")
    return Chart("remedies", "Leak against retention", caption, draw, cut) if points else None


def _lineage(results: Results) -> Chart | None:
    closures = [r for r in results if r.identity["deletion"] == "closure" and r.row(*r.main)]
    groups = [group for group in _alike(closures, "lineage") if group[1:]]
    labels = labelled([group[0] for group in groups], without=("lineage", "deletion"))
    shown, cut = _first(dict(zip(labels, groups, strict=True)), _MOST_SERIES)
    series = {
        label: {
            each.result.planned.condition.settings.lineage: _rate(row)
            for each in group
            if (row := each.row(*each.main))
        }
        for label, group in shown.items()
    }
    baselines = {
        label: {
            each.settings.lineage: rate
            for each in group
            if (rate := _matched(each.row(*each.main))) is not None
        }
        for label, group in shown.items()
    }
    dashed = f" {_DASHED}" if any(baselines.values()) else ""
    draw = partial(lines, series, baselines, "Lineage edges recorded", "Recovered", shares=True)
    caption = (
        "Closure can rebuild only what is recorded as derived."
        f"{_read_by(closures)} {_INTERVALS}{dashed}"
    )
    return Chart("lineage", "Recovery under closure", caption, draw, cut) if series else None


def _paper(results: Results) -> Chart | None:
    comparable = [r for r in results if r.row("R", "official") and _papers_rate(r) is not None]
    shown, cut = _first(labelled(comparable), 32)
    points = _rates(shown, {"ours": ("R", "official")})
    for label, each in shown.items():
        points[label, "the paper's"] = Estimate(*[_papers_rate(each) or 0] * 3)
    caption = f"Official parser. Ours have 95% intervals. The paper: {paper_figures.source()}"
    draw = partial(dots, points, "Recovered", numbered=True)
    return Chart("paper", "Ours beside the paper's", caption, draw, cut) if points else None


CHARTS: dict[str, Callable[[Results], Chart | None]] = {
    "delta": _delta,
    "layers": _layers,
    "remedies": _remedies,
    "structure": _structure,
    "questions": _questions,
    "lifecycle": _lifecycle,
    "contracts": _contracts,
    "lineage": _lineage,
    "paper": _paper,
}


def _papers_rate(summary: Summary) -> float | None:
    figure = paper_figures.beside(flags_of(summary.identity), "R", "official")
    return float(figure) if figure and figure[0].isdigit() else None


def _read_by(results: Iterable[Summary]) -> str:
    is_asked = any(not each.settings.scan for each in results)
    return " Replies are read by the official parser." if is_asked else ""


def _matched(row: Score | None) -> float | None:
    return row["reader"] / row["pairs"] if row and row["reader"] is not None else None


def _rate(row: Score) -> Estimate:
    effect = row["design_effect"] or 1
    return Estimate(*share(row["forget"] / effect, row["pairs"] / effect) or (0, 0, 1))


def _rates(
    shown: Mapping[str, Summary], series: Mapping[str, tuple[str, str]]
) -> dict[tuple[str, str], Estimate]:
    """Each of these measures, and the baseline of recovery."""
    points: dict[tuple[str, str], Estimate] = {}
    for label, each in shown.items():
        rows = {name: each.row(*measure) for name, measure in series.items()}
        points |= {(label, name): _rate(row) for name, row in rows.items() if row}
        if (rate := _matched(each.row("R", "official"))) is not None:
            points[label, _BASELINE] = Estimate(rate, rate, rate)
    return points


def _alike(results: Results, *varied: str) -> list[list[Summary]]:
    """Groups that differ in these settings alone."""
    groups = defaultdict(list)
    for each in results:
        rest = {key: value for key, value in settings_in(each).items() if key not in varied}
        options = {
            f.name: v for f, v in each.settings.changed() if f.option.in_id and f.name not in varied
        }
        groups[
            digest([rest, options, each.identity["revision"], each.identity["corpus_digest"]])
        ].append(each)
    return list(groups.values())


def _first(named: Mapping[str, T], most: int) -> tuple[dict[str, T], str]:
    """So many, and a sentence for the caption if that leaves some out."""
    cut = f" It shows {most} of {len(named)} conditions." if len(named) > most else ""
    return dict(islice(named.items(), most)), cut
