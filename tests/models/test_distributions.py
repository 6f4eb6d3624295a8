import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch.distributions import Categorical, Normal, kl_divergence

from tests.support import new_policy


@pytest.mark.parametrize(("size", "expected"), [(1, 0.318), (6, 1.909)])
def test_the_kl_is_from_old_to_new_and_summed_over_dimensions(size, expected):
    actor = new_policy(Discrete(1), Box(-1, 1, (size,)), std=1).actor
    old = actor([torch.ones(1, 1)])
    actor.set_std(2)
    assert actor.kl(old, actor([torch.ones(1, 1)])).item() == pytest.approx(expected, abs=5e-4)


def test_gaussians_agree_with_torch():
    actor = new_policy(Discrete(1), Box(-1, 1, (3,))).actor
    old, new, sample = torch.randn(5, 2, 3), torch.randn(5, 2, 3), torch.randn(5, 3)
    theirs, their_new = (Normal(each[:, 0], each[:, 1].exp()) for each in (old, new))
    torch.testing.assert_close(actor.log_prob([old], [sample]), theirs.log_prob(sample).sum(1))
    torch.testing.assert_close(actor.entropy([old]), theirs.entropy().sum(1))
    torch.testing.assert_close(actor.kl([old], [new]), kl_divergence(theirs, their_new).sum(1))


def test_masked_ragged_choices_agree_with_torch_on_the_legal_values():
    part = new_policy(Discrete(1), MultiDiscrete([2, 4])).actor.parts[0]
    logits, mask = torch.randn(2, 1, 6), torch.tensor([[1, 1, 0, 1, 0, 1]]).bool()
    old, new = (part.describe(part.locate(each, mask)) for each in logits)
    theirs, their_new = (Categorical(logits=each[0, [0, 1, 3, 5]].view(2, 2)) for each in logits)
    torch.testing.assert_close(
        part.log_prob(old, torch.tensor([[0, 3]]))[0], theirs.log_prob(torch.tensor([0, 1])).sum()
    )
    torch.testing.assert_close(part.entropy(old)[0], theirs.entropy().sum())
    torch.testing.assert_close(part.kl(old, new)[0], kl_divergence(theirs, their_new).sum())


def test_samples_follow_the_distribution_and_the_mask():
    part = new_policy(Discrete(1), Discrete(4)).actor.parts[0]
    location = part.locate(torch.tensor([[0, 9, math.log(3), math.log(6)]]), torch.tensor([[1, 0, 1, 1]]).bool())
    shares = np.bincount(part.choose(location + part.noise(50_000)).ravel()) / 50_000
    assert shares == pytest.approx([0.1, 0, 0.3, 0.6], abs=0.01)
    assert shares[1] == 0
