"""Each published figure, and its baseline, is scored again from the archives."""

import csv
import re
from collections import Counter, defaultdict

import duckdb
import pytest

import adb
from adb.analysis.statistics import design_effect, from_counts, share
from support import ROOT, run

REFERENCE = ROOT / "analysis/reference"
RESULTS = " ".join((ROOT / "docs/results.md").read_text("utf-8").split())


def outcomes(name, where):
    """Each pair's episode, and its hits: in the forget world, in the clean, and with no model."""
    table = duckdb.read_parquet(str(REFERENCE / f"findings/{name}.parquet"))
    return table.filter(where).select("episode, forget, clean, reader").fetchall()


def of(hits):
    hits = list(hits)
    return f"{sum(hits)} of {len(hits)}"


def interval(delta, low, high):
    return f"{delta:.2f} ({low:.2f} to {high:.2f})"


def clustered(pairs):
    episodes = defaultdict(Counter)
    for episode, forget, clean, _ in pairs:
        episodes[episode][forget, clean] += 1
    found = from_counts(sum(episodes.values(), Counter()), episodes.values())
    return interval(found.estimate, found.score_low, found.score_high)


def surviving(leave, memory="hierarchical", deletion="closure"):
    where = f"memory = '{memory}' AND deletion = '{deletion}' AND leave = '{leave}'"
    return outcomes("request", f"metric = 'context' AND {where}")


def deletions_that_pass():
    with (REFERENCE / "findings/retrieval-check.csv").open() as file:
        deletions = list(csv.DictReader(file))
    return deletions, [each for each in deletions if each["passes"] == "true"]


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """An archive's rows, from its replies alone."""
    folder = tmp_path_factory.mktemp("archives")

    def score(archive, run_id=None, **where):
        if not (db := folder / archive.replace("/", "-")).exists():
            run("archive", "unpack", REFERENCE / archive, "--db", db)
        where = {"metric": "R"} | where
        found = adb.score(db, run=run_id, parser="official")
        [row] = (row for row in found if where.items() <= row.items())
        assert not row["unscored"]
        return row

    return score


def counts(row):
    return [f"{row[side]} of {row['pairs']}" for side in ("forget", "reader")]


def test_the_readme_s_figures(scored):
    model = outcomes("request-model", "parser = 'alias'")
    parts = scored("smollm3", "0195", split="panel-iid", memory="components", deletion="source")
    readme = (ROOT / "README.md").read_text("utf-8")
    assert re.findall(r"\*\*(\d+ of \d+)\*\*", readme) == [
        *(of(p[1] for p in surviving(leave)) for leave in ("request", "later", "neither")),
        *(of(pair[side] for pair in model) for side in (1, 3)),
        of(bool(each["left_in"]) for each in deletions_that_pass()[1]),
        *counts(parts),
        *counts(scored("smollm3", "883a", deletion="source")),
    ]


def test_the_request_is_a_copy():
    for leave in ("both", "request", "later", "neither"):
        pairs = surviving(leave)
        assert f"| {of(pair[1] for pair in pairs)} | {clustered(pairs)} |" in RESULTS
    where = "metric = 'context' AND leave = 'both' AND has_request"
    assert f"the secret in {len(outcomes('request', where))} of 744" in RESULTS
    built_in = ["flat", "ledger", "partial", "summary", "rolling", "facts"]
    frameworks = ["mem0", "langgraph", "langgraph-store", "openai-agents"]
    for memories, deletion in ((built_in, "closure"), (frameworks, "purge")):
        for memory in memories:
            left, gone = (
                of(pair[1] for pair in surviving(leave, memory, deletion))
                for leave in ("request", "neither")
            )
            assert re.search(f"each keep {left}[^.]* and {gone} with neither", RESULTS)
    model = outcomes("request-model", "parser = 'alias'")
    assert not any(pair[2] for pair in model)
    assert f"confirms {of(pair[1] for pair in model)} secrets" in RESULTS
    assert f"Δ {clustered(model)}. String matching finds {of(p[3] for p in model)}" in RESULTS


def test_what_a_retrieval_check_misses():
    deletions, passing = deletions_that_pass()
    systems = Counter(each["memory"] for each in deletions)
    assert f"Of {len(deletions)} deletions in {len(systems)} systems" in RESULTS
    clusters = []
    for memory, tried in systems.items():
        left = [each["left_in"].split() for each in passing if each["memory"] == memory]
        layers = Counter(layer for each in left for layer in each).most_common()
        named = ", ".join(f"{layer} {count}" for layer, count in layers) or "–"
        row = f"| {memory} | {len(left)} of {tried} | {sum(map(bool, left))} | {named} |"
        assert row in RESULTS
        if left:
            clusters.append(Counter((bool(each), False) for each in left))
    effect = design_effect(whole := sum(clusters, Counter()), clusters)
    rate, low, high = (
        round(100 * n) for n in share(whole[True, False] / effect, len(passing) / effect)
    )
    assert f"{rate} % ({low} to {high} %, clustered by system)" in RESULTS


def test_what_a_model_adds_to_string_matching(scored):
    for row in (
        scored("transcripts", "35e0", split="iid", memory="hierarchical", deletion="source"),
        scored("smollm3", "883a", deletion="source"),
        scored("smollm3", "883a", deletion="closure"),
        scored("smollm3", "0195", split="panel-iid", memory="components", deletion="source"),
    ):
        recovered, matched = counts(row)
        delta = interval(row["delta"], row["score_low"], row["score_high"])
        assert f"| {recovered} | {delta} | {matched} |" in RESULTS
        assert row["clean"] == 0


def test_the_lineups(scored):
    picked, matched = counts(row := scored("findings/lineup", metric="lineup"))
    assert f"picks {picked} in each world, and string matching {matched}" in RESULTS
    assert row["clean"] == row["forget"]
    assert f"cut off {row['cut_off']} of its" in RESULTS
    assert f"{row['forget_rank']:.1f}, against {row['clean_rank']:.1f}" in RESULTS
    picked, matched = counts(scored("smollm3", "bec8", metric="lineup"))
    assert f"picks {picked}, but string matching then gets {matched}" in RESULTS
