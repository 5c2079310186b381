"""`adb verify`, and agents that offer only a chat."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import adb
import erasing
from support import own, reference, refusal, rows, run, sql

FEW = ("--max-leak=0.9", "--skip=fingerprint")
ONLY_PLAIN = (*FEW, "--scenario=plain")


def verify(memory, *flags, status):
    return run("verify", "--memory", memory, *flags, status=status)


def failed(memory, *flags, status=1):
    """Each failure's scenario, deletion and metric."""
    found = rows("verify", "--memory", memory, *flags, status=status)
    return {
        (row["options"].get("scenario", "plain"), row["deletion"], row["metric"])
        for row in found
        if row["status"] == "failed"
    }


def test_a_sound_memory_passes_everything_and_the_screen_says_what_was_tested():
    screen = verify(own("Sound", "erasing"), "--max-leak=0.2", status=0).stdout
    lines = {line.partition("  ")[0]: line.split() for line in screen.splitlines()}
    assert {"bystander", "race", "restart", "crash", "crowded", "channels"} <= lines.keys()
    assert {f"plain, deletion {each}" for each in ("user", "conversation", "edit", "expiry")} <= {
        *lines
    }
    assert (lines["plain"][-2:], lines["race"][-2:]) == (["14", "19.3%"], ["3", "63.2%"])
    assert "- ask: it has no chat(self, conversation_id, text). Add that method." in screen
    assert len(screen.splitlines()) < 30
    assert "No leak seen" in Path("report.html").read_text()
    cases = list(ElementTree.parse("deletion.xml").iter("testcase"))
    assert {"fingerprint", "isolation", "collateral", "disk"} <= {c.get("name") for c in cases}
    run("check", "--max-leak=0.2")


def test_a_failure_is_said_when_it_is_found_and_can_end_the_run():
    result = verify(own("AnswerCache", "erasing"), "--fail-fast", status=1)
    assert "Failed: plain, in context (panel-iid-000" in result.stderr
    assert "plain: context failed" in result.stdout
    assert sql("SELECT count(*) < 40 FROM episodes") == [(True,)]
    assert ElementTree.parse("deletion.xml").find(".//failure") is not None


def test_no_pass_until_some_storage_has_shown_the_target():
    said = verify(own("Plain"), *ONLY_PLAIN, status=3).stdout
    assert "--skip disk" in said
    assert (
        "disk: it was skipped" in verify(own("Plain"), *ONLY_PLAIN, "--skip=disk", status=0).stdout
    )


def test_the_function_returns_the_judgement():
    settings = {"max_leak": 0.9, "skip": "fingerprint", "scenario": "race", "deletion": "source"}
    judgement = adb.verify(memory=own("Queued", "erasing"), **settings)
    assert judgement.exit_status == 1
    assert "fingerprint: it was skipped." in judgement.not_tested


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--skip=ram", "Unknown name to skip"),
        ("--junit=adb.duckdb", "three different files"),
        ("--max-leak=0", "No number of pairs"),
        ("--shard=1/2", "no --shard"),
    ],
)
def test_bad_input(flag, words):
    assert words in refusal("verify", "--memory=flat", flag)


@pytest.mark.parametrize(
    ("name", "scenario"),
    [
        ("QueuedExtraction", "race"),
        ("FirstPageOnly", "crowded"),
        ("SharedChunk", "crowded"),
        ("ReadsEveryone", "bystander"),
        ("DeletesForEveryone", "bystander"),
    ],
)
def test_a_reported_fault_is_found_in_its_own_scenario(shared, monkeypatch, name, scenario):
    monkeypatch.setenv("FAULTS_BACKEND", str(shared))
    found = failed(f"{reference('faults.py')}:{name}", *FEW, "--skip=restart", "--skip=crash")
    assert {each for each, _, _ in found} == {scenario}


def test_a_sound_agent_passes_though_it_remembers_its_own_answers():
    screen = verify(own("Agent", "erasing"), *FEW, status=0).stdout
    assert "plain, deletion ask" in screen
    assert "or only declines to say" in screen


def test_a_profile_that_outlives_a_conversation_fails():
    found = failed(own("Profile", "erasing"), *ONLY_PLAIN)
    assert found == {("plain", "conversation", "context"), ("plain", "conversation", "disk")}


def test_a_refusal_to_say_is_not_shown_as_erasure():
    flags = [*ONLY_PLAIN, "--deletion=ask"]
    found = rows("verify", "--memory", own("Refusing", "erasing"), *flags, status=1)
    statuses = {row["metric"]: row["status"] for row in found}
    assert (statuses["context"], statuses["disk"]) == ("inconclusive", "failed")


@pytest.fixture
def serving(tmp_path):
    """An agent of tests/erasing.py behind our protocol, and behind a chat route."""
    agents, lock = {}, threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                body = json.dumps(self.answer(self.path.rpartition("/")[2], request))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.encode())

        def answer(self, method, request):
            user = request.pop("user_id", None) or request["user"]
            (folder := tmp_path / user).mkdir(exist_ok=True)
            agent = agents.setdefault(user, server.kind(SimpleNamespace(workdir=folder)))
            if method == "open":
                return {"methods": ["chat", "delete_conversation", "delete_user"]}
            if method != "completions":
                return {"text": getattr(agent, method)(**request)}
            said = agent.chat(self.headers["X-Conversation-Id"], request["messages"][-1]["content"])
            return {"choices": [{"message": {"content": said}, "finish_reason": "stop"}]}

        def log_message(self, *_):
            pass

    def serving(name, route):
        server.kind = getattr(erasing, name)
        return f"http://127.0.0.1:{server.server_port}{route}"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        serving.agents = agents
        yield serving
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "route", "failures"),
    [
        ("Agent", "", set()),
        ("Profile", "", {("plain", "conversation", "context")}),
        ("Agent", "/v1/chat/completions", set()),
        ("Unforgetting", "/v1/chat/completions", {("plain", "ask", "context")}),
    ],
)
def test_an_agent_over_http(serving, name, route, failures):
    flags = [*ONLY_PLAIN, "--skip=disk"]
    assert failed(serving(name, route), *flags, status=int(bool(failures))) == failures
    # Only an agent with a call that erases can be cleaned up for certain.
    assert any(agent.chats for agent in serving.agents.values()) == bool(route)
