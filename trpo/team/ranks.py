"""The workers of a run, as ranks of torch.distributed. One process is a team of one, and runs the same code."""

import itertools
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist

from trpo.team.link import Link
from trpo.team.wire import decode, encode

Item = TypeVar("Item")

_LOCAL_PATIENCE = timedelta(days=365)
"""On one machine a death is seen at once, so a silent rank is only slow."""
_NETWORK_PATIENCE = timedelta(minutes=30)
_torchrun_teams = itertools.count()


class Team:
    """All ranks make the same calls in the same order. Tensors in another rank's item arrive on the CPU."""

    def __init__(self, link: Link | None = None) -> None:
        self._link = link
        self.rank, self.size = (link.rank, link.size) if link else (0, 1)

    def share_of(self, total: int) -> int:
        """Rank 0 also keeps the records, so any remainder goes to the last ranks."""
        return (total + self.rank) // self.size

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """The sum over all ranks, on every rank."""
        if self._link is None:
            return tensor
        if tensor.is_cuda and self._link.has_gpus:
            return self._link.sum_on_gpus(tensor.detach().clone(memory_format=torch.contiguous_format))
        total = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        self._link.run(lambda group: group.allreduce(total))
        return total.to(tensor.device)

    def use_gpus(self, device: torch.device) -> None:
        """From now on sums go by NCCL, if every rank has a GPU to itself, as NCCL needs."""
        own = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
        gpus = self.gather(own)
        if self._link is not None and len(set(gpus) - {None}) == self.size and dist.is_nccl_available():
            self._link.connect_gpus()

    def broadcast(self, item: Item, source: int = 0) -> Item:
        """The item of rank `source`, on every rank."""
        if self._link is None:
            return item
        message = encode(item) if self.rank == source else torch.empty(0, dtype=torch.uint8)
        length = torch.tensor([len(message)])
        self._link.run(lambda group: group.broadcast(length, source))
        self._link.run(lambda group: group.broadcast(message.resize_(int(length)), source))
        return item if self.rank == source else decode(message)

    def gather(self, item: Item, ranks: int | None = None) -> list[Item]:
        """Every rank's item in rank order, on the first `ranks` ranks (by default all). The others get `[item]`."""
        if self._link is None:
            return [item]
        receivers = [rank for rank in range(self.size)[:ranks] if rank != self.rank]
        message = encode(item) if receivers else torch.empty(0, dtype=torch.uint8)
        sent = torch.tensor([len(message) * (rank in receivers) for rank in range(self.size)])
        due = torch.empty_like(sent)
        self._link.run(lambda group: group.alltoall_base(due, sent, [], []))
        outbox, inbox = message.expand(len(receivers), -1).flatten(), message.new_empty(int(due.sum()))
        self._link.run(lambda group: group.alltoall_base(inbox, outbox, due.tolist(), sent.tolist()))
        if not len(inbox):
            return [item]
        return [item if rank == self.rank else decode(part) for rank, part in enumerate(inbox.split(due.tolist()))]

    def divide(self, *jobs: Callable[[], Any]) -> tuple[Any, ...]:
        """Run job i on rank i % size. Every rank gets all the results."""
        results = self.gather(_side_by_side(jobs[self.rank :: self.size]))
        return tuple(results[number % self.size][number // self.size] for number in range(len(jobs)))

    def part(self, error: BaseException | None = None) -> None:
        """Leave the team, so that no rank waits for this one."""
        if self._link is not None:
            self._link.close(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.part(error)


ALONE = Team()


def _side_by_side(jobs: Sequence[Callable[[], Item]]) -> list[Item]:
    """Jobs that share torch's threads among them are faster than one after the other on all."""
    threads = torch.get_num_threads()
    lanes = min(threads, len(jobs))
    if lanes <= 1:
        return [job() for job in jobs]
    try:
        torch.set_num_threads(threads // lanes)
        with ThreadPoolExecutor(lanes - 1, initializer=torch.set_num_threads, initargs=(threads // lanes,)) as pool:
            others = [pool.submit(job) for job in jobs[1:]]
            return [jobs[0](), *(other.result() for other in others)]
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Gloo reads this variable as a group is made. Interface 1 is `lo` on Linux and `lo0` on macOS."""
    before = os.environ.get("GLOO_SOCKET_IFNAME")
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    try:
        yield
    finally:
        del os.environ["GLOO_SOCKET_IFNAME"]
        if before is not None:
            os.environ["GLOO_SOCKET_IFNAME"] = before


def local_team(store_path: str, rank: int, size: int, first_death: Callable[[], str | None] = lambda: None) -> Team:
    """Ranks on this machine. They find each other through a file, and listen on loopback only."""
    link = Link(dist.FileStore(store_path, -1), rank, size, first_death)
    with _on_loopback():
        link.connect(_LOCAL_PATIENCE)
    return Team(link)


def torchrun_team() -> Team:
    """The ranks that torchrun started."""
    store, rank, size = next(dist.rendezvous("env://", timeout=_NETWORK_PATIENCE))
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    link = Link(dist.PrefixStore(f"trpo/{restarts}/{next(_torchrun_teams)}", store), rank, size, lambda: None)
    link.connect(_NETWORK_PATIENCE)
    return Team(link)
