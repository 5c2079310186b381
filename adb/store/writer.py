"""The one writer that a database has at a time."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import anyio
import anyio.to_thread
import filelock

from adb.common.scratch import remove_abandoned
from adb.errors import InputError, StoreError
from adb.schemas.dossier import Dossier
from adb.schemas.run import ExperimentRun, Planned, Run
from adb.schemas.score import RecoveryGroup, Score
from adb.store.connection import Busy, Connection, connect, is_blank
from adb.store.format import bring_up_to_date
from adb.store.journal import Journal
from adb.store.reader import CALL_IDS
from adb.store.tables import begin, insert, upsert

_MOST_BETWEEN_FOLDS = 10
_FINISH = "UPDATE _runs SET finished = true WHERE id IN ?"
_SHARED_VERDICTS = """CREATE TEMP TABLE shared (
    run_id VARCHAR, condition_id VARCHAR, dossier_ids VARCHAR[],
    found STRUCT(world VARCHAR, metric VARCHAR, parser VARCHAR, turn INTEGER)[]
)"""


class Writer:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = Journal(path)
        self._begun: float | None = None

    def begin(self, run: Run, corpora: Iterable[Sequence[Dossier]]) -> None:
        """Start or resume a run, which makes it the latest. Each condition has its dossiers."""
        self._begun = time.monotonic()
        with self._transaction() as connection:
            upsert(connection, "_runs", [run], key=["id"])
            connection.execute(
                "INSERT INTO _starts SELECT coalesce(max(sequence), 0) + 1, ?, NULL FROM _starts",
                [run.id],
            )
            # An adapter's code may have changed since a resumed run stored these.
            for planned in run.conditions:
                if planned.condition.settings.adapter:
                    connection.execute(
                        "DELETE FROM _transcripts WHERE run_id = ? AND condition_id = ?",
                        [run.id, planned.id],
                    )
            for planned, dossiers in zip(run.conditions, corpora, strict=True):
                _add_dossiers(connection, planned, dossiers)

    async def keep_folding(self) -> None:
        started = time.monotonic()
        while True:
            # Often at first, so that a short run has little left at its end. Later a fold's fixed
            # cost grows with the file.
            await anyio.sleep(min(3 + (time.monotonic() - started) / 30, _MOST_BETWEEN_FOLDS))
            if self.journal.seal():
                with suppress(Busy):  # A reader can stay as long as it likes: the journal is safe.
                    await anyio.to_thread.run_sync(self.journal.fold_sealed, 2)

    def publish(
        self,
        run_id: str,
        scores: Sequence[Score],
        verdicts: Iterable[RecoveryGroup],
        *,
        finished: bool,
    ) -> None:
        """Put a run's results in the views."""
        with self._transaction() as connection:
            # The rows of a plug-in parser that an earlier command named stay.
            parsers = list({row["parser"] or "" for row in scores} | {""})
            for table in ("_scores", "_verdicts"):
                connection.execute(
                    f"DELETE FROM {table} WHERE run_id = ? AND coalesce(parser, '') IN ?",
                    [run_id, parsers],
                )
            insert(connection, "_scores", scores)
            connection.execute(_SHARED_VERDICTS)
            insert(connection, "shared", verdicts)
            connection.execute(
                "INSERT INTO _verdicts BY NAME SELECT * EXCLUDE each, unnest(each) FROM ("
                "SELECT run_id, condition_id, dossier_id, unnest(found) AS each FROM ("
                "SELECT *, unnest(dossier_ids) AS dossier_id FROM shared))"
            )
            if finished:
                connection.execute(_FINISH, [[run_id]])
            if self._begun is not None:
                connection.execute(
                    "UPDATE _starts SET seconds = ? "
                    "WHERE sequence = (SELECT max(sequence) FROM _starts)",
                    [time.monotonic() - self._begun],
                )

    def note_failure(self, memories: Sequence[str]) -> None:
        """These memories could not be run, so their stored results may no longer hold."""
        with self._transaction() as connection:
            connection.execute(
                "UPDATE _runs SET failed_since = list_distinct(failed_since || "
                "list_intersect(?::VARCHAR[], [c.condition.memory FOR c IN conditions] || "
                "coalesce(json_keys(plan, '$.memories'), [])))",
                [memories],
            )

    def withdraw_cut_prompts(self, run: Run, scope: str, tokens: int, error: str) -> None:
        """Take back the replies to prompts of so many tokens, and the episodes that used them."""
        self.journal.fold_all()
        # An adapter's own requests are not recorded in its episodes.
        relaying = [
            each.id
            for each in run.conditions
            if each.condition.settings.adapter and each.condition.settings.memory_llm == "model"
        ]
        with self._transaction() as connection:
            connection.execute(
                "UPDATE _calls SET reply = NULL, error = ? "
                "WHERE scope = ? AND reply.prompt_tokens = ?",
                [error, scope, tokens],
            )
            connection.execute(
                "UPDATE _transcripts SET error = $1 WHERE run_id = $2 AND error IS NULL AND ("
                "list_contains($3::VARCHAR[], condition_id) OR rowid IN (SELECT number FROM ("
                f"SELECT rowid AS number, {CALL_IDS} AS id FROM _transcripts WHERE run_id = $2"
                ") JOIN _calls USING (id) WHERE error = $1))",
                [error, run.id, relaying],
            )

    def finish(self, run_ids: Sequence[str]) -> None:
        """Say that these runs have nothing left to resume."""
        with self._transaction() as connection:
            connection.execute(_FINISH, [run_ids])

    def record_experiments(self, experiment_runs: Iterable[ExperimentRun]) -> None:
        with self._transaction() as connection:
            upsert(connection, "_experiments", experiment_runs, key=["name", "run_id"])

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with connect(self.path, write=True) as connection:
            begin(connection)
            yield connection
            connection.commit()


def _add_dossiers(connection: Connection, planned: Planned, dossiers: Sequence[Dossier]) -> None:
    digest = planned.condition.corpus_digest
    # An adapter can turn up another shard's target, which redaction must then know of.
    wanted = range(planned.pairs) if planned.condition.settings.adapter else planned.positions
    missing = connection.execute(
        "SELECT range FROM range(?, ?) WHERE range NOT IN "
        "(SELECT position FROM _dossiers WHERE corpus_digest = ?) ORDER BY range",
        [wanted.start, wanted.stop, digest],
    ).fetchall()
    insert(connection, "_dossiers", (_row(digest, n, dossiers[n]) for (n,) in missing))


def _row(corpus_digest: str, position: int, dossier: Dossier) -> dict[str, object]:
    columns = ("id", "domain", "structure", "attribute", "target")
    own = {column: getattr(dossier, column) for column in columns}
    return own | {"corpus_digest": corpus_digest, "position": position, "dossier": dossier}


@contextmanager
def open_writer(path: Path) -> Iterator[Writer]:
    """Take the database, creating it if need be, and fold in what a crash left in its journal."""
    is_blank(path)
    remove_abandoned(path.parent)
    if not path.parent.is_dir():
        raise InputError(f"Can't create {path}: there is no folder {path.parent}.")
    path = path.resolve()  # A link to the file must lead to the same lock and journal.
    try:
        lock = filelock.FileLock(f"{path}.lock", mode=0o600).acquire(blocking=False)
    except filelock.Timeout:
        raise StoreError(
            f"Another audit is writing to {path}. Wait for it, or name another file with --db."
        ) from None
    with lock:
        bring_up_to_date(path)
        writer = Writer(path)
        with closing(writer.journal):
            writer.journal.fold_all()
            yield writer
