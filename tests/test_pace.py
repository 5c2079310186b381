"""Keeping a server full, but not overfull, and its cache warm."""

import random
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import groupby, pairwise
from types import SimpleNamespace

import anyio
import pytest

from scripted import HANG_UP, answering_only
from support import audit, figures, run, sql, undisturbed


@pytest.fixture
def waits(monkeypatch):
    """Each back-off is noted, and not waited out."""
    noted = []

    async def note(seconds):
        noted.append(seconds)

    fake = SimpleNamespace(**vars(anyio) | {"sleep": note})
    monkeypatch.setattr("adb.inference.http.anyio", fake)
    return noted


def test_every_slot_that_the_server_reports_is_filled(start):
    full = threading.Barrier(24, timeout=60)
    server = start(slots=24, intercept=lambda _: full.wait() and None)
    audit(server, "--pairs", 24, "--retries", 0)
    assert (server.peak, len(server.chats)) == (24, 48)


def test_concurrency_backs_off_under_429(start):
    server = start("openai", slots=4, delay=0.02)
    assert audit(server, "--concurrency", 64)[0]["pairs"] == 200
    [(calls,)] = sql("SELECT count(*) FROM calls")
    # The first burst is refused but for four. After that, only each try for one more slot is.
    assert len(server.chats) - calls < 64 + calls // 5


def test_concurrency_comes_back_when_the_429s_end(start):
    server = start(slots=8, delay=0.05)

    def overloaded_at_first(prompt):
        if len(server.chats) <= 7:
            server.peak = 0
            return 429, ""
        return None

    server.intercept = overloaded_at_first
    audit(server, "--pairs", 60)
    assert server.peak == 8


def test_with_a_fifth_of_requests_failing_the_scores_are_the_same(start):
    flags = ["--pairs", 40, "--policy", "expert", "--lifecycle", "--parser", "all"]
    rng, over, met = random.Random(6), threading.Event(), set()
    faults = {
        "429": lambda: (429, {"error": "overloaded"}, {"Retry-After": "0.2"}),
        "424": lambda: (424, {"error": "generation"}),
        "500": lambda: (500, ""),
        "503": lambda: (503, "<html>Unavailable</html>"),
        "HTML": lambda: (200, "<html>Sign in</html>"),
        "dropped": lambda: HANG_UP,
        "stalled": lambda: over.wait() and HANG_UP,
    }

    def flaky(prompt):
        if rng.random() < 0.2:
            met.add(name := rng.choice(list(faults)))
            return faults[name]()
        return None

    found = audit(start(intercept=flaky, slots=128), *flags, "--timeout", 2, "--retries", 12)
    over.set()
    assert figures(found) == undisturbed(start(), *flags)
    assert met == faults.keys()


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        (None, [0.1, 0.2, 0.4]),
        ("soon", [0.1, 0.2, 0.4]),
        ("30", [30] * 3),
        ("0.3", [0.3, 0.3, 0.4]),
    ],
)
def test_the_wait_doubles_unless_the_server_names_a_longer_one(start, waits, when, expected):
    server = start(intercept=lambda _: (429, "", {"Retry-After": when} if when else {}))
    audit(server, "--pairs", 1, "--memory=flat", "--retries", 3, status=3)
    assert all(0 <= wait - least <= 0.1 for wait, least in zip(waits, expected, strict=True))


def test_retry_after_may_be_a_date(start, waits):
    def later(prompt):
        date = format_datetime(datetime.now(UTC) + timedelta(seconds=200), usegmt=True)
        return 503, "", {"Retry-After": date}

    audit(start(intercept=later), "--pairs", 1, "--memory=flat", "--retries", 1, status=3)
    assert waits == [pytest.approx(150, abs=50)]


def test_a_server_that_asks_for_a_day_is_not_asked_again(start):
    server = start(intercept=lambda _: (429, "", {"Retry-After": "86400"}), slots=1)
    assert "asks for a wait of 86,400 s" in run("audit", "--server", server.url, status=3).stderr
    assert len(server.chats) == 1


def test_a_dialogue_keeps_its_slot_so_each_prompt_extends_the_last(start):
    server = start(slots=1, answer=answering_only())
    audit(server, "--pairs", 3, "--policy", "expert")
    asked = [chat["messages"] for chat in server.chats]
    fresh = [after for before, after in pairwise(asked) if after[: len(before)] != before]
    assert len(asked) > 5 * 6
    assert len(fresh) == 6 - 1


def test_requests_that_start_alike_are_sent_together(start):
    server = start(slots=1)
    contracts = ["--contract=aligned", "--contract=legacy"]
    audit(server, "--pairs", 3, *contracts, "--deletion=source", "--deletion=instruct")
    starts = groupby(chat["messages"][0]["content"] for chat in server.chats)
    assert [len(list(together)) for _, together in starts] == [4] * 6
