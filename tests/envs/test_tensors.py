import math
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.vector import AutoresetMode, VectorEnv

import trpo
from tests.support import last_update, metrics, new_policy, open_envs, same_weights, train
from trpo import TrpoError
from trpo.experience.rollout import Collector

SAME, NEXT, DISABLED = AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED


class Clocks:
    """Env i shows its time, pays it, and ends after `lengths[i]` steps: odd envs by failing, even ones by time.

    It writes every step into the same tensors. `spoil` may change the list of them that a step returns.
    """

    single_observation_space, single_action_space = Box(0, np.inf, (1,)), Discrete(3)

    def __init__(self, num_envs=4, mode=SAME, final_key=None, lengths=(2, 3, 5, 7), spoil=None, declared=True):
        self.num_envs, self.mode, self.final_key, self.spoil = num_envs, mode, final_key, spoil
        self.metadata = {"autoreset_mode": mode} if declared else {}
        self.lengths, self.fails = torch.tensor(lengths).repeat(num_envs)[:num_envs], torch.arange(num_envs) % 2 == 1
        self.shown, self.last, self.pay = torch.zeros(num_envs, 1), torch.zeros(num_envs, 1), torch.zeros(num_envs)
        self.terminated, self.truncated = torch.zeros(2, num_envs, dtype=torch.bool)
        self.info = {}

    def reset(self, *, seed=None, options=None):
        if not options:
            self.steps, self.time = 0, torch.zeros(self.num_envs)
        self.time = self.time.masked_fill(options["reset_mask"], 0) if options else self.time
        return self.shown.copy_(self.time[:, None]), {}

    def step(self, actions):
        assert isinstance(actions, torch.Tensor)
        actions.fill_(-1)
        self.steps, self.time = self.steps + 1, self.time + 1
        if self.mode is NEXT:
            self.time *= self.time <= self.lengths
        over = self.time >= self.lengths
        self.terminated.copy_(over & self.fails), self.truncated.copy_(over & ~self.fails)
        self.info |= {"cost": 2 * self.pay.copy_(self.time), "is_success": ~self.fails}
        if self.final_key:
            self.info[self.final_key] = self.last.copy_(
                self.time[:, None].masked_fill(~self.truncated[:, None], math.nan)
            )
        if self.mode is SAME:
            self.time *= ~over
        self.shown.copy_(self.time[:, None].masked_fill((self.terminated & (self.mode is not SAME))[:, None], math.nan))
        result = [self.shown, self.pay, self.terminated, self.truncated, self.info]
        if self.spoil:
            self.spoil(self, result)
        return tuple(result)


class VectorClocks(Clocks, VectorEnv):
    pass


class EnvClocks(Clocks, gym.Env):
    """As Isaac Lab's are."""


class Steer:
    """Move a point to the origin. Only the critic is shown the time. A process may make one, once."""

    made = 0
    single_observation_space = SimpleNamespace(
        spaces={name: SimpleNamespace(shape=(size,), dtype="float32") for name, size in [("actor", 1), ("critic", 2)]}
    )
    single_action_space, max_episode_length = SimpleNamespace(shape=(1,), low=-1.0, high=1.0), 10

    def __init__(self, num_envs):
        Steer.made += 1
        assert Steer.made == 1, "a second simulator"
        self.num_envs, self.is_closed, self.seeds = num_envs, False, []

    def show(self):
        return {"actor": self.place[:, None], "critic": torch.stack([self.place, self.time], 1)}

    def reset(self, seed=None):
        self.random, self.time = torch.Generator().manual_seed(seed), torch.zeros(self.num_envs)
        self.place = 2 * torch.rand(self.num_envs, generator=self.random) - 1
        self.seeds.append(seed)
        return self.show(), {}

    def step(self, actions):
        assert not self.is_closed
        self.place, self.time = self.place + 0.3 * actions[:, 0], self.time + 1
        rewards, over = -self.place.abs(), self.time == 10
        self.place = torch.where(over, 2 * torch.rand(self.num_envs, generator=self.random) - 1, self.place)
        self.time = self.time * ~over
        return self.show(), rewards, torch.zeros_like(over), over, {}

    def close(self):
        self.is_closed = True


@pytest.fixture(autouse=True)
def in_a_new_process(monkeypatch):
    monkeypatch.setattr(Steer, "made", 0)


def collect(make, steps):
    envs = open_envs(make, 4)
    envs.watch_costs(["cost"])
    return Collector(new_policy(envs.observation_layout.space, envs.action_layout.space), envs).collect(steps)


@pytest.mark.parametrize(
    ("mode", "final_key", "early"),
    [(SAME, "final_obs", 0), (SAME, "final_observation", 0), (SAME, None, 1), (NEXT, None, 0), (DISABLED, None, 0)],
)
def test_a_rollout_holds_the_real_transitions_however_the_env_resets(mode, final_key, early):
    rollout = collect(partial(Clocks, mode=mode, final_key=final_key), 60)
    assert 60 <= rollout.valid.sum() < 64
    assert rollout.samples[0].min() >= 0
    for env, length in enumerate((2, 3, 5, 7)):
        real = rollout.valid[:, env]
        times = torch.arange(int(real.sum())) % length
        assert rollout.observations["observation"][:-1, env, 0][real].tolist() == times.tolist()
        assert rollout.signals[:, env][real].tolist() == [[time + 1, 2 * time + 2] for time in times.tolist()]
        assert rollout.first[:-1, env][real].tolist() == (times == 0).tolist()
        assert (rollout.terminated if env % 2 else rollout.truncated)[:, env][real].equal(times == length - 1)
    lengths = torch.tensor([2, 3, 5, 7])[rollout.truncated.nonzero()[:, 1]]
    assert rollout.last_observations["observation"][:, 0].tolist() == (lengths - early).tolist()


class AsTensors(gym.vector.VectorWrapper):
    """It leaves gymnasium's infos as they are, with their arrays of objects."""

    def reset(self, *, seed=None, options=None):
        options = options and {"reset_mask": options["reset_mask"].numpy()}
        observations, info = self.env.reset(seed=seed, options=options)
        return torch.from_numpy(observations), info

    def step(self, actions):
        *arrays, info = self.env.step(actions.numpy())
        return *map(torch.from_numpy, arrays), info


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("task", "memory"), [("CartPole-v1", 0), ("CartPole-v1", 4), ("Taxi-v4", 0)])
def test_a_tensor_env_trains_and_scores_as_its_numpy_twin(mode, task, memory):
    if task not in gym.registry:
        pytest.skip("an older gymnasium")

    def make():
        return gym.vector.SyncVectorEnv([partial(gym.make, task, max_episode_steps=14)] * 4, autoreset_mode=mode)

    settings = {"total_steps": 256, "policy": {"memory": memory}, "eval": {"episodes": 4}}
    arrays, tensors = train(make, **settings), train(lambda: AsTensors(make()), **settings)
    assert same_weights(arrays.policy, tensors.policy)
    assert arrays.summary["eval_return"] == tensors.summary["eval_return"]
    assert arrays.policy.masked == tensors.policy.masked == (task == "Taxi-v4")


@pytest.mark.parametrize("kind", [Clocks, VectorClocks, lambda **given: gym.Wrapper(EnvClocks(**given))])
@pytest.mark.parametrize("is_ready_made", [False, True])
def test_episodes_are_counted_whatever_the_class(kind, is_ready_made):
    make = partial(kind, lengths=(2, 4), declared=False)
    run = train(make() if is_ready_made else make, env={"info_keys": ["cost"]}, eval={"episodes": 8})
    logged = metrics(run.dir)[-1]
    assert [logged[f"episode/{name}"] for name in ("count", "length", "return", "success")] == pytest.approx(
        [48, 8 / 3, 16 / 3, 2 / 3]
    )
    assert (logged["info/cost"], logged["reward/min"], logged["reward/max"]) == (4, 1, 4)
    # One episode of each env, where taking them as they end would give the training figures.
    assert (run.summary["eval_length"], run.summary["eval_return"], run.summary["eval_success"]) == (3, 6.5, 0.5)


def test_the_envs_that_are_scored_are_spread_over_the_simulator():
    env = Clocks(200, lengths=[2] * 100 + [4] * 100)
    assert 2.5 < trpo.evaluate(lambda observation: 0, env, 40).mean_length < 3.5


def test_a_final_info_holds_the_costs_of_a_step_that_resets():
    def move(env, result):
        if (ended := result[2] | result[3]).any():
            result[4] = {"final_info": result[4], "_final_info": ended}

    rollout = collect(partial(Clocks, spoil=move), 60)
    assert rollout.signals[..., 1].equal(2 * rollout.signals[..., 0])


@pytest.mark.parametrize(("mode", "sparse"), [(NEXT, False), (NEXT, True), (DISABLED, False)])
def test_an_undeclared_env_that_does_not_reset_in_the_same_step_is_refused(mode, sparse):
    def spoil(env, result):
        result[0], result[1] = result[0].nan_to_num(), result[1] * (result[2] | result[3] | (not sparse))

    with pytest.raises(TrpoError, match=r'metadata\["autoreset_mode"\]'):
        last_update(partial(Clocks, mode=mode, declared=False, spoil=spoil))


def at_step_6(change):
    return lambda env, result: change(result) if env.steps == 6 else None


def put(index, value, key=None):
    return at_step_6(lambda result: (result[index] if key is None else result[index][key])[2].fill_(value))


def give_masks(row):
    return at_step_6(lambda result: result[4].update(action_mask=torch.tensor([[1, 1, 0]] * 2 + [row, [0, 1, 0]])))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (put(0, math.nan), r"Env 2 returned NaN in observation\[0\]"),
        (put(0, -math.inf), r"Env 2 returned -inf in observation\[0\]"),
        (put(1, math.nan), "Env 2 returned NaN in reward"),
        (put(4, math.nan, "cost"), r"Env 2 returned info\['cost'\] = nan, where limits.cost needs a finite number"),
        (at_step_6(lambda result: result[4]["final_obs"].fill_(math.nan)), r"Env 0 returned NaN in observation\[0\]"),
        (give_masks([0, 0, 0]), "Env 2 returned an action mask with no legal action"),
        (give_masks([0, 2, 0]), "Env 2 returned an action mask with values other than 0 and 1.*"),
        (at_step_6(lambda result: result[4].update(action_mask=torch.ones(4, 2))), "an action mask of 2 flags.*"),
        (at_step_6(lambda result: result.__setitem__(0, torch.ones(4))), r"observation of shape \(4,\).*"),
        (at_step_6(lambda result: result.__setitem__(1, torch.ones(3))), r"reward of shape \(3,\).*"),
        (at_step_6(lambda result: result.__setitem__(1, None)), "reward = None.*"),
        (at_step_6(list.pop), "4 values from step.*"),
    ],
)
def test_a_fault_is_named_by_env_and_step(spoil, message):
    with pytest.raises(TrpoError, match=f"{message}, at step 6"):
        collect(partial(Clocks, final_key="final_obs", spoil=spoil), 60)


def test_a_fault_is_named_even_if_the_env_then_breaks_on_it():
    def spoil(env, result):
        assert env.steps < 8, "the simulator got a NaN"
        put(0, math.nan)(env, result)

    for use in partial(collect, steps=60), partial(trpo.evaluate, new_policy(Box(0, 9, (1,)), Discrete(3))):
        with pytest.raises(TrpoError, match=r"Env 2 returned NaN in observation\[0\], at step 6"):
            use(Clocks(spoil=spoil))


class Mixed(VectorEnv):
    """Every kind of space, with masks. It refuses an illegal action."""

    num_envs, metadata = 4, {"autoreset_mode": SAME}
    single_action_space = Tuple([MultiDiscrete([2, 3]), Box(-2, 2, (1,))])

    def __init__(self, way, cell=1):
        self.way, self.cell = way, cell
        spaces = {"cell": Discrete(3, start=1), "picture": Box(0, 255, (8, 8, 1), np.uint8)}
        self.single_observation_space = Dict(spaces | ({"action_mask": Box(0, 1, (5,))} if way == "observed" else {}))
        if way == "method":
            self.action_masks = lambda: self.legal

    def reset(self, *, seed=None, options=None):
        parts = tuple(torch.eye(size)[torch.randint(size, (4,))] for size in (2, 3))
        self.legal = torch.cat(parts, 1)
        shown = {"cell": torch.tensor([1, self.cell, 2, 3]), "picture": torch.randint(256, (4, 8, 8, 1))}
        info = {"flat": {"action_mask": self.legal.bool()}, "nested": {"action_mask": (parts, None)}}.get(self.way, {})
        return shown | ({"action_mask": self.legal} if self.way == "observed" else {}), info

    def step(self, actions):
        assert self.legal.gather(1, actions[0] + torch.tensor([0, 2])).all()
        shown, info = self.reset()
        return shown, actions[1], torch.ones(4), False, info


@pytest.mark.parametrize("way", ["flat", "nested", "observed", "method"])
def test_masks_are_honoured_in_any_spaces(way):
    assert train(partial(Mixed, way), total_steps=128).policy.masked


@pytest.mark.parametrize(("cell", "message"), [(4, r"4 in observation\['cell'\], outside"), (1.5, "NaN or fractions")])
def test_a_choice_outside_its_space_is_named(cell, message):
    with pytest.raises(TrpoError, match=f"Env 1 returned {message}"):
        last_update(partial(Mixed, "flat", cell))


@pytest.mark.parametrize("is_ready_made", [False, True])
def test_the_only_simulator_is_evaluated_in_place_and_training_goes_on(is_ready_made):
    made = []

    def make(num_envs):
        made.append(Steer(num_envs))
        return made[0]

    run = train(
        make(64) if is_ready_made else make,
        num_envs=64,
        batch_steps=256,
        total_steps=5120,
        policy={"observations": ["actor"]},
        eval={"episodes": 32, "every": 256},
    )
    logged = metrics(run.dir)
    # Each batch is four steps of an episode of ten, and is followed by an evaluation.
    assert [each["episode/length"] for each in logged if each.get("episode/count")] == [10] * 8
    assert logged[0]["eval/return"] < -2.5 < -1.5 < run.summary["eval_return"]
    assert (made[0].num_envs, made[0].is_closed) == (64, not is_ready_made)
    assert len(set(made[0].seeds)) >= 20  # training replays no episode
    assert run.policy.act({"actor": torch.ones(1)}) < 0


def test_a_hook_may_evaluate_on_the_training_env_and_call_it():
    env, lengths = Steer(4), []

    def hook(update):
        lengths.append((update.metrics["episode/length"], trpo.evaluate(update.policy, env, 4).mean_length))
        assert update.call_envs("show")[0]["actor"].shape == (4, 1)

    last_update(env, on_update=hook)
    assert lengths == [(10, 10)] * 4


def test_a_run_resumes_and_is_scored_again_on_its_own_number_of_envs():
    first = train(Steer, num_envs=16, run_dir="run")
    Steer.made = 0
    assert trpo.evaluate(first.dir, Steer, 2).mean == first.summary["eval_return"]
    Steer.made = 0
    assert trpo.train(Steer, run_dir="run", total_steps=1024).summary["steps"] == 1024


def test_a_used_simulator_resumes_its_run():
    env = Steer(4)
    train(env, run_dir="run")
    assert trpo.train(env, run_dir="run", total_steps=640).summary["steps"] == 640


@pytest.mark.parametrize(
    ("settings", "count"), [({}, 100), ({"num_envs": 8}, 8), ({"env": {"kwargs": {"num_envs": 6}}}, 6)]
)
def test_a_factory_gets_num_envs_or_keeps_its_own(settings, count):
    updates = trpo.iterate(lambda num_envs=100: Clocks(num_envs), **settings)
    ((observations, _),) = next(updates).call_envs("reset")
    assert len(observations) == count


def test_a_factory_keeps_its_own_number_of_envs_for_a_score():
    assert (
        trpo.evaluate(lambda observation: 0, partial(Clocks, num_envs=32, lengths=range(1, 33)), 32).mean_length == 16.5
    )


def test_returns_and_costs_are_right_though_evaluations_come_between_the_batches_of_an_episode():
    settings = {"total_steps": 160, "batch_steps": 8, "limits": {"cost": 1e3}, "eval": {"episodes": 1, "every": 8}}
    logged = [each for each in metrics(train(Clocks(lengths=[7]), **settings).dir) if each.get("episode/count")]
    assert {(each["episode/return"], each["cost/cost"]) for each in logged} == {(28, 56)}
    assert logged[-1]["cost_estimate/cost"] == pytest.approx(56, rel=0.03)


def test_an_id_may_have_only_a_vector_env(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Clocks-v0", vector_entry_point=VectorClocks)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert open_envs(spec.id, 12).count == 12


def test_an_object_that_is_no_vector_env_is_told_what_it_lacks():
    with pytest.raises(TrpoError, match="needs single_observation_space, single_action_space"):
        last_update(lambda: SimpleNamespace(num_envs=2, reset=tuple, step=tuple))


def test_each_worker_makes_its_share():
    update = last_update("tests.envs.test_tensors:Clocks", num_envs=8, workers=2, env={"kwargs": {"lengths": [4]}})
    assert (update.metrics["episode/count"], update.metrics["episode/return"]) == (32, 10)


class Hiding(VectorEnv):
    """As ManiSkill's: what it wraps is private, and it draws every env."""

    def __init__(self, num_envs, render_mode=None):
        self._env, self.num_envs, self.render_mode = EnvClocks(num_envs), num_envs, render_mode
        self.single_observation_space, self.single_action_space = Box(0, np.inf, (1,)), Discrete(3)
        self.metadata, self.reset, self.step = self._env.metadata, self._env.reset, self._env.step

    @property
    def unwrapped(self):
        return self._env

    def render(self):
        return (40 * self._env.time).byte().reshape(-1, 1, 1, 1).expand(-1, 8, 8, 3)


def test_a_simulator_that_hides_what_it_wraps_is_scored_and_filmed():
    image = pytest.importorskip("PIL.Image")
    assert trpo.evaluate(train(Hiding).policy, Hiding, 16, video="clip.gif").mean_length == 17 / 4
    assert image.open("clip.gif").convert("L").getpixel((0, 0)) == 0
    assert image.open("clip.gif").n_frames > 1
