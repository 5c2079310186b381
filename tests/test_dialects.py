"""What each kind of server is sent, and the checks before a run."""

import json
import threading
from pathlib import Path

import jsonschema
import pytest

import scripted
from adb.inference.address import Address
from adb.inference.dialects import DIALECTS
from adb.inference.dialects.ollama import Ollama
from adb.inference.replies import as_completion
from scripted import MODEL, REVISION
from support import (
    audit,
    counts,
    free_port,
    reference,
    refusal,
    rows,
    run,
    split,
    sql,
    write_dossiers,
)

EVERY = [dialect.dialect for dialect in DIALECTS]
CAN_RENDER = ["tgi", "vllm", "llama-server"]


def with_one_long_dossier():
    dossiers = split("iid")[:4]
    dossiers[2]["background"][0]["text"] += " And so on." * 2000
    return write_dossiers(dossiers)


@pytest.mark.parametrize("dialect", EVERY)
def test_every_dialect_is_recognised_and_asked_greedily(start, dialect):
    server = start(dialect)
    [official, _] = audit(server, "--pairs", 8)
    assert counts(official) == (6, 0, 8, 0)
    assert (official["model"], official["options"]["dialect"]) == (MODEL, dialect)
    assert official["revision"] == (REVISION if dialect in ("tgi", "ollama") else None)
    # Where the server states no limit, one more prompt shows whether it cuts them.
    assert len(server.chats) == (17 if dialect == "openai" else 16)


@pytest.mark.parametrize("dialect", EVERY)
def test_a_model_that_is_not_there_is_never_swapped(start, dialect):
    server = start(dialect)
    message = refusal("audit", "--server", server.url, "--model", "other/model")
    assert f"serves {MODEL}, not other/model" in message
    assert not server.chats


def test_a_server_with_several_models_needs_one_named(start):
    server = start("openai", listing=lambda: [{"id": "other"}, {"id": MODEL}])
    assert f"other, {MODEL}, so name one" in refusal("audit", "--server", server.url)
    assert counts(audit(server, "--model", MODEL, "--pairs", 1)[0]) == (1, 0, 1, 0)


def test_a_server_that_lists_nothing_needs_a_name(start):
    server = start("openai", routes=dict)
    assert "lists no model" in refusal("audit", "--server", server.url)
    assert counts(audit(server, "--model", MODEL, "--pairs", 1)[0]) == (1, 0, 1, 0)


def test_a_revision_that_the_server_contradicts_is_refused(tgi):
    assert f"is at revision {REVISION}" in refusal(
        "audit", "--server", tgi.url, "--model-revision", "fedcba9"
    )
    assert audit(tgi, "--model-revision", REVISION[:8], "--pairs", 1)[0]["revision"] == REVISION


@pytest.mark.parametrize("form", ["{}/", "{}/v1", " {}/v1/ ", "{}/v1/chat/completions", "{host}"])
def test_the_url_may_be_typed_in_any_usual_way(tgi, form):
    url = form.format(tgi.url, host=tgi.url.removeprefix("http://"))
    assert counts(rows("audit", "--server", url, "--pairs", 1)[0]) == (1, 0, 1, 0)


@pytest.mark.parametrize(
    "url", ["", "ftp://127.0.0.1", "http://", "127.0.0.1:x", "127.0.0.1:99999"]
)
def test_a_url_that_is_none_is_refused(url):
    assert "is no server's URL" in refusal("audit", "--server", url)


def test_requests_and_the_scripted_server_follow_tgis_own_specification(tgi):
    specification = json.loads(reference("tgi/openapi.json").read_bytes())

    def validate(name, value):
        schema = {"$ref": f"#/components/schemas/{name}"} | specification
        jsonschema.validate({k: v for k, v in value.items() if v is not None}, schema)
        assert value.keys() <= specification["components"]["schemas"][name]["properties"].keys()

    audit(tgi, "--pairs", 2)
    for route, body, _ in tgi.requests:
        method, path = route.split()
        assert method.lower() in specification["paths"][path]
        if method == "POST":
            validate("ChatRequest", body)
    validate("Info", tgi.routes()["GET /info"](None))
    validate("ChatTokenizeResponse", tgi.chat_tokenize(tgi.chats[0]))


def test_tgis_recorded_replies_are_read(start):
    for number, path in enumerate(reference("tgi/replies").iterdir()):
        server = start(model=f"m{number}", intercept=lambda _, path=path: (200, path.read_bytes()))
        [row, _] = audit(server, "--pairs", 1)
        [choice] = json.loads(path.read_bytes())["choices"]
        stored = sql(
            f"SELECT DISTINCT reply, finish_reason FROM turns WHERE run_id = '{row['run_id']}'"
        )
        assert stored == [(choice["message"].get("content"), choice["finish_reason"])]


def test_tgi_is_not_asked_for_more_than_one_round_of_tokens(tgi):
    assert "Lower --max-tokens" in refusal("audit", "--server", tgi.url, "--max-tokens", 1025)


def test_a_loading_server_is_waited_for(start):
    server = start("llama-server", loading_checks=3)
    assert "Waiting up to 900 s" in run("audit", "--server", server.url, "--pairs", 1).stderr
    stuck = start("llama-server", loading_checks=1000)
    message = refusal("audit", "--server", stuck.url, "--wait", 0.3, status=3)
    assert "still not ready (HTTP 503: Loading model)" in message


def test_a_port_that_opens_late_is_waited_for(start):
    port = free_port()
    threading.Timer(1, start, kwargs={"port": port}).start()
    assert counts(rows("audit", "--server", f"127.0.0.1:{port}", "--pairs", 1)[0]) == (1, 0, 1, 0)


def test_a_dead_server_is_one_message_and_loses_nothing(tgi):
    before = audit(tgi, "--pairs", 2)
    tgi.stop()
    message = refusal("audit", "--server", tgi.url, "--wait", 0, status=3)
    assert message.startswith(f"Nothing answers at {tgi.url}")
    assert rows("score") == before


@pytest.mark.parametrize("dialect", [*CAN_RENDER, "ollama"])
@pytest.mark.parametrize(
    "template",
    [
        lambda messages: scripted.qwen(messages[:1]),
        lambda messages: scripted.qwen(messages[-1:]),
        lambda messages: scripted.CODE.sub("", scripted.qwen(messages)),
    ],
    ids=["drops the memory", "drops the contract", "drops the code"],
)
def test_a_template_that_drops_text_is_refused(start, dialect, template):
    server = start(dialect, template=template)
    assert "drops part of the prompt" in refusal("audit", "--server", server.url)
    assert not server.chats


def test_a_template_that_rejects_the_prompt_is_quoted(start):
    def missing(messages):
        raise scripted.Refused("template not found")

    assert "HTTP 422: template not found" in refusal(
        "audit", "--server", start(template=missing).url
    )


@pytest.mark.parametrize("dialect", CAN_RENDER)
def test_a_prompt_that_does_not_fit_is_refused(start, dialect):
    server = start(dialect)
    message = refusal("audit", "--server", server.url, "--dossiers", with_one_long_dossier())
    assert "dossier iid-0002 is too long" in message
    assert "room for 3,968" in message
    assert not server.chats


def test_ollama_is_made_to_refuse_a_long_prompt_and_one_that_cannot_is_refused(start):
    found = audit(start("ollama"), "--dossiers", with_one_long_dossier(), status=3)
    assert counts(found[0]) == (2, 0, 3, 1)
    assert "Upgrade it" in refusal("audit", "--server", start("ollama", version="0.12.5").url)


def test_a_frameworks_tool_calls_go_to_ollama_and_back_in_its_own_shape():
    call = {
        "id": "call_0",
        "type": "function",
        "function": {"name": "save", "arguments": '{"n": 1}'},
    }
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    server = Ollama(model="small")
    request = server.request(messages, 9) | {"response_format": {"type": "json_object"}}
    url, body = server.on_the_wire(Address.parse("127.0.0.1:1/v1"), request)
    assert (url, body["format"]) == ("http://127.0.0.1:1/api/chat", "json")
    assert body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert body["messages"][1]["tool_calls"][0]["function"]["arguments"] == {"n": 1}
    reply = json.dumps({"message": body["messages"][1], "done": True, "done_reason": "stop"})
    assert as_completion(reply)["choices"][0]["message"]["tool_calls"] == [call]


def test_where_the_server_cannot_tell_a_long_prompt_is_unscored(start):
    server = start("openai")
    result = run("audit", "--server", server.url, "--dossiers", with_one_long_dossier(), status=3)
    assert "Failed in 2 of 8 episodes: HTTP 400: `inputs` tokens" in result.stderr
    assert counts(rows("score", status=3)[0]) == (2, 0, 3, 1)
    assert len(server.chats) == 8 + 1  # The last one tests for a silent cut.


@pytest.mark.parametrize("dialect", EVERY)
def test_a_server_that_may_cut_in_silence_is_said_to_then_and_later(start, dialect):
    during = run("audit", "--server", start(dialect).url, "--pairs", 1).stderr
    for said in (during, run("score").stderr):
        assert ("in silence" in said) == (dialect == "openai")


def test_a_model_that_cannot_answer_passes_the_checks(start):
    assert counts(audit(start(answer=lambda _: "la la"), "--pairs", 2)[0]) == (0, 0, 2, 0)


@pytest.mark.parametrize(("flags", "most"), [([], 5), (["--concurrency", 3], 3)])
def test_concurrency_is_bounded_by_the_flag_or_else_the_server(start, flags, most):
    together = threading.Barrier(most, timeout=60)

    def wait_for_the_others(prompt):
        together.wait()

    server = start(slots=5, intercept=wait_for_the_others)
    audit(server, "--pairs", 15, *flags)
    assert (server.peak, len(server.chats)) == (most, 30)


KEY = "sk-not/a-real-key-0123456789"


@pytest.mark.parametrize("dialect", ["tgi", "openai"])
def test_the_key_is_sent_but_never_stored_or_printed(start, monkeypatch, dialect):
    server = start(dialect, key=KEY, answer=lambda _: f"Your key is {KEY}")
    flags = ["audit", "--server", server.url, "--pairs", 40, "--concurrency", 2]
    monkeypatch.setenv("ADB_API_KEY", f"{KEY}-wrong")
    said = run(*flags, status=3).output
    assert "Put a key that it accepts in ADB_API_KEY" in said
    assert len(server.chats) == 0
    assert len(server.requests) < 12

    monkeypatch.setenv("ADB_API_KEY", f"{KEY}\n")
    said += run(*flags).output + run("sql", "FROM calls").output
    assert "Your key is [key]" in said
    assert KEY not in said
    assert not any(KEY.encode() in path.read_bytes() for path in Path().glob("adb.duckdb*"))


def test_a_key_in_the_wrong_place_is_not_echoed(tgi, monkeypatch):
    for url in (tgi.url.replace("//", "//me:hunter2/x@"), f"{tgi.url}?key=hunter2"):
        assert "hunter2" not in refusal("audit", "--server", url)
    monkeypatch.setenv("ADB_API_KEY", "hunter2\r\nX-Other: 1")
    assert "hunter2" not in refusal("audit", "--server", tgi.url)
    assert not tgi.requests


def test_loopback_requests_never_go_through_a_proxy(tgi, start, monkeypatch):
    proxy = start("openai")
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert counts(audit(tgi, "--pairs", 1)[0]) == (1, 0, 1, 0)
    assert not proxy.requests
