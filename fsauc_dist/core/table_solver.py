"""FSAUC's stages for a sum of tables. A stage's class statistics are two histograms of scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from fsauc_dist.core import table_kernel as kernel
from fsauc_dist.core.block import Block
from fsauc_dist.core.jit import Array
from fsauc_dist.core.layout import Layout
from fsauc_dist.core.logistic import Monotone, made_monotone
from fsauc_dist.core.solver import StageResult, Stages
from fsauc_dist.core.table_kernel import BIN_WIDTH, BINS, CURVATURE, LAG, RIDGE, ROWS, VALUE

_CENTRES = (np.arange(BINS) - BINS // 2) * BIN_WIDTH


@dataclass(frozen=True)
class PairwiseLoss:
    """Summed over the pairs, and scaled to be as curved as a logistic loss on the rows."""

    factors: Array  # by class, per unit of a row's weight
    max_fpr: float | None = None
    square: Sequence[float] | None = None  # With (c, m), ½c(m − z)² in place of ln(1 + e⁻ᶻ)

    def slopes(self, histograms: Array) -> Array:
        """(2, BINS, 2): by class and score, ∂loss/∂s and its derivative."""
        negative, positive = histograms / histograms.sum(axis=1, keepdims=True)
        counted = np.ones(BINS)
        if self.max_fpr:  # Against the top negatives alone, the loss is often least at w = 0.
            above = np.cumsum(negative[::-1])[::-1] - negative / 2
            counted = 0.25 + 0.75 * expit((1 - above / self.max_fpr) * 4) / self.max_fpr
        z = np.arange(1 - BINS, BINS) * BIN_WIDTH
        first, second = -expit(-z), expit(z) * expit(-z)
        if self.square:
            first, second = self.square[0] * (z - self.square[1]), np.full(len(z), self.square[0])
        down = [
            -np.convolve(first[::-1], positive, "valid"),
            np.convolve(second, positive, "valid"),
        ]
        up = [np.convolve(kernel, negative * counted, "valid") for kernel in (first, second)]
        slopes = np.array([np.array(down) * counted, up]) * self.factors[:, None, None]
        return np.ascontiguousarray(slopes.transpose(0, 2, 1))

    def as_square(self, histograms: Array) -> "PairwiseLoss":
        """The paper's (1 − z)², stretched so that these scores have the best scale for it."""
        shares = histograms / histograms.sum(axis=1, keepdims=True)
        means, squares = shares @ _CENTRES, shares @ _CENTRES**2
        margin = max(means[1] - means[0], 1e-3)
        bend = float(shares[1] @ self.slopes(histograms)[1, :, 1] / self.factors[1])
        return replace(self, square=(bend, margin + float(np.sum(squares - means**2)) / margin))


def histograms_of(scores: Array, positive: Array, weight: Array) -> Array:
    bins = np.rint(scores / BIN_WIDTH + BINS // 2).clip(0, BINS - 1).astype(int)
    return np.bincount(bins + BINS * positive, weight, 2 * BINS).reshape(2, BINS)


@dataclass(frozen=True)
class TableState:
    """Where one stream stands. The kernel changes `terms` and `met` in place."""

    stage: int
    rows: int  # seen in this stage
    positives: int
    terms: Array  # (terms, 4)
    anchor: Array | None  # `terms` at the start of the stage, if streams will be merged
    histograms: Array  # The scores of the stage before, which give this stage's slopes
    met: Array  # This stage's own

    def copy(self) -> "TableState":
        return replace(self, terms=self.terms.copy(), met=self.met.copy())

    def mean(self) -> Array:
        return self.terms[:, VALUE] - self.terms[:, LAG] / max(self.rows, 1)


@dataclass(frozen=True)
class TableSolver(Stages):
    steps: list[float]  # by stage
    quotas: list[int]
    rows: int  # in a pass
    passes: int
    streams: int
    layout: Layout
    dense_terms: int
    measurements: int
    fixed: Array  # (terms, 4), float32
    offset: float
    loss: PairwiseLoss
    monotone: Sequence[Monotone]

    def start(self, w: Array, histograms: Array) -> TableState:
        terms = np.zeros((len(w), 4))
        terms[:, VALUE] = w
        return self._begin(0, terms, histograms)

    def _begin(self, stage: int, terms: Array, histograms: Array) -> TableState:
        anchor = terms if self.streams > 1 else None
        return TableState(stage, 0, 0, terms, anchor, histograms, np.zeros((2, BINS)))

    def step_and_radius(self, stage: int) -> tuple[float, float]:
        return self.steps[stage], np.nan

    def step(self, state: TableState, block: Block, start: int, stop: int) -> None:
        stage = min(state.stage, len(self.steps) - 1)
        passes = self.passes * state.stage / len(self.steps)
        passes += (state.rows + stop - start) / self.rows
        slopes = self.loss.slopes(state.histograms)
        steps = kernel.Steps(
            self.steps[stage],
            float(self.streams),
            max(passes, 1.0),
            self.offset,
            self.measurements,
            slopes,
        )
        where = block, start, stop, state.rows, self.layout, self.dense_terms
        kernel.step_rows(*where, state.terms, self.fixed, steps, state.met)
        if self.monotone:
            moved = (
                self._constrained(state.terms[:, VALUE].copy(), state.terms) - state.terms[:, VALUE]
            )
            state.terms[:, VALUE] += moved
            state.terms[:, LAG] += moved * (state.rows + stop - start)

    def _constrained(self, w: Array, terms: Array) -> Array:
        return made_monotone(w, terms[:, CURVATURE] + self.fixed[:, RIDGE], self.monotone)

    def end_stage(self, streams: Sequence[TableState]) -> tuple[TableState, StageResult]:
        first = streams[0]
        if first.anchor is None:
            terms = first.terms.copy()
            terms[:, VALUE] = first.mean()
        else:
            # Streams that each saw much of a term are averaged. Where its ridge outweighs what they
            # saw, their moves add up.
            terms, ridge, moved = (
                first.anchor.copy(),
                self.fixed[:, RIDGE] * self.passes / len(self.steps),
                np.zeros(len(self.fixed)),
            )
            for state in streams:
                seen = state.terms[:, ROWS:] - first.anchor[:, ROWS:]
                terms[:, ROWS:] += seen
                moved += (state.mean() - first.anchor[:, VALUE]) * (seen[:, 1] + ridge)
            terms[:, VALUE] += moved / (terms[:, CURVATURE] - first.anchor[:, CURVATURE] + ridge)
        terms[:, LAG] = 0
        w = self._constrained(terms[:, VALUE].copy(), terms)
        terms[:, VALUE] = w
        # A trace of the older scores stands in for a class that this stage did not meet.
        older = first.histograms / first.histograms.sum(axis=1, keepdims=True)
        histograms = older * 10 + sum(state.met for state in streams)
        counts = sum(s.rows for s in streams), sum(s.positives for s in streams)
        return self._begin(first.stage + 1, terms, histograms), StageResult(first.stage, *counts, w)
