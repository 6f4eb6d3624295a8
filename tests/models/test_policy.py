import copy
import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text
from torch.nn.utils import parametrizations, spectral_norm, weight_norm

import trpo
from tests.support import ROOT, last_update, same_weights, train
from tests.toys import Bandit, Gated, Residual, Seek, Spot
from trpo import TrpoError

PLACES = np.array([[-0.8, 0.1], [0.05, 0.1], [0.6, 0.1]])


@pytest.fixture(scope="module")
def seeker():
    return last_update(Seek).policy


@pytest.mark.parametrize(
    "change",
    [torch.nn.Module.float, torch.nn.Module.double, lambda policy: policy.double().float().to("cpu"), copy.deepcopy],
)
def test_a_policy_is_an_ordinary_module(seeker, change):
    expected, changed = seeker.act(PLACES), change(copy.deepcopy(seeker))
    assert len(np.unique(expected)) == 3
    assert changed.act(PLACES) == pytest.approx(expected, abs=1e-6)
    assert changed.act(PLACES).dtype == np.float32


def test_every_tensor_follows_the_policy_to_another_device():
    observations = Dict(eye=Box(0, 255, (8, 8, 3), np.uint8), dial=Box(0, 1, (2,)), keys=MultiDiscrete([2, 3]))
    policy = trpo.Policy(observations, Dict(a=Box(0, 5, (2,)), b=MultiDiscrete([2, 3], start=[1, 1])), memory=4)
    policy.to("meta")
    inputs, mask = policy.by_name(policy.observation_layout.empty(3)), policy.tensor(np.ones((3, 5), bool))
    samples, actions, memory = policy.decide(inputs, mask, policy.noise(3), None)
    assert {tensor.device.type for tensor in (*samples, *actions, memory)} == {"meta"}


def test_hooks_fire_when_acting_and_when_training():
    calls = []

    class Hooked(Residual):
        def __init__(self, shapes, outputs):
            super().__init__(shapes, outputs)
            self.register_forward_hook(lambda module, inputs, result: 0 * result + 0.25 if outputs == 2 else result)

    env = partial(Bandit, None, Box(-1, 1, (2,)), lambda _, action: calls.append(action) or 0.0)
    with pytest.warns(UserWarning):
        policy = last_update(env, policy={"network": Hooked, "std": 1e-6, "final_std": 1e-6}).policy
    assert np.array(calls[-100:]) == pytest.approx(0.25, abs=1e-4)
    policy.register_forward_hook(lambda *_: calls.clear())
    assert (policy.act([0, 0]).tolist(), calls) == ([0.25, 0.25], [])


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("norm", [weight_norm, spectral_norm, parametrizations.spectral_norm])
def test_normed_layers_train_and_keep_their_norm(norm):
    class Normed(torch.nn.Sequential):
        def __init__(self, shapes, outputs):
            layers = torch.nn.Linear(shapes[0][0], 16), torch.nn.Linear(16, 16), torch.nn.Linear(16, outputs)
            super().__init__(layers[0], torch.nn.Tanh(), norm(layers[1]), torch.nn.Tanh(), layers[2])

    own = {"network": Normed}
    policy = last_update(Seek, total_steps=3072, policy=own, critic=own, algo={"max_kl": 0.1}).policy
    assert trpo.evaluate(copy.deepcopy(policy), Seek).mean > -1
    if norm is not weight_norm:
        policy.act([0, 0.1])
        assert torch.linalg.matrix_norm(policy.network.body[2].weight, 2).item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("sides", [(8, 9), (35, 35), (36, 37), (40, 43), (64, 84)], ids=str)
def test_the_built_in_network_sees_every_corner_of_an_image(sides):
    policy = trpo.Policy(Box(0, 255, sides, np.uint8), Box(-1, 1, (1,)))
    images = np.repeat(np.random.default_rng(0).integers(100, size=(1, *sides), dtype=np.uint8), 5, axis=0)
    policy.normalise_by(images)
    images[[1, 2, 3, 4], [0, 0, -1, -1], [0, -1, 0, -1]] = 255
    plain, *others = policy.act(images)
    assert all(other != plain for other in others)


def test_init_from_names_the_settings_that_differ():
    with pytest.raises(TrpoError, match=r"has policy\.hidden=\[32\]\. Set the same"):
        last_update(Seek, init_from=trpo.Policy(Seek().observation_space, Seek.action_space, hidden=[32]))


def test_a_batch_gets_the_actions_of_its_rows():
    policy, env = last_update(Gated).policy, Gated()
    observations, infos = zip(*(env.reset(seed=seed) for seed in range(5)), strict=True)
    masks = [info["action_mask"] for info in infos]
    singly = [policy.act(observation, mask=mask) for observation, mask in zip(observations, masks, strict=True)]
    stacked = {key: torch.tensor(np.array([each[key] for each in observations])) for key in observations[0]}
    for batch, mask in (list(observations), masks), (stacked, np.array([mask for mask, _ in masks])):
        choices, amounts = policy.act(batch, mask=mask)
        assert choices.tolist() == [choice for choice, _ in singly]
        assert amounts == pytest.approx(np.array([amount for _, amount in singly]), abs=1e-6)
    with pytest.raises(TrpoError, match="not one action mask for each"):
        policy.act(stacked, mask=masks[0][0])
    with pytest.raises(TrpoError, match="trained with masks"):
        policy.act(observations[0])


def test_act_reads_the_mask_in_the_observation():
    policy = trpo.Policy(Dict(x=Discrete(2), action_mask=Box(0, 1, (3,))), Discrete(3), observations=["x"])
    assert [policy.act({"x": 0, "action_mask": legal}) for legal in np.eye(3)] == [0, 1, 2]


def test_log_prob_is_the_density_of_the_actions_in_their_own_space():
    policy = trpo.Policy(Box(-9, 9, (2,)), Dict(pick=Discrete(3, start=5), push=Box(10, 30, (1,))), std=0.5)
    with pytest.raises(TrpoError, match="normalise_by"):
        policy.log_prob(PLACES, {"pick": [5] * 3, "push": [[20]] * 3})
    policy.normalise_by(PLACES)
    likeliest = policy.act(PLACES)["push"]
    actions = {"pick": np.array([5, 6, 7]), "push": likeliest + np.array([[0], [5], [-10]])}
    log_probs = policy.log_prob(PLACES, actions, mask=np.eye(3))
    expected = torch.distributions.Normal(0, 0.5).log_prob(torch.tensor([0, 0.5, -1]))
    torch.testing.assert_close(log_probs, expected)
    log_probs.sum().backward()
    assert policy.network.body.weight0.grad.any()


def test_a_released_image_policy_has_the_probabilities_that_it_had():
    released = ROOT / "tests/storage/released"
    images = np.array([Spot().reset(seed=seed)[0] for seed in range(8)])
    log_probs = [trpo.load(released / "images").log_prob(images, [action] * 8) for action in range(4)]
    expected = torch.tensor(json.loads((released / "images.log_probs.json").read_text()))
    torch.testing.assert_close(torch.stack(log_probs, dim=1), expected)


def test_a_clone_of_demonstrations_keeps_its_score_when_training_takes_over():
    env = partial(Seek, offset=1000, unit=50)
    positions = np.random.default_rng(0).uniform(-1, 1, 200)
    observations, actions = np.c_[1000 + 50 * positions, [0.1] * 200], (-positions / 0.3).clip(-1, 1)[:, None]
    torch.manual_seed(0)
    clone = trpo.Policy(env().observation_space, Seek.action_space)
    clone.normalise_by(observations)
    params, adam = trpo.optim.get_params(clone), None
    for _ in range(100):
        clone.zero_grad()
        (-clone.log_prob(observations, actions).mean()).backward()
        gradient = torch.cat([weight.grad.ravel() for weight in clone.network.parameters()])
        adam = trpo.optim.adam_step(params, gradient, adam or trpo.optim.AdamState.start(params), 3e-3)
        trpo.optim.set_params(clone, params)
    score = trpo.evaluate(clone, env).mean
    clone.save("clone.pt")
    runs = [train(env, init_from=start, eval={"episodes": 20}, algo={"max_kl": 0.01}) for start in (clone, "clone.pt")]
    assert score > -0.6
    assert runs[0].summary["eval_return"] == pytest.approx(score, abs=0.1)
    assert same_weights(runs[0].policy, runs[1].policy)
    assert same_weights(trpo.load("clone.pt"), clone)


class Told(gym.Env):
    """One step. The cue names the action that pays, and the bonus adds to any pay."""

    observation_space = Dict(cue=Discrete(2), bonus=Box(-9, 9, (1,)), mission=Text(9))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = {"cue": self.np_random.integers(2), "bonus": self.np_random.uniform(-9, 9, 1), "mission": "go"}
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.shown["cue"]) + self.shown["bonus"][0], True, False, {}


@pytest.mark.parametrize(("keys", "explained"), [(None, 1), (["bonus"], 1), (["cue"], 0)])
def test_the_critic_may_see_more_than_the_policy(keys, explained):
    critic = {"observations": keys, "minibatch": 32}
    last = last_update(Told, total_steps=1536, policy={"observations": ["cue"]}, critic=critic)
    assert last.metrics["critic/explained_variance"] == pytest.approx(explained, abs=0.05)
    last.policy.save("policy.pt")
    assert trpo.load("policy.pt").observation_space == Dict(cue=Discrete(2))
    if explained:
        assert [trpo.load("policy.pt").act({"cue": cue}) for cue in (0, 1)] == [0, 1]


def test_the_first_lines_name_the_networks(capsys):
    train(Spot, total_steps=8, batch_steps=8, progress=True, critic={"hidden": [5]})
    printed = capsys.readouterr().out
    assert "Policy      CNN, then MLP [64, 64] tanh, on an image of 3 x 16 x 16\n" in printed
    assert "Critic      CNN, then MLP [5] relu" in printed
