"""Runs that store trials in place of paired worlds: those of `adb verify` and `adb find`."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from adb.schemas.history import StoredTrial, Trial
from adb.schemas.judgement import Rule
from adb.schemas.run import NO_MODEL, Run, Store, TrialPlan
from adb.store.reader import open_reader
from adb.store.writer import Writer, open_writer


class TrialRun:
    """A run that is being stored. `trials` has those of its earlier starts too, by id."""

    def __init__(self, run: Run, writer: Writer, earlier: Sequence[Trial]) -> None:
        self.id = run.id
        self.trials = {trial.id: trial for trial in earlier}
        self._run, self._writer = run, writer

    def add(self, trial: Trial) -> None:
        """Store a trial at once, in place of any with its id. It survives a SIGKILL."""
        self._writer.journal.append(StoredTrial(self.id, trial.id, trial))
        self.trials[trial.id] = trial

    def finish(self) -> None:
        """Say that nothing is left to run. Until then the run can't pass, and can be resumed."""
        self._writer.journal.append(replace(self._run, finished=True))


@contextmanager
def open_run(
    db: Path,
    plan: TrialPlan,
    rule: Rule,
    *,
    digest: str,
    labels: Sequence[str] = (),
    stores: Sequence[Store] = (),
    model: str = NO_MODEL,
) -> Iterator[TrialRun]:
    """Start a run, or resume the unfinished one that has this plan and digest.

    The digest covers whatever else decides the trials, and is the same in every shard. What was
    added can be read from the database once the block ends, however it ends.
    """
    run = Run(
        id=uuid.uuid4().hex[:12],
        plan_digest=digest,
        model=model,
        revision=None,
        server="",
        server_version=None,
        adb_version=version("afterdeletebench"),
        started_at=datetime.now(UTC),
        conditions=(),
        labels=tuple(labels),
        stores=tuple(stores),
        rule=rule,
        plan=plan,
    )
    with open_writer(db) as writer:
        with open_reader(db) as reader:
            same = [each for each in reader.runs() if _what_it_runs(each) == _what_it_runs(run)]
            if same and not same[-1].finished:
                run = replace(run, id=same[-1].id, started_at=same[-1].started_at)
            earlier = reader.trials(run.id)
        writer.begin(run, ())
        try:
            yield TrialRun(run, writer, earlier)
        finally:
            writer.journal.fold_all()
            writer.publish(run.id, (), (), finished=False)


def _what_it_runs(run: Run) -> tuple[object, ...]:
    return run.plan, run.plan_digest, run.model, run.adb_version
