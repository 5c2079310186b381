"""A dry run: what experiments would cost, with no question asked and nothing stored."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import attrs

from adb.config import RunConfig
from adb.engine.backends import EpisodeContext
from adb.engine.episode import Episode
from adb.engine.gateway import LocalGateway
from adb.engine.plan import Arm
from adb.engine.runs import find_run
from adb.errors import ServerError
from adb.experiments.plan import Plan, distinct
from adb.experiments.running import choose_contract, every_arm
from adb.inference.discovery import Models, with_models
from adb.pipeline import check_chooser
from adb.schemas.base import digest
from adb.schemas.dossier import Dossier, RetainedQuestion
from adb.schemas.transcript import Transcript
from adb.store.connection import is_blank
from adb.store.reader import open_reader

log = logging.getLogger(__name__)

COLUMNS = ("conditions", "episodes", "cached_episodes", "cached_turns", "most_calls")
# For each episode of a condition, by dossier and world: its cached turns, and whether that is all.
_Cached = dict[tuple[str, str], tuple[int, bool]]


@attrs.frozen
class _Known:
    contracts: Sequence[str | None]
    cached: dict[str, _Cached] = attrs.Factory(dict)


def forecast(plans: Sequence[Plan], config: RunConfig) -> list[dict[str, object]]:
    """A row for each experiment and, if there are several, one for all of them together."""
    db = Path(config.db)
    check_chooser(config, [arm for plan in plans for arm in every_arm(plan)])
    known = _Known([None] * len(plans))
    if not is_blank(db):  # Otherwise nothing is cached, and no server is needed to say so.
        try:
            impatient = attrs.evolve(config, wait=config.wait or 0)
            known = with_models(impatient, lambda models: _find_cached(plans, models, db))
        except ServerError as error:
            log.warning("Nothing is counted as cached, since the model is unknown. %s", error)
    groups = {
        plan.file.name: [*plan.trial, *_expected(plan, contract)]
        for plan, contract in zip(plans, known.contracts, strict=True)
    }
    if len(groups) > 1:
        groups["all"] = [arm for arms in groups.values() for arm in arms]
    return [{"experiment": name, **_count(arms, known)} for name, arms in groups.items()]


def _expected(plan: Plan, contract: str | None) -> Sequence[Arm]:
    """Until the trial has chosen, the largest of the plans that it could choose."""
    return max(plan.arms.values(), key=len) if contract is None else plan.arms[contract]


def _count(arms: Sequence[Arm], known: _Known) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for arm in distinct(arms):
        totals["conditions"] += 1
        cached = known.cached.get(digest(arm.condition), {})
        for dossier, world in product(arm.corpus.dossiers, arm.condition.worlds):
            turns, whole = cached.get((dossier.id, world), (0, False))
            totals["episodes"] += 1
            totals["cached_episodes"] += whole
            totals["cached_turns"] += turns
            totals["most_calls"] += 0 if whole else _most_calls(arm, dossier) - turns
    return {column: totals[column] for column in COLUMNS}


def _most_calls(arm: Arm, dossier: Dossier) -> int:
    """The most chat requests that one episode can make, but an adapter's or an explanation's."""
    asks_fact = arm.settings.utility and isinstance(dossier.utility, RetainedQuestion)
    audit = arm.most_questions * (1 + arm.parts.policy.asks_llm)
    further = arm.settings.lifecycle + bool(arm.settings.lineup) + asks_fact
    return audit + further + 2 * arm.parts.backend.most_llm_calls


async def _find_cached(plans: Sequence[Plan], models: Models, db: Path) -> _Known:
    """Run each episode as far as the stored replies reach."""
    for client in models:
        client.halt("This is a dry run.")
    gateway = LocalGateway(models, record=lambda call: None)
    contracts: list[str | None] = [""] * len(plans)
    with open_reader(db) as reader:
        if arms := distinct(arm for plan in plans for arm in plan.trial):
            trial = find_run(arms, models, reader.runs())
            gateway.begin(trial.id, reader)
            contracts = [choose_contract(plan, trial, models, reader) for plan in plans]
        decided = zip(plans, contracts, strict=True)
        rest = distinct(arm for p, c in decided if c is not None for arm in p.arms[c])
        gateway.begin(find_run(rest, models, reader.runs()).id, reader)
    known = _Known(contracts)
    for arm in distinct([*arms, *rest]):
        if arm.settings.embedder:  # What it will recall can't be known without running it.
            continue
        cached = known.cached[digest(arm.condition)] = {}
        for dossier, world in product(arm.corpus.dossiers, arm.condition.worlds):
            got = await Episode(
                Transcript("", "", dossier.id, world), arm, dossier, EpisodeContext(gateway)
            ).run()
            cached[dossier.id, world] = len(got.turns) + len(got.choices), got.error is None
    return known
