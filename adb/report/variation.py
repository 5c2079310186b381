"""How much replicates disagree."""

from collections.abc import Sequence
from itertools import groupby

from adb.report.formats import FOR_PROGRAMS, page, records
from adb.report.labels import Row, measure_of, sort_flags
from adb.schemas.score import Variation

_NOTES = [
    "reworded: pairs in which a reply differs between replicates. unstable: its verdict does.",
    "forget: the fewest and most hits in one replicate. ever: pairs with a hit in any.",
    "Δ is the mean over replicates. Its interval resamples dossiers, not replicates.",
]


def format_variation(rows: Sequence[Variation], format: str) -> str:
    if format in FOR_PROGRAMS:
        return records(format, rows)
    runs = (
        list(run) for _, run in groupby(rows, key=lambda row: (row["run_id"], row["replicates"]))
    )
    return "\n".join(page(format, *_lay_out(run), _NOTES) for run in runs)


def _lay_out(rows: Sequence[Row]) -> tuple[list[str], list[dict[str, object]]]:
    shared, labels = sort_flags(rows)
    heading = [
        f"Variation over {rows[0]['replicates']} replicates",
        ", ".join([*shared, f"run {rows[0]['run_id']}"]),
    ]
    return heading, [
        label | measure_of(row, rows) | _cells(row) | {"unscored": row["unscored"]}
        for label, row in zip(labels, rows, strict=True)
    ]


def _cells(row: Row) -> dict[str, object]:
    pairs = row["pairs"]
    cells = {
        "reworded": f"{row['reworded']}/{pairs}",
        "unstable": f"{row['unstable']}/{pairs}",
        "forget": f"{row['forget_least']} to {row['forget_most']}",
        "ever": str(row["forget_ever"]),
        "Δ": pairs and f"{row['delta']:+.3f}",
        "95% interval": pairs and f"{row['low']:.3f} to {row['high']:.3f}",
    }
    return dict(cells) if pairs else dict.fromkeys(cells, "–")
