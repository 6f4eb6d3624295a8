"""How a sweep and its jobs, which may run on other machines, hear of each other: a folder of small files."""

import fcntl
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trpo.report.costs import Standing, against_limit
from trpo.settings.presets import folder_name


class Ending(NamedTuple):
    """How a job ended. It is lost if the launcher's process for it went too, as with a whole machine."""

    status: Literal["finished", "failed", "stopped", "lost"]
    error: str = ""
    traceback: str | None = None
    score: float | None = None
    """What a sweeper maximises: the return, if the limits held."""
    signal: int | None = None
    """The one that stopped it."""
    result: str = ""
    """The return and the costs, in words."""

    @classmethod
    def finished(cls, summary: dict[str, Any] | None) -> "Ending":
        if summary is None or summary["eval_return"] is None:
            return cls("finished")
        limits = summary.get("limits", {})
        costs = (against_limit(key, summary["eval_costs"][key], limit) for key, limit in limits.items())
        result = ", ".join([f"score {summary['eval_return']:.5g}", *costs])
        return cls("finished", score=Standing.of(summary, limits).as_number(), result=result)


class Entry(NamedTuple):
    number: int
    folder: Path
    ending: Ending


class Ledger:
    """A file for each job's folder, locked while the job runs, and one that exists while jobs may run."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(dir=parent)).resolve()
        self._go = self._folder / "go"
        self._go.touch()

    @property
    def is_stopped(self) -> bool:
        return not self._go.exists()

    @contextmanager
    def page(self, number: int, folder: Path) -> Iterator[Callable[[Ending], None]]:
        """Gives the function that notes a job's ending. A job that is proposed twice waits for its first turn's end."""
        with (self._folder / f"{folder_name(str(folder))}.jsonl").open("a") as file:

            def note(ending: Ending) -> None:
                print(json.dumps([number, str(folder), ending]), file=file, flush=True)

            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                note(Ending("lost", "Its process ended without a result."))
                yield note
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough while a fork has the file open

    def stop_jobs(self) -> None:
        """Returns once the running jobs are saved."""
        self._go.unlink(missing_ok=True)
        self.entries()

    def entries(self) -> list[Entry]:
        """Each folder's last ending, in the order that the jobs were proposed. Waits for those that are running."""
        entries = []
        for path in self._folder.glob("*.jsonl"):
            # The file is empty if its job has only just opened it, and gone if the sweep has ended.
            with suppress(ValueError, FileNotFoundError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH)
                numbers, folders, endings = zip(*map(json.loads, file), strict=True)
                entries.append(Entry(min(numbers), Path(folders[-1]), Ending(*endings[-1])))
        return sorted(entries, key=lambda entry: entry.number)

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
