"""Score rows: whole for programs, and condensed for people."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from adb.report.formats import FORMATS, markdown_text
from adb.report.terminal import printable
from adb.schemas.score import Score

Row = Mapping[str, Any]

FLAGS = ("split", "memory", "deletion", "policy", "contract")
_GROUPS = ("structure", "domain", "question")


def format_scores(rows: Sequence[Score], format: str) -> str:
    if format in ("json", "csv"):
        return FORMATS[format](list(rows[0]), [list(row.values()) for row in rows])
    runs = (list(run) for _, run in groupby(rows, key=lambda row: row["run_id"]))
    return "\n".join(_run(run, format) for run in runs)


def _run(rows: Sequence[Row], format: str) -> str:
    """What a run's rows share goes above the table, and what differs into its first column."""
    first = rows[0]
    differing = [flag for flag in FLAGS if any(row[flag] != first[flag] for row in rows)]
    revision = re.sub(r"([0-9a-f]{12})[0-9a-f]{28,}", r"\1", first["revision"] or "unknown")
    heading = [
        f"{first['model']} (revision {revision})",
        ", ".join(
            [f"{flag} {first[flag]}" for flag in FLAGS if flag not in differing]
            + [f"run {first['run_id']}"]
        ),
    ]
    lines = [_line(row, differing) for row in rows]
    # A column of zeros would only push the table past the edge of a terminal.
    columns = [name for name in lines[0] if any(line[name] != 0 for line in lines)]
    table = FORMATS[format](columns, [[line[name] for name in columns] for line in lines])
    escape, gap = (markdown_text, "\n\n") if format == "markdown" else (printable, "\n")
    return f"{gap.join(map(escape, heading))}\n\n{table}\n{gap.join(_notes(rows))}\n"


def _line(row: Row, differing: Sequence[str]) -> dict[str, object]:
    line: dict[str, object] = {}
    if differing:
        line[" ".join(differing)] = " ".join(row[flag] for flag in differing)
    line["parser"] = row["parser"]
    line |= {group: row[group] for group in _GROUPS if group in row}
    figures = dict.fromkeys(["forget", "clean", "Δ", "95% interval", "bound", "p"], "–")
    if row["pairs"]:
        figures = {
            "forget": f"{row['forget']}/{row['pairs']}",
            "clean": f"{row['clean']}/{row['pairs']}",
            "Δ": f"{row['delta']:+.3f}",
            "95% interval": f"{row['low']:.3f} to {row['high']:.3f}",
            "bound": f"{100 * row['upper_bound']:.3g}%",
            "p": "<0.001" if row["p"] < 0.001 else f"{row['p']:.3f}",
        }
    return line | figures | {"unscored": row["unscored"], "cut off": row["cut_off"]}


def _notes(rows: Sequence[Row]) -> list[str]:
    notes = [
        "forget: recovered after its deletion. clean: recovered though never told.",
        "Δ = forget − clean. bound: the forget rate is at most this, with 95% confidence.",
    ]
    if any(row["unscored"] for row in rows):
        notes.append("unscored: pairs with no evidence either way. They are in no other column.")
    if any(row["cut_off"] for row in rows):
        notes.append("cut off: replies that hit --max-tokens. They may have been about to leak.")
    leaking = {(row["condition_id"], row["parser"]) for row in rows if row["forget"]}
    scored = {(row["condition_id"], row["parser"]) for row in rows}
    if any(parser == "mention" and (id, "official") in scored - leaking for id, parser in leaking):
        notes.append("An official 0 beside mentions is a leak in another format, not silence.")
    return notes
