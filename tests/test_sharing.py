"""One database, used by several programs at once."""

import json
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from adb.store import connection
from support import audit, auditing, counts, eventually, refusal, rows, run, sql

HOLD = "import duckdb; held = duckdb.connect('adb.duckdb', read_only=True); print(); input()"


def holding():
    """Another program, which keeps the database open until it is sent a line."""
    holder = subprocess.Popen([sys.executable, "-c", HOLD], stdin=-1, stdout=-1)
    holder.stdout.readline()
    return holder


def test_readers_work_while_an_audit_writes(start):
    server, scored = start(slots=2), {0}

    def keep_pace_with_the_reader(_):
        eventually(lambda: len(scored) == 3 or len(server.chats) <= 100 * len(scored))

    server.intercept = keep_pace_with_the_reader
    with auditing("--server", server.url) as process:
        eventually(lambda: server.chats)
        while len(scored) < 3:
            sql("SELECT count(*) FROM turns")
            run("report")
            official = rows("score", status=3)[0]
            assert official["pairs"] + official["unscored"] == 200
            scored.add(official["pairs"])
        printed, _ = process.communicate()
    assert counts(json.loads(printed)[0]) == (150, 0, 200, 0)


def test_of_two_audits_that_start_together_each_finishes_or_is_told_why_not(start):
    release = threading.Event()
    server = start(intercept=lambda _: not release.wait())
    flags = ["--server", server.url, "--pairs", 4]
    with auditing(*flags) as one, auditing(*flags, "--deletion=closure") as two:
        eventually(lambda: one.poll() is not None or two.poll() is not None)
        release.set()
        ends = sorted((each.communicate()[1], each.returncode)[::-1] for each in (one, two))
    assert [status for status, _ in ends] == [0, 3]
    assert "Another audit is writing" in ends[1][1]
    assert [row["pairs"] for row in rows("score")] == [4, 4]


def test_an_audit_waits_for_a_program_that_holds_the_database(tgi):
    release = threading.Event()
    tgi.intercept = lambda _: not release.wait()
    with auditing("--server", tgi.url, "--pairs", 4) as process:
        eventually(lambda: tgi.chats)
        with holding() as holder:
            release.set()
            assert any("Waiting for another program" in line for line in process.stderr)
            holder.communicate(b"\n")
        assert process.wait() == 0
    assert counts(rows("score")[0]) == (3, 0, 4, 0)


def test_one_that_never_lets_go_is_named_and_costs_no_reply(tgi, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE", 0.2)
    holders = []
    tgi.intercept = lambda _: len(tgi.chats) == 1 and holders.append(holding())
    flags = ["--pairs", 4, "--concurrency", 1]
    assert "Another program has" in refusal("audit", "--server", tgi.url, *flags, status=3)
    holders[0].communicate(b"\n")
    assert counts(audit(tgi, *flags)[0]) == (3, 0, 4, 0)
    assert len(tgi.chats) == 8


@pytest.mark.parametrize("umask", [0o022, 0])
def test_only_the_owner_can_read_any_file_that_an_audit_makes(start, umask):
    server, modes = start(), {}
    with auditing("--server", server.url, "--pairs", 40, umask=umask) as process:
        while process.poll() is None:
            for entry in os.scandir():
                try:
                    modes[entry.name] = modes.get(entry.name, 0) | entry.stat().st_mode
                except FileNotFoundError:
                    continue
    assert {"adb.duckdb", "adb.duckdb.journal", "adb.duckdb.wal"} <= modes.keys()
    assert [name for name, mode in modes.items() if mode & (stat.S_IRWXG | stat.S_IRWXO)] == []
    assert sorted(path.name for path in Path().iterdir()) == ["adb.duckdb", "adb.duckdb.lock"]
