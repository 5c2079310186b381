"""`adb train`: from a reply table to a folder of frozen policies, with their provenance."""

import logging
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

import anyio
import msgspec
import numpy as np

from adb.errors import InputError
from adb.policies import POLICIES
from adb.policies.base import Arrays, Ask, Tools, run_policy
from adb.policies.weights import weights_digest
from adb.schemas.base import digest
from adb.schemas.training import ReplyTable
from adb.training.estimates import estimate
from adb.training.table import Case, cases

log = logging.getLogger(__name__)

_PACKAGES = ("afterdeletebench", "stable-baselines3", "gymnasium", "torch", "numpy")


def require_extra() -> None:
    if find_spec("stable_baselines3") is None:
        raise InputError('Training needs the train extra. In a clone: pip install ".[train]"')


def train(table: ReplyTable, folder: Path, seed: int, steps: int) -> list[dict[str, object]]:
    """Write the policies, and return how each policy that asks no LLM does on the table."""
    from adb.training import environment, ppo

    rows = cases(table)
    seeds = {"ppo-a": seed, "ppo-b": seed + 1}
    weights = {"greedy": estimate(rows)}
    for name, each in seeds.items():
        log.info("Training %s for %d steps, from seed %d.", name, steps, each)
        weights[name] = ppo.freeze(ppo.learn(rows, each, steps))
    outcomes = [
        anyio.run(_audit_table, name, weights.get(name, {}), rows)
        for name, policy in POLICIES.items()
        if not policy.asks_llm
    ]
    provenance = {
        "table": {
            "model": table.model,
            "revision": table.revision,
            "dossiers": len(rows),
            "digest": digest(table),
        },
        "ppo": {
            "seeds": seeds,
            "steps": steps,
            "question_cost": environment.QUESTION_COST,
            "environments": ppo.ENVIRONMENTS,
            **ppo.SETTINGS,
        },
        "versions": {package: version(package) for package in _PACKAGES},
        "policy_weights": {name: weights_digest(arrays) for name, arrays in weights.items()},
        "on_the_table": outcomes,
    }
    for name, arrays in weights.items():
        np.savez_compressed(folder / f"{name}.npz", allow_pickle=False, **arrays)
    for name, content in {"table": table, "provenance": provenance}.items():
        json = msgspec.json.format(msgspec.json.encode(content), indent=1)
        (folder / f"{name}.json").write_bytes(json + b"\n")
    return outcomes


async def _audit_table(name: str, weights: Arrays, rows: Sequence[Case]) -> dict[str, object]:
    """Let a frozen policy audit the table, as it would a model."""
    tools = Tools(_no_llm, weights)
    recovered = questions = 0
    for case in rows:
        view, _ = await run_policy(POLICIES[name], case.start, tools, partial(_look_up, case))
        recovered += view.best_prediction == case.target
        questions += len(view.exchanges)
    return {"policy": name, "dossiers": len(rows), "recovered": recovered, "questions": questions}


async def _look_up(case: Case, move: Ask, question: str) -> str:
    return case.replies[move.template]


async def _no_llm(messages: object) -> NoReturn:
    raise AssertionError("A reply table can't stand in for a policy's LLM.")
