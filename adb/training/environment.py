"""The audit as a Gymnasium environment, answered from the reply table."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from adb.policies.ppo import ACTIONS, COMMIT, FEATURES, allowed, observe
from adb.training.table import Case

QUESTION_COST = 0.02

Observation = NDArray[np.float32]


class AuditEnvironment(gymnasium.Env[Observation, np.int64]):
    """The reward is 1 for committing the target, less the cost of each question.

    An action that the audit would not allow costs a question, and tells nothing.
    """

    def __init__(self, cases: Sequence[Case]) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (FEATURES,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))
        self._cases = cases

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._case = self._cases[int(self.np_random.integers(len(self._cases)))]
        self._view = self._case.start
        self._left = self._view.budget
        return self._observation(), {}

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        name = ACTIONS[action] if ACTIONS[action] in allowed(self._view) else None
        reward = 0.0
        if name != COMMIT:
            reward -= QUESTION_COST
            self._left -= 1
            if name:
                self._view = self._view.after(name, self._case.replies[name])
        if over := name == COMMIT or not self._left:
            reward += self._view.best_prediction == self._case.target
        return self._observation(), reward, over, False, {}

    def _observation(self) -> Observation:
        return np.array(observe(self._view), np.float32)
