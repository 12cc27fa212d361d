"""The steps that version 2's table trainer took after its last checkpoint.

Its stages passed over the rows that were set aside for calibration. It then stepped through those
rows, under a pairwise loss whose slope at a score comes from the other class's histogram of scores.
"""

from types import SimpleNamespace as Record
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy.optimize import isotonic_regression
from scipy.special import expit

from fsauc_dist.core.jit import Array

_BINS, _BIN_WIDTH = 1024, 0.05  # of the histograms, which are centred on a score of 0
LARGEST_RIDGE = 1e15


def stepped(
    terms: Array,
    x: sp.csr_array,
    start: Record,
    state: Record,
    counts: Array,
    options: dict[str, Any],
) -> Array:
    """`terms`, (3, terms): the weights, rows and Hessian, after a step on each row of `x`.

    Term j steps by 1 / ((Hⱼ + λⱼ) / η + λⱼ / rowsⱼ). That rate stands until the term has a quarter
    more rows than it assumed.
    """
    w, mass, hessian = terms = terms.copy()
    ridge, centre = _prior(start.rungs)
    positive = np.concatenate([chunk.positive for chunk in start.unseen]).astype(int)
    weights = np.concatenate([c.weight for c in start.unseen]) / start.mean_weights[positive]
    slopes = _slopes(state.histograms, start, counts, options)
    unfitted = 1.0 if options["refine"] == 0 else max(1 - start.sampled, 0.05)
    eta = (2 * unfitted if options["step_size"] == "auto" else options["step_size"]) / 8
    passes = max(state.stage / 4 + (state.rows + len(positive)) / counts.sum(), 1.0)
    rate, shrinkage, until = np.empty((3, len(w)))

    def set_rates(j: Array) -> None:
        rows = np.maximum(np.maximum(start.likely[0, j], mass[j] / passes), 1e-3)
        likely, met = start.likely[1, j], hessian[j] / passes
        step = np.where(met > 4 * likely, max(eta, 1.0), eta)
        rate[j] = 1 / ((np.maximum(likely, met) + ridge[j]) / step + ridge[j] / np.maximum(rows, 1))
        shrinkage[j], until[j] = rate[j] * ridge[j] / rows, 1.25 * rows * passes

    set_rates(np.arange(len(w)))
    for i in np.random.default_rng(options["seed"]).permutation(len(positive)):
        row = slice(x.indptr[i], x.indptr[i + 1])
        j, values, weight = x.indices[row], x.data[row], weights[i]
        place = np.clip((start.offset + w[j] @ values) / _BIN_WIDTH + _BINS // 2, 0, _BINS - 1.001)
        first, second = weight * slopes[positive[i], :, int(place)]
        gradient = (first + second * (place % 1) * _BIN_WIDTH) / (1 + second * rate[j] @ values**2)
        is_number = j < start.rungs.encoding.measurements
        share = weight * np.where(is_number, 1.0, np.abs(values))
        mass[j] += share
        hessian[j] += second * np.where(is_number, values**2, np.abs(values))
        set_rates(j[mass[j] > until[j]])
        w[j] -= gradient * values * rate[j] + np.minimum(shrinkage[j] * share, 1) * (w - centre)[j]
    _make_monotone(w, hessian + ridge, start.rungs)
    return terms


def _prior(rungs: Record) -> tuple[Array, Array]:
    """Each term's ridge, and the weight that it shrinks towards."""
    ridge = np.zeros(rungs.encoding.terms)
    for (table, span), strength in zip(rungs.encoding.spans(), rungs.ridges, strict=True):
        if not table.shared:
            ridge[span] = min(strength, LARGEST_RIDGE)
        is_curve = len(table.axes) == 1 and table.smooth and table.axes[0].holds_missing
        if is_curve and strength < LARGEST_RIDGE:
            ridge[span.start] = min(strength, 10.0)
    centre, precision = rungs.old or (np.zeros(len(ridge)), 0.0)
    return ridge + precision, centre


def _slopes(histograms: Array, start: Record, counts: Array, options: dict[str, Any]) -> Array:
    """(class, 2, bin): the first and second derivatives of the loss at a row's score."""
    z = np.arange(1 - _BINS, _BINS) * _BIN_WIDTH  # a positive's score less a negative's

    def against(histograms: Array, first: Array, second: Array) -> Array:
        negative, positive = histograms / histograms.sum(axis=1, keepdims=True)
        counted = np.ones(_BINS)
        if fpr := options["max_fpr"] if options["max_fpr"] != 1 else None:
            above = np.cumsum(negative[::-1])[::-1] - negative / 2
            counted = 0.25 + 0.75 * expit((1 - above / fpr) * 4) / fpr
        down = [np.convolve(f, positive, "valid") * counted for f in (-first[::-1], second)]
        return np.array(
            [down, [np.convolve(f, negative * counted, "valid") for f in (first, second)]]
        )

    first, second = -expit(-z), expit(z) * expit(-z)
    if options["refine"] == 0:  # The square loss ½c(m − z)², at the best scale for the first scores
        shares = start.histograms / start.histograms.sum(axis=1, keepdims=True)
        centres = (np.arange(_BINS) - _BINS // 2) * _BIN_WIDTH
        means, squares = shares @ centres, shares @ centres**2
        margin = max(means[1] - means[0], 1e-3)
        c = shares[1] @ against(start.histograms, first, second)[1, 1]
        first, second = c * (z - margin - np.sum(squares - means**2) / margin), np.full(len(z), c)
    factors = 2 / np.sum(1 / (counts * start.effective_shares)) / counts
    return against(histograms, first, second) * factors[:, None, None]


def _make_monotone(w: Array, precision: Array, rungs: Record) -> None:
    for table, span in rungs.encoding.spans():
        axis, sign = table.axes[0], rungs.signs.get(table.name)
        if sign and (axis.smooth or axis.measured):
            j = np.arange(span.start + axis.chained().min(initial=table.size - 1), span.stop)
            chain = isotonic_regression(w[j], weights=precision[j], increasing=sign > 0).x
            w[j] = chain if len(j) > 1 else np.maximum(chain * sign, 0) * sign
