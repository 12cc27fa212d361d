"""Tables over small integer codes: each row's cell, its score, and sums by cell.

A row's *index* in a table is that of its cell or, between knots, of the lowest corner of its box.
Rows with no cell are sent to a *sink* of zeros before the first table, which spares a branch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fsauc_dist.core.hashing import numbered
from fsauc_dist.core.jit import Array, jit, jit_in_place, widest_vectors

MAX_SMOOTH = 2  # axes in a table
_SINKS, _STRIP = 64, 512
MAX_COMBINATIONS = _NOWHERE = 2**60  # A key from this on has no slice.
_SPREAD, _PLACE = np.uint64(0x9E3779B97F4A7C15), np.uint64(2**24 - 1)
_TAKEN = np.uint64(2**63)  # in every mark, so that none is an empty slot's
_NONE = np.empty(0, np.int64)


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

    # First axis, first smooth axis, end of its axes, first cell, cells in a slice, and its `slots`
    tables: Array
    hats: Array  # by table, twice: the row of fractions or −1, and the stride to the next knot
    axes: Array  # column, place in `cells`, row of fractions or −1
    cells: Array  # by axis and code, times the axis's stride
    fractions: Array  # the same
    slots: Array  # Hash tables of the slices kept: 40 bits of a key's hash, then its place plus 1
    sink: int  # Its cells
    size: int  # and the tables'

    @classmethod
    def of(cls, tables: Sequence[CodedTable]) -> "Lookup":
        rows, hats, cells, fractions, slots = [], [], [], [], []
        axes: list[tuple[int, int, int]] = []
        codes = start = smooth = hashed = 0
        for table in tables:
            first, own, strides = len(axes), list[int](), {True: 1, False: 1}
            for axis in reversed(table.axes):
                cell, row = np.floor(axis.positions), -1
                if axis.smooth and (cell != axis.positions).any():
                    cell, row = np.minimum(cell, axis.size - 2), smooth
                    own, smooth = [*own, row, strides[True]], smooth + 1
                axes.insert(len(axes) if axis.smooth else first, (axis.column, codes, row))
                cells.append(np.where(cell < 0, _NOWHERE, cell.astype(int) * strides[axis.smooth]))
                fractions.append(axis.positions - cell)
                strides[axis.smooth] *= axis.size
                codes += len(cell)
            slots.append(_NONE.view(np.uint64) if table.keys is None else _hashed(table.keys))
            discrete = first + sum(not axis.smooth for axis in table.axes)
            rows.append((first, discrete, len(axes), start, strides[True], hashed, len(slots[-1])))
            hats.append([*own, -1, 0, -1, 0][:4])
            start, hashed = start + table.size, hashed + len(slots[-1])
        return cls(
            np.array(rows, np.int64).reshape(-1, 7),
            np.array(hats, np.int64).reshape(-1, 4),
            np.array(axes, np.int64).reshape(-1, 3),
            np.concatenate([_NONE, *cells]),
            np.concatenate([[], *fractions], dtype=np.float32),
            np.concatenate([_NONE.view(np.uint64), *slots]),
            max((row[4] for row in rows), default=0) + _SINKS,
            start,
        )


@jit_in_place
def _hash(key: int, slots: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """The two slots in which a key may stand, and its mark."""
    half, count = np.uint64(32), np.uint64(slots)
    mixed = np.uint64(key + 1) * _SPREAD
    mixed = (mixed ^ (mixed >> half)) * _SPREAD
    return (
        (mixed >> half) * count >> half,
        (mixed << half >> half) * count >> half,
        (mixed | _TAKEN) & ~_PLACE,
    )


@jit
def _hashed(keys: Array) -> Array:
    """Cuckoo hashing: a key that finds its slot taken sends the other to its second one."""
    count, k = 5 * len(keys) // 2 + 8, 0
    slots = np.zeros(count, np.uint64)
    while k < len(keys):
        moving, slot, tries = k, _hash(keys[k], count)[0], 0
        while moving >= 0 and tries < 500:
            one, other, mark = _hash(keys[moving], count)
            slot, tries = other if slot == one else one, tries + 1
            evicted = int(np.int64(slots[slot] & _PLACE)) - 1
            moving, slots[slot] = evicted, mark | np.uint64(moving + 1)
        k += 1
        if moving >= 0:
            count, k = count + count // 8, 0
            slots = np.zeros(count, np.uint64)
    return slots


@jit_in_place
def _find(slots: Array, key: Array, places: Array) -> None:
    """Replace each key by the place of its slice. No step takes a branch."""
    widest_vectors()
    one, other, marks = places[0], places[1], places[2]
    for i in range(len(key)):
        one[i], other[i], marks[i] = _hash(key[i], len(slots))
    for i in range(len(key)):
        one[i], other[i] = slots[one[i]], slots[other[i]]
    for i in range(len(key)):
        found = min(one[i] ^ marks[i], other[i] ^ marks[i])
        key[i] = np.int64(found) - 1 if found <= _PLACE else _NOWHERE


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
    keys, places = np.empty(_STRIP, np.int64), np.empty((3, _STRIP + 8), np.uint64)
    for t in range(len(lookup.tables)):
        axis, smooth, stop, start, grid, first_slot, slots = lookup.tables[t]
        start += lookup.sink
        if stop - axis == 1 and not slots and lookup.hats[t, 0] < 0:  # The commonest kind
            column, place, _ = lookup.axes[axis]
            own, cells, at = codes[column, first:], lookup.cells[place:], index[t]
            for i in range(len(scores)):
                at[i] = cell = np.uint32(min(start + cells[own[i]], _NOWHERE))
                scores[i] += w[cell]
            continue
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
            if slots:
                _find(lookup.slots[first_slot : first_slot + slots], key, places)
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


@jit_in_place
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


def reached_slices(axes: list[CodedAxis], codes: Array) -> tuple[Array, Array | None]:
    """The ascending keys of the slices that have rows, and each row's place among them, or −1."""
    discrete = [axis for axis in axes if not axis.smooth]
    if not discrete:
        return np.zeros(1, np.int64), None
    keys = np.zeros(codes.shape[1], np.int64)
    for axis in discrete:
        _extend(keys, codes[axis.column], axis.positions, axis.size)
    numbers, firsts = numbered(keys)
    order = np.argsort(keys[firsts])
    distinct, places = keys[firsts[order]], np.empty(len(order), np.float32)
    outside = int(distinct[0] < 0)
    places[order] = np.arange(len(order)) - outside
    return distinct[outside:], places.take(numbers)


@jit_in_place
def _extend(keys: Array, codes: Array, cells: Array, size: int) -> None:
    for i in range(len(keys)):
        cell = np.int64(cells[codes[i]])
        keys[i] = -1 if (keys[i] < 0) | (cell < 0) else keys[i] * size + cell
