"""One update, in the order of its equations."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from trpo.envs.contract import Envs
from trpo.errors import TrpoError
from trpo.experience.batch import Batch, States, make_batch, observations_of, real_rows
from trpo.experience.rollout import Collector, Rollout
from trpo.experience.tally import Scorekeeper, task_metrics
from trpo.experience.trees import join, select, to_device
from trpo.models.moments import Moments
from trpo.optim import Step, set_params
from trpo.rules.chunks import reuse_freed_memory
from trpo.rules.objective import Objective
from trpo.rules.renormalising import renormalise
from trpo.settings.schema import Config
from trpo.settings.seeding import Stream, derive_seeds, generator, isolated
from trpo.team.ranks import Team
from trpo.training import schedules
from trpo.training.state import State

Metrics = dict[str, Any]

LEARNING_RANKS = 2
"""One steps the policy and one fits the critic. Any others only collect."""
_SAMPLED_STEPS = 256
"""On which a move of the normalisers is made up for and measured."""


class Learner:
    """One worker's envs, and the update that takes a `State` from one batch to the next."""

    def __init__(self, config: Config, state: State, envs: Envs, team: Team, chosen: dict[str, Any]) -> None:
        """`chosen` are the settings in `config` that followed the envs."""
        self.config, self.state, self.envs, self.team, self.chosen = config, state, envs, team, chosen
        counts = team.gather(envs.count)
        self._all_envs, envs.first_number = sum(counts), sum(counts[: team.rank])
        if self._all_envs > config.batch_steps:
            raise TrpoError(f"There are {self._all_envs} envs, which is more than batch_steps={config.batch_steps}.")
        seeds = derive_seeds(self._all_envs, config.seed, Stream.ENVS, state.updates)
        with isolated(config.seed, Stream.ENVS, state.updates, team.rank):
            envs.reset(seeds[envs.first_number :][: envs.count])
        self._collector, self._scorekeeper = Collector(state.policy, envs), Scorekeeper(envs)
        self._critic_memory = torch.zeros(envs.count, config.policy.memory, dtype=torch.float32)
        reuse_freed_memory()

    def update(self) -> Metrics:
        config, state, team, began = self.config, self.state, self.team, time.perf_counter()
        with isolated(config.seed, Stream.ROLLOUT, state.updates, team.rank, threads=config.threads):
            rollout = self._collect()
            collected = time.perf_counter()
            self._set_blank_normalisers(rollout)
            share, self._critic_memory = make_batch(
                rollout, state.critic, self._critic_memory, config, state.critic_chunking.rows
            )

            tallies, shares = team.gather(self._scorekeeper.tally(rollout)), team.gather(share, LEARNING_RANKS)
            batch, latest = join(shares), [select(each.states, slice(-self.envs.count, None)) for each in shares]
            # Neither job needs the other's result, so with several workers or threads they run at once.
            stepped, fitted = team.divide(partial(self._step_policy, batch, latest), partial(self._fit_critic, batch))

            (weights, policy_metrics), (fit, critic_metrics) = stepped, fitted
            state.policy.load_state_dict(weights)
            state.policy.masked |= any(tally.masked for tally in tallies)
            state.fit.load(fit)
            state.past = state.past.including(batch.states, config.past_batches, self._sampler(Stream.PAST))
            state.steps, state.updates = state.steps + sum(tally.steps for tally in tallies), state.updates + 1
        times = {"time/collect": collected - began, "time/update": time.perf_counter() - collected}
        return task_metrics(tallies) | policy_metrics | critic_metrics | times

    def _collect(self) -> Rollout:
        config, state = self.config, self.state
        if (std := schedules.std(config, state.steps)) is not None:
            state.policy.set_std(std)
        steps = -(-schedules.batch_steps(config, state.steps, self._all_envs) * self.envs.count // self._all_envs)
        return self._collector.collect(steps, schedules.noise_hold(config, state.steps))

    def _set_blank_normalisers(self, rollout: Rollout) -> None:
        """A new policy takes its first batch blind, and has nothing yet that this could spoil."""
        encoders = [model.network.encoder for model in (self.state.policy, self.state.critic)]
        if blank := [encoder for encoder in encoders if encoder.is_blank]:
            shares = self.team.gather(real_rows(observations_of(rollout, self.config.policy.memory), rollout.valid))
            observations = {name: torch.cat([share[name] for share in shares]) for name in shares[0]}
            for encoder in blank:
                encoder.normalise_by(observations, self.config.normaliser_min_std)

    def _step_policy(self, batch: Batch, latest: Sequence[States]) -> tuple[dict[str, Any], Metrics]:
        config, state, policy, began = self.config, self.state, self.state.policy, time.perf_counter()
        max_kl, sampler = schedules.max_kl(config, state.steps), self._sampler(Stream.POLICY_STEP)
        batch, past, latest, rule_state = to_device((batch, state.past, latest, state.rule_state), state.device)
        try:
            objective = Objective(
                policy.to(state.device),
                batch,
                state.chunking,
                max_kl=max_kl,
                progress=state.steps / config.total_steps,
                entropy_bonus=config.algo.entropy_bonus,
                fisher_fraction=config.algo.fisher_fraction,
                past=past.states,
                sampler=sampler,
            )
            step, state.rule_state = _checked(state.rule.step(objective, rule_state))
            metrics = _step_metrics(step, objective, policy.log_std.detach().exp())
            set_params(policy, step.params)
            metrics["update/normaliser_kl"] = 0.0
            if policy.network.observe(batch.states.real_observations(), config.normaliser_steps):
                # Whatever has only just changed in the envs shows in their latest steps, and is here to stay.
                samples = [_sample(past.beside(batch.states), sampler), join(latest)]
                metrics["update/normaliser_kl"] = renormalise(policy, samples, max_kl, config.normaliser_min_std)
        except RuntimeError as error:
            if "derivative" not in str(error):
                raise
            raise TrpoError(f"policy.network has a layer that torch cannot differentiate twice: {error}") from None
        finally:
            policy.cpu()  # acting on a few rows is quicker there
        return policy.state_dict(), metrics | {"time/policy": time.perf_counter() - began}

    def _fit_critic(self, batch: Batch) -> tuple[dict[str, Any], Metrics]:
        config, state, network, began = self.config, self.state, self.state.critic.network, time.perf_counter()
        sampler, valid = self._sampler(Stream.CRITIC_FIT), batch.states.valid
        if network.observe(batch.states.real_observations(), config.normaliser_steps):
            sample = _sample(state.past.beside(batch.states), sampler).real_observations()
            network.adapt(to_device(sample, state.device), min_std=config.normaliser_min_std)
        metrics = {"critic/loss": state.fit.fit(batch, state.past.states, sampler)}
        targets, errors = (Moments.of(each[valid][:, 0]) for each in (batch.targets, batch.targets - batch.values))
        if targets.std:
            metrics["critic/explained_variance"] = float(1 - errors.variance / targets.variance)
        return state.fit.state(), metrics | {"time/critic": time.perf_counter() - began}

    def _sampler(self, stream: Stream) -> torch.Generator:
        return generator(self.config.seed, stream, self.state.updates)


def _sample(states: States, sampler: torch.Generator) -> States:
    return states.draw(-(-_SAMPLED_STEPS // len(states.valid)), sampler)


def _checked(result: Any) -> tuple[Step, Any]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Step)):
        raise TrpoError("A rule's step must return (step, state), where step is such as objective.take(params) gives.")
    return result


def _step_metrics(step: Step, objective: Objective, stds: torch.Tensor) -> Metrics:
    metrics = {
        "update/kl": step.kl,
        "update/max_kl": objective.max_kl,
        "update/accepted": step.outcome == "accepted",
        "update/outcome": step.outcome,
        "update/gain": step.gain,
        "update/expected_gain": step.expected_gain,
        "update/backtracks": step.backtracks,
        "update/cg_residual": step.cg_residual,
        "policy/entropy": objective.entropy,
        "policy/std": float(stds.mean()) if len(stds) else None,
    }
    return {name: value for name, value in metrics.items() if value is not None}
