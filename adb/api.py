"""`adb.audit`: it joins the audit and the analysis, which don't know each other."""

import logging
from os import PathLike
from pathlib import Path

import anyio

from adb import defaults
from adb.analysis.scores import scores, verdicts
from adb.audit.plan import Names, plan_arms
from adb.audit.runner import Progress, Runner
from adb.errors import InputError
from adb.inference.client import ChatClient
from adb.inference.http import Http
from adb.inference.preflight import identify, wait_until_up
from adb.inference.serving.locate import Target, locate
from adb.parsing import DEFAULT_PARSERS, PARSERS, choose_parsers
from adb.schemas.run import Run
from adb.schemas.score import Score
from adb.store.reader import Result, open_reader
from adb.store.writer import Writer, open_writer

log = logging.getLogger(__name__)

_RANGES = {
    "pairs": (1, 10**9),
    "budget": (1, 1000),
    "concurrency": (1, 4096),
    "max_tokens": (1, 1_000_000),
    "timeout": (0.001, 86_400),
    "retries": (0, 100),
    "wait": (0, 86_400),
}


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
    budget: int = defaults.BUDGET,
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
    _check_ranges(
        pairs=pairs,
        budget=budget,
        concurrency=concurrency,
        max_tokens=max_tokens,
        timeout=timeout,
        retries=retries,
        wait=wait,
    )
    shown = choose_parsers(parser)
    arms = plan_arms(
        split=split,
        dossiers=None if dossiers is None else Path(dossiers),
        pairs=pairs,
        memory=memory,
        deletion=deletion,
        policy=policy,
        contract=contract,
        budget=budget,
    )

    async def run(target: Target, store: Writer) -> list[Score]:
        async with Http(target.address, timeout=timeout, retries=retries) as http:
            await wait_until_up(http, wait)
            found = await identify(http, target.model, model_revision)
            log.info(
                "Auditing %s (revision %s) on %s at %s.",
                *(found.model, found.revision or "unknown", found.dialect, http.address.root),
            )
            client = ChatClient(http, found, max_tokens=max_tokens, concurrency=concurrency)
            runner = Runner(arms, client, store)
            await runner.begin()
            try:
                await runner.run_all(progress)
            finally:
                rows = _publish(runner.run, store)
        return rows

    with open_writer(Path(db)) as store, locate(server, model) as target:
        return [row for row in anyio.run(run, target, store) if row["parser"] in shown]


def _publish(run: Run, store: Writer) -> list[Score]:
    """Score what was stored, under every parser, for the SQL views."""
    store.journal.fold_all()
    with open_reader(store.path) as reader:
        results = [Result(run, planned) for planned in run.conditions]
        stored = [(result, list(reader.pairs(result))) for result in results]
    rows = [row for result, pairs in stored for row in scores(result, pairs, PARSERS)]
    judged = (verdict for result, pairs in stored for verdict in verdicts(result, pairs, PARSERS))
    finished = not any(row["unscored"] for row in rows if row["parser"] == "official")
    store.end(run.id, rows, judged, finished=finished)
    return rows


def _check_ranges(**settings: float | None) -> None:
    for name, value in settings.items():
        low, high = _RANGES[name]
        if value is not None and not low <= value <= high:
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} must be from {low:,} to {high:,}, not {value}.")
