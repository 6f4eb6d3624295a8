"""Tensor envs that cost little, and behave as the GPU simulators do: same-step resets and no last observation."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode
from torch import Tensor


class Task:
    """A subclass gives `starts`, `observe` and `advance`, over a state of [envs, numbers]."""

    readings: int
    motors: int
    max_episode_length: int

    def __init__(self, num_envs: int, device: str = "cpu") -> None:
        self.num_envs, self.device, self.metadata = num_envs, device, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = Box(-np.inf, np.inf, (self.readings,))
        self.single_action_space = Box(-1, 1, (self.motors,))
        self.random = torch.Generator(device)

    def uniform(self, columns: int) -> Tensor:
        return 2 * torch.rand(self.num_envs, columns, generator=self.random, device=self.device) - 1

    def reset(self, seed: int) -> tuple[Tensor, dict]:
        self.random.manual_seed(seed)
        self.state = self.starts()
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        return self.observe(), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict]:
        state, rewards, failed = self.advance(actions.clamp(-1, 1))
        self.episode_length_buf += 1
        timed_out = self.episode_length_buf >= self.max_episode_length
        ended = failed | timed_out
        self.state = torch.where(ended[:, None], self.starts(), state)
        self.episode_length_buf.masked_fill_(ended, 0)
        return self.observe(), rewards, failed, timed_out, {"cost": actions.square().mean(1)}


class Swingup(Task):
    """A cart swings a pole up, and balances it in the middle of its track. Leaving the track ends the episode."""

    readings, motors, max_episode_length = 5, 1, 400

    def starts(self) -> Tensor:
        state = 0.1 * self.uniform(4)
        state[:, 2] += math.pi
        return state

    def observe(self) -> Tensor:
        place, speed, angle, spin = self.state.T
        return torch.stack([place, speed, angle.cos(), angle.sin(), spin], dim=1)

    def advance(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (place, speed, angle, spin), push, tick = self.state.T, actions[:, 0], 0.025
        sin, cos = angle.sin(), angle.cos()
        free = (10 * push + 0.05 * spin.square() * sin) / 1.1
        turning = (9.8 * sin - cos * free) / (2 / 3 - 0.05 * cos.square() / 1.1)
        speed, spin = speed + tick * (free - 0.05 * turning * cos / 1.1), spin + tick * turning
        place, angle = place + tick * speed, angle + tick * spin
        upright, centred, calm = (1 + angle.cos()) / 2, (-place.square()).exp(), (-0.1 * spin.square()).exp()
        rewards = upright * (1 + centred) / 2 * (1 + calm) / 2 * (1 - 0.2 * push.square())
        return torch.stack([place, speed, angle, spin], dim=1), rewards, place.abs() > 3


class Quadrotor(Task):
    """Four rotors bring a tumbling body to rest at a point. Straying three metres from it ends the episode."""

    readings, motors, max_episode_length = 12, 4, 250

    def starts(self) -> Tensor:
        """The point, the velocity and the way up, as the body sees them, and its spin."""
        point, velocity, up, spin = self.uniform(12).split(3, dim=1)
        up[:, 2] = 1.5
        return torch.cat([1.2 * point, velocity, up / up.norm(dim=1, keepdim=True), 2 * spin], dim=1)

    def observe(self) -> Tensor:
        return self.state

    def advance(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (point, velocity, up, spin), (front, left, back, right), tick = self.state.split(3, dim=1), actions.T, 0.02
        torque = torch.stack([20 * (left - right), 20 * (back - front), 2 * (front + back - left - right)], dim=1)
        spin = spin + tick * (torque - 0.5 * spin)
        velocity = velocity - tick * (9.8 * up + 0.2 * velocity)
        velocity[:, 2] += tick * 8.5 * (1 + actions.mean(1))
        turned = (each - tick * torch.linalg.cross(spin, each) for each in (point - tick * velocity, velocity, up))
        point, velocity, up = turned
        distance = point.norm(dim=1)
        nearness = (1 - distance / 3) / 2 + (-4 * distance).exp() / 2
        rewards = nearness * (1 + (-0.1 * spin.square().sum(1)).exp()) / 2
        return torch.cat([point, velocity, up / up.norm(dim=1, keepdim=True), spin], dim=1), rewards, distance > 3


class Free(Task):
    """As many readings and motors as a quadruped has, and next to nothing to compute."""

    readings, motors, max_episode_length = 48, 12, 1000

    def reset(self, seed: int) -> tuple[Tensor, dict]:
        shown, info = super().reset(seed)
        self.rewards, turns = self.uniform(1)[:, 0], torch.arange(self.num_envs, device=self.device) % 1000
        self.failed, self.timed_out = turns == 1, turns == 2
        return shown, info

    def starts(self) -> Tensor:
        return self.uniform(self.readings)

    def observe(self) -> Tensor:
        return self.state

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict]:
        return self.state, self.rewards, self.failed, self.timed_out, {}


RACED = {"Swingup": Swingup, "Quadrotor": Quadrotor}


@torch.no_grad()
def score(task: type[Task], act, device: str, episodes: int = 256) -> float:
    """The mean return of one episode in each env."""
    env = task(episodes, device)
    (shown, _), total, playing = env.reset(2**30), 0, True
    for _ in range(env.max_episode_length):
        shown, rewards, failed, timed_out, _ = env.step(act(shown))
        total, playing = total + rewards * playing, playing & ~(failed | timed_out)
    return float(total.mean())
