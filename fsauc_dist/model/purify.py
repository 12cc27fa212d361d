"""A score as a base and one part for each named table, with each effect in the smallest table.

A cross can hold part of a column's own effect. Its row-weighted means along each axis move to that
column's table, and each table's mean moves to the base (Lengerich et al., AISTATS 2020).
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.model.parts import Span, named_spans, total_of
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.groups import Groups
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.steps import Steps
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.vector import Vector

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model

# The equations of a cross's means are singular: one axis can take a constant from another.
_RIDGE = 1e-9


@dataclass
class Part:
    """One table, as the user sees it."""

    spans: list[Span]  # A cross, or all of one column's tables
    w: Array  # of all the model's terms, as `Purified` has them
    mean: float = 0.0  # What it gave to the base
    usual: float = 0.0  # The average row's contribution, which is 0 unless the table is pinned
    moved: dict[int, Array] = field(default_factory=dict)  # A cross's transfers, by axis and cell
    taken: dict[int, tuple[Span, Array]] = field(default_factory=dict)  # …by whom, in its cells

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.spans[0][0].axes

    @property
    def columns(self) -> list[str]:
        return Encoding([table for table, _ in self.spans]).columns

    @property
    def value_columns(self) -> list[str]:
        """Those that give a reason's value. Lists have none."""
        table, vector = self.spans[-1][0], isinstance(self.axes[0], Vector)
        lists = table.form is Form.BAG or table.shared or vector
        return [] if lists else list(dict.fromkeys(axis.column for axis in table.axes))

    @property
    def terms(self) -> list[tuple[Table, Array]]:
        """Tables and their weights, whose sum less the `mean` is a row's contribution."""
        returned = [(receiver, -transfer) for (receiver, _), transfer in self.taken.values()]
        return [(table, self.w[span]) for table, span in self.spans] + returned

    @property
    def step_axes(self) -> tuple[Axis, ...]:
        """Those that name a row's step. Lines, lists and hashed columns have none."""
        table = self.spans[-1][0]
        return table.axes if table.form is Form.POINT and table.listed else ()

    @property
    def folded(self) -> float:
        """The mean, if SQL takes it out of each cell so that the cells read as they are printed."""
        alone = len(self.spans) == 1 and not self.taken
        return self.mean if alone and self.spans[0][0].form is Form.POINT else 0.0


@dataclass(frozen=True, eq=False)
class Splitter:
    """Each row's contributions are its terms times a matrix, less the means."""

    names: list[str]
    dense: sp.csr_array  # (tables, dense terms)
    sparse: sp.csr_array  # (sparse terms, tables)
    means: Array
    base: float

    def __call__(self, rows: Rows) -> Array:
        """(rows, tables)"""
        parts = (rows.sparse @ self.sparse).toarray()
        parts -= self.means
        if self.dense.nnz:
            parts += (self.dense @ rows.dense).T
        return parts

    def with_base(self, rows: Rows) -> Array:
        return np.column_stack([self(rows), np.full(len(rows), self.base)])


@dataclass(frozen=True, eq=False)
class Purified:
    parts: dict[str, Part]
    w: Array  # The model's, with the crosses' transfers added to the one-column tables
    rows: Array  # by term. NaN if the model does not know, like the next
    total: float  # rows in all
    splitter: Splitter
    average: float  # score. It is the base, unless a table is pinned.


def purify(model: Model) -> Purified:
    """A pinned table is shown as it stands: it gives that much to the base, and nothing else."""
    encoding, w, pinned = model.encoding, model.w.copy(), model.pinned
    rows = model.support.rows.astype(float) if model.support else np.full(len(w), np.nan)
    total = total_of(rows, encoding, model.training.rows)
    parts = {name: Part(spans, w) for name, spans in named_spans(encoding).items()}
    columns = {
        table.name: (table, span)
        for part in reversed(parts.values())
        for table, span in part.spans[-1:]
        if len(table.axes) == 1 and table.kept is None and not table.shared
    }
    owners = np.empty(len(w), np.int32)
    # What a cross gives is written in the terms of the table that takes it. So the two cancel for
    # every row, even one that touches no term of the cross.
    transfers: list[tuple[Array, Array, Array]] = []
    for k, (name, part) in enumerate(parts.items()):
        for _, span in part.spans:
            owners[span] = k
        table, span = part.spans[0]
        if name in pinned or not _transfers_mass(table) or not rows[span].sum() > 0:
            continue
        found = ((a, columns.get(axis.name)) for a, axis in enumerate(table.axes))
        receivers = {a: h for a, h in found if h and _holds(h[0].axes[0], table.axes[a])}
        part.moved = _additive_fit(table, w[span], rows[span], list(receivers))
        for a, (receiver, own) in receivers.items():
            transfer = _on_finer_axis(part.moved[a], table.axes[a], receiver.axes[0])
            w[own] += transfer
            part.taken[a] = (receiver, own), transfer
            transfers.append((-transfer, np.arange(own.start, own.stop), np.full(len(transfer), k)))

    shape = len(w), len(parts)
    matrix = sp.csr_array((w, owners, np.arange(len(w) + 1, dtype=np.int32)), shape)
    if transfers:
        values, *places = map(np.concatenate, zip(*transfers, strict=True))
        matrix = matrix + sp.csr_array((values, [p.astype(np.int32) for p in places]), shape)
    means = _averages(encoding, rows, total) @ matrix
    average = float(model.intercept + means.sum())
    for k, (name, part) in enumerate(parts.items()):
        part.mean = pinned.get(name, float(means[k]))
        part.usual, means[k] = float(means[k]) - part.mean, part.mean
    split, base = encoding.dense_terms, float(model.intercept + means.sum())
    splitter = Splitter(list(parts), matrix[:split].T.tocsr(), matrix[split:], means, base)
    return Purified(parts, w, rows, total, splitter, average)


def is_stepped(axis: Axis) -> bool:
    return isinstance(axis, Steps | Groups)


def _averages(encoding: Encoding, rows: Array, total: float) -> Array:
    """Each term's mean over all the rows, of which some may touch no term of its table."""
    averages = np.nan_to_num(rows / total, copy=False)
    for table, span in encoding.spans():
        if (centre := table.axes[0].centre()) is not None:
            averages[span] = centre
        elif table.axes[0].fixed:  # It is shown as the user gave it.
            averages[span] = 0
    return averages


def _transfers_mass(table: Table) -> bool:
    """Whether purification moves a table's means into the tables of its columns.

    It would give a sparse cross effects outside its cells, and undo the monotone shape of steps.
    """
    return len(table.axes) > 1 and table.kept is None and not any(map(is_stepped, table.axes))


def _holds(own: Axis, axis: Axis) -> bool:
    """Whether a table over `own` can hold any function of the axis."""
    if isinstance(own, Knots) and isinstance(axis, Knots):
        return (own.apart, own.fill) == (axis.apart, axis.fill) and {*axis.knots} <= {*own.knots}
    return own == axis


def _on_finer_axis(values: Array, axis: Any, finer: Any) -> Array:
    if not axis.smooth:
        return values
    apart = len(axis.apart)
    return np.concatenate([values[:apart], np.interp(finer.knots, axis.knots, values[apart:])])


def _additive_fit(table: Table, w: Array, rows: Array, axes: list[int]) -> dict[int, Array]:
    """A function of each axis, whose sum is nearest the centred table by weighted squares.

    What remains then has the same weighted mean in every cell of each axis. The equations of the
    longest axis are diagonal, so it is eliminated, and the system that is left is small.
    """
    if not axes:
        return {}
    stored = sorted(range(len(table.axes)), key=lambda a: table.axes[a].smooth)
    shape = [table.axes[a].size for a in stored]
    mass, centred = rows.reshape(shape), (rows * (w - rows @ w / rows.sum())).reshape(shape)

    def along(values: Array, *kept: int) -> Array:
        return np.einsum(values, stored, kept)

    *others, longest = sorted(axes, key=lambda a: table.axes[a].size)
    ends = np.cumsum([0, *(table.axes[a].size for a in others)])
    own = {a: slice(*ends[k : k + 2]) for k, a in enumerate(others)}
    normal, target = np.zeros((ends[-1], ends[-1])), np.empty(ends[-1])
    between = np.empty((ends[-1], table.axes[longest].size))
    for a in others:
        between[own[a]], target[own[a]] = along(mass, a, longest), along(centred, a)
    for a, b in combinations(others, 2):
        normal[own[a], own[b]] = along(mass, a, b)
    tiny = np.finfo(float).tiny  # A cell with no rows gets zero.
    normal = normal + normal.T + np.diag(between.sum(axis=1) * (1 + _RIDGE) + tiny)
    diagonal, sums = along(mass, longest) * (1 + _RIDGE) + tiny, along(centred, longest)
    scaled = between / diagonal
    solution = np.linalg.solve(normal - scaled @ between.T, target - scaled @ sums)
    return {a: solution[own[a]] for a in others} | {longest: sums / diagonal - solution @ scaled}
