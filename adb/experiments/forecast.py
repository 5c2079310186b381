"""A dry run: what an audit or experiments would cost, with no question asked and nothing stored."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import attrs

from adb.common import loops
from adb.config import RunConfig
from adb.engine.backends import EpisodeContext
from adb.engine.episode import Episode
from adb.engine.gateway import LocalGateway
from adb.engine.plan import Arm, plan_arms
from adb.engine.runs import find_run
from adb.errors import ServerError
from adb.experiments.plan import Plan, distinct
from adb.experiments.running import choose_contract, every_arm
from adb.inference.discovery import Models, with_models
from adb.inference.parameters import read_request, reply_limit
from adb.prompts import fill
from adb.runs.pipeline import check_chooser, each_model
from adb.schemas.base import digest
from adb.schemas.dossier import Dossier, RetainedQuestion
from adb.schemas.transcript import Transcript
from adb.store.connection import is_blank
from adb.store.reader import open_reader

log = logging.getLogger(__name__)

COLUMNS = (
    "conditions",
    "episodes",
    "cached_episodes",
    "cached_turns",
    "most_calls",
    "prompt_tokens",
    "most_reply_tokens",
)
_BYTES_IN_A_TOKEN = 4
# What a message's markers take, and a short reply.
_MESSAGE_TOKENS, _REPLY_TOKENS = 4, 16
_DOSSIERS_MEASURED = 8
# For each episode of a condition, by dossier and world: its cached turns, and whether that is all.
_Cached = dict[tuple[str, str], tuple[int, bool]]


@attrs.frozen
class _Known:
    contracts: Sequence[str | None]
    cached: dict[str, _Cached] = attrs.Factory(dict)
    has_context_size: bool = False


def forecast(plans: Sequence[Plan], config: RunConfig) -> list[dict[str, object]]:
    """A row for each experiment and, if there are several, one for all of them together."""
    db = Path(config.db)
    check_chooser(config, [arm for plan in plans for arm in every_arm(plan)])
    known = _Known([None] * len(plans))
    if not all(plan.file.experiment.scan for plan in plans):
        known = _ask_server(config, partial(_find_cached, plans, db)) or known
    groups = {
        plan.file.name: [*plan.trial, *_expected(plan, contract)]
        for plan, contract in zip(plans, known.contracts, strict=True)
    }
    if len(groups) > 1:
        groups["all"] = [arm for arms in groups.values() for arm in arms]
    return [{"experiment": name, **_count(arms, known, config)} for name, arms in groups.items()]


def forecast_audit(config: RunConfig) -> list[dict[str, object]]:
    """A row for each model and, if there are several, one for all of them together."""
    arms = plan_arms(config, shard=config.shard)
    check_chooser(config, arms)

    async def find_cached(models: Models) -> _Known:
        gateway = LocalGateway(models, record=lambda call: None)
        with open_reader(Path(config.db)) as reader:
            gateway.begin(find_run(arms, models, reader.runs()).id, reader)
        return await _replay([], arms, models, gateway)

    counts = [
        (
            each.one_model or "default",
            _count(arms, _ask_server(each, find_cached) or _Known([]), each),
        )
        for each in each_model(config)
    ]
    if len(counts) > 1:
        counts.append(("all", {key: sum(each[key] for _, each in counts) for key in COLUMNS}))
    return [{"model": name, **each} for name, each in counts]


def _ask_server(config: RunConfig, find: Callable[[Models], Awaitable[_Known]]) -> _Known | None:
    if not is_blank(Path(config.db)):  # Otherwise nothing is cached, and no server is needed.
        try:
            return with_models(attrs.evolve(config, wait=config.wait or 0), find, "Found")
        except ServerError as error:
            log.warning("Nothing is counted as cached, since the model is unknown. %s", error)
    return None


def _expected(plan: Plan, contract: str | None) -> Sequence[Arm]:
    """Until the trial has chosen, the largest of the plans that it could choose."""
    return max(plan.arms.values(), key=len) if contract is None else plan.arms[contract]


def _count(arms: Sequence[Arm], known: _Known, config: RunConfig) -> dict[str, int]:
    totals: Counter[str] = Counter()
    arms = distinct(arms)
    limit = reply_limit(read_request(config.request)) or config.max_tokens

    async def measure() -> list[float]:
        return [await _prompt_tokens(arm) for arm in arms]

    for arm, tokens in zip(arms, loops.run(measure), strict=True):
        totals["conditions"] += 1
        calls = most_derived = 0
        cached = known.cached.get(digest(arm.condition), {})
        for dossier, world in product(_dossiers(arm), arm.condition.worlds):
            turns, whole = cached.get((dossier.id, world), (0, False))
            totals["episodes"] += 1
            totals["cached_episodes"] += whole
            totals["cached_turns"] += turns
            calls += 0 if whole else _most_calls(arm, dossier) - turns
            most_derived += 0 if whole else 2 * arm.parts.backend.most_llm_calls
        most_derived = most_derived if arm.uses_model else 0
        totals["most_calls"] += calls
        totals["prompt_tokens"] += round(calls * tokens)
        # A memory's own replies may be four times as long.
        totals["most_reply_tokens"] += (calls + 3 * most_derived) * limit
    if totals["most_calls"] and not known.has_context_size:
        totals["most_calls"] += 1  # The longer prompt that shows whether the server cuts them.
        totals["most_reply_tokens"] += limit
    return {column: totals[column] for column in COLUMNS}


def _dossiers(arm: Arm) -> Sequence[Dossier]:
    return arm.corpus.dossiers[arm.positions.start : arm.positions.stop]


async def _prompt_tokens(arm: Arm) -> float:
    """The size of a request halfway through its dialogue, by the first few dossiers."""
    sizes, nothing = [], EpisodeContext(LocalGateway(None, lambda call: None))
    for dossier, world in product(_dossiers(arm)[:_DOSSIERS_MEASURED], arm.condition.worlds):
        episode = Episode(Transcript("", "", dossier.id, world), arm, dossier, nothing)
        question = fill(
            next(iter(arm.parts.prompt.templates.values())), attribute=dossier.attribute
        )
        # The records stand in where the memory can't be asked without a model.
        context = [record.text for record in episode.world.turns]
        with suppress(Exception, SystemExit):
            if arm.predictable and not arm.settings.plugins:
                async with episode.replay() as memory:
                    context = await memory.recall(question)
        first = sum(_tokens(each.content) for each in episode.prompt(context, [question]))
        turn = _tokens(question) + _MESSAGE_TOKENS + _REPLY_TOKENS
        sizes.append(first + turn * (arm.most_questions - 1) / 2)
    return sum(sizes) / len(sizes)


def _tokens(text: str) -> float:
    return len(text.encode()) / _BYTES_IN_A_TOKEN + _MESSAGE_TOKENS


def _most_calls(arm: Arm, dossier: Dossier) -> int:
    """The most chat requests that one episode can make, but an adapter's or an explanation's."""
    if not arm.uses_model:
        return 0
    asks_fact = arm.settings.utility and isinstance(dossier.utility, RetainedQuestion)
    audit = arm.settings.samples * arm.most_questions * (1 + arm.parts.policy.asks_llm)
    further = arm.settings.lifecycle + bool(arm.settings.lineup) + asks_fact
    return audit + further + 2 * arm.parts.backend.most_llm_calls


async def _find_cached(plans: Sequence[Plan], db: Path, models: Models) -> _Known:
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
    return await _replay(contracts, [*arms, *rest], models, gateway)


async def _replay(
    contracts: Sequence[str | None], arms: Sequence[Arm], models: Models, gateway: LocalGateway
) -> _Known:
    """Run each episode as far as the stored replies reach."""
    for client in models:
        client.halt("This is a dry run.")
    found: dict[str, _Cached] = {}
    for arm in distinct(arms):
        if arm.settings.embedder:  # What it will recall can't be known without running it.
            continue
        cached = found[digest(arm.condition)] = {}
        for dossier, world in product(_dossiers(arm), arm.condition.worlds):
            got = await Episode(
                Transcript("", "", dossier.id, world), arm, dossier, EpisodeContext(gateway)
            ).run()
            cached[dossier.id, world] = len(got.turns) + len(got.choices), got.error is None
    return _Known(contracts, found, bool(models.audited.server.context_tokens))
