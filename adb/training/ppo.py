"""Train a policy with Stable-Baselines3's PPO, and take its network out as plain arrays."""

from collections.abc import Sequence
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from adb.policies.base import Arrays
from adb.policies.ppo import HIDDEN
from adb.training.environment import AuditEnvironment
from adb.training.table import Case

ENVIRONMENTS = 8
# The rest are the library's defaults.
SETTINGS: dict[str, Any] = {
    "n_steps": 128,
    "batch_size": 256,
    "learning_rate": 0.002,
    "gamma": 1.0,
    "ent_coef": 0.01,
}


def learn(cases: Sequence[Case], seed: int, steps: int) -> PPO:
    torch.set_num_threads(1)  # More are slower on a network this small, and less repeatable.
    environments = make_vec_env(lambda: AuditEnvironment(cases), ENVIRONMENTS, seed)
    layers = {"net_arch": [HIDDEN, HIDDEN], "activation_fn": torch.nn.Tanh}
    model = PPO(
        "MlpPolicy", environments, seed=seed, device="cpu", policy_kwargs=layers, **SETTINGS
    )
    return model.learn(steps)


def freeze(model: PPO) -> Arrays:
    actor = model.policy
    first, _, second, _ = actor.mlp_extractor.policy_net
    return {
        f"{name}{number}": values.detach().double().numpy()
        for number, layer in enumerate([first, second, actor.action_net], 1)
        for name, values in layer.named_parameters()
    }
