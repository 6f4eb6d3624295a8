import errno
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trpo
from tests.support import ENVIRONMENT, finish, metrics, same_weights, snapshot, start, summary, train, wait_for
from tests.toys import Faulty, Residual, Seek
from trpo import TrpoError
from trpo.storage.run_folder import RunFolder

RUN = Path("run")
COMMAND = ["env=tests.toys:Seek", "run_dir=run", "batch_steps=128", "num_envs=4", "eval.episodes=2"]


class Interrupted(Seek):
    """Sends its process SIGINT once all envs together have taken `steps_left` steps."""

    steps_left = -1

    def step(self, action):
        Interrupted.steps_left -= 1
        if Interrupted.steps_left == 0:
            signal.raise_signal(signal.SIGINT)
        return super().step(action)


def checkpoint():
    return torch.load(RUN / "checkpoint.pt", weights_only=True)["learner"]


def board_steps(tag="update/kl"):
    return [event.step for event in EventAccumulator(str(RUN)).Reload().Scalars(tag)]


def test_a_stopped_run_goes_on_where_it_was():
    settings = {"adapt_noise": False, "total_steps": 8192, "batch_steps": 1024, "run_dir": RUN, "algo": "momentum"}
    Interrupted.steps_left = 4096 + 500
    with pytest.raises(KeyboardInterrupt):
        train(Interrupted, **settings)
    half = checkpoint()
    assert (summary(RUN)["status"], summary(RUN)["steps"], half["steps"]) == ("stopped", 4096, 4096)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

    Interrupted.steps_left = -1
    train(Interrupted, **settings)
    whole, lines = checkpoint(), metrics(RUN)
    assert 4096 < -Interrupted.steps_left < 4096 + 1024  # no batch again; the check-up and evaluation take a few
    assert [line["step"] for line in lines] == board_steps() == list(range(1024, 8193, 1024))
    assert (np.diff([line["seconds"] for line in lines]) > 0).all()
    assert whole["policy"]["network.encoder.normaliser.rows"] == 8192
    assert whole["critic"]["steps"] == half["critic"]["steps"] + 4 * 8 * 4
    unbroken = metrics(train(Seek, **settings | {"run_dir": "unbroken"}).dir)
    for name in ("update/max_kl", "policy/std"):
        assert [line[name] for line in lines] == [line[name] for line in unbroken]


class Predictable(Seek):
    """Has no state that a checkpoint would miss, when batches end with its episodes."""

    def reset(self, *, seed=None, options=None):
        self.position, self.time = 0.5, 0
        return self.show(), {}


def test_resuming_restores_everything_but_the_envs():
    constant = {"algo": {"name": "nesterov", "final_kl_fraction": 1}, "policy": {"final_std": None}, "batch_steps": 160}
    train(Predictable, total_steps=320, run_dir=RUN, **constant)
    extended = train(Predictable, total_steps=640, run_dir=RUN, **constant)
    assert same_weights(extended.policy, train(Predictable, total_steps=640, **constant).policy)


def test_a_finished_run_does_nothing_and_changed_settings_are_refused():
    first = train(Seek, run_dir=RUN)
    files = snapshot(RUN)
    again = train(Seek, run_dir=RUN, checkpoint_seconds=5)
    assert same_weights(again.policy, first.policy)
    assert again.summary["eval_return"] == first.summary["eval_return"]
    with pytest.raises(TrpoError, match=r"gamma: 0.99 before, 0.9 now\n  env.kwargs: \{\} before, \{'unit': 2\} now"):
        train(Seek, run_dir=RUN, gamma=0.9, env={"kwargs": {"unit": 2}}, total_steps=1024)
    with pytest.raises(TrpoError, match="total_steps: 512 before, 256 now"):
        train(Seek, run_dir=RUN, total_steps=256)
    assert snapshot(RUN) == files


def test_a_second_writer_is_refused():
    with RunFolder("run", "Seek"), pytest.raises(TrpoError, match="Another process is training in run"):
        train(Seek, run_dir=RUN)


@pytest.mark.parametrize("name", ["notes.txt", "config.yaml", "checkpoint.pt"])
def test_a_folder_of_other_files_is_refused_untouched(name):
    RUN.mkdir()
    (RUN / name).write_text("mine")
    with pytest.raises(TrpoError, match=f"holds other files, such as {name}"):
        train(Seek, run_dir=RUN)
    assert snapshot(RUN) == {name: b"mine"}


@pytest.mark.parametrize("removed", [["checkpoint.pt"], ["checkpoint.pt", "policy.pt"]])
def test_a_run_without_its_checkpoint_is_never_overwritten(removed):
    train(Seek, run_dir=RUN)
    for name in removed:
        (RUN / name).unlink()
    files = snapshot(RUN)
    with pytest.raises(TrpoError, match=r"no checkpoint\.pt"):
        train(Seek, run_dir=RUN)
    assert snapshot(RUN) == files


def test_a_run_that_failed_at_once_can_be_corrected_in_place():
    with pytest.raises(TrpoError):
        train(Seek, run_dir=RUN, env={"kwargs": {"unti": 2}})
    assert "unti" in summary(RUN)["error"]
    assert train(Seek, run_dir=RUN, env={"kwargs": {"unit": 2}}).summary["status"] == "finished"


def test_runs_started_in_one_second_get_a_folder_each():
    with RunFolder(None, "ALE/Pong-v5") as first, RunFolder(None, "ALE/Pong-v5") as second:
        assert sorted(Path("runs").iterdir()) == sorted([first.shown, second.shown])


def test_after_a_nan_the_checkpoint_is_clean():
    with pytest.raises(TrpoError, match=r"NaN in observation\[0\], at step 100"):
        train(partial(Faulty, "observation", at=100), run_dir=RUN)
    assert (summary(RUN)["status"], checkpoint()["steps"]) == ("failed", 384)
    assert all(tensor.isfinite().all() for tensor in trpo.load(RUN).state_dict().values())


def test_a_write_that_fails_halfway_leaves_the_previous_checkpoint(monkeypatch):
    first = train(Seek, run_dir=RUN)
    write = Path.write_bytes

    def fill_the_disk(path, data):
        if len(data) < 10_000:
            return write(path, data)
        write(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(TrpoError, match=r"checkpoint\.pt: No space left"):
        patch.setattr(Path, "write_bytes", fill_the_disk)
        train(Seek, run_dir=RUN, total_steps=1024)
    assert same_weights(trpo.load(RUN / "checkpoint.pt"), first.policy)
    assert not list(RUN.glob(".*partial*"))
    train(Seek, run_dir=RUN, total_steps=1024)
    assert [line["step"] for line in metrics(RUN)] == board_steps() == list(range(128, 1025, 128))


def test_the_command_reports_a_refused_write_in_one_line():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    code, output = finish(start("train", *COMMAND, preexec_fn=limit_file_size))
    assert (code, output.splitlines()[-1]) == (
        1,
        f"Error: Could not write {RUN.absolute()}/checkpoint.pt: File too large",
    )
    assert "Traceback" not in output


def test_init_from_starts_a_new_run_with_the_trained_weights():
    trained = train(Seek, total_steps=3072)
    run = train(Seek, init_from=trained.dir, total_steps=128, algo={"max_kl": 1e-6})
    assert [(line["step"], line["policy/std"]) for line in metrics(run.dir)] == [(128, pytest.approx(0.35))]
    assert run.summary["eval_return"] == pytest.approx(trained.summary["eval_return"], abs=0.05)
    with pytest.raises(TrpoError, match=r"another policy\.hidden"):
        train(Seek, init_from=trained.dir, policy={"network": Residual})
    with pytest.raises(TrpoError, match="made for the observation space"):
        train("Pendulum", init_from=trained.dir)


def test_init_from_rescales_the_inputs_of_a_policy_only_within_the_trust_region():
    trained = train(Seek, total_steps=2048, normaliser_min_std=2)
    assert trained.policy.network.encoder.normaliser.scale.max() == 0.5
    run = train(Seek, init_from=trained.policy, total_steps=128, algo={"max_kl": 1e-5})
    assert run.summary["eval_return"] == pytest.approx(trained.summary["eval_return"], abs=0.05)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_exits_even_while_the_env_hangs(number):
    process = start("train", *COMMAND, "env=tests.toys:Faulty", "+env.kwargs={fault:hang,at:100}")
    wait_for(lambda: (RUN / "metrics.jsonl").exists() and (RUN / "metrics.jsonl").read_text().count("\n") == 3)
    process.send_signal(number)
    code, output = finish(process)
    assert (code, summary(RUN)["status"], checkpoint()["steps"]) == (128 + number, "stopped", 384)
    assert "repeat the command with run_dir=run" in output
    assert "Traceback" not in output


def test_twenty_sigkills_end_in_one_clean_run():
    # Forks of one process that has imported torch, so that twenty starts take seconds.
    killer = f"""
import os, random, signal, sys, time
import trpo.training.run, trpo.cli.launch, trpo.cli.train
sys.argv[1:] = {[*COMMAND, "total_steps=38400", "checkpoint_seconds=0.02", "critic.epochs=1"]}
random.seed(0)
size = lambda: os.path.getsize("run/metrics.jsonl") if os.path.exists("run/metrics.jsonl") else 0
for kill in range(20):
    before = size()
    if not (child := os.fork()):
        trpo.cli.train.main()
        os._exit(0)
    while kill % 4 and size() == before:  # every fourth kill falls in the start-up
        time.sleep(0.001)
    time.sleep(random.uniform(0, 0.08 if kill % 4 else 0.4))
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
trpo.cli.train.main()
"""
    done = subprocess.run([sys.executable, "-c", killer], env=ENVIRONMENT, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Resuming") > 10
    assert (summary(RUN)["status"], summary(RUN)["steps"]) == ("finished", 38400)
    assert [line["step"] for line in metrics(RUN)] == board_steps() == list(range(128, 38401, 128))
    assert not list(RUN.glob(".*partial*"))


@pytest.mark.parametrize("pack", [gym.make, lambda name: partial(gym.make, name)], ids=["object", "partial"])
def test_another_env_in_the_same_folder_is_refused(pack):
    train(pack("CartPole-v1"), run_dir=RUN)
    with pytest.raises(TrpoError, match=r"env\.id: .*CartPole.* before, .*Pendulum"):
        train(pack("Pendulum-v1"), run_dir=RUN)


def test_a_failing_evaluation_costs_no_update_and_can_be_turned_off():
    class Licensed(Seek):
        """For evaluation, it is good only until the run's log is opened."""

        def __init__(self, evaluates=False):
            super().__init__()
            self.evaluates = evaluates

        def step(self, action):
            assert not (self.evaluates and (RUN / "metrics.jsonl").exists()), "no licence left"
            return super().step(action)

    with pytest.raises(AssertionError, match="no licence left"):
        train(Licensed, run_dir=RUN, eval={"every": 128, "env_kwargs": {"evaluates": True}})
    assert checkpoint()["steps"] == 128
    assert train(Licensed, run_dir=RUN, eval={"episodes": 0}).summary["steps"] == 512


def test_an_env_may_fork_and_change_directory(tmp_path):
    children = []

    def make():
        os.chdir(tmp_path.parent)
        children.append(multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,)))
        children[-1].start()
        return Seek()

    try:
        for total_steps in (128, 256):  # the children of the first run must not hold the lock
            os.chdir(tmp_path)
            assert train(make, run_dir=RUN, total_steps=total_steps).summary["steps"] == total_steps
    finally:
        for child in children:
            child.terminate()
            child.join()
    assert {child.exitcode for child in children} == {-signal.SIGTERM}


def test_a_signal_in_the_middle_of_a_policy_step_saves_the_update_before(monkeypatch):
    class Interrupting(Residual):
        def forward(self, x):
            if torch.is_grad_enabled() and (RUN / "metrics.jsonl").exists() and len(metrics(RUN)) == 3:
                # What is left when the interrupt lands while torch swaps the trial weights back.
                monkeypatch.setattr(self, "half_swapped", self.first.weight * 1, raising=False)
                signal.raise_signal(signal.SIGINT)
            return super().forward(x)

    with pytest.raises(KeyboardInterrupt):
        train(Seek, run_dir=RUN, policy={"network": Interrupting})
    assert (summary(RUN)["status"], checkpoint()["steps"]) == ("stopped", 384)
