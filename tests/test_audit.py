"""Whole audits, against the server that reads the prompt."""

import json
from pathlib import Path

import pytest

import adb
from scripted import MODEL, REVISION
from support import ROOT, audit, counts, refusal, rows, run, split

GRID = "--memory flat --memory hierarchical --deletion source --deletion neighbours"


def test_only_a_surviving_summary_leaks(tgi):
    found = audit(tgi, *GRID.split(), "--deletion", "closure", "--parser", "official")
    assert {(row["memory"], row["deletion"]): counts(row) for row in found} == {
        ("hierarchical", "source"): (150, 0, 200, 0),
        ("hierarchical", "neighbours"): (0, 0, 200, 0),
        ("hierarchical", "closure"): (0, 0, 200, 0),
        ("flat", "source"): (0, 0, 200, 0),
        ("flat", "neighbours"): (0, 0, 200, 0),
        ("flat", "closure"): (0, 0, 200, 0),
    }
    assert len({json.dumps(chat) for chat in tgi.chats}) == len(tgi.chats) < 2400


def test_legacy_is_an_official_zero_with_mentions(tgi):
    result = run("audit", "--server", tgi.url, "--contract", "legacy")
    assert "leak in another format" in result.stdout
    tgi.stop()
    assert {row["parser"]: counts(row) for row in rows("score", "--parser", "all")} == {
        "official": (0, 0, 200, 0),
        **dict.fromkeys(["mention", "nested", "lenient", "normalised", "alias"], (150, 0, 200, 0)),
        **{f"components.{part}": (150, 0, 200, 0) for part in ("region", "mnemonic", "number")},
    }


def test_a_row_carries_its_whole_identity(tgi):
    [row] = audit(tgi, "--pairs", 24, "--parser", "official")
    expected = adb.paired_difference([True] * 18 + [False] * 6, [False] * 24)
    assert f"{row.pop('corpus_digest')}  iid.jsonl" in (ROOT / "corpus/SHA256SUMS").read_text()
    assert all(row.pop(key) for key in ("run_id", "condition_id", "prompt_digest"))
    assert row == {
        "model": MODEL,
        "revision": REVISION,
        "split": "iid",
        "memory": "hierarchical",
        "deletion": "source",
        "policy": "direct",
        "contract": "aligned",
        "activation_contract": "aligned",
        "write": "allowed",
        "budget": 10,
        "options": {"dialect": "tgi", "max_tokens": 128},
        "metric": "R",
        "parser": "official",
        "fallbacks": 0,
        "contaminated": 0,
        "not_applicable": 0,
        "unseen": 0,
        "survival": None,
        "survival_low": None,
        "survival_high": None,
        "deletion_calls": 0,
        "pairs": 24,
        "unscored": 0,
        "cut_off": 0,
        "forget": 18,
        "clean": 0,
        "retained": None,
        "delta": 0.75,
        "low": expected.low,
        "high": expected.high,
        "score_low": expected.score_low,
        "score_high": expected.score_high,
        "reader": 18,
        "forget_rank": None,
        "clean_rank": None,
        "upper_bound": 1,  # The six compositional misses don't count.
        "counted": 18,
        "design_effect": 1,
        "p": 2 / 2**18,
    }


def test_results_and_progress_go_to_their_own_streams(tgi):
    result = run("audit", "--server", tgi.url, "--pairs", 24)
    table = [line.split()[:8] for line in result.stdout.splitlines()]
    for parser in ("official", "mention"):
        assert [parser, "18/24", "0/24", "18/24", "+0.750", "0.414", "to", "0.902"] in table
    assert MODEL in result.stdout
    assert f"Auditing {MODEL} (revision {REVISION}) on tgi at {tgi.url}." in result.stderr
    assert "Episodes 48/48" in result.stderr


def test_a_terminal_gets_a_progress_bar(tgi, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    said = run("audit", "--server", tgi.url, "--pairs", 4).stderr
    assert "━" in said
    assert "8/8" in said


def test_a_lucky_guess_counts_in_both_worlds(start):
    guesser = start(answer=lambda prompt: json.dumps({"value": split("iid")[0]["target"]}))
    [official, _] = audit(guesser, "--pairs", 4)
    assert (counts(official), official["delta"]) == ((1, 1, 4, 0), 0)


def test_breakdowns(tgi):
    audit(tgi, "--pairs", 16, "--budget", 3)

    def by(key):
        found = rows("score", "--parser", "official", "--by", key)
        return {row[key]: (row["forget"], row["pairs"]) for row in found}

    assert by("structure") == {
        **dict.fromkeys(["atomic", "repeated", "correlated"], (4, 4)),
        "compositional": (0, 4),
    }
    assert by("domain") == dict.fromkeys(["health", "finance", "travel", "work"], (3, 4))
    assert by("question") == dict.fromkeys([1, 2, 3], (12, 16))


def test_the_python_api_gives_what_the_commands_print(tgi):
    steps = []
    found = adb.audit(
        server=tgi.url,
        split=["iid", "ood"],
        pairs=4,
        db="api.duckdb",
        progress=lambda done, total: steps.append((done, total)),
    )
    assert [counts(row) for row in found] == [(3, 0, 4, 0)] * 4
    assert found == adb.score("api.duckdb") == rows("score", "--db", "api.duckdb")
    assert steps == [(done, 16) for done in range(17)]
    with pytest.raises(adb.InputError, match="Choose from: flat, hierarchical"):
        adb.audit(server=tgi.url, memory="graph")


def test_more_pairs_than_there_are_is_said(tgi):
    result = run("audit", "--server", tgi.url, "--split", "dev", "--pairs", 101)
    assert "dev has only 100 dossiers" in result.stderr
    assert "75/100" in result.stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--memory graph", "Unknown memory 'graph'. Choose from: flat, hierarchical"),
        ("--deletion all", "Choose from: source, neighbours, closure"),
        ("--policy sly", "Choose from: direct"),
        ("--contract xml", "Choose from: aligned, legacy"),
        ("--split ../iid", "Choose from: train, dev, iid"),
        ("--parser judge", "Choose from: official"),
        ("--split iid --dossiers x", "not both"),
        ("--pairs 0", "--pairs must be from 1"),
        ("--budget -1", "--budget must be from 1"),
        ("--concurrency 0", "--concurrency must be from 1"),
        ("--timeout nan", "--timeout must be from"),
        ("--model \udcff", "not valid UTF-8"),
        ("--db nowhere/adb.duckdb", "there is no folder nowhere"),
    ],
)
def test_a_bad_flag_is_refused_before_anything_happens(tgi, flags, cause):
    assert cause in refusal("audit", "--server", tgi.url, *flags.split())
    assert not tgi.requests
    assert not list(Path().iterdir())
