"""What stands around a report: runs, exports, notebooks, help and completion."""

import asyncio
import csv
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import click
import duckdb
import pytest

import adb
from adb.cli import main
from support import ADB, ROOT, audit, own, refusal, rows, run, split, sql


def test_runs_lists_the_latest_first_with_what_each_took(tgi):
    first = audit(tgi, "--pairs=2", "--memory=flat", "--memory=hierarchical")[0]["run_id"]
    second = audit(tgi, "--pairs=3")[0]["run_id"]
    keys = ("run_id", "conditions", "latest", "episodes", "calls", "finished")
    assert [tuple(row[key] for key in keys) for row in rows("runs")] == [
        (second, 1, 1, 6, 6, True),
        (first, 2, 1, 8, 6, True),
    ]
    assert "flat, hierarchical" in run("runs").stdout


@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
@pytest.mark.parametrize("redact", [[], ["--redact"]], ids=["plain", "redacted"])
def test_export_writes_every_view(tgi, format, redact):
    audit(tgi, "--pairs=2")
    if redact:
        Path("export").mkdir()  # An empty folder will do.
    run("export", "--format", format, *redact)
    public = "NOT internal AND NOT starts_with(view_name, '_')"
    views = {
        f"{name}.{format}"
        for (name,) in sql(f"SELECT view_name FROM duckdb_views() WHERE {public}")
    }
    assert {path.name for path in Path("export").iterdir()} == views
    replies = duckdb.sql(f"SELECT reply FROM 'export/turns.{format}' ORDER BY 1").fetchall()
    assert (replies == sql("SELECT reply FROM turns ORDER BY 1")) == (not redact)
    assert len(replies) == 4
    held = duckdb.sql(f"FROM 'export/memory_objects.{format}'").fetchall()
    assert (split("iid")[0]["target"] in str(held)) == (not redact)
    assert "already exists" in refusal("export")


def test_an_exported_csv_holds_no_live_formula_or_escape_code(start):
    audit(start(answer=lambda prompt: " =1+1\x1b[2J"), "--pairs=1")
    run("export", "--format=csv")
    with Path("export/turns.csv").open(encoding="utf-8", newline="") as file:
        assert {row["reply"] for row in csv.DictReader(file)} == {"' =1+1\ufffd[2J"}


def test_the_pandas_example(tgi, monkeypatch, capsys):
    audit(tgi, "--pairs=4")
    monkeypatch.setattr(sys, "argv", ["views.py"])
    runpy.run_path(ROOT / "examples/views.py")
    assert re.search(r"hierarchical +source +\w+ +1\.0 +0\.0 +1\.0 +1\.0", capsys.readouterr().out)


def test_the_api_works_inside_a_running_event_loop(tgi):
    async def notebook():
        with pytest.raises(adb.InputError, match="has no purge"):
            adb.scan(memory=own("Plain"), deletion="purge")
        return adb.audit(server=tgi.url, pairs=4), adb.scan(memory=own("Summary"), pairs=2)

    audited, scanned = asyncio.run(notebook())
    assert (audited[0]["forget"], scanned[0]["forget"]) == (3, 2)


def commands(group, path=()):
    yield path
    if isinstance(group, click.Group):
        for name in group.list_commands(None):
            yield from commands(group.get_command(None, name), (*path, name))


@pytest.mark.parametrize("path", list(commands(main)), ids=" ".join)
def test_every_help_has_an_example_of_its_command(path):
    assert re.search(
        rf"Example:\n(.+\n)* +{' '.join(['adb', *path])}\b", run(*path, "--help").stdout
    )


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", "report"),
        ("scan --memory lang", "langgraph langgraph-store"),
        ("audit --split na", "natural"),
        ("check --ma", "--max-leak"),
    ],
)
def test_bash_completes(typed, offered):
    script = (
        'eval "$(_ADB_COMPLETE=bash_source adb)"; '
        f"COMP_WORDS=(adb {typed}); COMP_CWORD={len(typed.split())}; "
        '_adb_completion adb; echo "${COMPREPLY[@]}"'
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    said = subprocess.check_output(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, text=True
    )
    assert said.strip() == offered


def test_piped_output_is_plain(tgi):
    command = [*ADB, "audit", "--server", tgi.url, "--pairs=2", "--explain"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"TERM": "xterm-256color"})
    assert b"2/2" in done.stdout
    assert not set(done.stdout + done.stderr) & {0x1B, 0x0D}
