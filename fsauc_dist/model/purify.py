"""A score as a base and one part for each named table, with each effect in the smallest table.

A cross can hold part of a column's own effect. Its row-weighted means along each axis move to that
column's table, and each table's mean moves to the base (Lengerich et al., AISTATS 2020).
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse as sp
from scipy.sparse.linalg import cg

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model

BASE = "base"
Span = tuple[Table, slice]


@dataclass
class Part:
    """One table, as the user sees it."""

    spans: list[Span]  # A cross, or all of one column's tables
    mean: float = 0.0  # What it gave to the base
    moved: dict[int, Array] = field(default_factory=dict)  # A cross's gifts, by axis and cell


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
        parts = (self.dense @ rows.dense).T - self.means
        if rows.sparse.nnz:
            parts += (rows.sparse @ self.sparse).toarray()
        return parts

    def with_base(self, rows: Rows) -> Array:
        return np.column_stack([self(rows), np.full(len(rows), self.base)])


@dataclass(frozen=True, eq=False)
class Purified:
    parts: dict[str, Part]
    w: Array  # The model's, with the crosses' gifts added to the one-column tables
    rows: Array | None  # by term
    total: float  # rows in all
    splitter: Splitter


def purify(model: "Model") -> Purified:
    encoding, w = model.encoding, model.w.copy()
    rows = model.support.rows if model.support else None
    parts = _named_parts(encoding)
    total = _total_rows(encoding, rows) or float(model.training.rows)
    # What a cross gives is written in the terms of the table that takes it. So the two cancel for
    # every row, even one that touches no term of the cross.
    entries: list[tuple[Array, Array, int]] = []
    for k, part in enumerate(parts.values()):
        table, span = part.spans[0]
        if len(table.axes) > 1 and rows is not None:
            found = {a: _host(axis, parts) for a, axis in enumerate(table.axes)}
            hosts = {a: host for a, host in found.items() if host}
            part.mean, part.moved = _additive_fit(table, w[span], rows[span], hosts)
            for a, (host, own) in hosts.items():
                gift = _on_finer_axis(part.moved[a], table.axes[a], host.axes[0])
                w[own] += gift
                used = np.flatnonzero(gift)
                entries.append((own.start + used, -gift[used], k))
    for k, part in enumerate(parts.values()):
        for table, span in part.spans:
            if len(table.axes) == 1 and not table.shared:
                shared = any(other.shared for other, _ in part.spans)
                mass = None if rows is None else rows[span].astype(float)
                part.mean += _mean(table, w[span], mass, total, shared)
            if not table.shared:
                used = span.start + np.flatnonzero(w[span])
                entries.append((used, w[used], k))

    terms, values = (np.concatenate([entry[j] for entry in entries]) for j in (0, 1))
    owners = np.repeat([k for *_, k in entries], [len(entry[0]) for entry in entries])
    places = terms.astype(np.int32), owners.astype(np.int32)
    matrix = sp.csr_array((values, places), shape=(encoding.terms, len(parts)))
    means, split = np.array([part.mean for part in parts.values()]), encoding.dense_terms
    base = float(model.intercept + means.sum())
    splitter = Splitter(list(parts), matrix[:split].T.tocsr(), matrix[split:], means, base)
    return Purified(parts, w, rows, total, splitter)


def unlike(name: str, taken: Collection[str]) -> str:
    """A user's name for something that sits beside names of ours.

    >>> unlike("base", ["base"]), unlike("age", ["base"])
    ('base (column)', 'age')
    """
    return unlike(f"{name} (column)", taken) if name in taken else name


def _named_parts(encoding: Encoding) -> dict[str, Part]:
    """Hashed columns that share their terms are one table, as a term has no column of its own."""
    groups: dict[str, list[Span]] = {}
    group: list[Span] = []
    for table, span in encoding.spans():
        group = group if table.shared else groups.setdefault(table.name, [])
        group.append((table, span))
    parts: dict[str, Part] = {}
    for spans in groups.values():
        name = " + ".join(dict.fromkeys(table.name for table, _ in spans))
        parts[unlike(unlike(name, [BASE]), parts)] = Part(spans)
    return parts


def _total_rows(encoding: Encoding, rows: Array | None) -> float:
    """A number's term has every row, and so do a curve's together."""
    if rows is not None:
        for table, span in encoding.spans():
            if table.axes[0].measured:
                return float(rows[span.start])
            if not table.discrete:
                return float(rows[span].sum(dtype=float))
    return 0.0


def _mean(table: Table, w: Array, rows: Array | None, total: float, shared: bool) -> float:
    if (centre := table.axes[0].centre()) is not None:
        return float(w @ np.array(centre))
    if rows is None:
        return 0.0
    one_cell_a_row = table.form is Form.POINT and not shared
    return float(w @ rows) / ((one_cell_a_row and float(rows.sum())) or total)


def _host(axis: Axis, parts: dict[str, Part]) -> Span | None:
    """The one-column table that can hold any function of this axis."""
    part = parts.get(unlike(axis.name, [BASE]))
    for table, span in part.spans if part else ():
        own = table.axes[0]
        if len(table.axes) > 1 or table.kept is not None:
            continue
        if own == axis or (own.smooth and axis.smooth and set(axis.labels()) <= set(own.labels())):
            return table, span
    return None


def _on_finer_axis(values: Array, axis: Axis, finer: Axis) -> Array:
    if not axis.smooth:
        return values
    knots, wanted = (np.array(a.labels(), float) for a in (axis, finer))  # None becomes NaN.
    gap = np.isnan(knots)
    curve = np.interp(wanted, knots[~gap], values[~gap])
    return np.where(np.isnan(wanted), values[gap].sum(), curve)


def _additive_fit(
    table: Table, w: Array, rows: Array, axes: Collection[int]
) -> tuple[float, dict[int, Array]]:
    """The mean, and a function of each axis, whose sum is nearest the table by weighted squares.

    What remains then has a weighted mean of zero in every cell of each axis.
    """
    used = np.flatnonzero(rows > 0)
    mass = rows[used].astype(float)
    mean = float(mass @ w[used] / mass.sum()) if len(used) else 0.0
    moved = {a: np.zeros(table.axes[a].size) for a in axes}
    if not len(used) or not axes:
        return mean, moved
    starts = np.cumsum([0, *map(len, moved.values())])
    cells = table.cells(used)
    touched = np.column_stack([cells[a] + start for a, start in zip(axes, starts, strict=False)])
    met, columns = np.unique(touched.ravel(), return_inverse=True)
    indptr = np.arange(len(used) + 1) * len(axes)
    root = np.sqrt(mass)
    design = sp.csr_array((root.repeat(len(axes)), columns, indptr), shape=(len(used), len(met)))
    normal = (design.T @ design).tocsr()
    # Taking out each axis's means in turn converges too, but slowly where the axes are related.
    # The equations are singular, and the tiny ridge stops rounding from growing along that.
    diagonal = normal.diagonal()
    solution = np.zeros(starts[-1])
    solution[met], _ = cg(
        normal + sp.diags_array(1e-10 * diagonal),
        design.T @ (root * (w[used] - mean)),
        rtol=1e-10,
        atol=1e-13 * float(np.abs(w[used]) @ mass),
        maxiter=500,
        M=sp.diags_array(1 / diagonal),
    )
    return mean, dict(zip(axes, np.split(solution, starts[1:-1]), strict=True))
