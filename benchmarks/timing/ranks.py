"""What an update costs each rank. Its env does the measuring, as that is what runs in every worker."""

import resource
import time
from contextlib import closing
from dataclasses import replace

from timing.synthetic import Synthetic
from timing.with_trpo import matched_settings
from timing.work import Work
from trpo import iterate


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


class Metered(Synthetic):
    def __init__(self) -> None:
        super().__init__("vector")

    def step(self, action: object) -> tuple:
        self.stepped_at = time.process_time()
        if not hasattr(self, "first_mb"):
            self.first_mb = _peak_mb()
        return super().step(action)

    def usage(self) -> tuple[float, float]:
        """CPU seconds since the rollout ended, and the memory that training has added."""
        return time.process_time() - self.stepped_at, _peak_mb() - self.first_mb


def busiest(workers: int, **of_work: int) -> dict[str, float]:
    """Of the second update."""
    work = replace(Work("vector"), **of_work)
    with closing(iterate(Metered, **matched_settings(work), workers=workers)) as updates:
        next(updates)
        seconds, megabytes = map(max, zip(*next(updates).call_envs("usage"), strict=True))
    return {"seconds": seconds, "added_mb": megabytes}
