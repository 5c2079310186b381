"""What the benchmarks share: a whole process's time and memory, and the scripted server."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

ADB = [sys.executable, "-m", "adb"]


class Took(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.1f} s of CPU, {self.megabytes:.0f} MB"


def timed(*command):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log)
        _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output.seek(0)
        if process.returncode:
            sys.exit(log.read())
        return Took(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000, output.read())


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
def scripted_server(seconds, slots=128):
    command = [sys.executable, Path(__file__).with_name("server.py"), str(seconds), str(slots)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield server.stdout.readline().decode().strip()


def answered(url):
    return httpx.get(f"{url}/tally", trust_env=False).json()["answered"]


def generate(size):
    timed(*ADB, "corpus", "generate", "--size", size, "-o", f"{size}.jsonl")
    return f"{size}.jsonl"
