"""Shards, and joining databases."""

import stat
import threading
from pathlib import Path

import pytest

from scripted import HANG_UP
from support import (
    audit,
    auditing,
    counts,
    eventually,
    figures,
    own,
    refusal,
    rows,
    run,
    scan,
    sql,
    undisturbed,
)

FLAGS = ["--pairs", 10, "--deletion=source", "--deletion=closure", "--lifecycle"]


def shards(server, *which, flags=FLAGS):
    for shard in which:
        audit(server, *flags, f"--shard={shard}/3", f"--db={shard}.duckdb")
    return [f"{shard}.duckdb" for shard in which]


@pytest.mark.parametrize("dialect", ["tgi", "vllm"])
def test_merged_shards_are_the_whole_run(start, dialect):
    server = start(dialect)
    files = shards(server, 3, 1, 2)
    assert [rows("score", "--db", each)[0]["pairs"] for each in files] == [4, 3, 3]
    before = [Path(each).read_bytes() for each in files]
    run("merge", *files, "-o", "adb.duckdb")
    assert figures(rows("score")) == undisturbed(server, *FLAGS)
    assert [Path(each).read_bytes() for each in files] == before
    assert stat.S_IMODE(Path("adb.duckdb").stat().st_mode) == 0o600
    for view in ("episodes", "turns", "verdicts", "scores", "writes", "memory_objects"):
        query = f"SELECT count(*) AS n FROM {view} WHERE latest"
        assert rows("sql", query) == rows("sql", query, "--db", "undisturbed.duckdb")
    assert [(each["finished"], each["pairs"]) for each in rows("runs")] == [(True, 20)]
    run("report")


def test_the_whole_command_then_reuses_every_reply(tgi):
    run("merge", *shards(tgi, 1, 2, 3), "-o", "adb.duckdb")
    tgi.chats = []
    audit(tgi, *FLAGS)
    assert tgi.chats == []


def test_a_missing_shard_is_named_and_can_be_added_later(tgi):
    said = refusal("merge", *shards(tgi, 1, 3), "-o", "some.duckdb", status=3)
    assert "lacks the shards 2/3" in said
    assert {row["options"]["shard"] for row in rows("score", "--db=some.duckdb")} == {"1/3", "3/3"}
    assert "different shards" in refusal("compare", "shard=1/3", "shard=3/3", "--db=some.duckdb")
    run("merge", "some.duckdb", *shards(tgi, 2), "-o", "adb.duckdb")
    assert figures(rows("score")) == undisturbed(tgi, *FLAGS)


@pytest.mark.parametrize(
    ("settings", "flags"),
    [({"revision": "f" * 40}, []), ({}, ["--max-tokens", 64]), ({}, ["--pairs", 11])],
)
def test_shards_that_differ_are_never_pooled(start, settings, flags):
    files = shards(start(), 1, 2) + shards(start(**settings), 3, flags=[*FLAGS, *flags])
    said = refusal("merge", *files, "-o", "adb.duckdb", status=3)
    assert "lacks the shards 3/3" in said
    assert "lacks the shards 1/3, 2/3" in said


def test_a_killed_shard_brings_its_journal_and_its_gap_is_unscored(tgi):
    files, release = shards(tgi, 1, 2), threading.Event()
    tgi.chats, tgi.intercept = [], lambda _: len(tgi.chats) == 14 and release.wait() and HANG_UP
    with auditing("--server", tgi.url, *FLAGS, "--shard=3/3", "--db=3.duckdb", "--concurrency=1"):
        eventually(lambda: len(tgi.chats) == 14)
    release.set()
    said = refusal("merge", *files, "3.duckdb", "-o", "adb.duckdb", status=3)
    assert "has unscored pairs" in said
    official = rows("score", status=3)[0]
    assert official["pairs"] > 6
    assert official["pairs"] + official["unscored"] == 10


def test_a_scans_shard_that_was_run_again_replaces_the_first_try():
    for shard in ("1/2", "2/2", "1/2"):
        scan(own("Summary"), "--shard", shard, "--db", "both.duckdb", pairs=4)
    run("merge", "both.duckdb", "-o", "adb.duckdb")
    assert counts(rows("score")[0]) == (4, 0, 4, 0)
    assert sql("SELECT count(*), count(DISTINCT run_id) FROM episodes") == [(8, 1)]


def test_other_runs_are_kept_apart_and_a_copy_doubles_nothing(start, tgi):
    run("paper", "contracts", "--pairs", 1, "--server", tgi.url, "--db", "it's.duckdb")
    audit(start(model="other/model"), "--pairs", 2, "--db", "b.duckdb")
    run("merge", "it's.duckdb", "b.duckdb", "it's.duckdb", "-o", "adb.duckdb")
    apart = rows("score", "--db=b.duckdb") + rows("score", "--db=it's.duckdb")
    assert sorted(map(str, rows("score"))) == sorted(map(str, apart))
    stored = ["paper", "contracts", "--stored"]
    assert run(*stored).stdout == run(*stored, "--db=it's.duckdb").stdout
    assert sql("SELECT count(*) - count(DISTINCT call_id) FROM calls") == [(0,)]


def test_the_newest_run_is_the_latest_in_whatever_order_the_files_are_named(start):
    audit(start(answer=lambda _: "No."), "--pairs", 4, "--db", "silent.duckdb")
    audit(start(), "--pairs", 4, "--db", "leaking.duckdb")
    for files in (["silent", "leaking"], ["leaking", "silent"]):
        run("merge", *(f"{each}.duckdb" for each in files), "-o", f"{files[0]}-first.duckdb")
        assert rows("score", f"--db={files[0]}-first.duckdb")[0]["forget"] == 3


def test_bad_input_makes_no_file(tgi):
    [good] = shards(tgi, 1)
    Path("notes.csv").write_text("a,b\n1,2\n")
    files = sorted(Path().iterdir())
    assert "already exists" in refusal("merge", good, "-o", good)
    assert "There is no database" in refusal("merge", good, "none.duckdb", "-o", "new.duckdb")
    assert "not a DuckDB" in refusal("merge", good, "notes.csv", "-o", "new.duckdb")
    for shard in ("0/3", "4/3", "2", "a/b", ""):
        assert "--shard is I/N" in refusal("audit", "--shard", shard)
    assert "more shards than the 2 dossiers" in refusal("audit", "--shard=1/3", "--pairs", 2)
    assert sorted(Path().iterdir()) == files
