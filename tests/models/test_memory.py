from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import trpo
from tests.support import config, last_update, new_policy, open_envs, same_weights, train
from tests.toys import Counter, Gated, Seek, Spot
from trpo import TrpoError
from trpo.experience.batch import make_batch
from trpo.experience.rollout import Collector
from trpo.experience.trees import as_rows
from trpo.models.critic import Critic
from trpo.optim import as_function, get_params, set_params
from trpo.rules.chunks import Chunking
from trpo.rules.objective import Objective
from trpo.settings.request import load_config


class Cue(gym.Env):
    """Shows one of two cues, then blanks, and pays for naming the cue at the last step."""

    observation_space, action_space = Discrete(4), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers(2), self.np_random.integers(3, 6)
        return self.cue, {}

    def step(self, action):
        self.left -= 1
        return 2 + (self.left == 1), float(not self.left and action == self.cue), not self.left, False, {}


class LSTM(torch.nn.Module):
    def __init__(self, shapes, outputs, memory):
        super().__init__()
        self.cell, self.head = torch.nn.LSTMCell(shapes[0][0], memory // 2), torch.nn.Linear(memory // 2, outputs)

    def forward(self, vector, memory):
        hidden, cell = self.cell(vector, memory.chunk(2, dim=1))
        return self.head(hidden), torch.cat([hidden, cell], dim=1)


def batches(make, steps, mode=None, sequence_steps=5, dtype=torch.float32, **policy_settings):
    """A policy with large random weights, its critic, and two rollouts of three envs in a row with their batches."""
    envs = open_envs(make if mode is None else lambda: SyncVectorEnv([make] * 3, autoreset_mode=mode), 3)
    settings = config(
        sequence_steps=sequence_steps,
        policy={"memory": 4, "hidden": [3], "previous_action": True} | policy_settings,
        gae_lambda=0,
    )
    space = envs.observation_layout.space
    torch.manual_seed(0)
    policy = trpo.Policy(space, envs.action_layout.space, settings.policy).to(dtype)
    critic = Critic(space, settings.critic, 1, 4, policy.action_size).to(dtype)
    set_params(policy, 0.7 * torch.randn_like(get_params(policy)))
    critic.targets.window_rows[0] = critic.targets.variances[0] = 1
    for model in (policy, critic):
        model.network.encoder.normaliser.scale.fill_(1)
    collector, memory, made = Collector(policy, envs), torch.zeros(3, 4, dtype=dtype), []
    for _ in range(2):
        rollout = collector.collect(3 * steps)
        batch, memory = make_batch(rollout, critic, memory, settings, most_rows=7)
        made.append((rollout, batch))
    return policy, critic, made


@pytest.mark.parametrize("chunking", [Chunking(64, 1), Chunking(2, 1)])
@pytest.mark.parametrize("network", [None, LSTM])
def test_the_fisher_product_is_the_dense_hessian_of_the_kl_through_time(network, chunking):
    policy, _, (_, (_, batch)) = batches(
        Gated, 5, AutoresetMode.NEXT_STEP, 4, torch.float64, network=network, final_std=None, hidden=[2]
    )
    states, params, forward = batch.states, get_params(policy), as_function(policy)
    assert states.first[1:].any() and states.memory.any() and not states.valid.all()
    old, _ = forward(params, *states.for_policy())

    def mean_kl(moved):
        return policy.distribution.kl(old, forward(moved, *states.for_policy())[0])[states.valid.flatten()].mean()

    hessian = torch.autograd.functional.hessian(mean_kl, params, vectorize=True)
    product, vectors = Objective(policy, batch, chunking).fisher(), torch.randn(4, len(params)).double()
    torch.testing.assert_close(torch.stack(list(map(product, vectors))), vectors @ hessian, atol=1e-11, rtol=0)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("settings", [{}, {"previous_action": False}, {"network": LSTM}], ids=str)
def test_replay_gives_the_distributions_of_collection(monkeypatch, mode, settings):
    collected, forward = [], trpo.Policy.forward
    monkeypatch.setattr(trpo.Policy, "forward", lambda *given: collected.append(result := forward(*given)) or result)
    policy, _, made = batches(Gated, 11, mode, **settings)
    monkeypatch.undo()
    for rollout, batch in made:
        steps, collected = collected[: len(rollout.valid)], collected[len(rollout.valid) :]
        samples = zip(*rollout.samples, strict=True)
        then = torch.stack(
            [policy.distribution.log_prob(step[0], own) for step, own in zip(steps, samples, strict=True)]
        )
        now = policy.distribution.log_prob(policy(*batch.states.for_policy())[0], as_rows(batch.samples))
        torch.testing.assert_close(now[batch.states.valid.flatten()].sort()[0], then[rollout.valid].sort()[0])


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_every_episode_is_valued_alone_across_batches_and_at_its_last_observation(mode):
    """All episodes show 0, 1, 2, 3 and are cut short, so with nothing leaking they all have the same values."""
    env = partial(Counter, terminated=False, truncated=True)
    _, critic, made = batches(env, 7, mode, previous_action=False)
    with torch.no_grad():
        alone = (
            critic({"observation": torch.arange(4.0)[:, None].double()}, None, torch.zeros(4, 1).bool())[0]
            .ravel()
            .double()
        )
    assert len(alone.unique()) == 4
    for _, batch in made:
        times = batch.states.observations["observation"][batch.states.valid].long().ravel()
        torch.testing.assert_close(batch.values[batch.states.valid].ravel().double(), alone[times], atol=1e-6, rtol=0)
        errors = 1 + config(policy={"memory": 4}).gamma * alone[times + 1] - alone[times]
        torch.testing.assert_close(batch.advantages[batch.states.valid].ravel().double(), errors, atol=1e-6, rtol=0)


def test_a_player_keeps_each_envs_memory_apart_and_log_prob_replays_it():
    policy = new_policy(Box(-9, 9, (2,)), Box(-np.inf, np.inf, (1,)), memory=8, previous_action=True)
    set_params(policy, 0.3 * torch.randn_like(get_params(policy)))
    shown = np.random.default_rng(0).normal(size=(6, 3, 2))
    policy.normalise_by(shown[:, 0])

    def alone(observations):
        player = policy.player()
        return [player.act(observation) for observation in observations]

    together, player = [], policy.player()
    for time, observations in enumerate(shown):
        player.reset([False, time == 4, False])
        together.append(player.act(observations))
    together = np.array(together)
    assert together[:, 0] == pytest.approx(np.array(alone(shown[:, 0])), abs=1e-5)
    assert together[:, 1] == pytest.approx(np.array(alone(shown[:4, 1]) + alone(shown[4:, 1])), abs=1e-5)
    assert together[4, 0] != pytest.approx(alone(shown[4:, 0])[0], abs=1e-2)
    at_the_peak = torch.distributions.Normal(0, 1).log_prob(torch.zeros(6))
    torch.testing.assert_close(policy.log_prob(shown[:, 1], together[:, 1], first=np.arange(6) == 4), at_the_peak)
    with pytest.raises(TrpoError, match=r"policy\.player\(\)"):
        policy.act(shown[0, 0])
    with pytest.raises(TrpoError, match="remembers 3 envs"):
        player.act(shown[0, 0])


QUICK = {"total_steps": 4096, "batch_steps": 256, "num_envs": 32, "critic": {"epochs": 1}, "algo": {"max_kl": 0.1}}


@pytest.mark.parametrize(
    ("settings", "score"), [({"memory": 16}, 1), ({"memory": 32, "network": LSTM}, 1), ({}, 0.5)], ids=str
)
def test_a_cue_is_remembered_only_with_memory(settings, score):
    policy = last_update(Cue, **QUICK, policy=settings).policy
    assert trpo.evaluate(policy, Cue, episodes=200).mean == pytest.approx(score, abs=0.1)


@pytest.mark.parametrize("algo", ["trpo", "npg", "ppo", "nesterov"])
@pytest.mark.parametrize("env", [Gated, Spot])
def test_memory_works_with_masks_images_and_each_rule(env, algo):
    last = last_update(
        env,
        total_steps=64,
        batch_steps=32,
        policy={"memory": 4, "previous_action": True},
        algo=algo,
        critic={"epochs": 1},
    )
    assert last.metrics["update/kl"] > 0
    assert trpo.evaluate(last.policy, env, 2).cut_off == 0


def test_a_run_with_memory_is_saved_and_resumed_on_several_workers():
    run = train(Gated, policy={"memory": 4}, total_steps=128, batch_steps=64, run_dir="run")
    assert same_weights(trpo.load("run"), run.policy)
    assert trpo.train(run_dir="run", total_steps=256, workers=2, progress=False).summary["steps"] == 256


def test_memory_brings_its_own_defaults_but_overrides_no_setting():
    assert config(policy={"memory": 8}).gamma < config().gamma == 0.99
    assert config(policy={"memory": 8}, gamma=0.99).gamma == 0.99
    assert (
        load_config("CartPole", {"policy": {"memory": 8}}).algo.cg_damping
        == load_config("CartPole", {}).algo.cg_damping
    )
    train(Seek, policy={"memory": 2}, gamma=0.99, total_steps=8, batch_steps=8, run_dir="run")
    assert trpo.train(run_dir="run", total_steps=16, progress=False).summary["steps"] == 16


def test_a_network_without_memory_is_refused_with_it():
    with pytest.raises(TrpoError, match=r"With policy\.memory"):
        last_update(Seek, policy={"memory": 4, "network": "tests.toys:Residual"})
