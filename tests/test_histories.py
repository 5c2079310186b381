"""Generated histories: declared operations, shrinking, replaying and seeds."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

import adb
from adb.verification.shrinking import Shrinker
from support import own, refusal, run, sql

GENERATED = ("--scenario=generated", "--histories=2", "--skip=fingerprint")
SOUND = (
    *("Clearing", "Discarding", "Indexing", "Importing", "Replicating", "Uploading"),
    *("Attaching", "Detaching"),
)
# Each sound memory gets seeds of its own. Raise it for a longer search for false alarms.
SEEDS = int(os.environ.get("ADB_TEST_SEEDS", "1"))


def verify(name, *flags, status):
    return run("verify", "--memory", own(name, "operating"), *flags, status=status).stdout


def saved():
    """The steps of each failure."""
    return [json.loads(each.read_text())["steps"] for each in Path("failures").glob("*.json")]


def calls(steps):
    return " ".join(step["operation"] for step in steps)


@pytest.mark.parametrize(
    ("name", "twin", "shrunk", "detail"),
    [
        ("ClearingToTrash", "Clearing", "write clear_workspace", "trash.json"),
        ("DiscardingToVersions", "Discarding", "write discard_reply", "role=assistant"),
        ("IndexingForGood", "Indexing", "write rebuild_index delete", "index(), which made the"),
        ("IndexingLosesAll", "Indexing", "write rebuild_index", "rebuild_index()"),
        ("ImportingUnderNewIds", "Importing", "write import_history delete", "deep=True"),
        (
            *("ReplicaMissesDeletions", "Replicating"),
            *("write stop_replica delete start_replica", "number=1"),
        ),
        ("UploadingWithPreviews", "Uploading", "upload delete_file", "pdf"),
        ("UploadingWithConversions", "Uploading", "upload delete_file", "docx"),
        ("AttachingUndeclared", "Detaching", "upload delete_conversation", "adbf"),
        ("AttachingKeepsMore", "Attaching", "write delete_conversation", "archive.json"),
    ],
)
def test_one_fault_is_one_shrunk_failure_whose_command_repeats_it(name, twin, shrunk, detail):
    screen = verify(name, *GENERATED, status=1)
    assert list(map(calls, saved())) == [shrunk]
    assert detail in screen
    [command] = re.findall(r"adb (verify .*--replay.*)", screen)
    again = run(*shlex.split(command), status=1).stdout
    assert detail in again
    assert "leak rate" not in run(*shlex.split(command.replace(name, twin))).stdout


@pytest.mark.parametrize("number", range(SEEDS))
@pytest.mark.parametrize("name", SOUND)
def test_the_sound_twins_pass(name, number):
    screen = verify(name, *GENERATED, f"--seed={SOUND.index(name) * SEEDS + number}", status=0)
    assert ("file" in screen.partition("By design")[2]) == (name == "Attaching")


def test_histories_that_shrink_to_another_erasure_are_shrunk_once(monkeypatch):
    shrink, shrunk = Shrinker._shrink, []
    monkeypatch.setattr(Shrinker, "_shrink", lambda *given: shrunk.append(1) or shrink(*given))
    verify("ArchivingAll", "--scenario=generated", "--skip=fingerprint", status=1)
    assert list(map(calls, saved())) == ["write discard"]
    assert len(shrunk) == 1


def test_a_seed_gives_the_same_operations():
    def steps(seed):
        Path("adb.duckdb").unlink(missing_ok=True)
        verify("Notes", *GENERATED, f"--seed={seed}", status=0)
        return sql("SELECT * EXCLUDE (run_id) FROM steps ORDER BY ALL")

    assert steps(1) == steps(1) != steps(2)


def test_a_failure_that_does_not_repeat_still_fails(shared):
    assert "did not fail again" in verify("LeakingOnce", *GENERATED, status=1)


def test_a_failure_that_does_not_repeat_hides_none_that_does(shared):
    memory = own("PrintingAndLeakingOnce", "operating")
    failures = adb.verify(memory=memory, scenario="plain", pairs=3, skip="fingerprint").failures
    assert [({f.metric for f in each.faults}, each.repeats) for each in failures] == [
        ({"disk"}, False),
        ({"logs"}, True),
    ]
    assert (len(failures[1].history.steps), failures[1].histories) == (2, 3)


def test_a_failure_says_if_there_was_no_time_to_shrink_it(monkeypatch):
    monkeypatch.setattr(Shrinker, "_has_time", False)
    assert "fewer steps may fail too" in verify("IndexingForGood", *GENERATED, status=1)


def test_unshrunk_failures_in_one_place_are_one_entry(monkeypatch):
    monkeypatch.setattr(Shrinker, "_has_time", False)
    screen = verify("ErasingPastItsIndex", *GENERATED, status=1)
    assert len(saved()) == 1
    [erasures] = re.findall(r"all fail so: (.*)\.", screen)
    assert set(erasures.split(", ")) == {"clear_workspace", "discard_reply"}


def test_an_operation_that_raises_is_never_clean():
    screen = verify("Raising", *GENERATED, status=3)
    assert "the index is down" in screen


@pytest.mark.parametrize(
    ("operations", "words"),
    [
        ({"recall": {}}, "adb calls this itself"),
        ({"compact": {}}, "no method compact"),
        ({"tidy": {"erase": "all"}}, "unknown field `erase`"),
        ({"tidy": {"erases": "everything"}}, "'everything'"),
        ({"tidy": {"until": "resume"}}, "no method resume"),
        ({"tidy": {"erases": "file"}}, "Add upload("),
        (["tidy"], "must be a dict"),
    ],
)
def test_a_wrong_declaration_is_refused_before_anything_is_written(operations, words):
    Path("app.py").write_text(
        f"class App:\n    operations = {operations!r}\n"
        "    def __init__(self, context): ...\n"
        "    def write(self, record_id, text): open('written', 'w')\n"
        "    def delete(self, record_id): ...\n"
        "    def recall(self, question): return []\n"
        "    def tidy(self): ...\n"
    )
    assert words in refusal("verify", "--memory=app.py:App")
    assert not Path("written").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"steps": [{"operation": "rebuild_index"}]}', "has no operation rebuild_index"),
        ('{"steps": [{"operation": "delete", "item": 1}]}', "nothing to erase"),
        ('{"steps": []}', "has no steps"),
        ("write, delete", "is no history"),
    ],
)
def test_a_replay_file_for_other_operations_is_refused(text, words):
    Path("history.json").write_text(text)
    assert words in refusal(
        "verify", "--memory", own("Notes", "operating"), "--replay=history.json"
    )
