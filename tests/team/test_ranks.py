import os
import shutil
import signal
import socket
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import trpo
from tests.support import finish, is_running, last_update, metrics, same_weights, start, summary, train, wait_for
from tests.toys import Faulty, Gated, Seek
from trpo import TrpoError
from trpo.models import distributions
from trpo.optim import get_params

COMMAND = ["run_dir=run", "batch_steps=128", "num_envs=4", "eval.episodes=2", "checkpoint_seconds=0"]


def pids():
    return [int(path.stem) for path in Path().glob("*.pid")]


def faulty(fault, at=100):
    return ["env=tests.toys:Faulty", f"+env.kwargs={{fault:{fault},at:{at},in_worker:true,pid_folder:.}}"]


@pytest.mark.parametrize(("workers", "num_envs"), [(2, 3), (3, 4)])
def test_a_step_on_several_ranks_equals_the_step_on_one_with_the_same_data(monkeypatch, workers, num_envs):
    class Repeatable(Seek):
        """Gives every env the same noise, in whichever process makes it, so the data depends on the seeds alone."""

        def __init__(self):
            super().__init__()
            distributions.Gaussian.noise = lambda self, log_std, steps, envs: (
                torch.arange(steps).sin().view(-1, 1, 1).expand(-1, envs, 1)
            )

    monkeypatch.setattr(distributions.Gaussian, "noise", distributions.Gaussian.noise)
    settings = {"num_envs": num_envs, "total_steps": 240, "batch_steps": 240, "algo": {"cg_iters": 3}}
    alone, shared = (
        last_update(Repeatable, workers=count, noise_hold=1, critic={"minibatch": 240}, **settings)
        for count in (1, workers)
    )
    assert alone.metrics["update/accepted"]
    for name in ("step", "episode/return", "update/kl", "update/gain", "critic/loss"):
        assert shared.metrics[name] == pytest.approx(alone.metrics[name], rel=1e-3)
    torch.testing.assert_close(shared.policy.state_dict(), alone.policy.state_dict(), atol=1e-5, rtol=1e-4)


def test_runs_repeat_exactly_and_resume_with_another_count():
    first, second = (train(Gated, workers=2, run_dir=name) for name in ("first", "second"))
    assert same_weights(first.policy, second.policy)
    train(Gated, workers=1, run_dir="first", total_steps=768)
    assert train(Gated, workers=2, run_dir="first", total_steps=1024).summary["status"] == "finished"
    assert [line["step"] for line in metrics("first")] == list(range(128, 1025, 128))


def listening_addresses(pid):
    """As Linux writes them: in hexadecimal, with each four bytes reversed."""
    held = {os.path.realpath(link).rpartition("/")[2] for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for table in Path(f"/proc/{pid}/net").glob("tcp*") for line in table.read_text().splitlines()]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held}


def test_workers_listen_on_loopback_only_and_end_when_iterate_is_left(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "the-clusters")
    for _ in trpo.iterate(partial(Faulty, pid_folder="."), workers=2):
        assert not torch.distributed.is_initialized() and os.environ["GLOO_SOCKET_IFNAME"] == "the-clusters"
        if sys.platform == "linux":
            assert all(listening_addresses(pid) in ({"0100007F"}, {f"{1 << 24:032X}"}) for pid in pids())
        break
    assert [pid for pid in pids() if is_running(pid)] == [os.getpid()]
    assert len(pids()) == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reward", "Worker 1 failed: Env 2 returned NaN in reward, at step 100"),
        ("raise", r"(?s)Worker 1 failed:\nTraceback.*toys.py.*the simulator broke"),
        ("die", "Worker 1 was killed by SIGKILL"),
    ],
)
def test_a_failing_worker_ends_the_run_with_its_cause(fault, message):
    with pytest.raises(TrpoError, match=message) as caught:
        train(partial(Faulty, fault, 100, in_worker=True, pid_folder="."), workers=2, run_dir="run")
    assert (summary("run")["status"], summary("run")["steps"], summary("run")["error"]) == (
        "failed",
        384,
        str(caught.value),
    )
    assert get_params(trpo.load("run")).isfinite().all()
    assert [pid for pid in pids() if is_running(pid)] == [os.getpid()]


def test_a_worker_that_ends_as_it_starts_is_named(monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("true"))
    with pytest.raises(TrpoError, match="Worker 1 exited with code 0"):
        last_update(Seek, workers=2)


@pytest.mark.parametrize(
    ("number", "fault"), [(signal.SIGINT, "null"), (signal.SIGINT, "hang"), (signal.SIGKILL, "hang")]
)
def test_no_worker_outlives_the_command(number, fault):
    process = start("train", *COMMAND, *faulty(fault), "workers=2", start_new_session=True)
    wait_for(lambda: Path("run/checkpoint.pt").exists() and summary("run")["steps"] >= 384)
    os.killpg(process.pid, number)  # as a terminal does
    code, output = finish(process, 30)
    assert code == {signal.SIGINT: 130, signal.SIGKILL: -9}[number]
    assert "Traceback" not in output
    assert len(pids()) == 2
    wait_for(lambda: not any(map(is_running, pids())), 10)


def on_two_nodes(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [start("train", *COMMAND, *arguments, launcher=[*torchrun, f"--node-rank={rank}"]) for rank in (0, 1)]
    return [finish(node) for node in nodes]


def test_two_torchrun_nodes_equal_two_workers():
    assert [code for code, _ in on_two_nodes("env=tests.toys:Seek", "total_steps=512")] == [0, 0]
    assert same_weights(trpo.load("run"), train(Seek, workers=2).policy)


def test_a_dead_torchrun_node_ends_the_other():
    (code, output), _ = on_two_nodes(*faulty("die"))
    assert code != 0
    assert "Error: Worker 1 died" in output
    assert summary("run")["steps"] == 384
    assert np.isfinite(trpo.load("run").act([0, 0.1])).all()
    assert not any(map(is_running, pids()))


def test_workers_know_ids_registered_at_run_time_and_a_fork_does_not_hide_a_death(monkeypatch):
    def make():
        if sys.argv[0].endswith("worker.py") and not os.fork():
            Path(f"{os.getpid()}.pid").touch()
            time.sleep(600)
        return gym.make("Doomed-v0", disable_env_checker=True)

    spec = gym.envs.registration.EnvSpec("Doomed-v0", Faulty, kwargs={"fault": "die", "in_worker": True})
    monkeypatch.setitem(gym.registry, "Doomed-v0", spec)
    with pytest.raises(TrpoError, match="Worker 1 was killed by SIGKILL"):
        last_update(make, workers=2)
    assert pids()
    assert not any(map(is_running, pids()))


def test_two_threads_learn_what_one_does():
    one, two = (last_update(Gated, threads=count, algo={"fisher_fraction": 0.5}) for count in (1, 2))
    assert same_weights(one.policy, two.policy)
