import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import trpo
from tests.support import last_update, same_weights, train

SETTINGS = {"total_steps": 12_000, "batch_steps": 400, "num_envs": 8, "critic": {"epochs": 2}}


class Burner(gym.Env):
    """Ten steps. Each valve pays most when fully open, at 1. Both burn fuel, and the first also wears."""

    observation_space, action_space = Box(0, 10, (1,)), Box(-1, 1, (2,))

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, valves):
        self.time += 1
        costs = {"fuel": self.unit * float(valves.sum()), "wear": float(valves[0])}
        return np.full(1, self.time, np.float32), -float(np.square(valves - 1).sum()), self.time == 10, False, costs


def delivered(policy, env, *keys):
    result = trpo.evaluate(policy, {"id": env, "info_keys": keys}, 4)
    return result.mean, *(result.totals[key].mean() for key in keys)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_known_optimum_is_reached_in_any_units(unit):
    policy = last_update(lambda: Burner(unit), limits={"fuel": 4 * unit}, **SETTINGS).policy
    score, fuel = delivered(policy, lambda: Burner(unit), "fuel")
    assert 3 < fuel / unit <= 4
    assert score == pytest.approx(-20 * 0.8**2, rel=0.15)  # both valves at 0.2


def test_two_limits_are_kept_from_a_start_that_breaks_one():
    updates = list(trpo.iterate(Burner, limits={"fuel": 2, "wear": -5}, **SETTINGS))
    assert updates[0].metrics["update/recovering"]
    assert not updates[-1].metrics["update/recovering"]
    score, fuel, wear = delivered(updates[-1].policy, Burner, "fuel", "wear")
    assert (fuel <= 2, wear <= -5) == (True, True)
    assert score == pytest.approx(-10 * (1.5**2 + 0.3**2), rel=0.15)  # at -0.5 and 0.7


def test_a_limit_that_never_binds_costs_no_return():
    same_noise = SETTINGS | {"noise_hold": 1, "policy": {"std": 0.6, "final_std": 0.15}}
    free, limited = (last_update(Burner, limits=limits, **same_noise).policy for limits in ({}, {"fuel": 1000}))
    assert delivered(limited, Burner)[0] > delivered(free, Burner)[0] - 0.05 > -0.2


def test_a_limit_out_of_reach_is_approached():
    with pytest.warns(UserWarning, match="cannot be met"):
        last = last_update(Burner, limits={"wear": -11}, **SETTINGS)
    assert last.metrics["update/recovering"]
    assert delivered(last.policy, Burner, "wear")[1] < -9.9


class Alarm(Burner):
    """Costs while the first valve is in a band, which noise often leaves and a steady hand does not."""

    def step(self, valves):
        observation, _, *rest, _ = super().step(valves)
        return observation, -float(abs(valves[0] - 0.6)), *rest, {"alarm": float(abs(valves[0] - 0.6) < 0.15)}


def test_the_limit_holds_for_a_policy_that_costs_more_without_its_noise():
    noisy = {"policy": {"std": 0.3, "final_std": 0.3}, "total_steps": 24_000}
    policy = last_update(Alarm, limits={"alarm": 5}, **SETTINGS | noisy).policy
    score, alarms = delivered(policy, Alarm, "alarm")
    assert alarms <= 5
    assert score > -5


class Hybrid(Burner):
    observation_space = Dict(time=Discrete(11), action_mask=Box(0, 1, (3,), np.int8))
    action_space = Tuple([Discrete(3), Box(-1, 1, (1,))])

    def show(self):
        return {"time": self.time, "action_mask": np.array([1, 1, 0], np.int8)}

    def reset(self, **options):
        super().reset(**options)
        return self.show(), {}

    def step(self, action):
        assert action[0] != 2
        _, *rest = super().step(np.array([action[0], action[1][0]]))
        return self.show(), *rest


def test_limits_with_hybrid_actions_masks_memory_and_workers():
    settings = SETTINGS | {"total_steps": 6000, "workers": 2, "policy": {"memory": 8}}
    score, wear = delivered(last_update(Hybrid, limits={"wear": 2}, **settings).policy, Hybrid, "wear")
    assert wear <= 2
    assert score > -12


def test_a_resumed_run_remembers_its_costs():
    class Stop(Exception):
        pass

    def interrupt(update):
        if update.metrics["step"] == 256:
            raise Stop

    with pytest.raises(Stop):
        train(Burner, limits={"fuel": 1}, run_dir="run", on_update=interrupt)
    lowest = []
    run = train(
        Burner, limits={"fuel": 1}, run_dir="run", on_update=lambda u: lowest.append(u.state["budget"]["noisy"])
    )
    assert lowest[0][:, 0].sum() == 128 * (1 + 1 / 2 + 1 / 4)
    assert same_weights(run.policy, trpo.load("run"))


@pytest.mark.parametrize("algo", ["ppo", "npg", "sgd"])
def test_a_rule_that_cannot_keep_limits_is_refused(algo):
    with pytest.raises(trpo.TrpoError, match=f"algo={algo} cannot keep limits"):
        last_update(Burner, algo=algo, limits={"fuel": 1})


def test_a_limit_of_zero_is_met_and_then_leaves_room_for_return():
    class Fuse(Burner):
        def step(self, valves):
            *result, _ = super().step(valves)
            return *result, {"blown": float(valves[0] > 0.5)}

    updates = list(trpo.iterate(Fuse, limits={"blown": 0}, **SETTINGS | {"total_steps": 24_000}))
    assert min(update.metrics["cost_estimate/blown"] for update in updates) == 0
    score, blown = delivered(updates[-1].policy, Fuse, "blown")
    assert blown == 0
    assert score > -20  # with both valves shut it is -80


def test_an_extended_run_forgets_what_its_earlier_policy_cost_without_noise():
    settings = {"limits": {"alarm": 5}, "run_dir": "run", "batch_steps": 200, "policy": {"std": 1, "final_std": 1}}
    gaps = []

    def note(update):
        gaps.append(float(update.state["budget"]["gap"]))

    train(Alarm, total_steps=1000, on_update=note, **settings)
    assert gaps[-1] != 0
    train(Alarm, total_steps=2000, on_update=note, **settings)
    assert gaps[5] == 0
