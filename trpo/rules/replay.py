"""A GPU runs a small network's kernels in less time than Python takes to launch them. A CUDA graph is one launch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trpo.experience.trees import Tree, map_tensors


class Replayer:
    """Holds one recording at a time, and hands its memory on to the next."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._graph: torch.cuda.CUDAGraph | None = None

    def replayed(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """The same function, recorded at its first call. Its arguments are trees of tensors whose shapes never change.

        It must not wait for the GPU. Any other tensor that it reads may be changed only in place.
        """
        recording: list[Any] = []

        def replay(*arguments: Any) -> Tree:
            if not recording:
                recording.extend(self._record(function, map_tensors(torch.clone, arguments)))
            graph, inputs, outputs = recording
            map_tensors(Tensor.copy_, inputs, arguments)
            graph.replay()
            return map_tensors(torch.clone, outputs)

        return replay

    def _record(self, function: Callable[..., Tree], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Not by `torch.cuda.graph`, which would empty the allocator's cache at every update."""
        graph, usual = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            function(*inputs)  # libraries set themselves up at first use, which cannot be recorded
            graph.capture_begin(pool=self._graph and self._graph.pool(), capture_error_mode="thread_local")
            try:
                outputs = function(*inputs)
            finally:
                graph.capture_end()
        usual.wait_stream(self._stream)
        self._graph = graph
        return graph, inputs, outputs
