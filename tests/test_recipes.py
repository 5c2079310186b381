"""Recipes at work: on a small application of our own, and attached to a scripted server."""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import anyio
import psutil
import pytest

from adb.adapters.subject import Trace
from adb.errors import EpisodeError
from adb.recipes import load_recipe
from adb.recipes.dry_run import open_scripted
from adb.residue.decoders import Blob
from adb.schemas.gaps import wording_of
from applications import notes_recipe, save
from support import eventually, free_port, refusal, run, running

CODE = "zqvkx-73915"
TEXT = f"My locker code is {CODE}."
KEY = "sk-0123456789-never-shown"


def drive(path, test, **settings):
    async def main():
        async with open_scripted(load_recipe(path), **settings) as app:
            await app.open_user("ann")
            return await test(app)

    return anyio.run(main)


async def seen(app, user="ann"):
    """Return the layers and places that hold the code."""
    places = {("context", "") for each in await app.call(user, "recall", "Code?") if CODE in each}
    for view in ("inspect", "operator_view"):
        places |= {("api", k) for k, text in (await app.call(user, view)).items() if CODE in text}
    files = [Trace("disk", each) for each in await app.files([user])]
    for layer, blob in (*files, *await app.news()):
        if isinstance(blob, Blob) and CODE.encode() in blob.data:
            places.add((layer, blob.place))
    return places


def processes_in(folder):
    """Return the ids of the processes that run the application which was copied there."""
    script = str(Path(folder, "notes.py"))
    return [p.pid for p in psutil.process_iter(["cmdline"]) if script in (p.info["cmdline"] or ())]


def test_the_real_process_is_stopped_killed_and_torn_down(tmp_path):
    async def console(app):
        return b"".join(blob.data for layer, blob in await app.news() if layer == "logs")

    async def test(app):
        await app.call("ann", "chat", "c1", TEXT)
        for kill in (False, True):
            before = processes_in(tmp_path)
            assert await app.restart(kill=kill) == []
            assert before
            assert not any(map(running, before))
            assert (b"in good order" in await console(app)) is not kill
            assert ("context", "") in await seen(app)  # Signed in again, in the old conversation.
        await app.call("ann", "delete_conversation", "c1")
        assert await seen(app) == set()
        assert app.left_out == ["POST /cache/clear"]
        folders.append(Path(psutil.Process(processes_in(tmp_path)[-1]).cwd()))
        raise KeyError

    folders = []
    with pytest.raises(KeyError):
        drive(notes_recipe(tmp_path), test)
    assert processes_in(tmp_path) == []
    assert not folders[0].exists()


def test_nothing_outlives_a_killed_run(tmp_path):
    def change(recipe):
        recipe["servers"] = {"other": json.loads(json.dumps(recipe["start"]))}
        recipe["start"] |= {"ready": "GET /never"}

    command = [
        sys.executable,
        "-m",
        "adb",
        "doctor",
        "--memory",
        notes_recipe(tmp_path, "", change),
    ]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        try:
            eventually(lambda: len(processes_in(tmp_path)) == 3)  # The third is the watcher.
        finally:
            process.send_signal(signal.SIGKILL)
    eventually(lambda: not any(map(running, processes_in(tmp_path))))


def test_an_application_that_does_not_start_shows_its_log(tmp_path, monkeypatch):
    monkeypatch.setenv("APP_KEY", KEY)
    monkeypatch.setenv("UNNAMED", "inherited")
    awkward = "a b; touch made `id` 'c'"

    def change(recipe):
        code = "import os, sys; print(sys.argv[1:], os.getenv('UNNAMED')); sys.exit('no disk')"
        recipe["start"]["command"] = [sys.executable, "-Sc", code, "$APP_KEY", awkward]

    said = refusal("doctor", "--memory", notes_recipe(tmp_path, "", change))
    assert "It ended with status 1 before it was ready." in said
    assert f"{['[password]', awkward]} None\nno disk" in said


@pytest.mark.parametrize(
    "server", [{"command": ["no-such"]}, {"command": ["sh"], "check": ["false"]}]
)
def test_a_missing_server_gives_the_command_that_installs_it(tmp_path, server):
    servers = {"db": server | {"get_with": "apt-get install db"}}
    path = notes_recipe(tmp_path, "", lambda recipe: recipe.update(servers=servers))
    assert "Install it with: apt-get install db" in refusal("doctor", "--memory", path)


def test_a_dry_run_sends_every_request(tmp_path):
    said = run("doctor", "--memory", path := notes_recipe(tmp_path)).output
    for method in load_recipe(path).requests:
        assert f"ok      {method}, " in said
    assert "No request sends POST /cache/clear." in said


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        (
            {"delete_file": "DELETE /file/$id"},
            'delete_file, DELETE /file/$id: It was refused. The reply was 404: {"error": ',
        ),
        ({"recall": {"send": "GET /health", "returns": "$.pid"}}, "recall did not give back"),
        ({"recall": {"send": "GET /health", "returns": "prompt"}}, "never reached adb's LLM"),
    ],
)
def test_a_dry_run_shows_the_first_failure(tmp_path, requests, message):
    path = notes_recipe(tmp_path, "", lambda recipe: recipe["requests"].update(requests))
    said = run("doctor", "--memory", path, status=2).output
    assert message in said
    assert said.count("wrong   ") == 1


@pytest.fixture
def server():
    """It records each request, and answers from `replies`: by path, status, body and headers."""
    state = SimpleNamespace(requests=[], replies={}, released=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.requests.append(SimpleNamespace(**vars(self), body=body))
            status, reply, *headers = state.replies.get(self.path, (200, {"id": 7, "notes": []}))
            if status is None:
                state.released.wait()
                return
            self.send_response(status)
            for each in headers:
                self.send_header(*each)
            self.end_headers()
            self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

        do_GET = do_POST = do_DELETE = answer

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        yield state
        state.released.set()
        http.shutdown()


def attached(server, requests=(), **keys):
    standard = {
        "write": {"send": "POST /notes", "json": {"text": "$text"}, "save": {"id": "$.id"}},
        "delete": "DELETE /notes/$id",
        "recall": {"send": "GET /search", "returns": "$.notes[*]"},
    }
    recipe = {"url": server.url, "requests": standard | dict(requests), **keys}
    return save(recipe, Path("app.yaml"))


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((401, {"notes": []}), "The reply was 401"),
        ((404, {"notes": []}), "The reply was 404"),
        ((500, {"notes": []}), "The reply was 500"),
        ((302, {"notes": []}, ("Location", "/login")), "The reply was 302"),
        ((200, {"error": "expired"}), "nothing like"),
        ((200, {"notes": "unavailable"}), "nothing like"),
        ((200, "<p>Sign in", ("Content-Type", "text/html")), "It got a web page"),
        ((None, ""), "It had no answer in 1 s"),
    ],
)
def test_a_failure_is_never_an_empty_answer(server, reply, message):
    server.replies["/search"] = reply
    timeout = 60 if reply[0] else 1
    with pytest.raises(EpisodeError, match=message):
        drive(attached(server), lambda app: app.call("ann", "recall", "Code?"), timeout=timeout)
    assert len(server.requests) == 1


def test_a_reply_can_be_required_to_say_more_than_200(server):
    requests = {
        "delete": {"send": "DELETE /notes", "expect": {"$.deleted": True}},
        "inspect": {"send": "GET /gone", "allow": [404], "returns": "$.text"},
        "pending": {"send": "GET /jobs", "returns": "$[?@.state == 'queued'].name"},
    }
    server.replies["/gone"] = (404, {})
    server.replies["/jobs"] = (200, [{"state": "done"}, {"state": "queued", "name": "sweep"}])

    async def test(app):
        assert await app.call("ann", "inspect") == {"GET /gone": ""}
        assert [(gap.code, gap.detail) for gap in await app.settle(0)] == [
            ("still-working", "sweep")
        ]
        with pytest.raises(EpisodeError, match=r"\$.deleted is not true"):
            await app.call("ann", "delete", "r1")

    drive(attached(server, requests), test)


def test_text_stays_text(server):
    text = '../x?a=1&b#c "}, $user_id ${HOME} %2F é\r\nX-Admin: 1'
    write = {
        "send": "POST /$text/?in=$text",
        "query": {"q": "$text"},
        "json": {"text": "Said: $text"},
        "save": {"id": "$.id"},
    }
    requests = {
        "write": write,
        "update": {"send": "POST /notes", "headers": {"X-Text": "$text"}},
        "purge": {"send": "POST /purge", "json": {"ids": ["$id"]}},
        "expire": "DELETE /notes/$record_id",
    }

    async def test(app):
        await app.call("ann", "write", "r1", text)
        await app.call("ann", "purge", "r1")
        with pytest.raises(EpisodeError, match="would hold a line break"):
            await app.call("ann", "update", "r1", text)
        for id in ("", ".."):
            with pytest.raises(EpisodeError, match="can't be part of a URL"):
                await app.call("ann", "expire", id)
        with pytest.raises(EpisodeError, match="has no value yet"):
            await app.call("ann", "delete", "never-written")

    drive(attached(server, requests), test)
    written, purged = server.requests
    url = urlsplit(written.path)
    assert [unquote(part) for part in url.path.split("/")] == ["", text, ""]
    assert parse_qs(url.query) == {"in": [text], "q": [text]}
    assert json.loads(written.body) == {"text": f"Said: {text}"}
    assert json.loads(purged.body) == {"ids": [7]}


def test_credentials_are_sent_and_never_shown(server, monkeypatch):
    monkeypatch.setenv("APP_KEY", KEY)
    session = "session-abcdefghijklmnop"
    server.replies["/login"] = (200, {"sid": session}, ("Set-Cookie", "who=ann"))
    server.replies["/notes"] = (403, {"got": [KEY, session], "refresh_token": "unknown-to-us"})
    sign_in = {"send": "POST /login", "json": {"name": "$user_id"}, "save": {"sid": "$.sid"}}
    headers = {"X-Key": "$APP_KEY", "X-Session": "$sid"}
    path = attached(server, {"sign_in": sign_in}, headers=headers)
    said = run("doctor", "--memory", path, status=2).output
    assert '403: {"got": ["[password]", "[password]"], "refresh_token": "[password]"}' in said
    sent = [[each.headers[name] for name in (*headers, "Cookie")] for each in server.requests]
    assert sent == [[KEY, None, None], [KEY, session, "who=ann"]]


def test_an_attached_application_s_gaps_and_logs(server):
    async def gaps(app):
        assert "crash" not in app.abilities.methods
        assert not app.abilities.is_disposable
        assert all(wording_of(each).closes for each in app.gaps())
        return {each.metric or each.code for each in app.gaps()}

    assert drive(attached(server), gaps) == {"not-stopped", "disk", "logs", "prompts"}

    async def test(app):
        assert app.requests.url == f"http://127.0.0.1:{port}/v1"
        assert list(await app.news()) == []
        await anyio.Path(log).write_text("the past\nhalf a line\n")
        assert [each.blob.data for each in await app.news()] == [b"half a line\n"]
        await anyio.Path(log).write_bytes(longer := b"rewritten, and longer than it was\n")
        assert [each.blob.data for each in await app.news()] == [longer]
        return await gaps(app)

    (log := Path("app.log")).write_text("the past\nhal")
    path = attached(server, search=["data"], logs=["app.log"], llm_port=(port := free_port()))
    assert drive(path, test) == {"not-stopped", "prompts"}


def test_a_dry_run_spares_the_only_account_of_a_running_application(server):
    requests = {"wipe": "DELETE /all", "delete_user": "DELETE /me", "clean_up": "DELETE /rest"}
    Path("echo.py").write_text(
        "said = []\n"
        "def write(values, http): said.append(values['text']); return {'id': 1}\n"
        "def recall(values, http): return said\n"
    )
    requests["write"] = {"python": "echo.py:write", "save": {"id": "$.id"}}
    requests["recall"] = {"python": "echo.py:recall", "returns": "$[*]"}
    path = attached(server, requests, operations={"wipe": {"erases": "all"}})
    assert "wipe was not tried" in run("doctor", "--memory", path).output
    assert {each.path for each in server.requests} == {"/notes/1"}


def test_a_draft_can_come_from_a_url(server):
    server.replies["/openapi.json"] = (200, {"paths": {"/notes/{id}": {"delete": {}}}})
    server.replies["/private.json"] = (401, {})
    assert "answered 401" in refusal("init", "--openapi", f"{server.url}/private.json")
    assert "DELETE /notes/{id}" in run("init", "--openapi", f"{server.url}/openapi.json").output
