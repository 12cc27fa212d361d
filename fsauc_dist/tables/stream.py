"""One stream's share of a stage: a pure task that learns from a window of rows, one at a time.

This is assumed-density filtering. For a row with the label y and the weight u, whose share of cell
j is xⱼ, and with wⱼ and Pⱼ that cell's weight and precision:

    s = Σ xⱼwⱼ        v = Σ xⱼ²/Pⱼ        p = sigmoid(s / √(1 + πv/8))
    d = u / (1 + u·p(1 − p)·Σ mⱼxⱼ²/Pⱼ)
    wⱼ += mⱼ·d·(y − p)·xⱼ / Pⱼ            Pⱼ += mⱼ·d·p(1 − p)·xⱼ²

There is no step size. A stage's K streams start from the same state, and their sums are added.
Each would correct the same errors, and together they would overshoot. So within a stream a row
counts mⱼ times, standing in for the other streams' rows, and its sums are divided by mⱼ afterwards.
For a cell that expects n rows in the stage, m = 1 + (K − 1)·n / (n + 8K). In effect the streams'
moves are averaged for a common cell, and added for a rare one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array, jit_in_place, prefetch
from fsauc_dist.core.layout import Layout, assemble
from fsauc_dist.core.losses import histograms
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.engines.memory import release_memory
from fsauc_dist.tables.coder import Coder
from fsauc_dist.tables.lookup import CodedAxis, reached_slices
from fsauc_dist.tables.posterior import CELL, Slices, within_budget
from fsauc_dist.tables.shard import RECENCY, Shard
from fsauc_dist.tables.whole_cells import CellDraw, CellSampler
from fsauc_dist.training.plan import Window
from fsauc_dist.training.windows import WindowReader

# A cell while a stream runs. It is laid out as a `CELL`, which it then becomes in place. The moves
# are kept apart from the starting values, beside which float32 would lose them.
_COUNTS = "contrast", "count", "rows", "positives"
_RUNNING = np.dtype(
    [(name, "f4") for name in ("weight", "precision", "copies", "moved", "gained", *_COUNTS)]
)
# By fold. Two are set against two, and the factor makes up for the rows that are in neither.
_SIGNS = np.array([1, 1, -1, -1, 0, 0], np.float32) / 0.78**0.5
_TERMS_AT_ONCE = 2**19


@dataclass(frozen=True)
class Inputs:
    """What stays fixed through the stages."""

    windows: WindowReader
    coder: Coder
    counted: Array  # (2, classes): from a row's weight in the loss to its `rows` and `positives`
    repeats: int  # of each row, by passes and by copies
    budget: int  # cells, in the tables that grow
    moderation: float  # π/8, or 0 in an update, whose old weights are calibrated as they stand


@dataclass(frozen=True)
class Stage:
    """What a stage's streams start from. It has no tables, whose levels would be slow to send."""

    slices: list[Slices]  # The intercept's, the plain tables' and then the coded tables'
    ridges: list[float]  # of each
    growing: list[int]  # Those that any slice may join
    axes: list[list[CodedAxis]]  # of each coded table
    streams: int  # K
    growth: float  # The stage's rows over those of the stages before it
    samplers: Sequence[CellSampler] = ()  # These draw rows for the search.


@dataclass(frozen=True)
class Learnt:
    """What some streams add to the posteriors."""

    slices: list[Slices]  # By table. The gradients are at the weights that the stage began with.
    scores: Array  # (2, bins): each class's weight by its rows' scores before they were learnt
    draws: list[CellDraw]
    growing: list[int]  # Merged, these tables keep their commonest slices,
    most: int  # up to this many cells.

    def merge(self, other: "Learnt") -> "Learnt":
        sums = [*map(Slices.plus, self.slices, other.slices)]
        kept = within_budget(
            sums, self.growing, lambda k: sums[k].cells["count"].mean(axis=1), self.most
        )
        draws = [*map(CellDraw.merge, self.draws, other.draws)]
        release_memory()
        return replace(self, slices=kept, scores=self.scores + other.scores, draws=draws)


def run_stream(
    inputs: Inputs, stage: Stage, window: Window, number: int, *partitions: Partition
) -> Learnt:
    """`number` is the window's place in the plan, which seeds its shuffle."""
    release_memory()
    rng, total = np.random.default_rng([inputs.windows.reader.seed, number]), None
    for *_, chunks in inputs.windows.blocks(window, partitions):
        rows = Shard.concatenate([*map(inputs.coder, chunks)])
        rows = rows.take(rng.permutation(len(rows)))
        learnt = _learn(rows, stage, inputs, rng)
        total = total.merge(learnt) if total else learnt
    assert total is not None
    return total


def _learn(rows: Shard, stage: Stage, inputs: Inputs, rng: np.random.Generator) -> Learnt:
    """Copy out the slices that these rows reach, step through the rows, and give what changed."""
    plain = len(stage.slices) - len(stage.axes)
    reached = [reached_slices(axes, rows.codes) for axes in stage.axes]
    keys = [known.keys for known in stage.slices[:plain]] + [keys for keys, _ in reached]
    tables = list(zip(stage.slices, stage.ridges, keys, strict=True))
    starts = np.cumsum([0, *(len(own) * known.cells.shape[1] for known, _, own in tables)])
    state, changes = np.zeros(starts[-1], _RUNNING), []
    for (known, ridge, own), cells in zip(tables, np.split(state, starts[1:-1]), strict=True):
        cells = cells.reshape(len(own), known.cells.shape[1])
        _load(known.keys, known.cells, ridge, stage.streams, stage.growth, own, cells)
        changes.append(Slices(own, cells.view(CELL)))

    user_weight = rows.weight / RECENCY[rows.period]
    by_row = [rows.offset, rows.positive, rows.weight, _SIGNS[rows.fold]]
    by_row += [user_weight * factors[rows.positive.view(np.uint8)] for factors in inputs.counted]
    facts, scores = np.array(by_row, np.float32).T.copy(), np.empty(len(rows), np.float32)
    for part, matrix in _terms(rows, stage.axes, [s for _, s in reached], starts[plain:]):
        dense = np.ascontiguousarray(rows.plain.dense[:, part].T)
        _step_rows(
            dense,
            matrix.indptr,
            matrix.indices,
            matrix.data,
            facts[part],
            state,
            scores[part],
            inputs.moderation,
        )

    _unload(state, inputs.repeats)
    reached.clear()
    changes = [change.where(change.cells["count"].sum(axis=1) > 0) for change in changes]
    draws = [sampler.draw(replace(rows, score=scores), rng) for sampler in stage.samplers]
    by_score = histograms(scores, rows.positive, rows.weight)
    return Learnt(changes, by_score, draws, stage.growing, inputs.budget)


def _terms(
    rows: Shard, tables: list[list[CodedAxis]], slices: list[Array | None], starts: Array
) -> Iterator[tuple[slice, sp.csr_array]]:
    """A few rows at a time, their shares of the cells that were copied out.

    `starts` has each coded table's first cell, and then the count of all the cells.
    """
    smooth = {id(axis): axis for axes in tables for axis in axes if axis.smooth}
    place, sliced, described = {key: k for k, key in enumerate(smooth)}, list[Array](), []
    for axes, places, start, stop in zip(tables, slices, starts, starts[1:], strict=False):
        if stop > start:
            points = [(place[id(axis)], axis.size) for axis in axes if axis.smooth]
            described.append((start, -1 if places is None else len(smooth) + len(sliced), points))
            sliced += [] if places is None else [places]
    layout, sparse = Layout.of(described), rows.plain.sparse
    step = _TERMS_AT_ONCE // (layout.width + 1) + 1
    for first in range(0, len(rows), step):
        part = slice(first, min(first + step, len(rows)))
        along = [axis.positions.take(rows.codes[axis.column, part]) for axis in smooth.values()]
        positions = np.array([*along, *(places[part] for places in sliced)], np.float32)
        bags = [(sparse[part], 1 + len(rows.plain.dense))] if sparse.shape[1] else []
        yield part, assemble(positions.reshape(-1, part.stop - first), layout, bags, starts[-1])


@jit_in_place
def _load(
    keys: Array, cells: Array, ridge: float, streams: int, growth: float, wanted: Array, out: Array
) -> None:
    """Start the `wanted` slices at their posteriors, or at the prior if they are new."""
    i = 0
    for k in range(len(wanted)):
        while i < len(keys) and keys[i] < wanted[k]:
            i += 1
        for c in range(out.shape[1]):
            cell = out[k, c]
            cell.precision, cell.copies = ridge, 1
            if i < len(keys) and keys[i] == wanted[k]:
                known, expected = cells[i, c], cells[i, c].count * growth
                cell.precision += known.prior + known.hessian
                cell.weight = known.base + known.gradient / cell.precision
                cell.copies += (streams - 1) * expected / (expected + 8 * streams)


@jit_in_place
def _step_rows(
    dense: Array,
    ends: Array,
    cells: Array,
    shares: Array,
    facts: Array,
    state: Array,
    scores: Array,
    moderation: float,
) -> None:
    """Take the step above for each row, and note its score before it.

    Cell 0 is the intercept, and the next are the `dense` terms, (rows, terms). The other terms are
    a CSR matrix. `facts` is (rows, 6): the offset, y, u, the fold's sign, and two counts to add up.
    """
    d, last = dense.shape[1] + 1, len(cells) - 1
    for i in range(len(scores)):
        offset, y, weight, sign, rows, positives = facts[i]
        score, variance, reach = np.float64(offset), 0.0, 0.0
        first, stop = ends[i], ends[i + 1]
        for k in range(first, stop):
            prefetch(state, np.int64(cells[min(k + stop - first, last)]))
        for k in range(first - d, stop):
            cell = state[k - first + d if k < first else cells[k]]
            x = shares[k] if k >= first else dense[i, k - first + d - 1] if k > first - d else 1.0
            spread = x * x / (cell.precision + cell.gained)
            score += x * (cell.weight + cell.moved)
            variance += spread
            reach += spread * cell.copies
        scores[i] = score
        p = 1 / (1 + np.exp(-score / np.sqrt(1 + moderation * variance)))
        damped = weight / (1 + weight * p * (1 - p) * reach)
        gradient, hessian = damped * (y - p), damped * p * (1 - p)
        for k in range(first - d, stop):
            cell = state[k - first + d if k < first else cells[k]]
            x = shares[k] if k >= first else dense[i, k - first + d - 1] if k > first - d else 1.0
            cell.moved += cell.copies * gradient * x / (cell.precision + cell.gained)
            cell.gained += cell.copies * hessian * x * x
            cell.contrast += sign * gradient * x
            cell.count += abs(x)
            cell.rows += rows * abs(x)
            cell.positives += positives * abs(x)


@jit_in_place
def _unload(state: Array, repeats: int) -> None:
    """Turn each cell into the gradient and Hessian that would move it as the stream did, over m."""
    for j in range(len(state)):
        cell = state[j]
        cell.moved *= (cell.precision + cell.gained) / cell.copies
        cell.gained /= cell.copies
        cell.count /= repeats
        cell.weight = cell.precision = cell.copies = 0
