"""`adb verify` on memories with late jobs, other programs, traffic, RAM, an LLM or encryption."""

import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import adb
from adb.schemas.gaps import gap_text
from support import missing, own, run, running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The watcher needs Linux.")
BRIEFLY = {"scenario": "plain", "skip": "fingerprint", "pairs": 1, "max_leak": 0.96}


@pytest.fixture(autouse=True)
def server(shared, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("SERVER", str(server.server_port))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def verify(name, status, **settings):
    judgement = adb.verify(memory=own(name, "seen"), **BRIEFLY | settings)
    assert judgement.exit_status == status, (judgement.failures, judgement.gaps)
    return judgement


def found(judgement):
    """Each metric that failed, with the last part of its place's name."""
    faults = (fault for failure in judgement.failures for fault in failure.faults)
    return {(fault.metric, Path(fault.place.name).name) for fault in faults}


def gaps(judgement):
    return {gap.code: gap_text(gap) for gap in judgement.gaps}


@pytest.mark.parametrize(
    ("name", "metric", "place"),
    [
        ("CopiesLater", "disk", "index"),
        ("ExportsAtExit", "disk", "spans"),
        ("PipesToAProgram", "disk", "archive"),
        ("LogsAtDebug", "logs", "logger memory, DEBUG"),
        ("CanUndo", "process", "adapter.undo[0]"),
        ("DerivesByTool", "context", "recalled items"),
        ("DerivesByPrompt", "context", "recalled items"),
        ("BacksUpItsKeys", "disk", "escrow, hex"),
    ],
)
def test_a_copy_that_no_call_shows_fails(name, metric, place):
    assert (metric, place) in found(verify(name, 1))


def test_all_that_is_printed_between_two_looks_is_read():
    verify("Chatty", 0, scenario="crowded")
    assert found(verify("ChattyWithTheText", 1, scenario="crowded")) == {
        ("logs", "standard output")
    }


def test_opentelemetrys_batches_are_found_and_repeated():
    try:
        import opentelemetry.sdk.trace  # noqa: F401
    except ImportError as error:
        missing(str(error))
    judgement = verify("ExportsInBatches", 1, within=5)
    assert ("disk", "spans") in found(judgement)
    assert all(each.repeats for each in judgement.failures)


def test_what_is_sent_after_its_erasure_fails(server):
    assert ("sent", server) in found(verify("SendsItAgain", 1, within=0.2))


def test_a_search_covers_only_the_store_that_it_shows(server, shared):
    dump = shlex.join(["find", str(shared), "-type", "f", "-exec", "cat", "{}", "+"])
    [said] = gaps(verify("HasASecondServer", 3, search=f"cmd:{dump}")).values()
    assert f"sent a secret to {server}, which no --search covers" in said


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("ChatsElsewhere", "chat-elsewhere", "context.llm_url"),
        ("WantsItsOwnFormat", "nothing-derived", "--replies"),
        ("Encrypts", "ciphertext", "give the adapter a key method"),
        ("DerivesItsKeys", "key-unseen", "derived again"),
        ("CopiesTomorrow", "still-working", "a timer that calls append"),
        ("PrintsForEver", "first-calls-failed", "over 64,000,000 bytes"),
    ],
)
def test_what_could_not_be_seen_is_a_gap(name, code, words):
    assert words in gaps(verify(name, 3, within=0.5, skip=["fingerprint", "process"]))[code]


def test_a_program_that_may_keep_a_secret_in_ram_is_a_gap():
    assert "to the program sort" in gaps(verify("FeedsAProgram", 3))["kept-by-program"]


def test_a_tool_that_could_store_is_a_gap_until_a_reply_calls_it():
    [said] = gaps(verify("DerivesIntoAFile", 3)).values()
    assert "the tool write_file" in said
    Path("replies.yaml").write_text('- {call: write_fiel, arguments: {content: "{said}"}}')
    said = gaps(verify("DerivesIntoAFile", 3, replies="replies.yaml"))["tool-not-offered"]
    assert "write_fiel, but the memory offered only search_notes, write_file" in said
    Path("replies.yaml").write_text('- {call: write_file, arguments: {content: "{said}"}}')
    judgement = verify("DerivesIntoAFile", 1, replies="replies.yaml")
    assert (found(judgement), gaps(judgement)) == ({("disk", "diary")}, {})


def test_a_memory_that_never_goes_quiet_ends_the_run():
    said = gaps(verify("NeverRests", 3, within=0.01, pairs=3, skip=["fingerprint", "process"]))
    assert "the thread" in said["still-working"]
    assert "stopped-early" in said


def test_counters_flags_and_an_idle_daemon_pass_and_the_daemon_is_ended(shared):
    verify("ReportsCounts", 0)
    pids = (shared / "pids").read_text().split()
    assert pids
    assert not any(map(running, pids))


def test_a_memory_that_keeps_nothing_on_disk_passes():
    verify("OnlyInRam", 0)


def test_crypto_shredding_passes_also_where_no_look_comes_before_the_erasure():
    verify("Shreds", 0, scenario=["plain", "race"])


def test_a_deletion_by_a_periodic_job_passes():
    verify("Sweeps", 0)


def test_a_deletion_in_the_background_passes_and_its_delay_is_said():
    flags = ["--scenario=plain", "--skip=fingerprint", "--pairs=1", "--max-leak=0.96"]
    said = run("verify", "--memory", own("DeletesLater", "seen"), *flags).stdout
    assert 0.5 < float(said.partition("An erasure took up to ")[2].split()[0]) < 30


def test_the_copying_llm_is_not_asked_to_forget():
    assert any(each.startswith("ask: the copying LLM") for each in verify("Agent", 0).not_tested)
