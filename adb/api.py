"""`adb.audit` and `adb.scan`."""

from collections.abc import Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path

from adb import defaults, loops
from adb.adapters.setup import Setup
from adb.audit.plan import Names, plan_arms
from adb.audit.runner import Progress
from adb.errors import InputError
from adb.inference.models import Access
from adb.parsing import DEFAULT_PARSERS, choose_parsers
from adb.pipeline import check_access, run_arms
from adb.schemas.score import Score


def audit(
    *,
    server: Names | None = None,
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
    retained: bool = False,
    lineage: float | Sequence[float] = 1,
    echo: bool = False,
    explain: bool = False,
    memory_llm: str | None = None,
    embedder: str | None = None,
    embedder_model: str | None = None,
    settle: float = 0,
    reopen: bool = False,
    parser: Names = DEFAULT_PARSERS,
    max_tokens: int = defaults.MAX_TOKENS,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int = defaults.RETRIES,
    wait: float | None = None,
    replicates: int = 1,
    shard: str | None = None,
    ray: str | None = None,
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
        ray=ray,
    )
    loops.meanwhile(lambda: import_module("aiohttp"))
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
        retained=retained,
        lineage=lineage,
        echo=echo,
        explain=explain,
        replicates=replicates,
        shard=shard,
        setup=Setup(memory_llm, embedder, embedder_model, settle, reopen),
    )
    check_access(access, arms)
    return [row for row in run_arms(arms, access, Path(db), progress) if row["parser"] in shown]


def scan(
    *,
    memory: Names = defaults.MEMORY,
    deletion: Names = defaults.DELETION,
    db: str | PathLike[str] = defaults.DB,
    split: Names | None = None,
    dossiers: str | PathLike[str] | None = None,
    pairs: int | None = None,
    retained: bool = False,
    lineage: float | Sequence[float] = 1,
    echo: bool = False,
    memory_llm: str | None = None,
    embedder: str | None = None,
    embedder_model: str | None = None,
    settle: float = 0,
    reopen: bool = False,
    server: Names | None = None,
    model: str | None = None,
    model_revision: str | None = None,
    max_tokens: int = defaults.MAX_TOKENS,
    concurrency: int | None = None,
    timeout: float | None = None,
    retries: int = defaults.RETRIES,
    wait: float | None = None,
    shard: str | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
) -> list[Score]:
    """Search for residue, store it, and return its scores. The arguments are `adb scan`'s flags.

    A layer that was not measured has no row. An adapter's failures are counted in `unscored`.
    """
    access = Access(
        server=server,
        model=model,
        model_revision=model_revision,
        max_tokens=max_tokens,
        concurrency=concurrency,
        timeout=timeout,
        retries=retries,
        wait=wait,
        ray=ray,
    )
    names_model = bool(access.servers) or model is not None
    if names_model and memory_llm == "copying":
        raise InputError(
            "With --memory-llm copying a scan uses no model. Drop --server and --model."
        )
    arms = plan_arms(
        split=split,
        dossiers=None if dossiers is None else Path(dossiers),
        pairs=pairs,
        memory=memory,
        deletion=deletion,
        retained=retained,
        lineage=lineage,
        echo=echo,
        setup=Setup(memory_llm, embedder, embedder_model, settle, reopen),
        shard=shard,
        scan=True,
        has_model=names_model,
    )
    return run_arms(arms, access, Path(db), progress)
