"""Whether a task needs bold noise to show what it pays for.

Strong, held noise gets a sluggish system moving, and finds a rare reward. A quick one it only throws about, and the
policy then learns to live where it lands: a runner on its back learns to crawl.
"""

import torch
from torch import Tensor

from trpo.envs.spaces import Layout
from trpo.experience.rollout import Rollout
from trpo.models.moments import Moments

_QUICK = 0.12
"""A `response`. That of carts and point masses is under half of this, and that of legged robots above it."""
_ENOUGH_ROWS = 4096


def needs_bold_noise(rollout: Rollout, observations: Layout, actions: Layout) -> bool:
    """True unless most steps change the reward, and the readings respond at once to the continuous actions."""
    goes_on = rollout.valid & ~rollout.first[1:]
    places = goes_on.nonzero()
    steps, envs = places[:: len(places) // _ENOUGH_ROWS | 1].T
    readings = [
        rollout.observations[leaf.name][steps + 1, envs]
        for leaf in observations.leaves
        if leaf.kind == "readings" and leaf.size
    ]
    pushes = [
        samples[steps, envs]
        for leaf, samples in zip(actions.leaves, rollout.samples, strict=True)
        if leaf.kind != "choices"
    ]
    if not (readings and len(steps)):
        return True
    is_dense = (rollout.signals[..., 0].diff(dim=0) != 0)[goes_on[:-1]].double().mean() > 0.5
    return not (is_dense and response(pushes, readings) > _QUICK)


def response(pushes: list[Tensor], readings: list[Tensor]) -> float:
    """The share of a reading's variance that one step's push explains, for the reading that follows it most closely.

    It is the mean over the dimensions of the pushes.
    """
    causes, effects = _standardised(pushes), _standardised(readings)
    return float((causes.T @ effects / len(causes)).square().amax(1).mean())


def _standardised(leaves: list[Tensor]) -> Tensor:
    columns = torch.cat([leaf.reshape(len(leaf), -1).double() for leaf in leaves], dim=1)
    moments = Moments.of(columns)
    return (columns - moments.mean) * moments.inverse_std
