"""SIGINT and SIGTERM as one exception, which can be held back while files are written."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.signal = number


class StopSignals:
    """A signal for which the caller has a handler stays theirs: submitit ignores SIGTERM in order to requeue."""

    def __init__(self) -> None:
        self._replaced: dict[int, Any] = {}
        self._held = False
        self._pending: int | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) in (signal.SIG_DFL, signal.SIG_IGN, signal.default_int_handler):
                    self._replaced[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._replaced.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: object) -> None:
        self._pending = number
        if not self._held:
            raise Stopped(number)

    @contextmanager
    def ignored(self) -> Iterator[None]:
        self._held = True
        try:
            yield
        finally:
            self._held = False

    @contextmanager
    def held(self) -> Iterator[None]:
        """A signal takes effect at the end. So does an earlier one whose exception an env swallowed."""
        with self.ignored():
            yield
        if self._pending is not None:
            raise Stopped(self._pending)
