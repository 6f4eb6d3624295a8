"""The surrogate objective of one batch, as functions of a flat parameter vector. It never changes the policy."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from trpo.experience.batch import Batch, States
from trpo.experience.trees import as_rows, join, select, split
from trpo.models.distributions import Described
from trpo.models.moments import Moments
from trpo.models.policy import Policy
from trpo.optim import Step, as_function, get_params
from trpo.optim.autodiff import pull_back
from trpo.optim.fisher import Linearisation, Product
from trpo.rules.chunks import Chunking
from trpo.team.ranks import ALONE, Team

Gain = Callable[[Tensor, Tensor], Tensor]
"""From each row's probability ratio and advantage, to what that row gains."""


class _Steps(NamedTuple):
    """[L, B, ...]."""

    states: States
    samples: list[Tensor]
    advantages: Tensor
    cost_advantages: Tensor
    old_log_prob: Tensor


class Objective:
    """gain = mean((ratio - 1) advantage) + entropy_bonus x the rise in mean entropy, and the loss is -gain.

    A cost's rise is mean((ratio - 1) its advantage), and `excess` is by how much it has to fall.

    This is what a rule gets. The advantages are standardised, each cost's together with its excess. All means are over
    the steps of the whole team, whose ranks must make the same calls.
    """

    def __init__(
        self,
        policy: Policy,
        batch: Batch,
        chunking: Chunking,
        *,
        max_kl: float = math.inf,
        excess: Sequence[float] = (),
        progress: float = 0.0,
        entropy_bonus: float = 0.0,
        fisher_fraction: float = 1.0,
        past: States | None = None,
        sampler: torch.Generator | None = None,
        team: Team = ALONE,
    ) -> None:
        self.params, self.max_kl, self.progress = get_params(policy), max_kl, progress
        self._distribution, self._forward, self._chunking = policy.distribution, as_function(policy), chunking
        self._entropy_bonus, self._sampler, self._team = entropy_bonus, sampler, team
        self._fisher_fraction, self._past = fisher_fraction, past
        moments = Moments.of(batch.advantages[valid := batch.states.valid]).over(team)
        self._rows, scales = int(moments.rows), moments.inverse_std
        self.excess = [over * (scale or 1) for over, scale in zip(excess, scales[1:].tolist(), strict=True)]
        standardised = ((batch.advantages - moments.mean) * scales * valid[..., None]).to(self.params)
        advantages = standardised[..., 0].contiguous()
        self._steps = _Steps(
            batch.states, batch.samples, advantages, standardised[..., 1:], torch.empty_like(advantages)
        )
        self._chunks = chunking.split(self._steps, batch.states.sequences)

        # One pass gives the old distributions and the gradients, and the Fisher's graphs if it is over these very rows.
        self._old: list[Described] = []
        self._linearised: list[Linearisation] = []
        gradients = self.params.new_zeros(len(scales), len(self.params))
        std_slopes = self.params.new_zeros(len(scales), len(policy.log_std))
        for number, chunk in enumerate(self._chunks):
            linearised = Linearisation(partial(self._describe, chunk.states), self.params)
            self._old.append(old := Described(*linearised.outputs))
            chunk.old_log_prob[:] = self._distribution.log_prob(old, as_rows(chunk.samples)).view(
                chunk.advantages.shape
            )
            moved = Described(*(tensor.detach().requires_grad_() for tensor in old))
            totals = [-self._gain(chunk, moved), *self._rises(chunk, moved)]
            is_kept = fisher_fraction == 1 and past is None and number < chunking.kept
            for gradient, std_slope, total in zip(gradients, std_slopes, totals, strict=True):
                slopes = pull_back([total], [total.new_tensor(1 / self._rows)], moved, retain_graph=True)
                gradient += linearised.pull_back(slopes, records=is_kept)
                std_slope += slopes[1]
            self._linearised += [linearised] * is_kept
        summed = team.sum(torch.cat([gradients, std_slopes], dim=1))
        gradients, self.noise_slope = summed[:, : len(self.params)], -summed[0, len(self.params) :]
        """Of the gain, in the log of each continuous dimension's noise, whether or not that is a parameter."""
        self._gradient, self.cost_gradients = gradients[0], gradients[1:]
        entropies = map(self._distribution.entropy, self._old)
        (self.entropy,) = self._means(
            [_summed(chunk, each)] for chunk, each in zip(self._chunks, entropies, strict=True)
        )

    def gradient(self, params: Tensor) -> Tensor:
        """Of the loss."""
        if params is self.params:
            return self._gradient.clone()
        return self._gradient_on(self._chunks, self._rows, params)

    def minibatches(self, rows: int, epochs: int = 1) -> Iterator[Callable[..., Tensor]]:
        """For each of some shuffled minibatches, `gradient(params, gain=None)` of its own loss. See `Gain`."""
        sequences = self._steps.states.sequences
        count = min(max(round(self._rows / rows), 1), *self._team.gather(sequences))
        for _ in range(epochs):
            shuffled = select(self._steps, torch.randperm(sequences, generator=self._sampler))
            sizes = torch.stack([valid.sum() for valid in split(shuffled.states.valid, count)])
            for part, size in zip(split(shuffled, count), self._team.sum(sizes).tolist(), strict=True):
                yield partial(self._gradient_on, self._chunking.split(part, part.states.sequences), size)

    @torch.no_grad()
    def measure(self, params: Tensor) -> tuple[float, ...]:
        """The gain, the mean KL(old, new) and the rise of each cost, on the whole batch."""

        def totals(chunk: _Steps, old: Described) -> list[Tensor]:
            new = self._describe(chunk.states, params)
            return [self._gain(chunk, new), _summed(chunk, self._distribution.kl(old, new)), *self._rises(chunk, new)]

        gain, *others = self._means(map(totals, self._chunks, self._old))
        return gain - self._entropy_bonus * self.entropy, *others

    def take(self, params: Tensor) -> Step:
        """The step to `params`, whatever its KL, as long as it is a step and its result is finite."""
        if params.equal(self.params):
            return Step(self.params, "no_direction")
        gain, kl, *_ = self.measure(params)
        if not math.isfinite(gain + kl):
            return Step(self.params, "not_finite")
        return Step(params, "accepted", kl, gain, float(self._gradient @ (self.params - params)))

    def fisher(self) -> Product:
        """v -> F v, with F averaged over `fisher_fraction` of a batch's worth of steps: half of them past, if any."""
        states = self._steps.states
        if not self._linearised:
            sources = [states] if self._past is None else [states, self._past]
            sequences = max(round(self._fisher_fraction * states.sequences / len(sources)), 1)
            states = join([source.draw(sequences, self._sampler) for source in sources])
        rows, chunks = int(self._team.sum(states.valid.sum())), self._chunking.split(states, states.sequences)

        def linearise(chunk: States, linearised: Linearisation | None = None) -> Product:
            weights = chunk.valid.flatten().to(self.params) / rows
            linearised = linearised or Linearisation(partial(self._describe, chunk), self.params)
            return linearised.fisher(lambda outputs: self._distribution.metric(Described(*outputs), weights))

        kept = list(
            map(linearise, chunks, self._linearised)
            if self._linearised
            else map(linearise, chunks[: self._chunking.kept])
        )

        def product(vector: Tensor) -> Tensor:
            total = kept[0](vector)
            for own in kept[1:]:
                total += own(vector)
            for chunk in chunks[len(kept) :]:
                total += linearise(chunk)(vector)
            return self._team.sum(total)

        return product

    def _describe(self, states: States, params: Tensor) -> Described:
        return self._forward(params, *states.for_policy())[0]

    def _gain(self, steps: _Steps, new: Described, gain: Gain | None = None) -> Tensor:
        """Summed over the steps, with the entropy in place of its rise."""
        log_ratio, advantages = self._log_ratio(steps, new), steps.advantages.flatten()
        gains = log_ratio.expm1() * advantages if gain is None else gain(log_ratio.exp(), advantages)
        if self._entropy_bonus:
            gains = gains.add(self._distribution.entropy(new), alpha=self._entropy_bonus)
        return _summed(steps, gains)

    def _rises(self, steps: _Steps, new: Described) -> list[Tensor]:
        """Summed over the steps."""
        return [self._log_ratio(steps, new).expm1() @ own for own in as_rows(steps.cost_advantages).T]

    def _log_ratio(self, steps: _Steps, new: Described) -> Tensor:
        return self._distribution.log_prob(new, as_rows(steps.samples)) - steps.old_log_prob.flatten()

    @torch.enable_grad()
    def _gradient_on(self, chunks: list[_Steps], rows: int, params: Tensor, gain: Gain | None = None) -> Tensor:
        params, weight = params.detach().requires_grad_(), params.new_tensor(-1 / rows)
        totals = (self._gain(chunk, self._describe(chunk.states, params), gain) for chunk in chunks)
        slopes = (pull_back([total], [weight], [params])[0] for total in totals)
        return self._team.sum(sum(slopes, next(slopes)))

    def _means(self, totals_by_chunk: Iterable[list[Tensor]]) -> list[float]:
        totals = torch.stack(list(map(torch.stack, totals_by_chunk))).sum(0, dtype=torch.float64)
        return [total / self._rows for total in self._team.sum(totals).tolist()]


def _summed(steps: _Steps, by_row: Tensor) -> Tensor:
    return by_row @ steps.states.valid.flatten().to(by_row)
