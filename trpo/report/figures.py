"""Figures of the learning curves: a panel for each task or each of its costs, and one legend for all."""

import math
import textwrap
from itertools import product, zip_longest
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from trpo.report.curves import Axis, Curves, learning_curves
from trpo.report.groups import by_seed
from trpo.report.ranking import Ranking
from trpo.report.runs import StoredRun
from trpo.report.statistics import bootstrap_band

Style = dict[str, Any]

AXIS_LABELS: dict[Axis, str] = {"steps": "Environment steps", "seconds": "Training time (s)"}
# Okabe and Ito's palette, which survives colour blindness, with a wine red for its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#000000")
NAMED_IN_A_CROWD = 5
DASHES = ("-", "--", "-.")
BACKGROUND: Style = {"color": "0.78", "linewidth": 0.6, "zorder": 0.8}
UNFINISHED: Style = {"linestyle": ":", "linewidth": 0.9}
LIMIT: Style = {"color": "0.15", "linestyle": (0, (4, 2)), "linewidth": 0.8}
PAPER: Style = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.02,
    "grid.color": "0.93",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,  # A $ in a setting is a dollar sign.
}

# In inches. The width is that of a page's text, or most of it for a single panel.
SINGLE_PANEL = (5.0, 3.0)
PAGE_WIDTH, ROW_HEIGHT = 7.0, 2.2
LEGEND_LINE_HEIGHT, LEGEND_HANDLE_WIDTH, CHARACTER_WIDTH = 0.15, 0.45, 0.057
TITLE_CHARACTER_WIDTH = 0.085


def write_figures(rankings: list[Ranking], folder: Path) -> list[Path]:
    paths, measures = [], ["return", *["cost"] * any(ranking.cost_keys for ranking in rankings)]
    with matplotlib.style.context(["default", PAPER]):
        for measure, axis in product(measures, AXIS_LABELS):
            figure = draw_figure(rankings, axis, of_costs=measure == "cost")
            for suffix in ("pdf", "png"):
                paths.append(folder / f"{measure}_vs_{axis}.{suffix}")
                figure.savefig(paths[-1])
                figure.set_layout_engine("none")  # Laying out is half the work of saving: do it once.
    return paths


def draw_figure(rankings: list[Ranking], axis: Axis, of_costs: bool = False) -> Figure:
    shown = [(ranking, cost) for ranking in rankings for cost in (ranking.cost_keys if of_costs else [None])]
    columns = 2 if len(shown) == 4 else min(len(shown), 3)
    rows = math.ceil(len(shown) / columns)
    width, height = SINGLE_PANEL if len(shown) == 1 else (PAGE_WIDTH, ROW_HEIGHT * rows)
    figure = Figure(figsize=(width, height), layout="constrained")
    styles = _styles(rankings)
    for index, (ranking, cost) in enumerate(shown):
        panel = figure.add_subplot(rows, columns, index + 1)
        _draw_panel(panel, ranking, axis, cost, styles)
        title = textwrap.wrap(ranking.task, int(width / columns / TITLE_CHARACTER_WIDTH))
        panel.set_title("\n".join(title))
        if cost is not None:
            panel.set_ylabel(f"Episode total of {cost}")
            _draw_limits(panel, ranking, cost)
        elif index % columns == 0:
            panel.set_ylabel("Episode return")
        if index + columns >= len(shown):
            panel.set_xlabel(AXIS_LABELS[axis])
    _add_legend(figure, _legend_entries(rankings, styles) | ({"limit": LIMIT} if of_costs else {}))
    return figure


def _styles(rankings: list[Ranking]) -> dict[str, Style]:
    """A style for as many labels as an eye can tell apart: the winners, then the runners-up, and so on."""
    labels = [[result.group.label for result in ranking.results] for ranking in rankings]
    best_first = list(dict.fromkeys(label for place in zip_longest(*labels) for label in place if label))
    winners = {of_task[0] for of_task in labels}
    count = len(COLOURS) if len(best_first) <= len(COLOURS) else max(NAMED_IN_A_CROWD, len(winners))
    return {
        label: {
            "color": COLOURS[index % len(COLOURS)],
            "linestyle": DASHES[index // len(COLOURS) % len(DASHES)],
            "zorder": 3 - index / count,
        }
        for index, label in enumerate(best_first[:count])
    }


def _draw_panel(panel: Axes, ranking: Ranking, axis: Axis, cost: str | None, styles: dict[str, Style]) -> None:
    for label, runs in (result.group for result in ranking.results):
        style = styles.get(label, BACKGROUND)
        alone = [run for run in runs if not run.finished]
        if curves := learning_curves(_finished(runs), axis, cost):
            _draw_mean(panel, curves, style)
            if label in styles and len(curves.values) > 1:
                band = bootstrap_band(curves.values)
                panel.fill_between(curves.x, *band, color=style["color"], alpha=0.16, linewidth=0)
        else:  # Runs so short that they share no range are drawn one by one.
            alone = runs
        for run in alone:
            if curves := learning_curves([run], axis, cost):
                _draw_mean(panel, curves, style if run.finished else style | UNFINISHED)
    if not panel.lines:
        panel.text(0.5, 0.5, "No episode has ended", ha="center", transform=panel.transAxes)
        panel.set(xticks=[], yticks=[])
        return
    panel.set_xlim(left=0)
    panel.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if axis == "steps":
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.ticklabel_format(axis="y", useOffset=False)


def _draw_limits(panel: Axes, ranking: Ranking, cost: str) -> None:
    for limit in {result.group.limits[cost] for result in ranking.results if cost in result.group.limits}:
        panel.axhline(limit, **LIMIT)


def _draw_mean(panel: Axes, curves: Curves, style: Style) -> None:
    panel.plot(curves.x, curves.values.mean(axis=0), marker="." if len(curves.x) == 1 else "", **style)


def _legend_entries(rankings: list[Ranking], styles: dict[str, Style]) -> dict[str, Style]:
    groups = [result.group for ranking in rankings for result in ranking.results]
    entries = {}
    for label, style in styles.items():
        seeds = {len(by_seed(_finished(group.runs))) for group in groups if group.label == label}
        span = "\N{EN DASH}".join(map(str, sorted({min(seeds), max(seeds)})))
        entries[f"{label} (n={span})"] = style
    if others := {group.label for group in groups} - styles.keys():
        entries[f"other settings ({len(others)})"] = BACKGROUND
    if any(not run.finished and run.training_return is not None for group in groups for run in group.runs):
        entries["unfinished run"] = {"color": "0.3"} | UNFINISHED
    return entries


def _add_legend(figure: Figure, entries: dict[str, Style]) -> None:
    """Below the panels, where it hides no curve. The figure grows to make room."""
    width, height = figure.get_size_inches()
    lines = [textwrap.wrap(label, int((width - LEGEND_HANDLE_WIDTH) / CHARACTER_WIDTH)) for label in entries]
    longest = max(len(line) for label in lines for line in label)
    most_columns = max(1, int(width / (LEGEND_HANDLE_WIDTH + longest * CHARACTER_WIDTH)))
    rows = math.ceil(len(entries) / most_columns)
    figure.legend(
        [Line2D([], [], **style) for style in entries.values()],
        ["\n".join(label) for label in lines],
        loc="outside lower center",
        ncols=math.ceil(len(entries) / rows),
        columnspacing=1.2,
    )
    wrapped_lines = sum(map(len, lines)) - len(entries)
    figure.set_size_inches(width, height + LEGEND_LINE_HEIGHT * (rows + wrapped_lines))


def _finished(runs: list[StoredRun]) -> list[StoredRun]:
    return [run for run in runs if run.finished]
