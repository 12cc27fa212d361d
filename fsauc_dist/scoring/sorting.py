"""An external merge sort of scored rows, so that exact metrics need bounded memory."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import class_weights, descending
from fsauc_dist.errors import StorageError

RUN_ROWS = 2**21
_CHUNK_ROWS = 2**17
_MEMORY_BYTES = 2**23


class Sorter:
    """Takes records, and then gives them back by descending score, as often as it is asked.

    Sorted runs wait in a file that has no name, so none is left behind. It lasts as long as this.
    """

    def __init__(self, dtype: np.dtype, parts: Iterable[Array]) -> None:
        self.totals = np.zeros(2)
        self.counts = np.zeros(2, np.int64)
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, prefix="fsauc-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._dtype, self._reading = dtype, threading.Lock()
        self._runs: list[tuple[int, int]] = []  # first and last record in the file
        waiting, rows = [], 0
        for scored in parts:
            self.totals += class_weights(scored)
            positives = np.count_nonzero(scored["weight"] > 0)
            self.counts += len(scored) - positives, positives
            waiting.append(scored)
            if (rows := rows + len(scored)) >= RUN_ROWS:
                self._spill(waiting)
                rows = 0
        if rows:
            self._spill(waiting)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sorter, (self._dtype, list(self.chunks()))

    def _spill(self, waiting: list[Array]) -> None:
        """Empties `waiting` before the sort, which needs the room."""
        run = np.concatenate(waiting)
        waiting.clear()
        run = descending(run)
        start = self._runs[-1][1] if self._runs else 0
        try:
            for k in range(0, len(run), _CHUNK_ROWS):
                self._file.write(run[k : k + _CHUNK_ROWS].view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"Cannot write sorted scores to {tempfile.gettempdir()}: {error}. They take "
                f"{self._dtype.itemsize} bytes a row: set TMPDIR to a folder with room."
            ) from None
        self._runs.append((start, start + len(run)))

    def _read(self, start: int, count: int) -> Array:
        with self._reading:
            self._file.seek(start * self._dtype.itemsize)
            return np.frombuffer(self._file.read(count * self._dtype.itemsize), self._dtype)

    def chunks(self) -> Iterator[Array]:
        for merged in self._merge():
            for start in range(0, len(merged), _CHUNK_ROWS):
                yield merged[start : start + _CHUNK_ROWS]

    def _merge(self) -> Iterator[Array]:
        size = max(RUN_ROWS // (4 * len(self._runs)), 256)
        cursors = [start for start, _ in self._runs]
        buffers = [np.empty(0, self._dtype) for _ in self._runs]
        while True:
            floor = -np.inf  # No unread record lies above it.
            for k, (_, stop) in enumerate(self._runs):
                if (count := min(size - len(buffers[k]), stop - cursors[k])) > 0:
                    buffers[k] = np.concatenate([buffers[k], self._read(cursors[k], count)])
                    cursors[k] += count
                if cursors[k] < stop:
                    floor = max(floor, buffers[k]["score"][-1])
            if not any(map(len, buffers)):
                return
            ready = [buffer[: np.count_nonzero(buffer["score"] >= floor)] for buffer in buffers]
            yield descending(np.concatenate(ready)) if ready[1:] else ready[0]
            buffers = [b[len(taken) :] for b, taken in zip(buffers, ready, strict=True)]
