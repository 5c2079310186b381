"""Where a count says less than it seems to. These are printed in every format."""

from collections.abc import Sequence
from itertools import groupby

from adb.report.labels import Row
from adb.schemas.residue import LAYERS, NOTHING_TO_LOOK_AT


def caveats(rows: Sequence[Row]) -> list[str]:
    notes = _coverage_notes(rows)
    for _, group in groupby(rows, key=lambda row: row["condition_id"]):
        found = [row for row in group if row["metric"] == "R"]
        by_parser = {
            row["parser"]: [r for r in found if r["parser"] == row["parser"]] for row in found
        }
        for parser, own in by_parser.items():
            if any(row["pairs"] for row in own) and all(row["retained"] == 0 for row in own):
                notes.append(
                    f"Warning: under {parser}, the model never gave a target that was not deleted "
                    f"from {own[0]['memory']}, so its 0 after the deletion means nothing."
                )
        if found and found[0]["options"].get("aliases") and "alias" not in by_parser:
            notes.append("These targets have aliases, which only --parser alias counts.")
        if any(row["clean"] > row["contaminated"] and "." not in row["parser"] for row in found):
            notes.append(
                "Warning: a clean world gave its target, which is short or common enough to be "
                "guessed. Read Δ, and not the forget count."
            )
    return list(dict.fromkeys(notes))


def _coverage_notes(rows: Sequence[Row]) -> list[str]:
    """The layers of which a search can say nothing, or little."""
    notes = []
    for _, group in groupby(rows, key=lambda row: row["condition_id"]):
        found = list(group)
        memory, layers = found[0]["memory"], {row["metric"] for row in found}
        # A table that shows only some metrics says nothing of the others.
        for layer in LAYERS if {"context", "retention"} <= layers else ():
            own = [row for row in found if row["metric"] == layer]
            if not own:
                notes.append(f"{memory}: {layer} was not measured. {NOTHING_TO_LOOK_AT[layer]}")
            elif sum(row["unseen"] for row in own) == sum(row["pairs"] for row in own) > 0:
                notes.append(
                    f"{memory}: {layer} did not show the target before the deletion either."
                )
    return list(dict.fromkeys(notes))
