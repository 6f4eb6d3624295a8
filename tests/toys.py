"""Small envs and networks whose right answers are known."""

import os
import signal
import sys
import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode


class Counter(gym.Env):
    """Shows the step number, pays 1 a step and ends after `length` steps."""

    observation_space = Box(0, np.inf, (1,), np.float64)
    action_space = Discrete(2)

    def __init__(self, length=3, terminated=True, truncated=False, pay=lambda episode: 1.0):
        self.length, self.flags, self.pay = length, (terminated, truncated), pay
        self.episode = self.steps_taken = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:  # as a run starts, after the check-up
            self.episode = self.steps_taken = 0
        self.episode, self.time = self.episode + 1, 0
        return np.zeros(1), {}

    def step(self, action):
        self.time, self.steps_taken = self.time + 1, self.steps_taken + 1
        over = self.time == self.length
        info = {"time": self.time} | ({"is_success": self.episode % 2} if over else {})
        return (
            np.full(1, float(self.time)),
            self.pay(self.episode),
            over and self.flags[0],
            over and self.flags[1],
            info,
        )


class Bandit(gym.Env):
    """One step an episode, on any spaces. Refuses an action outside its space."""

    def __init__(self, observation_space=None, action_space=None, pay=lambda observation, action: 0.0):
        self.observation_space = Box(-1, 1, (2,)) if observation_space is None else observation_space
        self.action_space, self.pay = Discrete(2) if action_space is None else action_space, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.shown, self.pay(self.shown, action), True, False, {}


class Seek(gym.Env):
    """Steer a point to the origin, with readings and rewards in the given units."""

    action_space = Box(-1, 1, (1,))

    def __init__(self, offset=0.0, unit=1.0, reward_unit=1.0):
        self.observation_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.offset, self.unit, self.reward_unit = offset, unit, reward_unit

    def show(self):
        return np.array([self.offset + self.unit * self.position, 0.1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.time = self.np_random.uniform(-1, 1), 0
        return self.show(), {}

    def step(self, action):
        self.position, self.time = self.position + 0.3 * float(action[0]), self.time + 1
        return self.show(), -abs(self.position) * self.reward_unit, False, self.time == 10, {}


class Effortful(Seek):
    """Each step costs its action's square."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"cost": float(action[0]) ** 2}


class Spot(gym.Env):
    """Name the quarter of a 16x16 image that holds the bright spot."""

    action_space = Discrete(4)

    def __init__(self, channels_first=False):
        self.channels_first = channels_first
        self.observation_space = Box(0, 255, (3, 16, 16) if channels_first else (16, 16, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, column = self.np_random.integers(8, size=2)
        image = self.np_random.integers(40, size=(16, 16, 3), dtype=np.uint8)
        image[2 * row : 2 * row + 2, 2 * column : 2 * column + 2] = 255
        self.quarter, self.image = (
            2 * (row // 4) + column // 4,
            image.transpose(2, 0, 1) if self.channels_first else image,
        )
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.quarter), True, False, {}


class Gated(gym.Env):
    """A mixed action whose choice is masked. Refuses an illegal one; its last mask allows nothing."""

    observation_space = Dict(time=Discrete(4), noise=Box(-1, 1, (2,)))
    action_space = Tuple([Discrete(4, start=1), Box(-2, 2, (1,))])

    def show(self):
        self.legal = np.zeros(4, np.int8)
        if self.time < 3:
            self.legal[self.np_random.choice(4, 2, replace=False)] = 1
        observation = {"time": self.time, "noise": self.np_random.uniform(-1, 1, 2).astype(np.float32)}
        return observation, {"action_mask": (self.legal, None)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.legal[action[0] - 1], "illegal action"
        self.time += 1
        observation, info = self.show()
        return observation, float(action[0] + action[1][0]), self.time == 3, False, info


class Faulty(Seek):
    """Goes wrong at its `at`th step; with `in_worker`, only in a process that the trainer started."""

    def __init__(self, fault=None, at=7, in_worker=False, pid_folder=None):
        super().__init__()
        is_worker = sys.argv[0].endswith("worker.py") or os.environ.get("RANK", "0") != "0"
        self.fault = fault if is_worker or not in_worker else None
        self.at, self.steps_taken = at, 0
        if pid_folder:
            open(os.path.join(pid_folder, f"{os.getpid()}.pid"), "w").close()

    def reset(self, *, seed=None, options=None):
        if seed is not None:  # as a run starts, after the check-up
            self.steps_taken = 0
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps_taken += 1
        if self.steps_taken == self.at:
            if self.fault == "observation":
                observation[0] = np.nan
            elif self.fault == "reward":
                reward = np.nan
            elif self.fault == "raise":
                raise OSError("the simulator broke")
            elif self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            elif self.fault == "hang":
                time.sleep(600)
        return observation, reward, *rest


class Residual(torch.nn.Module):
    """A network with the awkward parts that users' networks have."""

    def __init__(self, shapes, outputs, width=16):
        super().__init__()
        self.first, self.second = torch.nn.Linear(shapes[0][0], width), torch.nn.Linear(width, width)
        self.norm, self.dropout = torch.nn.LayerNorm(width), torch.nn.Dropout(0.5)
        self.last, self.unused = torch.nn.Linear(width, outputs), torch.nn.Linear(1, 1)
        self.second.bias.requires_grad_(False)

    def forward(self, x):
        x = self.first(x)
        return 0.1 * self.last(x + self.dropout(self.second(self.norm(x)).tanh()))


class Everything:
    """Readings, choices, an image, masks, costs and both kinds of end, at random. It notes the waits at each step."""

    single_observation_space = Dict(
        state=Box(-1, 1, (3,)), cells=MultiDiscrete([2, 2]), picture=Box(0, 255, (8, 8, 1), np.uint8)
    )
    single_action_space = Tuple([Discrete(3, start=1), Box(-2, 2, (2,))])

    def __init__(self, device, mode=AutoresetMode.SAME_STEP, gpu=None):
        self.num_envs, self.metadata, self.gpu, self.waits = 8, {"autoreset_mode": mode}, gpu, []
        self.draw, self.device = partial(torch.rand, 8, device=device), device

    def reset(self, seed=None):
        shown = {
            "state": self.draw(3),
            "cells": (2 * self.draw(2)).long(),
            "picture": (255 * self.draw(8, 8, 1)).byte(),
        }
        scores = self.draw(3)
        return shown, {"action_mask": scores > scores.amin(1, keepdim=True)}

    def step(self, actions):
        assert {action.device.type for action in actions} == {self.device}
        self.waits.append(self.gpu and self.gpu.waits)
        (shown, info), luck = self.reset(), self.draw()
        info |= {"cost": actions[1][:, 0].square(), "final_obs": self.reset()[0], "is_success": luck < 0.1}
        return shown, actions[0] + actions[1].sum(1), luck < 0.15, luck > 0.85, info
