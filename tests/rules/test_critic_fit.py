import pytest
import torch
from gymnasium.spaces import Box

from tests.support import config, critic_batch, new_critic, states_of
from trpo.optim import get_params
from trpo.rules.critic_fit import CriticFit

PLANE = Box(-9, 9, (2,))


def new_fit(most_sequences=100, **settings):
    torch.manual_seed(0)
    critic = new_critic(PLANE, **settings)
    return CriticFit(critic, critic.network.config, most_sequences)


def values(fit, observations):
    return fit.values(states_of(observations)).ravel()


def test_a_critic_learns_targets_in_any_units():
    fit, observations = new_fit(epochs=40, minibatch=32), torch.randn(256, 2)
    targets = 1000 + 50 * observations[:, 0]
    fit.fit(critic_batch(observations, targets))
    assert (values(fit, observations) - targets).abs().mean() < 2


@pytest.mark.parametrize("most_sequences", [8, 64])
def test_the_fit_is_torchs_adamw(most_sequences):
    ours, theirs = new_fit(most_sequences), new_fit().critic.network
    observations, targets = torch.randn(32, 2), torch.randn(32)
    ours.fit(critic_batch(observations, targets))
    adam = torch.optim.AdamW(theirs.parameters(), theirs.config.lr, weight_decay=theirs.config.weight_decay)
    wanted = (targets - targets.mean()) / targets.std(correction=0)
    for _ in range(theirs.config.epochs):
        adam.zero_grad()
        ((theirs.body(observations)[:, 0] - wanted).square().mean() / 2).backward()
        adam.step()
    torch.testing.assert_close(get_params(ours.critic), get_params(theirs), atol=1e-4, rtol=0)


def test_a_critic_keeps_its_values_of_past_states_while_it_learns_new_ones():
    def drift(protected):
        fit = new_fit(epochs=40, minibatch=32)
        old, new = torch.rand(256, 2) + 0.5, torch.rand(256, 2) - 1.5
        fit.fit(critic_batch(old, 10 * old[:, 0]))
        before = values(fit, old)
        fit.fit(critic_batch(new, 50 - 10 * new[:, 1]), states_of(old[:128]) if protected else None)
        assert (values(fit, new) - (50 - 10 * new[:, 1])).abs().mean() < 2
        return (values(fit, old) - before).abs().mean()

    assert drift(protected=True) < 2 < 5 < drift(protected=False)


def test_a_rare_reward_is_believed_further_each_time_that_it_comes():
    critic, rewards, believed = new_critic(PLANE), torch.linspace(0, 1, 1000).double()[:, None], []
    critic.remember(rewards)
    rewards[500] = 1000
    for _ in range(3):
        believed.append(critic.believe(rewards))
        critic.remember(believed[-1])
    assert [each.max().item() for each in believed] == [11, 121, 1000]
    assert believed[0][:500].equal(rewards[:500])


def test_following_the_drift_moves_every_value_by_the_mean_error():
    observations = torch.linspace(-1, 1, 64)[:, None]
    fit = CriticFit(new_critic(Box(-1, 1, (1,))), config().critic, 64)
    fit.fit(batch := critic_batch(observations, observations[:, 0]))
    before = fit.values(batch.states)
    fit.follow_drift(batch._replace(values=before, targets=before + 100 + observations))
    torch.testing.assert_close(fit.values(batch.states), before + 100)
