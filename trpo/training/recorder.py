"""Keeping a run's folder up to date as the updates come: logs, checkpoints and the summary."""

import shlex
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Self

from trpo.errors import TrpoError, describe
from trpo.experience.trees import to_device
from trpo.storage.board import FINAL_COST, SCORE, Board
from trpo.storage.files import save_contents
from trpo.storage.layout import CHECKPOINT, METRICS, POLICY, VIDEO
from trpo.storage.metrics_log import MetricsLog
from trpo.storage.run_folder import RunFolder
from trpo.training.evaluator import Evaluator, metrics_of, summary_of
from trpo.training.loop import Update
from trpo.training.progress import Progress
from trpo.training.session import Job


class Recorder:
    def __init__(
        self,
        folder: RunFolder,
        job: Job,
        settings: dict[str, Any],
        progress: Progress,
        evaluator: Evaluator,
        start: Update,
    ):
        self._folder, self._job, self._settings, self._progress = folder, job, settings, progress
        self._evaluator, self.latest = evaluator, start
        self._saved: Update | None = None
        self._warnings = list(job.source.found)
        self._training_return: float | None = None

    def __enter__(self) -> Self:
        steps, path, shown = self.latest.metrics["step"], self._folder.path, self._folder.shown
        with ExitStack() as stack:
            self._write_summary("running")
            self._folder.write_settings(self._settings)
            self._log = stack.enter_context(closing(MetricsLog(path / METRICS, steps)))
            self._board = stack.enter_context(closing(Board(path, steps, self._settings)))
            stack.callback(self._progress.close)
            self._open_files = stack.pop_all()
        self._saved_at = time.monotonic()
        self._progress.say(f"Resuming {shown} at step {steps:,}" if steps else f"Training in {shown}")
        self._progress.start(steps, self._job.config.total_steps)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._open_files.close()
        except TrpoError:
            if error is None:  # else a full disk would hide the first error
                raise

    def evaluate_if_due(self, update: Update) -> None:
        if self._evaluator.is_due(self.latest.metrics["step"], update.metrics["step"]):
            result = self._evaluator.periodic(update.policy, update.metrics["step"])
            update.metrics |= metrics_of(result)
            self._warn(result.warnings)

    def add(self, update: Update) -> None:
        self._log.write(update.metrics)
        self._board.scalars(update.metrics["step"], update.metrics)
        self.latest = update
        self._progress.show(update.metrics)
        self._training_return = update.metrics.get("episode/return", self._training_return)
        self._warn(update.warnings)
        if self._saved is None or time.monotonic() - self._saved_at >= self._job.config.checkpoint_seconds:
            self.save()

    def save(self) -> None:
        """The logs reach the disk first, so that they never fall behind the checkpoint."""
        update, path = self.latest, self._folder.path
        if update is self._saved or not update.metrics["step"]:
            return
        self._log.sync()
        self._board.sync()
        policy = {"policy": update.policy.to_plain()}
        progress = {
            "settings": self._settings,
            "learner": to_device(update.state, "cpu"),
            "seconds": update.metrics["seconds"],
        }
        save_contents(path / CHECKPOINT, policy | progress)
        save_contents(path / POLICY, policy)
        self._write_summary("running")
        self._saved, self._saved_at = update, time.monotonic()

    def finish(self) -> dict[str, Any]:
        self._progress.close()
        steps, scores = self.latest.metrics["step"], {}
        if result := self._evaluator.final(self.latest.policy, steps, self._training_return):
            self._board.scalars(steps, {SCORE: result.mean} | {FINAL_COST + key: x for key, x in result.costs.items()})
            self._warn(result.warnings)
            scores = summary_of(result)
        summary = self._write_summary("finished", **scores)
        self._progress.finished(self._folder.shown, summary, None if result is None else str(result))
        return summary

    def end_early(self, error: BaseException) -> None:
        """Keep all that was learned up to the last whole update."""
        self._progress.close()
        with suppress(TrpoError):
            self.save()
        with suppress(TrpoError):
            if isinstance(error, Exception):
                self._write_summary("failed", error=describe(error))
            else:
                self._write_summary("stopped")
        if self._saved is not None:
            steps, override = self._saved.metrics["step"], shlex.quote(f"run_dir={self._folder.shown}")
            self._progress.say(f"Saved at step {steps:,}. To resume, repeat the command with {override}")

    def record_video(self) -> None:
        """Comes after the run is safe on disk, and a failure is only a warning."""
        try:
            with tempfile.TemporaryDirectory() as scratch:
                gif = Path(scratch, "video.gif")
                self._evaluator.record_video(self.latest.policy, [self._folder.path / VIDEO, gif])
                self._board.gif(self.latest.metrics["step"], gif.read_bytes())
            self._progress.say(f"Video       {self._folder.shown / VIDEO}")
        except Exception as error:
            self._progress.warn(f"The run is finished, but has no video. {describe(error)}")

    def _warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self._warnings:
                self._warnings.append(text)
                self._progress.warn(text)

    def _write_summary(self, status: str, **more: Any) -> dict[str, Any]:
        metrics = self.latest.metrics
        return self._folder.write_summary(status, metrics["step"], metrics["seconds"], warnings=self._warnings, **more)
