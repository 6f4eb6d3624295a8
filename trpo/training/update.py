"""One update, in the order of its equations."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from trpo.envs.contract import Envs
from trpo.errors import TrpoError
from trpo.experience.batch import Batch, States, make_batch, observations_of, real_rows
from trpo.experience.boldness import needs_bold_noise
from trpo.experience.rollout import Collector, Rollout
from trpo.experience.stagger import Stagger
from trpo.experience.tally import Scorekeeper, task_metrics
from trpo.experience.trees import join, select, to_device
from trpo.models.moments import Moments
from trpo.optim import Step, set_params
from trpo.rules.chunks import reuse_freed_memory
from trpo.rules.objective import Objective
from trpo.rules.renormalising import renormalise
from trpo.settings.schema import Config
from trpo.settings.seeding import Stream, derive_seeds, generator, isolated
from trpo.team.ranks import ALONE, Team
from trpo.training import schedules
from trpo.training.budget import Accountant
from trpo.training.cost_search import refuse_absent_costs
from trpo.training.devices import exact_kernels
from trpo.training.state import State

Metrics = dict[str, Any]
Learned = tuple[dict[str, Any], Metrics]

_SAMPLED_STEPS = 256
"""On which a move of the normalisers is made up for and measured."""


class Learner:
    """One worker's envs, and the update that takes a `State` from one batch to the next."""

    def __init__(
        self, config: Config, state: State, envs: Envs, team: Team, chosen: dict[str, Any], warnings: Sequence[str] = ()
    ) -> None:
        """`chosen` are the settings in `config` that followed the envs, and `warnings` came up in choosing them."""
        self.warnings = list(warnings)
        self.config, self.state, self.envs, self.team, self.chosen = config, state, envs, team, chosen
        counts = team.gather(envs.count)
        self.all_envs, envs.first_number = sum(counts), sum(counts[: team.rank])
        if self.all_envs > config.batch_steps:
            raise TrpoError(f"There are {self.all_envs} envs, which is more than batch_steps={config.batch_steps}.")
        self._scorekeeper, self._accountant = Scorekeeper(envs), Accountant(config, envs, team)
        self._crew = team if state.is_shared else ALONE
        """The ranks that work on one job together."""
        if config.limits and not state.updates:
            refuse_absent_costs(state.policy, envs, config, team)
        self._start_episodes()
        reuse_freed_memory()

    def _start_episodes(self) -> None:
        config, state, envs = self.config, self.state, self.envs
        seeds = derive_seeds(self.all_envs, config.seed, Stream.ENVS, state.updates)
        with isolated(config.seed, Stream.ENVS, state.updates, self.team.rank):
            envs.reset(seeds[envs.first_number :][: envs.count])
        self._collector = Collector(state.policy, envs)
        self._stagger = Stagger((envs.first_number + torch.arange(envs.count)) / self.all_envs)
        self._critic_memory = torch.zeros(envs.count, config.policy.memory, dtype=torch.float32, device=state.device)

    def _catch_up(self, steps: int, quiet: int) -> None:
        """Play new episodes as far as those that an evaluation cost, or training might see only their beginnings."""
        behind = min(self._scorekeeper.longest_unfinished, self.envs.step_cap(None)) * self.envs.count
        self._start_episodes()
        for done in range(0, behind, steps):
            rollout = self._collector.collect(min(steps, behind - done), quiet=quiet)
            self._scorekeeper.tally(rollout)
            self._accountant.skip(to_device(rollout, self.state.device))

    def update(self) -> Metrics:
        config, state, team, began = self.config, self.state, self.team, time.perf_counter()
        with (
            isolated(config.seed, Stream.ROLLOUT, state.updates, team.rank, threads=config.threads),
            exact_kernels(state.policy, state.critic),
        ):
            quiet = self._accountant.quiet_envs(state.steps)
            rollout = self._collect(quiet)
            collected = time.perf_counter()
            tallies, rollout = team.gather(self._scorekeeper.tally(rollout)), to_device(rollout, state.device)
            explored = rollout.valid & (torch.arange(self.envs.count, device=state.device) >= quiet)
            state.budget, excess = self._accountant.review(state.budget, rollout, explored, state.steps)
            self._set_blank_normalisers(rollout)
            share, self._critic_memory = make_batch(
                rollout._replace(valid=explored), state.critic, self._critic_memory, config, state.critic_chunking.rows
            )
            state.terminates |= any(tally.terminates for tally in tallies)
            metrics = self._learn(share, excess)
            state.policy.masked |= any(tally.masked for tally in tallies)
            state.steps, state.updates = state.steps + sum(tally.steps for tally in tallies), state.updates + 1
        times = {"time/collect": collected - began, "time/update": time.perf_counter() - collected}
        return task_metrics(tallies) | metrics | self._accountant.metrics(state.budget) | times

    def _collect(self, quiet: int) -> Rollout:
        config, state = self.config, self.state
        if (std := schedules.std(config, state.steps)) is not None:
            state.policy.set_std(std * state.noise_share)
        steps = -(-schedules.batch_steps(config, state.steps, self.all_envs) * self.envs.count // self.all_envs)
        if self.envs.is_disturbed:
            self._catch_up(steps, quiet)
        rollout = self._collector.collect(steps, schedules.noise_hold(config, state.steps, state.is_bold), quiet)
        if not state.updates and std is not None and len(state.noise_share):
            votes = self.team.gather(needs_bold_noise(rollout, self.envs.observation_layout, self.envs.action_layout))
            state.is_bold = 2 * sum(votes) >= len(votes)
        if config.stagger:
            self._collector.restart(self._stagger.due(rollout))
        return rollout

    def _set_blank_normalisers(self, rollout: Rollout) -> None:
        """A new policy takes its first batch blind, and has nothing yet that this could spoil."""
        for model in (self.state.policy, self.state.critic):
            if (encoder := model.network.encoder).is_blank:
                observations = real_rows(observations_of(rollout, self.config.policy.memory), rollout.valid)
                encoder.normalise_by(observations, self.config.normaliser_min_std, self.team)

    def _learn(self, share: Batch, excess: list[float]) -> Metrics:
        """Either all ranks do both jobs, each on its own rows, or two ranks get all the rows and do a job each."""
        state, team = self.state, self.team
        shares = [share] if state.is_shared else to_device(team.gather(share, 2), state.device)
        batch, latest = join(shares), [select(each.states, slice(-self.envs.count, None)) for each in shares]
        jobs = partial(self._step_policy, batch, latest, excess), partial(self._fit_critic, batch)
        results = team.broadcast([job() for job in jobs]) if state.is_shared else team.divide(*jobs)
        (stepped, policy_metrics), (fit, critic_metrics) = results
        state.policy.load_state_dict(stepped["weights"])
        slope = stepped["noise_slope"]
        state.noise_share = schedules.noise_share(self.config, state.steps, state.noise_share, slope, state.is_bold)
        state.fit.load(fit)
        state.past = state.past.including(batch.states, self.config.past_batches, self._sampler(Stream.PAST))
        return policy_metrics | critic_metrics

    def _step_policy(self, batch: Batch, latest: Sequence[States], excess: list[float]) -> Learned:
        config, state, policy, began = self.config, self.state, self.state.policy, time.perf_counter()
        max_kl, sampler = schedules.max_kl(config, state.steps), self._sampler(Stream.POLICY_STEP)
        try:
            objective = Objective(
                policy.to(state.device),
                batch,
                state.chunking,
                max_kl=max_kl,
                excess=excess,
                progress=state.steps / config.total_steps,
                entropy_bonus=config.algo.entropy_bonus,
                fisher_fraction=config.algo.fisher_fraction,
                past=state.past.states,
                sampler=sampler,
                team=self._crew,
            )
            step, state.rule_state = _checked(state.rule.step(objective, state.rule_state))
            metrics = _step_metrics(step, objective, policy.log_std.detach().exp())
            if config.limits:
                metrics["update/recovering"] = step.recovers and self._accountant.is_over(state.budget)
            set_params(policy, step.params)
            metrics["update/normaliser_kl"] = 0.0
            if policy.network.observe(batch.states.real_observations(), config.normaliser_steps, self._crew):
                # Whatever has only just changed in the envs shows in their latest steps, and is here to stay.
                samples = [self._sample(batch, sampler), self._pooled(join(latest))]
                min_std = config.normaliser_min_std
                metrics["update/normaliser_kl"] = renormalise(policy, samples, max_kl, min_std, objective.progress)
        except RuntimeError as error:
            if "derivative" not in str(error):
                raise
            raise TrpoError(f"policy.network has a layer that torch cannot differentiate twice: {error}") from None
        finally:
            policy.to(state.acting_device)
        stepped = {"weights": policy.state_dict(), "noise_slope": objective.noise_slope.cpu()}
        return stepped, metrics | {"time/policy": time.perf_counter() - began}

    def _fit_critic(self, batch: Batch) -> Learned:
        config, state, network, began = self.config, self.state, self.state.critic.network, time.perf_counter()
        sampler, valid, crew = self._sampler(Stream.CRITIC_FIT), batch.states.valid, self._crew
        if network.observe(batch.states.real_observations(), config.normaliser_steps, crew):
            network.adapt(self._sample(batch, sampler).real_observations(), min_std=config.normaliser_min_std)
        if not state.terminates:
            state.fit.follow_drift(batch, crew)
        metrics = {"critic/loss": state.fit.fit(batch, state.past.states, sampler, crew)}
        both = torch.stack([batch.targets[..., 0], (batch.targets - batch.values)[..., 0]], dim=2)
        targets, errors = Moments.of(both[valid]).over(crew).std.tolist()
        if targets:
            metrics["critic/explained_variance"] = 1 - (errors / targets) ** 2
        return state.fit.state(), metrics | {"time/critic": time.perf_counter() - began}

    def _sample(self, batch: Batch, sampler: torch.Generator) -> States:
        """A few of the present and past states, the same ones for the whole crew."""
        states = self.state.past.beside(batch.states)
        return self._pooled(states.draw(-(-_SAMPLED_STEPS // (len(states.valid) * self._crew.size)), sampler))

    def _pooled(self, states: States) -> States:
        return join(to_device(self._crew.gather(states), self.state.device))

    def _sampler(self, stream: Stream) -> torch.Generator:
        return generator(self.config.seed, stream, self.state.updates * self._crew.size + self._crew.rank)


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
