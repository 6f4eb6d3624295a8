"""From env objects to running envs that have been checked up."""

import warnings
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from trpo.envs import checkup
from trpo.envs.calling import is_trusted
from trpo.envs.checkup import Fault, compare_copies, needs_a_seed_every_episode
from trpo.envs.contract import Envs, View
from trpo.envs.lockstep import Lockstep
from trpo.envs.maker import Maker
from trpo.envs.seeds import SeedEveryEpisode
from trpo.envs.simulators import device_of
from trpo.envs.tensors import Tensors
from trpo.envs.units import in_own_units, refuse_false_units
from trpo.envs.vector import Vector, keeping_last_observations, killed_on_error
from trpo.envs.wrapping import close_gently, replaced
from trpo.errors import TrpoError, describe


def _refuse_in_vector(fault: Fault | None) -> None:
    if fault:
        raise TrpoError(
            f"The envs inside the vector env {fault.value}. Pass the callable that makes one env, "
            "and set num_envs and workers to the same number."
        )


@dataclass(frozen=True)
class EnvSource(Maker):
    found: list[str] = field(default_factory=list, compare=False)
    """The warnings that the check-up has given in this process."""

    def open(self, count: int, threads: int = 1, view: View | None = None) -> Envs:
        """`count` envs that have been checked up, or a single one if more would give wrong results.

        A vector env or a ready env brings its own number.
        """
        with ExitStack() as stack:
            first, device = self.keeper.kept or self._make_and_place(count, threads, stack)
            first = self._as_played(first, stack)
            if isinstance(first, VectorEnv):
                envs: Envs = self._open_vector(first, device, view, stack)
            else:
                count = 1 if self.is_ready_made else count
                singles = self._with_copies(first, count, stack)
                if self.scoring:
                    envs = self._open_for_scoring(singles, count, view, stack)
                else:
                    envs = self._open_for_training(singles, view, stack)
            envs.on_close = stack.pop_all()
        return envs

    def _make_and_place(self, count: int, threads: int, stack: ExitStack) -> tuple[Any, torch.device | None]:
        """The first env, and its device if it gives tensors."""
        if self.config.backend == "envpool":
            return self._owned(self._make_pool(count, threads), stack), None
        first = self._owned(self._make_first(count), stack)
        device = device_of(first) if isinstance(first, VectorEnv) else None
        if device is not None:
            self.keeper.offer(first, device, stack)
        return first, device

    def _owned(self, env: Any, stack: ExitStack) -> Any:
        if not self.is_ready_made:
            stack.callback(close_gently, env)
        return env

    def _adopt(self, env: Any, stack: ExitStack) -> Any:
        return self._as_played(self._owned(env, stack), stack)

    def _as_played(self, env: Any, stack: ExitStack) -> Any:
        refuse_false_units(env)
        return stack.enter_context(in_own_units(env)) if self.scoring else env

    def _start_afresh(self, singles: list[gymnasium.Env], stack: ExitStack) -> gymnasium.Env:
        """One new copy in place of them all, as they may have left things in a simulator."""
        stack.close()
        singles[:] = [self._adopt(self.make_one(), stack)]
        return singles[0]

    def _open_for_training(self, singles: list[gymnasium.Env], view: View | None, stack: ExitStack) -> Envs:
        if is_trusted(singles[0]):
            return Lockstep(singles, self.config.info_keys, view)
        fault, start_afresh = None, partial(self._start_afresh, singles, stack)
        if len(singles) > 1 and (fault := compare_copies(singles[0], singles[1], view)):
            self.found.append(
                f"The copies of {self.name} {fault.value}. So each process steps only one, "
                "whatever num_envs says. To step more, raise workers."
            )
            warnings.warn(self.found[-1], stacklevel=1)
        elif len(singles) == 1 and not self.is_ready_made:
            fault = checkup.compare_successive(singles[0], start_afresh, view)
        needs_seeds = needs_a_seed_every_episode(singles[0], view)
        if fault is Fault.SHARED:
            start_afresh()
        elif fault:
            del singles[:-1]
        envs = Lockstep(list(map(SeedEveryEpisode, singles)) if needs_seeds else singles, self.config.info_keys, view)
        envs.plays_in_sequence = fault is Fault.ALIKE
        return envs

    def _open_for_scoring(self, singles: list[gymnasium.Env], count: int, view: View | None, stack: ExitStack) -> Envs:
        is_shared = len(singles) < count
        if len(singles) > 1 and not is_trusted(singles[0]):
            is_shared |= compare_copies(singles[0], singles[1], view) is Fault.SHARED
            if is_shared:
                self._start_afresh(singles, stack)
            elif not checkup.follows_its_seed(singles[0], view):  # then one that has yet to play takes every episode
                singles = singles[2:3] or self._with_copies(singles[0], 2, stack)[-1:]
        envs = Lockstep(singles, self.config.info_keys, view)
        envs.shares_simulator = is_shared
        return envs

    def _open_vector(self, vector: VectorEnv, device: torch.device | None, view: View | None, stack: ExitStack) -> Envs:
        inner = vector.unwrapped
        if isinstance(inner, SyncVectorEnv):
            stack.enter_context(keeping_last_observations(inner))
        elif isinstance(inner, AsyncVectorEnv) and not self.is_ready_made:
            stack.enter_context(killed_on_error(inner))
        keys = self.config.info_keys
        envs = Vector(vector, keys, view) if device is None else Tensors(vector, device, keys, view)
        if self.scoring and isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            envs.play_alike = checkup.rows_play_alike(envs if device is None else Vector(inner))
        elif isinstance(inner, AsyncVectorEnv):
            _refuse_in_vector(checkup.compare_rows(envs if device is None else Vector(inner)))
        if isinstance(inner, SyncVectorEnv) and not is_trusted(inner.envs[0]):
            self._check_inside(inner, view, stack)
        return envs

    def _check_inside(self, vector: SyncVectorEnv, view: View | None, stack: ExitStack) -> None:
        if vector.num_envs > 1:
            _refuse_in_vector(compare_copies(vector.envs[0], vector.envs[1], view))
        if not self.scoring and needs_a_seed_every_episode(vector.envs[0], view):
            stack.enter_context(replaced(vector, "envs", list(map(SeedEveryEpisode, vector.envs))))

    def _with_copies(self, first: gymnasium.Env, count: int, stack: ExitStack) -> list[gymnasium.Env]:
        """A score can do with fewer, if no more can be made."""
        singles, made = [first], {id(first.unwrapped)}
        while len(singles) < count:
            try:
                another = self.make_one()
            except Exception as error:
                if self.scoring:
                    break
                raise TrpoError(
                    f"{self.name} could not be made more than {len(singles)} time(s): {describe(error)}. If its "
                    "simulator allows one env in a process, set num_envs and workers to the same number."
                ) from error
            if id(another.unwrapped) in made:
                raise TrpoError(f"{self.name} returns the same env each time. It must make a new one.")
            made.add(id(another.unwrapped))
            singles.append(self._adopt(another, stack))
        return singles
