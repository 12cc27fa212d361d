"""One fit in progress: what a trainer is given, and what it gives back."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fsauc_dist.core.jit import on_compiling
from fsauc_dist.data.reader import Chunk
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import warn
from fsauc_dist.model.model import Model
from fsauc_dist.options import Options
from fsauc_dist.training.dataset import Dataset

History = list[dict[str, Any]]


class Progress:
    """Shows nothing."""

    def phase(self, name: str, total: int, unit: str, done: int = 0) -> None:
        pass

    def advance(self, amount: int, name: str | None = None) -> None:
        pass

    def note(self, message: str) -> None:
        """Say what a round found, or why there is more work than usual."""


class _Bar(Progress):
    def __init__(self, bar: Any) -> None:
        self._bar = bar
        self._task = bar.add_task("opening", total=None, rate="")
        self._unit, self._done, self._compiled = "", 0, False

    def phase(self, name: str, total: int, unit: str, done: int = 0) -> None:
        self._unit, self._done = unit, 0
        self._bar.reset(self._task, description=name, total=total, completed=done, rate="")

    def advance(self, amount: int, name: str | None = None) -> None:
        self._done += amount
        rate = self._done / max(self._bar.tasks[0].elapsed, 1e-3)
        text = f"{rate:,.{0 if rate >= 100 else 1}f} {self._unit}/s"
        self._bar.update(self._task, advance=amount, description=name, rate=text)

    def compiling(self, busy: bool) -> None:
        if busy and not self._compiled:
            self._compiled = True
            self.note("Compiling the kernels. This happens once for each installation.")

    def note(self, message: str) -> None:
        self._bar.console.print(message, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def show_progress(wanted: bool | None) -> Iterator[Progress]:
    """By default, only on a terminal or in a notebook."""
    if wanted is None:
        wanted = sys.stderr.isatty() or "ipykernel" in sys.modules
    if not wanted:
        yield Progress()
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[rate]}"),
        progress.TimeRemainingColumn(),
    )
    transient = console.is_terminal or console.is_jupyter
    with progress.Progress(
        *columns, console=console, transient=transient, redirect_stdout=False
    ) as bar:
        shown = _Bar(bar)
        with on_compiling(shown.compiling):
            yield shown


class Journal:
    """Keeps what a fit needs to resume. This one keeps nothing.

    A record is any nest of dicts, lists, numbers, text, arrays and encodings.
    """

    def load(self, name: str) -> Any:
        """The saved record, or None. That of `update` is called "journal"."""

    def save(self, name: str, record: Any) -> None:
        pass

    def update(self, record: Any, history: History, planned: int, last: bool = False) -> None:
        """Training could resume from here. The history will have at most `planned` rows.

        The record may be passed over to save time, unless it is the `last` of a phase.
        """


@dataclass(frozen=True)
class Run:
    dataset: Dataset
    options: Options
    engine: Engine
    progress: Progress = field(default_factory=Progress)
    journal: Journal = field(default_factory=Journal)
    said: list[str] = field(default_factory=list)

    def warn(self, messages: list[str]) -> None:
        """Give each warning once, as soon as it is known. The model keeps them."""
        for message in messages:
            if message not in self.said:
                self.said.append(message)
                warn(message)


class Trained(NamedTuple):
    """What a trainer gives back. `training/finish.py` completes the model from it."""

    model: Model
    reference: list[Chunk]  # A uniform sample of the training rows
    validation: list[Chunk]  # A bounded sample of the held-out rows
    held_rows: int  # in all
    fingerprint: int  # of every row read, held out or not: see `reader.fingerprint`
