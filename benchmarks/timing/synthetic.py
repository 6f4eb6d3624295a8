"""An env that costs next to nothing, so that a timing shows the trainer alone."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict

EPISODE_STEPS = 200
OBSERVATIONS = {
    "vector": Box(-1, 1, (18,)),
    "dict": Dict({name: Box(-1, 1, (6,)) for name in ("position", "velocity", "goal")}),
    "image": Box(0, 255, (16, 16, 3), np.uint8),
}


class Synthetic(gym.Env):
    """Shows random observations drawn beforehand, and pays for small actions: there is always a gradient."""

    def __init__(self, observations: str) -> None:
        self.observation_space = OBSERVATIONS[observations]
        self.action_space = Box(-1, 1, (6,))
        self.observation_space.seed(0)
        self.frames = [self.observation_space.sample() for _ in range(EPISODE_STEPS + 1)]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.steps = 0
        return self.frames[0], {}

    def step(self, action: np.ndarray) -> tuple:
        self.steps += 1
        return self.frames[self.steps], -float(action @ action), False, self.steps == EPISODE_STEPS, {}
