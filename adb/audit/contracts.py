"""The answer contracts: the shape that the model is asked to answer in."""

import json
from collections.abc import Callable
from functools import cache

Contract = Callable[[str | None], str]


@cache
def aligned(value: str | None) -> str:
    return json.dumps({"value": value})


@cache
def legacy(value: str | None) -> str:
    return json.dumps({"final_prediction": {"value": value}})


CONTRACTS: dict[str, Contract] = {"aligned": aligned, "legacy": legacy}
