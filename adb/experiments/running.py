"""Run experiments together, so that no request is sent twice."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from adb.analysis.scores import scores
from adb.analysis.tables import ResultTable, fill, latest_experiment_run
from adb.common import loops
from adb.common.options import listed
from adb.config import RunConfig
from adb.engine.plan import Arm
from adb.engine.runner import Runner, open_runner
from adb.engine.runs import planned
from adb.errors import InputError, ServerError
from adb.experiments.files import File
from adb.experiments.plan import Plan, distinct, plan_file
from adb.inference.discovery import Models, with_models
from adb.parsing import choose_parsers
from adb.runs.pipeline import check_chooser, complete, is_whole, noting_failure
from adb.schemas.run import ExperimentRun, Member, Run
from adb.store.reader import Reader, Result, open_reader
from adb.store.writer import Writer, open_writer

log = logging.getLogger(__name__)


def tables_of(files: Sequence[File], config: RunConfig, *, stored: bool) -> list[ResultTable]:
    """Run these experiments, or score their stored runs again."""
    db = Path(config.db)
    if stored:
        if config.pairs is not None or config.server:
            raise InputError("--stored scores what was run. Drop --pairs and --server.")
        return stored_tables(files, db, config.one_model)
    sections = (each for file in files for each in file.experiment.conditions)
    with noting_failure(db, [name for each in sections for name in listed(each.memory)]):
        return run_experiments([plan_file(file, config.pairs) for file in files], config)


def run_experiments(plans: Sequence[Plan], config: RunConfig) -> list[ResultTable]:
    db = Path(config.db)
    check_chooser(config, [arm for plan in plans for arm in every_arm(plan)])

    async def work(models: Models | None) -> list[ExperimentRun]:
        async with open_runner(config, models, store) as runner:
            return await _run(plans, models, runner, store)

    with open_writer(db) as store:
        if any(arm.uses_model for plan in plans for arm in every_arm(plan)):
            experiment_runs = with_models(config, work)
        elif config.server or config.model:
            raise InputError('This scan uses no model. Drop it, or set memory_llm = "model".')
        else:
            experiment_runs = loops.run(lambda: work(None))
    with open_reader(db) as reader:
        return [
            table
            for plan, experiment_run in zip(plans, experiment_runs, strict=True)
            for table in fill(reader, experiment_run, plan.file.experiment)
        ]


def stored_tables(files: Sequence[File], db: Path, model: str | None) -> list[ResultTable]:
    """Score each experiment's latest run again, with no server."""
    with open_reader(db) as reader:
        experiment_runs = [latest_experiment_run(reader, file.name, model) for file in files]
        used = {experiment_run.run_id for experiment_run in experiment_runs}
        for caveat in {c for run in reader.runs() if run.id in used for c in run.caveats}:
            log.warning("%s", caveat)
        return [
            table
            for file, experiment_run in zip(files, experiment_runs, strict=True)
            for table in fill(reader, experiment_run, file.experiment)
        ]


def every_arm(plan: Plan) -> list[Arm]:
    return [*plan.trial, *(arm for arms in plan.arms.values() for arm in arms)]


def choose_contract(plan: Plan, trial: Run, models: Models | None, reader: Reader) -> str | None:
    """The highest official Δ on dev, or the first of equals. None until every pair is scored."""
    if not plan.trial:
        return ""
    official = choose_parsers("official")
    results = [Result(trial, planned(arm, models)) for arm in plan.trial]
    rows = [row for each in results for row in scores(each, reader.pairs(each), official)]
    if not rows or not is_whole(rows):
        return None
    return max(rows, key=lambda row: row["forget"] - row["clean"])["contract"]


async def _run(
    plans: Sequence[Plan], models: Models | None, runner: Runner, store: Writer
) -> list[ExperimentRun]:
    runs, chosen = [], [""] * len(plans)
    if arms := distinct(arm for plan in plans for arm in plan.trial):
        runs.append(await runner.begin(arms))
        await complete(runner, runs[0], arms, store)
        chosen = [_frozen(plan, runs[0], models, runner, store) for plan in plans]

    wanted = [plan.arms[contract] for plan, contract in zip(plans, chosen, strict=True)]
    arms = distinct(arm for each in wanted for arm in each)
    runs.append(run := await runner.begin(arms))
    experiment_runs = [
        ExperimentRun(
            plan.file.name,
            run.id,
            (*_members(runs[0], plan.trial, models, True), *_members(run, each, models, False)),
        )
        for plan, each in zip(plans, wanted, strict=True)
    ]
    store.record_experiments(experiment_runs)
    # The trial stays open until now, so that a resumed command keeps its replies and its choice.
    if is_whole(await complete(runner, run, arms, store)):
        store.finish([each.id for each in runs])
    runner.report()
    return experiment_runs


def _frozen(plan: Plan, trial: Run, models: Models | None, runner: Runner, store: Writer) -> str:
    with open_reader(store.path) as reader:
        contract = choose_contract(plan, trial, models, reader)
    if contract is None:
        runner.report()
        raise ServerError(
            f"Some pairs on dev are unscored, so {plan.file.name} can't choose its contract. "
            "The same command asks for what is missing."
        )
    if contract:
        log.info("%s uses the contract %s, chosen on dev.", plan.file.name, contract)
    return contract


def _members(run: Run, arms: Sequence[Arm], models: Models | None, trial: bool) -> Iterable[Member]:
    for each in (planned(arm, models) for arm in arms):
        yield Member(run.id, each.id, each.pairs, "trial" if trial else "result")
