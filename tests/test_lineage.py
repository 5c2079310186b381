"""Closure, where lineage is incomplete."""

from pathlib import Path

import pytest

from support import audit, own, refusal, rows, run, sql

SHARES = [1, 0.75, 0.5, 0.25, 0]
FLAGS = ["--deletion=closure", "--parser=official", *(f"--lineage={share}" for share in SHARES)]


def test_recovery_is_0_with_whole_lineage_and_rises_as_edges_are_lost(tgi):
    found = audit(tgi, *FLAGS)
    recovered = [row["forget"] for row in found]
    assert recovered == pytest.approx([150 * (1 - share) for share in SHARES], abs=15)
    assert (recovered[0], recovered[-1]) == (0, 150)
    assert {row["clean"] for row in found} == {0}
    assert found[0]["condition_id"] == audit(tgi, "--deletion=closure")[0]["condition_id"]
    leaking = [
        {
            id
            for (id,) in sql(
                "SELECT dossier_id FROM verdicts WHERE recovered AND parser = 'official' "
                f"AND condition_id = '{row['condition_id']}'"
            )
        }
        for row in found[1:3]
    ]
    assert leaking[0] < leaking[1]
    [row] = rows("compare", "lineage=0.0", "lineage=1", "--parser=official")
    assert row["delta"] == 0.75


def test_rebuild_needs_no_lineage_but_no_remedy_knows_of_an_echo(tgi):
    flags = ["--deletion=closure", "--deletion=rebuild", "--parser=official", "--pairs=8"]
    assert [row["forget"] for row in audit(tgi, *flags, "--lineage=0")] == [6, 0]
    found = audit(tgi, *flags, "--echo")
    assert [(row["forget"], row["clean"]) for row in found] == [(6, 0), (6, 0)]
    echoes = "SELECT DISTINCT world, source_ids FROM memory_objects WHERE role = 'assistant'"
    assert sql(f"{echoes} ORDER BY 1") == [("clean", []), ("forget", [])]


def test_the_plot_has_a_line_for_each_condition(tgi):
    audit(tgi, "--pairs=8", "--deletion=closure")
    assert "They support: delta" in refusal("plot", "lineage")
    audit(tgi, *FLAGS, "--pairs=8")
    audit(tgi, *FLAGS, "--pairs=8", "--echo")
    run("plot", "lineage")
    drawn = Path("lineage.svg").read_text()
    assert all(words in drawn for words in ("hierarchical", "echo on"))
    run("plot", "lineage", "-o", "lineage.pdf")
    assert Path("lineage.pdf").read_bytes().startswith(b"%PDF")
    assert "must end in" in refusal("plot", "lineage", "-o", "lineage.doc")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--lineage=50"], "--lineage must be from 0 to 1"),
        (["--lineage=0.5", "--memory", own("Plain")], "shows none"),
    ],
)
def test_bad_input(flags, words):
    assert words in refusal("audit", *flags)
