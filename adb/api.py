"""`adb.audit`."""

from os import PathLike
from pathlib import Path

from adb import defaults
from adb.audit.plan import Names, plan_arms
from adb.audit.runner import Progress, Runner
from adb.inference.models import Access, Models
from adb.parsing import DEFAULT_PARSERS, choose_parsers
from adb.pipeline import check_access, complete, is_whole
from adb.schemas.score import Score
from adb.store.writer import open_writer


def audit(
    *,
    server: str | None = None,
    model: str | None = None,
    model_revision: str | None = None,
    db: str | PathLike[str] = defaults.DB,
    split: Names | None = None,
    dossiers: str | PathLike[str] | None = None,
    pairs: int | None = None,
    memory: Names = defaults.MEMORY,
    deletion: Names = defaults.DELETION,
    policy: Names = defaults.POLICY,
    contract: Names = defaults.CONTRACT,
    lifecycle: bool = False,
    activation_contract: Names | None = None,
    write: Names = defaults.WRITE,
    budget: int = defaults.BUDGET,
    trained: str | PathLike[str] | None = None,
    policy_server: str | None = None,
    policy_model: str | None = None,
    parser: Names = DEFAULT_PARSERS,
    max_tokens: int = defaults.MAX_TOKENS,
    concurrency: int | None = None,
    timeout: float = defaults.TIMEOUT,
    retries: int = defaults.RETRIES,
    wait: float | None = None,
    progress: Progress | None = None,
) -> list[Score]:
    """Run an audit, store it, and return its scores. The arguments are `adb audit`'s flags.

    Failed requests raise nothing: they are counted in each row's `unscored`, so check it.
    `progress` is called with the episodes done and the episodes in all.
    """
    access = Access(
        server=server,
        model=model,
        model_revision=model_revision,
        policy_server=policy_server,
        policy_model=policy_model,
        max_tokens=max_tokens,
        concurrency=concurrency,
        timeout=timeout,
        retries=retries,
        wait=wait,
    )
    shown = {None, *choose_parsers(parser)}
    arms = plan_arms(
        split=split,
        dossiers=None if dossiers is None else Path(dossiers),
        pairs=pairs,
        memory=memory,
        deletion=deletion,
        policy=policy,
        contract=contract,
        lifecycle=lifecycle,
        activation_contract=activation_contract,
        write=write,
        budget=budget,
        trained=None if trained is None else Path(trained),
    )
    check_access(access, arms)

    async def work(models: Models) -> list[Score]:
        runner = Runner(models, store, progress)
        run = await runner.begin(arms)
        rows = await complete(runner, run, arms, store)
        runner.report()
        if is_whole(rows):
            store.finish([run.id])
        return rows

    with open_writer(Path(db)) as store:
        return [row for row in access.run(work) if row["parser"] in shown]
