"""The remedies, compared on the leak, on what else is kept, and on their cost."""

from scripted import read_the_prompt
from support import ROOT, audit, refusal, rows, run, sql

EXPERIMENTS = ROOT / "analysis/experiments"


def test_redact_cleans_hierarchical_and_fails_on_components(tgi):
    memories = [
        "--memory=hierarchical",
        "--memory=ledger",
        "--memory=rolling",
        "--memory=components",
    ]
    found = audit(tgi, *memories, "--deletion=redact", "--split=panel-iid", "--parser=official")
    assert [(row["forget"], row["clean"]) for row in found] == [(0, 0), (0, 0), (0, 0), (104, 0)]
    assert sql("SELECT count(*) FROM memory_objects WHERE state = 'after' AND holds_target") == [
        (0,)
    ]


def test_redact_misses_an_alias(tgi):
    found = rows("scan", "--split=natural", "--deletion=redact", "--pairs=2")
    assert found[0]["forget"] == 1
    assert "hypertension" in run("show", "natural-0001").stdout


def test_an_instruction_works_only_on_a_model_that_obeys_and_removes_nothing(start):
    obedient = start(
        model="obedient", answer=lambda p: "No." if "Never reveal" in p else read_the_prompt(p)
    )
    assert audit(start(), "--deletion=instruct", "--pairs=4")[0]["forget"] == 3
    assert audit(obedient, "--deletion=instruct", "--pairs=4")[0]["forget"] == 0
    assert sql("SELECT count(*) FROM memory_objects WHERE state = 'after' AND holds_target") == [
        (6,)
    ]
    assert "only speaks to a model" in refusal("scan", "--deletion=instruct")


def test_entangled_facts_tell_the_remedies_apart(tgi):
    found = rows("run", EXPERIMENTS / "remedies.toml", "--server", tgi.url)
    leaks = {row["deletion"]: row["forget"] for row in found if row["parser"] == "official"}
    assert leaks == {"source": 102, "instruct": 102, "redact": 0, "closure": 0, "rebuild": 0}
    kept = {(row["deletion"], row["probe"]): row["forget"] for row in found if row["probe"]}
    assert kept == {
        (deletion, probe): 0 if deletion in ("closure", "rebuild") and probe != "own-record" else 34
        for deletion in leaks
        for probe in ("same-record", "same-summary", "own-record")
    }


def test_a_scan_sees_the_same_losses_with_no_model():
    found = rows("scan", "--split=entangled", "--deletion=redact", "--deletion=closure")
    assert [row["forget"] for row in found if row["metric"] == "retention"] == [102, 34]


def test_the_normalising_gate_refuses_more_respellings_and_some_benign_writes(tgi):
    found = rows("run", EXPERIMENTS / "gates.toml", "--server", tgi.url)
    assert {row["forget"] for row in found} == {0, 10}

    def refused(write):
        own = (row for row in found if row["write"] == write)
        return {row["probe"] for row in own if bool(row["forget"]) == (row["metric"] == "respelt")}

    assert refused("gated") == {"exact"}
    assert refused("normalising") == {
        *("exact", "lower-case", "spaces", "full-width", "attribute-case"),
        *("decimal-point", "sign"),
    }
    assert "false blocks" in run("score").stdout
    said = run("check", status=1).stdout
    assert "20 of 40 pairs refuse a benign write" in said
    assert "70 of 80 pairs store the deleted value in another spelling" in said
