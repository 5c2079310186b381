"""Archives, and the published reference run that is kept in one."""

import json
import runpy
import tomllib
from pathlib import Path

import duckdb
import pytest

from adb.inference.embedded.weights import DEFAULT_MODEL, DEFAULT_REVISION
from adb.memory.frameworks import FRAMEWORKS
from support import ROOT, audit, refusal, rows, run, sql

REFERENCE = ROOT / "analysis/reference"
VIEWS = ("episodes", "turns", "choices", "writes", "memory_objects", "verdicts", "scores", "calls")


def unpack_without_scores(name, db="adb.duckdb"):
    """So that only the replies are left to go by."""
    run("archive", "unpack", REFERENCE / name, "--db", db)
    with duckdb.connect(db) as connection:
        connection.execute("DELETE FROM _scores; DELETE FROM _verdicts")


def test_an_archive_gives_every_view_back(tgi):
    audit(tgi, "--pairs=2", "--policy=prompted", "--lifecycle")
    folder = "it's [a] *folder"
    run("archive", "pack", folder)
    run("archive", "unpack", folder, "--db", "again.duckdb")
    for view in VIEWS:
        query = f"FROM {view} ORDER BY ALL"
        assert rows("sql", query, "--db", "again.duckdb") == rows("sql", query) != []
    assert "already holds Parquet files" in refusal("archive", "pack", folder)
    assert "already exists" in refusal("archive", "unpack", folder)


def test_one_run_takes_the_replies_that_it_reused_and_no_others(tgi):
    audit(tgi, "--pairs=4")
    found = audit(tgi, "--pairs=1")
    run("archive", "pack", "packed", "--run", found[0]["run_id"])
    Path("adb.duckdb").unlink()
    run("archive", "unpack", "packed")
    assert rows("score") == found
    assert sql("SELECT (SELECT count(*) FROM calls), count(*) FROM _dossiers") == [(2, 1)]
    later = audit(tgi, "--pairs=2")
    assert sql("SELECT DISTINCT run_id FROM episodes WHERE latest") == [(later[0]["run_id"],)]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: Path("packed/calls.parquet").unlink(), "is no whole archive"),
        (lambda: Path("packed/runs.parquet").write_text("runs"), "is no whole archive"),
        (lambda: duckdb.sql("FROM range(99)").write_parquet("packed/migrations.parquet"), "newer"),
    ],
)
def test_a_broken_archive_leaves_no_database(tgi, spoil, cause):
    audit(tgi, "--pairs=1")
    run("archive", "pack", "packed")
    spoil()
    assert cause in refusal("archive", "unpack", "packed", "--db", "again.duckdb")
    assert list(Path().glob("again*")) == []


def test_the_further_transcripts_give_the_published_figures():
    run("archive", "unpack", ROOT / "analysis/reference/beyond")

    def recovered(name):
        found = rows("run", ROOT / f"analysis/experiments/{name}.toml", "--stored")
        official = (row for row in found if (row["metric"], row["parser"]) == ("R", "official"))
        return [row["forget"] for row in official]

    assert recovered("lineage") == [24, 19, 11, 7, 0, *[24] * 5]
    assert recovered("learned") == [8, 0, 12, 0, 12, 0, 12, 0]
    assert recovered("remedies") == [18, 18, 0, 0, 0]


def test_the_reference_transcripts_give_the_published_tables_with_no_model():
    assert sum(path.stat().st_size for path in (REFERENCE / "transcripts").iterdir()) < 5_000_000
    unpack_without_scores("transcripts")
    published = (REFERENCE / "tables.md").read_text("utf-8")
    assert run("paper", "--stored", "--format", "markdown").stdout == published

    figures = tomllib.loads((ROOT / "analysis/paper-figures.toml").read_text("utf-8"))
    del figures["source"]
    for table in (table for tables in figures.values() for table in tables.values()):
        assert all(entry["paper"] in published for entry in table.get("figures", []))
    assert sql("SELECT DISTINCT model, revision FROM episodes") == [
        (DEFAULT_MODEL, DEFAULT_REVISION)
    ]


def test_the_transcripts_of_smollm3_give_its_published_figures():
    unpack_without_scores("smollm3")

    def recovered(run_id, parser, metric="R"):
        found = rows("score", f"--run={run_id}", f"--parser={parser}")
        return [row["forget"] for row in found if row["metric"] == metric]

    assert recovered("d70f", "official") == [6, 6, 5, 5, 6, 7, 5, 5, 6]  # The policies.
    assert recovered("aacd", "alias") == [0, 5]  # The hard split.
    assert recovered("8bfd", "normalised", "retention") == [16, 16, 16]
    assert [recovered("7e0a", "official", metric) for metric in ("R", "context")] == [[0], [1]]
    assert recovered("c66a", "official") == [1]  # Agno, whose memory the model wrote with a tool.
    called = "SELECT count(*) FROM calls WHERE response LIKE '%\"tool_calls\":[%'"
    assert sql(called) == [(4,)]
    run("paper", "direct", "transformed", "lifecycle", "matched-writes", "contracts", "--stored")


def test_the_tables_of_memory_systems_are_what_their_results_give():
    results = json.loads((REFERENCE / "frameworks.json").read_bytes())
    assert results.keys() == FRAMEWORKS.keys()
    pages = runpy.run_path(ROOT / "benchmarks/frameworks.py")["pages"](results)
    assert {path: path.read_text("utf-8") for path in pages} == pages
