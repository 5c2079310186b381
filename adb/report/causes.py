"""What `--explain` found, for people."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from adb.analysis.evidence import Explained
from adb.report.formats import page, prose
from adb.report.labels import sort_flags
from adb.schemas.explanation import Cause, Explanation


def format_causes(results: Sequence[Explained], format: str) -> str:
    """A line for each kind of cause, with one example."""
    lines: list[dict[str, object]] = []
    for label, (_, explanations) in zip(
        sort_flags([r.condition for r in results])[1], results, strict=True
    ):
        alike = defaultdict(list)
        for dossier_id, explanation in explanations.items():
            alike[_kind_of(explanation)].append(dossier_id)
        for kind, ids in sorted(alike.items(), key=lambda item: -len(item[1])):
            removed = (_path(cause) for cause in explanations[ids[0]].causes if cause.remove)
            example = ": ".join(filter(None, [ids[0], "; ".join(removed)]))
            lines.append(
                {**label, "leaks": len(ids), "stopped by removing": kind, "example": example}
            )
    if not lines:
        return prose(format, ["No forget world leaked, so there is nothing to explain."])
    note = '← is recorded lineage, back to a deleted record. "adb show ID" has the objects.'
    return page(format, ["The cause of each leak"], lines, [note])


def describe(explanation: Explanation) -> str:
    if explanation.outcome != "found":
        return " ".join(filter(None, [f"{_kind_of(explanation)}.", explanation.error]))
    return "\n".join(
        [
            *(f"remove {_path(each)}:\n{each.text}" for each in explanation.causes if each.remove),
            *(f"enough to leak: {' + '.join(ids)}" for ids in explanation.sufficient),
        ]
    )


def _kind_of(explanation: Explanation) -> str:
    if explanation.outcome == "guessed":
        return "nothing: the model gives it with an empty memory"
    if explanation.outcome == "incomplete":
        return "unknown: the search did not finish"
    kinds = {cause.id: cause.kind for cause in explanation.causes}
    removed = " and ".join(cause.kind for cause in explanation.causes if cause.remove)
    groups = (
        " + ".join(sorted(map(kinds.__getitem__, ids))) for ids in explanation.sufficient if ids[1:]
    )
    return removed + "".join(f" (only together: {group})" for group in dict.fromkeys(groups))


def _path(cause: Cause) -> str:
    if cause.kind == "recalled":  # An adapter's item has no name or lineage to know it by.
        return f"{cause.id} ({textwrap.shorten(cause.text, 60, placeholder='…')})"
    return " ← ".join(cause.lineage) or f"{cause.id} (no recorded lineage)"
