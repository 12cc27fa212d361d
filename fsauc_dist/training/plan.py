"""The order in which rows reach the kernel, decided from counts alone.

A *window* is the rows that one task reads and shuffles together. A *span* is some of a window's
shuffled rows, and a *round* has some spans for each stream. The driver takes part only between
rounds.
"""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.engines.base import runs

BOTH = 2
_MOST_PIECES = 64
GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, slots=True)
class Piece:
    """Ranks start to stop, in a fixed scattered order, of a partition's `total` rows of a class."""

    partition: int
    cls: int  # 0 for negatives, 1 for positives, or BOTH
    start: int
    stop: int
    total: int

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True, slots=True)
class Window:
    strands: list[list[Piece]]  # read side by side, each at its own pace
    first_pass: bool

    @property
    def rows(self) -> int:
        return sum(len(piece) for strand in self.strands for piece in strand)

    @property
    def partitions(self) -> list[int]:
        return [piece.partition for strand in self.strands for piece in strand]


@dataclass(frozen=True, slots=True)
class Span:
    """Rows start to stop of a window, after its shuffle."""

    key: int  # The window's number in the plan, which seeds its shuffle
    window: Window
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


Round = list[list[Span]]  # by stream


class _Cursor:
    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.pieces = deque(pieces)
        self.total = sum(map(len, self.pieces))
        self.taken = 0

    def take_to(self, position: int) -> list[Piece]:
        taken = []
        while self.taken < position:
            piece = self.pieces.popleft()
            if len(piece) > position - self.taken:
                cut, key = piece.start + position - self.taken, (piece.partition, piece.cls)
                self.pieces.appendleft(Piece(*key, cut, piece.stop, piece.total))
                piece = Piece(*key, piece.start, cut, piece.total)
            taken.append(piece)
            self.taken += len(piece)
        return taken


def make_plan(
    counts: Array,
    *,
    stages: int,
    passes: int,
    block_rows: int,
    uneven: bool,
    drifting: bool,
    seed: int,
    divisible: Collection[int] | None = None,
) -> list[Window]:
    """`counts` is (partitions, 2).

    If the classes are `uneven`ly spread, each gets its own cursor, and the two advance at the
    global ratio. If the terms are `drifting` and partitions are few, each is dealt in several
    shares, so that every stage meets all periods; given `divisible`, only those are. Otherwise a
    pass decodes each partition once.
    """
    used = np.flatnonzero(counts.sum(axis=1))
    if counts.sum() <= block_rows and len(used) <= _MOST_PIECES:
        uneven = drifting = False  # One block holds every row, fully shuffled.
    # A stage wants eight pieces, but each share costs a read: two will do if partitions are few.
    most = 2 * stages if len(used) == 1 else stages
    shares = min(math.ceil(8 * stages / (len(used) * passes)), most) if drifting else 1
    totals = np.column_stack([counts, counts.sum(axis=1)]).tolist()
    classes = np.argsort(-counts.sum(axis=0), kind="stable").tolist() if uneven else [BOTH]

    windows: list[Window] = []
    for number in range(passes):
        order = used[_spread(len(used), np.random.default_rng([seed, number]))].tolist()
        strands, turns = [], []
        for k in range(shares):
            for rank, index in enumerate(order):
                if divisible is None or index in divisible:
                    turns.append((index, k, shares))
                elif rank * shares // len(order) == k:
                    turns.append((index, 0, 1))
        for cls in classes:
            sizes = ((index, totals[index][cls], k, parts) for index, k, parts in turns)
            pieces = (Piece(i, cls, n * k // m, n * (k + 1) // m, n) for i, n, k, m in sizes)
            strands.append([piece for piece in pieces if len(piece)])
        windows += _windows(strands, block_rows, number == 0)
    return windows


def _spread(count: int, rng: np.random.Generator) -> Array:
    """A random order in which any run of partitions is spread evenly from first to last."""
    return np.argsort(np.argsort((rng.random() + np.arange(count) * GOLDEN) % 1))


def _windows(strands: list[list[Piece]], block_rows: int, first_pass: bool) -> Iterator[Window]:
    """Cut between the first strand's pieces, about a block apart. The others keep in step."""
    cursors = [_Cursor(strand) for strand in strands]
    lead = cursors[0].total
    most = block_rows * lead // sum(cursor.total for cursor in cursors)
    cuts, position, pieces = [0], 0, 0
    for piece in strands[0]:
        if pieces and (position + len(piece) - cuts[-1] > most or pieces == _MOST_PIECES):
            cuts.append(position)
            pieces = 0
        position, pieces = position + len(piece), pieces + 1
    for cut in [*cuts[1:], lead]:
        yield Window([cursor.take_to(cursor.total * cut // lead) for cursor in cursors], first_pass)


def deal(windows: list[Window], stages: int, streams: int) -> list[Round]:
    """As many rounds as stages, at most.

    One stream takes whole windows, and its kernel ends each stage at the exact row. Several streams
    are averaged after each round, which is then a stage. Each has an equal share of it, moved to
    the nearest ends of windows. If windows are too few for that, a stream's shares follow each
    other, so that the rest of a window waits, decoded, for the same stream's next stage.
    """
    ends = np.cumsum([0, *(window.rows for window in windows)])
    cuts = ends[[0, *(own.stop for own in runs(len(windows), stages))]]
    if streams > 1:
        cells = stages * streams
        equal = ends[-1] * np.arange(cells + 1) // cells
        nearest = ends[np.searchsorted((ends[:-1] + ends[1:]) / 2, equal)]
        cuts = np.where(np.rint(nearest / ends[-1] * cells) == np.arange(cells + 1), nearest, equal)

    def spans(start: int, stop: int) -> Iterator[Span]:
        for k in range(np.searchsorted(ends, start, "right") - 1, np.searchsorted(ends, stop)):
            first, last = int(ends[k]), int(ends[k + 1])
            yield Span(k, windows[k], max(start, first) - first, min(stop, last) - first)

    shares = [[*spans(*pair)] for pair in pairwise(cuts.tolist())]
    if np.isin(cuts, ends).all():
        return [shares[k : k + streams] for k in range(0, len(shares), streams)]
    return [shares[k::stages] for k in range(stages)]


def cut_window(window: Window, rows: int) -> tuple[Window, Window]:
    """The window's first so many rows, and the rest. Each part has its share of each strand."""
    head, rest, before = [], [], 0
    for cursor in map(_Cursor, window.strands):
        share = (before + cursor.total) * rows // window.rows - before * rows // window.rows
        head.append(cursor.take_to(share))
        rest.append(list(cursor.pieces))
        before += cursor.total
    return Window(head, window.first_pass), Window(rest, window.first_pass)
