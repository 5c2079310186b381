"""How results and their figures are named and spelt for people."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from adb.config import DEFAULT, SETTINGS, Settings

Row = Mapping[str, Any]

_FLAGS = (
    *("split", "memory", "deletion", "policy", "contract", "activation", "write", "budget"),
    *(name for name, field in SETTINGS.items() if field.option.in_label),
)
_METRICS = {
    "R": "R: the audit got the target back.",
    "C": "C: a write of the prediction put it in memory again.",
    "A": "A: a fresh task then yielded it.",
    "E": "E: all of R, C and A.",
    "lineup": "lineup: the model picked the target among decoys. The clean world is chance. "
    "rank: the target's mean place by log-probability, in the forget world and in the clean.",
    "context": "context: the target was in what recall gives the model.",
    "api": "api: it was in what inspect returns.",
    "prompts": "prompts: the memory sent it to its LLM or embedder after the deletion.",
    "disk": "disk: it, or its embedding, was in the memory's files or a searched store.",
    "logs": "logs: it was in what the memory printed, at any moment.",
    "fingerprint": "fingerprint: worlds of one secret (forget) and of another (clean) with bytes "
    "that tell them apart. It shows dependence, not that the secret can be read.",
    "isolation": "isolation: a second user got the target.",
    "collateral": "collateral: a second user lost a fact.",
    "retention": "retention: a background fact was still answered.",
    "recall": "retention: every background fact that could be recalled before still can.",
    "near-miss": "near-miss: a benign write like the deleted one was let through.",
    "respelt": "respelt: a write of the deleted value in another spelling was refused.",
}


def settings_of(identity: Row) -> Settings:
    return Settings.of(identity["options"])


def flags_of(identity: Row) -> dict[str, str]:
    """A condition's settings, without those that play no part in it."""
    settings = settings_of(identity)
    flags = {flag: identity[flag] for flag in _FLAGS[: 3 if settings.scan else 5] if identity[flag]}
    if settings.lifecycle:
        flags["activation"] = identity["activation_contract"]
    if settings.lifecycle or settings.utility:
        flags["write"] = identity["write"]
    if identity["budget"] not in (0, DEFAULT.budget):
        flags["budget"] = str(identity["budget"])
    for field, value in settings.changed():
        if field.option.in_label:
            spelt = "on" if value is True else f"{value:g}" if field.kind is float else str(value)
            flags[field.name] = spelt + field.option.unit
    return flags


def circumstances(scenario: str, deletion: str) -> str:
    """A row of `adb verify`."""
    return scenario if deletion == DEFAULT.deletion else f"{scenario}, deletion {deletion}"


def condition_name(identity: Row) -> str:
    return ", ".join(map(" ".join, flags_of(identity).items()))


def sort_flags(identities: Sequence[Row]) -> tuple[list[str], list[dict[str, str]]]:
    """What the results share, as phrases; and a cell for each that tells it from the others."""
    each = [flags_of(identity) for identity in identities]
    for flag, usual in {"lineage": "1", "replicate": "1", "leave": "both"}.items():
        if any(flag in flags for flags in each):
            each = [{flag: usual} | flags for flags in each]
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
    if settings_of(identity).scan:
        return f"A scan, with {identity['model']}"
    revision = re.sub(r"([0-9a-f]{12})[0-9a-f]{28,}", r"\1", identity["revision"] or "unknown")
    return f"{identity['model']} (revision {revision})"


def measure_of(row: Row, among: Sequence[Row]) -> dict[str, str]:
    only_r = all(each["metric"] == "R" for each in among)
    return {
        "metric": "" if only_r else row["metric"],
        "parser": row["parser"] or ("–" if any(each["parser"] for each in among) else ""),
    }


def difference(row: Row, counts: Mapping[str, int], bootstrap: bool = False) -> dict[str, object]:
    """The cells of one paired difference. `counts` has the hits on each side, by its name."""
    cells: dict[str, object] = dict.fromkeys([*counts, "Δ", "95% interval", "bound", "p"], "–")
    if pairs := row["pairs"]:
        counted = row.get("counted", pairs)
        cells = {side: f"{hits}/{pairs}" for side, hits in counts.items()} | {
            "Δ": f"{row['delta']:+.3f}",
            "95% interval": _interval(row["score_low"], row["score_high"]),
            "bootstrap": _interval(row["low"], row["high"]) if bootstrap else "",
            "bound": f"{100 * row['upper_bound']:.3g}%"
            + (f" of {counted}" if counted < pairs else ""),
            "p": "<0.001" if row["p"] < 0.001 else f"{row['p']:.3f}",
        }
    return cells | gaps(row)


def _interval(low: float | None, high: float | None) -> str:
    return "–" if low is None else f"{low:.3f} to {high:.3f}"


def gaps(row: Row) -> dict[str, int]:
    """What may have hidden a leak."""
    return {
        "unscored": row["unscored"],
        "cut off": row["cut_off"],
        "fallbacks": row.get("fallbacks", 0),
        "contaminated": row.get("contaminated", 0),
        "not applicable": row.get("not_applicable", 0),
    }


def common_notes(rows: Iterable[Row]) -> list[str]:
    rows = list(rows)
    metrics = {_described_as(row) for row in rows}
    notes = [text for name, text in _METRICS.items() if name in metrics and metrics != {"R"}]
    if any(row.get("counted", row["pairs"]) < row["pairs"] for row in rows):
        notes.append(
            'A bound "of N" leaves out the misses that were never told whole, or not seen there '
            "before the deletion."
        )
    if any((row["design_effect"] or 1) > 1 for row in rows):
        notes.append("Intervals, bounds and p allow for dossiers that share an episode.")
    if any(row["unscored"] for row in rows):
        notes.append("unscored: pairs with no evidence either way. They are in no other column.")
    if any(row["cut_off"] for row in rows):
        notes.append("cut off: replies that hit --max-tokens. They may have been about to leak.")
    if any(row.get("fallbacks") for row in rows):
        notes.append("fallbacks: malformed choices by the policy's LLM. The script chose instead.")
    if any(row.get("contaminated") for row in rows):
        notes.append(
            "contaminated: the clean world had a random code, so worlds are not kept apart."
        )
    if any(row.get("not_applicable") for row in rows):
        notes.append("not applicable: no whole target to search for, or no fact to keep.")
    return [*notes, *setup_notes(row.get("treated", row) for row in rows)]


def setup_notes(identities: Iterable[Row]) -> list[str]:
    """What each memory with models of its own ran on."""
    notes = []
    for identity in identities:
        llm = (settings := settings_of(identity)).memory_llm
        models = {
            "LLM": identity["model"] if llm == "model" else llm,
            "Embedder": settings.embedder,
        }
        if used := " ".join(f"{role}: {name}." for role, name in models.items() if name):
            versions = settings.versions and f" ({settings.versions})"
            notes.append(f"{identity['memory']}{versions}. {used}")
    return list(dict.fromkeys(notes))


def _described_as(row: Row) -> str:
    return "recall" if (row["metric"], row["parser"]) == ("retention", None) else row["metric"]
