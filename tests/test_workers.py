"""`adb verify` on several cores: what a worker sees counts, and its copy disturbs nothing."""

import os
import signal
import socket
import subprocess
import tempfile

import psutil
import pytest

import adb
from adb.verification import engine, workers
from support import ADB, eventually, free_port, own, running, sql

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core")

SCOPE = {"scenario": "generated", "histories": 36, "skip": "fingerprint"}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where the copies have their folders. A small run gets a worker too."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(workers, "_HISTORIES_PER_PROCESS", 10)
    return folder


@pytest.fixture(autouse=True)
def as_if_failed(request, monkeypatch):
    """So that a verdict shows what the workers saw, and nothing else."""
    if "by_default" not in request.node.name:
        monkeypatch.setattr(engine._Engine, "_has_failed", True)


def verify(name, **flags):
    return adb.verify(memory=own(name, "copies"), **SCOPE, **flags)


def gaps(judgement):
    return {each.code for each in judgement.gaps}


def test_by_default_a_pass_rests_on_one_process():
    assert verify("Leaking").exit_status == 0
    assert adb.verify(memory=own("Spilling", "copies"), **SCOPE | {"histories": 56}).failures


def test_by_default_a_run_that_has_failed_gets_workers():
    judgement = adb.verify(memory=own("PrintingAndLeaking", "copies"), **SCOPE | {"histories": 56})
    assert {f.metric for each in judgement.failures for f in each.faults} == {"logs", "disk"}


def test_a_sound_memory_has_the_same_pass_with_workers_as_without():
    alone, shared = verify("Sound", concurrency=20, db="alone.duckdb"), verify("Sound")
    assert alone.exit_status == shared.exit_status == 0
    [one], [other] = alone.coverage, shared.coverage
    assert (one.histories, one.steps, one.pairs) == (other.histories, other.steps, other.pairs)
    assert sql("SELECT count(*) FROM steps") == [(other.steps,)]


@pytest.mark.parametrize("name", ["Leaking", "LeakingAtExit", "LeakingUnderALock"])
def test_a_fault_that_only_a_worker_sees_fails_the_run(name):
    judgement = verify(name)
    assert judgement.exit_status == 1
    assert {f.place.container for e in judgement.failures for f in e.faults} == {"index.json"}


def test_what_only_a_worker_could_not_read_is_a_gap():
    assert gaps(verify("Encrypting")) == {"ciphertext"}


@pytest.mark.parametrize("name", ["WritingOutside", "Calling", "Binding"])
def test_a_worker_s_copy_never_leaves_and_its_try_is_a_gap(name, shared, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("PORT", str(server.getsockname()[1]))
        monkeypatch.setenv("FREE_PORT", str(free_port()))
        judgement = verify(name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert list(shared.iterdir()) == []
    assert (judgement.exit_status, gaps(judgement)) == (3, {"copy-ended"})


@pytest.mark.parametrize(("name", "status"), [("Counting", 0), ("CountingAndLeaking", 1)])
def test_the_run_takes_back_the_histories_of_a_copy_that_tried_to_leave(name, status, shared):
    judgement = verify(name)
    assert (judgement.exit_status, gaps(judgement)) == (status, set())
    [(stored,)] = sql("SELECT count(DISTINCT trial_id) FROM steps WHERE trial_id LIKE 'gen%'")
    assert judgement.coverage[0].histories == stored == 40
    assert set((shared / "calls").read_text().split()) == {"False"}


def test_the_bound_rests_on_the_first_copy_alone():
    flags = {"scenario": ["plain", "generated"], "pairs": 40, "max_leak": 0.1}
    assert adb.verify(memory=own("LeakingOnDelete", "copies"), **SCOPE | flags).exit_status == 1
    assert sql("SELECT DISTINCT scenario FROM faults") == [("generated",)]


def test_no_worker_starts_for_a_memory_that_has_left_or_with_concurrency(shared):
    assert verify("OutsideFromTheStart").exit_status == 0
    assert verify("Leaking", concurrency=20).exit_status == 0


@pytest.mark.parametrize(("limit", "status"), [("max", 1), ("100000000", 0)])
def test_no_worker_starts_in_a_container_that_has_no_room(limit, status, tmp_path, monkeypatch):
    (file := tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(workers, "_CONTAINER_LIMIT", file)
    assert verify("Leaking").exit_status == status


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_or_folder_outlasts_a_run_that_is_stopped(how, scratch):
    words = ["--memory", own("PrintingAndLeaking", "copies"), "--histories=1000"]
    with subprocess.Popen([*ADB, "verify", *words], stderr=subprocess.DEVNULL) as command:
        eventually(lambda: len(list(scratch.glob("*/users"))) > 1)
        family = [each.pid for each in psutil.Process(command.pid).children(recursive=True)]
        command.send_signal(how)
    eventually(lambda: not any(map(running, family)) and not list(scratch.glob("*/users")))
