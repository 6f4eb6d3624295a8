"""metrics.jsonl: one line of JSON an update."""

import json
import math
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

from trpo.errors import file_errors
from trpo.storage.files import AppendOnly


class MetricsLog(AppendOnly):
    def __init__(self, path: Path, steps: int) -> None:
        """Drops what was logged after `steps`, since the run goes on from there."""
        with file_errors(f"write {path}"), path.open("a+b") as file:
            file.seek(0)
            kept = takewhile(lambda line: line.endswith(b"\n") and _step_of(line) <= steps, file)
            file.truncate(sum(map(len, kept)))
        super().__init__(path)

    def write(self, metrics: Mapping[str, Any]) -> None:
        # JSON has no NaN, and one in the env's info must not spoil the line.
        finite = {name: value for name, value in metrics.items() if isinstance(value, str) or math.isfinite(value)}
        self.append(f"{json.dumps(finite)}\n".encode())


def _step_of(line: bytes) -> float:
    """A damaged line is kept, so that the good lines after it are."""
    try:
        return float(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):
        return 0
