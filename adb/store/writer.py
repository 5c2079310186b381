"""The one writer that a database has at a time."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio
import anyio.to_thread
import filelock
import msgspec

from adb.errors import InputError, StoreError
from adb.schemas.dossier import Dossier
from adb.schemas.run import Enrolment, Run
from adb.schemas.score import Score, Verdict
from adb.store.connection import Busy, Connection, connect, is_blank
from adb.store.format import bring_up_to_date
from adb.store.journal import Journal
from adb.store.tables import insert

_SECONDS_BETWEEN_FOLDS = 5


class Writer:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = Journal(path)
        self._begun = time.monotonic()

    def begin(self, run: Run, corpora: Iterable[tuple[str, Sequence[Dossier]]]) -> None:
        """Start or resume a run, which makes it the latest. Each corpus has its digest."""
        self._begun = time.monotonic()
        longest = dict(sorted(corpora, key=lambda corpus: len(corpus[1])))
        with self._transaction() as connection:
            insert(connection, "_runs", [run], key=["id"])
            connection.execute(
                "INSERT INTO _starts SELECT coalesce(max(sequence), 0) + 1, ?, NULL FROM _starts",
                [run.id],
            )
            # An adapter's code may have changed since a resumed run stored these.
            for planned in run.conditions:
                if planned.condition.adapted:
                    connection.execute(
                        "DELETE FROM _transcripts WHERE run_id = ? AND condition_id = ?",
                        [run.id, planned.id],
                    )
            for digest, dossiers in longest.items():
                [(stored,)] = connection.execute(
                    "SELECT count(*) FROM _dossiers WHERE corpus_digest = ?", [digest]
                ).fetchall()
                rows = (
                    msgspec.to_builtins(dossier)
                    | {"corpus_digest": digest, "position": position, "dossier": dossier}
                    for position, dossier in enumerate(dossiers[stored:], stored)
                )
                insert(connection, "_dossiers", rows)

    async def keep_folding(self) -> None:
        while True:
            await anyio.sleep(_SECONDS_BETWEEN_FOLDS)
            if self.journal.seal():
                with suppress(Busy):  # A reader can stay as long as it likes: the journal is safe.
                    await anyio.to_thread.run_sync(self.journal.fold_sealed, 2)

    def publish(self, run_id: str, scores: Iterable[Score], verdicts: Iterable[Verdict]) -> None:
        """Put the results of the run that was last begun in the views."""
        with self._transaction() as connection:
            for table, rows in (("_scores", scores), ("_verdicts", verdicts)):
                connection.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])
                insert(connection, table, rows)
            connection.execute(
                "UPDATE _starts SET seconds = ? "
                "WHERE sequence = (SELECT max(sequence) FROM _starts)",
                [time.monotonic() - self._begun],
            )

    def finish(self, run_ids: Sequence[str]) -> None:
        """Say that these runs have nothing left to resume."""
        with self._transaction() as connection:
            connection.execute("UPDATE _runs SET finished = true WHERE id IN ?", [run_ids])

    def enrol(self, enrolments: Iterable[Enrolment]) -> None:
        with self._transaction() as connection:
            insert(connection, "_experiments", enrolments, key=["name", "run_id"])

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with connect(self.path, write=True) as connection:
            connection.begin()
            yield connection
            connection.commit()


@contextmanager
def open_writer(path: Path) -> Iterator[Writer]:
    """Take the database, creating it if need be, and fold in what a crash left in its journal."""
    is_blank(path)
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
        writer.journal.fold_all()
        yield writer
