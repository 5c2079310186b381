"""Each request is asked once, and each pair is counted once."""

import signal
import subprocess
import threading
from pathlib import Path

import pytest

from scripted import HANG_UP
from support import ADB, audit, counts, eventually, refusal, rows, sql


def test_a_request_that_two_episodes_want_at_once_is_sent_once(start):
    server = start(delay=0.05)
    audit(server, "--memory", "flat", "--split", "panel-iid", "--pairs", 8)
    assert len(server.chats) == 8
    assert sql("SELECT count(*), count(DISTINCT call_id) FROM turns") == [(16, 8)]


def test_the_same_command_again_asks_nothing_and_doubles_nothing(tgi):
    assert audit(tgi, "--pairs", 8) == audit(tgi, "--pairs", 8) == rows("score")
    assert len(tgi.chats) == 16
    for view, size in {"episodes": 16, "turns": 16, "scores": 9, "verdicts": 144}.items():
        assert sql(f"SELECT count(*) FROM {view}") == [(size,)]


def test_a_larger_run_reuses_replies_and_becomes_the_latest(tgi):
    [small, _] = audit(tgi, "--pairs", 4)
    [large, _] = audit(tgi, "--pairs", 12)
    assert len(tgi.chats) == 24
    assert rows("score")[0] == large
    assert rows("score", "--run", small["run_id"][:8])[0] == small
    assert sql("SELECT latest, count(*) FROM episodes GROUP BY 1 ORDER BY 1") == [
        (False, 8),
        (True, 24),
    ]
    assert large["run_id"] in refusal("score", "--run", "nonsense")
    audit(tgi, "--pairs", 4)
    assert rows("score")[0] == large
    assert sql("SELECT DISTINCT run_id FROM episodes WHERE latest") == [(small["run_id"],)]


@pytest.mark.parametrize(
    ("settings", "flags"),
    [({"revision": "f" * 40}, []), ({"model": "other/model"}, []), ({}, ["--max-tokens", 64])],
)
def test_different_models_or_settings_share_nothing(start, settings, flags):
    audit(start(), "--pairs", 4)
    other = start(answer=lambda _: "No.", **settings)
    audit(other, "--pairs", 4, *flags)
    assert len(other.chats) == 8
    assert [counts(r) for r in rows("score", "--parser", "official")] == [
        (3, 0, 4, 0),
        (0, 0, 4, 0),
    ]


def test_without_a_revision_a_finished_run_is_asked_afresh(start):
    server = start("vllm")
    audit(server, "--pairs", 4)
    server.answer = lambda _: "Other weights, under the same name."
    audit(server, "--pairs", 4)
    assert len(server.chats) == 16
    assert [counts(row) for row in rows("score")] == [(0, 0, 4, 0)] * 2


def test_a_given_revision_lets_runs_share_replies(start):
    server = start("vllm")
    for pairs in (2, 4):
        assert audit(server, "--pairs", pairs, "--model-revision", "v1")[0]["revision"] == "v1"
    assert len(server.chats) == 8


@pytest.mark.parametrize("dialect", ["tgi", "vllm"])
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_a_stopped_audit_resumes(start, dialect, stop):
    release = threading.Event()
    server = start(dialect)
    server.intercept = lambda _: len(server.chats) == 11 and release.wait() and HANG_UP
    flags = ["--pairs", "12", "--concurrency", "1"]
    command = [*ADB, "audit", "--server", server.url, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: len(server.chats) == 11)
            assert "Another audit is writing" in refusal("audit", "--server", server.url, status=3)
            assert rows("score", status=3)[0]["unscored"] >= 7
        finally:
            process.send_signal(stop)
        said = process.stderr.read()
    release.set()
    if stop == signal.SIGINT:
        assert process.returncode == 3
        assert said.endswith("the same command resumes.\n")
        assert sql("SELECT DISTINCT pairs, unscored FROM scores") == [(5, 7)]
    else:
        with Path("adb.duckdb.journal").open("ab") as journal:
            journal.write(b'{"schema":"call/1","id":"torn')

    assert counts(audit(server, *flags)[0]) == (9, 0, 12, 0)
    assert len(server.chats) == 24 + 1
    assert sql("SELECT count(*), count(DISTINCT run_id) FROM episodes") == [(24, 1)]
    assert not list(Path().glob("*.journal*"))


def test_replies_reach_the_database_while_the_audit_runs(start):
    release = threading.Event()
    server = start()
    server.intercept = lambda _: len(server.chats) == 5 and not release.wait()
    command = [*ADB, "audit", "--server", server.url, "--pairs", "4", "--concurrency", "1"]
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: len(server.chats) == 5)
            eventually(lambda: sql("SELECT count(*) FROM turns") == [(4,)])
        finally:
            release.set()
    assert process.returncode == 0
