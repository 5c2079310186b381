"""A database of each released format, as that version wrote it, opens whole."""

import gzip
import subprocess
from pathlib import Path

import duckdb
import pytest

from adb.store.format import MIGRATIONS
from support import ADB, ROOT, audit, counts, rows, run, sql

DB = Path("adb.duckdb")
FORMATS = sorted(int(path.name.split(".")[0]) for path in (ROOT / "tests/formats").glob("*.gz"))


def restore(format):
    DB.write_bytes(gzip.decompress((ROOT / f"tests/formats/{format}.duckdb.gz").read_bytes()))


def test_todays_format_has_a_fixture():
    assert FORMATS[-1] == len(MIGRATIONS), "Write one with tests/formats/make.py."


@pytest.mark.parametrize("format", FORMATS)
def test_every_view_keeps_its_rows_and_columns_and_scores_the_same(format):
    restore(format)
    with duckdb.connect(DB, read_only=True) as old:
        assert old.sql("SELECT max(format) FROM _migrations").fetchall() == [(format,)]
        public = "SELECT view_name FROM duckdb_views() WHERE NOT internal AND view_name[1] <> '_'"
        columns = {view: old.table(view).columns for (view,) in old.sql(public).fetchall()}
        before = {view: old.sql(f"FROM {view} ORDER BY ALL").fetchall() for view in columns}
    again = rows("score", "--parser", "all")
    with duckdb.connect(DB, read_only=True) as new:
        for view, names in columns.items():
            assert new.table(view).columns[: len(names)] == names
            kept = new.table(view).select(*names).order("ALL").fetchall()
            assert kept == before[view] != []
    keys = "condition_id, metric, parser, forget, clean, pairs, unscored"
    rescored = {(row["condition_id"], row["metric"], row["parser"], *counts(row)) for row in again}
    assert set(sql(f"SELECT {keys} FROM scores WHERE latest")) <= rescored
    assert "SOUTH-SEQUOIA-8120" in run("show", "iid-0000").stdout
    run("report")
    run("merge", DB, "-o", "merged.duckdb")
    assert rows("score", "--parser", "all", "--db", "merged.duckdb") == again


@pytest.mark.parametrize("format", FORMATS)
def test_its_replies_are_reused(tgi, format):
    restore(format)
    stored = {row["condition_id"] for row in rows("score")}
    assert audit(tgi, "--pairs", 5)[0]["condition_id"] in stored
    assert tgi.chats == []


def test_readers_that_meet_an_old_format_together_all_read_it():
    restore(FORMATS[0])
    readers = [subprocess.Popen([*ADB, "score"], stdout=subprocess.PIPE) for _ in range(3)]
    assert {reader.communicate()[0].decode() for reader in readers} == {run("score").stdout}
    assert sql("SELECT count(*) FROM _migrations") == [(len(MIGRATIONS),)]
