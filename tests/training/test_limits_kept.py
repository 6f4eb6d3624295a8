"""What users see of their limits. The step that keeps them is tested in tests/optim and tests/rules."""

import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import trpo
from tests.support import metrics, summary, train
from trpo.cli import evaluate as evaluate_command
from trpo.settings.presets import preset_settings
from trpo.storage.files import load_contents
from trpo.training.health import Health

TINY = {"total_steps": 64, "batch_steps": 32, "num_envs": 2, "critic": {"epochs": 1}}
ODD = "wear/left knee.2"


class Meter(gymnasium.Env):
    """Whatever the actions, an episode is `length` steps that pay `pay` and cost `cost` at the steps in `at`."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1.0, cost=1.0, length=4, at=None, key="cost"):
        self.pay, self.cost, self.length, self.at, self.key = pay, cost, length, at, key

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {self.key: self.cost} if self.at is None or self.time in self.at else {}
        return np.zeros(1, np.float32), self.pay, self.time == self.length, False, info | {"speed": 2}


def in_vector(mode, **kwargs):
    return SyncVectorEnv([partial(Meter, **kwargs)] * 2, autoreset_mode=mode)


KINDS = {"plain": Meter} | {mode.name: partial(in_vector, mode) for mode in AutoresetMode}


def test_the_score_comes_with_each_cost_and_its_verdict(capsys):
    run = train(Meter, **TINY, limits={"cost": 4, "speed": 7.5}, progress=True, eval={"episodes": 2, "every": 32})
    printed = capsys.readouterr()
    assert run.summary["eval_costs"] == summary(run)["eval_costs"] == {"cost": 4, "speed": 8}
    assert summary(run)["eval_cost_intervals"] == {"cost": [4, 4], "speed": [8, 8]}
    assert summary(run)["limits_held"] == {"cost": True, "speed": False} and summary(run)["eval_info"] == {}
    assert metrics(run)[0]["eval/cost/speed"] == 8
    assert "return 4, cost 4 (limit 4), speed 8 (over its limit of 7.5)" in printed.out
    assert "Limit       cost 4 (95% interval 4 to 4): the limit of 4 held\n" in printed.out
    assert "Limit       speed 8 (95% interval 8 to 8): the limit of 7.5 is broken by 0.5\n" in printed.out
    for said in ("ended without meeting limits.speed=7.5", "does not keep its limits: speed 8"):
        assert said in printed.err and said in " ".join(summary(run)["warnings"])
    assert "limits.cost" not in printed.err


def test_evaluate_judges_by_the_limits_of_the_run_or_by_others(monkeypatch, capsys):
    Path("meters.py").write_text("from tests.training.test_limits_kept import Meter")
    run = train("meters:Meter", **TINY, limits={ODD: 5}, env={"kwargs": {"key": ODD}})
    assert trpo.evaluate(run, episodes=2).limits_held == {ODD: True}
    assert trpo.evaluate(run, episodes=2, env_kwargs={"cost": 2}).limits_held == {ODD: False}
    assert trpo.evaluate(run, episodes=2, limits={ODD: None, "speed": 1}).costs == {"speed": 8}
    monkeypatch.setattr(sys, "argv", ["trpo-evaluate", str(run.dir), f"limits.{ODD}=3"])
    evaluate_command.main()
    assert f"Limit  {ODD} 4 (95% interval 4 to 4): the limit of 3 is broken by 1" in capsys.readouterr().out


def test_a_verdict_says_when_chance_could_turn_it():
    costs = iter([0, 0, 0, 10])

    class Varying(gymnasium.Wrapper):
        def step(self, action):
            *rest, _ = self.env.step(0)
            return *rest, {"cost": next(costs) if action else 0}

    result = trpo.evaluate(lambda observation: 1, lambda: Varying(Meter(length=1)), 4, limits={"cost": 3})
    assert result.verdicts() == ["cost 2.5 (95% interval 0 to 7.5): the limit of 3 held, but lies inside the interval"]


def test_rounding_breaks_no_limit():
    result = trpo.evaluate(lambda _: 0, partial(Meter, cost=np.float32(0.1), length=250), 1, limits={"cost": 25})
    assert result.costs["cost"] > 25 and result.limits_held["cost"]


def test_a_cost_that_another_env_lacks_is_pointed_out():
    with pytest.warns(UserWarning, match=r"never reported info.'cots'.*Did you mean cost"):
        assert trpo.evaluate(lambda _: 0, Meter, 1, limits={"cots": 1}).costs == {"cots": 0}


@pytest.mark.parametrize("kind", KINDS)
def test_a_cost_may_be_reported_only_at_the_end_of_a_long_episode(kind):
    make = partial(KINDS[kind], cost=3.0, length=200, at=[200])
    assert train(make, **TINY, limits={"cost": 5}).summary["eval_costs"] == {"cost": 3}


@pytest.mark.parametrize("kind", KINDS)
def test_a_key_that_is_never_reported_is_refused_and_the_folder_stays_usable(kind):
    with pytest.raises(trpo.TrpoError, match=r"never reported info\['cots'\].*cost, .*speed.*Did you mean cost\?"):
        train(KINDS[kind], **TINY, limits={"cots": 5}, run_dir="run")
    assert train(KINDS[kind], **TINY, limits={"cost": 5}, run_dir="run").summary["status"] == "finished"


@pytest.mark.parametrize("kind", ["plain", "SAME_STEP", "NEXT_STEP"])
@pytest.mark.parametrize("cost", [np.nan, np.inf, "high", np.ones(2)], ids=str)
def test_a_cost_that_is_not_one_finite_number_is_refused(kind, cost):
    make, message = partial(KINDS[kind], cost=cost, at=[3]), r"Env 0 returned info\['cost'\] = .*at step 3"
    with pytest.raises(trpo.TrpoError, match=message):
        train(make, **TINY, limits={"cost": 5})
    with pytest.raises(trpo.TrpoError, match=message):
        trpo.evaluate(lambda _: 0, make, limits={"cost": 5})


def test_envpool_costs_are_checked_too():
    with pytest.raises(trpo.TrpoError, match=r"never reported.*elapsed_step"):
        train("CartPole-v1", **TINY, limits={"cost": 5}, env={"backend": "envpool"})


@pytest.mark.parametrize("env", [{}, {"max_episode_steps": 9}])
def test_a_step_of_six_values_gets_the_cure(env):
    class Safety(Meter):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward, 1.0, *rest

    with pytest.raises(trpo.TrpoError, match="SafetyGymnasium2Gymnasium"):
        train(Safety, **TINY, env=env)


class Scripted(Meter):
    """Pays and costs as the hook last said."""

    now = (1, 1)

    def step(self, action):
        self.pay, self.cost = Scripted.now
        return super().step(action)


def follow(script):
    def hook(update):
        Scripted.now = script[min(update.metrics["step"] // 32, len(script) - 1)]

    Scripted.now = script[0]
    return {"on_update": hook, "eval": {"episodes": 1, "every": 32}, "limits": {"cost": 5}, "run_dir": "run"}


@pytest.mark.parametrize(
    ("script", "best_step"),
    [([(9, 2), (1, 1), (2, 1), (8, 1.5)], 96), ([(9, 4), (1, 2), (2, 3), (8, 5)], 64)],
    ids=["the best that keeps the limit", "the one that breaks it least"],
)
@pytest.mark.parametrize("resumed", [False, True])
def test_best_pt_puts_the_limits_first(script, best_step, resumed):
    settings = TINY | follow(script)
    if resumed:
        train(Scripted, **settings | {"total_steps": 96})
    run = train(Scripted, **settings | {"total_steps": 128})
    assert load_contents(run.dir / "best.pt")["step"] == best_step
    assert ("best.pt holds an earlier one" in run.summary["warnings"][-1]) == (best_step == 96)


@pytest.mark.parametrize("limits", [{"cost": 6}, {"cost": None}, {}, {"speed": 9}])
def test_a_run_keeps_its_limits_and_a_new_one_may_change_them(limits):
    train(Meter, **TINY, limits={"cost": 5}, run_dir="run")
    with pytest.raises(trpo.TrpoError, match=r"limits\.\w+: (5.0|None) before"):
        trpo.train(Meter, run_dir="run", limits=limits, total_steps=96)
    new = trpo.train(Meter, like="run", init_from="run", limits=limits, progress=False)
    expected = {key: limit for key, limit in ({"cost": 5} | limits).items() if limits and limit}
    assert new.summary["limits"] == expected


@pytest.mark.parametrize(
    ("overrides", "limits"),
    [
        ("limits.cost=25", {"cost": 25, "a.b": 2}),
        (f"'limits.{ODD}=3' limits.a.b=4 +limits.é=1e3", {"cost": 1, "a.b": 4, ODD: 3, "é": 1000}),
        ("'limits={cost:7,a/b:0}'", {"cost": 7, "a.b": 2, "a/b": 0}),
        ("limits.cost=null", {"a.b": 2}),
        ("'~limits.a.b'", {"cost": 1}),
        ("'~limits'", {}),
        ("'limits={}' limits.wear=2", {"wear": 2}),
    ],
)
@pytest.mark.parametrize("base", ["env=Plant --config-dir presets", "like=run"])
def test_limits_on_the_command_line(train_command, capsys, base, overrides, limits):
    Path("presets/env").mkdir(parents=True)
    Path("presets/env/Plant.yaml").write_text("limits: {cost: 1, a.b: 2}")
    Path("run").mkdir()
    Path("run/config.yaml").write_text(yaml.safe_dump(preset_settings("CartPole") | {"limits": {"cost": 1, "a.b": 2}}))
    train_command(f"{base} {overrides} --cfg job")
    assert yaml.safe_load(capsys.readouterr().out)["limits"] == limits


@pytest.mark.parametrize("override", ["limits=25", "limits.cost=abc", "limits.cost=inf", "limits.cost=[1]"])
def test_a_limit_is_a_finite_number(train_command, override):
    with pytest.raises(SystemExit, match="limits must be a mapping from info keys to finite numbers"):
        train_command(f"{override} --cfg job")


@pytest.mark.parametrize(("fall", "warned_at"), [(0, [20]), (0.1, [])])
def test_a_cost_that_stops_falling_over_its_limit_is_said_once(fall, warned_at):
    health, usual = Health([], is_new=False), {"update/accepted": True, "reward/min": 0, "reward/max": 1, "step": 1}
    costs = [{"cost_limit/cost": 5, "cost_estimate/cost": 20 - fall * update} for update in range(40)]
    said = [health.review(usual | each, is_last=False) for each in costs]
    assert [update for update, texts in enumerate(said) if "cannot be met" in "".join(texts)] == warned_at


def test_a_limit_that_has_been_kept_is_not_called_out_of_reach():
    health, usual = Health([], is_new=False), {"update/accepted": True, "reward/min": 0, "reward/max": 1, "step": 1}
    costs = [{"cost_limit/cost": 5, "cost_estimate/cost": cost, "cost/cost": cost} for cost in [4] + [20] * 40]
    assert not any(health.review(usual | each, is_last=False) for each in costs)


def test_costs_that_a_vector_env_would_round_are_refused():
    class Careless(Meter):
        def step(self, action):
            *result, _ = super().step(action)
            return *result, {"cost": 0.5 if action else 0}

    with pytest.raises(trpo.TrpoError, match="an int at some steps and a fraction at others"):
        train(lambda: SyncVectorEnv([Careless] * 2), **TINY, limits={"cost": 1})
