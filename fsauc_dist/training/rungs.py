"""The tables that are trained, and a sample of rows laid out for them.

A *rung* is a table with a ridge of its own. A curve is trained as several rungs, coarse to fine,
which makes it smooth where rows are few. The finished model adds them into one table.
"""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from scipy import sparse as sp

from fsauc_dist.core.design import Design, Parallel
from fsauc_dist.core.jit import Array
from fsauc_dist.core.logistic import Logistic, Monotone
from fsauc_dist.core.outliers import clipped, near_bounds
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.reader import Chunk
from fsauc_dist.data.row_sample import column
from fsauc_dist.model.support import Support
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.reshape import interpolated, places
from fsauc_dist.terms.table import Table

_FIXED = 1e15  # The ridge of a table that must stay at zero


@dataclass
class Rungs:
    encoding: Encoding
    ridges: list[float]  # by table, in standardised units. An infinite one keeps it at zero.
    signs: dict[str, int] = field(default_factory=dict)  # of the monotone columns
    # For an update: by term, the old weights and the precision that the old rows leave to them.
    old: tuple[Array, Array] | None = None

    @property
    def tables(self) -> list[Table]:
        return self.encoding.tables

    def add(self, table: Table, ridge: float) -> None:
        nonzeros = self.encoding.nonzeros + 2 ** len(table.smooth)
        self.encoding, self.ridges = (
            Encoding([*self.tables, table], nonzeros),
            [*self.ridges, ridge],
        )

    def prior(self) -> tuple[Array, Array]:
        """Each term's ridge, and the weight that it pulls towards."""
        pairs = [
            (min(r, _FIXED), t.size)
            for r, t in zip(self.ridges, self.tables, strict=True)
            if not t.shared
        ]
        ridge = np.repeat([r for r, _ in pairs], [size for _, size in pairs])
        for table, span in self.encoding.spans():
            if (
                len(table.axes) == 1
                and table.smooth
                and table.axes[0].holds_missing
                and ridge[span.start] < _FIXED
            ):
                ridge[span.start] = min(ridge[span.start], 10.0)  # A flat curve says nothing of it.
        return (ridge + self.old[1], self.old[0]) if self.old else (ridge, np.zeros(len(ridge)))

    def monotone(self) -> list[Monotone]:
        curves = []
        for table, span in self.encoding.spans():
            axis = table.axes[0]
            if (sign := self.signs.get(table.name)) and (axis.smooth or axis.measured):
                curves.append(
                    Monotone(
                        span.start + int(axis.chained().min(initial=table.size - 1)),
                        span.stop,
                        sign,
                    )
                )
        return curves

    def merged(self, w: Array, rows: Array, curvature: Array) -> tuple[Encoding, Array, Support]:
        """Add the rungs over the same axes into the finest."""
        ladders: dict[object, list[tuple[Table, slice, float]]] = {}
        for k, (table, span) in enumerate(self.encoding.spans()):
            key = (table.name, len(table.smooth)) if table.smooth else k
            ladders.setdefault(key, []).append((table, span, min(self.ridges[k], _FIXED)))
        tables, parts, rungs = [], [], []
        for ladder in ladders.values():
            fine, own, _ = max(ladder, key=lambda rung: math.prod(rung[0].shape[1:]))
            kept = [t.kept for t, *_ in ladder if t.kept is not None]
            whole = fine.keeping(np.unique(np.concatenate(kept))) if kept else fine
            if kept and len(kept) < len(ladder):
                whole = replace(fine, keys=None)
            total = np.zeros((3, whole.size))
            total[1:, places(fine, whole)] = rows[own], curvature[own]
            for table, span, _ in ladder:
                same = replace(fine, keys=table.keys)
                total[0, places(same, whole)] += interpolated(w[span], table, same)
            tables.append(whole)
            parts += [] if whole.shared else [total]
            rungs.append(
                [
                    (
                        [
                            axis.labels()[1:] if axis is not f else None
                            for axis, f in zip(t.smooth, fine.smooth, strict=True)
                        ],
                        r,
                    )
                    for t, _, r in ladder
                ]
            )
        w, rows, curvature = np.concatenate(parts, axis=1)
        support = Support(rows.astype(np.float32), curvature.astype(np.float32), rungs)
        return Encoding(tables, self.encoding.nonzeros), w, support


@contextmanager
def driver_threads() -> Iterator[Parallel]:
    from dask.system import CPU_COUNT

    with ThreadPoolExecutor(CPU_COUNT, "fsauc-sample") as pool:

        def parallel(function, items):  # type: ignore[no-untyped-def]
            items = list(items)
            return pool.map(function, items) if len(items) > 1 else map(function, items)

        yield parallel


def balanced(positive: Array, weight: Array) -> Array:
    """Weights that give each class its effective number of rows. A class's scale is no matter."""
    weight = weight.copy()
    for members in positive, ~positive:
        if members.any():
            own = weight[members] / weight[members].max()
            weight[members] = own * own.sum() / (own @ own)
    return weight


class SampleRows:
    """Raw rows, which remember their positions on each axis that is tried on them."""

    def __init__(self, chunks: Sequence[Chunk], base: Encoding, parallel: Parallel) -> None:
        """Later encodings may add tables of point axes to those of `base`, and change no others."""
        self.batches, self.parallel = [chunk.batch for chunk in chunks], parallel
        self.positive = column(chunks, "positive")
        self.weight = balanced(self.positive, column(chunks, "weight"))
        self._positions: dict[int, tuple[Axis, Array]] = {}
        self._design: tuple[Encoding, Design] | None = None
        plain = Rows.concatenate([base.plain(batch, {}) for batch in self.batches])
        k = base.measurements
        self.bounds = near_bounds(plain.dense[:k, :: len(self.positive) // 5000 + 1])
        plain = clipped(plain, self.bounds)
        centres = [table.axes[0].centre() or [0.0] * table.size for table in base.dense]
        self.centre = np.concatenate([np.empty(0), *centres])
        far = (self.centre[:k] < self.bounds[0]) | (self.centre[:k] > self.bounds[1])
        self.centre[:k][far] = plain.dense[:k][far].mean(axis=1)
        centred = plain.dense - self.centre[:, None]
        spread = np.abs(centred[:k]).mean(axis=1)
        self.scale = np.ones(len(centred))
        self.scale[: len(spread)] = 1 / np.where(spread > 1e-200, spread, 1)
        self._plain = Rows((centred * self.scale[:, None]).astype(np.float32), plain.sparse)

    @property
    def prior_odds(self) -> float:
        negative, positive = np.bincount(self.positive, self.weight, 2) + 0.5
        return math.log(positive / negative)

    def positions(self, axis: Axis) -> Array:
        if id(axis) not in self._positions:
            found = np.concatenate([axis.positions(batch, {}) for batch in self.batches])
            self._positions[id(axis)] = axis, found.astype(np.float32) if axis.smooth else found
        return self._positions[id(axis)][1]

    def sliced(self, table: Table, most: int) -> tuple[Table, Array]:
        """The table, keeping only these rows' slices if it is over `most` terms; and the slices."""
        found = {id(axis): self.positions(axis) for axis in table.discrete}
        if table.size <= most:
            return table, table.keys_of(found)
        codes = pa.array(np.r_[-1, table.keys_of(found)]).dictionary_encode()  # It hashes: no sort.
        keys = codes.dictionary.to_numpy()
        slices = np.argsort(np.argsort(keys))[codes.indices.to_numpy()[1:]] - 1
        return table.keeping(np.sort(keys)[1:]), slices

    def design(self, encoding: Encoding) -> Design:
        if self._design is None or self._design[0] is not encoding:
            axes = [axis for axis in encoding.axes if axis.form is Form.POINT]
            found = dict(zip(map(id, axes), self.parallel(self.positions, axes), strict=True))
            positions = encoding.stacked(found, len(self.positive), np.float32)
            bags = self._plain.sparse
            if bags.nnz:
                shape = len(self.positive), encoding.sparse_terms
                bags = sp.csr_array((bags.data, bags.indices, bags.indptr), shape=shape)
            parts = Rows(self._plain.dense, bags), positions, encoding.layout, encoding.terms
            self._design = encoding, Design(*parts, self.parallel)
        return self._design[1]

    def logistic(self, rungs: Rungs) -> Logistic:
        rows = self.design(rungs.encoding), self.positive, self.weight
        return Logistic(*rows, *rungs.prior(), rungs.monotone())
