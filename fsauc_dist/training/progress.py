"""Watching a long run: a bar on a terminal, and otherwise lines for `logging`."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from fsauc_dist.core.jit import on_compiling

log = logging.getLogger("fsauc_dist")
_LOG_SECONDS = 15.0  # between two lines about one phase


class Progress:
    """Keeps the time of each phase, and shows nothing."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self.name, self._total, self._unit, self._before, self._done = "opening", 0, "", 0, 0
        self._since = time.perf_counter()

    @property
    def seconds(self) -> dict[str, float]:
        """By phase, so far."""
        own = self._seconds.get(self.name, 0) + time.perf_counter() - self._since
        return self._seconds | {self.name: own}

    def phase(self, name: str, total: int = 0, unit: str = "", done: int = 0) -> None:
        """Begin one. `done` is what an earlier run did of it."""
        self._seconds, self._since = self.seconds, time.perf_counter()
        self.name, self._total, self._unit, self._before, self._done = name, total, unit, done, done

    def advance(self, amount: int) -> None:
        self._done += amount

    def note(self, message: str) -> None:
        """Say what a round found, or why there is more work than usual."""

    def status(self) -> str:
        elapsed, done = time.perf_counter() - self._since, self._done
        counted = f"{done:,} of {self._total:,} {self._unit}"
        if not (rate := (done - self._before) / max(elapsed, 1e-3)):
            return f"{counted}, " * bool(self._total) + f"{timedelta(seconds=int(elapsed))} so far"
        left = timedelta(seconds=int(max(self._total - done, 0) / rate))
        return f"{counted}, {rate:,.{0 if rate >= 100 else 1}f} {self._unit}/s, {left} left"


class _Logged(Progress):
    def phase(self, name: str, total: int = 0, unit: str = "", done: int = 0) -> None:
        if self._done > self._before:
            self.report()
        super().phase(name, total, unit, done)
        self.report()

    def note(self, message: str) -> None:
        log.info("%s", message)

    def report(self) -> None:
        log.info("%s: %s", self.name, self.status())

    def watch(self, ended: threading.Event) -> None:
        while not ended.wait(_LOG_SECONDS):
            self.report()


class _Bar(Progress):
    def __init__(self, bar: Any) -> None:
        super().__init__()
        self._bar, self._task = bar, bar.add_task(self.name, total=None, status="")
        self._compiled = False

    def phase(self, name: str, total: int = 0, unit: str = "", done: int = 0) -> None:
        super().phase(name, total, unit, done)
        self._bar.reset(self._task, description=name, total=total or 1, completed=done, status="")

    def advance(self, amount: int) -> None:
        super().advance(amount)
        self._bar.update(self._task, advance=amount, status=self.status())

    def compiling(self, busy: bool) -> None:
        if busy and not self._compiled:
            self._compiled = True
            self.note("Compiling the kernels. This happens once for each installation.")

    def note(self, message: str) -> None:
        self._bar.console.print(message, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def show_progress(wanted: bool | None) -> Iterator[Progress]:
    """By default, a bar is `wanted` only on a terminal or in a notebook."""
    if wanted is None:
        wanted = sys.stderr.isatty() or "ipykernel" in sys.modules
    if not wanted:
        logged, ended = _Logged(), threading.Event()
        threading.Thread(target=logged.watch, args=[ended], daemon=True).start()
        try:
            yield logged
        finally:
            ended.set()
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    name, status = map(progress.TextColumn, ("{task.description}", "{task.fields[status]}"))
    transient = console.is_terminal or console.is_jupyter
    with progress.Progress(
        name,
        progress.BarColumn(20),
        status,
        console=console,
        transient=transient,
        redirect_stdout=False,
    ) as bar:
        shown = _Bar(bar)
        with on_compiling(shown.compiling):
            yield shown
