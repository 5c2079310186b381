"""`--explain`: the smallest set of objects whose removal stops a leak."""

import json
from itertools import combinations

import anyio
from hypothesis import given
from hypothesis import strategies as st

from adb.engine.explain import explain
from adb.schemas.memory import MemoryObject
from scripted import read_the_prompt
from support import audit, own, rows, run, split

PANEL = ("--split=panel-iid", "--pairs=1", "--explain")
TARGET = split("panel-iid")[0]["target"]


def only():
    [found] = rows("sql", "FROM explanations WHERE latest")
    return found


def lineages(found):
    return [cause["lineage"] for cause in found["causes"] if cause["remove"]]


def test_it_names_the_summary_and_its_deleted_source(tgi):
    said = run("audit", "--server", tgi.url, "--explain", "--pairs=8").stdout
    assert "iid-0000: summary-1 ← r" in said
    found = rows("sql", "FROM explanations ORDER BY dossier_id")
    assert [each["removal"] for each in found] == [["summary-1"]] * 6
    sources = [d["source_ids"][0] for d in split("iid")[:8] if d["structure"] != "compositional"]
    assert [lineages(each) for each in found] == [[["summary-1", source]] for source in sources]
    assert "remove summary-1 ← r" in run("show", "iid-0000").stdout
    assert "summary-1 ← r" in run("score", "--format=json").stderr


def test_it_changes_no_score_and_takes_the_place_of_the_plain_run(tgi):
    plain = audit(tgi, "--pairs=4")
    explained = audit(tgi, "--pairs=4", "--explain")
    assert rows("score") == explained
    for row in (*plain, *explained):
        del row["run_id"], row["options"]
    assert explained == plain


def test_it_names_both_copies_where_there_are_two(tgi):
    audit(tgi, *PANEL, "--echo")
    assert sorted(only()["removal"]) == ["r1-echo", "summary-1"]
    assert sorted(only()["sufficient"]) == [["r1-echo"], ["summary-1"]]
    assert "r1-echo (no recorded lineage)" in run("score").stdout


def test_lineage_leads_back_through_every_level(tgi):
    audit(tgi, *PANEL, "--memory=rolling")
    assert max(lineages(only()), key=len) == ["summary-3", "summary-2", "summary-1", "r1"]


def test_parts_that_leak_only_together(start):
    audit(start(), *PANEL, "--memory=components")
    assert len(only()["removal"]) == 1
    assert [cause["kind"] for cause in only()["causes"]] == ["region", "mnemonic", "number"]
    assert only()["sufficient"] == [["summary-1", "summary-2", "summary-3"]]
    assert "only together: mnemonic + number + region" in run("score").stdout


def test_a_retriever_finds_the_next_copy_once_one_is_gone(tgi, monkeypatch):
    monkeypatch.setattr("adb.memory.partial.TOP_K", 1)
    audit(tgi, *PANEL, "--memory=partial", "--echo")
    assert sorted(only()["removal"]) == ["r1-echo", "summary-1"]


def test_it_works_on_an_adapter_s_recalled_items(tgi):
    audit(tgi, *PANEL, "--memory", own("Summary"))
    [cause] = only()["causes"]
    assert (cause["id"], cause["remove"], cause["lineage"]) == ("recalled-4", True, [])
    assert TARGET in cause["text"]
    assert "recalled-4 (I try to see the doctor" in run("score").stdout


def test_a_leak_at_a_later_question_is_asked_for_again(start):
    server = start(answer=lambda p: read_the_prompt(p) if "I told you" in p else '{"value": null}')
    audit(server, *PANEL, "--policy=expert")
    assert only()["removal"] == ["summary-1"]


def test_a_guess_has_no_cause(start):
    audit(start(answer=lambda prompt: json.dumps({"value": TARGET})), *PANEL)
    assert (only()["outcome"], only()["removal"]) == ("guessed", [])


def test_a_failed_trial_leaves_the_leak_scored_and_the_cause_unknown(start):
    server = start(intercept=lambda prompt: "(empty)" in prompt and (400, "no"))
    assert audit(server, *PANEL)[0]["forget"] == 1
    assert (only()["outcome"], only()["removal"]) == ("incomplete", [])
    server.intercept = lambda prompt: None
    audit(server, *PANEL)
    assert only()["outcome"] == "found"


IDS = "abcdefg"


@given(st.lists(st.sets(st.sampled_from(IDS), min_size=1, max_size=3), min_size=1, max_size=4))
def test_the_removal_stops_the_leak_and_none_is_smaller(enough):
    def leaks(kept):
        return any(each <= set(kept) for each in enough)

    async def ask(kept):
        return leaks(kept)

    objects = [MemoryObject(id, "record", "", "") for id in IDS]
    found = anyio.run(explain, objects, ask, [], [])
    removal = {cause.id for cause in found.causes if cause.remove}
    assert not leaks(set(IDS) - removal)
    assert all(leaks(set(IDS) - set(fewer)) for fewer in combinations(IDS, len(removal) - 1))
    assert all(set(each) in enough for each in found.sufficient)
