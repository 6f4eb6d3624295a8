"""One clock for all trainers. Each function takes the fields of `Work`, and a side's own options."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import fields, replace
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter

from timing.work import Lap, Work

TRAINERS = {"trpo": "timing.with_trpo", "sb3-contrib": "timing.with_sb3", "tianshou": "timing.with_tianshou"}


def throughput(side: str, updates: int, **settings: object) -> dict[str, float]:
    """Seconds per env step over `updates` updates after a first, and the memory that training added."""
    work, start_training = prepare(side, settings)
    imported_mb = peak_mb()
    with closing(start_training(work)) as laps:
        warm_up = next(laps)
        start = perf_counter()
        *_, last = islice(laps, updates)
        seconds = perf_counter() - start
        return {"seconds": seconds / (last.steps - warm_up.steps), "added_mb": peak_mb() - imported_mb}


def update_cost(side: str, updates: int, **settings: object) -> dict[str, float]:
    """Median seconds of an update without its collection, and peak memory."""
    work, start_training = prepare(side, settings)
    is_large = work.batch > Work.batch
    if is_large:  # A small run warms the process up as well, in a fraction of the time.
        with closing(start_training(replace(work, batch=Work.batch))) as laps:
            next(laps)
    with closing(start_training(work)) as laps:
        if not is_large:
            next(laps)
        return {"seconds": median(lap.update_seconds for lap in islice(laps, updates)), "peak_mb": peak_mb()}


def prepare(side: str, settings: dict) -> tuple[Work, Callable[[Work], Iterator[Lap]]]:
    of_work = {field.name: settings.pop(field.name) for field in fields(Work) if field.name in settings}
    return Work(**of_work), partial(import_module(TRAINERS[side]).laps, **settings)


def peak_mb() -> float:
    """The peak resident memory of this process, plus that of each of its living descendants."""
    statuses = {}
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):  # It ended meanwhile.
            statuses[path.parent.name] = dict(re.findall(r"^(PPid|VmHWM):\s+(\d+)", path.read_text(), re.M))

    def kibibytes(pid: str) -> int:
        children = (child for child, status in statuses.items() if status["PPid"] == pid)
        return int(statuses[pid].get("VmHWM", 0)) + sum(map(kibibytes, children))

    return kibibytes(Path("/proc/self").resolve().name) * 1024 / 1e6
