import pytest
import torch
from torch import nn

from trpo.optim import as_function, get_params, set_params


@pytest.fixture
def layer():
    layer = nn.Linear(2, 1)
    layer.load_state_dict({"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([3.0])})
    return layer


def test_get_and_set_copy(layer):
    params = get_params(layer)
    assert params.tolist() == [1, 2, 3]
    params += 1
    assert layer.bias.tolist() == [3]
    set_params(layer, params)
    params += 1
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[2, 3]], [4])


def test_function_uses_the_given_parameters_and_leaves_the_module(layer):
    params = torch.tensor([10.0, 20.0, 30.0], requires_grad=True)
    output = as_function(layer)(params, torch.tensor([1.0, -1.0]))
    output.backward()
    assert (output.item(), params.grad.tolist()) == (20, [1, -1, 1])
    assert (layer.weight.tolist(), layer.weight.grad) == ([[1, 2]], None)


def test_frozen_parameters_are_left_out_but_still_used(layer):
    layer.bias.requires_grad_(False)
    assert get_params(layer).tolist() == [1, 2]
    assert as_function(layer)(torch.zeros(2), torch.ones(2)).item() == 3


def test_tied_parameters_count_once():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = model[0].weight
    assert len(get_params(model)) == 1
    assert as_function(model)(torch.tensor([3.0]), torch.ones(1)).item() == 9
