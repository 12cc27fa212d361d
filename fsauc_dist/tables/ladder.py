"""A table as it is trained: a sum of *rungs*, coarse to fine, each with a ridge of its own.

A curve's rungs have ever more of its knots, which makes it smooth where rows are few. A category's
coarse rung is a curve over how common a level is, so a rare level leans on others as rare.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy.optimize import isotonic_regression

from fsauc_dist.core.jit import Array
from fsauc_dist.options import Options
from fsauc_dist.tables import params
from fsauc_dist.tables.bases import diagonal, hats, identity
from fsauc_dist.terms.binning import spread
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.table import Table

Rung = tuple[sp.csr_array, float]  # From its parameters to the table's cells, and its first ridge
Shape = tuple[int, int]  # The sign of so many first cells. The others have the opposite.
_BY_CELL = "base", "curvature", "earlier"
LOOSE_RIDGE = 1.0
CURVE = {4: 3.0, 16: 12.0, 64: 100.0, 256: 1000.0}  # Each rung's segments, and its first ridge
# A cross's coarse knots, the most cells that have them, and the factors of its two rungs' ridges
_CROSS_KNOTS, _SMALL_CROSS, _COARSE, _FINE = 3, 1024, 0.25, 2.5


@dataclass(eq=False)
class Ladder:
    """Its weights are base + basis @ parameters."""

    table: Table
    basis: sp.csr_array | None  # None if each cell is a parameter
    ends: Array  # of each rung's parameters
    ridges: Array  # by rung
    parameters: Array
    loose: Array  # The parameters that stand out too far for their rung's ridge
    base: Array
    curvature: Array  # by cell, over the rows last fitted
    earlier: Array  # (cells, 2): the earlier rows that still count, and their positives
    sign: int = 0  # of a monotone table
    shapes: Sequence[Shape] = ()  # Without a sign, those of which its steps keep to the nearest
    named: bool = False  # The user asked for it, so it is never dropped.
    coarse: bool = False  # In the streams, it corrects the curve before it, and then joins that.
    line: int | None = None  # Which rung is a straight line, if one is. The finer ones follow it.

    @classmethod
    def of(cls, table: Table, rungs: Sequence[Rung] | float, **rest: Any) -> "Ladder":
        """A bare ridge stands for one rung of the table's own cells."""
        if isinstance(rungs, Sequence):
            parts, ridges = [part for part, _ in rungs], np.array([r for _, r in rungs], float)
            basis = sp.hstack(parts or [sp.csr_array((table.size, 0))], "csr", np.float32)
            ends = np.cumsum([part.shape[1] for part in parts], dtype=int)
        else:
            basis, ends, ridges = None, np.array([table.size]), np.array([rungs], float)
        count = ends.max(initial=0)
        parameters, loose = np.zeros(count, np.float32), np.zeros(count, bool)
        by_cell: dict[str, Any] = {name: np.zeros(table.size) for name in _BY_CELL}
        by_cell["earlier"] = np.zeros((table.size, 2))
        return cls(table, basis, ends, ridges, parameters, loose, **by_cell | rest)

    @property
    def weights(self) -> Array:
        return self.base + (self.parameters if self.basis is None else self.basis @ self.parameters)

    @property
    def coarse_weights(self) -> Array:
        """Without the finest rung."""
        coarse = self.parameters * (np.arange(len(self.parameters)) < self.ends[:-1].max(initial=0))
        return replace(self, parameters=coarse).weights

    @property
    def sizes(self) -> Array:
        """Of the rungs, in parameters."""
        return self.ends - np.concatenate([[0], self.ends])[:-1]

    @property
    def penalties(self) -> Array:
        """The ridge of each parameter."""
        ridges = np.repeat(self.ridges, self.sizes)
        return np.where(self.loose, np.minimum(ridges, LOOSE_RIDGE), ridges)

    def worths(self) -> Array:
        """By cell, about how many nats would be lost without its weight."""
        w, hessian = self.weights, self.curvature
        if self.table.kept is None:
            w = w - w @ hessian / max(hessian.sum(), 1e-30)
        return w**2 * hessian / 2

    def mapped(self, table: Table, matrix: sp.csr_array, sums: sp.csr_array) -> "Ladder":
        """With other cells. `matrix` takes the weights there, and `sums` what adds up by cell."""
        basis = matrix if self.basis is None else matrix @ self.basis
        moved = {name: sums @ getattr(self, name) for name in _BY_CELL}
        moved["base"] = matrix @ self.base
        return replace(self, table=table, basis=basis.astype(np.float32), **moved)

    def within(self, table: Table, cells: Array) -> "Ladder":
        """With only these of its cells."""
        by_cell = {name: getattr(self, name)[cells] for name in _BY_CELL}
        if self.basis is not None:
            return replace(self, table=table, basis=self.basis[cells], **by_cell)
        own: dict[str, Any] = {"parameters": self.parameters[cells], "loose": self.loose[cells]}
        return replace(self, table=table, ends=np.array([len(cells)]), **by_cell, **own)

    def tied(self) -> "Ladder":
        """With any cells that break its sign or its shapes tied together, from now on."""
        if not (self.sign or self.shapes):
            return self
        w, size = self.weights, self.table.size
        if self.table.axes[0].measured:
            kept = identity(1) * bool(w[0] * self.sign >= 0)
            return self.mapped(self.table, kept, identity(1))
        order = ordered_cells(self.table)
        mass = self.curvature[order] + 1e-3
        fits = (shaped(w[order], mass, shape) for shape in self.shapes or [(self.sign, len(order))])
        blocks = min(fits, key=lambda fit: mass @ (fit[0] - w[order]) ** 2)[1]
        block = np.arange(size) + len(blocks)
        block[order] = np.repeat(np.arange(len(blocks) - 1), np.diff(blocks))
        shares = np.ones(size)
        shares[order] = mass / np.add.reduceat(mass, blocks[:-1])[block[order]]
        member = sp.csr_array((np.ones(size), (np.arange(size), block)))
        return self.mapped(self.table, sp.csr_array(member @ (member.T * shares)), identity(size))


def shaped(values: Array, weights: Array, shape: Shape) -> tuple[Array, Array]:
    """The nearest values that have this shape, and the ends of their runs of tied cells."""
    (sign, turn), fitted, ends = shape, [], [0]
    for part, rises in (slice(turn), sign > 0), (slice(turn, None), sign < 0):
        if len(values[part]):
            found = isotonic_regression(values[part], weights=weights[part], increasing=rises)
            fitted.append(found.x)
            ends += (ends[-1] + found.blocks[1:]).tolist()
    return np.concatenate(fitted), np.array(ends)


def shapes_of(options: Options, name: str, cells: int) -> list[Shape]:
    """All that `monotone` allows for a number's steps, unless they are free."""
    word = (options.monotone or {}).get(name, "auto")
    signs = {"auto": (1, -1), "peak": (1,), "valley": (-1,)}.get(str(word), ())
    return [(sign, turn) for sign in signs for turn in range(1, cells + 1)]


def turns(values: Array) -> int:
    """How often they change direction."""
    moves = np.diff(values)
    return int(np.count_nonzero(np.diff(np.sign(moves[np.abs(moves) > 1e-6]))))


def ordered_cells(table: Table) -> Array:
    """Those of a one-column table that a monotone effect runs along."""
    axis: Any = table.axes[0]
    if axis.known is None:
        return np.arange(len(axis.apart), axis.size)
    return np.flatnonzero([label is not None for label in axis.labels()])


def curve_rungs(axis: Knots, rows: Array) -> list[Rung]:
    """`rows` are those nearest to each knot."""
    knots, apart = np.array(axis.knots), len(axis.apart)
    rungs = [(identity(axis.size, np.arange(apart)), 3.0)] if apart else []
    for segments, ridge in CURVE.items():
        coarse = knots[spread(rows, segments, trim=False)]
        rungs.append((hats(knots, coarse, apart), ridge))
        if len(coarse) == len(knots):
            break
    return rungs


def line_rung(axis: Knots, rows: Array) -> Rung:
    """One parameter: the log-odds for each standard deviation of the number."""
    x = np.array(axis.knots) / np.abs(axis.knots).max()
    x -= np.average(x, weights=rows + 1e-9)
    x /= np.sqrt(np.average(x**2, weights=rows + 1e-9))
    return sp.csr_array(np.r_[np.zeros(len(axis.apart)), x][:, None]), params.LINE_RIDGE


def level_rungs(rows: Array) -> list[Rung]:
    """`rows` are each level's."""
    sizes = np.log(np.maximum(rows, 1))
    knots = np.unique(
        np.linspace(sizes.min(), sizes.max(), 1 if len(rows) < params.MANY_LEVELS else 4)
    )
    return [(hats(sizes, knots), 3.0), (identity(len(rows)), 3.0)]


def cross_rungs(table: Table, ridge: float, rows: Array | None) -> list[Rung] | float:
    """A large cross of categories has a curve over how common its cells are, given their `rows`.

    A small cross of curves has a rung of few knots, as most effects change slowly.
    """
    if rows is not None and len(rows):
        return [level_rungs(rows)[0], (identity(table.size), ridge)]
    if not table.smooth or table.size > _SMALL_CROSS:
        return ridge
    coarse: Array = np.ones((1, 1))
    for axis in table.smooth:
        assert isinstance(axis, Knots)
        apart, count = len(axis.apart), axis.size - len(axis.apart)
        knots = np.linspace(0, count - 1, min(count, _CROSS_KNOTS))
        coarse = np.kron(coarse, hats(np.arange(count), knots, apart).toarray())
    slices = diagonal([sp.csr_array(coarse)] * table.shape[0])
    return [(slices, ridge * _COARSE), (identity(table.size), ridge * _FINE)]


def joined_basis(ladders: Sequence[Ladder]) -> sp.csr_array:
    """From the intercept and all the parameters to the intercept and all the cells."""
    return diagonal([1, *(len(x.parameters) if x.basis is None else x.basis for x in ladders)])


def joined(ladders: Sequence[Ladder], name: str, intercept: float = 0.0) -> Array:
    """An array of each ladder's, after a value for the intercept."""
    return np.concatenate([[intercept], *(getattr(one, name) for one in ladders)], dtype=np.float32)
