"""Run folders that released versions wrote, with what their policies did then, on the starts of seeds 0 to 7.

`ppo` and `memory`, which also has a limit, are of format version 2. The others are of version 1.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import trpo
from tests.support import ROOT, metrics, summary
from tests.toys import Effortful, Gated, Seek, Spot
from trpo.experience.trees import as_rows
from trpo.storage.files import load_contents
from trpo.storage.settings_file import read_settings

RELEASED = ROOT / "tests/storage/released"
RUN = Path("run")


def recorded_actions(name):
    return json.loads((RELEASED / f"{name}.actions.json").read_text())


@pytest.mark.parametrize("file", ["policy.pt", "checkpoint.pt"])
@pytest.mark.parametrize(
    ("name", "env"), [("interrupted", Seek(offset=1000)), ("images", Spot()), ("masks", Gated()), ("ppo", Gated())]
)
def test_a_released_policy_acts_as_it_did(name, env, file):
    policy = trpo.load(RELEASED / name / file)
    for seed, expected in enumerate(recorded_actions(name)):
        observation, info = env.reset(seed=seed)
        action = policy.act(observation, mask=info.get("action_mask"))
        assert np.hstack(action if isinstance(action, tuple) else [action]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("file", ["policy.pt", "checkpoint.pt"])
def test_a_released_policy_remembers_as_it_did(file):
    player = trpo.load(RELEASED / "memory" / file).player()
    actions = [player.act(Effortful().reset(seed=seed)[0]) for seed in range(8)]
    assert np.array(actions) == pytest.approx(np.array(recorded_actions("memory")), abs=1e-6)


@pytest.mark.parametrize("name", ["first", "images", "masks", "ppo", "memory"])
def test_a_released_run_gets_its_own_score(name):
    for file in ("policy.pt", "best.pt", "checkpoint.pt"):
        result = trpo.evaluate(RELEASED / name / file, episodes=2)
        assert result.mean == pytest.approx(summary(RELEASED / name)["eval_return"], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "steps"),
    [("first", 384), ("interrupted", 768), ("images", 96), ("masks", 384), ("ppo", 384), ("memory", 384)],
)
def test_a_released_run_resumes(name, steps):
    shutil.copytree(RELEASED / name, RUN)
    before, settings = metrics(RUN), read_settings(RUN)
    trpo.train(**settings | {"total_steps": steps, "run_dir": RUN})
    assert metrics(RUN)[: len(before)] == before
    assert [line["step"] for line in metrics(RUN)] == list(range(0, steps + 1, settings["batch_steps"]))[1:]


@pytest.mark.parametrize("name", ["interrupted", "images", "masks"])
def test_released_past_states_are_read_as_they_were_stored(name):
    path = RELEASED / name / "checkpoint.pt"
    stored = torch.load(path, weights_only=True)["learner"]["past"]["sample"]["features"][0]
    observations = as_rows(load_contents(path)["learner"]["past"]["states"]["observations"])
    expected = stored.movedim(3, 1) / 255 if name == "images" else stored
    torch.testing.assert_close(trpo.load(path).network.encoder.encode(observations)[0], expected)
