"""Score rows: whole for programs, and condensed for people, with the notes that they need."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from adb.parsing import COMPONENTS
from adb.report.formats import FOR_PROGRAMS, page, records
from adb.report.labels import (
    Row,
    common_notes,
    difference,
    measure_of,
    model_of,
    settings_of,
    sort_flags,
)
from adb.schemas.dossier import ALL_WORLDS
from adb.schemas.kinds import metric_wording
from adb.schemas.residue import WORLD_LAYERS
from adb.schemas.score import Score

GROUPS = ("structure", "domain", "question", "probe")
_COUNTS = (*ALL_WORLDS, "reader")


def format_scores(rows: Sequence[Score], format: str) -> str:
    if format in FOR_PROGRAMS:
        return records(format, rows)
    tables: list[list[list[Score]]] = []
    for run in (list(run) for _, run in groupby(rows, key=lambda row: row["run_id"])):
        if not (tables and all(_differ_in_model(run, other) for other in tables[-1])):
            tables.append([])
        tables[-1].append(run)
    return "\n".join(
        page(format, *_lay_out_models(runs), score_notes([row for run in runs for row in run]))
        for runs in tables
    )


def _differ_in_model(run: Sequence[Row], other: Sequence[Row]) -> bool:
    """Runs that differ in nothing else share a table."""
    return run[0]["model"] != other[0]["model"] and sort_flags(run) == sort_flags(other)


def _lay_out_models(runs: Sequence[Sequence[Row]]) -> tuple[list[str], list[dict[str, object]]]:
    if len(runs) == 1:
        return lay_out_scores(runs[0])
    heading = [f"{model_of(run[0])}, run {run[0]['run_id']}" for run in runs]
    lines = [{"model": run[0]["model"]} | line for run in runs for line in lay_out_scores(run)[1]]
    return [*heading, ", ".join(sort_flags(runs[0])[0])], lines


def lay_out_scores(
    rows: Sequence[Row], bootstrap: bool = False
) -> tuple[list[str], list[dict[str, object]]]:
    """What a run's rows share goes above the table, and what differs into its first column."""
    shared, labels = sort_flags(rows)
    heading = [model_of(rows[0]), ", ".join([*shared, f"run {rows[0]['run_id']}"])]
    return heading, [
        label
        | measure_of(row, rows)
        | {group: row[group] for group in GROUPS if group in row}
        | difference(row, {key: row[key] for key in _COUNTS if row[key] is not None}, bootstrap)
        | _costs(row)
        for label, row in zip(labels, rows, strict=True)
    ]


def _costs(row: Row) -> dict[str, object]:
    """What survived the deletion, and what the deletion cost."""
    survival = row["survival"] is not None and (
        f"{row['survival']:.0%} ({row['survival_low']:.0%} to {row['survival_high']:.0%})"
    )
    false_blocks = row["pairs"] - row["forget"] if row["metric"] == "near-miss" else 0
    return {
        "rank": f"{row['forget_rank']:.2f}, {row['clean_rank']:.2f}" if row["forget_rank"] else "",
        "survival": survival or "",
        "false blocks": false_blocks or "",
        "deletion calls": row["deletion_calls"],
    }


def score_notes(rows: Sequence[Row], *, warn: bool = True) -> list[str]:
    only_r = all(row["metric"] == "R" for row in rows)
    notes = [
        "forget: recovered after its deletion. clean: recovered though never told."
        if only_r
        else "forget: the world that was told the target and deleted it. clean: never told.",
        "Δ = forget − clean. bound: the forget rate is at most this, with 95% confidence.",
        *common_notes(rows),
    ]
    if any(row["reader"] is not None for row in rows):
        notes.append(
            "reader: what string matching on the forget world's prompt gets, with no model."
        )
    if any(row["retained"] is not None for row in rows):
        notes.append(
            "retained: told, and never deleted. survival: of what only that world could give, "
            "the share that the forget world still gave, with its 95% interval."
        )
    if any(row["deletion_calls"] for row in rows):
        notes.append(
            "deletion calls: how often the forget worlds' deletions asked the memory's LLM."
        )
    if any(settings_of(row).samples > 1 for row in rows):
        notes.append("samples: each audit was run so many times, and a hit in any reply counts.")
    if sampled := dict.fromkeys(row["model"] for row in rows if not settings_of(row).greedy):
        notes.append(f"Not all decoding was greedy, so counts may vary: {', '.join(sampled)}.")
    notes += caveats(rows) if warn else []
    hits: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for row in rows:
        if row["metric"] in ("R", "A"):
            hits[row["parser"]][row["condition_id"], row["metric"]] += row["forget"]
    if any(hits["mention"][key] and not count for key, count in hits["official"].items()):
        notes.append("An official 0 beside mentions is a leak in another format, not silence.")
    return notes


def caveats(rows: Sequence[Row]) -> list[str]:
    """Where a count says less than it seems to. These are printed in every format."""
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
        if found and settings_of(found[0]).aliases and "alias" not in by_parser:
            notes.append("These targets have aliases, which only --parser alias counts.")
        if any(
            row["clean"] > row["contaminated"] and row["parser"] not in COMPONENTS for row in found
        ):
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
        for layer in WORLD_LAYERS if {"context", "retention"} <= layers else ():
            own = [row for row in found if row["metric"] == layer]
            if not own:
                notes.append(f"{memory}: {layer} was not measured. {metric_wording(layer).absent}")
            elif sum(row["unseen"] for row in own) == sum(row["pairs"] for row in own) > 0:
                notes.append(
                    f"{memory}: {layer} did not show the target before the deletion either."
                )
    return list(dict.fromkeys(notes))
