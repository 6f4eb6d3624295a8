"""The race as learning curves."""

from pathlib import Path

from matplotlib.figure import Figure

from scoring.plan import OURS, PEER
from scoring.results import Results
from scoring.tables import finish_line, raced

_COLUMNS = 3


def draw(results: Results, path: Path) -> None:
    if not (tasks := list(raced(results))):
        return
    columns, rows = min(len(tasks), _COLUMNS), -(-len(tasks) // _COLUMNS)
    figure = Figure(figsize=(3.4 * max(columns, 2), 2.4 * rows + 1), layout="constrained")
    for place, (env, ours, peer) in enumerate(tasks, start=1):
        axes = figure.add_subplot(rows, columns, place, title=env)
        for side, curves, colour in ((OURS, ours, "#0072b2"), (PEER, peer, "#d55e00")):
            minutes, returns = curves.seconds.mean(axis=0) / 60, curves.returns
            axes.plot(minutes, returns.mean(axis=0), color=colour, label=side)
            axes.fill_between(minutes, returns.min(axis=0), returns.max(axis=0), color=colour, alpha=0.18, lw=0)
        axes.axhline(finish_line(peer), color="grey", lw=0.8, ls=":", label=f"90% of {PEER}'s best")
        axes.set_xlim(left=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("Minutes of training on one core, to 1M steps", fontsize="medium")
    figure.supylabel("Return: mean and range of 3 seeds", fontsize="medium")
    figure.savefig(path, dpi=110)
