"""Saved results as Markdown."""

from collections.abc import Iterator

import numpy as np
import page
from page import Row

from batched.checks import CHECKS
from batched.jobs import SIDES, Plan
from batched.tasks import RACED

Results = dict[str, dict]
"""By a job's name. Each has a `value`, or else says why not under `failed` or `skipped`."""


def _checks(results: Results) -> Iterator[Row]:
    for name, check in CHECKS.items():
        if result := results.get(f"checks/{name}"):
            yield {"Check": check.__doc__, "Result": result.get("value") or _why_not(result)}


def _why_not(result: dict) -> str:
    return next((f"{kind}: {result[kind]}" for kind in ("failed", "skipped") if kind in result), "not measured")


def _rate_row(label: str, ours: dict, theirs: dict, part: str) -> Row:
    rates = ours.get("value", {}).get(part, np.nan), theirs.get("value", {}).get("whole", np.nan)
    cells = (
        page.number(rate) if rate > 0 else _why_not(each) for rate, each in zip(rates, (ours, theirs), strict=True)
    )
    return dict(
        zip(("Steps a second", "trpo", "Peer", "Ratio"), (label, *cells, page.times(rates[0] / rates[1])), strict=True)
    )


def _rates(results: Results) -> Iterator[Row]:
    for name, ours in results.items():
        kind, *details = name.split("/")
        if kind == "collection" and details[1] == "trpo":
            theirs = results.get(f"{kind}/{details[0]}/rsl_rl", {})
            yield _rate_row(f"Collection, {details[0]}", ours, theirs, "acting")
            yield _rate_row(f"Collection, {details[0]}, with our values and advantages", ours, theirs, "whole")
        elif name == "pong/trpo":
            yield _rate_row("Pong, against SB3's PPO", ours, results.get("pong/sb3-contrib", {}), "whole")


def _seconds_to(goal: float, curves: list[dict]) -> float:
    """Until the mean over the seeds first reaches it."""
    seconds, returns = (np.mean([curve[part] for curve in curves], 0) for part in ("seconds", "returns"))
    return float(seconds[returns >= goal][0]) if (returns >= goal).any() else np.nan


def _race(results: Results, seeds: int) -> Iterator[Row]:
    for task in RACED:
        pairs = (
            [results.get(f"race/{task}/{side}/{seed}", {}).get("value") for side in SIDES] for seed in range(seeds)
        )
        if both := list(filter(all, pairs)):
            ours, theirs = map(list, zip(*both, strict=True))
            goal, whole = (np.mean([curve[part] for curve in theirs], 0)[-1] for part in ("returns", "seconds"))
            row = {"Task": task}
            for side, curves in zip(SIDES, (ours, theirs), strict=True):
                finals = ", ".join(page.number(curve["returns"][-1]) for curve in curves)
                row[f"{side}: final scores"] = finals
                row[f"{side}: time"] = page.duration(np.mean([curve["seconds"][-1] for curve in curves]))
            reached = _seconds_to(goal, ours)
            share = f"{page.duration(reached)}, {page.share(reached / whole)} of its time"
            yield row | {"trpo reaches rsl_rl's final mean": "never" if np.isnan(reached) else share}


def describe(results: Results, plan: Plan) -> str:
    tables = [list(rows) for rows in (_race(results, plan.seeds), _rates(results), _checks(results))]
    missing = [
        f"- {name} {_why_not(each)}" for name, each in results.items() if "race/" in name and "value" not in each
    ]
    machines = dict.fromkeys(each["machine"] for each in results.values())
    return "\n\n".join(filter(None, [*machines, *(page.table(rows) for rows in tables if rows), "\n".join(missing)]))
