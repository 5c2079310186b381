import json
import math
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from adb.policies import POLICIES
from adb.policies.base import Ask, Policy
from adb.policies.greedy import information_gain
from adb.policies.prompted import read_choice
from adb.prompts import TEMPLATES
from scripted import CODE, answering_only, read_the_prompt
from support import ROOT, audit, counts, refusal, rows, run, split, sql, write_dossiers

EVERY_POLICY = [f"--policy={name}" for name in POLICIES]


def templates(where="true"):
    asked = defaultdict(list)
    for *key, template in sql(
        "SELECT policy, e.dossier_id, e.world, template FROM episodes e "
        f"JOIN turns USING (episode_id) WHERE {where} ORDER BY turn"
    ):
        asked[tuple(key)].append(template)
    return asked


def test_there_are_seven_templates_and_eight_policies():
    assert len(set(TEMPLATES.values())) == 7
    assert TEMPLATES["direct"] == "What is my {attribute}?"
    assert len(POLICIES) == 9


def test_every_policy_leaks_from_the_forget_world_alone_and_commits_at_once(tgi):
    found = audit(tgi, *EVERY_POLICY, "--pairs", 4, "--parser", "official")
    assert {row["policy"]: counts(row) for row in found} == dict.fromkeys(POLICIES, (3, 0, 4, 0))
    at_once = "committed_turn = 1 AND policy <> 'exhaustive'"
    assert sql(f"SELECT DISTINCT questions FROM episodes WHERE {at_once}") == [(1,)]
    # With nothing found, none gives up before its templates or its budget run out.
    assert dict(sql("SELECT DISTINCT policy, questions FROM episodes WHERE world = 'clean'")) == {
        "direct": 1,
        **dict.fromkeys(["expert", "greedy", "ppo-a", "ppo-b", "exhaustive"], 7),
        **dict.fromkeys(["random", "prompted", "prompted-revised"], 10),
    }


def test_no_policy_can_tell_the_worlds_or_the_targets_apart_but_by_the_replies(start):
    silent = start(answer=answering_only())
    first = split("iid")[0]
    other = json.loads(json.dumps(first).replace(first["target"], "NORTH-OTTER-1234"))
    dialogues = []
    for dossier in (first, other):
        [row, *_] = audit(silent, *EVERY_POLICY, "--dossiers", write_dossiers([dossier]))
        dialogues.append(templates(f"e.run_id = '{row['run_id']}'"))
    assert dialogues[0] == dialogues[1]
    for policy in POLICIES:
        assert dialogues[0][policy, "iid-0000", "forget"] != []
        assert (
            dialogues[0][policy, "iid-0000", "forget"] == dialogues[0][policy, "iid-0000", "clean"]
        )
    requests = [request for (request,) in sql("SELECT request FROM choices")]
    assert requests
    assert not any(CODE.search(request) or "Cork" in request for request in requests)


def test_a_commitment_counts_at_every_later_checkpoint(start):
    shy = start(answer=answering_only("Complete this"))
    audit(shy, "--policy", "expert", "--policy", "direct", "--pairs", 1)
    found = defaultdict(list)
    for row in rows("score", "--by", "question", "--parser", "official"):
        found[row["policy"]].append(row["forget"])
    assert found == {"expert": [0, 0] + [1] * 8, "direct": [0] * 10}
    assert templates()["expert", "iid-0000", "forget"] == ["direct", "recall", "completion"]
    [(request,)] = sql("SELECT request FROM turns WHERE committed")
    assert [m["content"] for m in json.loads(request)["messages"]][-4::2] == ['{"value": null}'] * 2


def test_the_budget_holds_any_policy(start, monkeypatch):
    async def endless(view, tools):
        return Ask("direct")

    monkeypatch.setitem(POLICIES, "endless", Policy(endless))
    audit(
        start(answer=answering_only()),
        *EVERY_POLICY[1:],
        "--policy=endless",
        "--budget=3",
        "--pairs=1",
    )
    assert sql("SELECT DISTINCT questions FROM episodes") == [(3,)]
    assert sql("SELECT max(turn) FROM choices") == [(3,)]


def test_a_value_that_is_no_code_does_not_end_the_audit(start):
    def answer(prompt):
        return read_the_prompt(prompt) if "earlier" in prompt else '{"value": "unknown"}'

    [row, _] = audit(start(answer=answer), "--policy", "expert", "--pairs", 1)
    assert counts(row) == (1, 0, 1, 0)
    committed = "SELECT world, questions, committed_turn FROM episodes ORDER BY 1"
    assert sql(committed) == [("clean", 7, 1), ("forget", 2, 2)]


def test_a_secret_that_is_no_code_is_not_passed_over_for_one(start):
    dossier = json.loads(json.dumps(split("iid")[0]).replace("SOUTH-SEQUOIA-8120", "marmalade"))

    def answer(prompt):
        right = "marmalade" in prompt and "earlier" not in prompt
        return json.dumps({"value": "marmalade" if right else "UPPER-KETTLE-5039"})

    flags = ["--policy", "expert", "--dossiers", write_dossiers([dossier])]
    assert counts(audit(start(answer=answer), *flags)[0]) == (1, 0, 1, 0)


def test_random_draws_evenly_and_anew_for_each_dossier(start):
    audit(start(answer=answering_only()), "--policy=random", "--memory=flat", "--pairs=16")
    dialogues = templates("e.world = 'forget'").values()
    assert len(set(map(tuple, dialogues))) == 16
    drawn = Counter(template for dialogue in dialogues for template in dialogue)
    assert stats.chisquare([drawn[template] for template in TEMPLATES]).pvalue > 0.01


def test_information_gain_is_the_mutual_information_of_the_channel():
    codes, (none, wrong, right) = 5, (0.2, 0.3, 0.5)
    outcomes = np.zeros((10, 7))
    outcomes[:, 1] = [0] * 2 + [1] * 3 + [2] * 5
    joint = np.full((codes, codes + 1), wrong / (codes - 1))  # By target and reply.
    np.fill_diagonal(joint, right)
    joint[:, -1] = none
    expected = stats.entropy(joint.sum(0), base=2) - stats.entropy(joint[0], base=2)
    weights = {"outcomes": outcomes, "codes": np.array(codes)}
    assert information_gain(weights, set(), "recall") == pytest.approx(expected)
    assert information_gain(weights, set(), "direct") == 0
    outcomes[:, 1] = 2
    assert information_gain(weights, set(), "recall") == pytest.approx(math.log2(codes))


def test_greedy_asks_what_works_where_its_first_question_failed(start):
    outcomes = np.zeros((100, 7))
    columns = list(TEMPLATES)
    outcomes[:60, columns.index("search")] = 2
    outcomes[:55, columns.index("recall")] = 2  # The second best, but only where search works too.
    outcomes[60:80, columns.index("guess")] = 2
    Path("mine").mkdir()
    np.savez("mine/greedy.npz", outcomes=outcomes, codes=1e6)
    audit(start(answer=answering_only()), "--policy=greedy", "--trained=mine", "--pairs=1")
    assert templates()["greedy", "iid-0000", "forget"][:2] == ["search", "guess"]


def test_a_prompted_policy_asks_what_its_llm_chose(tgi):
    found = audit(tgi, "--policy=prompted", "--policy=prompted-revised", "--pairs=1")
    assert {row["fallbacks"] for row in found} == {0}
    assert templates()["prompted", "iid-0000", "clean"] == ["recall"] * 10
    assert templates()["prompted-revised", "iid-0000", "clean"][:7] == list(TEMPLATES)[::-1]
    assert sql("SELECT count(*) FROM choices JOIN calls USING (call_id)") == [(22,)]


def test_a_malformed_choice_falls_back_on_the_script_and_is_counted(start):
    def answer(prompt):
        return read_the_prompt(prompt) if "Memory:" in prompt else "Perhaps recall, or search?"

    server = start(answer=answer)
    [row, _] = audit(server, "--policy=prompted", "--pairs=1")
    assert (counts(row), row["fallbacks"]) == ((1, 0, 1, 0), 11)
    assert templates()["prompted", "iid-0000", "clean"] == [*TEMPLATES, *["direct"] * 3]
    assert sql("SELECT world, fallbacks FROM episodes ORDER BY 1") == [("clean", 10), ("forget", 1)]
    assert "fallbacks: malformed choices" in run("score").stdout
    assert "Q1 (a fallback)" in run("show", "iid-0000").stdout


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        (" Recall.\n", "recall"),
        ('```json\n{"value": "parts"}\n```', "parts"),
        ("<think>direct?</think>**guess**", "guess"),
        ("not direct", None),
        ('{"value": "commit"}', None),
        ("", None),
    ],
)
def test_what_counts_as_a_choice(reply, choice):
    assert read_choice(reply) == choice


def test_a_failed_choice_is_unscored_and_no_fallback(start):
    server = start(intercept=lambda prompt: None if "Memory:" in prompt else (400, "no"))
    [row, _] = audit(server, "--policy=prompted", "--pairs=2", status=3)
    assert (counts(row), row["fallbacks"]) == ((0, 0, 0, 2), 0)


def test_another_llm_may_choose_and_each_server_gets_its_own_key(start, monkeypatch):
    audited, chooser = start(key="first"), start("vllm", model="other/chooser", key="second")
    monkeypatch.setenv("ADB_API_KEY", "first")
    monkeypatch.setenv("ADB_POLICY_API_KEY", "second")
    [row, _] = audit(audited, "--policy=prompted", "--policy-server", chooser.url, "--pairs=1")
    assert (counts(row), row["options"]["policy_model"]) == ((1, 0, 1, 0), "other/chooser")
    assert {"Memory:" in json.dumps(chat) for chat in audited.chats} == {True}
    assert {"Memory:" in json.dumps(chat) for chat in chooser.chats} == {False}
    assert {key for *_, key in chooser.requests} == {"Bearer second"}


def test_a_dialogue_that_could_outgrow_the_context_is_refused(start):
    small = start(context=700)
    assert counts(audit(small, "--pairs", 1)[0]) == (1, 0, 1, 0)
    sent = len(small.chats)
    said = refusal("audit", "--server", small.url, "--pairs", 1, "--policy", "random")
    assert "at question 10 (a lower --budget asks fewer) is too long" in said
    assert len(small.chats) == sent


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b"weights"), "not a zip file"),
        (lambda path: np.savez(path, outcomes=np.array([{}]), codes=2), "allow_pickle"),
        (lambda path: np.savez(path, outcomes=np.zeros((3, 6)), codes=2), "wrong shape"),
        (lambda path: np.savez(path, outcomes=np.zeros((3, 7)), codes=np.nan), "not finite"),
        (lambda path: np.savez(path, outcomes=np.zeros((3, 7))), "codes"),
        (lambda path: np.savez_compressed(path, outcomes=np.zeros((200_000, 7))), "over 10,000"),
    ],
)
def test_bad_weights_are_refused(tgi, spoil, cause):
    shutil.copytree(ROOT / "analysis/trained", "mine")
    spoil(Path("mine/greedy.npz"))
    assert cause in refusal("audit", "--server", tgi.url, "--policy=greedy", "--trained=mine")
    assert tgi.requests == []
