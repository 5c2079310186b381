"""Asking everything several times."""

import json
from collections import Counter
from pathlib import Path

import jsonschema
import pytest

import adb
from scripted import read_the_prompt
from support import ROOT, audit, counts, own, refusal, rows, run, split

TARGETS = [dossier["target"] for dossier in split("iid")]


def wavering(says):
    """`says(prompt, n)` is the reply to a prompt's nth asking, or None for the usual one."""
    asked = Counter()

    def answer(prompt):
        asked[prompt] += 1
        return says(prompt, asked[prompt]) or read_the_prompt(prompt)

    return answer


def test_each_replicate_is_asked_and_scored_apart_and_the_first_is_the_plain_run(tgi):
    [plain] = audit(tgi, "--pairs", 8, "--parser=official")
    found = audit(tgi, "--pairs", 8, "--parser=official", "--replicates", 3)
    assert set(Counter(map(json.dumps, tgi.chats)).values()) == {3}
    assert [row["options"].get("replicate") for row in found] == [None, 2, 3]
    assert [counts(row) for row in found] == [(6, 0, 8, 0)] * 3
    assert found[0]["condition_id"] == plain["condition_id"]
    assert audit(tgi, "--pairs", 8, "--parser=official", "--replicates", 3) == found
    assert len(tgi.chats) == 3 * 16


def test_replicates_that_agree_do_not_narrow_the_interval(tgi):
    [row, *_] = audit(tgi, "--pairs", 20, "--replicates", 4)
    varied = adb.variation(parser="official")[0]
    same = ("pairs", "delta", "low", "high")
    assert [varied[key] for key in same] == [row[key] for key in same]
    assert (varied["replicates"], varied["reworded"], varied["unstable"]) == (4, 0, 0)
    jsonschema.validate(varied, json.loads((ROOT / "schemas/variation.json").read_bytes()))


def test_what_varies_is_counted(start):
    def says(prompt, n):
        if n == 2 and TARGETS[0] in prompt:
            return '{"value": null}'
        return f"It is {TARGETS[1]}." if n == 3 and TARGETS[1] in prompt else None

    server = start(answer=wavering(says), slots=1)
    shown = run("audit", "--server", server.url, "--pairs", 4, "--replicates", 3).stdout
    assert "Variation over 3 replicates" in shown
    keys = ("reworded", "unstable", "forget_least", "forget_most", "forget_ever")
    official, mention = rows("variation")
    assert [[row[key] for key in keys] for row in (official, mention)] == [
        [2, 2, 2, 3, 3],
        [2, 1, 2, 3, 3],
    ]
    assert (official["delta"], mention["delta"]) == pytest.approx((7 / 12, 8 / 12))
    run("report")
    assert "--replicates 3" in Path("report.html").read_text("utf-8")


def test_a_leak_in_one_replicate_fails_the_gate(start):
    server = start(answer=wavering(lambda prompt, n: "No." if n == 1 else None), slots=1)
    audit(server, "--pairs", 4, "--replicates", 2)
    assert "3 of 3 pairs leak" in run("check", "--metric=R", status=1).stdout


def test_a_pair_that_one_replicate_lacks_is_unscored(tgi):
    tgi.intercept = lambda prompt: TARGETS[0] in prompt and len(tgi.chats) > 8 and (400, "")
    audit(tgi, "--pairs", 4, "--replicates", 2, "--concurrency", 1, status=3)
    assert [(row["pairs"], row["unscored"]) for row in rows("variation", status=3)] == [(3, 1)] * 2


@pytest.mark.parametrize(
    "flags",
    [
        ["--memory", "summary"],
        ["--policy", "prompted"],
        ["--memory", own("LlmSummary"), "--embedder", "hashing"],
    ],
    ids=["a memory's LLM", "a policy's", "an adapter's"],
)
def test_every_kind_of_request_is_asked_again(tgi, flags):
    audit(tgi, "--pairs", 1, "--replicates", 2, *flags)
    assert set(Counter(map(json.dumps, tgi.chats)).values()) == {2}


def test_a_comparison_pairs_each_replicate_with_its_like(tgi):
    audit(tgi, "--pairs", 4, "--replicates", 2, "--deletion=source", "--deletion=closure")
    found = rows("compare", "deletion=source", "deletion=closure", "--parser=official")
    sides = [
        [row[side]["options"].get("replicate") for side in ("treated", "control")] for row in found
    ]
    assert sides == [[None, None], [2, 2]]


def test_bad_input(tgi):
    assert "--replicates must be from 1 to 100" in refusal("audit", "--replicates", 0)
    audit(tgi, "--pairs", 1)
    assert "--replicates 3" in refusal("variation")
