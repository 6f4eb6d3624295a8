"""The report as text for a terminal."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from trpo.report.ranking import Estimate, Ranking, Result
from trpo.report.runs import StoredRun
from trpo.report.settings import train_command

SIGNIFICANT_DIGITS = 4
FEW_SEEDS = 5


def describe_ranking(ranking: Ranking, train_program: str) -> str:
    sections = [
        [f"{ranking.task}: {ranking.measure}"],
        _table(ranking),
        _unscored_runs(ranking),
        list(_verdict(ranking.results, train_program)),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def describe_skipped(reasons: dict[Path, str]) -> str:
    lines = [f"  {folder}: {_one_line(reason)}" for folder, reason in reasons.items()]
    return "\n".join(["Skipped:", *lines])


def _table(ranking: Ranking) -> list[str]:
    results, keys = ranking.results, ranking.cost_keys
    decimals = _decimals([result.mean.value for result in results if result.mean])
    of_costs = (title for key in keys for title in (f"{key} [95% CI]", "limit", "held"))
    header = ("rank", "seeds", "mean [95% CI]", "IQM [95% CI]", *of_costs, "steps", "seconds", "settings")
    rows = [header] + [
        (
            str(place) if result.mean else "-",
            str(result.seeds),
            _estimate(result.mean, decimals),
            _estimate(result.iqm, decimals),
            *(cell for key in keys for cell in _cost_cells(result, key)),
            f"{result.steps:,.0f}",
            f"{result.seconds:,.1f}",
            result.group.label + _remarks(result),
        )
        for place, result in enumerate(results, start=1)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]


def _cost_cells(result: Result, key: str) -> tuple[str, str, str]:
    if (cost := result.costs.get(key)) is None:
        return "-", "-", "-"
    decimals = _decimals([cost.limit or cost.mean.value])
    return _estimate(cost.mean, decimals), f"{cost.limit:g}", f"{cost.held}/{len(result.scored)}"


def _decimals(means: list[float]) -> int:
    """One precision for a whole table, fit for rewards in any unit."""
    typical = sorted(map(abs, means))[len(means) // 2] if means else 0
    return max(0, SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(typical or 1)))


def _estimate(estimate: Estimate | None, decimals: int) -> str:
    if estimate is None:
        return "-"
    value, *ends = (f"{number:.{decimals}f}" for number in (estimate.value, *(estimate.interval or ())))
    return f"{value} [{', '.join(ends)}]" if ends else value


def _remarks(result: Result) -> str:
    counts = Counter("without a score" if run.finished else run.status for run in _unscored(result))
    remarks = [f"{count} {status}" for status, count in counts.items()]
    if result.excess:
        remarks.append("breaks a limit")
    if len(result.scored) > result.seeds:
        remarks.append(f"{len(result.scored)} runs; those with the same seed are averaged")
    return f"  ({', '.join(remarks)})" if remarks else ""


def _unscored(result: Result) -> list[StoredRun]:
    return [run for run in result.group.runs if run not in result.scored]


def _unscored_runs(ranking: Ranking) -> list[str]:
    lines = []
    for run in (run for result in ranking.results for run in _unscored(result)):
        facts = [f"{run.status} at step {run.steps:,.0f}"]
        if run.finished:
            facts.append(f"no {ranking.measure}")
        if run.training_return is not None:
            facts.append(f"training return {run.training_return:.{_decimals([run.training_return])}f}")
        if run.error:
            facts.append(_one_line(run.error))
        lines.append(f"  {run.folder}: {', '.join(facts)}")
    return ["Not in the scores:", *lines] if lines else []


def _verdict(results: list[Result], train_program: str) -> Iterator[str]:
    best, *others = results
    if best.mean is None:
        yield "No winner: no run has finished with a score."
        return
    yield f"Best: {best.group.label}"
    scored = [other for other in others if other.mean]
    rivals = [other for other in scored if not (other.excess or best.excess)]
    for remark in (*_on_limits(best, scored), *_confidence(best, rivals)):
        yield f"  {remark}"
    yield train_command(train_program, best.group.settings)


def _on_limits(best: Result, others: list[Result]) -> Iterator[str]:
    if best.excess:
        yield "No settings kept their limits in every run. These came nearest."
    elif breaking := sum(other.excess > 0 for other in others):
        yield f"Ranked last for breaking a limit, whatever their return: {breaking} of {len(others) + 1} settings."
    if any(other.group.limits != best.group.limits for other in others):
        yield "The limits differ, and each run is judged by its own: a looser one may win by that alone."


def _confidence(best: Result, rivals: list[Result]) -> Iterator[str]:
    if unscored := _unscored(best):
        yield f"Its score leaves out {len(unscored)} of its {len(best.group.runs)} runs."
    if not rivals:
        return
    intervals = [result.mean.interval for result in (best, *rivals) if result.mean and result.mean.interval]
    if len(intervals) <= len(rivals):
        yield "Some settings have one seed and so no interval: the order may be chance."
        return
    (low, _), *others = intervals
    if overlapping := sum(high >= low for _, high in others):
        yield f"Its interval overlaps {overlapping} other{'s' * (overlapping > 1)}: the lead may be chance."
    else:
        yield "Its interval lies above all the others."
    if any(result.seeds < FEW_SEEDS for result in (best, *rivals)):
        yield f"Intervals from fewer than {FEW_SEEDS} seeds are much too narrow."


def _one_line(text: str) -> str:
    return " ".join(text.split())
