import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import linalg

from trpo.optim import cg, solve_cg

N = 8


@pytest.fixture(params=[np.array, lambda values: torch.tensor(np.asarray(values))], ids=["numpy", "torch"])
def array(request):
    return request.param


def system(eigenvalues=None):
    random = np.random.default_rng(0)
    basis = np.linalg.qr(random.normal(size=(N, N))).Q
    eigenvalues = np.linspace(1, 30, N) if eigenvalues is None else eigenvalues
    return basis * eigenvalues @ basis.T, random.normal(size=N)


def cosines(gram):
    lengths = np.sqrt(np.diag(gram))
    return gram / np.outer(lengths, lengths)


def test_directions_are_conjugate_and_residuals_orthogonal(array):
    A, b = system()
    path = [np.zeros(N)]
    cg(array(A).__matmul__, array(b), N, callback=lambda x: path.append(np.asarray(x)), residual_tol=0)
    directions, residuals = np.diff(path, axis=0), b - np.array(path[:-1]) @ A
    assert_allclose(cosines(directions @ A @ directions.T), np.eye(N), atol=1e-9)
    assert_allclose(cosines(residuals @ residuals.T), np.eye(N), atol=1e-9)


def test_ends_in_n_rounds(array):
    A, b = system()
    solution = solve_cg(array(A).__matmul__, array(b), 100, residual_tol=1e-20)
    assert (solution.rounds, solution.reason) == (N, "converged")
    assert type(solution.x) is type(array(b))
    assert_allclose(solution.x, np.linalg.solve(A, b), atol=1e-12)


@pytest.mark.parametrize("unknowns", [20, 100_001])
def test_iterates_match_scipy(array, unknowns):
    random = np.random.default_rng(0)
    diagonal, b = random.uniform(1, 100, unknowns), random.normal(size=unknowns)
    ours, theirs = [], []
    cg(lambda v: array(diagonal) * v, array(b), 6, callback=ours.append)
    operator = linalg.LinearOperator((unknowns, unknowns), lambda v: diagonal * v, dtype=float)
    linalg.cg(operator, b, rtol=0, maxiter=6, callback=lambda x: theirs.append(x.copy()))
    assert_allclose(np.stack(ours), theirs, atol=1e-11)


def test_reports_the_true_residual(array):
    A, b = system()
    solution = solve_cg(array(A).__matmul__, array(b), 3)
    assert (solution.rounds, solution.reason) == (3, "max_iters")
    assert solution.residual == pytest.approx(np.linalg.norm(b - A @ np.asarray(solution.x)))


def test_tolerance_is_on_the_squared_residual():
    A, b = system()
    squared = solve_cg(A.dot, b, 5).residual ** 2
    assert solve_cg(A.dot, b, residual_tol=1.01 * squared).rounds == 5
    assert solve_cg(A.dot, b, residual_tol=0.99 * squared).rounds == 6


@pytest.mark.parametrize("values", [[1, 2, 3], [1.0, 2.0, 3.0]])
def test_b_is_untouched_even_if_the_product_returns_its_argument(array, values):
    b = array(values)
    x = cg(lambda v: v, b)
    assert_allclose(x, values)
    x += 1
    assert_array_equal(b, values)


def test_product_may_reuse_a_buffer_and_callback_may_write():
    A, b = system()
    buffer = np.empty(N)
    x = cg(lambda v: np.matmul(A, v, out=buffer), b, callback=lambda x: x.fill(0))
    assert_allclose(A @ x, b, atol=1e-9)


def test_float32_stays_float32(array):
    A, b = (array(part.astype(np.float32)) for part in system())
    x = cg(A.__matmul__, b, 20)
    assert x.dtype == b.dtype
    assert_allclose(A @ x, b, atol=1e-4)


def test_builds_no_autograd_graph():
    A, b = (torch.tensor(part, requires_grad=True) for part in system())
    assert not cg(A.__matmul__, b).requires_grad


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("diagonal", "b", "x", "rounds", "reason"),
    [
        ([1, 2], [0, 0], [0, 0], 0, "converged"),
        ([0, 0], [1, 1], [0, 0], 0, "no_curvature"),
        ([2, 0], [1, 0], [0.5, 0], 1, "converged"),
        ([1, 0], [1, 1], [2, 2], 1, "no_curvature"),
        ([-1, -2], [1, 1], [0, 0], 0, "no_curvature"),
        ([3, -1], [1, 1], [1, 1], 1, "no_curvature"),
        ([1, math.nan], [1, 1], [0, 0], 0, "not_finite"),
        ([1, math.inf], [1, 1], [0, 0], 0, "not_finite"),
        ([1, 1], [1, math.nan], [0, 0], 0, "not_finite"),
        ([1, 1], [1, math.inf], [0, 0], 0, "not_finite"),
        ([1, 1], [1, 1e200], [0, 0], 0, "not_finite"),
        ([1e-310, 1e-310], [1, 1], [0, 0], 0, "not_finite"),
    ],
)
def test_degenerate_systems(array, diagonal, b, x, rounds, reason):
    solution = solve_cg(array(np.float64(diagonal)).__mul__, array(np.float64(b)), residual_tol=0)
    assert (solution.rounds, solution.reason) == (rounds, reason)
    assert_array_equal(solution.x, x)


def test_singular_system_with_a_solution_gives_the_least_norm_one():
    A, anything = system([0, 0, 0, 1, 2, 3, 4, 5])
    b = A @ anything
    assert_allclose(cg(A.dot, b), np.linalg.lstsq(A, b, rcond=1e-10)[0], atol=1e-9)


def test_curvature_that_is_only_rounding_counts_as_none():
    solution = solve_cg(np.array([1, 1e-20]).__mul__, np.ones(2))
    assert solution.reason == "no_curvature"
    assert_allclose(solution.x, [2, 2])


def test_prints_only_when_verbose(capsys):
    A, b = system()
    cg(A.dot, b, 2)
    assert not capsys.readouterr().out
    solution = solve_cg(A.dot, b, 2, verbose=True)
    _, last_round, ending = capsys.readouterr().out.splitlines()
    assert f"{solution.residual:.3e}" in last_round
    assert "max_iters" in ending


def test_bad_input_is_named(array):
    b = array([1.0, 2.0])
    with pytest.raises(ValueError, match="b must be a vector"):
        cg(lambda v: v, b[:, None])
    with pytest.raises(ValueError, match="f_Ax must return shape"):
        cg(lambda v: v[:, None], b)
    with pytest.raises(ValueError, match="cg_iters"):
        cg(lambda v: v, b, -1)
    with pytest.raises(TypeError, match="real numbers"):
        cg(lambda v: v, b * 1j)
