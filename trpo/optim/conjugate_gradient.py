"""Conjugate gradient: solves A x = b for a symmetric positive definite A, given only v -> A v."""

import math
from collections.abc import Callable
from typing import Generic, Literal, NamedTuple

from trpo.optim.arrays import Array, add_scaled, float_copy, matching, namespace

Reason = Literal["converged", "max_iters", "no_curvature", "not_finite"]


class Solution(NamedTuple, Generic[Array]):
    x: Array
    residual: float
    """|b - A x|, as the recurrence tracks it: true to rounding, and it costs no product."""
    rounds: int
    reason: Reason


def solve_cg(
    f_Ax: Callable[[Array], Array],
    b: Array,
    cg_iters: int = 10,
    callback: Callable[[Array], object] | None = None,
    verbose: bool = False,
    residual_tol: float = 1e-10,
) -> Solution[Array]:
    """From x = 0 and r = p = b, repeat: a = r.r / p.Ap;  x += a p;  r' = r - a Ap;  p = r' + (r'.r' / r.r) p.

    `b` is a numpy or torch vector, and is left untouched. `f_Ax` must not write to its argument.
    After each round, `callback` gets a copy of x and `verbose` prints the residual.
    The result holds the x of the last whole round, and the reason for stopping:

    - converged: r.r < `residual_tol`, or r = 0. The tolerance is absolute: a zero or tiny b gives x = 0.
    - max_iters: `cg_iters` rounds are done.
    - no_curvature: p.Ap is negative, zero or lost in rounding, so A is indefinite or singular. A singular
      A with b in its range converges instead, to the solution of least norm.
    - not_finite: b or a product holds a NaN or an infinity, or r.r, p.Ap or a overflowed.
    """
    if cg_iters < 0 or not residual_tol >= 0:
        raise ValueError(f"cg_iters and residual_tol must be at least 0, got {cg_iters} and {residual_tol}")
    residual = float_copy(b)
    if residual.ndim != 1:
        raise ValueError(f"b must be a vector, got shape {tuple(residual.shape)}")
    xp = namespace(residual)
    limits = xp.finfo(residual.dtype)
    epsilon, largest = float(limits.eps), float(limits.max)
    x, direction = xp.zeros_like(residual), float_copy(residual)
    r_dot_r = p_dot_p = float(residual.dot(residual))
    rounds, top_curvature = 0, 0.0

    def stop(reason: Reason) -> Solution[Array]:
        if verbose:
            print(f"cg stopped after {rounds} rounds: {reason}")
        return Solution(x, math.sqrt(r_dot_r), rounds, reason)

    if not math.isfinite(r_dot_r):
        return stop("not_finite")
    while r_dot_r > 0 and r_dot_r >= residual_tol:
        if rounds >= cg_iters:
            return stop("max_iters")
        product = matching(f_Ax(direction), direction, "f_Ax")
        p_dot_Ap = float(direction.dot(product))
        if not math.isfinite(p_dot_Ap):
            return stop("not_finite")
        # Along a null direction p.Ap is rounding error, and as likely positive as negative.
        top_curvature = max(top_curvature, p_dot_Ap / p_dot_p)
        if p_dot_Ap / p_dot_p <= epsilon * top_curvature:
            return stop("no_curvature")
        step = r_dot_r / p_dot_Ap
        if step > largest:
            return stop("not_finite")

        # In place throughout: for a long vector, the time goes on moving memory.
        add_scaled(residual, -step, product)
        new_r_dot_r = float(residual.dot(residual))
        if not math.isfinite(new_r_dot_r):
            return stop("not_finite")
        add_scaled(x, step, direction)
        carried = new_r_dot_r / r_dot_r
        direction *= carried
        direction += residual
        # The new residual is orthogonal to the old direction, which saves a dot product.
        p_dot_p = new_r_dot_r + carried * carried * p_dot_p
        r_dot_r, rounds = new_r_dot_r, rounds + 1

        if verbose:
            print(f"cg round {rounds}: residual {math.sqrt(r_dot_r):.3e}")
        if callback is not None:
            callback(float_copy(x))
    return stop("converged")


def cg(
    f_Ax: Callable[[Array], Array],
    b: Array,
    cg_iters: int = 10,
    callback: Callable[[Array], object] | None = None,
    verbose: bool = False,
    residual_tol: float = 1e-10,
) -> Array:
    """The x with A x = b. `solve_cg` has the details, and also tells how the solve went."""
    return solve_cg(f_Ax, b, cg_iters, callback, verbose, residual_tol).x
