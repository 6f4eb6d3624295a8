"""A run's folder: who may write there, and whether a command may go on from what it holds."""

import fcntl
import itertools
import json
import os
import platform
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TextIO

import yaml

from trpo.errors import TrpoError, concealed, file_errors
from trpo.settings.plain import flatten, holds_reference
from trpo.settings.presets import folder_name
from trpo.settings.references import map_leaves
from trpo.settings.schema import Config, may_change
from trpo.storage.files import PARTIAL, load_contents, write_bytes
from trpo.storage.layout import BEST, CHECKPOINT, CONFIG, LOCK, METRICS, POLICY, SUMMARY, VIDEO
from trpo.storage.migrations import version_1_settings

_VERSIONED = ("trpo", "torch", "gymnasium", "numpy", "mujoco", "envpool")

_held_locks: set[TextIO] = set()


def _drop_locks() -> None:
    """A process that an env forks would keep the folder locked for as long as it lives."""
    while _held_locks:
        _held_locks.pop().close()


os.register_at_fork(after_in_child=_drop_locks)


def _new_folder(env_name: str) -> Path:
    stem = folder_name(f"{env_name.replace(':', '.').replace('/', '.')}_{time.strftime('%Y-%m-%d_%H-%M-%S')}")
    for attempt in itertools.count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}_{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


class RunFolder:
    """Holds the folder's lock. The system releases it however the process ends."""

    def __init__(self, run_dir: str | None, env_name: str) -> None:
        with file_errors(f"use {run_dir or 'runs'} for the run"):
            Path(run_dir or "runs").expanduser().mkdir(parents=True, exist_ok=True)
            self.path = Path(run_dir).expanduser() if run_dir else _new_folder(env_name)
            self.shown, self.path = self.path, self.path.absolute()  # an env may change the working directory
            names = sorted(name for name in os.listdir(self.path) if not name.startswith("."))
            if names and not (self.path / LOCK).exists() and not self._is_copy_of_a_run():
                raise TrpoError(f"{self.shown} holds other files, such as {names[0]}. Choose an empty or new run_dir.")
            self._lock = (self.path / LOCK).open("a")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._lock.close()
                raise TrpoError(f"Another process is training in {self.shown}.") from None
        _held_locks.add(self._lock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        _held_locks.discard(self._lock)
        self._lock.close()

    @property
    def has_trained(self) -> bool:
        """The first checkpoint follows the first update, so a longer log means that the .pt files were removed."""
        if any((self.path / name).exists() for name in (CHECKPOINT, POLICY)):
            return True
        return (self.path / METRICS).is_file() and (self.path / METRICS).read_bytes().count(b"\n") > 1

    def _is_copy_of_a_run(self) -> bool:
        """A copy may have lost the hidden lock file."""
        with suppress(TrpoError):
            return "learner" in load_contents(self.path / CHECKPOINT)
        return False

    def checkpoint_for(self, config: Config, settings: dict[str, Any]) -> dict[str, Any] | None:
        """The checkpoint that these settings go on from, or None for a new run. Writes nothing."""
        if not self.has_trained:
            return None
        if not (self.path / CHECKPOINT).exists():
            raise TrpoError(f"{self.shown} holds a run but no {CHECKPOINT} to resume from. Choose a new run_dir.")
        checkpoint = load_contents(self.path / CHECKPOINT)
        if not {"settings", "learner", "seconds"} <= checkpoint.keys():
            raise TrpoError(f"{self.shown / CHECKPOINT} holds a policy, not a checkpoint.")
        if changes := _refused_changes(checkpoint, config, settings):
            lines = "".join(f"\n  {change}" for change in changes)
            raise TrpoError(
                f"{self.shown} holds a run with other settings:{lines}\n"
                "Leave those as they were to resume it, or choose a new run_dir. "
                f"There, like={self.shown} takes its settings, and init_from={self.shown} its policy."
            )
        return checkpoint

    def summary(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return dict(json.loads((self.path / SUMMARY).read_bytes()))
        return {}

    def write_settings(self, settings: dict[str, Any]) -> None:
        with file_errors(f"tidy {self.shown}"):
            for leftover in self.path.glob(f".*{PARTIAL}.*"):
                leftover.unlink()
        write_bytes(self.path / CONFIG, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode())

    def date_exports(self, steps: int) -> None:
        """Before training goes on: under their usual names, these files would pass for the later policy's."""
        exports = [Path(name).with_suffix(".onnx") for name in (POLICY, BEST, CHECKPOINT)]
        with file_errors(f"tidy {self.shown}"):
            for path in (self.path / name for name in (*exports, Path(VIDEO))):
                with suppress(FileNotFoundError):
                    path.replace(path.with_stem(f"{path.stem}-at-step-{steps}"))

    def write_summary(self, status: str, steps: int = 0, seconds: float = 0.0, **more: Any) -> dict[str, Any]:
        versions = {name: str(sys.modules[name].__version__) for name in _VERSIONED if name in sys.modules}
        more = map_leaves(more, lambda value: concealed(value) if isinstance(value, str) else value)
        summary = {"status": status, "steps": steps, "train_seconds": seconds, "eval_return": None, **more}
        summary["versions"] = {"python": platform.python_version(), **versions}
        write_bytes(self.path / SUMMARY, f"{json.dumps(summary, indent=2)}\n".encode())
        return summary

    def record_failure(self, settings: dict[str, Any], error: str) -> None:
        """For a run that failed before its first checkpoint."""
        self.write_settings(settings)
        self.write_summary("failed", error=error)


def _refused_changes(checkpoint: dict[str, Any], config: Config, settings: dict[str, Any]) -> list[str]:
    before, now = flatten(checkpoint["settings"]), flatten(settings)
    in_old_form = flatten(version_1_settings(config, now["env.id"])) if checkpoint["version"] == 1 else now
    goes_further = config.total_steps > min(before["total_steps"], checkpoint["learner"]["steps"])
    changes = []
    for name in now | {name: None for name in before if name.startswith("limits.")}:
        old, value = before.get(name), now.get(name)
        if may_change(name) or (name == "total_steps" and goes_further):
            continue
        if _differ(old, value) and _differ(old, in_old_form.get(name)):
            may_be_secret = holds_reference(value) and not holds_reference(old)
            changes.append(f"{name}: {'another value' if may_be_secret else repr(old)} before, {value!r} now")
    return changes


def _differ(before: Any, now: Any) -> bool:
    return bool(before != now and repr(before) != repr(now))  # NaN differs from itself
