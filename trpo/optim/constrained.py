"""The trust-region step under linear limits (CPO; Achiam et al., 2017). With no limits it is the natural step.

    minimise g.x   subject to   c_i + b_i.x <= 0   and   x.Ax / 2 <= max_kl,   where A = F + damping I.

The answer lies in the span of A^-1 g and the A^-1 b_i. In coordinates of that span in which A is the identity,
the trust region is a ball, and a few numbers are left to solve for.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trpo.optim.fisher import Product
from trpo.optim.natural import natural_step

_HALVINGS = 32
_FAR = 1e5
"""A point this many radii along the gradient stands for one at infinity."""
_ROUNDING, _SLACK = 1e-15, 1e-8


class ConstrainedStep(NamedTuple):
    change: Tensor
    """To add to the parameters."""
    expected_gain: float
    """-g . change, which may be negative when a limit is broken."""
    cg_residual: float
    recovers: bool = False
    """Whether no step in the trust region meets all limits, so that this one only gets nearer to them."""


def constrained_step(
    gradient: Tensor,
    fisher: Product,
    cost_gradients: Tensor,
    excess: Sequence[float] | Tensor,
    *,
    max_kl: float,
    cg_iters: int = 10,
    damping: float = 0.0,
) -> ConstrainedStep:
    """`cost_gradients` are the b_i, as rows, and `excess` the c_i: by how much each cost is over its limit now.

    If the limits cannot all be met, the step removes the largest share that it can of every excess at once, and
    breaks no limit that holds. A cost that no step changes is left out. No cost's units matter.
    """
    over = torch.as_tensor(excess, dtype=torch.float64).numpy(force=True)
    if over.ndim != 1 or cost_gradients.shape != (len(over), len(gradient)):
        raise ValueError(f"cost_gradients must be [costs, parameters] and excess [costs], got {cost_gradients.shape}")
    if not (over < np.inf).all():
        raise ValueError(f"excess must be finite, or minus infinity for no limit, got {over}")
    free = natural_step(gradient, fisher, max_kl=max_kl, cg_iters=cg_iters, damping=damping)
    if not max_kl or (over + (cost_gradients @ free.change).numpy(force=True) <= 0).all():
        return ConstrainedStep(*free)

    slopes = torch.cat([gradient[None], cost_gradients]).double()
    slopes = torch.where(slopes.isfinite().all(1, keepdim=True), slopes, 0)
    others = [natural_step(b, fisher, max_kl=max_kl, cg_iters=cg_iters, damping=damping) for b in cost_gradients]
    spanning = torch.stack([step.change for step in (free, *others)])
    # Measured and not inferred from the solves, so that the bound and the limits hold however early those stop.
    curved = torch.stack([torch.add(fisher(row), row, alpha=damping) for row in spanning])
    sizes, axes = np.linalg.eigh((spanning.double() @ curved.double().T).numpy(force=True) / (2 * max_kl))
    is_real = sizes > 100 * torch.finfo(gradient.dtype).eps
    basis = slopes.new_tensor((axes[:, is_real] / np.sqrt(sizes[is_real])).T) @ spanning.double()

    projected = (slopes @ basis.T).numpy(force=True)
    point, recovers = _in_the_ball(projected[0], projected[1:], over)
    change = basis.new_tensor(point) @ basis
    return ConstrainedStep(change.to(gradient), -float(slopes[0] @ change), free.cg_residual, recovers)


def _in_the_ball(slope: np.ndarray, normals: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, bool]:
    """The y with the least slope.y, where |y| <= 1 and excess + normals y <= 0; and whether there was none."""
    lengths = np.linalg.norm(normals, axis=1)
    matters = (lengths > 0) & (excess > -lengths)
    is_hopeless = bool((excess[lengths == 0] > 0).any())
    normals, excess = normals[matters] / lengths[matters, None], excess[matters] / lengths[matters]
    origin, downhill = np.zeros_like(slope), -slope / (np.linalg.norm(slope) or 1)
    if _nearest(origin, normals, excess) is None:
        # The worst excess is the unit, so that the search is as fine for one that is far out of reach.
        removable = excess / max(excess.max(), 1)
        return _last(lambda share: _nearest(origin, normals, np.where(excess > 0, share * removable, excess))), True
    # The allowed point nearest to t x downhill is the best of its length, and that length grows with t.
    return _last(lambda share: _nearest(_FAR ** (2 * share - 1) * bool(share) * downhill, normals, excess)), is_hopeless


def _last(point_at: Callable[[float], np.ndarray | None]) -> np.ndarray:
    """By bisection, the point at the largest share from 0 to 1 that has one. There is one at 0."""
    low, high, best = 0.0, 1.0, point_at(0.0)
    for _ in range(_HALVINGS):
        if (point := point_at(middle := (low + high) / 2)) is None:
            high = middle
        else:
            low, best = middle, point
    assert best is not None
    return best


def _nearest(point: np.ndarray, normals: np.ndarray, excess: np.ndarray) -> np.ndarray | None:
    """The y nearest to `point` with excess + normals y <= 0, if there is one and it lies in the unit ball.

    The shortest move that meets inequalities follows from a non-negative least-squares fit (Lawson and Hanson, 1974).
    """
    over = excess + normals @ point
    if (worst := over.max(initial=0)) > 0:
        system, wanted = np.vstack([-normals.T, over / worst]), np.eye(len(point) + 1)[-1]
        residual = system @ _non_negative_fit(system, wanted) - wanted
        if residual[-1] > -_ROUNDING:
            return None
        point = point - worst * residual[:-1] / residual[-1]
    # Limits that contradict each other leave a residual of mere rounding, from which any point may come.
    return point if point @ point <= 1 and (excess + normals @ point <= _SLACK).all() else None


def _non_negative_fit(system: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The u >= 0 with the least |system u - wanted|."""
    weights = np.zeros(system.shape[1])
    for _ in range(3 * len(weights)):
        free = weights > 0
        pull = np.where(free, 0, system.T @ (wanted - system @ weights))
        if pull.max() <= _ROUNDING:
            break
        free[pull.argmax()] = True
        while True:
            trial = np.zeros_like(weights)
            trial[free] = np.linalg.lstsq(system[:, free], wanted, rcond=None)[0]
            if not len(negative := np.flatnonzero(trial < 0)):
                break
            # Go towards the trial until the first weight reaches 0, and fix it there.
            shares = weights[negative] / (weights - trial)[negative]
            weights = weights + shares.min() * (trial - weights)
            free[negative[shares.argmin()]] = False
        weights = trial
    return weights
