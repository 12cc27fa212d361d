"""Scored rows as sorted runs in a folder, so that exact metrics need bounded memory.

Workers sort and write the runs. Any range of scores can then be merged by itself, on any worker,
and an index gives the sums of all the rows above it.
"""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem
from scipy.special import expit

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import descending

RUN_ROWS = 2**21
_BLOCK_ROWS, _CHUNK_ROWS = 2**11, 2**17
_RANGE_ROWS, _MOST_RANGES = 2**19, 256
# The sums of some records. `expected` is Σ weight · probability, and `amount` is the positives'.
SUMS = "rows", "positives", "negative weight", "positive weight", "expected", "amount"


@dataclass(frozen=True)
class SortedRun:
    """Records by descending score, in memory or in a file."""

    place: Array | str
    tops: Array  # Each block's highest score
    above: Array  # (blocks + 1, SUMS): of the records before each block, and then of them all

    @classmethod
    def of(cls, scored: Array) -> "SortedRun":
        scored, starts = descending(scored), np.arange(0, len(scored), _BLOCK_ROWS)
        sums = np.array([np.add.reduceat(x, starts, dtype=float) for x in _summands(scored)]).T
        return cls(scored, scored["score"][starts], np.pad(sums.cumsum(axis=0), [(1, 0), (0, 0)]))

    def __len__(self) -> int:
        return int(self.above[-1, 0])


def _summands(scored: Array) -> list[Array]:
    weight = scored["weight"]
    amount = scored["amount"] if "amount" in (scored.dtype.names or ()) else 0 * weight
    by_class = (-weight).clip(0), weight.clip(0)
    return [weight != 0, weight > 0, *by_class, np.abs(weight) * expit(scored["score"]), amount]


@dataclass(frozen=True)
class Runs:
    fs: AbstractFileSystem
    folder: str
    dtype: np.dtype
    runs: Sequence[SortedRun] = ()

    @property
    def is_in_sight(self) -> bool:
        """Whether this process sees the folder. Another machine does not see a local one."""
        return not storage.is_local(self.fs) or self.fs.isdir(self.folder)

    @property
    def total(self) -> Array:
        return sum((run.above[-1] for run in self.runs), np.zeros(len(SUMS)))

    def written(self, run: SortedRun) -> SortedRun:
        if isinstance(records := run.place, str):
            return run
        path = f"{self.folder}/{uuid.uuid4().hex}"
        remedy = f"Scores take {self.dtype.itemsize} bytes a row: give scratch or TMPDIR more room."
        storage.attempt("write", path, lambda: self.fs.pipe_file(path, records.tobytes()), remedy)
        return replace(run, place=path)

    def in_memory(self) -> "Runs":
        whole = self._read([(run, 0, len(run)) for run in self.runs])
        return replace(
            self, runs=[replace(r, place=x) for r, x in zip(self.runs, whole, strict=True)]
        )

    def ranges(self) -> list[float]:
        """Descending scores, from ∞ to −∞, that cut the rows into about equal parts."""
        tops = np.sort(np.concatenate([run.tops for run in self.runs]))
        count = min(int(self.total[0]) // _RANGE_ROWS + 1, _MOST_RANGES)
        return [np.inf, *np.unique(tops[len(tops) * np.arange(1, count) // count])[::-1], -np.inf]

    def sums(self, score: float) -> Array:
        """(runs, SUMS), of the records with at least this score."""
        blocks = [max(int(np.searchsorted(-run.tops, -score, "right")) - 1, 0) for run in self.runs]
        pairs = list(zip(self.runs, blocks, strict=True))
        parts = self._read([(run, k * _BLOCK_ROWS, (k + 1) * _BLOCK_ROWS) for run, k in pairs])
        within = [[x.sum() for x in _summands(part[part["score"] >= score])] for part in parts]
        return np.array([run.above[k] for run, k in pairs]) + within

    def between(self, high: float, low: float) -> tuple[Array, Iterator[Array]]:
        """The SUMS from `high` up, and the records below it that have at least the score `low`."""
        above = self.sums(high)
        merged = self._merge(above[:, 0].astype(int), self.sums(low)[:, 0].astype(int))
        chunks = (x[k : k + _CHUNK_ROWS] for x in merged for k in range(0, len(x), _CHUNK_ROWS))
        return above.sum(axis=0), chunks

    def _merge(self, cursors: Array, stops: Array) -> Iterator[Array]:
        size = max(RUN_ROWS // (2 * len(self.runs)), 256)
        buffers = [np.empty(0, self.dtype) for _ in self.runs]
        while (cursors < stops).any() or any(map(len, buffers)):
            ends = np.minimum(cursors + size - [*map(len, buffers)], stops)
            more = self._read(list(zip(self.runs, cursors.tolist(), ends.tolist(), strict=True)))
            buffers, cursors = [*map(np.concatenate, zip(buffers, more, strict=True))], ends
            # No unread record lies above this score.
            floor = max([-np.inf, *(buffers[k]["score"][-1] for k in np.flatnonzero(ends < stops))])
            ready = [buffer[: np.count_nonzero(buffer["score"] >= floor)] for buffer in buffers]
            yield descending(np.concatenate(ready)) if ready[1:] else ready[0]
            buffers = [b[len(taken) :] for b, taken in zip(buffers, ready, strict=True)]

    def _read(self, parts: list[tuple[SortedRun, int, int]]) -> list[Array]:
        """Each run's records from one place to another. A store is asked for all at once."""
        width = self.dtype.itemsize
        stored = {
            k: (run.place, width * start, width * min(stop, len(run)))
            for k, (run, start, stop) in enumerate(parts)
            if isinstance(run.place, str) and start < stop
        }
        request = [list(column) for column in zip(*stored.values(), strict=True)]
        contents: Any = stored and storage.attempt(
            "read", self.folder, lambda: self.fs.cat_ranges(*request, on_error="raise")
        )
        found = dict(zip(stored, contents, strict=True))
        return [
            np.frombuffer(found.get(k, b""), self.dtype)
            if isinstance(run.place, str)
            else run.place[start:stop]
            for k, (run, start, stop) in enumerate(parts)
        ]
