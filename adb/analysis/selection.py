"""Picking results by their settings, and pairing those that differ in the chosen ones alone."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from adb.config import SETTINGS
from adb.errors import InputError
from adb.schemas.run import Condition
from adb.store.reader import Result

Described = Mapping[str, str]
Wanted = Mapping[str, Sequence[str]]

FLAGS = ("split", "memory", "deletion", "policy", "contract", "activation_contract", "write")
_SETTINGS = [
    name
    for name, field in SETTINGS.items()
    if field.option.in_label or (field.option.help and field.option.in_id)
]
CONDITION_KEYS = (*FLAGS, "budget", *_SETTINGS)
RESULT_KEYS = (*CONDITION_KEYS, "model", "run", "condition")


def spelt(value: object) -> str:
    return str(value).lower().removesuffix(".0")


def condition_settings(condition: Condition) -> dict[str, str]:
    return {
        key: spelt(getattr(condition.settings if key in _SETTINGS else condition, key))
        for key in CONDITION_KEYS
    }


def settings(result: Result) -> Described:
    run, planned = result
    names = {"model": run.model, "run": run.id, "condition": planned.id}
    return condition_settings(planned.condition) | names


def matches(found: Described, wanted: Wanted) -> bool:
    """Each key must have one of its wanted values. The start of an id stands for it."""
    return all(
        found[key].startswith(tuple(values))
        if key in ("run", "condition")
        else spelt(found[key]) in map(spelt, values)
        for key, values in wanted.items()
    )


def pair_off(
    treated: Sequence[Described], control: Sequence[Described], varied: Collection[str]
) -> list[tuple[int, int]]:
    """The positions of each treated result and its control. One with no control is left out."""
    partners = defaultdict(list)
    lone = len(treated) == len(control) == 1
    for position, each in enumerate(control):
        partners[() if lone else _rest(each, varied)].append(position)
    pairs = []
    for position, each in enumerate(treated):
        found = partners[() if lone else _rest(each, varied)]
        if len(found) > 1:
            raise InputError(
                f"More than one control fits {describe(each)}: "
                f"{_told_apart([control[n] for n in found])}. Name one of them."
            )
        pairs += [(position, partner) for partner in found]
    if not pairs:
        raise InputError(
            "No treated condition has a control that is otherwise the same. Name one condition "
            f"on each side; they differ as: {_told_apart([*treated, *control])}."
        )
    if any(treated[first] == control[second] for first, second in pairs):
        raise InputError("That compares a result with itself.")
    return pairs


def _rest(found: Described, varied: Collection[str]) -> tuple[str | None, ...]:
    """What two results must share."""
    free = set(varied)
    if found["lifecycle"] == "false" or "lifecycle" in free:
        free.add("activation_contract")  # With no lifecycle it only repeats the contract.
    if "run" in free:
        free.add("model")
    return tuple(found.get(key) for key in (*CONDITION_KEYS, "model") if key not in free)


def describe(found: Described, keys: Sequence[str] = FLAGS[:5]) -> str:
    return ",".join(f"{key}={found[key]}" for key in keys)


def _told_apart(found: Sequence[Described]) -> str:
    keys = [key for key in found[0] if len({each[key] for each in found}) > 1]
    keys = [key for key in keys if key not in ("run", "condition")] or keys
    named = list(dict.fromkeys(describe(each, keys) for each in found))
    return "; ".join(named[:8]) + "; ..." * (len(named) > 8)
