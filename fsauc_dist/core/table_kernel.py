"""Averaged steps on a sum of tables, a row at a time. The loss is a parameter: a table of slopes.

For a pairwise loss, a row's gradient is its shares times a function of its own score, and that
function depends only on the other class's scores. Term j steps by η / (Hⱼ + λⱼ), where H is the
curvature over all the rows: the pilot's estimate, or what has been met so far if that is more.
"""

from typing import NamedTuple

import numpy as np

from fsauc_dist.core.block import Block
from fsauc_dist.core.jit import Array, jit, prefetch
from fsauc_dist.core.layout import Layout, expand

BINS, BIN_WIDTH = 1024, 0.05
VALUE, LAG, ROWS, CURVATURE = range(4)  # A term's changing numbers share a cache line,
RIDGE, CENTRE, LIKELY_ROWS, LIKELY_CURVATURE = range(4)  # and so do its fixed ones.
_TILE = 64


class Steps(NamedTuple):
    size: float  # η
    streams: float
    passes: float  # so far, and at least 1: what the sums of rows and curvature are divided by
    offset: float  # added to each score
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
    count, width, per_pass = dense.shape[1] - d, layout.width, 1 / steps.passes
    positions, at = np.zeros((count, _TILE), np.float32), np.arange(_TILE) * width
    cells, shares = np.zeros((_TILE + 1) * width, np.int32), np.zeros(_TILE * width)
    longest = d + width + (np.max(stops[start:stop] - starts[start:stop]) if len(indices) else 0)
    row, x, rate = np.empty(longest, np.uint64), np.empty(longest), np.empty(longest)

    for first in range(start, stop, _TILE):
        n = min(_TILE, stop - first)
        for i in range(n):
            prefetch(dense, np.int64(order[min(first + i + _TILE, stop - 1)]) * dense.shape[1])
            for j in range(count):
                positions[j, i] = dense[order[first + i], d + j]
        expand(positions, layout, at[:n], cells, shares)
        for i in range(n):
            r, m = first + i, 0
            for j in range(d):
                row[m], x[m] = j, dense[order[r], j]
                m += 1
            for k in range(np.uint64(i * width), np.uint64((i + 1) * width)):
                coming = 4 * (d + np.int64(cells[k + np.uint64(width)]))
                prefetch(terms, coming)
                prefetch(fixed, coming)
                row[np.uint64(m)], x[np.uint64(m)] = d + cells[k], shares[k]
                m += shares[k] != 0
            for k in range(starts[r], stops[r]):
                row[m], x[m] = d + indices[k], values[k]
                m += values[k] != 0

            score, reach = steps.offset, 0.0
            for k in range(np.uint64(m)):
                j = row[k]
                curvature = max(fixed[j, LIKELY_CURVATURE], terms[j, CURVATURE] * per_pass)
                rate[k] = steps.size / (curvature / steps.streams + fixed[j, RIDGE])
                score += terms[j, VALUE] * x[k]
                reach += rate[k] * x[k] * x[k]
            place = min(max(score / BIN_WIDTH + BINS // 2, 0.0), BINS - 1.001)
            cls, left, weight, age = int(positive[r]), int(place), weights[r], np.float64(t)
            t += 1
            if weight == 0:
                continue
            histograms[cls, left] += weight * (1 - (place - left))
            histograms[cls, left + 1] += weight * (place - left)
            bend = weight * steps.slopes[cls, left, 1]
            slope = weight * steps.slopes[cls, left, 0] + bend * (place - left) * BIN_WIDTH
            slope /= 1 + bend * reach  # The step then cannot overshoot.
            for k in range(np.uint64(m)):
                j = row[k]
                share = weight * (abs(x[k]) if k >= d else 1.0)
                terms[j, ROWS] += share
                terms[j, CURVATURE] += bend * (abs(x[k]) if k >= d else x[k] * x[k])
                # Each of a term's rows pays its share of the ridge.
                rows = max(fixed[j, LIKELY_ROWS], terms[j, ROWS] * per_pass)
                shrink = min(rate[k] * fixed[j, RIDGE] * share / rows, 1.0)
                change = -rate[k] * slope * x[k] - shrink * (terms[j, VALUE] - fixed[j, CENTRE])
                terms[j, VALUE] += change
                terms[j, LAG] += age * change
