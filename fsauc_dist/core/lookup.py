"""Tables over small integer codes: each row's cell, its score, and sums by cell.

A row's *index* in a table is that of its cell or, between knots, of the lowest corner of its box.
Rows with no cell are sent to a *sink* of zeros before the first table, which spares a branch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fsauc_dist.core.jit import Array, jit

MAX_SMOOTH = 2  # axes in a table
_SINKS, _STRIP = 64, 1024
_LARGEST_BITMAP, _ALL_BITMAPS = 2**25, 2**29  # combinations
_NONE = np.empty(0, np.int64)
_WHOLE, _SEARCHED = -1, -2
MAX_COMBINATIONS = _NOWHERE = 2**60  # A key past this has no slice.


class CodedAxis(NamedTuple):
    column: int  # of the codes
    positions: Array  # by code. −1 has no cell.
    size: int
    smooth: bool


class CodedTable(NamedTuple):
    axes: Sequence[CodedAxis]
    keys: Array | None  # The slices that it keeps, if not all
    size: int


class Lookup(NamedTuple):
    """Tables, as the kernels read them."""

    tables: Array  # first axis, first smooth axis, end of its axes, first cell, cells in a slice
    slices: Array  # by table: its place in `bitmap` or how else slices are found, and two bounds
    hats: Array  # by table, twice: the row of fractions or −1, and the stride to the next knot
    axes: Array  # column, place in `cells`, row of fractions or −1
    cells: Array  # by axis and code, times the axis's stride
    fractions: Array  # the same
    bitmap: Array  # For each 32 combinations: which are kept, and above that how many before them
    keys: Array
    sink: int  # Its cells

    @classmethod
    def of(cls, tables: Sequence[CodedTable]) -> "Lookup":
        axes, cells, fractions, keys = [], [], [], []
        rows, slices, hats, bitmaps = [], [], [], []
        codes = start = smooth = words = kept = 0
        for table in tables:
            first, own, grid, combinations = len(axes), [], 1, 1
            for axis in reversed(table.axes):
                stride, row = grid if axis.smooth else combinations, -1
                cell = np.floor(axis.positions)
                if axis.smooth and (cell != axis.positions).any():
                    cell, row = np.minimum(cell, axis.size - 2), smooth
                    own, smooth = [*own, row, stride], smooth + 1
                grid *= axis.size if axis.smooth else 1
                combinations *= 1 if axis.smooth else axis.size
                axes.insert(len(axes) if axis.smooth else first, (axis.column, codes, row))
                cells.append(np.where(cell < 0, _NOWHERE, cell.astype(np.int64) * stride))
                fractions.append(axis.positions - cell)
                codes += len(cell)
            discrete = sum(not axis.smooth for axis in table.axes)
            rows.append((first, first + discrete, len(axes), start, grid))
            hats.append([*own, -1, 0, -1, 0][:4])
            start += table.size
            if table.keys is None:
                slices.append((_WHOLE, 0, combinations))
            elif combinations <= min(_LARGEST_BITMAP, _ALL_BITMAPS - 32 * words):
                slices.append((words, 0, combinations))
                bitmaps.append((words, table.keys))
                words += combinations // 32 + 1
            else:
                slices.append((_SEARCHED, kept, kept := kept + len(table.keys)))
                keys.append(table.keys)
        bitmap = np.zeros(words, np.int64)
        for word, own_keys in bitmaps:
            _mark(bitmap[word:], own_keys.copy())
        return cls(
            np.array(rows, np.int64).reshape(-1, 5),
            np.array(slices, np.int64).reshape(-1, 3),
            np.array(hats, np.int64).reshape(-1, 4),
            np.array(axes, np.int64).reshape(-1, 3),
            np.concatenate([_NONE, *cells]),
            np.concatenate([[], *fractions]).astype(np.float32),
            bitmap,
            np.concatenate([_NONE, *keys]),
            max((row[4] for row in rows), default=0) + _SINKS,
        )


@jit
def _mark(bitmap: Array, keys: Array) -> None:
    for k in range(len(keys)):
        word = keys[k] >> 5
        bitmap[word] = (bitmap[word] or k << 32) | 1 << (keys[k] & 31)


@jit
def locate(
    codes: Array,
    first: int,
    lookup: Lookup,
    w: Array,
    scores: Array,
    index: Array,
    shares: Array,
) -> None:
    """For the rows from `first`, fill in `index` and `shares`, and add to `scores`.

    `w` begins with the sink. The last row of `shares` takes those that are not needed.
    """
    keys = np.empty(_STRIP, np.int64)
    for t in range(len(lookup.tables)):
        axis, smooth, stop, start, grid = lookup.tables[t]
        word, low, high = lookup.slices[t]
        start += lookup.sink
        for begin in range(0, len(scores), _STRIP):
            end = min(begin + _STRIP, len(scores))
            at, key = index[t, begin:end], keys[: end - begin]
            for i in range(len(key)):
                key[i] = 0
            for a in range(axis, smooth):
                column, place, _ = lookup.axes[a]
                own, cells = codes[column, first + begin :], lookup.cells[place:]
                for i in range(len(key)):
                    key[i] += cells[own[i]]
            if word >= 0:
                _ranks(lookup.bitmap[word:], high, key)
            elif word == _SEARCHED:
                _search(lookup.keys[low:high], key)
            for i in range(len(key)):
                at[i] = start + key[i] * grid if key[i] < _NOWHERE else i & (_SINKS - 1)
            for a in range(smooth, stop):
                column, place, row = lookup.axes[a]
                own, cells = codes[column, first + begin :], lookup.cells[place:]
                fractions, share = lookup.fractions[place:], shares[row, begin:end]
                for i in range(len(key)):
                    code = own[i]
                    at[i] += cells[code]
                    share[i] = fractions[code]
        gather(lookup.hats[t], index[t], shares, w, scores)


@jit
def gather(hats: Array, at: Array, shares: Array, w: Array, out: Array) -> None:
    """Add one table's lookups to `out`."""
    x, y, sa, sb = shares[hats[0]], shares[hats[2]], np.uint64(hats[1]), np.uint64(hats[3])
    if hats[0] < 0:
        for i in range(len(out)):
            out[i] += w[at[i]]
    elif hats[2] < 0:
        for i in range(len(out)):
            k = np.uint64(at[i])
            out[i] += w[k] + x[i] * (w[k + sa] - w[k])
    else:
        for i in range(len(out)):
            k = np.uint64(at[i])
            near = w[k] + x[i] * (w[k + sa] - w[k])
            far = w[k + sb] + x[i] * (w[k + sa + sb] - w[k + sb])
            out[i] += near + y[i] * (far - near)


@jit
def _ranks(bitmap: Array, combinations: int, key: Array) -> None:
    """Replace each key by the place of its slice."""
    words = np.empty(len(key), np.int64)
    for i in range(len(key)):  # Apart from the arithmetic, which can then be vectorised
        words[i] = bitmap[np.uint64(min(key[i], combinations) >> 5)]
    for i in range(len(key)):
        bit = 1 << (min(key[i], combinations) & 31)
        key[i] = (words[i] >> 32) + _ones(words[i] & (bit - 1)) if words[i] & bit else _NOWHERE


@jit
def _search(kept: Array, key: Array) -> None:
    for i in range(len(key)):
        left, width = 0, len(kept)
        while width > 1:
            left += (width >> 1) * (kept[left + (width >> 1)] <= key[i])
            width -= width >> 1
        key[i] = left if width and kept[left] == key[i] else _NOWHERE


@jit
def _ones(x: int) -> int:
    """How many of 32 bits are set."""
    x -= (x >> 1) & 0x55555555
    x = (x & 0x33333333) + ((x >> 2) & 0x33333333)
    return ((((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24) & 0xFF


@jit
def scatter(
    hats: Array, index: Array, shares: Array, values: Array, lane: Array, sums: Array
) -> None:
    """The transpose of the lookups: add each row's value to sums[its cells, its lane]."""
    flat, width = sums.reshape(-1), np.uint64(sums.shape[1])
    for t in range(len(hats)):
        at, x, y = index[t], shares[hats[t, 0]], shares[hats[t, 2]]
        sa, sb = np.uint64(hats[t, 1]) * width, np.uint64(hats[t, 3]) * width
        if hats[t, 0] < 0:
            for i in range(len(values)):
                flat[at[i] * width + lane[i]] += values[i]
        elif hats[t, 2] < 0:
            for i in range(len(values)):
                k, upper = at[i] * width + lane[i], values[i] * x[i]
                flat[k] += values[i] - upper
                flat[k + sa] += upper
        else:
            for i in range(len(values)):
                k, far = at[i] * width + lane[i], values[i] * y[i]
                near = values[i] - far
                flat[k] += near - near * x[i]
                flat[k + sa] += near * x[i]
                flat[k + sb] += far - far * x[i]
                flat[k + sa + sb] += far * x[i]
