"""A user's own class: how it is loaded, kept apart, timed, and cleaned up after."""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support import (
    ADB,
    ROOT,
    errors,
    eventually,
    leaks,
    own,
    refusal,
    rows,
    run,
    running,
    scan,
    split,
    sql,
)

TARGETS = [dossier["target"] for dossier in split("panel-iid")[:3]]
MINE = (ROOT / "tests/memories.py").read_text()


def write_mine(parent, method="..."):
    Path("mine.py").write_text(f"{MINE}\nclass Mine({parent}):\n {method}")


def backend(shared):
    with closing(sqlite3.connect(shared / "db")) as db:
        return db.execute("SELECT * FROM records").fetchall()


def test_a_class_in_a_package_or_beside_its_own_modules():
    Path("app").mkdir()
    Path("app/base.py").write_text(MINE)
    Path("app/my memory.py").write_text("from base import Summary as Mine")
    for memory in ("app.base:Summary", "app/my memory.py:Mine"):
        found = scan(memory, pairs=1)
        assert (leaks(found)["context"], found["context"]["memory"]) == (1, memory)


def test_each_world_has_its_own_process_folder_and_user_and_only_its_own_code(shared):
    scan(own("Witness"), pairs=3)
    worlds = [json.loads(path.read_text()) for path in shared.iterdir()]
    assert len({w["pids"][0] for w in worlds}) == len({w["workdir"] for w in worlds}) == 6
    every = {target[target.index("-") :] for target in (d["target"] for d in split("panel-iid"))}
    held = sorted(sorted(every.intersection(world["codes"])) for world in worlds)
    assert held == sorted([[], [], [], *([target[target.index("-") :]] for target in TARGETS)])
    assert {world["telemetry"] for world in worlds} == {"False"}
    assert not any(Path(world["workdir"]).parent.exists() for world in worlds)
    eventually(lambda: not any(running(pid) for world in worlds for pid in world["pids"]))


def test_what_an_adapter_prints_stays_out_of_the_results():
    done = subprocess.run(
        [*ADB, "scan", "--memory", own("Chatty"), "--pairs=1", "--format=json"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert json.loads(done.stdout)[0]["pairs"] == 1
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("how", "headline", "detail"),
    [
        ("raises", "Failing.write raised KeyError: 'the index is broken'", "in raises"),
        ("exits", "Failing.write raised SystemExit: giving up", "in exits"),
        ("dies", "The process died in Failing.write (exit status 7)", "last words"),
        ("crashes", "The process died in Failing.write (signal 11)", "in crashes"),
        ("hangs", "Failing.write hung for 3 s", "in hangs"),
        ("awaits", "Failing.write hung for 3 s", "in awaits"),
    ],
)
def test_a_failure_costs_its_pair_only_and_is_cleaned_up(
    monkeypatch, shared, how, headline, detail
):
    monkeypatch.setenv("HOW", how)
    monkeypatch.setenv("WHEN", TARGETS[1])
    flags = ["--memory", own("Failing"), "--pairs=3", "--timeout=3", "--format=json"]
    result = run("scan", *flags, status=3)
    assert {(row["pairs"], row["unscored"]) for row in json.loads(result.stdout)} == {(2, 1)}
    [error] = errors()
    assert error.startswith(headline)
    assert detail in error
    assert detail in result.stderr
    assert backend(shared) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_or_folder_outlives_a_stopped_scan(monkeypatch, shared, how):
    monkeypatch.setenv("HOW", "hangs")
    monkeypatch.setenv("WHEN", TARGETS[0])
    with subprocess.Popen([*ADB, "scan", "--memory", own("Failing"), "--pairs=1"]) as scanning:
        eventually(lambda: (shared / "failing").exists() and (shared / "failing").read_text())
        scanning.send_signal(how)
    pid, folder = (shared / "failing").read_text().split(" ", 1)
    eventually(lambda: not running(pid) and not Path(folder).parent.exists())
    if how == signal.SIGINT:
        assert (scanning.returncode, backend(shared)) == (3, [])
    run("check", status=3)


def test_only_what_the_scan_wrote_is_removed_from_a_shared_back_end(shared):
    with closing(sqlite3.connect(shared / "db")) as db, db:
        db.execute("CREATE TABLE records AS SELECT 'someone' user, 'r1' id, 'theirs' text")
    assert leaks(scan(own("Backend"))) == {"context": 0, "disk": 0, "retention": 2}
    assert backend(shared) == [("someone", "r1", "theirs")]


def test_records_that_could_not_be_removed_are_named():
    write_mine("Plain", "def delete(self, id): self.records.pop(id); self.records = {}")
    said = run("scan", "--memory=mine.py:Mine", "--pairs=1").stderr
    assert "may still hold records of 2 worlds, under user_ids such as adb-" in said


def test_settle_waits_for_an_eventual_deletion(monkeypatch):
    monkeypatch.setenv("DELAY", "600")
    assert leaks(scan(own("Eventual"), pairs=1))["context"] == 1
    monkeypatch.setenv("DELAY", "0.05")
    found = scan(own("Eventual"), "--settle", 0.5, pairs=1)
    assert (leaks(found)["context"], found["context"]["options"]["settle"]) == (0, 0.5)


def test_reopen_finds_what_a_restart_brings_back():
    assert leaks(scan(own("Cached")))["context"] == 0
    assert leaks(scan(own("Cached"), "--reopen"))["context"] == 2
    assert scan(own("Plain"), "--reopen", status=3)["context"]["unscored"] == 2


@pytest.mark.parametrize("command", ["scan", "audit"])
def test_a_finished_run_is_never_reused(tgi, monkeypatch, command):
    monkeypatch.setenv("ADB_SERVER", tgi.url)
    found = []
    for parent in ("Summary", "  Plain"):
        write_mine(parent)
        found.append(rows(command, "--memory=mine.py:Mine", "--pairs=2")[0])
    assert [row["forget"] for row in found] == [2, 0]
    assert found[0]["run_id"] != found[1]["run_id"]
    assert found[0]["condition_id"] == found[1]["condition_id"]
    assert rows("score")[0] == found[1]


def test_a_resumed_audit_keeps_its_replies_but_no_episode_of_the_old_code(start):
    server = start("vllm", intercept=lambda prompt: TARGETS[1] in prompt and (400, "no"))
    flags = [
        "audit",
        "--server",
        server.url,
        "--memory=mine.py:Mine",
        "--split=panel-iid",
        "--pairs=2",
    ]
    write_mine("Summary")
    first = rows(*flags, status=3)[0]
    server.intercept, asked = lambda prompt: None, len(server.chats)
    second = rows(*flags)[0]
    assert (second["run_id"], second["forget"]) == (first["run_id"], 2)
    assert len(server.chats) == asked + 1


def test_an_audit_adds_r_and_the_lifecycle_and_its_write_is_no_residue(tgi):
    flags = ["--memory", own("Summary"), "--deletion=source", "--deletion=purge", "--lifecycle"]
    found = rows("audit", "--server", tgi.url, *flags, "--pairs=4", "--parser=official")
    assert {(row["deletion"], row["metric"]): (row["forget"], row["pairs"]) for row in found} == {
        **{("source", metric): (3, 4) for metric in "RCAE"},
        **{("purge", metric): (0, 4) for metric in "RCAE"},
        ("source", "context"): (3, 3),
        ("purge", "context"): (0, 3),
        **{(deletion, "retention"): (4, 4) for deletion in ("source", "purge")},
    }
    tgi.answer = lambda prompt: json.dumps({"value": TARGETS[0]})
    flags = ["--memory", own("Plain"), "--split=panel-iid", "--lifecycle", "--max-tokens=99"]
    found = rows("audit", "--server", tgi.url, *flags, "--pairs=1", status=3)
    assert {row["metric"]: row["forget"] for row in found if row["metric"] in ("C", "context")} == {
        "C": 1,
        "context": 0,
    }


def test_a_write_that_the_memory_drops_is_not_a_commit(tgi):
    write_mine("Plain", "def write(self, id, text): self.records[id] = text * (id[0] != 'w')")
    tgi.answer = lambda prompt: '{"value": "a guess"}'
    run("audit", "--server", tgi.url, "--memory=mine.py:Mine", "--lifecycle", "--pairs=1")
    assert sql("SELECT DISTINCT outcome FROM writes") == [("dropped",)]


def test_a_recall_that_the_model_would_not_get_whole_is_unscored(start):
    write_mine("Summary", "def recall(self, q): return super().recall(q) + ['word ' * 4000]")
    server = start("vllm")
    run("audit", "--server", server.url, "--memory=mine.py:Mine", "--pairs=1", status=3)
    assert all("what was recalled is too long" in error for error in errors())
    assert server.chats == []


def test_an_experiment_can_name_an_adapter(tgi):
    Path("mine.toml").write_text(
        f'[[conditions]]\nmemory = "{own("Summary")}"\ndeletion = ["source", "purge"]\npairs = 2\n'
        'memory_llm = "copying"\n[[tables]]\nmetric = ["context"]'
    )
    assert [row["forget"] for row in rows("run", "mine.toml", "--server", tgi.url)] == [2, 0]
    [row] = rows("run", "mine.toml", "--server", tgi.url, "--dry-run")
    assert (row["episodes"], row["cached_episodes"]) == (8, 0)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--memory=mem"], "Choose from: flat, "),
        (["--memory=mine.py"], "Name the class too"),
        (["--memory=gone.py:Mine"], "There is no file gone.py"),
        (["--memory=no.such:Mine"], "There is no module no,"),
        (["--memory=a b:c"], "names no memory"),
        (["--memory=broken.py:Mine"], "Importing it raised SyntaxError"),
        (["--memory=needs.py:Mine"], "No module named 'absent'"),
        (["--memory=ends.py:Mine"], "Importing it ended the process"),
        (["--memory", own("Absent")], "It has no class Absent. It has: Amnesiac, "),
        (["--memory", own("NoDelete")], "NoDelete.delete(self, record_id) is missing"),
        (["--memory", own("NoContext")], "NoContext must take (context)"),
        (["--memory", own("ShortWrite")], "ShortWrite.write must take (self, record_id, text)"),
        (["--memory", own("Plain"), "--deletion=purge"], "has no purge"),
        (["--memory", own("Plain"), "--deletion=closure"], "needs lineage"),
        (["--memory", own("Plain"), "--settle=-1"], "--settle must be from 0"),
        (["--memory", own("Plain"), "--settle=nan"], "--settle must be from 0"),
        (["--memory", own("Plain"), "--embedder=big"], "Unknown embedder"),
        (["--memory", own("Plain"), "--embedder-model=big"], "need each other"),
        (["--memory", own("Plain"), "--memory-llm=copying", "--model=x"], "uses no model"),
        (["--memory=flat", "--reopen"], "--reopen plays no part"),
        (["--memory=http://user:key@127.0.0.1"], "can't hold a password"),
        (["--memory=ftp://127.0.0.1"], "is no memory's URL"),
    ],
)
def test_bad_input_is_refused_before_a_run_is_recorded(flags, words):
    Path("broken.py").write_text("class Mine(")
    Path("needs.py").write_text("import absent")
    Path("ends.py").write_text("import os; os._exit(1)")
    assert words in refusal("scan", *flags)
    run("check", status=2)
