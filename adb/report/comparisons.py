"""Comparison rows: whole for programs, and condensed for people."""

from collections.abc import Sequence

from adb.report.formats import FOR_PROGRAMS, page, records
from adb.report.labels import (
    Row,
    common_notes,
    difference,
    flags_of,
    measure_of,
    model_of,
    sort_flags,
)
from adb.schemas.score import Comparison


def format_comparisons(rows: Sequence[Comparison], format: str) -> str:
    if format in FOR_PROGRAMS:
        return records(format, rows)
    return page(format, *lay_out_comparisons(rows), comparison_notes(rows))


def lay_out_comparisons(
    rows: Sequence[Row], bootstrap: bool = False
) -> tuple[list[str], list[dict[str, object]]]:
    first = rows[0]
    shared, labels = sort_flags([row["treated"] for row in rows])
    among = f", where {first['given']} = 1 on both sides" if first["given"] else ""
    heading = [
        "; ".join(dict.fromkeys(model_of(row["treated"]) for row in rows)),
        f"treated: {', '.join(shared)}; in the {first['world']} world{among}",
    ]
    return heading, [
        label
        | {"against": _what_differs(row["treated"], row["control"])}
        | measure_of(row, rows)
        | difference(row, {side: row[f"{side}_hits"] for side in ("treated", "control")}, bootstrap)
        for label, row in zip(labels, rows, strict=True)
    ]


def _what_differs(treated: Row, control: Row) -> str:
    same = flags_of(treated).items()
    phrases = [" ".join(item) for item in flags_of(control).items() if item not in same]
    if model_of(treated) != model_of(control):
        phrases.append(model_of(control))
    return ", ".join(phrases) or f"{control['condition_id']} of run {control['run_id']}"


def comparison_notes(rows: Sequence[Row]) -> list[str]:
    first = "Δ = treated − control. bound: the treated rate is at most this, with 95% confidence."
    return [first, *common_notes(rows)]
