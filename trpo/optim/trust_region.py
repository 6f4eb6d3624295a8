"""The trust-region step: a natural step, shortened until measurement confirms it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from torch import Tensor

from trpo.optim.fisher import Product
from trpo.optim.natural import natural_step

Measure = Callable[[Tensor], tuple[float, float]]
"""Given trial parameters, returns how far the loss fell and the KL from the current ones."""

Outcome = Literal["accepted", "no_direction", "kl_too_large", "no_gain", "not_finite"]


class Step(NamedTuple):
    """Where a step ended, and why. Unless it was accepted, `params` is the very tensor passed in."""

    params: Tensor
    outcome: Outcome
    kl: float = 0.0
    gain: float = 0.0
    expected_gain: float = 0.0
    backtracks: int = 0
    cg_residual: float | None = None


def line_search(
    params: Tensor, change: Tensor, measure: Measure, max_kl: float, backtracks: int = 10, shrink: float = 0.8
) -> Step:
    """The first of params + shrink^k change, k = 0..backtracks, with KL <= max_kl and a gain above 0."""
    outcome: Outcome = "no_gain"
    for attempt in range(backtracks + 1):
        trial = params + shrink**attempt * change
        gain, kl = measure(trial)
        if kl <= max_kl and 0 < gain < float("inf"):
            return Step(trial, "accepted", kl, gain, backtracks=attempt)
        outcome = "kl_too_large" if kl > max_kl else "no_gain" if gain <= 0 else "not_finite"
    return Step(params, outcome, backtracks=backtracks)


def trust_region_step(
    params: Tensor,
    gradient: Tensor,
    fisher: Product,
    measure: Measure,
    *,
    max_kl: float,
    cg_iters: int = 10,
    damping: float = 0.0,
    backtracks: int = 10,
    shrink: float = 0.8,
) -> Step:
    """Lower a loss subject to KL(old, new) <= max_kl: `natural_step`, then `line_search`."""
    proposal = natural_step(gradient, fisher, max_kl=max_kl, cg_iters=cg_iters, damping=damping)
    if not proposal.change.any():
        return Step(params, "no_direction")
    step = line_search(params, proposal.change, measure, max_kl, backtracks, shrink)
    expected_gain = proposal.expected_gain * shrink**step.backtracks
    return step._replace(expected_gain=expected_gain, cg_residual=proposal.cg_residual)
