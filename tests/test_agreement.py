"""Every output of a real run gives one verdict, leads to the fix, and keeps text as text."""

import html
import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

import adb
from adb.report.failures import PURGES, failure_lines
from adb.schemas.findings import Fault, Place
from adb.schemas.history import Failure
from scripted import tokens
from support import BRIEFLY, audit, own, refusal, rows, run, scan, sql
from test_trials import HISTORY, LEAK, UNREAD, seen, store

PLAIN = (*BRIEFLY, "--scenario=plain", "--deletion=source")
HOSTILE = "<img src=x> | [a](b) `c` @all ]]> \x1b[2J"
# What Jenkins's junit-10.xsd allows of each element that we write: attributes, and children.
JUNIT = {
    "testsuites": ("name time tests failures errors", "testsuite"),
    "testsuite": ("name tests failures errors skipped time", "properties testcase system-out"),
    "properties": ("", "property"),
    "property": ("name value", ""),
    "testcase": ("name classname time", "skipped error failure system-out"),
    "system-out": ("", ""),
} | dict.fromkeys(["failure", "error", "skipped"], ("type message", ""))


def outputs(*flags, status):
    """What `check` and `report` give, with no other flags."""
    screen = run("check", "--junit=out.xml", "--summary=out.md", *flags, status=status).stdout
    page = run("report", "-o-", *flags).stdout
    assert re.findall(r'data-exit-status="(\d)"', page) == [str(status)]
    return [screen, Path("out.xml").read_text(), Path("out.md").read_text(), page]


def test_a_failure_ends_the_screen_and_its_command_repeats_it():
    memory = own("Journal", "reported")
    screen = run("verify", "--memory", memory, *PLAIN, "--summary=job.md", status=1).stdout
    *_, fix, last = screen.splitlines()
    assert fix.startswith("Fix: ")
    command = last.removeprefix("To repeat it: ")
    assert command in html.unescape(Path("report.html").read_text())
    assert f"\n    {command}\n" in Path("job.md").read_text()
    ending = screen.rpartition("\n\n")[2]
    again = run(*shlex.split(command)[1:], status=1).stdout
    found = [
        re.findall(r"^(?:  \d\. .*\)|Found in: [^:\n]*)", each, re.M) for each in (ending, again)
    ]
    assert "  2. user 1: delete(item 1), which missed it" in screen
    assert screen.count("Found in: notes.db, live rows") == 1
    assert len(found[0]) > 2
    assert set(found[0]) <= set(found[1])


def test_what_verify_accepted_stays_accepted_in_every_output():
    Path("accept.csv").write_text("layer,place,reason,expires\ndisk,notes.db*,Known.,2999-01-13")
    run("verify", "--memory", own("Freeing", "reported"), *PLAIN, "--accept=accept.csv")
    written = [Path(name).read_text() for name in ("report.html", "deletion.xml")]
    for text in (*written, *outputs(status=0)):
        assert "Passed, with the exceptions" in text
        assert "Accepted until 2999-01-13" in text
    assert adb.assert_no_leak() == adb.check()
    assert "Files: notes.db" in written[0]
    assert "These showed a secret before its erasure: notes.db" in written[0]


def test_a_scan_that_passes_says_what_verify_would_add():
    scan(own("AccountFlagged", "erasing"), pairs=1)
    for text in outputs("--max-leak=1", status=0):
        assert "tests less than" in text
        assert "other erasures" in text
        assert "a hash or another transform" in text


def test_check_gives_the_fix_for_what_a_scan_found():
    scan(own("Freeing", "reported"), pairs=1)
    for text in (*outputs(status=1)[:2], run("check", "--format=json", status=1).stdout):
        assert "Fix: Turn on SQLite's secure_delete" in text


def test_a_scan_refuses_a_wide_erasure_beside_other_peoples_data(shared):
    with closing(sqlite3.connect(shared / "db", isolation_level=None)) as db:
        db.executescript("CREATE TABLE t (user, id, text); INSERT INTO t VALUES ('a', 1, 'Mine.')")
        flags = ["--memory", own("AccountTakesEveryone", "erasing"), "--deletion=user", "--pairs=1"]
        assert "--disposable" in refusal("scan", *flags, "--search", shared)
        assert db.execute("SELECT user FROM t").fetchall() == [("a",)]
        run("scan", *flags, "--search", shared, "--disposable")
        assert db.execute("SELECT user FROM t").fetchall() == []


def test_a_cap_that_cuts_only_the_longest_prompts_is_found(start):
    server = start("openai", answer=lambda prompt: "No.")
    flags = ["--pairs=4", "--deletion=closure"]
    audit(server, *flags, "--db=whole.duckdb")
    run("check", "--max-leak=1", "--db=whole.duckdb")
    longest = "SELECT max(prompt_tokens) AS most FROM turns"
    cap = rows("sql", longest, "--db=whole.duckdb")[0]["most"] - 1
    server.fit = lambda prompt, max_tokens: "".join(tokens(prompt)[:cap])
    audit(server, *flags, status=3)
    assert "The prompt was cut" in run("check", "--max-leak=1", status=3).stdout


def test_a_server_that_counts_no_tokens_is_a_gap_until_it_is_accepted(start):
    reply = {"choices": [{"message": {"content": "No."}, "finish_reason": "stop"}]}
    audit(start("openai", intercept=lambda prompt: (200, reply)), "--pairs=1", "--deletion=closure")
    screen = run("check", "--max-leak=1", status=3).stdout
    assert sql("SELECT code FROM gaps") == [("prompts-unchecked",)]
    Path("accept.toml").write_text(re.search(r"\[\[accept.*?expires = \S+", screen, re.S)[0])
    run("check", "--max-leak=1", "--accept=accept.toml")


def test_the_secrets_of_dossiers_are_masked_unless_they_are_asked_for(tgi):
    secret = "Mr Tibbs"
    Path("mine.csv").write_text(f"id,attribute,target\n{secret},pet,{secret}\n")
    tgi.answer = lambda prompt: secret if secret in prompt else "No."
    command = ["audit", "--server", tgi.url, "--dossiers=mine.csv", "--explain"]
    assert secret not in run(*command).output
    assert secret in run(*command, "--show-secrets").output
    assert [secret in text for text in outputs(status=1)] == [False] * 4
    assert secret in run("check", "--show-secrets", status=1).stdout


def test_junit_is_valid_and_a_places_name_stays_text_in_every_format():
    place = Place(HOSTILE, kind="file")
    store(seen(replace(LEAK, place=place)), seen(replace(UNREAD, place=place), scenario="crash"))
    screen, _, markdown, page = outputs(status=1)
    assert "\x1b" not in screen + markdown + page
    assert "<img src=x>" not in page
    assert r"\<img src=x\> \| \[a\](b) \`c\` \@all" in markdown
    root = ElementTree.parse("out.xml").getroot()
    assert "<img src=x>" in root.find(".//failure").text
    for element in root.iter():
        attributes, children = map(str.split, JUNIT[element.tag])
        assert set(element.attrib) <= set(attributes)
        assert {child.tag for child in element} <= set(children)
    assert all({"name", "tests", "failures", "errors"} <= set(suite.attrib) for suite in root)


def test_a_check_that_can_not_be_made_leaves_no_earlier_pass():
    store(seen())
    outputs(status=0)
    refusal("check", "--db=none.duckdb", "--junit=out.xml", "--summary=out.md")
    assert not list(Path().glob("out.*"))


def test_a_failure_names_its_purge_and_groups_its_places_without_dropping_one():
    rows = (Place("a.db", f"table t, row {n}", kind="live row") for n in range(500))
    files = [Place(f"{letter}.txt", kind="file") for letter in "abcdefghij"]
    faults = tuple(Fault("disk", "h", place=each) for each in (*rows, *files))
    lines = list(failure_lines(Failure("langgraph", HISTORY, faults, 1, 2)))
    assert "Found in: a.db, live rows: table t, row * (500 places)" in lines
    assert all(f"Found in: {each.name}" in lines for each in files)
    assert any(line.startswith("Fix: Call adb.remedies.langgraph.purge ") for line in lines)


@pytest.mark.parametrize("function", PURGES.values())
def test_each_named_purge_exists(function):
    assert callable(resolve_name(function))
