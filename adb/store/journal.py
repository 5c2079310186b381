"""Each record goes to a journal file at once, and into the database by batches."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from adb.schemas.chat import Call
from adb.schemas.transcript import Transcript
from adb.store.connection import connect
from adb.store.tables import insert

_DECODER = msgspec.json.Decoder(Call | Transcript)
_TABLES = {
    Call: ("_calls", ["id"]),
    Transcript: ("_transcripts", ["run_id", "condition_id", "dossier_id", "world"]),
}


class Journal:
    """Folding replaces rows by key, so a file that a crash left half folded can be folded again."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._open_path = Path(f"{database}.journal")
        self._sealed_path = Path(f"{database}.journal.sealed")
        self._file: BinaryIO | None = None

    def append(self, record: Call | Transcript) -> None:
        if self._file is None:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
            self._file = os.fdopen(os.open(self._open_path, flags, 0o600), "ab")
        self._file.write(msgspec.json.encode(record) + b"\n")
        self._file.flush()

    def seal(self) -> bool:
        """Set the records so far aside to be folded. Say whether there are any."""
        if not self._sealed_path.exists() and self._open_path.exists():
            file, self._file = self._file, None
            if file:
                file.close()
            self._open_path.replace(self._sealed_path)
        return self._sealed_path.exists()

    def fold_sealed(self, patience: float) -> None:
        """This may run in a thread while more is appended."""
        with connect(self._database, write=True, patience=patience) as connection:
            connection.begin()
            for kind, (table, key) in _TABLES.items():
                records = (record for record in self._sealed() if isinstance(record, kind))
                insert(connection, table, records, key=key)
            connection.commit()
        self._sealed_path.unlink()

    def fold_all(self) -> None:
        while self.seal():
            self.fold_sealed(patience=15)

    def _sealed(self) -> Iterator[Call | Transcript]:
        with self._sealed_path.open("rb") as file:
            for line in file:
                try:
                    yield _DECODER.decode(line)
                except (msgspec.DecodeError, UnicodeDecodeError):
                    continue  # Torn by a crash. Its pair is unscored until it is asked again.
