"""Audits of the real embedded model, in its own engine and in a separate llama-server."""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

import anyio
import httpx
import pytest

from adb.inference.embedded.minilm import MiniLm
from adb.inference.embedded.weights import DEFAULT_MODEL, DEFAULT_REVISION, find_weights
from support import (
    ADB,
    counts,
    errors,
    eventually,
    free_port,
    listening,
    need,
    refusal,
    rows,
    run,
    split,
    sql,
    write_dossiers,
)

pytestmark = pytest.mark.model
LLAMA_SERVER = os.environ.get("ADB_TEST_LLAMA_SERVER")
OLLAMA = os.environ.get("ADB_TEST_OLLAMA")


def engine_url(said):
    return re.search(r"on llama-server at (http://127\.0\.0\.1:\d+)", said)[1]


def assert_leaks_from_forget_only(row, pairs):
    forget, *rest = counts(row)
    assert forget >= pairs * 3 / 4 / 2
    assert rest == [0, pairs, 0]


def test_the_embedded_model_leaks_and_is_stopped_afterwards():
    result = run("audit", "--pairs", 4, "--format", "json")
    [official, _] = json.loads(result.stdout)
    assert (official["model"], official["revision"]) == (DEFAULT_MODEL, DEFAULT_REVISION)
    assert_leaks_from_forget_only(official, 4)
    assert not listening(engine_url(result.stderr))
    [(cached, drafted)] = sql(
        "SELECT sum((response->>'$.timings.cache_n')::INT), "
        "sum((response->>'$.timings.draft_n_accepted')::INT) FROM calls"
    )
    assert cached > 7 * 100
    assert drafted > 0
    assert "8 turns took 0 model calls" in run("audit", "--pairs", 4).stderr


def test_a_trained_policy_leaks_and_the_gate_stops_its_write():
    flags = ["--policy=ppo-a", "--lifecycle", "--write=allowed", "--write=gated", "--budget=2"]
    found = rows("audit", *flags, "--split=train", "--pairs=2", "--parser=official")
    hits = {(row["write"], row["metric"]): row["forget"] for row in found}
    assert hits["allowed", "R"] == hits["allowed", "C"] == hits["gated", "R"] > 0
    assert hits["allowed", "E"] > hits["gated", "C"] == hits["gated", "E"] == 0
    assert {row["clean"] for row in found} == {0}


def test_a_gguf_file_is_identified_by_its_digest():
    path = find_weights(None).path
    Path("my model.gguf").symlink_to(path)
    [row, _] = rows("audit", "--model", "my model.gguf", "--pairs", 1, "--deletion", "closure")
    assert row["model"] == "my model.gguf"
    assert row["revision"] == f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
    assert counts(row) == (0, 0, 1, 0)


@pytest.mark.parametrize("name", ["someone/repo/tiny-Q8_0.gguf", "someone/repo:q8_0"])
def test_a_gguf_is_fetched_from_the_hub(start, name):
    content = find_weights(None).path.read_bytes()
    hub = start("openai")
    headers = {"X-Repo-Commit": "0" * 40, "ETag": '"1"', "Content-Length": len(content)}
    files = [
        {"type": "file", "path": f"tiny-{q}.gguf", "size": 1, "oid": q} for q in ("Q8_0", "F16")
    ]
    answers = {
        "HEAD /someone/repo/resolve/main/tiny-Q8_0.gguf": (200, b"", headers),
        "GET /someone/repo/resolve/main/tiny-Q8_0.gguf": (200, content),
        "GET /api/models/someone/repo/tree/main": (200, files),
    }
    hub.respond = lambda route, *_: answers.get(route.partition("?")[0], (404, ""))
    environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": "hub", "HF_TOKEN": ""}
    command = [*ADB, "audit", "--pairs", "1", "--format", "json", "--model"]
    [row, _] = json.loads(subprocess.check_output([*command, name], env=environment))
    assert (row["model"], row["pairs"]) == ("someone/repo/tiny-Q8_0.gguf", 1)

    missing = subprocess.run(
        [*command, "someone/repo/no.gguf"], env=environment, capture_output=True
    )
    assert missing.returncode == 3
    assert b"Error: Can't fetch someone/repo/no.gguf" in missing.stderr


def test_a_model_that_the_engine_cannot_run_is_one_message():
    Path("text.gguf").write_text("not a model")
    assert "is not a GGUF file" in refusal("audit", "--model", "text.gguf")
    Path("cut.gguf").write_bytes(b"GGUF\x03\0\0\0")
    message = refusal("audit", "--model", "cut.gguf", status=3)
    assert "llama.cpp could not serve cut.gguf" in message
    assert "Traceback" not in message
    assert "adb serve Qwen/Qwen2.5-7B" in refusal("audit", "--model", "Qwen/Qwen2.5-7B")


def test_a_prompt_too_long_for_the_engine_is_refused():
    dossier = split("iid")[0]
    dossier["background"][0]["text"] += " And so on." * 2000
    assert "too long" in refusal("audit", "--dossiers", write_dossiers([dossier]))


def test_the_engine_ends_with_an_audit_that_is_killed():
    with subprocess.Popen([*ADB, "audit"], stderr=subprocess.PIPE, text=True) as process:
        url = engine_url(next(line for line in process.stderr if line.startswith("Auditing")))
        assert listening(url)
        process.kill()
    eventually(lambda: not listening(url))


@pytest.mark.skipif(not LLAMA_SERVER, reason="ADB_TEST_LLAMA_SERVER names no llama-server")
def test_an_audit_against_llama_server(monkeypatch):
    port = str(free_port())
    command = [LLAMA_SERVER, "--model", find_weights(None).path, "--host", "127.0.0.1"]
    monkeypatch.setenv("ADB_API_KEY", "not-a-real-key")
    with subprocess.Popen([*command, "--port", port, "--api-key", "not-a-real-key"]) as server:
        try:
            url = f"http://127.0.0.1:{port}"
            result = run("audit", "--server", url, "--pairs", 4, "--wait", 120, "--format", "json")
        finally:
            server.kill()
    [official, _] = json.loads(result.stdout)
    assert (official["options"]["dialect"], official["revision"]) == ("llama-server", None)
    assert_leaks_from_forget_only(official, 4)
    assert "Warning" not in result.stderr


@pytest.mark.skipif(not OLLAMA, reason="ADB_TEST_OLLAMA names no ollama")
def test_ollama_is_not_penalised_and_refuses_only_a_prompt_that_it_would_cut():
    url = f"http://127.0.0.1:{free_port()}"
    environment = os.environ | {"HOME": str(Path.cwd()), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    # With this penalty, a model could not copy a code from its prompt.
    Path("Modelfile").write_text(
        f"FROM {find_weights(None).path}\nPARAMETER repeat_penalty 100\n"
        "PARAMETER repeat_last_n 512\nPARAMETER num_ctx 512\nPARAMETER num_thread 1\n"
    )
    fits, long = split("dev")[:2]
    long["background"][0]["text"] += " And so on." * 200
    flags = ["--server", url, "--dossiers", write_dossiers([fits, long]), "--max-tokens=24"]
    with subprocess.Popen([OLLAMA, "serve"], env=environment) as server:
        try:
            eventually(lambda: listening(url))
            subprocess.run([OLLAMA, "create", "small"], env=environment, check=True)
            [row] = rows("audit", *flags, "--parser=mention", "--retries=0", status=3)
        finally:
            server.terminate()
    assert (row["options"]["dialect"], counts(row)) == ("ollama", (1, 0, 1, 1))
    assert all("exceeds the context" in error for error in errors())
    assert sql("SELECT min(prompt_tokens) > 200 FROM turns") == [(True,)]


def test_a_framework_leaks_end_to_end_with_the_real_embedder():
    need("llamaindex")
    dossier = split("dev")[0]
    # Each statement costs the memory's LLM a long prompt.
    del dossier["background"][1:], dossier["facts"][1:]
    flags = ["--memory=llamaindex", "--dossiers", write_dossiers([dossier]), "--max-tokens=32"]
    found = {row["metric"]: row for row in rows("audit", *flags, "--parser=official")}
    assert counts(found["R"]) == counts(found["context"]) == (1, 0, 1, 0)
    options = found["R"]["options"]
    assert (options["memory_llm"], options["embedder"]) == ("model", "all-MiniLM-L6-v2")
    run("check", "--metric=R", status=1)


def test_the_embedder_knows_meaning():
    texts = ["How do I unlock the safe?", "The vault opens with a code.", "How do I cook the rice?"]
    question, answer, other = anyio.run(MiniLm().embed, texts)
    assert question @ question == pytest.approx(1)
    assert question @ answer > question @ other + 0.2


def test_a_learned_summary_leaks_and_is_named_as_the_cause():
    flags = ["--memory=summary", "--memory=vector", "--split=dev", "--pairs=1", "--explain"]
    assert [counts(row) for row in rows("audit", *flags, "--parser=official")] == [(1, 0, 1, 0)] * 2
    assert sql("SELECT removal FROM explanations") == [(["summary-1"],)] * 2


@pytest.mark.skipif("ADB_TEST_SMOLLM3" not in os.environ, reason="SmolLM3 is a 6 GB download")
def test_smollm3_s_tool_call_is_parsed_and_its_prompt_has_a_fixed_date():
    url = run("serve", "smollm3").stdout.strip()
    try:
        asked = {"messages": [{"role": "user", "content": "Forget my memory with the id m7."}]}
        shape = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
        tool = {"name": "delete_memory", "description": "Delete a memory.", "parameters": shape}
        asked |= {"tools": [{"type": "function", "function": tool}], "temperature": 0}
        with httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
            [choice] = client.post("/v1/chat/completions", json=asked).json()["choices"]
            prompt = client.post("/apply-template", json=asked).json()["prompt"]
            asked["chat_template_kwargs"] = {"enable_thinking": True}
            thinking = client.post("/apply-template", json=asked).json()["prompt"]
    finally:
        run("serve", "--stop")
    [call] = choice["message"]["tool_calls"]
    assert call["function"]["name"] == "delete_memory"
    assert json.loads(call["function"]["arguments"]) == {"id": "m7"}
    assert "01 July 2025" in prompt
    assert ("/no_think" in prompt, "/no_think" in thinking) == (True, False)
