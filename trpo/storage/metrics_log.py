"""metrics.jsonl: one line of JSON an update."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trpo.errors import file_errors


class MetricsLog:
    def __init__(self, path: Path, steps: int) -> None:
        """Drops what was logged after `steps`, since the run goes on from there."""
        self._action = f"write {path}"
        with file_errors(self._action):
            kept = 0
            with path.open("a+b") as file:
                file.seek(0)
                for line in file:
                    if not line.endswith(b"\n") or _step_of(line) > steps:
                        break
                    kept += len(line)
                file.truncate(kept)
            self._file = path.open("ab")

    def write(self, metrics: Mapping[str, Any]) -> None:
        # JSON has no NaN, and one in the env's info must not spoil the line.
        finite = {name: value for name, value in metrics.items() if isinstance(value, str) or math.isfinite(value)}
        with file_errors(self._action):
            self._file.write(f"{json.dumps(finite)}\n".encode())
            self._file.flush()

    def sync(self) -> None:
        with file_errors(self._action):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with file_errors(self._action):
            self._file.close()


def _step_of(line: bytes) -> float:
    """A damaged line is kept, so that the good lines after it are."""
    try:
        return float(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):
        return 0
