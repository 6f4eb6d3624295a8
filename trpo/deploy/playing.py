"""The acting loop of evaluation and video: a batch of envs plays one episode each."""

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from trpo.envs.contract import Envs, View
from trpo.envs.spaces import Arrays, Misfit, readable, view_of
from trpo.errors import TrpoError
from trpo.models.policy import Policy

Agent = Policy | Callable[..., Any]
"""A callable is given one observation, and `mask=` if it takes that."""


class Episodes(NamedTuple):
    """A row for each."""

    returns: np.ndarray
    lengths: np.ndarray
    cut_off: np.ndarray
    totals: np.ndarray
    """The sum over the episode of each column of `Transition.infos`."""
    reports: np.ndarray
    """How many steps reported a value in that column."""


def view_for(agent: Agent) -> View:
    return partial(view_of, agent.observation_space) if isinstance(agent, Policy) else readable


def _on_host(values: Any) -> np.ndarray:
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else values


def _call_for_each(agent: Callable[..., Any], takes_mask: bool, envs: Envs) -> Arrays:
    observed, acted, actions = envs.observation_layout, envs.action_layout, []
    raw = [_on_host(envs.observations[index]).astype(leaf.space.dtype) for index, leaf in enumerate(observed.leaves)]
    masks = _on_host(envs.masks) if takes_mask else None
    for env, observation in enumerate(observed.members(raw)):
        mask = {} if masks is None else {"mask": masks[env].astype(np.int8)}
        action = agent(observation, **mask)
        try:
            actions.append(acted.batch_of_one(action))
            if fault := acted.first_fault(actions[-1]):
                raise Misfit(fault[1])
        except Misfit as misfit:
            raise TrpoError(f"The policy returned {misfit}.") from None
    by_leaf = zip(acted.leaves, zip(*actions, strict=True), strict=True)
    return [np.concatenate(rows).astype(leaf.space.dtype) for leaf, rows in by_leaf]


def _start_acting(agent: Agent, envs: Envs, deterministic: bool) -> Callable[[], list[Any]]:
    """A function that gives the next actions, for episodes that all begin now."""
    if not isinstance(agent, Policy):
        return partial(_call_for_each, agent, _takes_mask(agent), envs)
    agent.check_fits(envs.observation_layout, envs.action_layout)
    beside_envs = agent if agent.log_std.device == envs.device else copy.deepcopy(agent).to(envs.device)
    player = beside_envs.player(deterministic)
    return lambda: list(map(envs.native, player.decide(envs.shown, envs.masks)))


def _takes_mask(function: Callable[..., Any]) -> bool:
    try:
        return "mask" in inspect.signature(function).parameters
    except ValueError:  # a built-in, such as np.argmax in older numpy
        return False


def play(
    agent: Agent,
    envs: Envs,
    seeds: Sequence[int],
    counted: int,
    max_steps: int | None,
    deterministic: bool,
    watch: Callable[[], object] = tuple,
) -> Episodes:
    """The first episode of each of `counted` envs. `watch` is called after the reset and each step."""
    act, scored = _start_acting(agent, envs, deterministic), envs.to_score(counted)
    envs.reset(seeds, one_episode=True)
    watch()
    playing, steps = scored >= 0, []
    for turn in range(1, envs.step_cap(max_steps) + 1):
        step = envs.step(act())
        watch()
        steps.append((step.rewards[scored], step.infos[scored], playing))
        playing = playing & ~(step.terminated | step.truncated)[scored]
        if turn % envs.look_every == 0:
            envs.check()
            if not playing.any():
                break
    envs.check()
    rewards, infos, played = (
        _on_host(torch.stack(list(map(torch.as_tensor, each)))) for each in zip(*steps, strict=True)
    )
    reported = played[..., None] & ~np.isnan(infos)
    totals = infos.sum(0, where=reported)
    return Episodes(rewards.sum(0, where=played), played.sum(0), _on_host(playing), totals, reported.sum(0))
