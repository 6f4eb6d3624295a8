import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.autograd.functional import hessian, jacobian
from torch.testing import assert_close

from trpo.optim import as_function, fisher_product, get_params, kl_metric

ROWS = 5

FAMILIES = {
    "normal": lambda a, b: distributions.Normal(a, b.exp()),
    "categorical": lambda a, b: distributions.Categorical(logits=a * b),
    "bernoulli": lambda a, b: distributions.Bernoulli(logits=a + b),
    "beta": lambda a, b: distributions.Beta(a.exp(), b.exp()),
    "gamma": lambda a, b: distributions.Gamma(a.exp(), b.exp()),
    "poisson": lambda a, b: distributions.Poisson((a - b).exp()),
    "correlated_normal": lambda a, b: distributions.MultivariateNormal(a, b.outer(b) + b.exp().diag()),
}


class OddModule(nn.Module):
    """A layer used twice, a frozen bias, an unused parameter, and an output that ignores the input."""

    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(3, 3), nn.LayerNorm(3)
        self.norm.bias.requires_grad_(False)
        self.unused, self.shared = nn.Parameter(torch.ones(2)), nn.Parameter(torch.rand(3))

    def forward(self, inputs):
        return self.layer(self.norm(self.layer(inputs).sin())), self.shared


@pytest.fixture
def model():
    torch.manual_seed(0)
    module, inputs = OddModule().double(), torch.randn(ROWS, 3, dtype=torch.float64)
    return lambda params: as_function(module)(params, inputs), get_params(module)


def dense_fisher(forward, params, family):
    product = fisher_product(forward, params, kl_metric(family))
    return torch.stack([product(column) for column in torch.eye(len(params), dtype=params.dtype)])


def mean_kl(forward, params, family):
    old = family(*forward(params))
    return lambda new: distributions.kl_divergence(old, family(*forward(new))).sum() / ROWS


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_product_is_the_kl_hessian(model, family):
    assert_close(dense_fisher(*model, family), hessian(mean_kl(*model, family), model[1]), atol=1e-10, rtol=0)


def every_category(distribution):
    samples = distribution.enumerate_support()
    return samples, distribution.log_prob(samples).exp()


def gauss_hermite(distribution):
    """Exact for polynomials up to degree 5, and a normal's squared score has degree 4."""
    nodes, weights = (torch.tensor(part)[:, None, None] for part in np.polynomial.hermite_e.hermegauss(3))
    samples = distribution.mean + nodes * distribution.stddev
    return samples, (weights / weights.sum()).expand_as(samples)


@pytest.mark.parametrize(("name", "quadrature"), [("categorical", every_category), ("normal", gauss_hermite)])
def test_score_has_mean_zero_and_the_fisher_as_its_outer_product(model, name, quadrature):
    (forward, params), family = model, FAMILIES[name]
    samples, weights = quadrature(family(*forward(params)))
    scores = jacobian(lambda params: family(*forward(params)).log_prob(samples), params)
    weighted = weights[..., None] * scores
    assert weighted.sum(dim=0).abs().max() < 1e-12
    outer = weighted.flatten(end_dim=-2).T @ scores.flatten(end_dim=-2) / ROWS
    assert_close(dense_fisher(forward, params, family), outer, atol=1e-10, rtol=0)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_kl_over_its_quadratic_model_tends_to_one(model, family):
    forward, params = model
    product, kl = fisher_product(forward, params, kl_metric(family)), mean_kl(forward, params, family)
    direction = torch.randn_like(params)
    changes = [size * direction for size in (1e-1, 1e-3, 1e-5)]
    far, near, nearest = (abs(kl(params + d) / (d @ product(d) / 2) - 1) for d in changes)
    assert nearest < near < far
    assert nearest < 1e-3


def test_one_output_under_no_grad_with_one_forward_pass():
    calls = []

    def forward(params):
        calls.append(params)
        return 3 * params[None]

    with torch.no_grad():
        fisher = dense_fisher(forward, torch.ones(2), lambda mean: distributions.Normal(mean, 2.0))
    assert_close(fisher, 9 / 4 * torch.eye(2))
    assert len(calls) == 1
