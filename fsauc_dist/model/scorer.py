"""Scoring a batch, while counting the values that the model has little to say about."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.columns import Batch
from fsauc_dist.errors import FsaucWarning, warn
from fsauc_dist.terms.axis import Axis, Form, Marks, mark
from fsauc_dist.terms.encoding import Encoding

Shares = dict[tuple[str, str], float]  # of the rows, by column and "missing" or "unseen"

LONGEST_BURST = 50  # rows of one request or session, which are not independent
_HANDFUL = 20
_REHASHED_ROWS = 1024  # of each batch. Hashing them all again would nearly double the work.
_MOST_WARNINGS = 10
_WORDS = {
    "missing": ("is missing", "Check how the column is filled and read."),
    "unseen": ("has a level that training never saw", "Check its spelling, or update the model."),
}


@dataclass(frozen=True)
class Scale:
    """An output is slope · log-odds + shift. By default it is the log-odds themselves."""

    output: str = "score"  # Its column's name: score, or points
    slope: float = 1.0
    shift: float = 0.0
    whole: bool = False
    settings: Mapping[str, float] = field(default_factory=dict)  # A card's points, odds and pdo
    unseen: str = "neutral"  # A card's policy for a value of a kind that training never had
    codes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By table: a code and text

    @property
    def dtype(self) -> type:
        return int if self.whole else float

    @property
    def adverse(self) -> int:
        """The sign of a contribution that counts against a row."""
        return 1 if self.slope > 0 else -1

    def from_log_odds(self, log_odds: Array) -> Array:
        outputs = self.slope * log_odds + self.shift
        return np.rint(outputs) if self.whole else outputs


@dataclass
class Oddities:
    """How many rows had a missing value or an unseen level."""

    rows: int = 0
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, rows: int, marks: Marks) -> None:
        """The masks may cover only a sample of the rows."""
        self.rows += rows
        for key, mask in marks.items():
            self.counts[key] += int(np.count_nonzero(mask)) * rows // len(mask)

    def merge(self, other: "Oddities") -> "Oddities":
        return Oddities(self.rows + other.rows, self.counts + other.counts)

    def excessive(self, usual: Shares) -> Shares:
        """The shares that are far above the usual ones, by more than chance explains."""
        found = {}
        for key, count in self.counts.items():
            share = usual.get(key, 0.0)
            limit = share + min(max(share, 0.1), max((1 - share) / 4, 0.1))
            if limit < 1 and count >= _HANDFUL:
                burst = LONGEST_BURST if share > 0.005 else 1  # One new user's rows are all odd.
                margin = 3 * math.sqrt(burst * self.rows * limit * (1 - limit))
                if count > self.rows * limit + margin:
                    found[key] = count / self.rows
        return found


@dataclass(frozen=True, eq=False)
class Scorer:
    """As much of a model as a worker needs."""

    encoding: Encoding
    w: Array
    intercept: float
    usual: Shares
    scale: Scale  # of `w`, the intercept and the `scores`

    @cached_property
    def _hashed(self) -> list[tuple[Axis, slice]]:
        singles = ((t.axes[0], span) for t, span in self.encoding.spans() if len(t.axes) == 1)
        return [(axis, span) for axis, span in singles if is_hashed(axis)]

    def encode(self, batch: Batch, oddities: Oddities) -> Rows:
        marks: Marks = {}
        rows = self.encoding.encode(batch, marks)
        if self._hashed and len(batch) > 1:
            marks |= self.unseen_hashes(replace(batch, table=batch.table[:_REHASHED_ROWS]))
        oddities.add(len(batch), marks)
        return rows

    def unseen_hashes(self, batch: Batch) -> Marks:
        """A hashed column lists no levels, but only those that it has seen have a weight."""
        marks: Marks = {}
        for axis, span in self._hashed:
            mark(marks, axis.column, "unseen", in_empty_cell(axis, batch, self.w[span], 0.0))
        return marks

    def scores(self, rows: Rows) -> Array:
        return rows.scores(self.w) + self.intercept

    def probabilities(self, rows: Rows) -> Array:
        return expit(self.scores(rows))

    def map(
        self,
        values: Callable[[Rows], Array],
        empty: tuple[int, ...],
        place: str,
        batches: Iterable[Batch],
    ) -> Array:
        """The values of all the rows, after any warning. `empty` is their shape for no rows."""
        oddities = Oddities()
        found = [values(self.encode(batch, oddities)) for batch in batches]
        self.warn(oddities, place)
        return np.concatenate([np.empty(empty), *found])

    def __call__(self, batch: Batch, oddities: Oddities) -> Array:
        """Each row's log-odds. A card's points are added up first, so that equal totals tie."""
        return (self.scores(self.encode(batch, oddities)) - self.scale.shift) / self.scale.slope

    def warn(self, oddities: Oddities, place: str) -> None:
        """Shares are rounded, so that a lazy result's partitions repeat one message."""
        found = sorted(oddities.excessive(self.usual).items(), key=lambda item: -item[1])
        for (column, what), share in found[:_MOST_WARNINGS]:
            problem, remedy = _WORDS[what]
            _tell(
                f"Column {column!r} {problem} in about {round(share, 1):.0%} of the rows scored "
                f"from {place}, far more than its training data would suggest. {remedy}"
            )
        if others := len(found[_MOST_WARNINGS:]):
            _tell(f"{others:,} more columns of {place} are as odd. fsauc_dist.drift lists them.")


def is_hashed(axis: Axis) -> bool:
    return axis.known is not None and not axis.listed


def in_empty_cell(axis: Axis, batch: Batch, amounts: Array, most: Array | float) -> Array:
    """Whether each row has a level with no cell, or with an amount no larger than `most`."""
    marks: Marks = {}
    if axis.form is Form.BAG:
        bags = axis.bags(batch, marks)
        limits = np.broadcast_to(most, len(batch)).repeat(np.diff(bags.indptr))
        mark(marks, "", "empty", np.abs(amounts[bags.indices]) <= limits, bags.indptr)
        empty = marks.get(("", "empty"), np.zeros(len(batch), bool))
    else:
        cells = axis.positions(batch, marks)
        empty = np.abs(amounts[cells]) <= most
    missing = marks.get((axis.column, "missing"), np.False_)
    return (empty & ~missing) | marks.get((axis.column, "unseen"), False)


def usual_shares(
    encoding: Encoding, w: Array, rows: int, distributions: dict[str, Any] | None
) -> Shares:
    """What new rows from the training data's source would show."""
    if distributions:
        columns = distributions["columns"].items()
        return {(name, what): stored[what] for name, stored in columns for what in _WORDS}
    # Without a record, take upper bounds. A level is new about as often as one was met just once.
    usual: Shares = {}
    for table, span in encoding.spans():
        axis = table.axes[0]
        if len(table.axes) == 1 and axis.known is not None:
            levels = int(np.count_nonzero(w[span]))
            usual[axis.column, "unseen"] = max(levels / rows, 0.25)
        if not axis.listed or None in axis.labels():
            usual[axis.column, "missing"] = 1.0
    return usual


def _tell(message: str) -> None:
    """A lazy result may be computed on a Dask worker, whose own warnings nobody would see."""
    distributed: Any = sys.modules.get("distributed")
    try:
        worker = distributed and distributed.get_worker()
    except ValueError:
        worker = None
    if worker:
        distributed.warn(message, FsaucWarning)
    else:
        warn(message)
