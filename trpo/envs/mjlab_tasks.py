"""mjlab's tasks, by their ids."""

import io
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode

from trpo.envs.simulators import Simulator
from trpo.errors import TrpoError, did_you_mean

_USUAL_COUNTS = {"cuda": 4096, "cpu": 256}


@contextmanager
def _quietly() -> Iterator[None]:
    """mjlab prints a dozen tables for each env, which are worth reading only if it fails."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            yield
    except Exception as error:
        if not isinstance(error, TrpoError):
            sys.stderr.write(printed.getvalue())
        raise


def _override(target: Any, values: Mapping[str, Any], path: str) -> None:
    """A task's config is made of dataclasses and dicts."""
    members = target if isinstance(target, dict) else vars(target)
    for name, value in values.items():
        if name not in members:
            raise TrpoError(f"mjlab's task has no setting {name}, for {path}.{name}.{did_you_mean(name, members)}")
        if isinstance(value, Mapping) and (isinstance(members[name], dict) or hasattr(members[name], "__dict__")):
            _override(members[name], value, f"{path}.{name}")
        else:
            members[name] = tuple(value) if isinstance(members[name], tuple) and isinstance(value, list) else value


def _device(kwargs: Mapping[str, Any]) -> torch.device:
    device = torch.device(kwargs.get("device", "cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise TrpoError(f"env.kwargs.device={device}, but torch sees {torch.cuda.device_count()} CUDA devices.")
    return device


class _Running(Simulator):
    single_observation_space: Dict

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.metadata = self.metadata | {"autoreset_mode": AutoresetMode.SAME_STEP}
        for group, space in self.single_observation_space.items():
            if len(space.shape or ()) == 3:  # a camera's, which would not be taken for an image without bounds
                self.single_observation_space[group] = Box(0, 255, space.shape)

    def reset(self, **arguments: Any) -> Any:
        with _quietly():
            return super().reset(**arguments)

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, timed_out, extras = super().step(actions)
        if self.cfg.is_finite_horizon:  # the time limit is then part of the task
            terminated = terminated | timed_out
        return observations, rewards, terminated, timed_out, extras | extras.get("log", {})


class Task:
    """Called, it makes the task's envs."""

    def __init__(self, name: str) -> None:
        try:
            import mjlab.tasks  # noqa: F401  (it registers them)
            from mjlab.tasks import registry
        except ModuleNotFoundError as error:
            raise TrpoError(
                "env.backend=mjlab needs mjlab, best in a venv of its own as it pins MuJoCo. Run: pip install mjlab"
            ) from error
        if name not in (known := registry.list_tasks()):
            raise TrpoError(f"mjlab has no {name}.{did_you_mean(name, known) or ' It has ' + ', '.join(known)}")
        self._name, self._groups = name, registry.load_rl_cfg(name).obs_groups

    def usual_settings(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The policy is kept from what only the simulator knows, as in mjlab's own training."""
        device = _device(kwargs)
        return {
            "device": str(device),
            "num_envs": _USUAL_COUNTS[device.type],
            "policy.observations": tuple(self._groups["actor"]),
            "critic.observations": tuple(self._groups["critic"]),
        }

    def __call__(self, num_envs: int, render_mode: str | None = None, **kwargs: Any) -> Simulator:
        from mjlab.envs import ManagerBasedRlEnv
        from mjlab.tasks import registry

        config, device = registry.load_env_cfg(self._name), torch.empty(0, device=_device(kwargs)).device
        config.scene.num_envs, config.seed = num_envs, int(torch.randint(2**31, ()))  # of the terrain, for one
        _override(config, {name: value for name, value in kwargs.items() if name != "device"}, "env.kwargs")
        with _quietly():
            return _Running(ManagerBasedRlEnv(config, str(device), render_mode))
