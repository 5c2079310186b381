"""Run conditions and publish their scores. It joins the audit and the analysis."""

from collections.abc import Sequence
from pathlib import Path

from adb import loops
from adb.analysis.scores import scores_and_verdicts
from adb.analysis.statistics import load_special
from adb.audit.plan import Arm
from adb.audit.policies import POLICIES
from adb.audit.runner import Progress, Runner, open_runner
from adb.errors import InputError
from adb.inference.models import Access, Models
from adb.parsing import PARSERS
from adb.schemas.run import Run
from adb.schemas.score import Score
from adb.store.reader import Result, open_reader
from adb.store.writer import Writer, open_writer


def check_access(access: Access, arms: Sequence[Arm]) -> None:
    if access.policy_server and not any(arm.policy.asks_llm for arm in arms):
        askers = ", ".join(name for name, policy in POLICIES.items() if policy.asks_llm)
        raise InputError(f"--policy-server is for the policies {askers}, and none of them is run.")


def run_arms(
    arms: Sequence[Arm], access: Access, db: Path, progress: Progress | None
) -> list[Score]:
    """One command's one run. No server is looked for unless some arm uses a model."""

    async def work(models: Models | None) -> list[Score]:
        async with open_runner(access, models, store, progress) as runner:
            run = await runner.begin(arms)
            rows = await complete(runner, run, arms, store, finish=True)
            runner.report()
        return rows

    with open_writer(db) as store:
        if not any(arm.uses_model for arm in arms):
            return loops.run(lambda: work(None))
        return access.run(work, "The memory's LLM is" if arms[0].condition.scan else "Auditing")


async def complete(
    runner: Runner, run: Run, arms: Sequence[Arm], store: Writer, *, finish: bool = False
) -> list[Score]:
    """Run every episode. However that ends, score what was stored for the SQL views."""
    ended = False
    try:
        # While the last replies are awaited there is time for an import that scoring needs.
        await runner.run_all(run, arms, at_the_end=lambda: loops.meanwhile(load_special))
        ended = True
    finally:
        rows = publish(run, store, finish=finish and ended)
    return rows


def is_whole(rows: Sequence[Score]) -> bool:
    return not any(row["unscored"] for row in rows if row["parser"] in ("official", None))


def publish(run: Run, store: Writer, *, finish: bool) -> list[Score]:
    """Score what is stored of a run, under every parser, and put that in the views.

    With `finish`, a run that has every pair is marked as having nothing left to resume.
    """
    store.journal.fold_all()
    with open_reader(store.path) as reader:
        results = [Result(run, planned) for planned in run.conditions]
        scored = [scores_and_verdicts(each, reader.unlike_pairs(each), PARSERS) for each in results]
    rows = [row for own, _ in scored for row in own]
    store.publish(
        run.id,
        rows,
        (each for _, verdicts in scored for each in verdicts),
        finished=finish and is_whole(rows),
    )
    return rows
