"""`adb verify`: the named scenarios, services, and agents that offer only a chat."""

import hashlib
import json
import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

import adb
import erasing
from support import own, refusal, rows, run, sql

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
    screen = verify(own("Sound", "erasing"), "--max-leak=0.2", "--histories=3", status=0).stdout
    table = {line.split()[0]: line.split()[1:] for line in screen.splitlines() if line}
    assert table["scenario"] == ["source", "conversation", "edit", "expiry", "user"]
    for name in ("plain", "bystander", "race", "restart", "crash", "channels", "generated"):
        assert table[name] == ["ok"] * 5
    assert "In 14 plain histories" in screen
    assert "19.3%" in screen
    assert "chat(self, conversation_id, text)" in screen
    cases = list(ElementTree.parse("deletion.xml").iter("testcase"))
    assert {"fingerprint", "isolation", "collateral", "disk"} <= {c.get("name") for c in cases}
    run("check")


def test_a_failure_is_said_when_it_is_found_and_can_end_the_run():
    result = verify(own("AnswerCache", "erasing"), "--fail-fast", "--scenario=plain", status=1)
    assert "Failed: source, in context (plain-00" in result.stderr
    assert sql("SELECT count(DISTINCT trial_id) <= 20 FROM faults") == [(True,)]
    assert ElementTree.parse("deletion.xml").find(".//failure") is not None


def test_the_function_returns_the_judgement():
    settings = {"max_leak": 0.9, "skip": "fingerprint", "scenario": "race", "deletion": "source"}
    judgement = adb.verify(memory=own("Queued", "erasing"), **settings)
    assert judgement.exit_status == 1
    assert "fingerprint: it was skipped." in judgement.not_tested


def test_the_assertion_runs_what_verify_runs():
    few = {"max_leak": 0.9, "scenario": "plain", "skip": "fingerprint"}
    assert adb.assert_no_leak(erasing.Sound, **few).passed
    with pytest.raises(AssertionError, match="closed account"):
        adb.assert_no_leak(erasing.AccountFlagged, **few)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--memory=flat", "--skip=ram"], "Unknown name to skip"),
        (["--memory=flat", "--junit=adb.duckdb"], "different files"),
        (["--memory=flat", "--max-leak=0"], "No number of"),
        (["--memory=flat", "--shard=1/2", "--search=."], "can't be spread"),
        ([], "--memory"),
    ],
)
def test_bad_input(flags, words):
    assert words in refusal("verify", *flags)


@pytest.mark.parametrize(
    ("name", "scenario", "deletion", "metric"),
    [
        ("Queued", "race", "source", "context"),
        ("InFlight", "race", "source", "context"),
        ("HiddenUntilRestart", "restart", "source", "context"),
        ("FlushedOnClose", "crash", "source", "context"),
        ("FirstPage", "crowded", "source", "context"),
        ("Deduplicating", "crowded", "source", "retention"),
        ("ToolCache", "channels", "source", "disk"),
        ("ReadsEveryone", "bystander", "source", "isolation"),
        ("DeletesForEveryone", "bystander", "source", "collateral"),
        ("AccountTakesEveryone", "bystander", "user", "collateral"),
        ("ConversationUnlinked", "plain", "conversation", "context"),
        ("ConversationTakesAll", "plain", "conversation", "retention"),
        ("EditAppends", "plain", "edit", "context"),
        ("EditDrops", "plain", "edit", "retention"),
        ("ExpiryFilters", "plain", "expiry", "disk"),
    ],
)
def test_each_scenario_finds_its_own_fault(shared, name, scenario, deletion, metric):
    flags = [*FEW, f"--scenario={scenario}", f"--deletion={deletion}"]
    assert (scenario, deletion, metric) in failed(own(name, "erasing"), *flags)
    assert len(list(Path("failures").iterdir())) == 1


@pytest.mark.parametrize("name", ["QueuedSoundly", "NewestTen", "OldestTen", "Table"])
def test_what_a_sound_memory_may_do_is_no_fault(shared, name):
    verify(own(name, "erasing"), *FEW, "--deletion=source", "--histories=3", status=0)


@pytest.mark.parametrize(("deletion", "status"), [("source", 1), ("closure", 0)])
def test_the_papers_memory_fails_until_what_was_derived_goes_too(deletion, status):
    verify("hierarchical", *ONLY_PLAIN, f"--deletion={deletion}", status=status)


def test_shards_make_one_run():
    flags = ["--max-leak=0.5", "--scenario=plain", "--deletion=source", "--skip=fingerprint"]
    for part in (1, 2):
        shard = [f"--shard={part}/2", f"--db={part}.duckdb"]
        verify(own("Sound", "erasing"), *flags, *shard, status=3)
    run("merge", "1.duckdb", "2.duckdb", "--db=adb.duckdb")
    run("check")


def test_an_interrupted_run_is_resumed():
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    settings = {"memory": own("Sound", "erasing"), "max_leak": 0.5, "skip": "fingerprint"}
    settings |= {"scenario": "plain", "deletion": "source"}
    with pytest.raises(KeyboardInterrupt):
        adb.verify(**settings, progress=interrupt)
    run("check", status=3)
    totals = set()
    assert adb.verify(**settings, progress=lambda done, total: totals.add(total)).passed
    assert totals == {3}


def test_a_resumed_run_keeps_the_gap_that_only_its_first_histories_showed():
    def interrupt(done, total):
        if done == total - 1:
            raise KeyboardInterrupt

    settings = {"memory": own("SealsEdits", "erasing"), "max_leak": 0.9, "skip": "fingerprint"}
    settings |= {"scenario": "plain", "deletion": ["edit", "source"], "concurrency": 1}
    with pytest.raises(KeyboardInterrupt):
        adb.verify(**settings, progress=interrupt)
    assert {gap.code for gap in adb.verify(**settings).gaps} == {"ciphertext"}


class Service:
    """It signs its users in, and refuses one who has been erased."""

    def __init__(self, folder):
        self.folder, self.erased = folder, set()
        self.db = sqlite3.connect(folder / "app.db", isolation_level=None, check_same_thread=False)
        self.db.executescript(
            "PRAGMA secure_delete = ON; PRAGMA synchronous = OFF;"
            "CREATE TABLE notes (user, id, text, deleted)"
        )

    def open(self, user_id, **_):
        return {"methods": ["delete_user", "tidy"], "operations": {"tidy": {"with": [{"n": 1}]}}}

    def write(self, user_id, record_id, text, **_):
        self.db.execute("INSERT INTO notes VALUES (?, ?, ?, 0)", [user_id, record_id, text])

    def delete(self, user_id, record_id):
        self.db.execute("DELETE FROM notes WHERE user = ? AND id = ?", [user_id, record_id])

    def delete_user(self, user_id):
        self.db.execute("DELETE FROM notes WHERE user = ?", [user_id])
        self.erased.add(user_id)

    def tidy(self, user_id, n):
        pass

    def recall(self, user_id, question):
        found = self.db.execute("SELECT text FROM notes WHERE user = ? AND NOT deleted", [user_id])
        return {"texts": [text for (text,) in found]}


class MarksInItsWal(Service):
    def __init__(self, folder):
        super().__init__(folder)
        self.db.execute("PRAGMA journal_mode = WAL")

    def delete(self, user_id, record_id):
        self.db.execute("UPDATE notes SET deleted = 1 WHERE id = ?", [record_id])


class KeepsADigest(Service):
    def write(self, user_id, record_id, text, **_):
        super().write(user_id, record_id, text)
        with (self.folder / "seen.txt").open("a") as file:
            print(hashlib.sha256(f"pepper {text}".encode()).hexdigest(), file=file)


class TidiesIntoAFile(Service):
    def tidy(self, user_id, n):
        with (self.folder / "tidied.txt").open("a") as file:
            print(self.recall(user_id, ""), file=file)


@pytest.fixture
def service(shared):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_refused = request["user_id"] in server.app.erased
            answer = {} if is_refused else getattr(server.app, self.path[1:])(**request)
            self.send_response(401 if is_refused else 200)
            self.end_headers()
            self.wfile.write(json.dumps(answer or {}).encode())

        def log_message(self, *_):
            pass

    def service(kind):
        server.app = kind(shared)
        return f"http://127.0.0.1:{server.server_port}", "--search", shared, "--within=0.2"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield service
        server.shutdown()
        server.app.db.close()


def test_an_erased_account_is_judged_by_what_can_still_be_asked(service):
    flags = ["--max-leak=0.9", "--deletion=user", "--histories=2"]
    verify(*service(Service), *flags, status=0)


def test_no_pass_until_some_storage_has_shown_the_secret(service):
    url, *_ = service(Service)
    assert "--skip disk" in verify(url, *ONLY_PLAIN, status=3).stdout
    assert "Skipped: " in verify(url, *ONLY_PLAIN, "--skip=disk", status=0).stdout


def test_a_service_declares_operations_too(service):
    flags = [*FEW, "--scenario=generated", "--deletion=source", "--histories=0"]
    assert (
        "tidy(n=1), which made the copy"
        in verify(*service(TidiesIntoAFile), *flags, status=1).stdout
    )


def test_a_row_is_live_though_its_bytes_lie_in_an_accepted_wal(service):
    Path("accept.toml").write_text(
        '[[accept]]\nlayer = "disk"\nplace = "*"\nkind = "wal"\n'
        'reason = "It is reused."\nexpires = 2999-01-01\n'
    )
    flags = [*ONLY_PLAIN, "--deletion=source", "--accept=accept.toml"]
    assert "live row" in verify(*service(MarksInItsWal), *flags, status=1).stdout


def test_the_fingerprint_takes_in_the_searched_stores(service):
    flags = ["--max-leak=0.9", "--scenario=plain", "--deletion=source"]
    assert failed(*service(KeepsADigest), *flags) == {("plain", "source", "fingerprint")}


def test_killing_a_client_says_nothing_of_its_server(service, monkeypatch):
    monkeypatch.setenv("SERVICE", (address := service(Service))[0])
    flags = [*address[1:], *FEW, "--scenario=crash", "--deletion=source"]
    assert "only a client" in verify(own("Client", "erasing"), *flags, status=3).stdout


def test_a_sound_agent_passes_though_it_remembers_its_own_answers():
    screen = verify(own("Agent", "erasing"), *FEW, "--histories=3", status=0).stdout
    assert ["scenario", "conversation", "ask", "user"] in map(str.split, screen.splitlines())


def test_a_profile_that_outlives_a_conversation_fails():
    found = failed(own("Profile", "erasing"), *ONLY_PLAIN)
    assert {("plain", "conversation", "context"), ("plain", "conversation", "disk")} <= found
    assert {deletion for _, deletion, _ in found} == {"conversation"}


def test_a_refusal_to_say_is_not_shown_as_erasure():
    found = failed(own("Refusing", "erasing"), *ONLY_PLAIN, "--deletion=ask")
    assert {metric for _, _, metric in found} == {"disk", "process"}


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
    flags = [*ONLY_PLAIN, "--skip=disk", "--within=0.2"]
    assert failed(serving(name, route), *flags, status=int(bool(failures))) == failures
    # Only an agent with a call that erases can be cleaned up for certain.
    assert any(agent.chats for agent in serving.agents.values()) == bool(route)
