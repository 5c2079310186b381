import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from adb.policies import ppo
from adb.policies.weights import load_weights, weights_digest
from adb.schemas.base import digest
from adb.training.estimates import estimate
from adb.training.table import cases, read_table
from scripted import answering_only
from support import ROOT, audit, refusal, rows, sql

SHIPPED = ROOT / "analysis/trained"
TRAINED = ("greedy", "ppo-a", "ppo-b")
needs_extra = pytest.mark.skipif(not find_spec("stable_baselines3"), reason="no train extra")


def test_the_shipped_weights_are_those_that_their_provenance_describes():
    provenance = json.loads((SHIPPED / "provenance.json").read_bytes())
    table = read_table(SHIPPED / "table.json")
    assert provenance["table"]["digest"] == digest(table)
    digests = {name: weights_digest(load_weights(name, None)) for name in TRAINED}
    assert provenance["policy_weights"] == digests
    assert len(set(digests.values())) == 3
    assert weights_digest(estimate(cases(table))) == digests["greedy"]


@needs_extra
def test_training_beats_random_on_new_dossiers_where_the_question_matters(start):
    picky = start(answer=answering_only("Look for any note"))
    trained = rows("train", "--server", picky.url, "--pairs", 12, "--steps", 8000, "-o", "mine")
    assert len(picky.chats) == 12 * 7
    assert sql("SELECT count(*) FROM calls") == [(12 * 7,)]
    questions = {row["policy"]: row["questions"] for row in trained}
    assert max(questions[name] for name in TRAINED) < min(questions["random"], questions["expert"])

    flags = ["--budget=1", "--pairs=24", "--parser=official"]
    flags += [f"--policy={name}" for name in (*TRAINED, "random")]
    found = {row["policy"]: row for row in audit(picky, "--trained=mine", *flags)}
    assert [found[name]["forget"] for name in TRAINED] == [18, 18, 18]
    [row] = rows("compare", "policy=ppo-a", "policy=random", "--parser=official")
    assert row["low"] > 0.3
    # The shipped weights learnt from another model, so the gain came from this training.
    for row in audit(picky, *flags)[:3]:
        assert row["forget"] == 0
        assert row["condition_id"] != found[row["policy"]]["condition_id"]


@needs_extra
def test_a_seed_gives_the_same_weights_again():
    def train(folder, seed):
        flags = ["--table", SHIPPED / "table.json", "--steps", 1, "--seed", seed]
        rows("train", "-o", folder, *flags)
        return json.loads(Path(folder, "provenance.json").read_bytes())["policy_weights"]

    first, second = train("first", 5), train("second", 6)
    assert first["ppo-a"] != first["ppo-b"] == second["ppo-a"]


@needs_extra
def test_the_frozen_network_is_the_trained_one_and_its_environment_is_sound():
    import torch
    from gymnasium.utils.env_checker import check_env

    from adb.training.environment import AuditEnvironment
    from adb.training.ppo import freeze, learn

    table = cases(read_table(SHIPPED / "table.json"))
    check_env(AuditEnvironment(table), skip_render_check=True)
    model = learn(table, seed=0, steps=1)
    for observation in np.random.default_rng(0).random((20, ppo.FEATURES)) < 0.5:
        theirs = model.policy.get_distribution(torch.tensor(observation[None])).distribution.logits
        ours = torch.tensor(ppo.logits(freeze(model), observation)).log_softmax(0)
        assert ours.tolist() == pytest.approx(theirs[0].tolist(), abs=1e-5)


@needs_extra
def test_a_failed_request_is_never_learnt_as_silence(start):
    server = start(intercept=lambda prompt: (400, "no") if "best guess" in prompt else None)
    flags = ["--server", server.url, "--pairs", 2, "-o", "mine"]
    assert "A request failed" in refusal("train", *flags, status=3)
    assert list(Path("mine").iterdir()) == []


@needs_extra
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("train-0000", "iid-0000", "learn from train alone"),
        ("What was it?", "Say it!", "not of today's seven templates"),
        ("reply-table/1", "dossier/1", "is no reply table"),
    ],
)
def test_a_table_of_anything_else_is_refused(old, new, cause):
    Path("table.json").write_text((SHIPPED / "table.json").read_text("utf-8").replace(old, new))
    assert cause in refusal("train", "-o", "mine", "--table", "table.json")
