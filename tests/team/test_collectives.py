"""Teams whose ranks are threads, which start at once."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from trpo import TrpoError
from trpo.team.link import Link
from trpo.team.ranks import Team


def on_every_rank(size, program, first_death=lambda: None):
    store = dist.HashStore()

    def run(rank):
        link = Link(store, rank, size, first_death)
        link.connect(dist.default_pg_timeout)
        with Team(link) as team:
            return program(team)

    with ThreadPoolExecutor(size) as pool:
        others = [pool.submit(run, rank) for rank in range(1, size)]
        return [run(0), *(other.result() for other in others)]


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_every_collective_gives_each_rank_its_due(size):
    def program(team):
        mine = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).T * (team.rank + 1)
        total = team.sum(mine)
        assert mine[0, 0] == team.rank + 1
        word = "x" * team.rank
        jobs = [lambda number=number: (number, team.rank) for number in range(4)]
        return {
            "sum": total.tolist(),
            "broadcast": team.broadcast(word, source=size - 1),
            "all": team.gather(word),
            "first": team.gather(word, ranks=1),
            "first two": team.gather(word, ranks=2),
            "divide": team.divide(*jobs),
            "one job": team.divide(lambda: team.rank),
            "no job": team.divide(),
        }

    words, factor = ["", "x", "xx"][:size], {1: 1, 2: 3, 3: 6}[size]
    for rank, results in enumerate(on_every_rank(size, program)):
        assert results == {
            "sum": [[factor, 3 * factor], [2 * factor, 4 * factor]],
            "broadcast": words[-1],
            "all": words,
            "first": words if rank < 1 else [words[rank]],
            "first two": words if rank < 2 else [words[rank]],
            "divide": tuple(enumerate({1: [0, 0, 0, 0], 2: [0, 1, 0, 1], 3: [0, 1, 2, 0]}[size])),
            "one job": (0,),
            "no job": (),
        }


def test_tensors_of_any_kind_arrive_whole():
    item = [
        torch.arange(6).view(2, 3).T,
        torch.ones(2, requires_grad=True) * 2,
        torch.tensor(0.5, dtype=torch.bfloat16),
        torch.empty(0, 3),
        torch.nn.Parameter(torch.ones(1)),
    ]
    _, received = on_every_rank(2, lambda team: team.broadcast(None if team.rank else item))
    torch.testing.assert_close(received, item)
    received[0].add_(1)
    assert received[0][0, 0] == 1


def test_one_process_runs_jobs_side_by_side_on_a_share_of_the_threads():
    both = threading.Barrier(2, timeout=10)

    def job():
        both.wait()
        return torch.get_num_threads()

    torch.set_num_threads(4)
    try:
        assert Team().divide(job, job) == (2, 2)
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("ending", "expected", "message"),
    [
        ("death", TrpoError, "Worker 1 was killed by SIGKILL"),
        ("failure", TrpoError, "Worker 1 failed: no licence"),
        ("interrupt", KeyboardInterrupt, None),
    ],
)
def test_a_wait_ends_with_the_cause_although_no_socket_closes(ending, expected, message):
    """As on macOS, where gloo's transport does not notice that one has."""
    deaths, over = [], threading.Event()

    def program(team):
        if team.rank == 0:
            try:
                with pytest.raises(expected, match=message) as caught:
                    team.gather(None)
                team.part(caught.value)
                return "ended"
            finally:
                over.set()
        sockets = team._link._group
        if ending == "death":
            deaths.append("Worker 1 was killed by SIGKILL.")
        elif ending == "failure":
            team.part(TrpoError("no licence"))
        else:
            threading.Timer(0.05, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
        over.wait()
        team.part(KeyboardInterrupt())
        del sockets
        return None

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert on_every_rank(2, program, lambda: deaths and deaths[0]) == ["ended", None]
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize(("gpus", "by_nccl"), [([0, 1], True), ([0, 0], False), ([0, None], False)])
def test_sums_go_by_nccl_only_if_each_rank_has_a_gpu_of_its_own(monkeypatch, gpus, by_nccl):
    class StandIn:
        Options = tuple

        def __init__(self, store, rank, size, options):
            self.allreduce, self.shutdown = dist.ProcessGroupGloo(store, rank, size).allreduce, tuple

    monkeypatch.setattr(dist, "ProcessGroupNCCL", StandIn, raising=False)
    monkeypatch.setattr(dist, "is_nccl_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid=device.index))

    def program(team):
        team.use_gpus(torch.device("cpu") if gpus[team.rank] is None else torch.device("cuda", gpus[team.rank]))
        return team._link.has_gpus and team._link.sum_on_gpus(torch.tensor([1.0 + team.rank])).item() == 3

    assert on_every_rank(2, program) == [by_nccl] * 2
