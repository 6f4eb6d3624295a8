import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from trpo.optim import constrained_step, natural_step

SIZE, MAX_KL = 7, 0.02


def problem(seed, costs, kind):
    random = np.random.default_rng(seed)
    root = random.normal(size=(SIZE, SIZE))
    matrix, gradient = root @ root.T / SIZE + 0.2 * np.eye(SIZE), random.normal(size=SIZE)
    slopes = random.normal(size=(costs, SIZE)) - 0.7 * gradient
    if kind == "parallel":
        slopes[-1] = random.choice([-2, 3]) * slopes[0]
    if kind == "against the gain":
        slopes[0] = -2 * gradient
    reach = np.sqrt(2 * MAX_KL * np.einsum("ij,ji->i", slopes, np.linalg.solve(matrix, slopes.T)))
    excess = reach * random.uniform(*((0.2, 2) if kind == "far" else (-0.8, 0.5)), costs)
    return matrix, gradient, slopes, excess


def ours(matrix, gradient, slopes, excess, dtype=torch.float64, **options):
    matrix, gradient, slopes = (torch.tensor(each, dtype=dtype) for each in (matrix, gradient, slopes))
    options = {"cg_iters": 50} | options
    step = constrained_step(gradient, matrix.mv, slopes, excess, max_kl=MAX_KL, **options)
    return step.change.double().numpy(), step


def slsqp(loss, limits, matrix, extra=0):
    within = {"type": "ineq", "fun": lambda z: 1 - z[:SIZE] @ matrix @ z[:SIZE] / (2 * MAX_KL)}
    constraints, options = [within, {"type": "ineq", "fun": limits}], {"ftol": 1e-13, "maxiter": 500}
    return minimize(loss, np.zeros(SIZE + extra), method="SLSQP", constraints=constraints, options=options).x


@pytest.mark.parametrize("kind", ["near", "far", "parallel", "against the gain"])
@pytest.mark.parametrize("costs", [1, 2, 3, 4])
def test_the_step_is_a_general_solvers(costs, kind):
    for seed in range(6):
        check_against_slsqp(*problem(seed, costs, kind))


def check_against_slsqp(matrix, gradient, slopes, excess):
    change, step = ours(matrix, gradient, slopes, excess)
    assert change @ matrix @ change / 2 <= MAX_KL * (1 + 1e-6)
    assert step.expected_gain == pytest.approx(-gradient @ change)

    def room(x, share):
        return -(np.where(excess > 0, share * excess, excess) + slopes @ x)

    share = slsqp(lambda z: -z[-1], lambda z: [*room(z[:-1], z[-1]), 2 - z[-1]], matrix, extra=1)[-1]
    assert step.recovers == (share < 1)
    assert room(change, min(share, 1)).min() > -1e-5
    if not step.recovers:
        best = slsqp(lambda x: gradient @ x, lambda x: room(x, 1), matrix)
        assert gradient @ change == pytest.approx(gradient @ best, abs=1e-5)
        if best @ matrix @ best / 2 > MAX_KL * 0.999 and np.linalg.matrix_rank([gradient, *slopes]) > len(slopes):
            np.testing.assert_allclose(change, best, atol=1e-4)


def test_one_limit_out_of_reach_gives_the_steepest_way_down():
    matrix, gradient, slopes, _ = problem(0, 1, "near")
    down = -np.linalg.solve(matrix, slopes[0])
    for excess in (10, 1e12):
        change, step = ours(matrix, gradient, slopes, [excess])
        assert step.recovers
        np.testing.assert_allclose(change, down * np.sqrt(2 * MAX_KL / -(slopes[0] @ down)), atol=1e-5)


@pytest.mark.parametrize("costs", [0, 2])
def test_limits_that_do_not_bind_leave_the_natural_step_as_it_is(costs):
    matrix, gradient, slopes, _ = problem(0, 2, "near")
    plain = natural_step(torch.tensor(gradient), torch.tensor(matrix).mv, max_kl=MAX_KL, cg_iters=3, damping=0.1)
    assert ours(matrix, gradient, slopes[:costs], [-99] * costs, cg_iters=3, damping=0.1)[1].change.equal(plain.change)


@pytest.mark.parametrize("seed", range(5))
def test_units_do_not_matter_and_an_early_stop_keeps_the_bounds(seed):
    matrix, gradient, slopes, excess = problem(seed, 2, "near")
    units, options = np.array([1e-12, 1e9]), {"dtype": torch.float32, "cg_iters": 2}
    change, step = ours(matrix, gradient, slopes, excess, **options)
    scaled = ours(matrix, 1e-8 * gradient, slopes * units[:, None], excess * units, **options)[0]
    np.testing.assert_allclose(scaled, change, atol=1e-4)
    assert change @ matrix @ change / 2 <= MAX_KL * 1.0001
    assert step.recovers or (excess + slopes @ change).max() < 1e-5


def test_gradients_of_zero():
    matrix, gradient, slopes, _ = problem(0, 1, "near")
    change, step = ours(matrix, 0 * gradient, slopes, [0.01])
    assert (slopes @ change, step.recovers) == (pytest.approx(-0.01), False)
    change, step = ours(matrix, gradient, 0 * slopes, [0.01])
    np.testing.assert_allclose(change, ours(matrix, gradient, slopes, [-99])[0], atol=1e-8)
    assert step.recovers
    assert not ours(matrix, 0 * gradient, 0 * slopes, [0.01])[0].any()


@pytest.mark.parametrize(("excess", "message"), [([1, 2], "must be .costs, parameters"), ([np.nan], "finite")])
def test_bad_arguments_are_refused(excess, message):
    with pytest.raises(ValueError, match=message):
        ours(*problem(0, 1, "near")[:3], excess)
