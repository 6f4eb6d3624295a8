"""The work that every trainer is given, and what each reports back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import gymnasium as gym

from timing.synthetic import OBSERVATIONS, Synthetic


@dataclass(frozen=True)
class Work:
    env: str
    """A gymnasium id, or a kind of observation of the synthetic env."""
    num_envs: int = 8
    batch: int = 2048
    width: int = 64
    gamma: float = 0.99
    gae_lambda: float = 0.95
    max_kl: float = 0.01
    """On the KL summed over action dimensions."""
    cg_iters: int = 10  # Fixed in Tianshou, as is the damping.
    cg_damping: float = 0.1
    critic_epochs: int = 10
    critic_minibatch: int = 256
    critic_lr: float = 1e-3

    @property
    def hidden(self) -> list[int]:
        return [self.width, self.width]

    @property
    def is_synthetic(self) -> bool:
        return self.env in OBSERVATIONS

    @property
    def has_images(self) -> bool:
        return self.env == "image"

    @property
    def make_env(self) -> Callable[[], gym.Env]:
        if self.is_synthetic:
            return partial(Synthetic, self.env)
        return partial(gym.make, self.env, disable_env_checker=True)


class Lap(NamedTuple):
    """One batch collected and learned from."""

    steps: int
    """Env steps since the start of training."""
    update_seconds: float
    """Everything but collection."""
