"""Runs as a folder of Parquet files: small enough to publish, and whole enough to score again."""

import glob
from collections.abc import Sequence
from pathlib import Path

import duckdb

from adb.common.scratch import scratch_folder
from adb.errors import InputError
from adb.store.connection import Connection, connect, first_line, is_blank
from adb.store.format import MIGRATIONS, bring_up_to_date, migrate
from adb.store.reader import CALL_IDS, open_reader

_LEDGER = "_migrations"
_OF_RUNS = "WHERE run_id IN $runs"
_KEPT = {
    _LEDGER: "",
    "_runs": "WHERE id IN $runs",
    "_starts": _OF_RUNS,
    "_dossiers": """d WHERE EXISTS (
        FROM _runs r, unnest(r.conditions) AS planned(c) WHERE r.id IN $runs
        AND c.condition.corpus_digest = d.corpus_digest AND d.position < c.pairs
    ) ORDER BY corpus_digest, position""",
    # Neighbours in these orders are alike, and so compress well.
    "_calls": f"""{_OF_RUNS} OR id IN (
        SELECT {CALL_IDS}
        FROM _transcripts {_OF_RUNS}
    ) ORDER BY request""",
    "_transcripts": f"{_OF_RUNS} ORDER BY dossier_id, world, run_id, condition_id",
    "_verdicts": f"{_OF_RUNS} ORDER BY ALL",
    "_scores": _OF_RUNS,
    "_experiments": _OF_RUNS,
    "_trials": _OF_RUNS,
}


def pack(db: Path, folder: Path, runs: Sequence[str]) -> None:
    """With no runs named, all of them. A run brings along the trials that it rests on."""
    with open_reader(db) as reader:
        ids = [reader.run(run).id for run in runs] or [r.id for r in reader.runs()]
        trials = f"SELECT unnest([m.run_id FOR m IN members]) FROM _experiments {_OF_RUNS}"
        ids += [id for (id,) in reader.connection.execute(trials, {"runs": ids}).fetchall()]
        if any(folder.glob("*.parquet")):
            raise InputError(f"{folder} already holds Parquet files. Name an empty folder.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # They hold the targets.
        for table, kept in _KEPT.items():
            reader.connection.execute(
                f"COPY (FROM {table} {kept}) TO $file (FORMAT parquet, COMPRESSION zstd, "
                "COMPRESSION_LEVEL 15)",
                {"file": _file(folder, table)} | ({"runs": ids} if kept else {}),
            )


def unpack(folder: Path, db: Path) -> None:
    """Fill a database of the archive's own format, and then migrate it like any other."""
    if not is_blank(db):
        raise InputError(f"{db} already exists. Name a new file with --db.")
    with scratch_folder(db.parent) as scratch:
        copy = Path(scratch, db.name)
        with connect(copy, write=True) as connection:
            try:
                _load(connection, folder)
            except duckdb.Error as error:
                raise InputError(
                    f'{folder} is no whole archive from "adb archive pack": {first_line(error)}'
                ) from None
        bring_up_to_date(copy)
        copy.chmod(0o600)
        copy.replace(db)


def _load(connection: Connection, folder: Path) -> None:
    ledger = [_pattern(folder, _LEDGER)]
    [(format,)] = connection.execute("SELECT count(*) FROM read_parquet(?)", ledger).fetchall()
    if format > len(MIGRATIONS):
        raise InputError(f"{folder} has format {format}, which is newer: upgrade afterdeletebench.")
    migrate(connection, 0, format)
    connection.execute(f"DELETE FROM {_LEDGER}")
    for (table,) in connection.execute("SELECT table_name FROM duckdb_tables()").fetchall():
        connection.execute(
            f"INSERT INTO {table} BY NAME FROM read_parquet(?, hive_partitioning = false)",
            [_pattern(folder, table)],
        )


def _file(folder: Path, table: str) -> str:
    return str(folder.absolute() / f"{table.removeprefix('_')}.parquet")


def _pattern(folder: Path, table: str) -> str:
    return glob.escape(_file(folder, table))  # DuckDB reads a path as a pattern.
