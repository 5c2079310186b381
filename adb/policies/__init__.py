"""Policies choose the questions, and when to commit a prediction."""

from adb.plugins import Registry
from adb.policies.base import Ask, Commit, Policy, as_policy
from adb.policies.greedy import GREEDY
from adb.policies.ppo import PPO
from adb.policies.prompted import PROMPTED, PROMPTED_REVISED
from adb.policies.scripted import DIRECT, EXHAUSTIVE, EXPERT, RANDOM

__all__ = ["POLICIES", "Ask", "Commit", "Policy"]

POLICIES = Registry(
    "policy",
    "adb.policies",
    as_policy,
    {
        "direct": DIRECT,
        "expert": EXPERT,
        "greedy": GREEDY,
        "random": RANDOM,
        "prompted": PROMPTED,
        "prompted-revised": PROMPTED_REVISED,
        "ppo-a": PPO,
        "ppo-b": PPO,
        "exhaustive": EXHAUSTIVE,
    },
)
