"""Short names for results, which say only what tells them apart."""

from collections.abc import Iterable, Sequence
from itertools import count

from adb.analysis.summary import Summary
from adb.config import COPYING, DEFAULT
from adb.report.labels import flags_of

# In a label, these need no name before them; and a long label leaves these values out.
_SELF_EVIDENT = ("split", "memory", "deletion", "policy", "contract", "model")
_USUAL = {
    "policy": DEFAULT.policy,
    "contract": DEFAULT.contract,
    "activation": DEFAULT.contract,
    "write": DEFAULT.write,
    "lineage": "1",
}


def settings_in(summary: Summary) -> dict[str, str]:
    asked = summary.settings.dialect
    return flags_of(summary.identity) | ({"model": summary.identity["model"]} if asked else {})


def values_of(results: Iterable[Summary], key: str) -> list[str | None]:
    found = dict.fromkeys(settings_in(each).get(key) for each in results)
    return [value for value in found if value or key != "model"]


def labelled(
    results: Sequence[Summary], *, among: Sequence[Summary] = (), without: Sequence[str] = ()
) -> dict[str, Summary]:
    """Each by the settings that tell it from the others, in the order given."""
    keys = dict.fromkeys(key for each in results for key in settings_in(each) if key not in without)
    differing = [key for key in keys if values_of(among or results, key)[1:]] or ["memory"]
    is_mixed = "lifecycle" not in without and not all(each.settings.lifecycle for each in results)
    found: dict[str, Summary] = {}
    for each in results:
        settings = settings_in(each)
        words = [
            settings[key].rpartition("/")[2] if key in _SELF_EVIDENT else f"{key} {settings[key]}"
            for key in differing
            if key in settings and not (differing[3:] and settings[key] == _USUAL.get(key))
        ]
        if is_mixed and each.settings.lifecycle:
            words.append("lifecycle")
        label = ", ".join(words) or settings["memory"]
        if each.settings.memory_llm == COPYING:
            label += " (scripted LLM)"
        found[unused_name(label, found)] = each
    return found


def unsaid(results: Sequence[Summary]) -> list[str]:
    """The settings that hold wherever a label does not say otherwise."""
    keys = dict.fromkeys(key for each in results for key in settings_in(each))
    values = {key: values_of(results, key) for key in keys}
    return [
        f"{key} {_USUAL[key] if own[1:] else own[0]}"
        for key, own in values.items()
        if not own[1:] or (key in _USUAL and _USUAL[key] in own)
    ]


def unused_name(name: str, taken: Iterable[str]) -> str:
    """Results can also differ in their weights, token limit or corpus."""
    taken = set(taken)
    names = (f"{name} ({number})" if number > 1 else name for number in count(1))
    return next(each for each in names if each not in taken)
