"""The surrogate objective of one batch, as functions of a flat parameter vector. It never changes the actor."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from trpo.errors import TrpoError
from trpo.learning.batch import Batch
from trpo.learning.memory import Chunking
from trpo.models.actor import Actor, Described
from trpo.optim import as_function, fisher_product, get_params
from trpo.optim.fisher import Product


class _Chunk(NamedTuple):
    batch: Batch
    old: Described
    old_log_prob: Tensor


class Objective:
    """gain = mean((ratio - 1) advantage) + entropy_bonus x the rise in mean entropy, and the loss is -gain."""

    def __init__(
        self,
        actor: Actor,
        batch: Batch,
        chunking: Chunking,
        entropy_bonus: float = 0.0,
        sampler: torch.Generator | None = None,
    ) -> None:
        self.params = get_params(actor)
        self._actor, self._describe, self._batch = actor, as_function(actor), batch
        self._chunking, self._entropy_bonus, self._sampler = chunking, entropy_bonus, sampler
        self._chunks = []
        # One pass gives both the old distributions and the gradient that every rule starts from.
        params, self._gradient_at_start = self.params.detach().requires_grad_(), torch.zeros_like(self.params)
        for chunk in batch.chunks(chunking.rows):
            described = self._at(chunk, params)
            old = [tensor.detach() for tensor in described]
            self._chunks.append(_Chunk(chunk, old, actor.log_prob(old, chunk.samples)))
            self._gradient_at_start -= torch.autograd.grad(self._gain(self._chunks[-1], described), params)[0]
        self.entropy = sum(float(actor.entropy(chunk.old).sum()) for chunk in self._chunks) / batch.rows

    def _at(self, chunk: Batch, params: Tensor) -> Described:
        return self._describe(params, chunk.features, chunk.masks)

    def _gain(self, chunk: _Chunk, new: Described) -> Tensor:
        log_ratio = self._actor.log_prob(new, chunk.batch.samples) - chunk.old_log_prob
        gain = log_ratio.expm1() @ chunk.batch.advantages
        if self._entropy_bonus:
            gain = gain + self._entropy_bonus * (self._actor.entropy(new) - self._actor.entropy(chunk.old)).sum()
        return gain / self._batch.rows

    def gradient(self, params: Tensor) -> Tensor:
        """Of the loss."""
        if params is self.params:
            return self._gradient_at_start
        params = params.detach().requires_grad_()
        total = torch.zeros_like(params)
        for chunk in self._chunks:
            total -= torch.autograd.grad(self._gain(chunk, self._at(chunk.batch, params)), params)[0]
        return total

    @torch.no_grad()
    def measure(self, params: Tensor) -> tuple[float, float]:
        """The gain and the mean KL(old, new), on the whole batch."""
        gain = kl = 0.0
        for chunk in self._chunks:
            new = self._at(chunk.batch, params)
            gain += float(self._gain(chunk, new))
            kl += float(self._actor.kl(chunk.old, new).sum()) / self._batch.rows
        return gain, kl

    def fisher(self, fraction: float = 1.0) -> Product:
        """v -> F v, with F averaged over a random share of the rows."""
        batch = self._batch
        if fraction < 1:
            chosen = torch.randperm(batch.rows, generator=self._sampler)[: max(round(fraction * batch.rows), 1)]
            batch = batch.map(lambda tensor: tensor[chosen])

        def metric(described: Described) -> "partial[Described]":
            return partial(_scale, [diagonal / batch.rows for diagonal in self._actor.fisher_diagonals(described)])

        def linearise(chunk: Batch) -> Product:
            return fisher_product(partial(self._at, chunk), self.params, metric)

        chunks = batch.chunks(self._chunking.rows)
        kept, redone = list(map(linearise, chunks[: self._chunking.kept])), chunks[self._chunking.kept :]

        def product(vector: Tensor) -> Tensor:
            try:
                total = kept[0](vector)
            except RuntimeError as error:
                if "derivative" not in str(error):
                    raise
                raise TrpoError(f"policy.network has a layer that torch cannot differentiate twice: {error}") from None
            for own in kept[1:]:
                total += own(vector)
            for chunk in redone:
                total += linearise(chunk)(vector)
            return total

        return product


def _scale(diagonals: Described, tangents: Described) -> Described:
    return [diagonal * tangent for diagonal, tangent in zip(diagonals, tangents, strict=True)]
