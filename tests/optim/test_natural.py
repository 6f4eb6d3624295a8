import math

import pytest
import torch
from torch.distributions import Categorical
from torch.testing import assert_close

from trpo.optim import fisher_product, kl_metric, natural_step

FISHER = torch.tensor([[4.0, 1.0, 0.0], [1.0, 3.0, 1.0], [0.0, 1.0, 2.0]], dtype=torch.float64)
GRADIENT = torch.tensor([1.0, -2.0, 3.0], dtype=torch.float64)


def test_fixed_step_solves_the_damped_system():
    step = natural_step(GRADIENT, FISHER.mv, lr=0.3, damping=0.5)
    assert_close(step.change, -0.3 * torch.linalg.solve(FISHER + 0.5 * torch.eye(3), GRADIENT))
    assert step.expected_gain == pytest.approx(-GRADIENT @ step.change)


def test_identity_fisher_gives_gradient_descent():
    assert_close(natural_step(GRADIENT, lambda v: v, lr=0.3).change, -0.3 * GRADIENT)


@pytest.mark.parametrize("cg_iters", [1, 2, 10])
def test_kl_sized_step_meets_the_bound_wherever_cg_stops(cg_iters):
    change = natural_step(GRADIENT, FISHER.mv, max_kl=0.02, cg_iters=cg_iters).change
    assert change @ FISHER @ change / 2 == pytest.approx(0.02)
    assert GRADIENT @ change < 0


@pytest.mark.parametrize("size", [{"lr": 0.1}, {"max_kl": 0.01}])
def test_unchanged_by_a_linear_reparametrisation(size):
    torch.manual_seed(0)
    features, params = torch.randn(20, 4, 3).double(), torch.randn(3).double()
    labels = torch.randint(4, (20,))

    def change_found_in(basis):
        def logits(coordinates):
            return (features @ basis @ coordinates).tanh()

        at = torch.linalg.solve(basis, params).requires_grad_()
        (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(logits(at), labels), at)
        fisher = fisher_product(logits, at, kl_metric(lambda logits: Categorical(logits=logits)))
        return basis @ natural_step(gradient, fisher, **size).change

    plain = change_found_in(torch.eye(3).double())
    assert plain.norm() > 0.01
    assert_close(change_found_in(torch.randn(3, 3).double() * torch.tensor([0.3, 1, 3])), plain)


@pytest.mark.parametrize(
    "settings", [{}, {"lr": 1, "max_kl": 1}, {"lr": -1}, {"max_kl": math.nan}, {"lr": 1, "damping": -1}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=["lr", *settings][-1]):
        natural_step(GRADIENT, FISHER.mv, **settings)
