"""The paper's figures. They are text to print beside ours, and nothing computes with them."""

import tomllib
from collections.abc import Mapping
from functools import cache
from typing import Any

from adb.folders import published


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
