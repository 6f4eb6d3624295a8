"""What a run prints: a bar on a terminal, plain lines elsewhere, and the closing summary."""

import os
import shlex
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from trpo.report.costs import training_costs
from trpo.storage.layout import VIDEO

_LINE_SECONDS = 10
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} steps{postfix}, {remaining} left"


class _Bar(tqdm):
    monitor_interval = 0  # leaves no thread behind in the caller's process


def command(name: str, *arguments: object) -> str:
    """How to run one of the four commands here: by its script in a checkout, else as installed."""
    script = Path("scripts", f"{name}.py")
    in_checkout = script.resolve() == Path(__file__).resolve().parents[2] / script and script.exists()
    return shlex.join([*(["python", str(script)] if in_checkout else [f"trpo-{name}"]), *map(str, arguments)])


def score_lines(score: str, indent: int) -> str:
    """An evaluation's text, whose lines after the first are those of the limits."""
    return "\n".join(f"{'Limit' if row else 'Score':{indent}}{line}" for row, line in enumerate(score.splitlines()))


class Progress:
    def __init__(self, shown: bool, label: str) -> None:
        self._shown, self._label = shown, label
        self._bar: _Bar | None = None
        self._next_line = 0.0
        self._return = "-"

    def say(self, text: str) -> None:
        if self._shown:
            self._print(text, sys.stdout)

    def warn(self, text: str) -> None:
        self._print(f"Warning: {text}", sys.stderr)

    def _print(self, text: str, file: Any) -> None:
        if self._bar is not None:
            self._bar.clear()
        try:
            print(text, file=file, flush=True)
        except OSError:  # the reader has gone, as `head` or a closed terminal does
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), file.fileno())

    def start(self, steps: int, total_steps: int) -> None:
        self._total = total_steps
        if self._shown and sys.stdout.isatty():
            self._bar = _Bar(
                desc=self._label,
                total=total_steps,
                initial=steps,
                unit_scale=True,
                bar_format=_BAR,
                dynamic_ncols=True,
                file=sys.stdout,
            )

    def show(self, metrics: Mapping[str, Any]) -> None:
        if "episode/return" in metrics:
            self._return = f"{metrics['episode/return']:.5g}"
        steps, rate = metrics["step"], metrics["time/steps_per_second"]
        state = ", ".join([f"return {self._return}", *training_costs(metrics), f"{rate:,.0f} steps/s"])
        if self._bar is not None:
            self._bar.set_postfix_str(state, refresh=False)
            self._bar.update(min(steps, self._total) - self._bar.n)
        elif time.monotonic() >= self._next_line or steps >= self._total:
            self._next_line = time.monotonic() + _LINE_SECONDS
            left = tqdm.format_interval(max(self._total - steps, 0) / rate)
            self.say(f"{self._label}: {steps:,}/{self._total:,} steps, {state}, {left} left")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def finished(self, folder: Path, summary: Mapping[str, Any], score: str | None) -> None:
        steps, seconds = summary["steps"], summary["train_seconds"]
        lines = [f"Trained for {steps:,} steps in {seconds:,.1f} s ({steps / seconds:,.0f} steps/s)."]
        if score:
            lines.append(score_lines(score, 12))
        lines += [
            f"Run folder  {folder}",
            f"Next        {shlex.join(['tensorboard', '--logdir', str(folder)])}",
            f"            {command('evaluate', folder, '--video', folder / VIDEO)}",
            f"            {command('export', folder)}",
        ]
        self.say("\n".join(lines))
