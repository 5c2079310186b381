"""`--search` of folders, commands and plug-ins; `--accept`; and `--label`."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import adb
from support import (
    ADB,
    BRIEFLY,
    audit,
    errors,
    leaks,
    left,
    own,
    refusal,
    rows,
    run,
    scan,
    split,
    sql,
)

pytest.importorskip("psycopg")
pytest.importorskip("redis")

SERVICE = own("Service", "storing")
DUMP = "cmd:grep -r '' store"
ENTRY = {"layer": "disk", "place": "*backups/*", "reason": "Kept a month.", "expires": "2999-01-13"}


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """A service that keeps a file for each record, out of the adapter's sight."""
    (root := tmp_path / "store").mkdir()
    for name in ("notes", "backups", "logs"):
        (root / name).mkdir()
    (root / "notes/other").write_text("Someone else lives in Private Lane.")

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            path = root / self.path[1:]
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.command == "PUT":
                path.write_bytes(b"Private Lane " * ("logs" in self.path) + body)
            elif self.command == "DELETE":
                path.unlink(missing_ok=True)
            texts = [each.read_text() for each in path.parent.glob(f"{path.name}*")]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(texts).encode())

        do_PUT = do_DELETE = do_GET = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("STORE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("STORE", str(root))
        yield root
        server.shutdown()


@pytest.fixture
def backed_up(monkeypatch):
    monkeypatch.setenv("FAULT", "backups")
    script = "cmd:grep -r '' store/notes"
    scan(SERVICE, "--search", script, "--search=store", "--label=commit=abc", "--label=env=<b>")


def accept(*entries, name="accept.toml"):
    lines = (["[[accept]]", *(f"{k} = {json.dumps(v)}" for k, v in e.items())] for e in entries)
    Path(name).write_text("\n".join(line for each in lines for line in each))
    return f"--accept={name}"


@pytest.mark.parametrize("source", [DUMP, own("files", "storing")])
def test_a_dump_shows_a_leak_and_does_not_blame_the_next_run_for_it(monkeypatch, source):
    monkeypatch.setenv("FAULT", "logs")
    assert leaks(scan(SERVICE, "--search", source))["disk"] == 2
    assert "Private" not in str(sql("FROM residue WHERE layer = 'disk'"))
    run("check", status=1)
    monkeypatch.delenv("FAULT")
    assert leaks(scan(SERVICE, "--search", source))["disk"] == 0
    run("check", "--max-leak=0.9")
    assert sql("SELECT count(DISTINCT condition_id) FROM episodes") == [(1,)]
    told = {target for (target,) in sql("SELECT DISTINCT target FROM episodes")}
    assert len(told) == 4
    assert not told & {each["target"] for each in split("panel-iid")}


@pytest.mark.parametrize(("fault", "kind"), [("backups", "backup"), ("logs", "log")])
def test_a_folder_says_what_kind_of_remnant_it_holds(monkeypatch, fault, kind):
    monkeypatch.setenv("FAULT", fault)
    assert leaks(scan(SERVICE, "--search=store"))["disk"] == 2
    assert left("kind, store") == [(kind, "store")]


def test_our_own_database_in_a_searched_folder_is_no_leak():
    flags = ["--search=.", "--search", DUMP, "--max-leak=0.9", "--skip=fingerprint"]
    for _ in range(2):
        run("verify", "--memory", SERVICE, *flags, "--scenario=plain")


def test_a_store_is_searched_on_a_system_without_linuxs_calls(monkeypatch):
    Path("macos").mkdir()
    Path("macos/sitecustomize.py").write_text(
        "import os, socket\n"
        "del os.waitid, socket.SO_ACCEPTCONN\n"
        "system = os.uname_result(('Darwin', *os.uname()[1:]))\n"
        "os.uname = lambda: system\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path("macos").resolve()), prepend=os.pathsep)
    monkeypatch.setenv("FAULT", "backups")
    command = [*ADB, "verify", "--memory", SERVICE, "--search=store", "--scenario=plain", *BRIEFLY]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "store, backups/" in done.stdout) == (1, True), done


def test_a_dump_of_the_wrong_store_is_no_pass():
    scan(SERVICE, "--search", DUMP, "--search=cmd:echo nothing")
    assert "cmd:echo never showed a secret" in run("check", "--max-leak=0.9", status=3).stdout


def test_a_store_that_holds_every_code_is_contaminated_and_no_leak():
    Path("all.py").write_text(
        "import adb.worlds.search as search\n"
        "seen, real = [], search.with_another_secret\n"
        "search.with_another_secret = lambda *given: seen.append(real(*given)) or seen[-1]\n"
        "def everything(address):\n"
        "    yield 'all', ' '.join(each.target for each in seen)\n"
    )
    import adb.worlds.search as search

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "with_another_secret", search.with_another_secret)
        found = scan(SERVICE, "--search=all.py:everything", status=3)
    assert found["disk"]["contaminated"] == 2


def test_an_audit_searches_too(tgi, monkeypatch):
    monkeypatch.setenv("FAULT", "logs")
    found = audit(tgi, "--memory", SERVICE, "--memory-llm=copying", "--search=store", "--pairs=2")
    assert [row["forget"] for row in found if row["metric"] == "disk"] == [2]


def test_a_command_that_fails_midway_is_no_empty_result():
    Path("dump.py").write_text(
        "import os, sys\nsys.exit('hunter2' if len(os.listdir('store/notes')) > 1 else 0)"
    )
    found = scan(SERVICE, "--search", f"cmd:{sys.executable} dump.py hunter2", status=3)
    assert found["disk"]["unscored"] == 2
    assert "exited with 1" in errors()[0]
    assert "hunter2" not in str(errors() + sql("FROM runs"))


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        (["--search=nowhere"], "no folder or file", 2),
        (["--search=nosuchdb://127.0.0.1/x"], "cmd:COMMAND", 2),
        (["--search=cmd:ls | wc"], "no shell", 2),
        (["--search=cmd:"], "needs a command", 2),
        (["--search=cmd:no-such-program"], "can't be started", 3),
        (["--search=cmd:false"], "exited with 1", 3),
        (["--search=cmd:sleep 60", "--timeout=1"], "Raise --timeout", 3),
        (["--search=store", "--shard=1/2"], "--shard", 2),
        (["--checkpoint"], "postgresql://", 2),
        (["--label=commit"], "KEY=VALUE", 2),
    ],
)
def test_bad_input_is_named_before_any_world_runs(store, flags, words, status):
    assert words in refusal("scan", "--memory", SERVICE, *flags, status=status)
    assert len(list(store.glob("*/*"))) == 1


def test_a_command_has_no_shell():
    scan(SERVICE, "--search=cmd:echo $(touch made)", pairs=1)
    assert not Path("made").exists()


def test_accepted_remnants_pass_and_every_output_shows_them(backed_up):
    run("check", "--max-leak=0.9", status=1)
    flags = ["--max-leak=0.9", accept(ENTRY, ENTRY | {"place": "elsewhere"})]
    screen = run("check", *flags, "--junit=x.xml").stdout
    assert "Accepted until 2999-01-13" in str(rows("check", *flags))
    run("report", *flags)
    for said in (screen, Path("x.xml").read_text(), Path("report.html").read_text()):
        assert "Accepted until 2999-01-13" in said
        assert "Kept a month." in said
        assert "entry 2 (disk, elsewhere) is unused" in said
    adb.assert_no_leak(db="adb.duckdb", max_leak=0.9, accept="accept.toml")

    for change in ({"layer": "api"}, {"kind": "live row"}, {"place": "backups"}):
        run("check", "--max-leak=0.9", accept(ENTRY | change), status=1)
    said = run("check", accept(ENTRY | {"expires": "2020-01-31"}), status=1).stdout
    assert "expired on 2020-01-31" in said


def test_an_accept_file_as_people_save_it(backed_up):
    for text in (
        "layer,place,reason,expires\ndisk,*backups/*,Kept.,2999-01-13",
        "\ufeffRemnants\n\nLayer;Place;Reason;Expires\r\n\r\nDisk;*Backups/*;Kept.;13/01/2999",
        "expires\treason\tplace\tlayer\nJanuary 13, 2999\tKept.\t*backups/*\tDISK\n",
    ):
        Path("accept.csv").write_text(text)
        assert "until 2999-01-13" in run("check", "--max-leak=0.9", "--accept=accept.csv").stdout


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"layer": "disc"}, "layer"),
        ({"reason": " "}, "no reason"),
        ({"expires": "01/02/2999"}, "several days"),
        ({"expires": "March 2999"}, "several days"),
        ({"expires": "never"}, "no date"),
        ({"place": ["a", "b"]}, "no list"),
        ({"plaice": "x"}, "plaice"),
    ],
)
def test_a_mistake_in_the_accept_file_names_the_entry(change, words):
    said = refusal("verify", "--memory", SERVICE, accept(ENTRY, ENTRY | change))
    assert "entry 2" in said
    assert words in said


def test_labels_and_the_adapters_digest_are_filed_with_the_run(backed_up):
    run("report")
    page = Path("report.html").read_text()
    [(digest,)] = sql("SELECT DISTINCT options['adapter_digest'] FROM scores")
    assert all(each in page for each in ("commit=abc", "env=&lt;b&gt;", digest.strip('"')))
    assert "abc" in str(sql("SELECT labels FROM runs"))
