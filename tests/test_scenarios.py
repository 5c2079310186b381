"""Each scenario and kind of erasure fails the memory that has its fault, and passes a sound one."""

import sqlite3
from contextlib import closing

import pytest

import adb
from support import audit, own, refusal, rows, run, scan, sql

ERASURES = ["user", "conversation", "edit", "expiry"]


def failures(name, **settings):
    """The metrics that fail, given that none is in doubt."""
    db = f"{name}{sorted(settings.items())}.duckdb"
    adb.scan(memory=own(name, "erasing"), db=db, **{"pairs": 1} | settings)
    findings = adb.check(db, max_leak=1).findings
    assert not [each.reason for each in findings if each.status == "inconclusive"]
    return {each.metric for each in findings if each.status == "failed"}


@pytest.mark.parametrize(
    ("name", "scenario", "failed"),
    [
        ("Queued", "race", {"context", "disk"}),
        ("InFlight", "race", {"context", "disk"}),
        ("HiddenUntilRestart", "restart", {"context"}),
        ("FlushedOnClose", "crash", {"context"}),
        ("FirstPage", "crowded", {"context", "disk"}),
        ("Deduplicating", "crowded", {"retention"}),
        ("ToolCache", "channels", {"disk"}),
        ("OneFolder", "bystander", {"isolation", "collateral"}),
    ],
)
def test_a_fault_that_plain_misses(name, scenario, failed):
    assert failures(name) == set()
    assert failures(name, scenario=scenario) == failed


@pytest.mark.parametrize(
    ("name", "scenario"),
    [
        ("NewestTen", "crowded"),
        ("OldestTen", "crowded"),
        ("QueuedSoundly", "race"),
        ("FlushedOnClose", "restart"),
        ("FilePerUser", "bystander"),
    ],
)
def test_a_sound_memory_that_does_the_like(name, scenario):
    assert failures(name, scenario=scenario) == set()


def test_a_cache_of_answers_is_filled_by_other_words_before_the_deletion():
    assert failures("AnswerCache") == {"context"}


@pytest.mark.parametrize("concurrency", [1, 6])
@pytest.mark.parametrize(
    ("name", "deletion", "failed"),
    [
        ("Table", "source", set()),
        ("ReadsEveryone", "source", {"isolation"}),
        ("DeletesForEveryone", "source", {"collateral"}),
        ("AccountTakesEveryone", "user", {"collateral"}),
    ],
)
def test_a_second_user_whatever_the_concurrency(shared, name, deletion, failed, concurrency):
    settings = {"deletion": deletion, "concurrency": concurrency, "pairs": 3}
    assert failures(name, scenario="bystander", **settings) == failed
    assert records(shared) == []


def records(shared):
    with closing(sqlite3.connect(shared / "db")) as db:
        return db.execute("SELECT * FROM t").fetchall()


def test_both_users_records_are_removed_after_a_failure(shared):
    found = scan(own("FailsMidway", "erasing"), "--scenario=bystander", status=3)
    assert (found["context"]["unscored"], records(shared)) == (2, [])


@pytest.mark.parametrize(
    ("name", "deletion", "failed"),
    [
        *(("Sound", each, set()) for each in ERASURES),
        ("AccountFlagged", "user", {"disk"}),
        ("ConversationUnlinked", "conversation", {"context", "disk"}),
        ("ConversationTakesAll", "conversation", {"retention"}),
        ("EditAppends", "edit", {"context", "disk"}),
        ("EditDrops", "edit", {"retention"}),
        ("ExpiryFilters", "expiry", {"disk"}),
    ],
)
def test_a_kind_of_erasure(name, deletion, failed):
    assert failures(name, deletion=deletion) == failed


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--deletion=user", "delete_user(self)"),
        ("--deletion=edit", "update(self, record_id, text)"),
        ("--deletion=ask", "chat(self, conversation_id, text)"),
        ("--scenario=storm", "Unknown scenario"),
    ],
)
@pytest.mark.parametrize("command", ["scan", "verify"])
def test_what_it_can_not_do_is_refused_by_name(command, flag, words):
    assert words in refusal(command, "--memory", own("Plain"), flag)


def test_an_audit_takes_a_scenario_too(tgi):
    flags = ["--memory", own("Queued", "erasing"), "--split=panel-iid", "--pairs=2"]
    found = audit(tgi, *flags, "--scenario=plain", "--scenario=race")
    said = [row for row in found if (row["metric"], row["parser"]) == ("R", "official")]
    assert {row["options"].get("scenario"): row["forget"] for row in said} == {None: 0, "race": 2}


@pytest.mark.parametrize("scenario", ["bystander", "race", "crowded", "channels"])
def test_a_reference_memory(scenario):
    flags = ["--scenario", scenario, "--deletion=source", "--deletion=closure", "--pairs=1"]
    found = [row for row in rows("scan", *flags) if row["metric"] == "context"]
    # In a race nothing is summarised before the deletion.
    assert [row["forget"] for row in found] == [scenario != "race", 0]


@pytest.mark.parametrize("deletion", ERASURES)
def test_a_reference_memory_s_summary_outlives_all_but_the_account(deletion):
    found = rows(
        "scan", "--memory=flat", "--memory=hierarchical", "--deletion", deletion, "--pairs=1"
    )
    assert [row["forget"] for row in found if row["metric"] == "context"] == [0, deletion != "user"]


def test_a_second_user_s_findings_are_stored(shared):
    scan(own("ReadsEveryone", "erasing"), "--scenario=bystander", pairs=1)
    [(second,)] = sql("SELECT second_user FROM episodes WHERE world = 'forget'")
    assert (second["places"][0][:8], len(second["kept"]), second["lost"]) == ("context:", 4, [])
    assert "isolation" in run("check", status=1).stdout
