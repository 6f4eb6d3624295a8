"""Takes measurements, each in a process of its own, and keeps them."""

import json
import math
import multiprocessing
import pkgutil
import sys
import traceback
import warnings
from collections.abc import Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple


class Figure(NamedTuple):
    """Medians over the samples of one measurement. NaN stands for not measured."""

    choice: dict
    seconds: float = math.nan
    peak_mb: float = math.nan
    added_mb: float = math.nan
    plain_seconds: float = math.nan
    """Without the feature that is being timed."""


@dataclass
class Bench:
    """Sections ask for figures, and the bench takes whichever samples the current round still lacks."""

    machine: str
    path: Path | None
    """Where samples are kept between runs."""
    sides: Collection[str]
    """The sides to measure. The figures of the others come from the file."""
    resume: bool
    """Whether samples from the file count as taken, rather than being replaced."""
    round: int = 0
    """How many samples a figure should have by now. At 0 nothing is measured."""
    samples: dict[str, list[dict[str, float]]] = field(default_factory=dict)
    begun: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.path and self.path.exists():
            saved = json.loads(self.path.read_text())
            if saved["machine"] == self.machine:
                self.samples = saved["samples"]
            else:
                print(f"Not using {self.path}: its hardware or versions differ.", file=sys.stderr)

    def measure(
        self,
        function: str,
        choices: Sequence[dict] = ({},),
        once: bool = False,
        cold: bool = False,
        **settings,
    ) -> Figure:
        """The figure of `function(**settings, **choice)` at its fastest choice.

        The first round tries every choice, and later rounds repeat the fastest so far, unless `once`.
        A `cold` process does its own imports, so that its memory is all its own.
        """
        calls = {f"{function} {words(settings | choice)}": choice for choice in choices}

        def fastest() -> str:
            sampled = [name for name in calls if name in self.samples]
            return min(sampled, key=lambda name: self.medians(name)["seconds"], default=next(iter(calls)))

        side = "envs" if function.startswith("envs_alone") else settings.get("side", "trpo")
        if side in self.sides and (self.round == 1 or (self.round and not once)):
            for name in calls if self.round == 1 else [fastest()]:
                self.sample(name, function, settings | calls[name], cold)
        return Figure(calls[fastest()], **self.medians(fastest()))

    def medians(self, name: str) -> dict[str, float]:
        samples = self.samples.get(name, [{}])
        return {key: median(sample[key] for sample in samples) for key in samples[0]}

    def sample(self, name: str, function: str, settings: dict, cold: bool) -> None:
        if name not in self.begun and not self.resume:
            self.samples.pop(name, None)
        self.begun.add(name)
        if name in self.failed or len(self.samples.get(name, [])) >= self.round:
            return
        start = perf_counter()
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn" if cold else "forkserver")) as pool:
                sample = pool.submit(call, function, settings).result()
        except Exception:  # One broken measurement should not cost the rest of a long run.
            traceback.print_exc()
            self.failed.add(name)
        else:
            self.samples.setdefault(name, []).append(sample)
            self.save()
        print(f"round {self.round}, {perf_counter() - start:5.1f} s: {name}", file=sys.stderr)

    def save(self) -> None:
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft = self.path.with_suffix(".tmp")  # An interrupt must not leave half a file.
            draft.write_text(json.dumps({"machine": self.machine, "samples": self.samples}, indent=1) + "\n")
            draft.replace(self.path)


def words(settings: dict) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def call(function: str, settings: dict) -> dict[str, float]:
    warnings.simplefilter("ignore")  # The peers warn of each backtrack and each uneven minibatch.
    return pkgutil.resolve_name(f"timing.{function}")(**settings)
