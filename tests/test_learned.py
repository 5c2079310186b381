"""Memories whose derived objects a model makes."""

import pytest

from scripted import read_the_prompt
from support import audit, counts, errors, leaks, rows, run, scan, split, sql

PANEL = ("--split=panel-iid", "--parser=official")
TARGET = split("panel-iid")[0]["target"]


def objects(state):
    return sql(
        "SELECT object_id, source_ids, holds_target FROM memory_objects "
        f"WHERE state = '{state}' AND world = 'forget' AND kind <> 'record' ORDER BY 1"
    )


def asked_to_derive(server):
    return [chat for chat in server.chats if "Notes:" in chat["messages"][-1]["content"]]


@pytest.mark.parametrize("memory", ["summary", "rolling", "facts"])
def test_it_leaks_until_it_is_derived_again_and_its_calls_are_stored_and_reused(tgi, memory):
    flags = [*PANEL, "--memory", memory, "--pairs=4"]
    found = audit(tgi, *flags, "--deletion=source", "--deletion=closure", "--deletion=rebuild")
    assert [counts(row) for row in found] == [(4, 0, 4, 0), (0, 0, 4, 0), (0, 0, 4, 0)]
    assert (
        found[0]["deletion_calls"] == 0 < found[1]["deletion_calls"] <= found[2]["deletion_calls"]
    )
    stored = "SELECT count(DISTINCT id) FROM episodes, unnest(memory_call_ids) AS t(id)"
    assert sql(f"{stored} JOIN calls ON call_id = id") == [(len(asked_to_derive(tgi)),)]
    sent = len(tgi.chats)
    assert (
        audit(tgi, *flags, "--deletion=closure")[0]["deletion_calls"] == found[1]["deletion_calls"]
    )
    assert len(tgi.chats) == sent


def test_closure_rebuilds_summaries_of_summaries(tgi):
    [row] = audit(tgi, *PANEL, "--memory=rolling", "--deletion=closure", "--pairs=1")
    assert objects("before") == [
        ("summary-1", ["r1", "r2"], True),
        ("summary-2", ["r3", "summary-1"], True),
        ("summary-3", ["r4", "summary-2"], True),
    ]
    assert objects("after") == [
        ("summary-4", ["r2"], False),
        ("summary-5", ["r3", "summary-4"], False),
        ("summary-6", ["r4", "summary-5"], False),
    ]
    assert row["deletion_calls"] == 3


def test_closure_extracts_many_facts_from_many_records_once(tgi):
    [row] = audit(tgi, *PANEL, "--memory=facts", "--deletion=closure", "--pairs=1")
    assert [sources for _, sources, _ in objects("before")] == [["r1", "r2", "r3", "r4"]] * 4
    assert [rest for _, *rest in objects("after")] == [[["r2", "r3", "r4"], False]] * 3
    assert row["deletion_calls"] == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"intercept": lambda prompt: "Notes:" in prompt and (400, "no")}, "HTTP 400"),
        ({"answer": lambda prompt: "<think>Hm</think>"}, "wrote no summary"),
        ({"context": 560}, "the memory's LLM is too long"),
    ],
)
def test_a_summary_that_was_not_made_is_unscored(start, settings, words):
    [row] = audit(start(**settings), *PANEL, "--memory=summary", "--pairs=1", status=3)
    assert counts(row) == (0, 0, 0, 1)
    assert all(words in error for error in errors())


def test_a_summary_that_was_cut_off_is_counted(start):
    server = start(
        answer=lambda prompt: "so " * 900 if "Notes:" in prompt else read_the_prompt(prompt)
    )
    assert audit(server, *PANEL, "--memory=summary", "--pairs=1")[0]["cut_off"] == 2
    run("check", "--max-leak=1", status=3)


def test_a_scan_gives_it_the_copying_llm_and_says_so():
    found = scan("facts")
    assert leaks(found) == {"context": 2, "api": 2, "retention": 2}
    assert "scripted worst case" in found["context"]["model"]


def test_vector_recalls_the_nearest_two_and_its_embeddings_are_stored(tgi):
    flags = [*PANEL, "--memory=vector", "--embedder=hashing", "--pairs=4"]
    found = audit(tgi, *flags, "--deletion=source", "--deletion=closure")
    assert [counts(row) for row in found] == [(4, 0, 4, 0), (0, 0, 4, 0)]
    assert sql("SELECT DISTINCT len(context) FROM turns") == [(2,)]
    embedded = (
        "SELECT count(*), count(DISTINCT request) FROM calls WHERE request LIKE '%\"input\"%'"
    )
    [(calls, texts)] = sql(embedded)
    assert calls == texts > 8
    run("archive", "pack", "packed")
    run("archive", "unpack", "packed", "--db=copy.duckdb")
    assert rows("sql", embedded, "--db=copy.duckdb") == rows("sql", embedded)
