"""The package as users install it, outside the checkout. Its dependencies are those of the test's own Python."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import ROOT, summary

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_commands_learn_with_the_same_presets(origin, tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    for folder in ("trpo", "conf"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run(*PIP, "wheel", *OFFLINE, source)
        package = next(tmp_path.glob("*.whl"))
    else:
        for arguments in ["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@t", "commit", "-m", "t"]:
            run("git", *arguments, cwd=source)
        package = f"git+file://{source}"
    run(*PIP, "install", *OFFLINE, "--target", target, package)
    shutil.rmtree(source)

    # Without site (-S), the checkout's editable install is out of sight.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(target), sysconfig.get_path("purelib")])}

    def command(name, *arguments):
        return run(sys.executable, "-S", target / "bin" / name, *arguments, env=environment)

    assert "trpo-evaluate run" in command("trpo-train", "env=CartPole", "run_dir=run")
    assert summary("run")["eval_return"] >= 475
    presets = [
        {path.name: path.read_text() for path in Path(top, "conf").rglob("*.yaml")} for top in (ROOT, target / "trpo")
    ]
    assert presets[0] == presets[1]
    assert "Score  500" in command("trpo-evaluate", "pretrained:CartPole", "--episodes", "1")
    for name in ("trpo-export", "trpo-report"):
        assert f"usage: {name}" in command(name, "--help")
