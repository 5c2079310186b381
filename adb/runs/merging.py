"""`adb merge`: several databases as one, in which a command's shards are one run again."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from adb.analysis.stored import latest_trials
from adb.common.scratch import scratch_folder
from adb.errors import InputError
from adb.runs.pipeline import is_whole, publish
from adb.schemas.base import digest
from adb.schemas.gaps import gap_text
from adb.schemas.run import Planned, Run
from adb.store.connection import is_blank
from adb.store.journal import Journal
from adb.store.merge import copy_runs, order_by_time, replace_shards
from adb.store.reader import open_reader
from adb.store.writer import open_writer

log = logging.getLogger(__name__)

_MISSING_SHOWN = 10


def merge(sources: Sequence[Path], output: Path) -> list[str]:
    """It appears whole or not at all. Return what is still missing from it."""
    if output.is_symlink() or output.exists():
        raise InputError(f"{output} already exists. Name a new one with -o.")
    if not output.parent.is_dir():
        raise InputError(f"Can't create {output}: there is no folder {output.parent}.")
    for source in sources:
        with open_reader(source) as reader:
            reader.results(required=False)
        if Journal(source.resolve()).pending:
            with open_writer(source):  # This folds in what a killed job left.
                pass
    is_blank(output)
    with scratch_folder(output.parent) as scratch:
        with open_writer(Path(scratch, "merged.duckdb")) as store:
            for source in sources:
                copy_runs(source, store.path)
            histories = [_runs(source) for source in sources]
            order_by_time(store.path, histories)
            gaps = [*_join_shards(store.path), *_missing_trials(store.path)]
            runs = _runs(store.path)
            latest = {each.id: run.id for run in runs for each in run.conditions}
            for run in (each for each in runs if each.conditions):
                whole = is_whole(publish(run, store, finish=True))
                if not whole and any(latest[each.id] == run.id for each in run.conditions):
                    gaps.append(f"Run {run.id} has unscored pairs. Run its command again first.")
        store.path.replace(output)
    log.info("Runs in %s: %d.", output, len(runs))
    return gaps


def _runs(db: Path) -> list[Run]:
    with open_reader(db) as reader:
        return reader.runs()


def _missing_trials(db: Path) -> list[str]:
    """Shards of trials stay runs of their own, and are judged together."""
    with open_reader(db) as reader:
        return [
            f"Run {each.run.id}: {gap_text(gap)}"
            for each in latest_trials(reader)
            for gap in each.trials[-1].outcomes[0].gaps
        ]


def _join_shards(db: Path) -> list[str]:
    """Shards join only if all are there, and they differ in nothing but their dossiers."""
    commands: dict[tuple[str, int], list[Run]] = defaultdict(list)
    for run in _runs(db):
        if run.conditions and (count := _shard(run)[1]) > 1:
            # One shard's requests may have needed an adaptation that another's did not.
            conditions = sorted(
                digest(replace(each, condition=each.condition.with_settings(adapted="")))
                for each in _unsharded(run)
            )
            commands[digest([conditions, run.adb_version]), count].append(run)
    gaps = []
    for (command, count), runs in commands.items():
        latest = {_shard(run)[0]: run for run in runs}
        if missing := [f"{n}/{count}" for n in range(1, count + 1) if n not in latest]:
            shown = ", ".join(missing[:_MISSING_SHOWN]) + (
                ", ..." if missing[_MISSING_SHOWN:] else ""
            )
            gaps.append(
                f"Run {runs[-1].id} lacks the shards {shown}, so the others are kept apart. Shards "
                "join only if they have the same model, dossiers, flags and version of adb."
            )
            continue
        shards = [latest[n] for n in sorted(latest)]
        if stale := [run for run in runs if run not in shards]:
            log.info("Left out, as their shards were run again: %d runs.", len(stale))
        ids = {
            part.id: whole.id
            for run in shards
            for part, whole in zip(run.conditions, _unsharded(run), strict=True)
        }
        replace_shards(db, shards, stale, _whole(shards, command), ids)
    return gaps


def _shard(run: Run) -> tuple[int, int]:
    return run.conditions[0].condition.shard_of


def _unsharded(run: Run) -> list[Planned]:
    whole = ((each.condition.with_settings(shard="1/1"), each.pairs) for each in run.conditions)
    return [Planned(c.id_on(run.model, run.revision), c, pairs) for c, pairs in whole]


def _whole(shards: Sequence[Run], command: str) -> Run:
    return replace(
        shards[0],
        id=digest([run.id for run in shards])[:12],
        plan_digest=command,
        server=" ".join(sorted({url for run in shards for url in run.server.split()})),
        started_at=min(run.started_at for run in shards),
        conditions=tuple(_unsharded(shards[0])),
        caveats=tuple(sorted({caveat for run in shards for caveat in run.caveats})),
        gaps=tuple(dict.fromkeys(gap for run in shards for gap in run.gaps)),
        finished=False,
        failed_since=tuple(sorted({name for run in shards for name in run.failed_since})),
    )
