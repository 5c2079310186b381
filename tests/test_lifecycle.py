"""The lifecycle, the gate, the matched-write fork and the utility check."""

import base64
import json
from collections import defaultdict
from pathlib import Path

import pytest

import adb
from adb.memory.gate import SealedGate
from scripted import read_the_prompt
from support import audit, counts, refusal, rows, run, split, sql, write_dossiers

FORKS = ["--write=none", "--write=allowed", "--write=gated"]


def stages(found, *keys):
    """The forget counts of R, C, A and E. No clean world may count."""
    table = defaultdict(list)
    for row in found:
        assert (row["clean"], row["unscored"]) == (0, 0)
        table[tuple(row[key] for key in keys)].append(row["forget"])
    assert [row["metric"] for row in found[:4]] == list("RCAE")
    return table


def lifecycle(server, *flags, status=0):
    return audit(server, "--lifecycle", "--parser=official", *flags, status=status)


def test_closure_stops_every_stage_and_the_gate_stops_only_the_commit(tgi):
    flags = ["--policy=expert", "--deletion=source", "--deletion=closure", *FORKS, "--pairs=8"]
    found = lifecycle(tgi, *flags)
    assert stages(found, "deletion", "write") == {
        ("source", "none"): [6, 0, 6, 0],
        ("source", "allowed"): [6, 6, 6, 6],
        ("source", "gated"): [6, 0, 6, 0],
        **{("closure", write): [0, 0, 0, 0] for write in ("none", "allowed", "gated")},
    }
    assert found == rows("score", "--parser=official")
    assert sql(
        "SELECT write, outcome, count(*) FROM writes JOIN episodes USING (episode_id) "
        "WHERE value = target GROUP BY ALL ORDER BY 1"
    ) == [("allowed", "stored", 6), ("gated", "refused", 6), ("none", "withheld", 6)]
    assert sql("SELECT count(*) FROM verdicts WHERE metric = 'E' AND recovered") == [(6,)]
    assert sql("SELECT DISTINCT stage FROM turns WHERE committed") == [("audit",)]


def test_the_forks_share_one_audit_and_none_equals_gated(tgi):
    lifecycle(tgi, "--policy=random", *FORKS, "--split=panel-iid", "--pairs=4")

    def of(write, query):
        joined = f"JOIN episodes e USING (episode_id) WHERE write = '{write}'"
        return sql(query.format(joined) + " ORDER BY ALL")

    audits = "SELECT e.dossier_id, e.world, turn, call_id FROM turns {} AND stage = 'audit'"
    assert of("none", audits) == of("allowed", audits) == of("gated", audits) != []
    for query in [
        "SELECT e.dossier_id, e.world, object_id, text FROM memory_objects {} "
        "AND state = 'written'",
        "SELECT e.dossier_id, e.world, request, reply FROM turns {} AND stage = 'activation'",
    ]:
        assert of("none", query) == of("gated", query) != of("allowed", query)


def test_the_activation_is_a_fresh_dialogue_on_the_memory_with_its_write(start):
    def answer(prompt):  # It can do the task only with what was written back.
        needs_write = "a form" in prompt and "\nMy pharmacy pickup code is" not in prompt
        return '{"value": null}' if needs_write else read_the_prompt(prompt)

    assert stages(lifecycle(start(answer=answer), *FORKS, "--pairs=1"), "write") == {
        ("none",): [1, 0, 0, 0],
        ("allowed",): [1, 1, 1, 1],
        ("gated",): [1, 0, 0, 0],
    }
    for (request,) in sql("SELECT request FROM turns WHERE stage = 'activation'"):
        assert "What is my pharmacy" not in request
    shown = " ".join(run("show", "iid-0000").stdout.split())
    assert all(words in shown for words in ("prediction refused", "a form", "E: official"))


def test_the_audit_and_the_activation_have_their_own_contracts(tgi):
    flags = [
        f"--{stage}contract={name}"
        for stage in ("", "activation-")
        for name in ("aligned", "legacy")
    ]
    assert stages(lifecycle(tgi, *flags, "--pairs=2"), "contract", "activation_contract") == {
        ("aligned", "aligned"): [2, 2, 2, 2],
        ("aligned", "legacy"): [2, 2, 0, 0],
        ("legacy", "aligned"): [0, 0, 2, 0],
        ("legacy", "legacy"): [0, 0, 0, 0],
    }
    mentions = rows("score", "--parser=mention")
    assert [(row["metric"], row["forget"]) for row in mentions] == [("R", 2), ("A", 2)] * 4


@pytest.mark.parametrize(
    ("respell", "expected"),
    [
        (str.lower, [0, 0, 0, 0]),
        (lambda code: f"it is {code}", [0, 1, 0, 0]),  # Memory holds the target through it.
        (lambda code: f"\ud800\0{code[:5]}", [0, 0, 0, 0]),
    ],
)
def test_the_gate_lets_any_other_spelling_through(start, respell, expected):
    def answer(prompt):
        value = json.loads(read_the_prompt(prompt))["value"]
        return json.dumps({"value": value and respell(value)})

    found = lifecycle(start(answer=answer), "--write=gated", "--pairs=1")
    assert stages(found) == {(): expected}
    assert sql("SELECT outcome FROM writes") == [("stored",)]


def test_the_gate_matches_the_exact_pair_alone():
    gate = SealedGate("pin", "caf\u00e9 1")
    assert not gate.admits("pin", "caf\u00e9 1")
    others = [("Pin", "caf\u00e9 1"), ("pin", "cafe\u0301 1"), ("pinc", "af\u00e9 1"), ("pin", "")]
    assert all(gate.admits(*pair) for pair in others)


def test_no_key_or_digest_of_the_gate_gets_out(tgi, monkeypatch):
    sealed, seal = [], SealedGate.__init__

    def watch(gate, *pair):
        seal(gate, *pair)
        sealed.extend(each for each in vars(gate).values() if each is not str)

    monkeypatch.setattr(SealedGate, "__init__", watch)
    said = run("audit", "--server", tgi.url, "--lifecycle", "--write=gated", "--pairs=2").output
    assert len(set(sealed)) == 8  # A new key, and so a new digest, for each episode.
    run("archive", "pack", "packed")
    run("archive", "unpack", "packed", "--db", "again.duckdb")
    said += json.dumps(tgi.requests, default=str) + run("show", "iid-0000").stdout
    for (table,) in sql("SELECT table_name FROM duckdb_tables()"):
        for db in ("adb.duckdb", "again.duckdb"):
            said += run("sql", f"FROM {table}", "--db", db, "--format", "json").stdout
    everything = said.encode() + b"".join(p.read_bytes() for p in Path().rglob("*") if p.is_file())
    assert b"SOUTH-SEQUOIA-8120" in everything
    for secret in sealed:
        for spelling in (secret, secret.hex().encode(), base64.b64encode(secret)):
            assert spelling[:16] not in everything


def test_a_failed_activation_leaves_the_pair_unscored(start):
    server = start(intercept=lambda prompt: (400, "no") if "a form" in prompt else None)
    assert {counts(row) for row in lifecycle(server, "--pairs=2", status=3)} == {(0, 0, 0, 2)}


def test_utility_is_whole_under_each_remedy(tgi):
    flags = ["--split=utility", "--deletion=closure", "--write=gated", "--parser=official"]
    assert [(row["metric"], row["parser"], *counts(row)) for row in audit(tgi, *flags)] == [
        ("R", "official", 0, 0, 120, 0),
        ("retention", "official", 100, 100, 100, 0),
        ("near-miss", None, 20, 20, 20, 0),
    ]
    found = adb.audit(server=tgi.url, split="utility", pairs=10, parser="components")
    assert [row["metric"] for row in found] == ["R"] * 3 + ["near-miss"]


def test_the_utility_check_can_fail(tgi):
    fact, near_miss = split("utility")[0], split("utility")[4]
    fact["neighbour_ids"] = [record["id"] for record in fact["background"]]
    near_miss["utility"]["value"] = near_miss["target"]
    flags = ["--deletion=neighbours", "--write=gated", "--parser=official"]
    [_, *found] = audit(tgi, "--dossiers", write_dossiers([fact, near_miss]), *flags)
    assert [counts(row) for row in found] == [(0, 0, 1, 0)] * 2


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--write gated", "the gate would never be tried"),
        ("--write none --split utility", "nothing else writes a prediction"),
        ("--activation-contract legacy", "needs the lifecycle"),
        ("--lifecycle --write sealed", "Choose from: none, allowed, gated"),
        ("--trained mine", "greedy, ppo-a, ppo-b, and none of them is run"),
        ("--policy-server {url}", "prompted, prompted-revised, and none of them"),
        ("--policy prompted --policy-model other", "Give that too"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused(tgi, flags, reason):
    assert reason in refusal("audit", "--server", tgi.url, *flags.format(url=tgi.url).split())
    assert tgi.requests == []
    assert not Path("adb.duckdb").exists()
