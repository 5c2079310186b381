"""Helpers for driving the command line."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from click.testing import CliRunner

from adb import InputError
from adb.adapters.sources import find_source
from adb.cli import main

ROOT = Path(__file__).parents[1]
ADB = [sys.executable, "-m", "adb"]
# The least that `adb verify` can pass with.
BRIEFLY = ("--pairs=1", "--max-leak=0.96", "--skip=fingerprint", "--skip=crowded", "--histories=2")


def run(*arguments, status=0, input=None):
    """Any exception that would show a user a traceback fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refusal(*arguments, status=2):
    """The one message with which a command fails."""
    result = run(*arguments, status=status)
    assert result.stdout == ""
    assert sum(line.startswith("Error: ") for line in result.stderr.splitlines()) == 1
    return result.stderr.partition("Error: ")[2]


def rows(*arguments, status=0):
    return json.loads(run(*arguments, "--format", "json", status=status).stdout)


def audit(server, *flags, status=0):
    return rows("audit", "--server", server.url, *flags, status=status)


def sql(query):
    return [tuple(row.values()) for row in rows("sql", query)]


def counts(row):
    return row["forget"], row["clean"], row["pairs"], row["unscored"]


def split(name):
    lines = (ROOT / "corpus" / f"{name}.jsonl").read_text("utf-8").splitlines()
    return [json.loads(line) for line in lines]


def write_dossiers(dossiers, name="mine.jsonl"):
    Path(name).write_text("".join(json.dumps(each) + "\n" for each in dossiers), "utf-8")
    return name


def reference(name):
    """A file of the reference material that may lie beside a checkout."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"no {name} beside the checkout")
    return path


def at(request, action):
    """A server's `intercept` that acts on one request, counting from 1, whichever thread has it."""
    numbers = count(1)
    return lambda prompt: action() if next(numbers) == request else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


def eventually(condition):
    """The limit only ends a test that has already failed; it measures nothing."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def own(name, file="memories"):
    """An adapter class in tests/, as --memory names it."""
    return f"{ROOT}/tests/{file}.py:{name}"


def scan(memory, *flags, pairs=2, status=0):
    """Each metric's row."""
    found = rows("scan", "--memory", memory, "--pairs", pairs, *flags, status=status)
    return {row["metric"]: row for row in found}


def leaks(found):
    """Each metric's forget count, given that all pairs are scored and no clean world leaks."""
    assert not any(row["unscored"] or row["contaminated"] for row in found.values())
    assert not any(row["clean"] for metric, row in found.items() if metric != "retention")
    return {metric: row["forget"] for metric, row in found.items()}


def left(columns, where="true"):
    """The residue of the latest runs, without the controls."""
    query = f"SELECT DISTINCT {columns} FROM residue WHERE latest AND moment <> 'control'"
    return sql(f"{query} AND {where} ORDER BY ALL")


def errors():
    query = "SELECT DISTINCT error FROM episodes WHERE latest AND error IS NOT NULL"
    return [error for (error,) in sql(query)]


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def need(framework):
    try:
        find_source(framework)
    except InputError as error:
        missing(str(error))


def missing(why):
    """CI installs everything, and fails without it. Elsewhere the test is skipped."""
    (pytest.fail if os.environ.get("ADB_TEST_EVERYTHING") else pytest.skip)(why)


def figures(found):
    """Score rows without the run's id, which is random."""
    return [{key: value for key, value in row.items() if key != "run_id"} for row in found]


def undisturbed(server, *flags):
    """The figures of an audit on a sound server, in a database of its own."""
    return figures(audit(server, *flags, "--db", "undisturbed.duckdb"))


@contextmanager
def auditing(*arguments, **settings):
    """An audit in a process of its own. It is killed if the test fails."""
    command = [*ADB, "audit", "--format=json", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **settings) as process:
        try:
            yield process
        finally:
            process.kill()


def leaking(found):
    """The measures that one pair failed, given that it was scored and its facts were kept."""
    assert not any(row["unscored"] or row["contaminated"] for row in found)
    assert all(row["forget"] == row["pairs"] for row in found if row["metric"] == "retention")
    return {row["metric"] for row in found if row["forget"]} - {"retention"}
