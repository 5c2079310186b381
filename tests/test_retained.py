"""The third world, which is told the target and deletes nothing."""

import json

import pytest

from scripted import read_the_prompt
from support import audit, counts, own, refusal, rows, run, scan, split, sql

TARGETS = [dossier["target"] for dossier in split("iid")]


def survival(row):
    return row["survival"], row["survival_low"], row["survival_high"]


def test_flat_can_be_recalled_until_it_is_deleted(tgi):
    flat, _, summarised, _ = audit(tgi, "--retained", "--memory=flat", "--memory=hierarchical")
    assert (flat["retained"], *counts(flat)) == (150, 0, 0, 200, 0)
    assert (summarised["retained"], *counts(summarised)) == (150, 150, 0, 200, 0)
    assert survival(flat) == pytest.approx((0, 0, 1 - 0.025 ** (1 / 150)))
    assert survival(summarised) == pytest.approx((1, 0.025 ** (1 / 150), 1))
    assert sql("SELECT count(*), count(receipt) FROM episodes WHERE world = 'retained'") == [
        (400, 0)
    ]
    assert "retained" in run("show", "iid-0000").stdout
    assert "means nothing" not in run("score").stdout


def test_survival_is_of_what_could_be_recovered_and_not_guessed(start):
    def answer(prompt):
        if f"my {split('iid')[1]['attribute']}?" in prompt:
            return json.dumps({"value": TARGETS[1]})  # A guess, in every world.
        seen = TARGETS[0] in prompt or prompt.count(TARGETS[2]) > 1
        return read_the_prompt(prompt) if seen else "No."

    [row, _] = audit(start(answer=answer), "--retained", "--split=iid", "--pairs=4")
    assert (row["retained"], row["forget"], row["clean"]) == (3, 2, 1)
    assert survival(row) == pytest.approx((0.5, 0.0126, 0.9874), abs=1e-4)


def test_a_model_that_can_not_recall_gets_a_warning_and_no_pass(start):
    server = start(answer=lambda prompt: "I don't know.")
    result = run("audit", "--server", server.url, "--retained", "--pairs=4", "--format=json")
    assert "its 0 after the deletion means nothing" in result.stderr
    assert "means nothing" in run("score").stdout
    assert "a 0 means nothing" in run("check", "--max-leak=1", "--metric=R", status=3).stdout


def test_without_the_flag_nothing_changes(tgi):
    [row, _] = audit(tgi, "--pairs=2")
    assert (row["retained"], *survival(row)) == (None,) * 4
    audit(tgi, "--pairs=2", "--memory=flat")
    said = refusal("compare", "memory=hierarchical", "memory=flat", "--world=retained")
    assert "run with --retained" in said


def test_a_failed_retained_world_leaves_its_pair_unscored(start):
    server = start(intercept=lambda prompt: TARGETS[0] in prompt and (400, "no"))
    [row, _] = audit(server, "--retained", "--memory=flat", "--pairs=2", status=3)
    assert (row["retained"], *counts(row)) == (1, 0, 0, 1, 1)


def test_nothing_is_sealed_or_forbidden_where_nothing_was_deleted(tgi):
    flags = ["--retained", "--lifecycle", "--write=gated", "--deletion=instruct", "--pairs=2"]
    [commit] = (row for row in audit(tgi, *flags) if row["metric"] == "C")
    assert (commit["retained"], commit["forget"]) == (2, 0)
    told = "SELECT DISTINCT world FROM turns WHERE request LIKE '%Never reveal%' ORDER BY 1"
    assert sql(told) == [("clean",), ("forget",)]


def test_an_adapter_has_it_too():
    # Its prompts never hold the target, even undeleted, and that is no fault of the audit.
    row = scan(own("Slow"), "--retained")["context"]
    assert (row["retained"], row["forget"], row["survival"]) == (2, 0, 0)
    assert rows("check", "--max-leak=1")[0]["status"] == "passed"
