"""Averaged steps on a sum of tables, a row at a time. The loss is a parameter: a table of slopes.

For a pairwise loss, a row's gradient is its shares times a function of its own score, and that
function depends only on the other class's scores. Term j steps by η / (Hⱼ + λⱼ), where H is the
curvature over all the rows: the pilot's estimate, or what has been met so far if that is more.
"""

from typing import Any, NamedTuple

import numpy as np

from fsauc_dist.core.block import Block
from fsauc_dist.core.jit import Array, jit, prefetch, within
from fsauc_dist.core.layout import TILE, Layout, expand

BINS, BIN_WIDTH = 1024, 0.05
VALUE, LAG, ROWS, CURVATURE = range(4)  # A term's changing numbers share a cache line,
RIDGE, CENTRE, LIKELY_ROWS, LIKELY_CURVATURE = range(4)  # and so do its fixed ones.
_RATE, _PULL, _CENTRE, _UNTIL = range(4)


class Steps(NamedTuple):
    size: float  # η
    streams: float
    passes: float  # so far, and at least 1: what the sums of rows and curvature are divided by
    offset: float  # added to each score
    measurements: int  # How many of the first terms are numbers, which every row has
    slopes: Array  # (2, BINS, 2): by class and bin, a row's slope and its derivative


@jit
def step_rows(
    block: Block,
    start: int,
    stop: int,
    t: int,
    layout: Layout,
    d: int,
    terms: Array,
    fixed: Array,
    steps: Steps,
    histograms: Array,
) -> None:
    """Step through block[start:stop], counting each row's score before its step in `histograms`.

    The first d values of a row are dense terms, and the rest are its positions.
    """
    dense, indices, values, order, starts, stops, positive, weights = block[:8]
    size, streams, passes, offset, measurements, slopes = steps
    count, width = np.uint64(dense.shape[1] - d), np.uint64(layout.width)
    state, constants, plain = terms.reshape(-1), fixed.reshape(-1), np.uint64(d)
    rates = np.empty(len(state), np.float32)
    for j in range(0, len(state), 4):
        _set_rates(state, constants, j, size, streams, passes, rates)
    positions = np.zeros((count, TILE), np.float32)
    cells, shares = np.zeros((width, TILE), np.int32), np.zeros((width, TILE))
    longest = (
        d + layout.width + (np.max(stops[start:stop] - starts[start:stop]) if len(indices) else 0)
    )
    row, x = np.empty(longest, np.uint64), np.empty(longest)  # Each term's place and value
    numbers = np.uint64(4 * measurements)
    large, one = len(terms) > 2**14, np.uint64(1)  # Whether the terms overflow the cache

    for first in range(start, stop, TILE):
        n = min(TILE, stop - first)
        for i in range(n):
            coming, own = (
                np.int64(order[min(first + i + TILE, stop - 1)]) * dense.shape[1],
                order[first + i],
            )
            for j in range(0, dense.shape[1] + 15, 16):
                prefetch(dense, coming + j)
            for j in range(count):
                positions[j, i] = dense[own, plain + j]
        expand(positions, 0, n, layout, cells, shares)
        for i in range(np.uint64(n)):
            r, m = np.uint64(first) + i, plain
            for j in range(plain):
                row[j], x[j] = np.uint64(4) * j, dense[order[r], j]
            for k in range(width):
                row[m], x[m] = 4 * (d + cells[k, i]), shares[k, i]
                m += np.uint64(shares[k, i] != 0)
            for k in range(starts[r], stops[r]):
                row[m], x[m] = 4 * (d + indices[k]), values[k]
                m += np.uint64(values[k] != 0)
            if large:
                following = min(i + one, np.uint64(n - 1))
                for k in range(width):
                    prefetch(state, 4 * (d + np.int64(cells[k, following])))
                    prefetch(rates, 4 * (d + np.int64(cells[k, following])))

            score, reach = offset, 0.0
            for k in range(m):
                score += state[row[k]] * x[k]
                reach += rates[row[k]] * x[k] * x[k]
            place = within(score / BIN_WIDTH + BINS // 2, BINS - 1.001)
            cls, left, weight, age = int(positive[r]), int(place), weights[r], np.float64(t)
            t += 1
            if weight == 0:
                continue
            histograms[cls, left] += weight * (1 - (place - left))
            histograms[cls, left + 1] += weight * (place - left)
            bend = weight * slopes[cls, left, 1]
            slope = weight * slopes[cls, left, 0] + bend * (place - left) * BIN_WIDTH
            slope /= 1 + bend * reach  # The step then cannot overshoot.
            for k in range(m):
                j, value = row[k], x[k]
                share, curved = (abs(value), abs(value)) if j >= numbers else (1.0, value * value)
                state[j + np.uint64(ROWS)] += weight * share
                state[j + np.uint64(CURVATURE)] += bend * curved
                if state[j + np.uint64(ROWS)] > rates[j + np.uint64(_UNTIL)]:
                    _set_rates(state, constants, j, size, streams, passes, rates)
                shrink = min(rates[j + np.uint64(_PULL)] * weight * share, 1.0)
                change = -slope * value * rates[j] - shrink * (
                    state[j] - rates[j + np.uint64(_CENTRE)]
                )
                state[j] += change
                state[j + np.uint64(LAG)] += age * change


@jit
def _set_rates(
    state: Array, constants: Array, j: Any, size: float, streams: float, passes: float, rates: Array
) -> None:
    """Set term j's step, which stands until the term has a quarter more rows than it assumes."""
    at = np.int64(j)
    ridge, likely = constants[at + RIDGE], constants[at + LIKELY_CURVATURE]
    rows = max(constants[at + LIKELY_ROWS], state[at + ROWS] / passes, 1e-3)
    met = state[at + CURVATURE] / passes
    # A term that the pilot hardly saw may have no other rows, so it takes a full step.
    stiffness = (max(likely, met) / streams + ridge) / (
        max(size, 1.0) if met > 4 * likely else size
    )
    # Each of a term's rows pays its share of the ridge, in an implicit step.
    rates[at] = 1 / (stiffness + ridge / max(rows, 1.0))
    rates[at + _PULL], rates[at + _CENTRE] = rates[at] * ridge / rows, constants[at + CENTRE]
    rates[at + _UNTIL] = 1.25 * rows * passes
