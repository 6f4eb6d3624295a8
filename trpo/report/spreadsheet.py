"""The report as a CSV file: a row for each group, at full precision."""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

from trpo.report.ranking import Estimate, Ranking, Result
from trpo.report.runs import STATUSES
from trpo.report.settings import train_command

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_csv(rankings: list[Ranking], train_program: str, path: Path) -> None:
    keys = sorted({key for ranking in rankings for key in ranking.cost_keys})
    rows = [
        _row(ranking, place, result, train_program) | _cost_columns(result, keys)
        for ranking in rankings
        for place, result in enumerate(ranking.results, start=1)
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0])
        writer.writerows(map(_inert, row.values()) for row in rows)


def _row(ranking: Ranking, place: int, result: Result, train_program: str) -> dict[str, Any]:
    statuses = Counter(run.status for run in result.group.runs)
    won = place == 1 and result.mean is not None
    return {
        "task": ranking.task,
        "rank": place if result.mean else None,
        "settings": result.group.label,
        "measure": ranking.measure,
        "seeds": result.seeds,
        **_estimate_columns("mean", result.mean),
        **_estimate_columns("iqm", result.iqm),
        "steps": result.steps,
        "seconds": result.seconds,
        **{status: statuses[status] for status in STATUSES},
        "command": train_command(train_program, result.group.settings) if won else None,
    }


def _cost_columns(result: Result, keys: list[str]) -> dict[str, float | None]:
    columns: dict[str, float | None] = {}
    for key in keys:
        mean, limit, held = result.costs.get(key) or (None, None, None)
        columns |= _estimate_columns(f"cost/{key}", mean) | {f"limit/{key}": limit, f"held/{key}": held}
    return columns


def _estimate_columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    value, interval = estimate or (None, None)
    low, high = interval or (None, None)
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _inert(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
