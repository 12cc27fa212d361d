"""Reading a window of the plan, a block at a time. Both trainers' streams get their rows here."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.reader import Chunk, Reader, changed
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.training.plan import BOTH, GOLDEN, Piece, Window


@dataclass(frozen=True)
class WindowReader:
    reader: Reader
    block_rows: int
    exact_counts: bool = True  # Or the plan was made from estimates of the partitions' rows

    def blocks(
        self,
        window: Window,
        partitions: Iterable[Partition],
        on_held_out: Callable[[Chunk], object] | None = None,
    ) -> Iterator[tuple[int, int, Iterator[Chunk]]]:
        """Each block's count of training rows, the window's, and the block's rows.

        `partitions` are the window's, each once. A block has its share of each strand, and must be
        read before the next is asked for.
        """
        parts = dict(zip(dict.fromkeys(window.partitions), partitions, strict=True))
        strands = [
            _Strand([self._open(piece, parts[piece.partition], on_held_out) for piece in pieces])
            for pieces in window.strands
        ]
        total = sum(strand.rows for strand in strands)
        count = math.ceil(total / self.block_rows)
        for k in range(count):
            takes = [s.rows * (k + 1) // count - s.rows * k // count for s in strands]
            yield sum(takes), total, chain.from_iterable(map(_Strand.take, strands, takes))
        for strand in strands:
            strand.finish()

    def _open(
        self, piece: Piece, partition: Partition, on_held_out: Callable[[Chunk], object] | None
    ) -> tuple[int, Iterator[Chunk]]:
        """The count of the piece's rows, and the rows."""
        chunks: Iterable[Chunk] = self.reader.chunks(piece.partition, partition)
        on_held_out = on_held_out if piece.start == 0 else None
        if not self.exact_counts:  # The piece is the same share of the true count.
            chunks = list(chunks)
            total = sum(int(np.count_nonzero(~chunk.held_out)) for chunk in chunks)
            ends = {end: getattr(piece, end) * total // piece.total for end in ("start", "stop")}
            piece = replace(piece, total=total, **ends)
        return len(piece), _rows(piece, chunks, partition.place, on_held_out)


def _rows(
    piece: Piece, chunks: Iterable[Chunk], place: str, on_held_out: Callable[[Chunk], object] | None
) -> Iterator[Chunk]:
    seen = 0
    for chunk in chunks:
        of_class = (chunk.positive == piece.cls) | (piece.cls == BOTH)
        wanted = of_class & ~chunk.held_out
        if on_held_out and (held := of_class & chunk.held_out).any():
            on_held_out(chunk[held])
        before, seen = seen, seen + int(np.count_nonzero(wanted))
        if seen > piece.total:
            break
        if len(piece) < piece.total:
            rank = _ranks(before, seen, piece.total)
            wanted[wanted] = (piece.start <= rank) & (rank < piece.stop)
        if wanted.any():
            yield chunk[wanted]
    if seen != piece.total:
        raise changed(place)


class _Strand:
    def __init__(self, pieces: list[tuple[int, Iterator[Chunk]]]) -> None:
        self.rows = sum(rows for rows, _ in pieces)
        self._chunks = (chunk for _, chunks in pieces for chunk in chunks)
        self._left: Chunk | None = None

    def take(self, rows: int) -> Iterator[Chunk]:
        while rows:
            chunk = self._left or next(self._chunks)
            self._left = chunk[rows:] if len(chunk) > rows else None
            yield chunk[:rows] if self._left else chunk
            rows -= min(rows, len(chunk))

    def finish(self) -> None:
        """Run the checks that follow the last row."""
        for _ in self._chunks:
            pass


def _ranks(first: int, stop: int, total: int) -> Array:
    """Part of a permutation in which any range of ranks is spread evenly over the rows."""
    stride = max(round(total * GOLDEN), 1)
    while math.gcd(stride, total) != 1:
        stride += 1
    return (first * stride % total + np.arange(stop - first) * stride) % total
