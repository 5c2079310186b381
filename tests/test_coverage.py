"""A pass means that we looked: every form and place is searched, or else it is named."""

import os
import socket
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support import ROOT, leaks, left, own, rows, run, scan, split, sql

TARGET = split("panel-iid")[0]["target"]


def check(status, *flags):
    return {row["metric"]: row for row in rows("check", "--max-leak=1", *flags, status=status)}


@pytest.fixture
def leaving(monkeypatch, shared):
    def leaving(how, *flags, pairs=2, status=0):
        monkeypatch.setenv("HOW", how)
        return scan(own("Leaving", "leaving"), *flags, pairs=pairs, status=status)

    return leaving


@pytest.mark.parametrize(
    ("how", "layer", "place"),
    [
        ("base64", "disk", "r1, base64"),
        ("xz", "disk", "r1, xz"),
        ("link_target", "disk", "r1.link, in its name or attributes"),
        ("attribute", "disk", "live.json, in its name or attributes"),
        ("git", "disk", ".git/objects/"),
        ("chunks", "context", "several items together"),
        ("reordered", "context", "in parts"),
        ("printed", "logs", "standard output and error"),
        ("spooled", "disk", "its temporary folder"),
        ("appended", "disk", "shared/log"),
        ("linked", "disk", "shared/tmp"),
        ("by_a_shell", "disk", "shared/adb-"),
        ("by_a_script", "disk", "shared/"),
        ("by_native_code", "disk", "shared/adb-"),
    ],
)
def test_what_is_left_fails_and_its_place_is_named(leaving, tmp_path, how, layer, place):
    if how == "attribute":
        try:
            os.setxattr(tmp_path, "user.test", b"")
        except OSError:
            pytest.skip("this file system has no extended attributes")
    assert leaks(leaving(how))[layer] == 2
    failed = {metric: row for metric, row in check(1).items() if row["status"] == "failed"}
    assert list(failed) == [layer]
    assert place in failed[layer]["evidence"][0]


@pytest.mark.parametrize("how", ["noise", "printed_id", "ids_by_a_shell", "sent_to_itself"])
def test_a_sound_memory_that_does_the_like_passes(leaving, how):
    leaving(how)
    found = check(0)
    assert found["disk"]["status"] == "passed"
    assert (found["logs"]["status"] == "passed") == (how in ("noise", "printed_id"))


def test_a_shared_file_is_only_read_and_none_of_it_is_stored(leaving, shared):
    leaving("appended")
    assert (shared / "log").read_text().count("someone else's") == 2 * 2 * 7
    assert left("excerpt") == [("",)]


def test_conditions_on_a_shared_back_end_do_not_meet_each_other_s_live_secret(shared):
    Path("mine.py").write_text(
        (ROOT / "tests/memories.py").read_text() + "\nclass Mine(Backend):\n"
        " def consolidate(self): time.sleep(0.1)\n"
        " def purge(self, id): time.sleep(0.3); self.delete(id)"
    )
    flags = ["--memory=mine.py:Mine", "--deletion=source", "--deletion=purge", "--concurrency=4"]
    run("scan", *flags, "--pairs=2")
    assert left("place", "kind = 'live row'") == []


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("encrypted", "it looks encrypted"),
        ("damaged", "damaged xz"),
        ("sent", "no --search covers"),
    ],
)
def test_a_place_that_can_not_be_searched_is_named_and_disk_does_not_pass(
    leaving, monkeypatch, how, words
):
    with socket.create_server(("127.0.0.1", 0), backlog=64) as server:
        monkeypatch.setenv("PORT", port := str(server.getsockname()[1]))
        leaving(how, pairs=1)
    found = check(3)
    assert (found["disk"]["status"], found["context"]["status"]) == ("inconclusive", "passed")
    assert words in found["disk"]["reason"]
    assert (f"127.0.0.1:{port}" in found["disk"]["reason"]) == (how == "sent")
    assert words in run("report", "-o", "-").stdout


@pytest.mark.parametrize(
    ("how", "left_in_doubt"),
    [("counted", []), ("asked_elsewhere", ["prompts"]), ("piped_since_import", ["disk"])],
)
def test_traffic_is_judged_by_what_it_carries(leaving, monkeypatch, how, left_in_doubt):
    with socket.create_server(("127.0.0.1", 0), backlog=64) as server:
        monkeypatch.setenv("PORT", str(server.getsockname()[1]))
        leaving(how, pairs=1)
    found = check(3 if left_in_doubt else 0)
    assert [name for name in found if found[name]["status"] == "inconclusive"] == left_in_doubt


def test_a_layer_that_never_showed_the_target_is_not_measured():
    scan(own("LogOnly", "leaving"))
    assert check(0, "--junit=out.xml")["disk"]["status"] == "not measured"
    assert ElementTree.parse("out.xml").find(".//testcase[@name='disk']/skipped") is not None
    assert check(3, "--metric=disk")["disk"]["status"] == "inconclusive"


def test_some_parts_are_a_partial_leak_but_a_clue_that_was_not_deleted_is_none(leaving):
    leaving("last_digits")
    [example, _] = check(1)["parts"]["evidence"]
    assert example.startswith("panel-iid-0000: recalled item")
    assert example.endswith("with its number")
    assert "Verdict: Partial leak" in run("check", status=1).stdout
    scan(own("Sound", "leaving"), "--split=iid", "--db=clues.duckdb", pairs=12)
    assert "parts" not in check(0, "--db=clues.duckdb")


def test_the_retention_questions_are_searched_too():
    assert leaks(scan(own("Neighbouring", "leaving"), pairs=1))["context"] == 1


@pytest.mark.parametrize("name", ["SummaryOnClose", "SummaryOnExit"])
def test_close_meets_the_world_as_it_stood(name):
    assert leaks(scan(own(name, "leaving")))["disk"] == 2
    assert left("moment, place") == [("closed", "session.txt")]


def test_a_shared_back_end_is_still_cleaned_after_close(shared):
    scan(own("OwnIds", "leaving"))
    with closing(sqlite3.connect(shared / "db")) as db:
        assert db.execute("SELECT * FROM records").fetchall() == []


@pytest.mark.parametrize("settle", [0, 0.5])
@pytest.mark.parametrize("stale", ["yes", ""])
def test_a_request_is_booked_by_when_it_was_sent(monkeypatch, stale, settle):
    monkeypatch.setenv("STALE", stale)
    found = scan(own("Reindexing", "leaving"), "--settle", settle, pairs=1)
    assert leaks(found)["prompts"] == bool(stale)


def test_short_targets_do_not_match_ids_and_numbers(leaving):
    pins = "".join(f"pin {n},{1501 + 37 * n}\n" for n in range(12))
    Path("pins.csv").write_text(f"attribute,target\n{pins}")
    leaving("quantised", "--dossiers=pins.csv", pairs=12)
    check(0)


def test_a_key_that_is_the_secret_is_found_and_never_printed(leaving):
    assert leaks(leaving("in_a_key", pairs=1))["api"] == 1
    said = run("check", "--junit=out.xml", status=1).stdout + Path("out.xml").read_text()
    assert not any(TARGET[n : n + 6] in said for n in range(len(TARGET) - 5))
    assert sql(f"SELECT count(*) FROM residue WHERE contains(place, '{TARGET[-4:]}')") == [(0,)]
