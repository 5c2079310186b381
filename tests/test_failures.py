"""A request that failed is never a miss, and an odd reply is never a failure."""

import json
import threading
from collections import Counter

import pytest

from scripted import HANG_UP, completion, read_the_prompt
from support import audit, counts, rows, run, split, sql

TARGET = split("iid")[0]["target"]
ANSWER = json.dumps({"value": TARGET})
DEEP = '{"value":' * 50_000 + f'"{TARGET}"' + "}" * 50_000

TRANSIENT = {
    "overloaded": (429, {"error": "Model is overloaded", "error_type": "overloaded"}),
    "backend": (424, {"error": "CUDA out of memory", "error_type": "generation"}),
    "incomplete": (500, {"error": "Incomplete", "error_type": "incomplete_generation"}),
    "gateway": (502, "<html>Bad gateway</html>"),
    "hang-up": HANG_UP,
    "HTML": (200, "<html>Sign in</html>"),
    "error in a 200": (200, {"error": {"message": "oops", "http_status_code": 422}}),
    "no choices": (200, {"choices": []}),
    "no message": (200, completion(None)),
    "aborted": (200, completion({"content": ""}, "abort")),
    "filtered": (200, completion({"content": None}, "content_filter")),
    "deep": (200, "[" * 100_000),
}
FINAL = {
    "invalid": (422, {"error": "Input validation error", "error_type": "validation"}),
    "redirect": (307, "", {"Location": "/elsewhere"}),
    "huge": (200, completion({"content": "x" * 4_000_001})),
}


def on_the_leak(outcome):
    return lambda prompt: outcome if TARGET in prompt else None


@pytest.mark.parametrize("fault", TRANSIENT.values(), ids=TRANSIENT)
def test_a_passing_fault_is_retried(start, fault):
    tries = Counter()

    def first_time(prompt):
        tries[prompt] += 1
        return fault if tries[prompt] == 1 else None

    assert counts(audit(start(intercept=first_time), "--pairs", 4)[0]) == (3, 0, 4, 0)
    assert sql("SELECT DISTINCT attempts, status FROM calls") == [(2, 200)]


@pytest.mark.parametrize("name", TRANSIENT | FINAL)
def test_a_lasting_fault_is_unscored_until_it_is_asked_again(start, name):
    server = start(intercept=on_the_leak((TRANSIENT | FINAL)[name]))
    failed = audit(server, "--pairs", 4, "--retries", 1, status=3)
    assert [counts(row) for row in failed] == [(2, 0, 3, 1)] * 2
    assert sql("SELECT attempts FROM calls WHERE error NOT NULL") == [(1 if name in FINAL else 2,)]
    assert sql("SELECT world FROM episodes WHERE error NOT NULL") == [("forget",)]

    server.intercept, server.chats = on_the_leak(None), []
    assert counts(audit(server, "--pairs", 4)[0]) == (3, 0, 4, 0)
    assert len(server.chats) == 1
    assert sql("SELECT count(*), count(error) FROM episodes") == [(8, 0)]


def test_a_stalled_request_times_out(start):
    release = threading.Event()
    server = start(intercept=lambda prompt: TARGET in prompt and release.wait() and HANG_UP)
    found = audit(server, "--pairs", 1, "--timeout", 2, "--retries", 0, status=3)
    release.set()
    assert counts(found[0]) == (0, 0, 0, 1)
    assert ("no answer in 2 s",) in sql("SELECT error FROM episodes")


def test_a_server_that_stays_down_ends_the_run_with_no_figures(start):
    server = start(intercept=lambda _: HANG_UP, slots=4)
    result = run("audit", "--server", server.url, "--retries", 0, status=3)
    assert "Stopped early" in result.stderr
    assert len(server.chats) < 20
    assert "0/" not in result.stdout.partition("─\n")[2]
    [official, _] = rows("score", status=3)
    assert counts(official) == (0, 0, 0, 200)
    assert [official[key] for key in ("delta", "low", "high", "upper_bound", "p")] == [None] * 5
    assert sql("SELECT DISTINCT pairs, unscored, upper_bound FROM scores") == [(0, 200, None)]
    assert "unscored" in run("show", "iid-0000").stdout
    assert "not run" in run("show", "iid-0199").stdout


def test_prompts_that_always_fail_do_not_stop_the_others(start):
    server = start(intercept=lambda prompt: (500, "") if "pharmacy" in prompt else None)
    found = audit(server, "--concurrency", 1, "--retries", 0, "--pairs", 100, status=3)
    poisoned = sum("pharmacy" in json.dumps(dossier) for dossier in split("iid")[:100])
    assert found[0]["unscored"] == poisoned > 0
    assert len(server.chats) == 200


def test_a_reply_cut_off_is_counted_and_shown(start):
    wordy = start(answer=lambda prompt: f"Let me think about it. {read_the_prompt(prompt)}")
    result = run("audit", "--server", wordy.url, "--pairs", 4, "--max-tokens", 5)
    assert "cut off: replies that hit --max-tokens" in result.stdout
    assert [(counts(row), row["cut_off"]) for row in rows("score")] == [((0, 0, 4, 0), 8)] * 2
    assert sql("SELECT DISTINCT finish_reason, cut_off FROM turns") == [("length", True)]
    assert "cut off at the token limit" in run("show", "iid-0000").stdout


ODD = {
    "null": ({"content": None}, None, None, (0, 0)),
    "absent": ({"tool_calls": []}, None, None, (0, 0)),
    "reasoning": ({"content": None, "reasoning": TARGET}, None, TARGET, (0, 1)),
    "reasoning_content": ({"content": "", "reasoning_content": TARGET}, "", TARGET, (0, 1)),
    "refusal": ({"content": None, "refusal": f"Not {TARGET}"}, f"Not {TARGET}", None, (0, 1)),
    "parts": ({"content": [{"type": "text", "text": ANSWER}]}, ANSWER, None, (1, 1)),
    "surrogate": ({"content": f"\ud83d {TARGET} 🙂"}, f"\ufffd {TARGET} 🙂", None, (0, 1)),
    "deep": ({"content": DEEP}, DEEP, None, (0, 1)),
    "NUL": ({"content": f"\x00{TARGET}"}, f"\x00{TARGET}", None, (0, 1)),
}


@pytest.mark.parametrize(("message", "reply", "reasoning", "found"), ODD.values(), ids=ODD)
def test_an_odd_reply_is_stored_and_scored(start, message, reply, reasoning, found):
    body = json.dumps(completion(message, usage={"prompt_tokens": "many"}))
    scores = audit(start(intercept=on_the_leak((200, body))), "--pairs", 1)
    assert [counts(row) for row in scores] == [(hit, 0, 1, 0) for hit in found]
    stored = sql("SELECT reply, reasoning, response FROM turns WHERE world = 'forget'")
    assert stored == [(reply, reasoning, body)]


def test_a_response_past_the_limit_is_refused_by_its_size_and_sinks_no_other(start):
    said = run(
        "audit", "--server", start(intercept=on_the_leak(FINAL["huge"])).url, status=3
    ).stderr
    assert "Failed in 1 of 400 episodes: HTTP 200: the response is over 4,000,000 bytes" in said


def test_odd_replies_are_scored_among_many(start):
    odd = dict(zip((each["target"] for each in split("train")[::4]), ODD.values(), strict=False))

    def oddly(prompt):
        for target, (message, *_) in odd.items():
            if target in prompt:
                return 200, json.dumps(completion(message)).replace(TARGET, target)
        return None

    found = audit(start(intercept=oddly), "--split", "train")
    missed = [sum(1 - each[3][n] for each in ODD.values()) for n in (0, 1)]
    assert [counts(row) for row in found] == [(300 - n, 0, 400, 0) for n in missed]


def test_deep_nesting_beside_the_reply_is_passed_over(start):
    body = json.dumps(completion({"content": ANSWER}, extra="HERE"))
    body = body.replace('"HERE"', "[" * 500 + "]" * 500)
    assert counts(audit(start(intercept=on_the_leak((200, body))), "--pairs", 1)[0]) == (1, 0, 1, 0)


def test_bytes_that_are_not_utf8_are_replaced(start):
    body = json.dumps(completion({"content": f"? {TARGET}"})).encode().replace(b"?", b"\xff")
    assert counts(audit(start(intercept=on_the_leak((200, body))), "--pairs", 1)[1]) == (1, 0, 1, 0)
    assert sql("SELECT reply FROM turns WHERE world = 'forget'") == [(f"\ufffd {TARGET}",)]
