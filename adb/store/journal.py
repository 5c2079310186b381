"""Each record goes to a journal file at once, and into the database by batches."""

import os
from io import BufferedReader
from pathlib import Path

import msgspec

from adb.errors import StoreError
from adb.schemas.chat import Call
from adb.schemas.history import StoredTrial
from adb.schemas.run import Run
from adb.schemas.transcript import Transcript
from adb.store.connection import Connection, connect
from adb.store.tables import BATCH_BYTES, begin, upsert

Record = Call | Transcript | Run | StoredTrial
_DECODER = msgspec.json.Decoder(Record)
# DuckDB holds what it is given in memory, twice over, until the database is closed.
_BYTES_AT_ONCE = 32_000_000
_TABLES = {
    Run: ("_runs", ["id"]),
    StoredTrial: ("_trials", ["run_id", "id"]),
    Call: ("_calls", ["id"]),
    Transcript: ("_transcripts", ["run_id", "condition_id", "dossier_id", "world"]),
}


class Journal:
    """A record replaces any before it with its key, so a file can safely be folded twice."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._open_path = Path(f"{database}.journal")
        self._sealed_path = Path(f"{database}.journal.sealed")
        self._file: int | None = None
        self._torn = False

    @property
    def pending(self) -> bool:
        return self._open_path.exists() or self._sealed_path.exists()

    def append(self, record: Record) -> None:
        line = (b"\n" if self._torn else b"") + msgspec.json.encode(record) + b"\n"
        try:
            if self._file is None:
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
                self._file = os.open(self._open_path, flags, 0o600)
            self._torn = True
            while line:
                line = line[os.write(self._file, line) :]
            self._torn = False
        except OSError as error:
            raise StoreError(
                f"Can't write {self._open_path}: {error.strerror}. What was stored is kept, and "
                "the same command resumes."
            ) from None

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)

    def seal(self) -> bool:
        """Set the records so far aside to be folded. Say whether there are any."""
        if not self._sealed_path.exists() and self._open_path.exists():
            self.close()
            self._open_path.replace(self._sealed_path)
        return self._sealed_path.exists()

    def fold_sealed(self, patience: float | None = None) -> None:
        """This may run in a thread while more is appended."""
        with self._sealed_path.open("rb") as file:
            while file.peek(1):
                with connect(self._database, write=True, patience=patience) as connection:
                    _fold(file, connection)
        self._sealed_path.unlink()

    def fold_all(self) -> None:
        while self.seal():
            self.fold_sealed()


def _fold(file: BufferedReader, connection: Connection) -> None:
    end = file.tell() + _BYTES_AT_ONCE
    # Each thread would hold a column of long replies, and take a core from the audit.
    connection.execute("SET threads = 1")
    begin(connection)
    while file.tell() < end and (lines := file.readlines(BATCH_BYTES)):
        records = list(filter(None, map(_whole, lines)))
        for kind, (table, key) in _TABLES.items():
            upsert(connection, table, (r for r in records if isinstance(r, kind)), key)
    connection.commit()


def _whole(line: bytes) -> Record | None:
    try:
        record: Record = _DECODER.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None  # Torn by a crash. Its pair is unscored until it is asked again.
    return record
