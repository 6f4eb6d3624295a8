import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from trpo import optim

METHODS = [optim.gradient_descent, optim.momentum, optim.nesterov]


def bumpy_gradient(x):
    return x**3 + 2 * x - x.flip(0).sin()


def torch_sgd_path(start, steps, **settings):
    x = start.clone()
    sgd, path = torch.optim.SGD([x], **settings), []
    for _ in range(steps):
        x.grad = bumpy_gradient(x)
        sgd.step()
        path.append(x.clone())
    return torch.stack(path)


@pytest.fixture
def start():
    return torch.tensor([1.0, -2.0, 0.5], dtype=torch.float64)


@pytest.mark.parametrize(("method", "momentum"), [(optim.gradient_descent, 0.0), (optim.momentum, 0.7)])
def test_matches_torch_sgd(start, method, momentum):
    path = []
    method(bumpy_gradient, start, 0.05, steps=20, callback=path.append)
    assert_allclose(torch.stack(path), torch_sgd_path(start, 20, lr=0.05, momentum=momentum), atol=1e-12)


def test_nesterov_looks_ahead_to_the_iterates_of_torch_sgd(start):
    points = []

    def gradient(x):
        points.append(x)
        return bumpy_gradient(x)

    optim.nesterov(gradient, start, 0.05, 0.9, steps=21)
    expected = torch_sgd_path(start, 20, lr=0.05, momentum=0.9, nesterov=True)
    assert_allclose(torch.stack(points[1:]), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [(optim.plain_step, (0.8, 1.0)), (optim.momentum_step, (0.3, 0.7)), (optim.nesterov_step, (0.76, 2.4))],
)
def test_rules_on_a_worked_step_and_without_writing(rule, expected):
    x, velocity = np.ones(1), np.ones(1)
    assert_allclose(np.concatenate(rule(lambda x: 2 * x, x, velocity, 0.1, 0.5)), expected)
    assert x == velocity == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_stops_where_the_gradient_is_small(method, array):
    start, scales, path = array([[3, 4]]), array([[1.0, 5.0]]), []
    result = method(lambda x: scales * (x - 1), start, 0.1, tol=1e-3, callback=path.append)
    assert (result.reason, result.steps) == ("converged", len(path))
    assert type(result.x) is type(start)
    assert result.gradient_norm == pytest.approx(np.linalg.norm(scales * (result.x - 1)))
    assert 1e-5 < result.gradient_norm < 1e-3
    assert_array_equal(start, [[3, 4]])


@pytest.mark.parametrize("method", METHODS)
def test_minibatches_reach_the_least_squares_fit(method):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(200, 3))
    targets = inputs @ [1, -2, 3] + 0.1 * random.normal(size=200)
    batches = optim.minibatches(inputs, targets, size=20, epochs=30)
    result = method(lambda w, x, y: x.T @ (x @ w - y) / len(x), np.zeros(3), 0.03, batches=batches)
    assert (result.reason, result.steps) == ("out_of_data", 300)
    assert_allclose(result.x, np.linalg.lstsq(inputs, targets)[0], atol=0.01)


def test_takes_no_more_batches_than_steps():
    batches = iter(np.arange(5.0))
    result = optim.gradient_descent(lambda x, target: x - target, 0.0, 1.0, batches=batches, steps=3)
    assert (result.x, result.reason, next(batches)) == (2, "max_steps", 3)


@pytest.mark.parametrize("method", METHODS)
def test_divergence_ends_on_a_finite_point(method):
    result = method(lambda x: x, torch.ones(2), 100.0)
    assert result.reason == "not_finite"
    assert result.x.isfinite().all()


@pytest.mark.parametrize("bad", [{"lr": 0}, {"lr": np.nan}, {"momentum": 1}, {"steps": -1}, {"tol": -1}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        optim.momentum(lambda x: x, np.ones(2), **{"lr": 0.1, **bad})


def test_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(ValueError, match="gradient must return shape"):
        optim.gradient_descent(np.sum, np.ones(2), 0.1)
