"""Odd readings and rewards, through the public calls."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import trpo
from tests.support import SMALL, last_update, states_of
from tests.toys import Bandit, Counter, Residual, Seek, Spot
from trpo.rules.renormalising import renormalise

LONG = {"total_steps": 4096, "batch_steps": 256, "critic": {"epochs": 4, "minibatch": 64}}
NETWORKS = pytest.mark.parametrize("network", [None, Residual], ids=["built-in", "own"])


class Odd(gym.Wrapper):
    """`change(time, observation, reward)` edits each step. All copies share one clock."""

    def __init__(self, change, clock):
        super().__init__(Seek())
        self.change, self.clock, self.extra = change, clock, 0.1

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return np.array([observation[0], self.extra]), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        (position, self.extra), reward = self.change(next(self.clock), observation, reward)
        return np.array([position, self.extra]), reward, *rest


def level(at):
    return lambda time, seen, reward: (seen + np.array([0, time >= at]), reward)


def spike(at):
    return lambda time, seen, reward: ([65535, 0.1] if time == at else seen, reward)


def fine(at):
    return lambda time, seen, reward: (seen, -1e6 if time == at else reward)


ODDITIES = {
    "a constant changes midway": level(2000),
    "a constant changes in the last steps of a batch": level(3880),
    "an outlier in the first batch": spike(100),
    "an outlier near the end": spike(4000),
    "a freak reward in the first batch": fine(100),
    "a freak reward later": fine(2000),
    "a spread that is huge at first": lambda time, seen, reward: (seen * [1e4 if time < 250 else 1, 1], reward),
    "a log-normal reading": lambda time, seen, reward: ([seen[0], np.random.lognormal(0, 3)], reward),
}


@NETWORKS
@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_oddity_costs_no_score_and_the_normaliser_stays_within_the_bound(oddity, network):
    env = partial(Odd, ODDITIES[oddity], itertools.count())
    settings = SMALL | LONG | ({"total_steps": 6144} if "huge" in oddity else {})  # until then, it is another task
    updates = list(trpo.iterate(env, **settings, policy={"network": network}))
    assert all(each.metrics["update/normaliser_kl"] <= each.metrics["update/max_kl"] for each in updates)
    assert trpo.evaluate(updates[-1].policy, env).mean > -1  # standing still scores -5, and the plain task -0.5


class Noting(gym.Wrapper):
    def __init__(self, env, seen):
        super().__init__(env)
        self.seen = seen

    def step(self, action):
        self.seen.append(self.last)
        self.last, *rest = self.env.step(action)
        return self.last, *rest

    def reset(self, **options):
        self.last, info = self.env.reset(**options)
        return self.last, info


@NETWORKS
def test_an_update_moves_the_policy_about_as_far_as_its_bounds_on_the_states_that_come_next(network):
    """The KL is worked out here from the policies' own densities, on what the envs go on to show."""
    seen, clock, moves, grid = [], itertools.count(), [], np.linspace(-6, 6, 241, dtype=np.float32)
    settings = {"network": network, "std": 0.5, "final_std": 0.5}
    earlier = []
    for update in trpo.iterate(lambda: Noting(Odd(level(1310), clock), seen), **SMALL | LONG, policy=settings):
        if len(earlier) >= 2:
            observations = np.repeat(seen[-256::4], len(grid), axis=0)
            actions = np.tile(grid, 64)[:, None]
            old, new = (each.policy.log_prob(observations, actions).detach().view(64, -1) for each in earlier[-2:])
            moves.append(float((old.exp() * (old - new)).sum(1).mean() * 0.05) / earlier[-1].metrics["update/max_kl"])
        earlier.append(update)
    assert 0.3 < max(moves) < 3  # on its own batch, two moves the same way would add up to 2.25


@pytest.mark.parametrize(("hidden", "memory"), [([8], 0), ([], 0), ([8], 4)])
def test_built_in_networks_make_up_for_a_moved_mean_and_a_risen_scale(hidden, memory):
    policy = last_update(Seek, policy={"hidden": hidden, "memory": memory}).policy
    observations = torch.tensor([[-0.5, 0.1], [0.2, 0.1], [0.9, 0.1]], dtype=torch.float64)
    before, normaliser = policy.player().act(observations), policy.network.encoder.normaliser
    scale = normaliser.scale[0].item()
    normaliser.means += 0.3
    normaliser.variances /= 4
    policy.network.adapt({"observation": observations, "previous action": torch.zeros(3, 1)})
    assert normaliser.scale[0].item() > 1.5 * scale
    assert policy.player().act(observations) == pytest.approx(before, abs=1e-6)


@pytest.mark.parametrize(("progress", "widening", "is_kept"), [(0.9, 1.02, True), (0.1, 1.02, False), (0.9, 2, False)])
def test_late_in_a_run_they_make_up_for_a_slowly_widening_spread_too(progress, widening, is_kept):
    policy = last_update(Seek).policy
    observations = torch.tensor([[-0.2, 0.1], [0.05, 0.1], [0.2, 0.1]], dtype=torch.float64)
    normaliser = policy.network.encoder.normaliser
    policy.network.adapt({"observation": observations})
    before, scale = policy.act(observations), normaliser.scale[0].item()
    normaliser.variances *= widening**2
    renormalise(policy, [states_of(observations)], max_kl=1e9, progress=progress)
    assert normaliser.scale[0].item() == pytest.approx(scale / widening, rel=5e-3)
    assert np.allclose(policy.act(observations), before, atol=1e-6, rtol=0) == is_kept


@NETWORKS
def test_init_from_on_a_changed_env_keeps_the_score(network):
    settings = {"policy": {"network": network}}
    trained = last_update(Seek, **LONG | settings).policy
    env = partial(Odd, level(0), itertools.count())
    for update in trpo.iterate(env, **SMALL | settings, init_from=trained, algo={"max_kl": 0.01}):
        assert trpo.evaluate(update.policy, env).mean > -1


def test_a_reward_that_is_rare_and_large_on_purpose_is_learned():
    def pay(observation, action):
        return 2000.0 * (np.random.random() < 0.01) if action else 1.0

    last = last_update(partial(Bandit, Discrete(1), Discrete(2), pay), total_steps=8192, batch_steps=512)
    assert last.policy.act(0) == 1


def test_a_critic_follows_rewards_that_grow_a_hundredfold():
    env = partial(Counter, pay=lambda episode: 1.0 if episode < 40 else 100.0)
    last = last_update(env, total_steps=2048, critic={"minibatch": 32})
    assert last.metrics["critic/explained_variance"] > 0.99


def test_a_critic_that_knows_nothing_explains_nothing():
    assert last_update(Seek, total_steps=128).metrics["critic/explained_variance"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("space", "convert"),
    [
        (Box(0, 255, (16, 16, 3), np.uint8), lambda image: image // 128),
        (Box(-1, 1, (16, 16, 3)), lambda image: image.astype(np.float32) * np.float32([1e-5, 1e-6, 1e-7])),
    ],
    ids=["cell codes", "small numbers"],
)
def test_a_grid_is_scaled_by_what_is_seen_and_not_by_its_bounds(space, convert):
    def make():
        return gym.wrappers.TransformObservation(Spot(), convert, space)

    policy = last_update(make, total_steps=2048, batch_steps=256, critic={"epochs": 1}, algo={"max_kl": 0.1}).policy
    assert trpo.evaluate(policy, make, episodes=100).mean > 0.9
