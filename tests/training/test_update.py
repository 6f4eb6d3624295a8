import random
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import trpo
from tests.support import SMALL, config, last_update, same_weights
from tests.toys import Bandit, Counter, Gated, Residual, Seek, Spot
from trpo import TrpoError
from trpo.optim import get_params
from trpo.rules.objective import Objective
from trpo.training import schedules

pytestmark = pytest.mark.filterwarnings("ignore:The reward never varies", "ignore:The last . policy steps")


@pytest.mark.parametrize("seed", range(5))
def test_the_cartpole_preset_solves_it(seed):
    *_, last = trpo.iterate("CartPole", seed=seed)
    assert last.metrics["step"] <= 30_000
    assert trpo.evaluate(last.policy, "CartPole-v1").mean >= 475


@pytest.mark.parametrize("algo", ["npg", "sgd", "momentum", "nesterov"])
def test_each_method_learns_cartpole_and_logs_its_kl(algo):
    updates = list(trpo.iterate("CartPole", algo=algo))
    assert all(update.metrics["update/kl"] > 0 for update in updates)
    assert trpo.evaluate(updates[-1].policy, "CartPole-v1").mean >= 150


@pytest.mark.skipif("Taxi-v4" not in gym.registry, reason="needs a newer gymnasium")
@pytest.mark.parametrize("channels_first", [False, True])
def test_an_image_task_is_learned(channels_first):
    env = partial(Spot, channels_first)
    policy = last_update(env, total_steps=2048, batch_steps=256, critic={"epochs": 1}, algo={"max_kl": 0.1}).policy
    assert trpo.evaluate(policy, env, episodes=100).mean > 0.9


def test_a_mixed_masked_action_is_learned():
    policy = last_update(Gated, total_steps=4096, algo={"max_kl": 0.1}).policy
    choice, amount = policy.act({"time": 0, "noise": [0, 0]}, mask=([1, 1, 0, 0], None))
    assert (choice, amount[0]) == (2, pytest.approx(2, abs=0.2))
    assert policy.masked


def test_users_own_networks_learn():
    own = {"network": Residual, "kwargs": {"width": 32}}
    policy = last_update(Seek, total_steps=4096, policy=own, critic=own).policy
    assert policy.network.body.first.out_features == 32
    assert trpo.evaluate(policy, Seek).mean > -1


@pytest.mark.parametrize(
    "units", [{"reward_unit": 1e-12}, {"reward_unit": 1e12}, {"unit": 1e-12}, {"offset": 1e9}], ids=str
)
def test_the_units_of_rewards_and_readings_do_not_matter(units):
    plain, other = (last_update(partial(Seek, **each), total_steps=3072).policy for each in ({}, units))
    expected = trpo.evaluate(plain, Seek).mean
    assert expected > -1
    assert trpo.evaluate(other, partial(Seek, **units)).mean / units.get("reward_unit", 1) == pytest.approx(
        expected, abs=0.1
    )


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize(("total", "batch", "count"), [(1, 8, 3), (65, 32, 5), (96, 32, 4), (100, 7, 7)])
def test_reported_numbers_are_the_envs_own(mode, total, batch, count):
    made = []

    def make():
        made.append(Counter(length=3))
        return made[-1]

    task = make if mode is None else lambda: SyncVectorEnv([make] * count, autoreset_mode=mode)
    settings = {"total_steps": total, "batch_steps": batch, "num_envs": count, "env": {"info_keys": ["time"]}}
    lines = [update.metrics for update in trpo.iterate(task, **settings)]
    assert total <= lines[-1]["step"] < total + batch
    assert lines[-1]["step"] == sum(env.steps_taken for env in made)
    assert sum(line["episode/count"] for line in lines) == sum(env.steps_taken // 3 for env in made)
    assert all(line["episode/return"] == line["episode/length"] == 3 for line in lines if line["episode/count"])
    times = sum(
        line["info/time"] * steps for line, steps in zip(lines, np.diff([0] + [x["step"] for x in lines]), strict=True)
    )
    assert times == pytest.approx(sum(1 + step % 3 for env in made for step in range(env.steps_taken)))


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_success_is_logged(mode):
    task = Counter if mode is None else lambda: SyncVectorEnv([Counter] * 4, autoreset_mode=mode)
    assert last_update(task, total_steps=48, batch_steps=48).metrics["episode/success"] == 0.5


def test_schedules_follow_the_steps():
    settings = {"algo": {"max_kl": 0.04, "final_kl_fraction": 0.5}, "policy": {"std": 1, "final_std": 1 / 16}}
    lines = [update.metrics for update in trpo.iterate(Seek, **SMALL | settings)]
    assert [line["update/max_kl"] for line in lines] == pytest.approx([0.04, 0.035, 0.03, 0.025])
    assert [line["policy/std"] for line in lines] == pytest.approx([1, 1 / 2, 1 / 4, 1 / 8])
    assert all(0 < line["update/kl"] <= line["update/max_kl"] for line in lines)


def test_held_noise_fades_over_a_third_of_the_run():
    settings = config(total_steps=600, noise_hold=9)
    assert [schedules.noise_hold(settings, steps, False) for steps in (0, 100, 200, 600)] == pytest.approx([9, 5, 1, 1])


def test_held_noise_finds_a_goal_that_fresh_noise_misses():
    held, fresh = (last_update("MountainCar", total_steps=8000, batch_steps=8000, noise_hold=hold) for hold in (30, 1))
    assert fresh.metrics["episode/return"] == -200 < held.metrics["episode/return"]


def test_when_every_candidate_fails_the_weights_stay_bit_identical(monkeypatch):
    monkeypatch.setattr(Objective, "measure", lambda self, params: (-1.0, 0.0))
    with pytest.warns(UserWarning, match="all rejected: no step raised the objective"):
        first, *_, last = trpo.iterate(Seek, **SMALL, normaliser_steps=1)
    assert get_params(first.policy).equal(get_params(last.policy))
    assert (last.metrics["update/accepted"], last.metrics["update/outcome"]) == (False, "no_gain")


@pytest.mark.parametrize("algo", ["trpo", "npg", "nesterov"])
@pytest.mark.parametrize("reward", [0.0, 0.1])
def test_a_constant_reward_is_survived_and_mentioned(algo, reward):
    with pytest.warns(UserWarning, match=f"The reward never varies: it was {reward:g}"):
        last = last_update(partial(Bandit, pay=lambda *_: reward), algo=algo)
    assert last.metrics["update/outcome"] == "no_direction"
    assert get_params(last.policy).isfinite().all()


def test_tiny_batches_and_minibatches_stay_finite():
    last = last_update(Seek, total_steps=40, batch_steps=2, num_envs=1, critic={"minibatch": 1})
    assert get_params(last.policy).isfinite().all()


def test_an_endless_env_and_a_missing_info_key_are_mentioned():
    with pytest.warns(UserWarning) as caught:
        last_update(partial(Counter, length=-1), env={"info_keys": ["time", "tiem"]})
    text = " ".join(str(warning.message) for warning in caught)
    assert "No episode has ended" in text
    assert "env.info_keys: tiem." in text


class UsesGlobalGenerators(gym.RewardWrapper):
    def __init__(self):
        super().__init__(Seek())

    def reward(self, reward):
        return reward + random.random() + np.random.rand() + torch.rand(()).item()


def global_state():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(), torch.get_num_threads()


def test_a_seed_decides_the_run_and_the_callers_state_is_left_alone(request):
    torch.set_num_threads(2)
    request.addfinalizer(partial(torch.set_num_threads, 1))
    before, policies = global_state(), []
    for seed in (0, 0, 1):
        with torch.no_grad():
            for update in trpo.iterate(UsesGlobalGenerators, seed=seed, **SMALL):
                assert global_state() == before
                assert not torch.is_grad_enabled()
                policy = update.policy
        policies.append(policy)
        trpo.evaluate(policy, UsesGlobalGenerators, 2, deterministic=False)
        assert global_state() == before
        torch.rand(1), np.random.rand()
        before = global_state()
    assert same_weights(policies[0], policies[1])
    assert not same_weights(policies[0], policies[2])


def test_seeds_share_no_env_stream_with_each_other_or_with_evaluation():
    seeds = []

    class Noting(Seek):
        def reset(self, *, seed=None, options=None):
            seeds.extend([seed] if seed and seed > 1000 else [])  # the check-up's own are small and fixed
            return super().reset(seed=seed)

    for seed in (0, 1):
        trpo.evaluate(last_update(Noting, seed=seed).policy, Noting, 4, seed=seed)
    assert len(set(seeds)) == len(seeds) == 16


def test_iterate_writes_nothing_and_its_policies_are_snapshots(tmp_path):
    first, *_, last = trpo.iterate(Seek, **SMALL)
    assert not same_weights(first.policy, last.policy)
    assert not list(tmp_path.iterdir())


def test_an_env_that_mentions_success_only_when_there_is_one():
    class Modest(Counter):
        def step(self, action):
            *result, info = super().step(action)
            return *result, info if info.get("is_success") else {}

    assert last_update(Modest, total_steps=48, batch_steps=48).metrics["episode/success"] == 0.5


def test_the_normaliser_can_be_frozen():
    last = last_update(Seek, normaliser_steps=200)
    assert (last.policy.network.encoder.normaliser.rows, last.metrics["update/normaliser_kl"]) == (256, 0)


def test_a_network_with_attention_trains():
    class Attentive(torch.nn.Module):
        def __init__(self, shapes, outputs):
            super().__init__()
            self.embed, self.head = torch.nn.Linear(1, 8), torch.nn.Linear(8, outputs)
            self.attend = torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

        def forward(self, x):
            return self.head(self.attend(self.embed(x[..., None])).mean(1))

    assert last_update(Seek, total_steps=128, policy={"network": Attentive}).metrics["update/accepted"]


class OnceOnly(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(torch.autograd.function.once_differentiable(lambda ctx, slope: 2 * slope))


@pytest.mark.parametrize("layer", [OnceOnly.apply, torch.nn.functional.hardsigmoid])
def test_a_layer_that_cannot_give_a_fisher_product_is_refused(layer):
    class Awkward(Residual):
        def forward(self, x):
            return self.last(layer(self.first(x)))

    with pytest.raises(TrpoError, match="cannot differentiate twice"):
        last_update(Seek, policy={"network": Awkward})


def test_the_entropy_bonus_keeps_learned_noise_wide_and_is_refused_with_a_schedule():
    plain, wide = (last_update(Seek, policy={"final_std": None}, algo={"entropy_bonus": bonus}) for bonus in (0, 1))
    assert wide.metrics["policy/std"] > 1.1 * plain.metrics["policy/std"]
    with pytest.raises(TrpoError, match=r"Set policy\.final_std=null"):
        last_update(Seek, algo={"entropy_bonus": 1})
