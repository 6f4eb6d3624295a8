"""Where a rank learns, and where it acts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import nn

from trpo.envs.contract import Envs
from trpo.errors import TrpoError
from trpo.models.network import Network

_OPERATIONS_OF_A_ROUND_TRIP = 20e6
"""About what one core computes while a step goes to a GPU and back."""


@contextmanager
def own_device(name: str, rank: int) -> Iterator[torch.device]:
    """With `cuda`, a machine's ranks take its GPUs in turn. Meanwhile, that is also what `cuda` means to an env."""
    device, gpus = torch.device(name), torch.cuda.device_count() if name != "cpu" else 0
    if name == "cuda":
        device = torch.device(name, int(os.environ.get("LOCAL_RANK", rank)) % max(gpus, 1))
    if device.type == "cuda" and device.index >= gpus:
        raise TrpoError(f"device={name}, but torch sees {gpus} CUDA devices.")
    if gpus:
        torch.cuda.init()  # only then are its generators seeded
    with torch.cuda.device(device) if gpus else nullcontext():
        yield device


def learning_device(asked: torch.device, envs: Envs) -> torch.device:
    return asked if envs.device.type == "cpu" else envs.device


def acting_device(learning: torch.device, envs: Envs, network: Network) -> torch.device:
    """Decided by a count and not by a clock, so that a seed repeats."""
    if learning == envs.device:
        return learning
    from torch.utils.flop_counter import FlopCounterMode  # slow to start

    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(network.zeros(1))
    return learning if counter.get_total_flops() * envs.count > _OPERATIONS_OF_A_ROUND_TRIP else envs.device


@contextmanager
def exact_kernels(*networks: nn.Module) -> Iterator[None]:
    """cuDNN's convolutions must repeat. Its recurrent layers have no second derivative, so torch's own take over."""
    cudnn = torch.backends.cudnn
    before = cudnn.enabled, cudnn.deterministic
    is_recurrent = any(isinstance(layer, nn.RNNBase) for network in networks for layer in network.modules())
    cudnn.enabled, cudnn.deterministic = cudnn.enabled and not is_recurrent, True
    try:
        yield
    finally:
        cudnn.enabled, cudnn.deterministic = before
