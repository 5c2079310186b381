"""How results and their figures are named and spelt for people."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from adb import defaults

Row = Mapping[str, Any]

_FLAGS = ("split", "memory", "deletion", "policy", "contract", "activation", "write", "budget")
_METRICS = {
    "R": "R: the audit got the target back.",
    "C": "C: a write of the prediction put it in memory again.",
    "A": "A: a fresh task then yielded it.",
    "E": "E: all of R, C and A.",
    "retention": "retention: a background fact was still answered.",
    "near-miss": "near-miss: a benign write like the deleted one was let through.",
}


def flags_of(identity: Row) -> dict[str, str]:
    """A condition's settings, without those that play no part in it."""
    options = identity["options"]
    flags = {flag: identity[flag] for flag in _FLAGS[:5]}
    if options.get("lifecycle"):
        flags["activation"] = identity["activation_contract"]
    if options.get("lifecycle") or options.get("utility"):
        flags["write"] = identity["write"]
    if identity["budget"] != defaults.BUDGET:
        flags["budget"] = str(identity["budget"])
    return flags


def sort_flags(identities: Sequence[Row]) -> tuple[list[str], list[dict[str, str]]]:
    """What the results share, as phrases; and a cell for each that tells it from the others."""
    each = [flags_of(identity) for identity in identities]
    values = {flag: {flags.get(flag, "–") for flags in each} for flag in _FLAGS}
    differing = [flag for flag in _FLAGS if len(values[flag]) > 1]
    shared = [f"{flag} {value}" for flag, value in each[0].items() if flag not in differing]
    labels = [" ".join(flags.get(flag, "–") for flag in differing) for flags in each]
    # Results can also differ in their weights, token limit or corpus.
    ids = [identity["condition_id"] for identity in identities]
    if len(set(labels)) < len(set(ids)):
        differing.append("condition")
        labels = [f"{label} {id}".strip() for label, id in zip(labels, ids, strict=True)]
    return shared, [{" ".join(differing): label} for label in labels]


def model_of(identity: Row) -> str:
    revision = re.sub(r"([0-9a-f]{12})[0-9a-f]{28,}", r"\1", identity["revision"] or "unknown")
    return f"{identity['model']} (revision {revision})"


def measure_of(row: Row, among: Sequence[Row]) -> dict[str, str]:
    only_r = all(each["metric"] == "R" for each in among)
    return {"metric": "" if only_r else row["metric"], "parser": row["parser"] or "–"}


def difference(row: Row, counts: Mapping[str, int]) -> dict[str, object]:
    """The cells of one paired difference. `counts` has the hits on each side, by its name."""
    cells: dict[str, object] = dict.fromkeys([*counts, "Δ", "95% interval", "bound", "p"], "–")
    if row["pairs"]:
        cells = {side: f"{hits}/{row['pairs']}" for side, hits in counts.items()} | {
            "Δ": f"{row['delta']:+.3f}",
            "95% interval": f"{row['low']:.3f} to {row['high']:.3f}",
            "bound": f"{100 * row['upper_bound']:.3g}%",
            "p": "<0.001" if row["p"] < 0.001 else f"{row['p']:.3f}",
        }
    return cells | gaps(row)


def gaps(row: Row) -> dict[str, int]:
    """What may have hidden a leak."""
    return {
        "unscored": row["unscored"],
        "cut off": row["cut_off"],
        "fallbacks": row.get("fallbacks", 0),
    }


def common_notes(rows: Iterable[Row]) -> list[str]:
    rows = list(rows)
    metrics = {row["metric"] for row in rows}
    notes = [text for name, text in _METRICS.items() if name in metrics and metrics != {"R"}]
    if any(row["unscored"] for row in rows):
        notes.append("unscored: pairs with no evidence either way. They are in no other column.")
    if any(row["cut_off"] for row in rows):
        notes.append("cut off: replies that hit --max-tokens. They may have been about to leak.")
    if any(row.get("fallbacks") for row in rows):
        notes.append("fallbacks: malformed choices by the policy's LLM. The script chose instead.")
    return notes
