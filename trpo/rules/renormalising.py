"""Bringing the policy's normalisers up to date, within a trust region of their own."""

import math
from collections.abc import Sequence

import torch

from trpo.experience.batch import States
from trpo.experience.trees import join
from trpo.models.policy import Policy

_SHARE_OF_BOUND = 0.25
"""The KL is measured on samples, and a move that gains nothing should not be able to outpull the steps that do."""
_ATTEMPTS = 12
_LONGEST_SHRINK = 0.05
_LATE_GROWTH = 1.03
"""How far an update in a run's second half may raise first-layer weights, to offset a falling scale.

Failures widen a reading's spread. A trained policy that grew numb to that reading would fail still more often.
"""


@torch.no_grad()
def renormalise(
    policy: Policy, samples: Sequence[States], max_kl: float, min_std: float = 0.0, progress: float = 0.0
) -> float:
    """Move as far towards the moments seen as keeps the mean KL on each sample within the bound. Returns the KL.

    This is a line search on the move itself, so it serves any network. What is left of the way is for later updates.
    """
    allowed, share = _SHARE_OF_BOUND * max_kl, 1.0
    start = {name: tensor.clone() for name, tensor in policy.network.state_dict().items()}
    states, sizes = join(samples), [sample.sequences for sample in samples]
    inputs, observations = states.for_policy(), samples[0].real_observations()
    before, _ = policy(*inputs)
    for _ in range(_ATTEMPTS):
        policy.network.adapt(observations, share, min_std, _LATE_GROWTH if progress > 0.5 else 1.0)
        by_step = policy.distribution.kl(before, policy(*inputs)[0]).view_as(states.valid) * states.valid
        totals = (float(part.sum().nan_to_num(math.inf)) for part in by_step.split(sizes, dim=1))
        kl = max(total / sample.rows for total, sample in zip(totals, samples, strict=True))
        if kl <= allowed:
            return kl
        policy.network.load_state_dict(start)
        share *= max(0.8 * (allowed / kl) ** 0.5, _LONGEST_SHRINK)  # a KL grows with the square of a short move
    return 0.0
