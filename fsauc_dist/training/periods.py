"""When the rows happened: a read of the time column alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import DAY, Kind, kind_of
from fsauc_dist.data.reader import POSITION_BITS, Chunk, Reader, Scan
from fsauc_dist.errors import FsaucError

_POINTS = 2**14


@dataclass(frozen=True)
class Timeline:
    """The first time and the rows in each stretch of a grid, as fine as a bounded size allows.

    The grids are nested, so it does not depend on how the rows are partitioned.
    """

    times: Array = field(default_factory=lambda: np.empty(0))
    rows: Array = field(default_factory=lambda: np.empty(0))
    last: float = -np.inf
    stretch: float = 2.0**-20
    dtype: pa.DataType | None = None
    spans: Sequence[tuple[int, float, float]] = ()  # A partition, its first time and its last

    @classmethod
    def of(cls, scan: Scan, reader: Reader, dtype: pa.DataType) -> "Timeline":
        reader = replace(reader, features=[], digested=(), group=None, labels=None, gap=0.0)
        scan = replace(scan, partitions=list(scan.partitions))
        found = scan.total(reader, partial(_Builder, reader)) if scan.partitions else cls()
        return replace(found, dtype=dtype)

    def merge(self, other: "Timeline") -> "Timeline":
        times, places = np.unique(np.r_[self.times, other.times], return_inverse=True)
        rows = np.bincount(places, np.r_[self.rows, other.rows], len(times))
        stretch = max(self.stretch, other.stretch)
        while len(kept := np.flatnonzero(np.diff(times // stretch, prepend=-np.inf))) > _POINTS:
            stretch *= 2
        rows, last = np.add.reduceat(rows, kept) if len(kept) else rows, max(self.last, other.last)
        return Timeline(times[kept], rows, last, stretch, spans=[*self.spans, *other.spans])

    def before(self, time: float) -> "Timeline":
        if time > self.last:
            return self
        stop = np.searchsorted(self.times, time)
        return replace(
            self, times=self.times[:stop], rows=self.rows[:stop], last=self.times[stop - 1]
        )

    @property
    def first_stray(self) -> float | None:
        """The time from which a very few rows lie far beyond all the others, as if mistyped."""
        assert self.dtype is not None
        least = 7 if kind_of(self.dtype) is Kind.NUMBER else 7 * DAY
        before = np.cumsum(self.rows)[:-1] / self.rows.sum()
        start = self.times[np.searchsorted(before, 0.01) :][:1]  # A stray may be early too.
        far = (np.diff(self.times) > np.maximum(3 * (self.times[:-1] - start), least)) & (
            before >= 0.99
        )
        return float(self.times[far.argmax() + 1]) if far.any() else None

    def cuts(self, shares: Array | list[float]) -> Array:
        """The times before which about these shares of the rows lie, without repeats.

        Rows with one time stay together, and each side of a cut has some.
        """
        before = np.cumsum(self.rows)[:-1] / self.rows.sum()
        nearest = [np.abs(before - share).argmin() + 1 for share in shares if len(before)]
        return self.times[np.unique(nearest).astype(int)]

    def part(self, parts: int) -> float:
        """Its length over `parts`, rounded up to whole days unless that is far too long."""
        length = float(self.last - self.times[0]) / parts
        in_days = (
            self.dtype is not None and kind_of(self.dtype) is not Kind.NUMBER and length > DAY / 4
        )
        return math.ceil(length / DAY) * DAY if in_days else length

    def value(self, time: float) -> pd.Timestamp | float:
        """As the column holds it."""
        assert self.dtype is not None
        if kind_of(self.dtype) is Kind.NUMBER:
            return int(time) if time.is_integer() else float(time)
        return pd.Timestamp(int(time), unit="s", tz=getattr(self.dtype, "tz", None))

    def time_of(self, value: str | float) -> float | None:
        """Of a time, as a lineage holds it, unless it is of another kind than the column's."""
        assert self.dtype is not None
        if isinstance(value, str) == (kind_of(self.dtype) is Kind.NUMBER):
            return None
        return pd.Timestamp(value).timestamp() if isinstance(value, str) else float(value)

    def length_of(self, delay: str | float | None) -> float:
        assert self.dtype is not None
        if delay and isinstance(delay, str) == (number := kind_of(self.dtype) is Kind.NUMBER):
            wanted = "a number too" if number else "a duration, such as '30D'"
            raise FsaucError(f"The time is {self.dtype}, so label_delay must be {wanted}.")
        return pd.Timedelta(delay).total_seconds() if isinstance(delay, str) else delay or 0.0

    @property
    def ends(self) -> tuple[pd.Timestamp | float, pd.Timestamp | float]:
        return self.value(self.times[0]), self.value(self.last)

    def text(self, time: float) -> str:
        return str(self.value(time)).removesuffix(" 00:00:00")


class _Builder:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._total = Timeline()
        self._spans = dict[int, tuple[float, float]]()

    def add(self, chunk: Chunk) -> None:
        found = np.unique(self._reader.times(chunk.batch), return_counts=True)
        self._total = self._total.merge(Timeline(*found, found[0][-1]))
        first, last = self._spans.get(
            k := int(chunk.position[0]) >> POSITION_BITS, found[0][[0, 0]]
        )
        self._spans[k] = min(first, found[0][0]), max(last, found[0][-1])

    def finish(self) -> Timeline:
        return replace(self._total, spans=[(k, *ends) for k, ends in self._spans.items()])
