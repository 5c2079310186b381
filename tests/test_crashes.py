"""However an audit is stopped, the same command ends as if it had not been."""

import json
import random
import resource
import signal
import threading
import time
from pathlib import Path

import pytest

from scripted import HANG_UP
from support import at, audit, auditing, eventually, figures, rows, run, sql, undisturbed

SLOTS = 4
FLAGS = ["--pairs", 12, "--policy", "expert", "--lifecycle", "--concurrency", SLOTS]
LOCK = Path("adb.duckdb.lock")
JOURNAL = Path("adb.duckdb.journal")


@pytest.fixture
def expected(start):
    """An undisturbed run's figures, and how many requests it makes."""
    return undisturbed(server := start(), *FLAGS), len(server.chats)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_a_stop_at_any_moment_costs_only_what_was_in_flight(start, expected, stop):
    server, rng, (scores, requests) = start(delay=0.02), random.Random(7), expected
    moments = [
        lambda: True,  # While the database is made.
        lambda: server.requests,  # While the run is recorded.
        lambda: len(server.chats) > requests // 3,
        lambda: len(server.chats) > 2 * requests // 3,
        Path(f"{JOURNAL}.sealed").exists,  # While what the last stop left is folded, or the end.
        lambda: len({json.dumps(chat) for chat in server.chats}) == requests,  # While it scores.
    ]
    for moment in moments:
        LOCK.unlink(missing_ok=True)
        with auditing("--server", server.url, *FLAGS) as process:
            eventually(LOCK.exists)
            eventually(lambda: moment() or process.poll() is not None)  # noqa: B023
            time.sleep(rng.uniform(0, 0.03))
            process.send_signal(stop)
            said = process.communicate()[1]
        assert stop == signal.SIGKILL or process.returncode in (0, 3, -stop), said
    assert figures(audit(server, *FLAGS)) == scores
    assert requests <= len(server.chats) <= requests + SLOTS * len(moments)
    assert sql("SELECT count(*), count(DISTINCT request) FROM calls") == [(requests, requests)]
    assert sql("SELECT count(*) FROM episodes") == [(24,)]


def test_a_full_disk_is_one_message_and_loses_no_stored_reply(start, expected):
    """A limit on file size fails a write part of the way through, as a full disk does."""
    server, (scores, requests) = start(), expected
    # First the journal fills. Then the database has no room for what is in the journal.
    for room, moment in ((150_000, lambda: server.chats), (20_000, LOCK.exists)):
        release = threading.Event()
        server.intercept = lambda _: not release.wait()  # noqa: B023
        LOCK.unlink(missing_ok=True)
        with auditing("--server", server.url, *FLAGS) as process:
            eventually(moment)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
            release.set()
            printed, said = process.communicate()
        assert (process.returncode, printed, f"\n{said}".count("\nError: ")) == (3, "", 1), said
        assert "File too large" in said
        assert "Traceback" not in said
    assert len(server.chats) > 20
    assert figures(audit(server, *FLAGS)) == scores
    assert len(server.chats) <= requests + 4 * SLOTS


@pytest.mark.parametrize("damage", ["cut short", "zeros", "in the middle"])
def test_a_torn_journal_line_costs_that_line_alone(start, expected, damage):
    server, (scores, requests) = start(), expected
    release = threading.Event()
    server.intercept = lambda _: len(server.chats) == 9 and release.wait() and HANG_UP
    with auditing("--server", server.url, *FLAGS, "--concurrency=1"):
        eventually(lambda: len(server.chats) == 9)
    release.set()
    lines = JOURNAL.read_bytes().splitlines(keepends=True)
    last_call = max(n for n, line in enumerate(lines) if line.startswith(b'{"schema":"call/1"'))
    torn = lines[last_call][:200]
    ending = {"cut short": [torn], "zeros": [torn, bytes(4096)], "in the middle": [torn, b"\n"]}
    whole = lines[:last_call]
    JOURNAL.write_bytes(b"".join([*whole, *ending[damage], *whole * (damage == "in the middle")]))
    assert figures(audit(server, *FLAGS)) == scores
    assert len(server.chats) == requests + 2


def test_a_journal_that_is_folded_twice_doubles_nothing(tgi, monkeypatch):
    kept = []
    unlink = Path.unlink
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda path: (kept.append(path.read_bytes()), unlink(path)))
        first = audit(tgi, "--pairs", 4)
    Path(f"{JOURNAL}.sealed").write_bytes(b"".join(kept))
    assert audit(tgi, "--pairs", 4) == first
    assert sql("SELECT count(*) FROM calls UNION ALL SELECT count(*) FROM turns") == [(8,), (8,)]


@pytest.mark.parametrize("dialect", ["tgi", "vllm"])
def test_a_server_that_restarts_is_waited_for(start, dialect):
    servers = [start(dialect, delay=0.01)]
    scores = undisturbed(servers[0], *FLAGS)
    requests, servers[0].chats = len(servers[0].chats), []

    def restart():
        eventually(lambda: len(servers[0].chats) > 10)
        servers[0].stop()
        time.sleep(1)
        servers.append(start(dialect, port=servers[0].port, loading_checks=1))

    (restarting := threading.Thread(target=restart)).start()
    assert figures(audit(servers[0], *FLAGS, "--retries", 1)) == scores
    restarting.join()
    assert servers[1].chats
    assert sum(len(server.chats) for server in servers) <= requests + SLOTS


@pytest.mark.parametrize("dialect", ["tgi", "vllm"])
def test_a_server_that_stays_down_ends_the_run_and_the_same_command_resumes(start, dialect):
    server = start(dialect)
    scores = undisturbed(server, *FLAGS)
    requests, server.chats = len(server.chats), []
    server.intercept = at(11, server.stop)
    said = run("audit", "--server", server.url, *FLAGS, "--wait", 0.5, status=3).stderr
    assert f"Stopped early. {server.url} has been down for 0.5 s" in said
    assert rows("score", status=3)[0]["unscored"] > 0
    back = start(dialect, port=server.port)
    assert figures(audit(back, *FLAGS)) == scores
    assert len(server.chats) + len(back.chats) <= requests + SLOTS
