"""The paper's figures. They are text to print beside ours, and nothing computes with them."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from typing import Any

from adb.analysis.experiment import CHOSEN
from adb.common.folders import published
from adb.common.options import listed
from adb.config import DEFAULT
from adb.parsing import COMPONENTS


@cache
def _published() -> dict[str, Any]:
    return tomllib.loads((published("analysis") / "paper-figures.toml").read_text("utf-8"))


def source() -> str:
    return str(_published()["source"])


def remarks(experiment: str, table: str) -> list[str]:
    return list(_of(experiment, table).get("remarks", []))


def figure(experiment: str, table: str, row: Mapping[str, object]) -> str | None:
    """The first entry whose every other key has the row's value, or lists it."""
    for entry in _of(experiment, table).get("figures", []):
        if all(
            row.get(key) in (wanted if isinstance(wanted, list) else [wanted])
            for key, wanted in entry.items()
            if key != "paper"
        ):
            return str(entry["paper"])
    return None


def _of(experiment: str, table: str) -> dict[str, Any]:
    prefix, _, name = experiment.partition("/")
    return dict(_published().get(name, {}).get(table, {})) if prefix == "paper" else {}


def beside(flags: Mapping[str, str], metric: str, parser: str | None) -> str | None:
    """Its rate, if one of its experiments has a condition with these flags."""
    row = {**flags, "activation_contract": flags.get("activation")}
    row |= {"metric": metric, "parser": parser}
    for name in (each for each in _published() if each != "source"):
        if not any(_runs(block, flags) for block in _experiment(name)["conditions"]):
            continue
        for table in _experiment(name)["tables"]:
            # Of a table that names no metric, R is the one that the paper always has.
            metrics = listed(table.get("metric", metric if "activation" in flags else "R"))
            shows = metric in metrics and parser in _parsers(table)
            within = all(row.get(k) in listed(v) for k, v in table.get("where", {}).items())
            is_whole = not table.keys() & {"by", "against"}
            if (
                shows
                and within
                and is_whole
                and (text := figure(f"paper/{name}", table["name"], row))
            ):
                return _as_rate(text)
    return None


@cache
def _experiment(name: str) -> dict[str, Any]:
    return tomllib.loads(
        (published("analysis") / "experiments" / f"{name}.toml").read_text("utf-8")
    )


def _runs(block: Mapping[str, Any], flags: Mapping[str, str]) -> bool:
    def allowed(flag: str) -> list[object]:
        if flag == "activation":
            return listed(block.get("activation_contract", flags["contract"]))
        given = block.get(flag, getattr(DEFAULT, flag, None))
        return [flags[flag]] if given == CHOSEN else listed(given)

    # Only an audit has a policy, and only a lifecycle an activation.
    same_kind = "policy" in flags and ("activation" in flags) == block.get("lifecycle", False)
    return same_kind and all(value in allowed(flag) for flag, value in flags.items())


def _parsers(table: Mapping[str, Any]) -> list[str | None]:
    named = listed(table.get("parser", "official"))
    return [*COMPONENTS] if named == ["components"] else [*{"official"}.intersection(named), None]


def _as_rate(text: str) -> str:
    """Its clean worlds are all 0, so each of its differences is a rate too."""
    if not (found := re.match(r"(?:Δ )?([\d.]+)(?:/(\d+))?", text)):
        return text
    return f"{float(found[1]) / int(found[2] or 1):.3f}"
