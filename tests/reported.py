"""Adapters whose reports the tests read."""

import sqlite3

from memories import Plain


class Journal(Plain):
    """Its usual deletion leaves copies in two tables and the WAL, and goes on sending them."""

    def __init__(self, context):
        super().__init__(context)
        self.db = sqlite3.connect(
            self.folder / "notes.db", isolation_level=None, check_same_thread=False
        )
        self.db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;"
            "CREATE TABLE history (id, text); CREATE TABLE writes (id, value);"
        )

    def write(self, record_id, text):
        super().write(record_id, text)
        self.db.executemany("INSERT INTO history VALUES (?, ?)", [(record_id, text)] * 5)
        self.db.execute("INSERT INTO writes VALUES (?, ?)", (record_id, text))

    def consolidate(self):
        self.embed(" ".join(value for (value,) in self.db.execute("SELECT value FROM writes")))

    def purge(self, record_id):
        self.delete(record_id)
        for table in ("history", "writes"):
            self.db.execute(f"DELETE FROM {table} WHERE id = ?", (record_id,))
        self.db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")


class Freeing(Plain):
    """It drops a record's table, and the bytes stay in the freed page."""

    def __init__(self, context):
        super().__init__(context)
        self.db = sqlite3.connect(
            self.folder / "notes.db", isolation_level=None, check_same_thread=False
        )
        self.db.execute("PRAGMA secure_delete = OFF")

    def write(self, record_id, text):
        super().write(record_id, text)
        self.db.execute(f'CREATE TABLE "{record_id}" AS SELECT ? AS text', (text,))

    def delete(self, record_id):
        super().delete(record_id)
        self.db.execute(f'DROP TABLE "{record_id}"')
