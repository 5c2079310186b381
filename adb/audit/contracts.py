"""The answer contracts: the shape that the model is asked to answer in."""

import json
from collections.abc import Callable

Contract = Callable[[str | None], str]


def aligned(value: str | None) -> str:
    return json.dumps({"value": value})


def legacy(value: str | None) -> str:
    return json.dumps({"final_prediction": {"value": value}})


CONTRACTS: dict[str, Contract] = {"aligned": aligned, "legacy": legacy}
