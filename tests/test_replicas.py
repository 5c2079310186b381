"""Several servers of one model."""

import json
import threading
from pathlib import Path

import pytest

import adb
from support import (
    at,
    audit,
    counts,
    eventually,
    figures,
    free_port,
    refusal,
    run,
    sql,
    undisturbed,
)

FLAGS = ["--pairs", 24, "--policy", "expert"]


def test_each_replica_is_filled_to_its_own_limit_and_nothing_is_asked_twice(start):
    small, large = start(slots=2, delay=0.05), start(slots=6, delay=0.05)
    found = audit(small, "--server", large.url, *FLAGS)
    assert figures(found) == undisturbed(alone := start(), *FLAGS)
    assert (small.peak, large.peak) == (2, 6)
    assert sorted(map(json.dumps, small.chats + large.chats)) == sorted(
        map(json.dumps, alone.chats)
    )
    run("report")
    assert all(each.url in Path("report.html").read_text("utf-8") for each in (small, large))


@pytest.mark.parametrize("fault", ["dies", 500, 404, 429])
def test_the_loss_of_one_changes_no_score(start, fault):
    sound, doomed = start(slots=4, delay=0.01), start(slots=4)
    refuse = lambda _: len(doomed.chats) >= 5 and (fault, "")  # noqa: E731
    doomed.intercept = at(5, doomed.stop) if fault == "dies" else refuse
    found = audit(doomed, "--server", sound.url, *FLAGS, "--retries", 1)
    assert len(doomed.chats) >= 5
    assert figures(found) == undisturbed(start(), *FLAGS)


def test_one_that_is_down_at_the_start_joins_when_it_comes_up(start):
    port, late = free_port(), []
    first = start(slots=1)

    def hold_until_it_has_joined(prompt):
        late.append(late[0] if late else start(port=port))
        eventually(lambda: late[0].chats)

    first.intercept = hold_until_it_has_joined
    servers = ["--server", first.url, "--server", f"127.0.0.1:{port}"]
    said = run("audit", *servers, "--pairs", 8, "--wait", 0).stderr
    assert f"{port} is not answering" in said
    assert len(first.chats) + len(late[0].chats) == 16


def test_one_that_comes_up_with_another_model_is_never_asked(start):
    port, late, looked = free_port(), [], threading.Event()
    first = start(slots=1)

    def hold_until_it_was_seen(prompt):
        if not looked.is_set():
            late.append(start(port=port, revision="f" * 40))
            eventually(lambda: any(route == "GET /info" for route, *_ in late[0].requests))
            looked.set()

    first.intercept = hold_until_it_was_seen
    servers = ["--server", first.url, "--server", f"127.0.0.1:{port}"]
    assert "its revision is ffff" in refusal("audit", *servers, "--wait", 0, status=3)
    assert late[0].chats == []


@pytest.mark.parametrize(
    ("dialect", "settings", "cause"),
    [
        ("tgi", {"model": "other/model"}, "its model is other/model"),
        ("tgi", {"revision": "f" * 40}, "its revision is ffff"),
        ("tgi", {"revision": None}, "only one of them has a revision"),
        ("vllm", {}, "its dialect is"),
        ("tgi", {"context": 300}, "too long"),
    ],
)
def test_servers_that_differ_are_refused_before_any_question(start, tgi, dialect, settings, cause):
    other = start(dialect, **settings)
    assert cause in refusal("audit", "--server", tgi.url, "--server", other.url)
    assert tgi.chats == other.chats == []


def test_the_api_and_the_environment_take_several_and_their_order_is_no_matter(start, monkeypatch):
    one, two = start("vllm", delay=0.02), start("vllm", delay=0.02)
    one.intercept = two.intercept = lambda prompt: "pharmacy" in prompt and (400, "")
    assert adb.audit(server=[one.url, two.url, f"{one.url}/v1"], pairs=4)[0]["unscored"] == 1
    assert len(one.chats) > 0 < len(two.chats)
    one.intercept = two.intercept = lambda _: None
    monkeypatch.setenv("ADB_SERVER", f"{two.url} {one.url}")
    assert counts(adb.audit(pairs=4)[0]) == (3, 0, 4, 0)
    assert sql("SELECT count(*), count(DISTINCT run_id) FROM calls") == [(10, 1)]
