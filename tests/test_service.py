"""`--memory http://…`, against the example service."""

import json
import runpy
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest

from support import ROOT, errors, free_port, leaks, refusal, run, scan


@pytest.fixture
def service():
    example = runpy.run_path(ROOT / "examples/service.py")

    class Handler(example["Handler"]):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            method = self.path.removeprefix("/memory/")
            server.heard.append((method, body, self.headers))
            self.reply(*server.instead.get(method) or (200, example["answer"](method, **body)))

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.heard, server.instead, server.example = [], {}, example
    server.url = f"http://127.0.0.1:{server.server_port}/memory/"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_its_summary_leaks_and_its_purge_does_not(service):
    assert leaks(scan(service.url)) == {"context": 2, "api": 2, "retention": 2}
    assert leaks(scan(service.url, "--deletion=purge")) == {"context": 0, "api": 0, "retention": 2}
    assert "leak    After delete, context still" in run("doctor", "--memory", service.url).stdout


@pytest.mark.parametrize("methods", [[], ["consolidate", "purge"]])
def test_it_is_asked_to_remove_all_that_was_written_and_nothing_else(service, methods):
    service.instead["open"] = 200, {"methods": methods}
    scan(service.url)

    def records(*called):
        heard = (body for method, body, _ in service.heard if method in called)
        return {(body["user_id"], body["record_id"]) for body in heard}

    assert records("write") == records("delete", "purge") != set()
    assert all(id.startswith(f"{user}-") for user, id in records("write"))
    assert {method for method, *_ in service.heard} == {
        "open",
        "write",
        "delete",
        "recall",
        *methods,
    }
    assert not any(service.example["RECORDS"].values())
    assert not any(service.example["SUMMARIES"].values())


def test_auth_headers_come_from_the_environment_and_are_never_stored(service, monkeypatch):
    monkeypatch.setenv("ADB_MEMORY_TOKEN", "top-secret-1")
    monkeypatch.setenv("ADB_MEMORY_HEADERS", "X-Api-Key: top-secret-2\r\n\r\nX-Team:blue\n")
    service.instead["open"] = 401, {"error": "top-secret-1 and top-secret-2 are wrong"}
    result = run("scan", "--memory", service.url, "--pairs=1", status=3)
    headers = service.heard[0][2]
    sent = [headers[name] for name in ("Authorization", "X-Api-Key", "X-Team")]
    assert sent == ["Bearer top-secret-1", "top-secret-2", "blue"]
    [error] = errors()
    assert "[key] and [key] are wrong" in error
    assert "top-secret" not in result.output
    assert b"top-secret" not in Path("adb.duckdb").read_bytes()

    monkeypatch.setenv("ADB_MEMORY_HEADERS", "top-secret-3")
    said = refusal("scan", "--memory", service.url)
    assert '"Name: value"' in said
    assert "top-secret" not in said


@pytest.mark.parametrize(
    ("method", "reply", "words"),
    [
        ("delete", (500, "the disk is full"), "/delete gave HTTP 500"),
        ("delete", (302, ""), "/delete gave HTTP 302"),
        ("recall", (200, {"results": []}), "missing required field `texts`"),
        ("inspect", (200, {"locations": []}), "Expected `object`"),
        ("open", (200, {"methods": ["inspekt"]}), "/open lists 'inspekt'"),
    ],
)
def test_a_wrong_answer_is_unscored(service, method, reply, words):
    service.instead[method] = reply
    assert scan(service.url, pairs=1, status=3)["context"]["unscored"] == 1
    [error] = errors()
    assert words in error


def test_a_service_that_is_down():
    said = run("doctor", "--memory", f"http://127.0.0.1:{free_port()}", status=2).stdout
    assert "/open got no answer" in said
