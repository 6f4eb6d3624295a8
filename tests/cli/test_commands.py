import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import ENVIRONMENT, ROOT, finish, metrics, start, summary, train

LOGGED = {
    *("step", "seconds", "episode/return", "episode/length", "policy/entropy", "policy/std"),
    *(f"update/{name}" for name in ("kl", "max_kl", "gain", "expected_gain", "backtracks", "outcome", "cg_residual")),
    *("update/accepted", "critic/explained_variance", "time/collect", "time/policy", "time/critic"),
}


def test_train_then_evaluate_give_the_same_score():
    code, output = finish(start("train", "env=Pendulum-v1", "total_steps=4e3", "eval.episodes=3"))
    (folder,) = Path("runs").iterdir()
    assert code == 0
    assert re.search(r"steps, return \S+, [\d,]+ steps/s, [\d:]+ left", output)
    assert "\r" not in output
    assert f"Run folder  {folder}" in output
    assert {"config.yaml", "summary.json", "policy.pt", "best.pt", "checkpoint.pt"} < set(os.listdir(folder))
    assert metrics(folder)[-1].keys() >= LOGGED
    assert {"trpo", "torch", "gymnasium"} < summary(folder)["versions"].keys()
    code, output = finish(start("evaluate", folder, "--episodes=3"))
    assert (code, output.split()[:2]) == (0, ["Score", f"{summary(folder)['eval_return']:.5g}"])


def test_a_terminal_gets_a_bar():
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    command = [sys.executable, ROOT / "scripts/train.py", "total_steps=2048", "eval.episodes=0"]
    with subprocess.Popen(command, stdout=terminal, env=ENVIRONMENT):
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(reader, 4096):
                shown += chunk
    assert re.search(r"\rCartPole-v1 100%\|.+\| .* return \S+, [\d,]+ steps/s, 00:00 left", shown.decode())


@pytest.mark.parametrize("script", ["evaluate", "export"])
def test_a_damaged_policy_gets_one_line(script):
    run = train("CartPole", run_dir="run", total_steps=128)
    (run.dir / "policy.pt").write_text("no policy")
    assert finish(start(script, "run")) == (1, "Error: run/policy.pt is damaged, or was not written by trpo.\n")


def test_an_exception_in_the_env_keeps_its_traceback():
    code, output = finish(start("train", "env=tests.toys:Faulty", "env.kwargs.fault=raise", "run_dir=run"))
    assert code == 1
    assert re.search(r'toys\.py", line \d+, in step\n.*\nOSError: the simulator broke', output)
    assert summary("run")["error"] == "OSError: the simulator broke"


def test_memory_is_flat_over_a_run_of_ten_times_the_updates():
    script = """
import resource, trpo
for updates in (25, 250):
    trpo.train("CartPole", total_steps=128 * updates, batch_steps=128, checkpoint_seconds=0.1, progress=False)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    usual, long = map(int, subprocess.check_output([sys.executable, "-c", script], env=ENVIRONMENT).split())
    assert long < 1.01 * usual
