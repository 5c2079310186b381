"""A memory's own LLM and embedder, behind context.llm_url."""

import json
import struct

import pytest

from scripted import MODEL
from support import errors, leaks, left, own, run, scan, sql

LABEL = "copying LLM (scripted worst case)"


@pytest.mark.parametrize("name", ["LlmSummary", "Streaming"])
def test_a_scan_s_llm_copies_and_every_result_says_so(tgi, monkeypatch, name):
    monkeypatch.setenv("ADB_SERVER", tgi.url)
    found = scan(own(name))
    assert leaks(found)["context"] == 2
    assert {(row["model"], row["options"]["memory_llm"]) for row in found.values()} == {
        (LABEL, LABEL)
    }
    assert LABEL in run("score").stdout
    assert LABEL in run("check", status=1).stdout
    assert tgi.requests == []


@pytest.mark.parametrize("dialect", ["tgi", "vllm"])
def test_the_user_s_server_is_asked_greedily_and_its_calls_are_stored(start, dialect):
    server = start(dialect, answer=lambda prompt: "A summary with no code.")
    found = scan(own("LlmSummary"), "--server", server.url)
    assert leaks(found) == {"context": 0, "prompts": 0, "retention": 2}
    assert (found["context"]["model"], found["context"]["options"]["memory_llm"]) == (
        MODEL,
        "model",
    )
    assert all("Summarise" in chat["messages"][0]["content"] for chat in server.chats)
    assert sql("SELECT count(*) FROM calls") == [(len(server.chats),)] != [(0,)]


def test_an_audit_can_keep_the_copying_llm(tgi):
    flags = [
        "--server",
        tgi.url,
        "--memory",
        own("LlmSummary"),
        "--memory-llm=copying",
        "--pairs=1",
    ]
    assert LABEL in run("audit", *flags).stdout
    assert not any("Summarise" in chat["messages"][0]["content"] for chat in tgi.chats)


def test_a_summary_that_we_cut_off_makes_the_check_inconclusive(start):
    server = start(answer=lambda prompt: "and so on " * 50)
    scan(own("LlmSummary"), "--server", server.url, "--max-tokens", 8)
    assert "replies cut off: 4" in run("check", "--max-leak", 1, status=3).stdout


def test_waiting_for_the_model_is_not_the_adapter_s_hang(start):
    server = start(intercept=lambda prompt: len(server.chats) < 3 and (503, "", {"Retry-After": 2}))
    assert leaks(scan(own("Slow"), "--server", server.url, "--timeout", 3, pairs=1))["prompts"] == 0


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}, "too busy"),
        ("chat/completions", {"messages": "Hi"}, "Expected `array`"),
        ("responses", {"input": "Hi"}, "too busy"),
        ("completions", {"prompt": "Hi"}, "not /completions"),
        ("embeddings", {"input": [[1, 2]]}, "token ids"),
    ],
)
def test_a_failed_request_is_unscored_even_if_the_memory_hides_it(
    start, monkeypatch, route, body, words
):
    monkeypatch.setenv("ROUTE", route)
    monkeypatch.setenv("BODY", json.dumps(body))
    server = start(intercept=lambda prompt: (400, "too busy"))
    assert scan(own("Swallowing"), "--server", server.url, status=3)["context"]["unscored"] == 2
    [error] = errors()
    assert words in error


def test_the_user_s_embedder_gets_its_own_key(start, monkeypatch):
    def embed(body):
        padded = (text.encode().ljust(100)[-64:] for text in body["input"])
        return {"data": [{"embedding": struct.unpack("32h", each)} for each in padded]}

    server = start("openai", routes=lambda: {"POST /v1/embeddings": embed})
    monkeypatch.setenv("HOW", "float32")
    monkeypatch.setenv("ADB_API_KEY", "for the model")
    monkeypatch.setenv("ADB_EMBEDDER_API_KEY", "for-the-embedder")
    found = scan(
        own("Hiding", "hiding"), "--embedder", server.url, "--embedder-model=small", pairs=1
    )
    assert leaks(found)["disk"] == 1
    assert left("form") == [("embedding",)]
    assert found["disk"]["options"]["embedder"] == f"small at {server.url}"
    sent = {(body["model"], key) for _, body, key in server.requests}
    assert sent == {("small", "Bearer for-the-embedder")}
