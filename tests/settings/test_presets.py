from dataclasses import dataclass
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir, version
from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf

from tests.support import ROOT
from trpo.cli import launch
from trpo.errors import TrpoError
from trpo.settings.conf import choices
from trpo.settings.presets import NO_PRESET, folder_name, preset_settings
from trpo.settings.request import load_config
from trpo.training.settle import settle

HEADER = "# @package _global_\n"
ARM = "env:\n  id: my_envs:Arm\n  kwargs: {links: 3}\ntotal_steps: 5e4\nalgo:\n  max_kl: 0.005\n"


@pytest.fixture
def command_line(train_command, monkeypatch):
    """The settings that the command would train with."""

    def settings_of(arguments):
        given = []
        monkeypatch.setattr(launch, "train_once", lambda request: given.append(settle(request)))
        train_command(arguments)
        return given[0]

    return settings_of


@pytest.fixture
def own_preset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        path = tmp_path / "my presets" / f"{name}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())

    return write


@pytest.mark.parametrize("env", choices("env"))
def test_every_preset_composes_and_serves_its_versioned_ids(env):
    assert load_config(env, {}).env.id == env
    preset, versioned, bare = (preset_settings(name) for name in (env, f"{env}-v4", NO_PRESET))
    assert versioned["env"].pop("id") == f"{env}-v4"
    del preset["env"]["id"], bare["env"]["id"]
    assert versioned == preset != bare


@pytest.mark.parametrize("algo", choices("algo"))
def test_every_method_composes(algo):
    assert load_config("CartPole", {"algo": algo}).algo.name == algo


@pytest.mark.parametrize(
    ("arguments", "task", "settings"),
    [
        ("", "CartPole", {}),
        ("env=Hopper-v4 algo=sgd algo.lr=0.5", "Hopper-v4", {"algo": {"name": "sgd", "lr": 0.5}}),
        ("env=ALE/Pong-v5 total_steps=2e5", "ALE/Pong-v5", {"total_steps": 200_000}),
        ("env=a.b:C env.kwargs.x.y=1", "a.b:C", {"env": {"kwargs": {"x": {"y": 1}}}}),
        ("policy.hidden.0=8 run_dir=a=1,b=é", "CartPole", {"policy": {"hidden": [8, 64]}, "run_dir": "a=1,b=é"}),
        ("env.id=Hopper-v4", "Hopper-v4", {}),
        ("algo=ppo", "CartPole", {"algo": "ppo"}),
        ("algo=my.rules:Mine algo.kwargs.x=1", "CartPole", {"algo": {"name": "my.rules:Mine", "kwargs": {"x": 1}}}),
        ("algo=my:Mine", "CartPole", {"algo": "my:Mine"}),
        (
            "eval.env_kwargs.x=1 policy.observations=[a]",
            "CartPole",
            {"eval": {"env_kwargs": {"x": 1}}, "policy": OmegaConf.create({"observations": ["a"]})},
        ),
        ("env.kwargs.goal={_tuple_:[1,2]}", "CartPole", {"env": {"kwargs": {"goal": (1, 2)}}}),
        ("hydra.run.dir=.. env=Ant", "Ant", {"run_dir": ".."}),
    ],
)
def test_python_and_the_command_line_agree(command_line, arguments, task, settings):
    assert command_line(arguments) == load_config(task, settings)


@pytest.mark.parametrize(
    "text",
    [ARM, HEADER + ARM, (HEADER + ARM).replace("\n", "\r\n"), f"\ufeff{HEADER}{ARM}", f"# Bras\n---\n{HEADER}{ARM}"],
    ids=["no header", "header", "CRLF", "BOM", "late header"],
)
def test_an_own_preset_means_the_same_in_both(command_line, own_preset, text):
    own_preset("env/Arm", text)
    own_preset("algo/careful", HEADER + "algo: {cg_iters: 30}")
    config = load_config("Arm", {"algo": "careful", "config_dir": "my presets"})
    assert config == command_line("env=Arm --config-dir 'my presets' algo=careful")
    assert (config.env.id, config.env.kwargs) == ("my_envs:Arm", {"links": 3})
    assert (config.total_steps, config.algo.max_kl, config.algo.cg_iters) == (50_000, 0.005, 30)


@pytest.mark.parametrize(("name", "base"), [("CartPole-v0", ""), ("Mine", "defaults: [CartPole]\n")])
def test_an_own_preset_builds_on_a_built_in_one(own_preset, name, base):
    own_preset(f"env/{name}", f"{base}total_steps: 7")
    config = load_config(name, {"config_dir": "my presets"})
    assert (config.total_steps, config.batch_steps) == (7, load_config("CartPole", {}).batch_steps)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("Arm", "- total_steps: 1", "must hold settings"),
        ("Arm", HEADER + "algo:\n  max_kll: 1", "Did you mean algo.max_kl"),
        ("Arm", HEADER + "algo:\n\tmax_kl: 1", 'Arm.yaml", line 3'),
        ("Hopper", HEADER + ARM, "Hopper.yaml has the name of a built-in preset"),
        ("Arm", "", "must hold settings"),
        ("Arm", "defaults: [Arm]", "includes itself"),
        ("Arm", "seed: &self [*self]", "more than 20,000 values"),
        ("Arm", "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "20,000 values"),
        (
            "Arm",
            "env:\n  kwargs:\n    a0: x\n" + "".join(f"    a{i + 1}: ${{.a{i}}}${{.a{i}}}\n" for i in range(40)),
            "interpolations",
        ),
    ],
    ids=[
        "a list",
        "mistyped key",
        "tab",
        "taken name",
        "empty",
        "includes itself",
        "own alias",
        "nested aliases",
        "nested values",
    ],
)
def test_a_faulty_own_preset_gets_the_same_message_in_both(command_line, own_preset, name, text, message):
    own_preset(f"env/{name}", text)
    with pytest.raises(TrpoError, match=message) as in_python:
        load_config(name, {"config_dir": "my presets"})
    with pytest.raises(SystemExit) as ending:
        command_line(f"env={name} --config-dir 'my presets'")
    assert ending.value.code == f"Error: {in_python.value}"


@pytest.mark.parametrize("file", ["env/Arm.yml", "env/arm.yaml", "Arm.yaml", "envs/Arm.yaml", "env/old/Arm.YAML"])
def test_a_preset_that_would_be_passed_over_is_refused(command_line, file):
    Path("presets", file).parent.mkdir(parents=True)
    Path("presets", file).write_text(ARM)
    message = f"presets/{file} would not be read: env=Arm looks for presets/env/Arm.yaml"
    with pytest.raises(TrpoError, match=message):
        load_config("Arm-v1", {"config_dir": "presets"})
    with pytest.raises(SystemExit, match=message):
        command_line("env=Arm --config-dir presets")


def test_a_folder_that_supplies_nothing_is_mentioned(command_line, own_preset, caplog):
    own_preset("env/Arm", ARM)
    assert load_config("Hopper", {"config_dir": "my presets"}).env.id == "Hopper"
    assert "No preset in my presets applies. Those in my presets/env are: Arm." in caplog.text
    with pytest.raises(SystemExit, match=r"like=.*masks takes its settings"):
        command_line(f"--config-dir {ROOT}/tests/storage/released/masks")


def test_interpolations_see_the_overrides(command_line, own_preset):
    own_preset("env/Arm", "critic:\n  hidden: ${policy.hidden}")
    in_python = load_config("Arm", {"config_dir": "my presets", "policy": {"hidden": (3,)}, "seed": "${num_envs}"})
    assert in_python == command_line("env=Arm --config-dir 'my presets' policy.hidden=[3] 'seed=${num_envs}'")
    assert (in_python.critic.hidden, in_python.seed) == ((3,), 16)


def test_arguments_reach_their_owner_as_the_same_objects():
    arguments = {"seen": [], "counts": {"calls": 0}, "long": ["${name}"] * 2000}
    given = load_config("CartPole", {"algo": {"kwargs": arguments}}).algo.kwargs
    assert given == arguments
    assert given["seen"] is arguments["seen"]
    assert given["counts"] is arguments["counts"]


def test_a_rule_may_be_given_as_a_class():
    for algo in (dict, {"name": dict}):
        config = load_config("CartPole", {"algo": algo})
        assert (config.algo.name, config.algo.lr) == (dict, None)


def test_the_callers_own_hydra_app_is_left_alone(tmp_path, monkeypatch):
    @dataclass
    class Theirs:
        colour: str = "red"

    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store("config", Theirs)
    with initialize_config_dir(str(tmp_path), job_name="theirs", version_base="1.2"):
        assert load_config("Hopper", {"config_dir": tmp_path}) == load_config("Hopper", {})
        assert compose("config") == {"colour": "red"}
        assert (JobRuntime().get("name"), str(version.getbase())) == ("theirs", "1.2")


def test_a_caller_cannot_change_a_preset():
    load_config("CartPole", {"env": {"kwargs": {"x": 1}}})
    assert load_config("CartPole", {}).env.kwargs == {}


def test_folder_names_are_distinct_and_fit_in_one_component():
    texts = ["a/b", "a_b", "a:b", "..", "é" * 300, "é" * 301]
    names = set(map(folder_name, texts))
    assert len(names) == len(texts)
    assert all("/" not in name and name[0] != "." and len(name.encode()) < 256 for name in names)
