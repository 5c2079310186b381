"""From an experiment to its arms, with every check that needs no model."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import Any

import attrs
from msgspec.structs import asdict

from adb.analysis.experiment import CHOSEN, Table
from adb.analysis.metrics import measures, official_measure
from adb.analysis.selection import condition_settings
from adb.analysis.tables import TRIAL, chosen_by, compared_by
from adb.common.options import fields, listed
from adb.config import AuditSwitches, Conditions, Questions
from adb.engine.plan import Arm, plan_arms
from adb.errors import InputError, at
from adb.experiments.files import File
from adb.parsing import choose_parsers
from adb.prompts import CONTRACTS
from adb.schemas.base import digest

MAX_CONDITIONS = 1000
_TOO_MANY = f"It has over {MAX_CONDITIONS:,} conditions. Split it."


@attrs.frozen
class Plan:
    file: File
    # One arm for each contract, or none if the experiment chooses no contract.
    trial: Sequence[Arm]
    # What is run, by the contract that the trial picks. Without a trial the one key is "".
    arms: Mapping[str, Sequence[Arm]]


def plan_file(file: File, pairs: int | None) -> Plan:
    """`pairs` caps every size in the file."""
    experiment, trial = file.experiment, []
    with at(file.path):
        uses_choice = any(
            CHOSEN in listed(each.contract) + listed(each.activation_contract)
            for each in experiment.conditions
        )
        if uses_choice != (experiment.choose_contract is not None):
            raise InputError(f'[choose_contract] and contract = "{CHOSEN}" need each other.')
        if experiment.scan:
            _require_no_questions(experiment.conditions)
        if tried := experiment.choose_contract:
            with at("[choose_contract]"):
                flags: dict[str, Any] = asdict(tried) | {"pairs": _least(tried.pairs, pairs)}
                trial = plan_arms(Conditions(split="dev", contract=list(CONTRACTS), **flags))
        names = [table.name for table in experiment.tables] + [TRIAL.name]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The table name {twice[0]!r} is taken.")
        arms = {each: _arms(file, pairs, each) for each in (CONTRACTS if trial else [""])}
        return Plan(file, trial, arms)


def distinct(arms: Iterable[Arm]) -> list[Arm]:
    """Each condition once, at the largest size that is asked of it."""
    largest: dict[str, Arm] = {}
    for arm in arms:
        key = digest(arm.condition)
        largest[key] = max(largest.get(key, arm), arm, key=lambda each: len(each.corpus.dossiers))
    return list(largest.values())


def _arms(file: File, pairs: int | None, chosen: str) -> list[Arm]:
    arms: list[Arm] = []
    for number, conditions in enumerate(file.experiment.conditions, 1):
        with at(f"[[conditions]] {number}"):
            arms = distinct([*arms, *_cross(conditions, pairs, chosen, file.experiment.scan)])
        if len(arms) > MAX_CONDITIONS:
            raise InputError(_TOO_MANY)
    for number, table in enumerate(file.experiment.tables, 1):
        with at(f"[[tables]] {number}"):
            _check_table(table, arms)
    return arms


def _cross(conditions: Conditions, pairs: int | None, chosen: str, scan: bool) -> list[Arm]:
    values = attrs.astuple(conditions, recurse=False)
    if prod(len(listed(each)) or 1 for each in values) > MAX_CONDITIONS:
        raise InputError(_TOO_MANY)
    contract, activation = (
        [chosen if name == CHOSEN else name for name in listed(names)]
        for names in (conditions.contract, conditions.activation_contract)
    )
    size = _least(conditions.pairs, pairs)
    sized = attrs.evolve(conditions, pairs=size, contract=contract, activation_contract=activation)
    return plan_arms(sized, scan=scan, has_model=not scan)


def _require_no_questions(sections: Sequence[Conditions]) -> None:
    for name, field in (fields(Questions) | fields(AuditSwitches)).items():
        if any(listed(getattr(each, name)) != listed(field.default) for each in sections):
            raise InputError(f"A scan questions no model, so it takes no {name}.")


def _least(*sizes: int | None) -> int | None:
    return min((size for size in sizes if size is not None), default=None)


def _check_table(table: Table, arms: Sequence[Arm]) -> None:
    """A table that can't be filled must not come to light after hours of inference."""
    among = [condition_settings(arm.condition) for arm in arms]
    parsers = choose_parsers(table.parser)
    if table.against and table.by:
        raise InputError("A table with against can't be broken down. Drop one of against and by.")
    if table.given and not table.against:
        raise InputError("given narrows a comparison, so it needs against.")
    if table.by == "question" and set(table.metric) - {"R"}:
        raise InputError("Only R has checkpoints, so no other metric goes by question.")
    shown = [arms[n].condition for n in chosen_by(table, among)]
    measured = {measure.metric for each in shown for measure in measures(each, parsers)}
    if missing := [metric for metric in table.metric if metric not in measured]:
        raise InputError(
            f"None of its conditions has {missing[0]} under these parsers. C, A and E need "
            "lifecycle = true, C and E the official parser, the layers an adapter, and near-miss "
            "the utility split. Either of the last two gives retention."
        )
    for positions in compared_by(table, among) if table.against else []:
        both = [arms[n].condition for n in positions]
        if both[0].corpus_digest != both[1].corpus_digest:
            raise InputError("It compares conditions that share no dossiers.")
        for name in filter(None, [*table.metric, table.given]):
            if not all(official_measure(each, name) for each in both):
                raise InputError(f"{name} is not measured on both sides of its comparison.")
