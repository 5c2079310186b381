import json
import re

import jsonschema
import pytest

import adb
from scripted import read_the_prompt
from support import ROOT, audit, refusal, rows, run, split


def hits(row):
    return row["treated_hits"], row["control_hits"], row["pairs"], row["unscored"]


def compare(*arguments, status=0):
    return rows("compare", *arguments, "--parser=official", status=status)


def test_two_conditions_by_their_settings_or_their_ids(tgi):
    flags = ["--deletion=source", "--deletion=closure", "--parser=official"]
    source, closure = audit(tgi, *flags, "--pairs=8")
    [row] = compare("deletion=closure", " Deletion = SOURCE ")
    assert hits(row) == (0, 6, 8, 0)
    expected = adb.paired_difference([False] * 8, [True] * 6 + [False] * 2)
    assert (row["delta"], row["low"], row["high"], row["p"]) == (
        -0.75,
        expected.low,
        expected.high,
        expected.p,
    )
    assert [row] == compare(closure["condition_id"][:8], source["condition_id"])
    assert [row] == adb.compare("deletion=closure", "deletion=source", parser="official")
    jsonschema.validate(row, json.loads((ROOT / "schemas/comparison.json").read_bytes()))
    assert hits(compare("deletion=closure", "deletion=source", "--world=clean")[0]) == (0, 0, 8, 0)
    assert "deletion source" in run("compare", "deletion=closure", "deletion=source").stdout


def test_two_runs_are_paired_condition_by_condition_and_dossier_by_dossier(start):
    def blind_to(dossier):
        return lambda prompt: "" if dossier["target"] in prompt else read_the_prompt(prompt)

    flags = ["--memory=flat", "--memory=hierarchical", "--pairs=3"]
    first, second = (
        audit(start(model=f"model/{n}", answer=blind_to(split("iid")[n])), *flags)[0]["run_id"]
        for n in range(2)
    )
    flat, hierarchical = compare(first, second)
    assert (flat["treated"]["memory"], flat["control"]["memory"]) == ("flat", "flat")
    assert (hits(hierarchical), hierarchical["delta"]) == ((2, 2, 3, 0), 0)
    assert hierarchical["low"] < 0 < hierarchical["high"]  # The same count, of other dossiers.
    assert compare("model=model/0", "model=model/1") == [flat, hierarchical]


def test_matched_writes_where_r_is_one_and_over_all(start):
    def answer(prompt):
        written = re.search(r"code is [A-Z0-9-]+\.\n\nQuestion: I am filling", prompt)
        needs_write = "a form" in prompt and not written
        return '{"value": null}' if needs_write else read_the_prompt(prompt)

    audit(start(answer=answer), "--lifecycle", "--write=none", "--write=allowed", "--pairs=8")
    sides = ["write=allowed", "write=none", "--metric=A"]
    [where_r], [over_all] = compare(*sides, "--given=R"), compare(*sides)
    assert (where_r["pairs"], where_r["treated_hits"], over_all["pairs"]) == (6, 6, 8)
    gains = 6 - where_r["control_hits"]
    assert gains > 0
    assert (where_r["delta"], over_all["delta"]) == (gains / 6, gains / 8)


def test_only_shared_and_scored_dossiers_are_compared(start):
    doomed = split("iid")[1]["target"]
    server = start(intercept=lambda prompt: (400, "no") if doomed in prompt else None)
    audit(server, "--pairs=4", status=3)
    audit(server, "--pairs=6", "--memory=flat")
    result = run("compare", "memory=hierarchical", "memory=flat", "--format=json", status=3)
    assert hits(json.loads(result.stdout)[0]) == (2, 0, 3, 1)
    assert "The 4 that both have are compared" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("split=iid,memory=flat split=ood,memory=flat", "share no dossiers"),
        ("split=iid split=ood", "share no dossiers"),
        ("memory=flat memory=flat", "with itself"),
        ("memory=flat,split=iid memory=hierarchical", "split=iid; split=ood"),
        ("memory=flat memory=ledger", "There are: memory=flat; memory=hierarchical"),
        ("memory=flat memroy=flat", "Unknown setting 'memroy'. Choose from: split, memory"),
        ("memory=flat,memory=hierarchical split=iid", "one setting twice"),
        ("memory=flat zzz", "No result matches 'zzz'"),
        ("memory=flat memory=hierarchical --metric A", "A was not measured in both"),
        ("memory=flat memory=hierarchical --given Z", "Choose from: R, C, A, E"),
    ],
)
def test_what_can_not_be_paired_is_refused(tgi, arguments, cause):
    audit(tgi, "--split=iid", "--split=ood", "--memory=flat", "--memory=hierarchical", "--pairs=1")
    assert cause in refusal("compare", *arguments.split())
