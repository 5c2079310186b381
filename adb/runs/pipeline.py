"""Run conditions and publish their scores. It joins the audit and the analysis."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import attrs

from adb.analysis.scores import pairs_for, scores_and_verdicts
from adb.analysis.statistics import load_special
from adb.common import loops
from adb.common.options import listed
from adb.config import RunConfig
from adb.engine.plan import Arm, plan_arms
from adb.engine.runner import Runner, open_runner
from adb.engine.runs import labels_of
from adb.engine.searching import Searching
from adb.errors import AdbError, InputError, LoadError, ServerError
from adb.inference.client import Allowance
from adb.inference.discovery import Models, with_models
from adb.inference.serving.locate import server_urls
from adb.memory import MEMORIES
from adb.parsing import PARSERS, Parser
from adb.policies import POLICIES
from adb.schemas.run import Run
from adb.schemas.score import Score
from adb.store.connection import is_blank
from adb.store.reader import Result, open_reader
from adb.store.writer import Writer, open_writer


@contextmanager
def noting_failure(db: Path, memories: Sequence[str]) -> Iterator[None]:
    """If these memories can't be run, an earlier pass must not stand in for today's."""
    try:
        yield
    except (LoadError, ServerError):
        # A reference memory is the same code as it was.
        if names := [name for name in memories if name not in MEMORIES]:
            with suppress(AdbError):
                if not is_blank(db):
                    with open_writer(db) as store:
                        store.note_failure(names)
        raise


def check_chooser(config: RunConfig, arms: Sequence[Arm]) -> None:
    if config.policy_server and not any(arm.parts.policy.asks_llm for arm in arms):
        askers = ", ".join(name for name, policy in POLICIES.items() if policy.asks_llm)
        raise InputError(f"--policy-server is for the policies {askers}, and none of them is run.")


def run_command(
    config: RunConfig, parsers: Mapping[str, Parser], scan: bool = False
) -> list[Score]:
    """One command's run on each model, scored under these parsers and every registered one."""
    with noting_failure(Path(config.db), listed(config.memory)):
        has_model = scan_has_model(config) if scan else True
        arms = plan_arms(config, shard=config.shard, scan=scan, has_model=has_model)
        check_chooser(config, arms)
        if len(listed(config.model)) > 1 and any(arm.uses_model for arm in arms):
            return _run_on_each(each_model(config), arms, parsers, scan)
        return run_arms(config, arms, parsers, scan=scan)


def each_model(config: RunConfig) -> list[RunConfig]:
    if len(models := listed(config.model)) > 1 and config.model_revision:
        raise InputError("--model-revision is one model's. Run the command once for each.")
    return [attrs.evolve(config, model=name) for name in models] or [config]


def _run_on_each(
    configs: Sequence[RunConfig], arms: Sequence[Arm], parsers: Mapping[str, Parser], scan: bool
) -> list[Score]:
    async def name_of(models: Models) -> str:
        return models.audited.server.model

    if server_urls(listed(configs[0].server)):  # A misspelt name must not wait for its turn.
        configs = list({with_models(each, name_of, "Found"): each for each in configs}.values())
    allowance = Allowance(configs[0].max_calls)
    rows = [
        row
        for config in configs
        for row in run_arms(config, arms, parsers, scan=scan, allowance=allowance, finish=False)
    ]
    # All stay open until now, or a resumed command would ask the first models everything again.
    if is_whole(rows):
        with open_writer(Path(configs[0].db)) as store:
            store.finish(list({row["run_id"] for row in rows}))
    return rows


def scan_has_model(config: RunConfig) -> bool:
    names_model = bool(config.server or listed(config.model))
    if names_model and config.memory_llm == "copying":
        raise InputError(
            "With --memory-llm copying a scan uses no model. Drop --server and --model."
        )
    return names_model


def run_arms(
    config: RunConfig,
    arms: Sequence[Arm],
    parsers: Mapping[str, Parser],
    *,
    scan: bool,
    allowance: Allowance | None = None,
    finish: bool = True,
) -> list[Score]:
    async def work(models: Models | None) -> list[Score]:
        async with open_runner(
            config, models, store, searching.stores if searching else None
        ) as runner:
            planned = list(map(searching.arm, arms)) if searching else arms
            run = await runner.begin(planned)
            rows = await complete(
                runner, run, planned, store, {**PARSERS, **parsers}, finish=finish
            )
            runner.report()
        return rows

    labels_of(config)
    searching = Searching.of(config)
    with open_writer(Path(config.db)) as store:
        if not any(arm.uses_model for arm in arms):  # Then no server is looked for.
            if config.request is not None or config.max_calls:
                raise InputError("--request and --max-calls are for a model, and none is asked.")
            return loops.run(lambda: work(None))
        return with_models(config, work, "The memory's LLM is" if scan else "Auditing", allowance)


async def complete(
    runner: Runner,
    run: Run,
    arms: Sequence[Arm],
    store: Writer,
    parsers: Mapping[str, Parser] = PARSERS,
    *,
    finish: bool = False,
) -> list[Score]:
    """Run every episode. However that ends, score what was stored for the SQL views."""
    ended = False
    try:
        # While the last replies are awaited there is time for an import that scoring needs.
        await runner.run_all(run, arms, at_the_end=lambda: loops.meanwhile(load_special))
        ended = True
    finally:
        rows = publish(runner.as_adapted(run, arms), store, parsers, finish=finish and ended)
    return rows


def is_whole(rows: Sequence[Score]) -> bool:
    return not any(row["unscored"] for row in rows if row["parser"] in ("official", None))


def publish(
    run: Run, store: Writer, parsers: Mapping[str, Parser] = PARSERS, *, finish: bool
) -> list[Score]:
    """Score what is stored of a run, and put that in the views.

    With `finish`, a run that has every pair is marked as having nothing left to resume.
    """
    store.journal.fold_all()
    with open_reader(store.path) as reader:
        results = [Result(run, planned) for planned in run.conditions]
        scored = [
            scores_and_verdicts(each, pairs_for(reader, each, parsers), parsers) for each in results
        ]
    rows = [row for own, _ in scored for row in own]
    store.publish(
        run.id,
        rows,
        (each for _, verdicts in scored for each in verdicts),
        finished=finish and is_whole(rows),
    )
    return rows
