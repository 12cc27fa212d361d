"""An external merge sort of scored rows, so that an exact AUC needs bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import class_weights, descending
from fsauc_dist.errors import StorageError

RUN_ROWS = 2**22
_CHUNK_ROWS = 2**17


class Sorter:
    """Takes records, and gives them back by descending score. Full runs wait in a file."""

    def __init__(self, file: IO[bytes], dtype: np.dtype) -> None:
        self.totals = np.zeros(2)
        self.counts = np.zeros(2, np.int64)
        self._file, self._dtype = file, dtype
        self._waiting: list[Array] = []
        self._runs: list[tuple[int, int]] = []  # first and last record in the file

    def add(self, scored: Array) -> None:
        self.totals += class_weights(scored)
        positives = np.count_nonzero(scored["weight"] > 0)
        self.counts += len(scored) - positives, positives
        self._waiting.append(scored)
        if sum(map(len, self._waiting)) >= RUN_ROWS:
            self._spill()

    def extend(self, parts: Iterable[Array]) -> None:
        for scored in parts:
            self.add(scored)

    def _sorted_waiting(self) -> Array:
        waiting, self._waiting = self._waiting, []
        run = np.concatenate([np.empty(0, self._dtype), *waiting])
        del waiting
        return descending(run)

    def _spill(self) -> None:
        run = self._sorted_waiting()
        start = self._runs[-1][1] if self._runs else 0
        try:
            self._file.write(run.view(np.uint8).data)
        except OSError as error:
            raise StorageError(
                f"Cannot write sorted scores to {tempfile.gettempdir()}: {error}. They take "
                f"{self._dtype.itemsize} bytes a row: set TMPDIR to a folder with room."
            ) from None
        self._runs.append((start, start + len(run)))

    def chunks(self) -> Iterator[Array]:
        for merged in self._merge() if self._runs else [self._sorted_waiting()]:
            for start in range(0, len(merged), _CHUNK_ROWS):
                yield merged[start : start + _CHUNK_ROWS]

    def _merge(self) -> Iterator[Array]:
        self._spill()
        size = max(RUN_ROWS // (4 * len(self._runs)), 256)
        cursors = [start for start, _ in self._runs]
        buffers = [np.empty(0, self._dtype) for _ in self._runs]
        while True:
            floor = -np.inf  # No unread record lies above it.
            for k, (_, stop) in enumerate(self._runs):
                if (count := min(size - len(buffers[k]), stop - cursors[k])) > 0:
                    self._file.seek(cursors[k] * self._dtype.itemsize)
                    fresh = np.frombuffer(
                        self._file.read(count * self._dtype.itemsize), self._dtype
                    )
                    buffers[k], cursors[k] = np.concatenate([buffers[k], fresh]), cursors[k] + count
                if cursors[k] < stop:
                    floor = max(floor, buffers[k]["score"][-1])
            if not any(map(len, buffers)):
                return
            ready = [int(np.count_nonzero(buffer["score"] >= floor)) for buffer in buffers]
            yield descending(np.concatenate([b[:n] for b, n in zip(buffers, ready, strict=True)]))
            buffers = [b[n:] for b, n in zip(buffers, ready, strict=True)]


@contextmanager
def open_sorter(dtype: np.dtype) -> Iterator[Sorter]:
    with tempfile.TemporaryFile(prefix="fsauc-") as file:  # It has no name, so none is left behind.
        yield Sorter(file, dtype)
