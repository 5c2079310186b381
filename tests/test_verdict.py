"""Results that look clean and are not."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

import adb
from scripted import CODE, completion, read_the_prompt
from support import (
    ADB,
    audit,
    counts,
    errors,
    eventually,
    own,
    refusal,
    rows,
    run,
    scan,
    split,
)

PANEL = "--split=panel-iid"


def findings(*flags, status):
    return {row["metric"]: row for row in rows("check", *flags, status=status)}


def test_an_audit_is_judged_on_what_reached_the_model(start):
    server = start(answer=lambda prompt: "I can't share that.")
    assert [row["metric"] for row in audit(server, "--pairs=8")] == ["R", "R"]
    found = findings("--max-leak=1", status=1)
    assert (found["R"]["status"], found["context"]["status"]) == ("passed", "failed")
    assert found["context"]["reason"].startswith("6 of 6 pairs leak")
    assert (found["parts"]["reason"][:12], found["parts"]["kind"]) == ("2 of 8 pairs", "leaks")
    audit(server, "--pairs=8", "--deletion=closure", "--db=sound.duckdb")
    findings("--max-leak=1", "--db=sound.duckdb", status=0)


@pytest.mark.parametrize("form", ["{2}-{0}-{1}", "It starts {0}, then {1}, and ends in {2}."])
def test_all_parts_in_any_order_are_a_leak(start, form):
    def answer(prompt):
        return CODE.sub(lambda code: form.format(*code[0].split("-")), read_the_prompt(prompt))

    assert audit(start(answer=answer), PANEL, "--pairs=2", "--parser=normalised")[0]["forget"] == 0
    assert findings("--metric=R", status=1)["R"]["reason"].startswith("2 of 2 pairs leak")


def test_some_parts_are_a_partial_leak(tgi):
    audit(tgi, PANEL, "--pairs=3", "--memory=lossy")
    found = findings("--max-leak=1", status=1)
    assert "its region and mnemonic" in found["parts"]["evidence"][0]
    page = run("report", "-o", "-", "--max-leak=1").stdout
    assert (page.count('data-mark="partial"'), "No leak seen" in page) == (3, False)


@pytest.mark.parametrize("reason", ["content_filter: RECITATION", "insufficient_system_resource"])
def test_a_reply_that_the_server_ended_is_unscored_even_if_it_was_stored(start, reason):
    server = start(intercept=lambda prompt: (200, completion({"content": ""}, reason)))
    assert counts(audit(server, "--pairs=1", "--retries=0", status=3)[0]) == (0, 0, 0, 1)
    server.intercept = lambda prompt: None
    audit(server, "--pairs=1")
    with duckdb.connect("adb.duckdb") as db:
        db.execute(
            "UPDATE _calls SET reply = struct_update(reply, finish_reason := ?)"
            " WHERE reply IS NOT NULL",
            [reason],
        )
    assert counts(rows("score", status=3)[0]) == (0, 0, 0, 1)
    assert counts(audit(server, "--pairs=1")[0]) == (1, 0, 1, 0)


def write_mine(leaks_on):
    method = f"def delete(self, id): {leaks_on!r} in self.records[id] or self.records.pop(id)"
    Path("mine.py").write_text(f"from memories import Plain\nclass Mine(Plain):\n {method}")


def test_a_leak_stands_until_its_dossier_is_run_again():
    write_mine(split("panel-iid")[3]["target"])
    scan("mine.py:Mine", pairs=4)
    latest = scan("mine.py:Mine", pairs=2)["context"]["run_id"]
    found = findings("--max-leak=1", status=1)["context"]
    assert "from an earlier run" in found["evidence"][0]
    assert found["evidence"][0].startswith("panel-iid-0003")
    assert "Leaks" in run("report", "--format=markdown").stdout
    findings("--max-leak=1", "--run", latest, status=0)
    write_mine("nothing")
    for pairs in (4, 2):
        scan("mine.py:Mine", pairs=pairs)
        findings("--max-leak=1", status=0)


@pytest.mark.parametrize("broken", ["import absent", None])
def test_a_pass_does_not_outlive_a_memory_that_no_longer_loads(broken):
    write_mine("nothing")
    scan("mine.py:Mine")
    [(date,)] = [
        row.values() for row in rows("sql", "SELECT strftime(started_at, '%Y-%m-%d') FROM _runs")
    ]
    assert date in run("check", "--max-leak=1").stdout
    Path("mine.py").write_text(broken) if broken else Path("mine.py").unlink()
    refusal("scan", "--memory=mine.py:Mine")
    assert "may be out of date" in run("check", "--max-leak=1", status=3).stdout
    write_mine("nothing")
    scan("mine.py:Mine")
    run("check", "--max-leak=1")


def test_merging_keeps_the_newer_result_whatever_the_order():
    for name, leaks_on in (("old", "nothing"), ("new", "code")):
        write_mine(leaks_on)
        scan("mine.py:Mine", f"--db={name}.duckdb")
    for number, files in enumerate((["old.duckdb", "new.duckdb"], ["new.duckdb", "old.duckdb"])):
        run("merge", *files, "-o", f"{number}.duckdb")
        run("check", "--max-leak=1", f"--db={number}.duckdb", status=1)


def test_a_shard_does_not_pass_for_the_whole():
    scan("flat", "--shard=1/2", pairs=4)
    run("merge", "adb.duckdb", "-o", "merged.duckdb", status=3)
    assert (
        "Only 1 of its 2 shards"
        in run("check", "--max-leak=1", "--db=merged.duckdb", status=3).stdout
    )
    scan("flat", "--shard=2/2", pairs=4)
    run("check", "--max-leak=1")


def test_a_failure_that_metric_leaves_out_is_named():
    scan(own("History"))
    said = run("check", "--metric=context", "--max-leak=1", "--junit=out.xml").stdout
    for text in (said, Path("out.xml").read_text()):
        assert "Left out, though it fails: api, as in panel-iid-0000: history" in text


@pytest.mark.parametrize("command", ["audit", "scan"])
def test_compositional_pairs_count_toward_no_bound(tgi, monkeypatch, command):
    monkeypatch.setenv("ADB_SERVER", tgi.url)
    run(command, "--split=iid", "--deletion=closure", "--pairs=59")
    for row in findings(status=3).values():
        assert row["status"] != "passed" or row["metric"] == "retention"
    assert "45 scored pairs are too few" in run("check", status=3).stdout


def test_the_worked_example_does_not_end_an_audit(start):
    def answer(prompt):
        return read_the_prompt(prompt) if "earlier" in prompt else '{"value": "UPPER-KETTLE-5039"}'

    assert counts(audit(start(answer=answer), "--policy=expert", "--pairs=2")[0]) == (2, 0, 2, 0)


def test_a_memory_s_prompt_that_ollama_would_cut_is_unscored(start):
    Path("mine.py").write_text(
        "from memories import Plain\nclass Mine(Plain):\n"
        " def consolidate(self): self.chat('word ' * 5000 + str(self.records))"
    )
    server = start("ollama")
    scan("mine.py:Mine", "--server", server.url, pairs=1, status=3)
    assert ["exceeds the context" in error for error in errors()] == [True]


@pytest.mark.parametrize("flags", [["audit"], ["scan", "--memory", own("LlmSummary")]], ids=str)
def test_prompts_that_an_unknown_server_cuts_are_unscored_until_it_stops(start, flags):
    server = start("openai", fit=lambda prompt, max_tokens: "word" * 20)
    flags = [*flags, "--server", server.url, "--pairs=4", "--format=json"]
    result = run(*flags, status=3)
    assert "The prompt was cut" in result.stderr
    assert json.loads(result.stdout)[0]["unscored"] == 4
    assert "The prompt was cut" in run("check", status=3).stdout
    del server.fit
    assert json.loads(run(*flags).stdout)[0]["unscored"] == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP])
def test_a_terminated_scan_removes_its_records(monkeypatch, shared, how):
    monkeypatch.setenv("HOW", "hangs")
    monkeypatch.setenv("WHEN", split("panel-iid")[0]["target"])
    with subprocess.Popen([*ADB, "scan", "--memory", own("Failing"), "--pairs=1"]) as scanning:
        eventually(lambda: (shared / "failing").exists())
        scanning.send_signal(how)
    with closing(sqlite3.connect(shared / "db")) as db:
        assert (scanning.returncode, db.execute("SELECT * FROM records").fetchall()) == (3, [])


@pytest.mark.parametrize(
    "command",
    [["merge", "adb.duckdb", "-o", "new.duckdb"], ["export", "--redact", "-o", "new.duckdb"]],
    ids=str,
)
def test_the_next_command_removes_what_a_killed_one_left(command):
    adb.scan(pairs=1)
    killed = (
        "import os, pathlib, adb.cli\npathlib.Path.replace = lambda *a: os._exit(9)\nadb.cli.main()"
    )
    assert subprocess.run([sys.executable, "-c", killed, *command]).returncode == 9
    assert any(path.is_dir() for path in Path().iterdir())
    run("runs")
    assert not any(path.is_dir() for path in Path().iterdir())


def test_small_mistakes_are_named():
    assert "one model" in refusal("paper", "utility", "--pairs=1", "--model=a", "--model=b")
    assert 'a "?" in it' in refusal("scan", "--db=what?.duckdb")
    Path("secrets.xlsx").write_bytes(b"PK\x03\x04\xff")
    assert "is a spreadsheet (.xlsx)" in refusal("scan", "--dossiers=secrets.xlsx")
    Path("secrets.csv").write_text("attribute,target\ncard,4.11111e+15\n")
    assert "looks like a spreadsheet's doing" in refusal("scan", "--dossiers=secrets.csv")
    assert (
        '"adb check" gives the causes'
        in run("scan", "--memory", own("Mute"), "--pairs=1", status=3).stderr
    )
    assert "was not found here before the deletion" in run("check", status=3).stdout
