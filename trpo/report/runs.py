"""Finding run folders and reading them, whatever state they are in."""

import json
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trpo.errors import TrpoError
from trpo.report.settings import Settings, by_override, limits_in
from trpo.storage.layout import CONFIG, METRICS, SUMMARY
from trpo.storage.settings_file import read_settings

STATUSES = ("finished", "running", "stopped", "failed", "unknown")
FINAL_SHARE = 0.1
TABLE = "results.csv"
"""The report's own file. A folder that has it is not worth a remark."""
_TOOLS_FOLDERS = (".hydra", ".submitit", ".sweep", ".git", ".ipynb_checkpoints")


class History(NamedTuple):
    """One entry for each update. The return and the costs are NaN where no episode ended."""

    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray
    costs: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class StoredRun:
    folder: Path
    settings: Settings
    status: str
    steps: float
    seconds: float
    eval_return: float | None
    eval_costs: dict[str, float]
    error: str
    history: History

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def training_return(self) -> float | None:
        return _final(self.history.returns)

    @property
    def training_costs(self) -> dict[str, float]:
        return {key: cost for key, logged in self.history.costs.items() if (cost := _final(logged)) is not None}


def _final(logged: np.ndarray) -> float | None:
    """The mean over the last tenth of the updates in which an episode ended."""
    values = logged[np.isfinite(logged)]
    return float(values[-math.ceil(FINAL_SHARE * len(values)) :].mean()) if len(values) else None


def is_run(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in (CONFIG, SUMMARY, METRICS))


def read_runs(roots: Iterable[Path]) -> tuple[list[StoredRun], dict[Path, str]]:
    """The runs at any depth below `roots`, and the reason for each folder that was skipped."""
    search = _Search()
    for root in roots:
        if not root.is_dir():
            raise TrpoError(f"{root} is not a folder.")
        search.visit(root)
    return search.runs, search.skipped


class _Search:
    """Visits each folder once, however many links and arguments lead to it."""

    def __init__(self) -> None:
        self.runs: list[StoredRun] = []
        self.skipped: dict[Path, str] = {}
        self._visited: set[Path] = set()

    def visit(self, folder: Path, is_in_run: bool = False) -> None:
        if folder.resolve() in self._visited:
            return
        self._visited.add(folder.resolve())
        children: list[Path] = []
        try:
            children = sorted(path for path in folder.iterdir() if path.is_dir() and path.name not in _TOOLS_FOLDERS)
            if is_run(folder):
                self.runs.append(_read_run(folder))
            elif not (children or is_in_run or (folder / TABLE).exists()):
                self.skipped[folder] = f"It has no {CONFIG}."
        except (OSError, ValueError, TypeError, TrpoError) as error:
            self.skipped[folder] = f"Could not be read: {error}"
        for child in children:
            if child.name.startswith("."):
                self.skipped[child] = "It is hidden."
            else:
                self.visit(child, is_in_run or is_run(folder))


def _read_run(folder: Path) -> StoredRun:
    settings = by_override(read_settings(folder))
    if "env.id" not in settings:
        raise ValueError(f"{CONFIG} has no env.id")
    summary = _read_summary(folder / SUMMARY)
    history = _read_history(folder / METRICS, list(limits_in(settings)))
    eval_return = summary.get("eval_return")
    return StoredRun(
        folder,
        settings,
        status=summary["status"] if summary.get("status") in STATUSES else "unknown",
        # The summary of a run that is still going, or was killed, lags behind its metrics.
        steps=float(history.steps.max(initial=summary.get("steps") or 0)),
        seconds=float(history.seconds.max(initial=summary.get("train_seconds") or 0)),
        eval_return=eval_return if eval_return is not None and math.isfinite(eval_return) else None,
        eval_costs={key: float(cost) for key, cost in dict(summary.get("eval_costs") or {}).items()},
        error=str(summary.get("error") or ""),
        history=history,
    )


def _read_summary(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {"error": f"no {SUMMARY}"}
    except (ValueError, TypeError) as error:
        return {"error": f"{SUMMARY} is damaged: {error}"}


def _read_history(path: Path, costs: list[str]) -> History:
    written = path.read_bytes().splitlines() if path.exists() else []
    # A line without its brace was cut off by a crash, or is being written this moment.
    lines = [line for line in written if line.endswith(b"}")]
    names = ("step", "seconds", "episode/return", *(f"cost/{key}" for key in costs))
    columns = np.array([_column(lines, name) for name in names])
    steps, seconds, returns, *totals = columns[:, np.isfinite(columns[:2]).all(axis=0)]
    return History(steps, seconds, returns, dict(zip(costs, totals, strict=True)))


def _column(lines: list[bytes], name: str) -> list[float]:
    """A line is a flat object. Picking out a few of its numbers is several times faster than parsing them all."""
    number = re.compile(rb"%b: *(-?\d[\d.eE+-]*)" % re.escape(json.dumps(name).encode()))
    return [float(found[1]) if found else math.nan for found in map(number.search, lines)]
