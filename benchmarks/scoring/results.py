"""Finished runs, kept in a file as they come."""

import hashlib
import json
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scoring.plan import Run
from scoring.training import TRAINERS


class Curves(NamedTuple):
    """Each is [seeds, points]."""

    seconds: np.ndarray
    returns: np.ndarray


class Results:
    """A saved run counts while its settings, the hardware and the versions are those of today."""

    def __init__(self, path: Path, machine: str) -> None:
        self._path, self._machine = path, machine
        self._saved = self._read()

    def _read(self) -> dict[str, dict]:
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        return {record["run"]: record for record in map(json.loads, lines)}

    def _fingerprint(self, run: Run) -> str:
        conditions = [run, import_module(TRAINERS[run.side]).settings(run), self._machine]
        return hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()[:12]

    def has(self, run: Run) -> bool:
        return self._saved.get(str(run), {}).get("conditions") == self._fingerprint(run)

    def add(self, run: Run, curve: dict) -> None:
        self._saved = self._read()  # Another command may have added runs meanwhile.
        self._saved[str(run)] = {"run": str(run), "conditions": self._fingerprint(run), **curve}
        draft = self._path.with_suffix(".tmp")  # An interrupt must not leave half a file.
        draft.write_text("".join(f"{json.dumps(record)}\n" for _, record in sorted(self._saved.items())))
        draft.replace(self._path)

    def final_returns(self, runs: Sequence[Run]) -> np.ndarray:
        return np.array([self._saved[str(run)]["returns"][-1] for run in runs if self.has(run)])

    def curves(self, runs: Sequence[Run]) -> Curves | None:
        """None until all the runs are in."""
        if not all(map(self.has, runs)):
            return None
        return Curves(*(np.array([self._saved[str(run)][key] for run in runs]) for key in Curves._fields))
