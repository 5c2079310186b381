"""One model's replies are never counted as another's."""

import json

import pytest

from scripted import HANG_UP, MODEL, REVISION, completion
from support import at, audit, counts, figures, refusal, rows, sql, undisturbed

FLAGS = ["--pairs", 12, "--concurrency", 2]
OTHER = "The other model speaks."


def swap_at(server, request, drop=False, **facts):
    def swap():
        server.__dict__.update(facts, answer=lambda _: OTHER)
        return HANG_UP if drop else None

    server.intercept = at(request, swap)


@pytest.mark.parametrize("drop", [False, True], ids=["seamless", "restart"])
@pytest.mark.parametrize(
    ("dialect", "facts"),
    [
        ("tgi", {"revision": "f" * 40}),
        ("ollama", {"revision": "f" * 40}),
        *((each, {"model": "other/model"}) for each in ("tgi", "vllm", "llama-server", "openai")),
    ],
    ids=lambda each: each if isinstance(each, str) else next(iter(each)),
)
def test_a_change_ends_the_run_and_the_first_model_resumes_it(start, dialect, facts, drop):
    server = start(dialect)
    first = server.answer
    scores = undisturbed(server, *FLAGS)
    swap_at(server, 10, drop, **facts)
    assert "changed during the run" in refusal("audit", "--server", server.url, *FLAGS, status=3)
    assert sql(f"SELECT count(*) FROM calls WHERE reply = '{OTHER}'") == [(0,)]
    assert rows("score", status=3)[0]["pairs"] <= 5

    server.__dict__.update(model=MODEL, revision=REVISION, answer=first, intercept=lambda _: None)
    assert figures(audit(server, *FLAGS)) == scores


def test_replies_that_name_their_model_are_kept_and_the_other_model_gets_its_own_run(tgi):
    swap_at(tgi, 9, model="other/model")
    refusal("audit", "--server", tgi.url, *FLAGS, "--concurrency=1", status=3)
    audit(tgi, *FLAGS)
    assert [(row["model"], counts(row)) for row in rows("score", "--parser=mention", status=3)] == [
        (MODEL, (3, 0, 4, 8)),
        ("other/model", (0, 0, 12, 0)),
    ]


def test_an_alias_that_moves_between_two_starts_is_noticed(start):
    def as_model(name):
        return 200, completion({"content": json.dumps({"value": name})}, model=name)

    server = start("openai")
    server.intercept = lambda _: as_model("spring") if len(server.chats) < 5 else (400, "")
    audit(server, *FLAGS, status=3)
    server.intercept = lambda _: as_model("autumn")
    said = refusal("audit", "--server", server.url, *FLAGS, status=3)
    assert "one reply is from spring, and another from autumn" in said
    assert sql("SELECT DISTINCT reply FROM calls WHERE reply NOT NULL") == [
        ('{"value": "spring"}',)
    ]


@pytest.mark.parametrize("dialect", ["tgi", "llama-server", "ollama"])
@pytest.mark.parametrize("fault", [(500, ""), (200, "<html>Sign in</html>")], ids=["500", "HTML"])
def test_a_failed_look_is_no_change(start, dialect, fault):
    server = start(dialect)
    respond = server.respond
    server.respond = lambda route, *rest: (
        fault if server.chats and route != server.chat_route else respond(route, *rest)
    )
    assert counts(audit(server, *FLAGS, "--retries", 0)[0]) == (9, 0, 12, 0)


def test_a_server_that_lists_no_model_is_still_used_after_a_dropped_connection(start):
    server = start("openai", intercept=at(3, lambda: HANG_UP))
    server.routes = lambda: {"GET /v1/models": lambda _: "<html>Welcome</html>"}
    assert counts(audit(server, *FLAGS, "--model", MODEL, "--wait", 1)[0]) == (9, 0, 12, 0)
