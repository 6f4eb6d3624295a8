import subprocess

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from trpo.report.settings import by_override, identity, train_command
from trpo.settings.hydra_text import hydra_text
from trpo.settings.presets import preset_settings
from trpo.settings.request import load_config
from trpo.settings.schema import to_plain

TEXTS = ["tanh", "pkg.mod:Arm", "", "1", ".5", "1e3", "True", "null", "inf", "a b", "a,b", "choice(1,2)", "é"]
SYNTAX = ["it's", 'say "hi"', "a\\b", "a\\", 'a\\"b', "${x}", "a\\${x}", "$(id)`id`;!", "[1]", "a\nb", "a\n"]
OTHERS = [None, True, -3, 1.0, 1e-5, 1e22, -float("inf"), [], [[64, 64], "a,b", "m:W"], {"a b": {}, 1: "x"}]


@pytest.mark.parametrize("value", TEXTS + SYNTAX + OTHERS, ids=repr)
def test_hydra_reads_back_the_same_value(value):
    override = OverridesParser.create().parse_override(f"key={hydra_text(value)}")
    assert not override.is_sweep_override()
    read = OmegaConf.to_container(OmegaConf.create({"key": override.value()}), resolve=True)["key"]
    assert repr(read) == repr(value)


def test_the_shell_hands_over_the_overrides_untouched():
    text = "it's $(echo no) *"
    changes = {"policy.hidden": [3, 4], "env.kwargs.name": text, "seed": 9, "run_dir": "elsewhere"}
    command = train_command(r"printf '%s\n'", by_override(preset_settings("Some-v0", "trpo")) | changes)
    words = subprocess.check_output(command, shell=True, text=True).splitlines()
    assert words[:4] == ["env=Some-v0", "algo=trpo", "policy.hidden=[3,4]", f'env.kwargs.name="{text}"']


def test_a_dict_whose_keys_cannot_be_dotted_stays_whole():
    assert by_override({"a": {"b": {"x.y": 1}, "c": {"d": 2}}}) == {"a.b": {"x.y": 1}, "a.c.d": 2}


def test_settings_compare_by_meaning():
    assert identity({"total_steps": 2e5}) == identity({"total_steps": 200_000})
    assert len({identity({"x": value}) for value in (1, True, "1", None, [1])}) == 5
    assert identity({"x": {1: "a", 2: "b"}}) == identity({"x": {2: "b", 1: "a"}})


def test_the_command_of_a_game_on_raw_frames_asks_for_no_wrappers():
    raw = by_override(to_plain(load_config("ALE/Pong-v5", {"env": {"wrappers": []}})))
    assert "'env.wrappers=[]'" in train_command("train", raw)


def test_the_command_pins_defaults_that_would_otherwise_follow_the_task():
    run = by_override(to_plain(load_config("Some-v0", {"policy": {"std": 0.3}})))
    words = train_command("train", run).split()
    assert {"batch_steps=2048", "policy.final_std=0.25", "policy.action_scale=null"} <= set(words)
