import json
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import joblib
import pytest
import torch
import yaml
from hydra import compose, initialize_config_dir

import trpo
from tests.support import is_running, metrics, wait_for
from trpo.cli import job_process, sweep_job
from trpo.cli.overrides import prepare
from trpo.cli.plugins import fit_plugins
from trpo.cli.train import main
from trpo.settings.conf import CONF
from trpo.storage.run_folder import RunFolder
from trpo.team.signals import STOP_SIGNALS

SCRIPT = Path(__file__).parents[2] / "scripts" / "train.py"
TINY = "total_steps=256 batch_steps=64 num_envs=2 critic.epochs=1 eval.episodes=2"
ENVS = '''
import atexit, ctypes, os, resource, signal, sys, time
from pathlib import Path

import gymnasium
import numpy as np


class Toy(gymnasium.Env):
    """Pays `pay` a step for 4 steps. `fault` strikes in the third batch."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault="none", pay=1.0):
        self.fault, self.pay, self.steps = fault, pay, 0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        if seed is not None:  # the check-up's steps come before training's seed
            self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        if self.steps == 80:
            if self.fault == "raise":
                raise ValueError("the arm fell off")
            if self.fault == "exit":
                sys.exit(0)
            if self.fault == "vanish":
                os._exit(0)
            if self.fault == "segfault":
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                ctypes.string_at(0)
            if self.fault == "kill":
                if not (helper := os.fork()):
                    time.sleep(600)
                Path("helper.pid").write_text(str(helper))
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "preempt" and not Path("at_requeue.jsonl").exists():
                os.kill(os.getpid(), signal.SIGUSR2)
            if self.fault.startswith("SIG"):
                os.kill(os.getppid(), signal.Signals[self.fault])
                time.sleep(600)
            if self.fault == "wait" and not Path("at_requeue.jsonl").exists():
                Path("launched.pid").write_text(f"{os.getppid()} {os.getpid()}")
                time.sleep(600)
        return np.zeros(1, np.float32), self.pay, self.time == 4, False, {"heat/core": self.pay}


def logging_toy():
    """Leaves its log to be flushed at the exit."""
    log = open(f"{os.getpid()}.log", "a")
    atexit.register(log.write, "closed")
    return Toy()


def in_processes(**kwargs):
    return gymnasium.vector.AsyncVectorEnv([lambda: Toy(**kwargs)] * 2)


gymnasium.register("Toys/Toy-v0", Toy)
'''


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "sweep_envs.py").write_text(ENVS)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def train(monkeypatch, capsys):
    """Runs the command in this process, and gives its exit code and all that it printed."""
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}

    def run(arguments):
        monkeypatch.setattr(sys, "argv", ["trpo-train", *shlex.split(arguments)])
        code = 0
        try:
            main()
        except SystemExit as ending:
            code = ending.code
        printed = "".join(capsys.readouterr())
        return (1, printed + code) if isinstance(code, str) else (code, printed)

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def start():
    """Starts the command as a shell would: in a process group of its own."""
    started = []

    def run(arguments, **options):
        command = [sys.executable, SCRIPT, *shlex.split(arguments)]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, start_new_session=True, **output, **options))
        return started[-1]

    yield run
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def finish(process):
    """The output ends only once every process that the command started has closed it."""
    printed = process.communicate(timeout=180)[0]
    return process.returncode, printed


def job(part=""):
    (folder,) = (path for path in Path("sweep").glob(f"*{part}*") if (path / "config.yaml").exists())
    return folder


def summary(part=""):
    return json.loads((job(part) / "summary.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_job_equals_the_same_run_alone_and_the_command_resumes(train):
    Path("sweep").mkdir()
    Path("sweep/notes.txt").write_text("mine")
    command = f"env=CartPole -m {TINY} seed=0,1 run_dir=sweep"
    code, printed = train(command)
    assert code == 0
    assert "trpo-report sweep" in printed and "tensorboard --logdir sweep" in printed
    assert job("seed=1").name == ",".join(sorted(["env=CartPole", "seed=1", *TINY.split()]))

    assert train(f"env=CartPole {TINY} seed=1 run_dir=alone")[0] == 0
    first, second, alone = (trpo.load(run).state_dict() for run in (job("seed=0"), job("seed=1"), "alone"))
    assert all(torch.equal(second[name], alone[name]) for name in alone)
    assert not all(torch.equal(first[name], alone[name]) for name in alone)

    before = contents(job("seed=1"))
    assert train(command)[0] == 0
    assert contents(job("seed=1")) == before
    assert Path("sweep/notes.txt").read_text() == "mine"

    assert train(f"env=CartPole {TINY} seed=1 total_steps=512 run_dir={job('seed=1')}")[0] == 0
    assert summary("seed=1")["steps"] >= 512


def test_two_launches_and_an_id_with_a_slash_get_a_folder_each(train):
    for _ in range(2):
        assert train(f"-m env=sweep_envs:Toys/Toy-v0 {TINY}")[0] == 0
    assert len(list(Path("runs").iterdir())) == 2
    assert len(list(Path("runs").glob("*/*/policy.pt"))) == 2


def test_failed_jobs_are_recorded_and_listed_and_the_others_finish(train):
    code, printed = train(f"-m env=sweep_envs:Toy {TINY} env.kwargs.fault=raise,exit,none run_dir=sweep")
    assert code == 1
    assert summary("none")["status"] == "finished"
    for part, error in (("raise", "ValueError: the arm fell off"), ("exit", "SystemExit: 0")):
        assert (summary(part)["status"], summary(part)["error"]) == ("failed", error)
        assert summary(part)["steps"] >= 128
        assert 'sweep_envs.py", line' in summary(part)["traceback"]
        assert f"{job(part).name}\n    {error}" in printed.partition("2 of 3 jobs in sweep failed")[2]
    assert 'raise ValueError("the arm fell off")' in printed


DEATHS = {
    "segfault": "Its process was killed by SIGSEGV.",
    "vanish": "Its process exited with code 0.",
    "kill": "Its process was killed by SIGKILL.",
}


def test_a_job_that_dies_costs_only_itself(train):
    code, printed = train(f"-m env=sweep_envs:Toy {TINY} env.kwargs.fault={','.join(DEATHS)},none run_dir=sweep")
    assert code == 1 and summary("none")["eval_return"] == 4
    for fault, error in DEATHS.items():
        assert (summary(fault)["status"], summary(fault)["error"]) == ("failed", error)
        assert f"{job(fault).name}\n    {error}" in printed.partition("3 of 4 jobs in sweep failed")[2]
    wait_for(lambda: not is_running(Path("helper.pid").read_text()), 10)


def test_each_job_is_a_process_that_ends_as_a_program_does(train):
    assert train(f"-m env=sweep_envs:logging_toy {TINY} seed=0,1")[0] == 0
    assert [log.read_text()[:6] for log in Path().glob("*.log")] == ["closed"] * 2


def test_a_job_in_a_new_interpreter_as_on_macos_knows_hydras_interpolations(train, monkeypatch):
    monkeypatch.setattr(job_process, "_CONTEXT", multiprocessing.get_context("spawn"))
    assert train(f"-m env=sweep_envs:Toy {TINY} env.kwargs.pay=${{hydra:job.num}} run_dir=sweep")[0] == 0
    assert summary()["eval_return"] == 0


def test_refused_jobs_keep_their_settings_as_typed(train):
    code, printed = train(f"-m env=Nope,CartPole gamma=7,0.9 {TINY} run_dir=sweep")
    assert code == 1 and "3 of 4 jobs in sweep failed" in printed and "Traceback" not in printed
    assert "gamma must be" in summary("CartPole*gamma=7")["error"]
    assert "no preset or gymnasium env Nope" in summary("Nope*gamma=0.9")["error"]
    settings = yaml.safe_load((job("Nope*gamma=7") / "config.yaml").read_text())
    assert (settings["env"]["id"], settings["gamma"]) == ("Nope", 7)


def test_a_failure_leaves_a_trained_or_locked_folder_alone(train):
    Path("presets/env").mkdir(parents=True)
    preset = Path("presets/env/Mine.yaml")
    command = f"-m env=Mine {TINY} --config-dir presets run_dir=sweep"
    preset.write_text("# @package _global_\nenv: {id: Nope}\n")
    assert train(command)[0] == 1

    preset.write_text("# @package _global_\nenv: {id: CartPole-v1}\n")
    before = contents(job())
    with RunFolder(str(job()), ""):
        assert "Another process is training" in train(command)[1]
    assert contents(job()) == before

    assert train(command)[0] == 0
    before = contents(job())
    preset.write_text("# @package _global_\nenv: {id: Nope}\n")
    assert train(command)[0] == 1
    assert contents(job()) == before


def test_a_sweep_does_not_overwrite_the_file_of_another_hydra_app(train):
    Path("multirun.yaml").write_text("mine")
    code, printed = train(f"-m {TINY} run_dir=.")
    assert code == 1 and "would overwrite multirun.yaml" in printed
    assert Path("multirun.yaml").read_text() == "mine"


def test_a_long_job_says_how_far_it_is_and_draws_no_bar(train, monkeypatch):
    monkeypatch.setattr(sweep_job, "_POLL_SECONDS", 0.001)
    monkeypatch.setattr(sweep_job, "_LINE_SECONDS", 0)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printed = train(f"-m env=sweep_envs:Toy {TINY} run_dir=sweep")[1]
    assert f"Running   {job().name}: 256 steps, return 4" in printed
    assert "\r" not in printed


def test_optuna_maximises_survives_a_failed_trial_and_resumes(train):
    search = "hydra/sweeper=optuna hydra.sweeper.n_trials=3 env.kwargs.pay=nan,1,0,2"
    command = f"-m env=sweep_envs:Toy {TINY} {search} run_dir=sweep"
    code, printed = train(command)
    assert code == 1 and summary("pay=nan")["status"] == "failed"
    assert summary("pay=1")["eval_return"] == 4
    assert yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())["best_value"] == 8
    assert f"Best trial    {job('pay=2').name}: score 8" in printed
    before = {folder: contents(folder) for folder in Path("sweep").glob("*pay=[0-9]*")}
    train(command)
    assert {folder: contents(folder) for folder in Path("sweep").glob("*pay=[0-9]*")} == before


def test_optuna_survives_a_death_and_prints_the_trial_of_its_file_among_equals(train):
    search = "hydra/sweeper=optuna hydra.sweeper.n_trials=5 env.kwargs.fault=vanish,none 'gamma=interval(0.5,0.9)'"
    printed = train(f"-m env=sweep_envs:Toy {TINY} {search} run_dir=sweep")[1]
    statuses = [json.loads(path.read_text())["status"] for path in Path("sweep").glob("*/summary.json")]
    assert len(statuses) == 5 and "failed" in statuses and statuses.count("finished") > 1
    gamma = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())["best_params"]["gamma"]
    (best,) = (path for path in Path("sweep").glob("*/config.yaml") if f"gamma: {gamma}" in path.read_text())
    assert f"Best trial    {best.parent.name}: score 4" in printed


@pytest.mark.parametrize(("limit", "result"), [(5, "(limit 5)"), (2, "(over its limit of 2)")])
def test_optuna_prefers_the_trial_that_keeps_the_limit_or_breaks_it_least(train, limit, result):
    search = "hydra/sweeper=optuna hydra/sweeper/sampler=grid env.kwargs.pay=2,1"
    printed = train(f"-m env=sweep_envs:Toy {TINY} {search} limits.heat/core={limit} run_dir=sweep")[1]
    assert yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())["best_params"] == {"++env.kwargs.pay": 1}
    assert f"Best trial    {job('pay=1').name}: score 4, heat/core 4 {result}" in printed


def test_optuna_with_no_finished_trial_lists_the_causes(train):
    code, printed = train("-m hydra/sweeper=optuna hydra.sweeper.n_trials=2 'gamma=interval(2.0,3.0)'")
    assert code == 1 and "2 of 2 jobs" in printed and "Error" not in printed


def test_joblib_runs_custom_envs_side_by_side_and_outlives_a_death(start):
    Path("env").mkdir()
    Path("env/Toy.yaml").write_text("env: {id: 'sweep_envs:Toy'}")
    jobs = "env=Toy,sweep_envs:in_processes env.kwargs.pay=2 env.kwargs.fault=segfault,none --config-dir ."
    code, printed = finish(start(f"-m {jobs} {TINY} hydra/launcher=joblib hydra.launcher.n_jobs=2 run_dir=sweep"))
    assert code == 1 and "2 of 4 jobs in sweep failed" in printed
    assert summary("none*Toy")["eval_return"] == summary("none*in_processes")["eval_return"] == 8
    assert summary("segfault*Toy")["error"] == DEATHS["segfault"]
    assert 'sweep_envs.py", line' in printed.partition("Segmentation fault")[2]


def joblib_jobs_at_a_time(overrides, *options):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        plugin = prepare(["hydra/launcher=joblib", *options])
        config = compose("config", plugin, return_hydra_config=True)
        config.hydra.overrides.task = overrides.split()
        fit_plugins(config)
    return config.hydra.launcher.n_jobs


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_joblib_counts_only_the_cores_it_may_use():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert joblib_jobs_at_a_time("seed=0,1") == 1
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(
    ("overrides", "at_a_time"),
    [("seed=0", 8), ("workers=2", 4), ("workers=1,2 threads=2", 2), ("workers=9", 1), ("env=Ant,Wide", 2)],
)
def test_joblib_leaves_each_job_its_cores(overrides, at_a_time, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    Path("env").mkdir()
    Path("env/Wide.yaml").write_text("# @package _global_\nworkers: 4\n")
    options = ["env=Wide", "--config-dir=."] if "Wide" in overrides else []
    assert joblib_jobs_at_a_time(overrides, *options) == at_a_time


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2])
def test_a_signal_saves_the_running_job_and_starts_no_other(train, number):
    code, printed = train(f"-m env=sweep_envs:Toy {TINY} env.kwargs.fault={number.name} seed=0,1 run_dir=sweep")
    assert code == 128 + number
    assert "repeat the command with run_dir=sweep\n" in printed
    assert summary()["status"] == "stopped"
    assert torch.load(job() / "checkpoint.pt")["learner"]["steps"] == metrics(job())[-1]["step"] == 128


@pytest.mark.parametrize(
    ("launcher", "number", "code"),
    [("hydra/launcher=joblib hydra.launcher.n_jobs=2", signal.SIGINT, 130), ("", signal.SIGKILL, -9)],
    ids=["Ctrl-C while one of joblib's processes is idle", "the sweep is killed"],
)
def test_a_job_is_saved_and_no_process_is_left(start, launcher, number, code):
    process = start(f"-m env=sweep_envs:Toy {TINY} env.kwargs.fault=wait {launcher} run_dir=sweep")
    wait_for(Path("launched.pid").exists)
    os.killpg(process.pid, number)
    ended_with, printed = finish(process)
    assert ended_with == code and "Traceback" not in printed
    assert (summary()["status"], summary()["steps"]) == ("stopped", 128)


def test_submitit_runs_jobs_locally(start):
    jobs = "env=sweep_envs:Toy env.kwargs.fault=none,vanish"
    code, printed = finish(start(f"-m {jobs} {TINY} hydra/launcher=submitit_local run_dir=sweep"))
    assert code == 1 and DEATHS["vanish"] in printed.partition("1 of 2 jobs in sweep failed")[2]
    assert summary("none")["eval_return"] == 4


SLURM = {
    "sbatch": """
        cp "$1" job.sh
        export SLURM_JOB_ID=7 SLURM_NTASKS=1 SLURM_PROCID=0 SLURM_JOB_NODELIST=localhost SLURM_NODEID=0
        (bash job.sh; if [ -f at_requeue.jsonl ]; then bash job.sh; fi) > slurm.log 2>&1 &
        echo Submitted batch job 7""",
    "srun": 'shift 5; exec "$@"',
    "scontrol": '[ "$*" = "requeue 7" ] && cp runs/*/*/metrics.jsonl at_requeue.jsonl',
    "sacct": "true",
}
"""Stand-ins that run the real batch file, and run it again if the job asks to be requeued."""


def preempt():
    """As Slurm does: SIGTERM to every process of the job, and later submitit's signal to the one that it launched."""
    wait_for(lambda: Path("launched.pid").exists() and Path("launched.pid").read_text())
    launched, training = map(int, Path("launched.pid").read_text().split())
    os.kill(launched, signal.SIGTERM)
    with suppress(ProcessLookupError):
        os.kill(training, signal.SIGTERM)
    wait_for(lambda: not is_running(training))
    (folder,) = Path("runs").glob("*/*fault*")
    assert torch.load(folder / "checkpoint.pt")["learner"]["steps"] == metrics(folder)[-1]["step"] == 128
    os.kill(launched, signal.SIGUSR2)


@pytest.mark.parametrize("fault", ["wait", "preempt"], ids=["preempted", "told in its training process"])
def test_a_slurm_job_saves_its_last_update_is_requeued_and_resumes(start, tmp_path, fault):
    for name, script in SLURM.items():
        Path(name).write_text(f"#!/bin/bash\n{script}\n")
        Path(name).chmod(0o755)
    path = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    jobs = f"env=sweep_envs:Toy env.kwargs.fault={fault} threads=2"
    process = start(f"-m {jobs} {TINY} hydra/launcher=submitit_slurm", env=path)
    if fault == "wait":
        preempt()
    code, printed = finish(process)
    assert code == 0, printed
    assert "#SBATCH --cpus-per-task=2" in Path("job.sh").read_text()
    (log,) = Path("runs").glob("*/*/metrics.jsonl")
    assert [json.loads(line)["step"] for line in log.read_text().splitlines()] == [64, 128, 192, 256]
    # The lines hold timings, so a run that had started again would have written others.
    assert log.read_text().splitlines()[:2] == Path("at_requeue.jsonl").read_text().splitlines()


@pytest.mark.parametrize(("choice", "extra"), [("launcher=submitit_slurm", "submitit"), ("sweeper=optuna", "optuna")])
def test_a_missing_plugin_names_its_extra(choice, extra):
    without_plugins = "import sys; sys.modules['hydra_plugins'] = None; import trpo.cli.train as t; t.main()"
    command = [sys.executable, "-c", without_plugins, "-m", f"hydra/{choice}"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 1 and ended.stderr.endswith(f'pip install -e ".[{extra}]"\n')


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("algo.max_kll=1", "Did you mean algo.max_kl?"),
        ("+max_kl=1", "Did you mean algo.max_kl?"),
        ("-m ++polcy.hidden=[8] seed=0,1", "Did you mean policy.hidden?"),
        ("algo={max_kll:1}", "Did you mean algo.max_kl?"),
        ("algo=sac", "algo must be one of momentum,"),
        ("env=Cartpole", "Did you mean CartPole-v1?"),
        ("env=sweep_envs:Toy env.kwargs.pai=1", "env.kwargs has pai"),
        ("seed=[1", "Could not read seed=[1"),
        ("seed", "Write key=value"),
        ("seed=0,1", "add --multirun"),
        ("seed=${nope}", "'nope' not found"),
        ("--config-dir nowhere", "nowhere does not exist"),
        ("-m hydra/launcher=jobli", "Did you mean joblib?"),
        ("-m hydra/sweeper=optuna eval.episodes=0", "needs a score"),
        ("-m run_dir=sweep_envs.py", "Could not use sweep_envs.py"),
        ("env=Broken --config-dir .", 'Broken.yaml", line 2'),
    ],
)
def test_a_mistake_gets_a_short_message(train, arguments, message):
    Path("env").mkdir()
    Path("env/Broken.yaml").write_text("# @package _global_\nalgo: [\n  max_kl: 1")
    code, printed = train(arguments)
    assert code == 1 and printed.startswith("Error: ") and message in printed
    assert printed.count("\n") < 6


def test_an_exception_in_the_env_keeps_its_traceback(train):
    code, printed = train(f"env=sweep_envs:Toy env.kwargs.fault=raise {TINY}")
    assert code == 1 and 'raise ValueError("the arm fell off")' in printed


@pytest.mark.parametrize("override", ["env.kwargs.pay=3", "+env.kwargs.pay=3", "env.kwargs={pay:3}"])
def test_kwargs_reach_the_env_however_they_are_written(train, override):
    assert train(f"env=sweep_envs:Toy {override} {TINY} 'run_dir=sweep/a b'")[0] == 0
    assert summary("a b")["eval_return"] == 12


def test_help_does_not_wait_for_torch():
    ended = subprocess.run([sys.executable, "-X", "importtime", SCRIPT, "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "trpo.cli.train" in imported and not imported & {"torch", "gymnasium"}
    assert "max_kl" in ended.stdout
