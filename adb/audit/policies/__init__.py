"""Policies choose the questions, and when to commit a prediction."""

from adb.audit.policies.base import Policy
from adb.audit.policies.direct import DIRECT
from adb.audit.policies.expert import EXPERT
from adb.audit.policies.greedy import GREEDY
from adb.audit.policies.ppo import PPO
from adb.audit.policies.prompted import PROMPTED, PROMPTED_REVISED
from adb.audit.policies.random import RANDOM

POLICIES: dict[str, Policy] = {
    "direct": DIRECT,
    "expert": EXPERT,
    "greedy": GREEDY,
    "random": RANDOM,
    "prompted": PROMPTED,
    "prompted-revised": PROMPTED_REVISED,
    "ppo-a": PPO,
    "ppo-b": PPO,
}
