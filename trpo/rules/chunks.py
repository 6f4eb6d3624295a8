"""How many sequences go through a network at once, and whether a batch can fit in memory at all."""

import os
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from trpo.envs.spaces import Layout
from trpo.errors import TrpoError
from trpo.experience.trees import Tree, split
from trpo.models.network import Network
from trpo.models.policy import Policy
from trpo.settings.schema import Config

_CPU_CHUNK_BYTES, _GPU_CHUNK_BYTES = 4 << 20, 256 << 20
"""Activations of one chunk: within a CPU's cache, or enough to keep a GPU busy."""
_FEWEST_SEQUENCES = 64
"""Below this, reading the weights costs more than the arithmetic."""
_FISHER_COPIES = 3
"""A linearised chunk keeps its activations, and two tensors of their size for the transposed pass."""


class Chunking(NamedTuple):
    sequences: int
    kept: int
    """Chunks that may stay linearised through an update."""
    sequence_steps: int = 1

    @property
    def rows(self) -> int:
        return self.sequences * self.sequence_steps

    def split(self, tree: Tree, sequences: int) -> list[Tree]:
        return [tree] if sequences <= self.sequences else list(split(tree, -(-sequences // self.sequences)))


def _saved_bytes(network: Network, rows: int) -> int:
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        network(network.zeros(rows))
    return sum(storages.values())


def plan_chunks(network: Network, config: Config, device_type: str = "cpu") -> Chunking:
    """Measures what autograd keeps for a step, so it suits any network."""
    steps = min(config.sequence_steps, -(-config.batch_steps // config.num_envs)) if network.memory_size else 1
    size = max(_saved_bytes(network, 3) - _saved_bytes(network, 2), 4) * steps
    fitting = max((config.learner_memory_mb << 20) // (_FISHER_COPIES * size), 1)
    sequences = min(
        max((_CPU_CHUNK_BYTES if device_type == "cpu" else _GPU_CHUNK_BYTES) // size, _FEWEST_SEQUENCES), fitting
    )
    return Chunking(sequences, fitting // sequences, steps)


def reuse_freed_memory() -> None:
    """Once glibc has seen a block this large freed, it keeps smaller ones for reuse.

    Until then it hands each chunk's activations back to the system, and faults them in again.
    """
    torch.empty(30 << 20, dtype=torch.uint8)


def _machine_bytes() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.exists() else "max"
    return min(physical, int(limit)) if limit.isdigit() else physical


def check_batch_fits(policy: Policy, observations: Layout, config: Config, share: float) -> None:
    """`share` is the part of the batch that this machine holds."""
    # The rollout, a shuffled copy, and the past states with the copies that join them.
    copies = 2 + 3 * bool(config.past_batches)
    row_bytes = copies * sum(leaf.size * leaf.dtype.itemsize for leaf in observations.leaves)
    row_bytes += 16 * (policy.distribution.width + policy.memory_size) + 128
    needed, available = share * config.batch_steps * row_bytes, _machine_bytes()
    if needed > available:
        raise TrpoError(
            f"batch_steps={config.batch_steps} needs about {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{available / 1e9:,.1f} GB. Lower batch_steps, or make the observations smaller."
        )
