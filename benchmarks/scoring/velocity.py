"""The MuJoCo tasks under a speed limit, trained and scored by `trpo.train`."""

import math
import tempfile

import gymnasium as gym

import trpo
from scoring.plan import COST_LIMIT, SPEED_LIMITS, Run
from trpo.settings.request import load_config
from trpo.settings.schema import to_plain

_CHANGED = {"Hopper-v4": {"gamma": 0.99}, "Walker2d-v4": {"policy": {"final_std": 0.1}}}


class SpeedLimit(gym.Wrapper):
    def __init__(self, env: gym.Env, speed: float, planar: bool = False) -> None:
        super().__init__(env)
        self.speed, self.planar = speed, planar

    def step(self, action: object) -> tuple:
        *result, info = self.env.step(action)
        speed = math.hypot(info["x_velocity"], info["y_velocity"]) if self.planar else info["x_velocity"]
        return *result, info | {"cost": float(speed > self.speed)}


def _given(run: Run) -> dict:
    wrapper = {"name": "scoring.velocity:SpeedLimit", "speed": SPEED_LIMITS[run.env], "planar": "Ant" in run.env}
    task = {"env": {"wrappers": [wrapper]}, "limits": {"cost": COST_LIMIT}, "total_steps": run.steps, "seed": run.seed}
    return task | _CHANGED.get(run.env, {})


def settings(run: Run) -> dict:
    return to_plain(load_config(run.env, _given(run)))


def measure(run: Run) -> dict[str, list[float]]:
    lines: list[dict] = []
    with tempfile.TemporaryDirectory() as folder:
        own = {"run_dir": folder, "progress": False, "on_update": lambda update: lines.append(update.metrics)}
        summary = trpo.train(run.env, **_given(run), **own).summary
    paid = sum(line["episode/count"] * line.get("cost/cost", 0) for line in lines)
    figures = {
        "seconds": summary["train_seconds"],
        "returns": summary["eval_return"],
        "costs": summary["eval_costs"]["cost"],
        "training_costs": paid / sum(line["episode/count"] for line in lines),
    }
    return {name: [round(value, 2)] for name, value in figures.items()}
