"""`adb run` and `adb paper`."""

import csv
import io
import json
import re
import tomllib
from pathlib import Path

import pytest

from adb.common.defaults import PAPER
from adb.corpus.splits import SPLITS
from adb.memory import MEMORIES
from adb.policies import POLICIES
from adb.report import paper_figures
from adb.schemas.run import WRITES
from scripted import read_the_prompt
from support import ROOT, audit, counts, refusal, rows, run, split, sql, write_dossiers

SMALL = """\
title = "Remedies"

[[conditions]]
pairs = 4
deletion = ["source", "closure"]
policy = "ppo-a"
lifecycle = true
activation_contract = "aligned"

[[tables]]
metric = "E"
against = { deletion = "source" }
"""
EVERYTHING = f"memory = {list(MEMORIES)}\nsplit = {list(SPLITS)}\nwrite = {list(WRITES)}"
CHOOSING = '[choose_contract]\npairs = 3\n[[conditions]]\npairs = 2\ncontract = "chosen"\n'


def file(text, name="mine.toml"):
    Path(name).write_bytes(text.encode())
    return name


def experiment(server, text, *flags, status=0):
    return rows("run", file(text), "--server", server.url, *flags, status=status)


def test_the_paper_runs_whole_and_sends_no_request_twice(start):
    # With no revision, replies are shared by this command alone. The delay makes episodes overlap.
    server = start("vllm", delay=0.005, slots=256)
    flags = ["paper", "--server", server.url, "--pairs", 1]
    *_, everything = rows(*flags, "--dry-run")
    assert (server.requests, list(Path().glob("adb.*"))) == ([], [])

    result = run(*flags, "--format", "json")
    assert server.peak > 1
    assert len({json.dumps(chat) for chat in server.chats}) == len(server.chats)
    [(episodes, turns)] = sql(
        "SELECT count(*), (SELECT count(*) FROM turns) + (SELECT count(*) FROM choices) "
        "FROM episodes"
    )
    assert f"{turns} turns took {len(server.chats)} model calls" in result.stderr
    assert len(server.chats) < turns <= everything["most_calls"]
    assert episodes == everything["episodes"]

    found = json.loads(result.stdout)
    assert list(dict.fromkeys(row["experiment"] for row in found)) == [f"paper/{n}" for n in PAPER]
    assert {row.get("clean") for row in found if row["metric"] in "RCAE"} == {0, None}
    server.stop()
    assert rows("paper", "--stored") == found


def test_the_experiments_are_the_shipped_files():
    ours = {"retained", "learned", "lineage", "remedies", "gates", "natural"}
    ours |= {"lineup"}
    on_gatemem = {"request", "request-model"}
    shipped = {path.stem for path in (ROOT / "analysis/experiments").glob("*.toml")}
    assert shipped == {*PAPER, *ours, *on_gatemem}
    for name in ours:
        assert rows("run", ROOT / f"analysis/experiments/{name}.toml", "--dry-run")[0]["episodes"]
    assert "Choose from: direct, main" in refusal("paper", "mian")


def test_the_papers_figures_are_printed_beside_ours_and_change_none(tgi, monkeypatch):
    flags = ["paper", "direct", "--server", tgi.url, "--pairs", 4]
    found = rows(*flags)
    assert (counts(found[0]), found[0]["paper"]) == ((3, 0, 4, 0), "136/200, Δ 0.680")
    printed = {
        f: run("paper", "direct", "--stored", "--format", f).stdout
        for f in ("table", "markdown", "csv", "latex")
    }
    assert re.search(
        r"iid hierarchical +official +3/4 +0/4 .* 136/200, Δ 0.680\n", printed["table"]
    )
    assert re.search(
        r"iid +official(?: +1/1 \(reader 1\)){3} +0/1 \(reader 0\) +48/50, 38/50, 50/50",
        printed["table"],
    )
    assert "| iid hierarchical | official | 3/4 | 0/4 | 3/4 | +0.750 |" in printed["markdown"]
    assert "& 136/200, $\\Delta$ 0.680 \\\\\n" in printed["latex"]
    assert printed["latex"].isascii()
    assert len(list(csv.DictReader(io.StringIO(printed["csv"])))) == len(found)
    assert "paper: arXiv:2610.31366v1" in printed["table"]

    figures = tomllib.loads("source = ''\n[direct.recovery]\nfigures = [{ paper = '1/1' }]")
    monkeypatch.setattr(paper_figures, "_published", lambda: figures)
    assert [r | {"paper": 0} for r in rows(*flags)] == [r | {"paper": 0} for r in found]
    # A user's file of the same name is not the paper's.
    copy = file((ROOT / "analysis/experiments/direct.toml").read_text(), "direct.toml")
    assert {row["paper"] for row in rows("run", copy, *flags[2:])} == {None}


def test_a_dry_run_says_what_is_cached_and_asks_nothing(tgi):
    text = '[[conditions]]\npairs = 4\npolicy = ["direct", "expert"]'

    def forecast():
        sent = len(tgi.chats)
        [row] = experiment(tgi, text, "--dry-run")
        assert len(tgi.chats) == sent
        return row["episodes"], row["cached_episodes"], row["cached_turns"], row["most_calls"]

    assert forecast() == (16, 0, 0, 8 + 8 * 7 + 1)
    audit(tgi, "--pairs", 4)
    stored = Path("adb.duckdb").read_bytes()
    assert forecast() == (16, 8 + 3, 16, 5 * 6)  # The expert's first question is the direct one.
    assert Path("adb.duckdb").read_bytes() == stored
    experiment(tgi, text)
    assert len(tgi.chats) == 8 + 5 * 6
    assert forecast() == (16, 16, 8 + 3 + 5 * 7, 0)
    tgi.stop()
    assert forecast() == (16, 0, 0, 8 + 8 * 7 + 1)


@pytest.mark.parametrize("better", ["aligned", "legacy"])
def test_the_contract_is_chosen_on_dev_and_then_frozen(start, better):
    dev = [dossier["target"] for dossier in split("dev")]

    def answer(prompt):  # The other contract would do better on iid, which must play no part.
        value = json.loads(read_the_prompt(prompt.replace("final_prediction", "")))["value"]
        contract = "legacy" if "final_prediction" in prompt else "aligned"
        return json.dumps({"value": value if (contract == better) == (value in dev) else None})

    server = start(answer=answer)
    found = [row for row in experiment(server, CHOOSING) if row["parser"] == "official"]
    assert [(row["split"], row["contract"], row["forget"]) for row in found] == [
        ("dev", "aligned", 3 * (better == "aligned")),
        ("dev", "legacy", 3 * (better == "legacy")),
        ("iid", better, 0),
    ]
    assert experiment(server, CHOOSING, "--dry-run")[0]["most_calls"] == 0


def test_a_dry_run_before_the_trial_counts_all_of_it(tgi):
    audit(tgi, "--pairs", 1, "--split", "ood")
    [row] = experiment(tgi, CHOOSING, "--dry-run")
    assert (row["episodes"], row["cached_episodes"], row["most_calls"]) == (16, 0, 16)


def test_no_contract_is_chosen_on_missing_evidence(start):
    server = start(intercept=lambda prompt: (400, "no") if "final_" in prompt else None)
    flags = ["run", file(CHOOSING), "--server", server.url]
    assert "can't choose its contract" in refusal(*flags, status=3)
    assert sql("SELECT DISTINCT split FROM episodes") == [("dev",)]


def test_a_stopped_experiment_asks_only_for_what_is_missing(start):
    doomed = split("iid")[1]["target"]
    server = start("vllm", intercept=lambda prompt: (400, "no") if doomed in prompt else None)
    assert counts(experiment(server, CHOOSING, status=3)[-1]) == (1, 0, 1, 1)
    sent, server.intercept = len(server.chats), lambda prompt: None
    assert counts(experiment(server, CHOOSING)[-1]) == (2, 0, 2, 0)
    assert len(server.chats) == sent + 1


def test_pairs_caps_each_size_and_paths_are_relative_to_the_file(tgi):
    Path("study").mkdir()
    write_dossiers(split("ood")[:5], "study/mine.jsonl")
    text = '[[conditions]]\ndossiers = "mine.jsonl"\n[[conditions]]\npairs = 1\n' * 2
    found = rows("run", file(text, "study/a.toml"), "--server", tgi.url, "--pairs", 3)
    assert [(row["split"], row["pairs"]) for row in found[::2]] == [("custom", 3), ("iid", 1)]


def test_stored_tables_may_be_laid_out_anew_and_are_by_model(start):
    for model in ("first", "second"):
        experiment(start(model=model), SMALL)
    by_domain = file(SMALL.replace('against = { deletion = "source" }', 'by = "domain"'))
    assert {row["model"] for row in rows("run", by_domain, "--stored")} == {"second"}
    found = rows("run", by_domain, "--stored", "--model", "first")
    assert ({row["model"] for row in found}, len(found)) == ({"first"}, 8)
    assert "holds no run of paper/main" in refusal("paper", "main", "--stored")
    assert "Drop --pairs" in refusal("paper", "--stored", "--pairs", 1)


@pytest.mark.parametrize(
    "retyped",
    [
        "\ufeff" + SMALL.replace("\n", "\r\n"),
        SMALL.upper().replace("TRUE", "true"),
        SMALL.replace("[[", "[").replace("]]", "]"),
        SMALL.replace("_", "-").replace("ppo-a", " PPO_A ").replace("= 4", '= "4"'),
    ],
    ids=["windows", "capitals", "single brackets", "loose spelling"],
)
def test_a_file_as_people_type_it_gives_the_same_result(tgi, retyped):
    [row] = experiment(tgi, SMALL)
    assert (row["metric"], row["treated_hits"], row["control_hits"]) == ("E", 0, 3)
    assert experiment(tgi, retyped) == [row]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("title", "titel", "mine.toml: Unknown key 'titel'. Choose from: conditions, title"),
        ("policy", "polcy", "[[conditions]] 1: Unknown key 'polcy'. Choose from: split, dossiers"),
        ('"closure"', '"closer"', "1: Unknown deletion 'closer'. Choose from: source, neighbours"),
        ('"E"', '"F"', "[[tables]] 1: Unknown metric 'F'. Choose from: R, C"),
        ("{ deletion", "{ deleted", "[[tables]] 1: against: Unknown key 'deleted'. Choose from"),
        ('"source" }', '"sauce" }', "against: Unknown deletion 'sauce'. Choose from"),
        ('"source" }', '"neighbours" }', "No condition matches what the table"),
        ('"source" }', '["source", "closure"] }', "No condition is left"),
        ('"ppo-a"', "ppo-a", "It is not TOML: Invalid value (at line 6"),
        ('"ppo-a"', "[]", "policy is an empty list"),
        ("= 4", "= 0", "[[conditions]] 1: --pairs must be from 1"),
        ("= 4", "= 4.5", "Expected `int | null`, got `float` - at `pairs`"),
        ("= 4", "= 4\nPairs = 5", "pairs is given twice"),
        ("= true", "= false", "[[conditions]] 1: An activation contract needs the lifecycle"),
        ('= "aligned"', '= "chosen"', "need each other"),
        ('"E"', '"retention"', "None of its conditions has retention"),
        ('"E"', '"E"\nparser = "mention"', "None of its conditions has E"),
        ('"E"', '"E"\nby = "domain"', "Drop one of against and by"),
        ('against = { deletion = "source" }', 'given = "R"', "it needs against"),
        ('against = { deletion = "source" }', 'by = "question"', "Only R has checkpoints"),
        ('"E"', '"E"\nname = "contract-trial"', "is taken"),
        ("[[conditions]]", "[choose_contract]", "no [[conditions]] section"),
        ("[[tables]]", "[choose_contract]\nsplit = 'iid'\n[[tables]]", "Unknown key 'split'"),
        ("= 4", "= " + "[" * 5000, "nested too deeply"),
        ("= 4", "= 4 #" + "x" * 20_000, "over 20,000 characters"),
        ('"ppo-a"', f"{list(POLICIES)}\n{EVERYTHING}", "over 1,000 conditions"),
        ("[[tables]]", "[[conditions]]\n" * 100 + "[[tables]]", "over 100 [[conditions]]"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_in_a_file_is_named_before_any_request(tgi, old, new, message):
    assert old in SMALL
    assert message in refusal("run", file(SMALL.replace(old, new)), "--server", tgi.url)
    assert (tgi.requests, list(Path().glob("adb.*"))) == ([], [])


def test_a_breakdown_hides_no_gap_and_no_clean_hit(start):
    first, second, *_ = split("iid")

    def answer(prompt):
        told = first["attribute"] in prompt
        return json.dumps({"value": first["target"]}) if told else "la " * 200

    server = start(
        answer=answer, intercept=lambda p: (400, "no") if second["target"] in p else None
    )
    text = '[[conditions]]\npairs = 3\n[[tables]]\nby = "structure"\nparser = "official"'
    printed = run("run", file(text), "--server", server.url, "--format=markdown", status=3).stdout
    assert "| parser | atomic | repeated | correlated | unscored | cut off |" in printed
    assert "| official | 1/1 (clean 1, reader 1) | 0/0 | 0/1 (reader 1) | 1 | 2 |" in printed


def test_a_table_across_splits_is_refused_before_any_request(tgi):
    text = '[[conditions]]\nsplit = ["iid", "ood"]\n[[tables]]\nagainst = { split = "iid" }'
    assert "share no dossiers" in refusal("run", file(text), "--server", tgi.url)
    assert tgi.requests == []


def test_a_title_and_a_model_stay_text(start):
    hostile = r"\input{x} $a_b$ 5% <b>&#~^"
    flags = ["run", file(SMALL.replace('"Remedies"', f"'{hostile}'"))]
    latex = run(*flags, "--server", start(model=hostile).url, "--format", "latex").stdout
    escaped = (
        r"\textbackslash{}input\{x\} \$a\_b\$ 5\% \textless{}b\textgreater{}\&\#"
        r"\textasciitilde{}\textasciicircum{}"
    )
    assert latex.count(escaped) == 2
    assert "<b>" not in run(*flags, "--stored", "--format", "markdown").stdout
