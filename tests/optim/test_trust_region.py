import math

import pytest
import torch
from torch.testing import assert_close

from trpo.optim import line_search, trust_region_step

CURVATURES, GRADIENT = torch.tensor([1.0, 4.0, 9.0]), torch.tensor([1.0, -2.0, 3.0])


def quadratic(trial):
    return float(-GRADIENT @ trial), float(CURVATURES @ trial.square() / 2)


def never_called(trial):
    raise AssertionError("there is no direction to measure")


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_step_is_the_constrained_optimum_at_any_gradient_scale(scale):
    def understated(trial):
        gain, kl = quadratic(trial)
        return gain, 0.99 * kl

    step = trust_region_step(torch.zeros(3), scale * GRADIENT, CURVATURES.mul, understated, max_kl=0.015)
    assert (step.outcome, step.backtracks) == ("accepted", 0)
    assert_close(step.params, -0.1 * GRADIENT / CURVATURES)  # g . F^-1 g = 3, and sqrt(2 x 0.015 / 3) = 0.1
    assert step.expected_gain / scale == pytest.approx(0.3, rel=1e-5)


def test_backtracks_until_the_measured_kl_is_within_the_bound():
    understated = (CURVATURES / 10).mul
    step = trust_region_step(torch.zeros(3), GRADIENT, understated, quadratic, max_kl=0.01, shrink=0.5)
    assert (step.outcome, step.backtracks) == ("accepted", 2)
    assert (step.gain, step.kl) == quadratic(step.params)
    assert step.kl == pytest.approx(0.1 / 16, rel=1e-5)
    assert step.expected_gain == pytest.approx(step.gain, rel=1e-5)


def test_backtracks_until_there_is_a_gain():
    step = line_search(torch.zeros(1), torch.ones(1), lambda x: (0.3 - x.item(), 0.0), 0.01, shrink=0.5)
    assert (step.params.item(), step.backtracks) == (0.25, 2)


@pytest.mark.parametrize(
    ("gain", "kl", "outcome"),
    [
        (1.0, 0.011, "kl_too_large"),
        (0.0, 0.0, "no_gain"),
        (-1.0, 0.0, "no_gain"),
        (math.nan, 0.0, "not_finite"),
        (math.inf, 0.0, "not_finite"),
        (1.0, math.nan, "not_finite"),
    ],
)
def test_when_every_candidate_fails_the_same_tensor_comes_back(gain, kl, outcome):
    params = torch.ones(3)
    step = trust_region_step(params, GRADIENT, CURVATURES.mul, lambda _: (gain, kl), max_kl=0.01)
    assert step.params is params
    assert (params.tolist(), step.outcome, step.kl) == ([1, 1, 1], outcome, 0)


@pytest.mark.parametrize(
    ("gradient", "curvature"), [(0, 1), (math.nan, 1), (math.inf, 1), (1, 0), (1, -1), (1, math.nan)]
)
def test_no_direction(gradient, curvature):
    params, fisher = torch.ones(3), (curvature * CURVATURES).mul
    step = trust_region_step(params, gradient * GRADIENT, fisher, never_called, max_kl=0.01)
    assert step.params is params
    assert step.outcome == "no_direction"
