"""Finding how large actions should be, where their bounds are too wide to say.

A policy explores across its bounds. That is right for a force of up to 100 N, and hopeless where 100 only stands for
"no limit". Random play at rising sizes tells the two apart: past the useful size it only loses reward, or the env
clips it and nothing changes any more.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trpo.envs.contract import Envs
from trpo.experience.rollout import Collector
from trpo.models.distributions import Distribution, Gaussian
from trpo.models.moments import Moments
from trpo.models.policy import Policy
from trpo.settings.schema import Config
from trpo.settings.seeding import Stream, derive_seeds, isolated
from trpo.team.ranks import Team

_SIZES = [size * 10.0**power for power in range(9) for size in (1, 3)]
_TOO_WIDE = 8
"""Times the useful size. Up to that, the noise finds its own level."""
_SUSPECT = 1000
_STEADY = 0.4
"""Of the rewards' spread. A smaller loss may be luck, as when random play happens to drift backwards."""
_OPENING = 8
"""Steps for which two plays can be compared, before they drift apart whatever their actions."""
_NARROWED = (
    "The action bounds are too wide to learn from: they reach {widest:g} from their middle, and random actions much "
    "larger than {scale:g} gain nothing. The policy explores at that size, near 0, and may still go beyond. "
    "To choose for yourself, narrow the env's action_space or set policy.action_scale."
)
_DOUBTFUL = (
    "The action bounds reach {widest:g} from their middle, and the policy explores across them. If good actions are "
    "far smaller, that is too wide to learn from: narrow the env's action_space, or set policy.action_scale."
)


class Finding(NamedTuple):
    scale: float | None = None
    warning: str | None = None


class _Play(NamedTuple):
    reward: float
    spread: float
    opening: Tensor
    """[steps of all envs, the reward and each reading]."""


def find_action_scale(envs: Envs, config: Config, team: Team) -> Finding:
    """Plays half a batch at each size, and nothing unless the bounds are wide. The envs need a reset afterwards."""
    parts = [part for part in Distribution(envs.action_layout).parts if isinstance(part, Gaussian)]
    wide = [pair for part in parts for pair in torch.stack([part.radius, part.centre], dim=1).tolist() if pair[0] > 1]
    widest = max((radius for radius, _ in wide), default=0)
    # Bounds that differ from one action to the next, or that leave out 0, were chosen with care.
    if widest >= _TOO_WIDE and all(abs(centre) <= radius == widest for radius, centre in wide):
        sizes = [*(size for size in _SIZES if size < widest), widest]
        play = cache(partial(_play, envs, config, team))
        needless = _first_harmful(sizes, play) or _first_clipped(sizes, play)
        if needless and (scale := sizes[sizes.index(needless) - 1]) * _TOO_WIDE <= widest:
            return Finding(scale, _NARROWED.format(widest=widest, scale=scale))
    return Finding(warning=_DOUBTFUL.format(widest=widest) if widest >= _SUSPECT else None)


def _first_harmful(sizes: list[float], play: Callable[[float], _Play]) -> float | None:
    """The first size that loses more than the task itself pays, or most of what it can lose."""
    if not (stake := abs(play(0).reward) + play(0).spread):
        return None
    losses = {}
    for size in sizes:
        loss = play(sizes[0]).reward - play(size).reward
        losses[size] = loss * (loss > _STEADY * play(size).spread)
        if losses[size] > stake:  # larger actions may break the simulation
            return size
    worst = max(losses.values())
    return min(size for size in sizes if losses[size] > worst / 2) if worst > stake / 4 else None


def _first_clipped(sizes: list[float], play: Callable[[float], _Play]) -> float | None:
    """The first size that has most of the effect of the largest, on all that the actions affect."""
    gaps = torch.stack([(play(size).opening - play(sizes[-1]).opening).abs().mean(0) for size in sizes])
    left = (gaps / gaps[0])[:, gaps[0] > 0].mean(1)
    return next((size for size, share in zip(sizes, left.tolist(), strict=True) if share < 0.5), None)


def _play(envs: Envs, config: Config, team: Team, size: float) -> _Play:
    """Each size gets the same starts and draws. So does each seed, or the runs of a sweep might differ in a setting."""
    blind = replace(config.policy, action_scale=size or 1, network=None, hidden=[], memory=0)
    with isolated(0, Stream.ENVS, team.rank, threads=config.threads):
        policy = Policy(envs.observation_layout.space, envs.action_layout.space, blind).to(envs.device)
        for weight in policy.network.parameters():
            nn.init.zeros_(weight)
        envs.reset(derive_seeds(envs.count, 0, Stream.ENVS, 0, team.rank))
        steps = max(team.share_of(config.batch_steps) // 2, _OPENING * envs.count)
        rollout = Collector(policy, envs).collect(steps, quiet=0 if size else envs.count)
    readings = [rollout.observations[leaf.name] for leaf in envs.observation_layout.leaves if leaf.kind == "readings"]
    rewards = rollout.signals[..., 0]
    columns = [each[:_OPENING].reshape(_OPENING * envs.count, -1).double() for each in (rewards, *readings)]
    moments = Moments.of(rewards[rollout.valid].cpu()).over(team)
    opening = torch.cat(team.gather(torch.cat(columns, dim=1).cpu()))
    return _Play(float(moments.mean), float(moments.std), opening)
