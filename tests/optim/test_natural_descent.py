import pytest
import torch
from torch import nn
from torch.distributions import Bernoulli, Normal, kl_divergence
from torch.testing import assert_close

from trpo.optim import get_params, minibatches, natural_gradient, stochastic_natural_gradient


def unit_normal(mean):
    return Normal(mean, 1.0)


@pytest.fixture
def regression():
    torch.manual_seed(0)
    inputs = torch.randn(200, 3).double() * torch.tensor([0.1, 1, 10])
    targets = inputs.sum(dim=1, keepdim=True) + 0.1 * torch.randn(200, 1)
    return nn.Linear(3, 1, bias=False).double(), inputs, targets


def least_squares(inputs, targets):
    return torch.linalg.lstsq(inputs, targets).solution.T


def test_one_unit_step_fits_a_linear_gaussian_model(regression):
    model, *data = regression
    with torch.no_grad():
        result = natural_gradient(model, unit_normal, *data, lr=1.0, tol=1e-6)
    assert (result.steps, result.reason) == (1, "converged")
    assert_close(model.weight, least_squares(*data))


def test_gradient_and_fisher_both_come_from_the_batch(regression):
    model, *data = regression
    batches, path = list(minibatches(*data, size=50)), []
    stochastic_natural_gradient(model, unit_normal, batches, lr=1.0, callback=path.append)
    assert_close(torch.stack(path), torch.cat([least_squares(*batch) for batch in batches]))


def test_minibatches_reach_the_fit_however_the_inputs_are_scaled(regression):
    model, *data = regression
    stochastic_natural_gradient(model, unit_normal, minibatches(*data, size=50, epochs=20), lr=0.1)
    assert_close(model.weight, least_squares(*data), atol=0.03, rtol=0)


def test_kl_sized_step_moves_the_distribution_that_far(regression):
    model, inputs, targets = regression
    before = Bernoulli(logits=model(inputs))
    labels = (targets > 0).double()
    natural_gradient(model, lambda logits: Bernoulli(logits=logits), inputs, labels, max_kl=1e-5, steps=1)
    after = Bernoulli(logits=model(inputs))
    assert kl_divergence(before, after).mean().item() == pytest.approx(1e-5, rel=0.02)


class MeanAndSpread(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.log_std = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))

    def forward(self, inputs):
        return self.mean.expand(len(inputs)), self.log_std.exp()


def test_own_loss_on_a_model_with_two_outputs():
    def loss(distribution):
        return kl_divergence(distribution, Normal(3.0, 2.0)).mean()

    model = MeanAndSpread()
    result = natural_gradient(model, Normal, torch.zeros(4), loss=loss, lr=0.5, tol=1e-5)
    assert result.reason == "converged"
    assert_close(torch.stack([model.mean, model.log_std.exp()]), torch.tensor([[3.0], [2]]), atol=1e-4, rtol=0)


def test_targets_that_would_broadcast_are_refused_and_the_model_is_kept(regression):
    model, inputs, targets = regression
    before = get_params(model)
    with pytest.raises(ValueError, match="targets have shape"):
        stochastic_natural_gradient(model, unit_normal, [(inputs, targets), (inputs, targets[:, 0])], lr=1.0)
    assert torch.equal(get_params(model), before)
