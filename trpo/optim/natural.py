"""The natural gradient: steepest descent where distance is measured by the KL divergence."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trpo.optim.conjugate_gradient import solve_cg
from trpo.optim.fisher import Product


class NaturalStep(NamedTuple):
    change: Tensor
    """To add to the parameters. Zero when there is no usable direction."""
    expected_gain: float
    """The fall in the loss that its gradient predicts: -g . change."""
    cg_residual: float
    """|g - A s| / |g| where conjugate gradient stopped."""


def natural_step(
    gradient: Tensor,
    fisher: Product,
    *,
    lr: float | None = None,
    max_kl: float | None = None,
    cg_iters: int = 10,
    damping: float = 0.0,
) -> NaturalStep:
    """change = -a s, where A s = g and A = F + damping I.

    Give `lr` for a fixed a, or `max_kl` for a = sqrt(2 max_kl / s^T A s), at which the quadratic
    model of the KL meets the bound. A zero or non-finite gradient, or no positive curvature along
    it, gives a zero change.
    """
    if (lr is None) == (max_kl is None):
        raise ValueError("give exactly one of lr and max_kl")
    for name, value in (("lr", lr), ("max_kl", max_kl), ("damping", damping)):
        if value is not None and not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and at least 0, got {value}")
    no_step = NaturalStep(torch.zeros_like(gradient), 0.0, 1.0)
    norm = float(torch.linalg.vector_norm(gradient, dtype=torch.float64))
    if not 0 < norm < math.inf:
        return no_step
    # CG's tolerance is absolute. A unit right-hand side frees the step from the gradient's scale.
    unit = (gradient.double() / norm).to(gradient.dtype)
    solution = solve_cg(lambda vector: torch.add(fisher(vector), vector, alpha=damping), unit, cg_iters)
    # CG leaves its residual orthogonal to s, so s^T A s = s^T g, which saves a product.
    curvature = float(solution.x @ unit)
    if not 0 < curvature < math.inf:
        return no_step
    size = math.sqrt(2 * max_kl / curvature) if max_kl is not None else (lr or 0.0) * norm
    return NaturalStep(solution.x * -size, size * curvature * norm, solution.residual)
