"""Finished runs, kept in a file as they come."""

import hashlib
import json
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import page

from scoring.plan import OURS, Run
from scoring.training import TRAINERS


class Curves(NamedTuple):
    """Each is [seeds, points]."""

    seconds: np.ndarray
    returns: np.ndarray


class Results:
    """A saved run is due again once its settings, the hardware, the versions or trpo's code are not today's.

    Until then the tables show it, beside the commit that it was taken at.
    """

    def __init__(self, path: Path, machine: str) -> None:
        self._path, self._machine, self._revision = path, machine, page.revision()
        self._saved = self._read()

    def _read(self) -> dict[str, dict]:
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        return {record["run"]: record for record in map(json.loads, lines)}

    def _fingerprint(self, run: Run) -> str:
        conditions = [run, import_module(TRAINERS[run.side]).settings(run), self._machine]
        return hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()[:12]

    def _code(self, run: Run) -> str | None:
        return self._revision if run.side.startswith(OURS) else None

    def has(self, run: Run) -> bool:
        return str(run) in self._saved

    def is_due(self, run: Run) -> bool:
        saved = self._saved.get(str(run), {})
        return (saved.get("conditions"), saved.get("code")) != (self._fingerprint(run), self._code(run))

    def commits(self, runs: Sequence[Run]) -> str:
        return ", ".join(sorted({self._saved[str(run)]["code"] for run in runs}))

    def add(self, run: Run, curve: dict) -> None:
        self._saved = self._read()  # Another command may have added runs meanwhile.
        self._saved[str(run)] = {
            "run": str(run),
            "conditions": self._fingerprint(run),
            "code": self._code(run),
            **curve,
        }
        draft = self._path.with_suffix(".tmp")  # An interrupt must not leave half a file.
        draft.write_text("".join(f"{json.dumps(record)}\n" for _, record in sorted(self._saved.items())))
        draft.replace(self._path)

    def final_returns(self, runs: Sequence[Run], figure: str = "returns") -> np.ndarray:
        return np.array([self._saved[str(run)][figure][-1] for run in runs if self.has(run)])

    def curves(self, runs: Sequence[Run]) -> Curves | None:
        """None until all the runs are in."""
        if not all(map(self.has, runs)):
            return None
        return Curves(*(np.array([self._saved[str(run)][key] for run in runs]) for key in Curves._fields))
