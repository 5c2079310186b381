"""An adapter in one long-lived process: its life, its logs, its pending work and what it holds."""

import base64
import json
import subprocess
import sys
import threading
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import wraps
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import anyio
import psutil
import pytest

from adb.adapters.runtime import AdapterRuntime
from adb.adapters.sources import find_source
from adb.config import COPYING, Settings
from adb.errors import EpisodeError, LoadError
from adb.residue.decoders import Blob
from support import ADB, run, sql

FILE = Path(__file__).with_name("hosting.py")
SECRET = "my code is plum-7741"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Programs are followed on Linux.")


@pytest.fixture(autouse=True)
def spare(tmp_path, monkeypatch):
    (folder := tmp_path / "spare").mkdir()
    monkeypatch.setenv("HOSTING", str(folder))
    return folder


def in_a_loop(test):
    return wraps(test)(lambda **fixtures: anyio.run(lambda: test(**fixtures)))


@asynccontextmanager
async def hosted(name, seconds=60):
    source = find_source(name if ":" in name else f"{FILE}:{name}")
    settings = Settings(memory_llm=COPYING, embedder="hashing")
    async with (
        AsyncExitStack() as stack,
        AdapterRuntime(stack, seconds).subject(source, settings, probe_user="probe") as subject,
    ):
        await subject.open_user("ann")
        yield subject


def holding(blobs, text=SECRET):
    return {each.place for each in blobs if isinstance(each, Blob) and text.encode() in each.data}


@in_a_loop
async def test_a_class_shows_its_methods_and_takes_and_gives_bytes():
    async with hosted("Declares") as subject:
        methods = subject.abilities.methods
        assert subject.abilities.operations == {"rebuild": {"with": [{"deep": True}]}}
        assert (methods["write"], methods["upload"]) == ([], ["conversation_id"])
        assert methods["rebuild"] == ["deep"]
        assert not {"clean_up", "delete_file"} & set(methods)
        await subject.call("ann", "upload", "f", "a.bin", b"\xff\0\n", conversation_id="c")
        assert await subject.call("ann", "key", "a.bin") == b"\xff\0\n"
        assert await subject.call("ann", "rebuild", deep=True) is None


@in_a_loop
async def test_each_user_keeps_a_folder_over_deaths_and_after_closing():
    async with hosted("Declares") as subject:
        await subject.open_user("bob")
        await subject.call("ann", "write", "r1", SECRET)
        with pytest.raises(EpisodeError, match=r"died in Declares.die \(exit status 7\)"):
            await subject.call("bob", "die")
        await subject.open_user("cat")
        assert await subject.call("ann", "recall", "?") == [SECRET]
        assert await subject.call("bob", "recall", "?") == []
        await subject.close_user("ann")
        assert holding(await subject.files(["ann"])) == {"r1"}
        assert holding(await subject.files(["bob"])) == set()


@in_a_loop
async def test_a_class_that_cannot_be_loaded_is_refused():
    with pytest.raises(LoadError, match="has no class Absent"):
        async with hosted("Absent"):
            pass


@pytest.mark.parametrize(
    ("kill", "expected"),
    [(False, {"at-exit", "closed", "exported", "unflushed"}), (True, {"exported"})],
)
@in_a_loop
async def test_it_ends_as_a_program_does_unless_it_is_killed(kill, expected):
    async with hosted("Lives") as subject:
        await subject.call("ann", "write", "r1", SECRET)
        assert await subject.settle(30) == []
        assert await subject.restart(kill=kill) == []
        assert {Path(each).name for each in holding(await subject.files([]))} == expected
        assert await subject.call("ann", "recall", "?") == [SECRET]


@in_a_loop
async def test_only_files_that_end_with_the_run_are_spared_the_wait_for_the_disk():
    async with hosted("Syncs") as subject:
        assert await subject.call("ann", "recall", "?") == ["temporary", "spare"]


@in_a_loop
async def test_logging_is_seen_at_every_level_and_its_own_handlers_get_no_more():
    async with hosted("Logs") as subject:
        await subject.call("ann", "write", "r1", SECRET)
        logs = [each for each in await subject.news() if holding([each.blob])]
        assert {(each.blob.place, each.blob.part) for each in logs} == {
            ("logger apart", "DEBUG"),
            ("logger memory", "INFO"),
            ("logger written", "DEBUG"),
            ("standard output", ""),
        }
        assert await subject.call("ann", "recall", "?") == ["an error\n"]
        assert not holding(each.blob for each in await subject.news())


@in_a_loop
async def test_endless_output_stops_the_process_and_is_a_gap():
    async with hosted("Logs") as subject:
        with pytest.raises(EpisodeError, match=r"over 64,000,000 bytes.*stopped in Logs.flood"):
            await subject.call("ann", "flood")
        assert "output-lost" in [getattr(each.blob, "code", "") for each in await subject.news()]
        await subject.open_user("ann")
        assert await subject.call("ann", "recall", "?") == []


def test_endless_output_stops_a_paired_world():
    run("scan", "--memory", f"{FILE}:Floods", "--pairs=1", "--deletion=source", status=3)
    errors = sql("SELECT error FROM episodes WHERE error IS NOT NULL")
    assert errors
    assert all("over 64,000,000 bytes" in error for (error,) in errors)


@in_a_loop
async def test_each_kind_of_late_job_is_waited_for(spare):
    ways = ["timer", "thread", "spinning", "executor", "worker", "retries", "task", "callback"]
    ways += ["other_loop", "scheduled", "processes"]
    if sys.platform == "linux":
        ways.append("program")
    (spare / "late").touch()
    async with hosted("Works") as subject:
        for way in ways:
            await subject.call("ann", way, f"sent by {way}")
            assert await subject.settle(30) == [], way
            assert f"sent by {way}" in (spare / "late").read_text()


@on_linux
@in_a_loop
async def test_a_late_job_of_a_standing_program_is_waited_for(spare):
    (spare / "late").touch()
    async with hosted("HasPrograms") as subject:
        for way in ("forked_worker", "fed_worker", "timer_in_a_server"):
            assert await subject.settle(30) == []
            await subject.call("ann", way, f"sent by {way}")
            assert await subject.settle(30, rounds=True) == [], way
            assert f"sent by {way}" in (spare / "late").read_text()


@in_a_loop
async def test_what_is_idle_or_periodic_is_not_waited_for_and_a_far_job_is_a_gap(spare):
    (spare / "rounds").touch()
    async with hosted("Idles") as subject:
        await subject.call("ann", "write", "r1", SECRET)
        assert await subject.settle(30) == []
        before = (spare / "rounds").read_text()
        assert await subject.settle(30, rounds=True) == []
        assert (spare / "rounds").read_text() != before
        await subject.call("ann", "stall")
        [gap] = await subject.settle(0.2)
        assert gap.code == "still-working"
        assert "a timer that calls append" in gap.detail


@in_a_loop
async def test_what_its_objects_hold_is_found_with_the_way_to_it():
    ways = {
        "undo": "adapter.trash[0][1]",
        "as_key": "adapter.seen[…]",
        "cache": "hosting.cached",
        "closure": "adapter.show.__closure__[0]",
        "stream": "adapter.buffer",
        "array": "adapter.texts[0]",
        "database": "adapter.db",
        "packed": "adapter.blob",
        "actor": "Holds._remember().history[0]",
    }
    async with hosted("Holds") as subject:
        for method, way in ways.items():
            await subject.call("ann", method, f"kept by {method}.")
            found = await subject.held([f"kept by {method}.".encode()], everywhere=False)
            assert [each.place for each in found] == [way]
            others = [f"kept by {n} others.".encode() for n in range(50)]
            needles = [*others, f"EPT BY {method[:-1]}".encode()]
            found = await subject.held(needles, everywhere=False)
            assert [each.place for each in found] == [way]
        await subject.call("ann", "elsewhere", SECRET)
        assert holding(await subject.held([SECRET.encode()], everywhere=True)) == {"io.kept"}


@in_a_loop
async def test_our_own_copies_of_a_secret_do_not_count():
    async with hosted("Holds") as subject:
        await subject.call("ann", "write", "r1", SECRET)
        assert await subject.call("ann", "recall", SECRET) == [SECRET]
        await subject.call("ann", "talks", SECRET)
        await subject.call("ann", "worker", SECRET)
        assert await subject.held([SECRET.encode()], everywhere=True)
        await subject.call("ann", "delete", "r1")
        assert await subject.held([SECRET.encode()], everywhere=True) == []


def survivors(spare, seconds=0):
    pids = [int(each) for each in (spare / "pids").read_text().split()]
    assert len(pids) >= 2
    deadline = time.monotonic() + seconds
    while (alive := list(filter(psutil.pid_exists, pids))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return alive


@on_linux
@in_a_loop
async def test_no_program_outlives_the_subject(spare):
    async with hosted("StartsDaemons") as subject:
        assert len(survivors(spare)) == 2
        await subject.restart(kill=True)
        assert len(survivors(spare)) == 2
    assert survivors(spare) == []


@on_linux
def test_no_program_outlives_a_scan(spare):
    run("scan", "--memory", f"{FILE}:StartsDaemons", "--pairs=1", "--deletion=source")
    assert survivors(spare) == []


@on_linux
@pytest.mark.parametrize("command", ["scan", "verify"])
def test_no_program_outlives_a_command_that_is_killed(spare, command):
    with subprocess.Popen([*ADB, command, "--memory", f"{FILE}:Hangs"]) as adb:
        while adb.poll() is None and not (spare / "hanging").exists():
            time.sleep(0.05)
        adb.kill()
    assert survivors(spare, seconds=20) == []


@pytest.fixture
def service():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.calls.append((self.path, body))
            answers = {"/open": server.offer, "/key": {"key": base64.b64encode(b"\xff").decode()}}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answers.get(self.path, {})).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@in_a_loop
async def test_a_service_declares_operations_and_each_is_a_route(service):
    operations = {"discard": {"erases": "record", "with": [{"hard": True}]}}
    service.offer = {"methods": ["upload", "key"], "operations": operations}
    async with hosted(service.url) as subject:
        assert subject.abilities.operations == operations
        assert {"discard", "upload", "key"} <= set(subject.abilities.methods)
        assert not {"crash", "restart", "delete_file"} & set(subject.abilities.methods)
        await subject.call("ann", "upload", "f", "a.txt", SECRET.encode())
        await subject.call("ann", "discard", "r1", hard=True)
        assert await subject.call("ann", "key", "r1") == b"\xff"
        assert [gap.code for gap in await subject.restart(kill=True)] == ["not-stopped"]
        assert await subject.news() == []
        assert await subject.held([SECRET.encode()], everywhere=True) is None
    probe, _, upload, discard, _ = (body for _, body in service.calls)
    assert probe["user_id"] == "probe"
    assert base64.b64decode(upload["data"]) == SECRET.encode()
    assert discard == {"user_id": "ann", "record_id": "ann-r1", "hard": True}
