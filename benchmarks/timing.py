"""What the benchmarks share: a whole process's time and memory, a server, large databases."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

ADB = [sys.executable, "-m", "adb"]
ROOT = Path(__file__).resolve().parents[1]
# The release that speed is compared with.
BASELINE = "b2cc248"


class Took(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str
    # Without the processes that it started.
    own_cpu_seconds: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.1f} s of CPU, {self.megabytes:.0f} MB"


def timed(*command, status=0):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        seconds = time.perf_counter() - started
        own = sum(psutil.Process(process.pid).cpu_times()[:2])
        _, ending, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(ending)
        log.seek(0)
        output.seek(0)
        if process.returncode != status:
            sys.exit(log.read())
        cpu = used.ru_utime + used.ru_stime
        return Took(seconds, cpu, used.ru_maxrss / 1000, output.read(), own)


def median(runs):
    """The run of the middle length."""
    return sorted(runs)[len(runs) // 2]


@contextmanager
def baseline():
    """The command of the earlier release, on today's libraries."""
    with tempfile.TemporaryDirectory() as folder:
        files = subprocess.check_output(["git", "archive", BASELINE], cwd=ROOT)
        subprocess.run(["tar", "x"], input=files, cwd=folder, check=True)
        for each in (folder, ROOT):
            compileall.compile_dir(Path(each, "adb"), quiet=1)
        yield ["env", f"PYTHONPATH={folder}", *ADB]


@contextmanager
def in_a_new_folder():
    before = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(before)


@contextmanager
def scripted_server(seconds, slots=128, size=0):
    command = [sys.executable, Path(__file__).with_name("server.py")]
    command += map(str, [seconds, slots, size])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield server.stdout.readline().decode().strip()


def answered(url):
    return httpx.get(f"{url}/tally", trust_env=False).json()["answered"]


def generate(size):
    timed(*ADB, "corpus", "generate", "--size", size, "-o", f"{size}.jsonl")
    return f"{size}.jsonl"


def change(query, adb=ADB):
    """In a process of its own, since a child's peak memory starts at its parent's."""
    program = """
import pathlib, sys
from adb.store.connection import connect
with connect(pathlib.Path("adb.duckdb"), write=True) as connection:
    connection.execute(sys.argv[1])
"""
    timed(*adb[: adb.index("-m")], "-c", program, query)


def multiply(dossiers, copies, adb=ADB):
    """Make each stored condition so many times as large, by copies under new ids."""
    query = f"""
INSERT INTO _dossiers
SELECT d.* REPLACE (position + n * {dossiers} AS position, n || '-' || id AS id)
FROM range(1, {copies}) copies(n), _dossiers d ORDER BY n, position;
INSERT INTO _calls SELECT c.* REPLACE (n || '-' || id AS id)
FROM range(1, {copies}) copies(n), _calls c;
INSERT INTO _transcripts SELECT t.* REPLACE (
    n || '-' || dossier_id AS dossier_id,
    [struct_update(turn, call_id := n || '-' || turn.call_id) FOR turn IN turns] AS turns
) FROM range(1, {copies}) copies(n), _transcripts t;
UPDATE _runs SET conditions = [struct_update(c, pairs := {dossiers * copies}) FOR c IN conditions];
"""
    change(query, adb)
