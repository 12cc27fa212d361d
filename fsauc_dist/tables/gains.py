"""What a table gains on rows that it has not seen, from sums of G and H by cell and fold.

For a fold f, the other folds give a cell the weight w = (G − G_f) / (H − H_f + λ). That gains
w · (G_f − ½ H_f w) nats on f. Rows that are not independent share a fold, so learning them by
heart gains nothing.
"""

import numpy as np

from fsauc_dist.core.jit import Array, jit, jit_in_place, widest_vectors

FOLDS = 5
_BATCH = 400  # cells whose gains are found together, in vectors
_LONGEST = np.float32(2.0)  # The weight beyond which a Newton step cannot be trusted


@jit_in_place
def held_out_gains(sums: Array, count: int, ridges: Array, gains: Array) -> None:
    """Of the first `count` cells. `sums` has a row of G for each fold, and then of H."""
    widest_vectors()
    for cell in range(count):
        g, h, gain = np.float32(0), ridges[cell], np.float32(0)
        for f in range(FOLDS):
            g += sums[f, cell]
            h += sums[FOLDS + f, cell]
        for f in range(FOLDS):
            own_g, own_h = sums[f, cell], sums[FOLDS + f, cell]
            w = (g - own_g) / (h - own_h)
            w = _LONGEST if w > _LONGEST else -_LONGEST if w < -_LONGEST else w
            gain += w * (own_g - np.float32(0.5) * own_h * w)
        gains[cell] = gain


@jit_in_place
def _add_gains(sums: Array, count: int, ridges: Array, spare: Array, totals: Array) -> None:
    for r in range(len(ridges)):
        for cell in range(count):
            spare[0, cell] = ridges[r]
        held_out_gains(sums, count, spare[0], spare[1])
        total = np.float32(0)
        for cell in range(count):
            total += spare[1, cell]
        totals[r] += total


@jit_in_place
def _size(cells: Array) -> int:
    """Counting one for the codes that have no cell. `np.max` takes a second to compile."""
    last = -1
    for cell in cells:
        last = max(last, cell)
    return last + 2


@jit
def gains_of_split(
    order: Array, bounds: Array, codes: Array, cells: Array, rows: Array, ridges: Array
) -> Array:
    """The gain at each ridge of a parent table times one more axis.

    The parent's k-th cell has the rows order[bounds[k]:bounds[k + 1]]. In that order, `rows` holds
    G, H and the fold. `cells` is the axis, by code. Only cells that have rows cost any time.
    """
    size = _size(cells)
    sums, gains = np.zeros((size, 2 * FOLDS), np.float32), np.zeros(len(ridges))
    ready = np.empty((2 * FOLDS, _BATCH), np.float32)
    spare = np.empty((2, _BATCH), np.float32)
    waiting = 0
    counts, met = np.zeros(size, np.int32), np.empty(size + 1, np.uint32)
    for k in range(len(bounds) - 1):
        found = 0
        for i in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
            cell, fold = np.uint32(cells[codes[order[i]]] + 1), np.uint32(rows[i, 2])
            sums[cell, fold] += rows[i, 0]
            sums[cell, fold + np.uint32(FOLDS)] += rows[i, 1]
            met[found] = cell
            found += counts[cell] == 0
            counts[cell] += 1
        for j in range(found):
            cell = met[j]
            for f in range(2 * FOLDS):
                ready[f, np.uint64(waiting)], sums[cell, f] = sums[cell, f], 0
            waiting += (cell > 0) & (counts[cell] > 1)
            counts[cell] = 0
            if waiting == _BATCH:
                _add_gains(ready, waiting, ridges, spare, gains)
                waiting = 0
    _add_gains(ready, waiting, ridges, spare, gains)
    return gains


@jit
def split(order: Array, bounds: Array, codes: Array, cells: Array) -> tuple[Array, Array]:
    """The `order` and `bounds` of that product, without its cells of a single row."""
    size = _size(cells)
    places, met = np.zeros(size, np.int64), np.empty(size + 1, np.int64)
    finer, ends = np.empty(len(order), np.uint32), np.zeros(len(order) // 2 + 1, np.int64)
    count = 0
    for k in range(len(bounds) - 1):
        found = 0
        for i in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
            cell = np.uint32(cells[codes[order[i]]] + 1)
            met[found] = cell
            found += places[cell] == 0
            places[cell] += 1
        for j in range(found):
            rows, places[met[j]] = places[met[j]], -1
            if met[j] > 0 and rows > 1:
                places[met[j]], ends[count + 1] = ends[count], ends[count] + rows
                count += 1
        for i in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
            cell = np.uint32(cells[codes[order[i]]] + 1)
            if places[cell] >= 0:
                finer[np.uint64(places[cell])] = order[i]
                places[cell] += 1
        for j in range(found):
            places[met[j]] = 0
    return finer[: ends[count]], ends[: count + 1]


@jit_in_place
def step(
    order: Array, bounds: Array, ordered: Array, rows: Array, ridge: float, length: float
) -> None:
    """Move G as a Newton step on this table would, in `rows` and their `ordered` copy."""
    for k in range(len(bounds) - 1):
        g, h = 0.0, ridge
        for i in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
            g, h = g + ordered[i, 0], h + ordered[i, 1]
        move = np.float32(length * g / h)
        for i in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
            ordered[i, 0] = rows[order[i], 0] = ordered[i, 0] - move * ordered[i, 1]


@jit
def merged_codes(ranks: Array, apart: int, count: int, shift: float) -> Array:
    """By code, its cell among about `count` equal ones. The first so many codes stay `apart`."""
    cells = np.empty(apart + len(ranks), np.int32)
    cell, last = -1, -1
    for code in range(len(cells)):
        own = (
            -1 if code < apart else min(max(int(ranks[code - apart] * count + shift), 0), count - 1)
        )
        cell += own > last or code < apart
        cells[code], last = cell, own
    return cells
