"""A model in training, and the reductions that fit its weights and its ridges."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from fsauc_dist.core.descent import descend
from fsauc_dist.core.jit import Array
from fsauc_dist.engines.base import Engine, Handle
from fsauc_dist.errors import FsaucError
from fsauc_dist.tables import sums
from fsauc_dist.tables.coder import Coder
from fsauc_dist.tables.ladder import Ladder, joined, joined_basis
from fsauc_dist.tables.lookup import CodedAxis, CodedTable
from fsauc_dist.tables.metric import BlockPreconditioner
from fsauc_dist.tables.ridges import tune_ridges, usual_dispersion
from fsauc_dist.tables.store import ShardStore
from fsauc_dist.tables.straight import Straight
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table

_TUNED_PLAIN = 2**18
_OVERSHOT = 1.3  # times the loss


@dataclass(eq=False)
class Draft:
    """The ladders of the coder's plain tables come first, in their order."""

    engine: Engine
    coder: Coder
    ladders: list[Ladder]
    intercept: float
    rare_rows: float  # The rarer class's weight
    size: float  # Σ|G| over the rows last fitted
    ridge: float | None = None  # for every parameter, if the user has fixed it
    dispersion: float = 1.0  # φ, by which the rows are fewer facts than they seem
    scale: float = 0.5  # of L-BFGS's first step
    hessian: float = 0.0  # of all the rows last fitted
    straight: Straight = field(default_factory=lambda: Straight.of([], [], np.empty((0, 1), int)))
    _loss: float = field(default=math.inf, init=False)  # at the start of the last fit
    _untuned: Array | None = field(default=None, init=False)  # The parameters before `tune`
    _axes: dict[int, tuple[Axis, CodedAxis]] = field(default_factory=dict, init=False)
    _shared: tuple[list[Table], sums.CodedTables, Handle] | None = field(default=None, init=False)

    @classmethod
    def of(
        cls,
        engine: Engine,
        coder: Coder,
        ladders: list[Ladder],
        shards: ShardStore,
    ) -> "Draft":
        *weights, offsets = shards.total(sums.class_totals)[0].tolist()
        if not all(weights):
            raise FsaucError(
                "A class has too few rows or groups for training. Split the data less."
            )
        intercept = math.log(weights[1] / weights[0]) - offsets / sum(weights)
        size = 2 * math.prod(weights) / sum(weights)
        return cls(engine, coder, ladders, intercept, min(weights), size)

    def record(self) -> dict[str, Any]:
        """What changes in training, for a journal."""
        return {
            "tables": Encoding([one.table for one in self.ladders]),
            "ladders": [vars(one) | {"table": None} for one in self.ladders],
            "numbers": [self.intercept, self.size, self.dispersion, self.scale],
            "straight": [self.straight.theta, self.straight.ridge],
        }

    def restore(self, record: dict[str, Any]) -> None:
        for own in record["ladders"]:
            own.pop("memory", None)  # Format 3 had it for updates.
        pairs = zip(record["tables"].tables, record["ladders"], strict=True)
        saved = [Ladder(**own | {"table": table}) for table, own in pairs]
        for k, table in enumerate(one.table for one in self.ladders[: self.plain_count]):
            if table.kept is not None and saved[k].table.kept is None:  # Format 3 had every bucket.
                saved[k] = saved[k].within(table, table.kept)
        self.ladders = saved
        self.intercept, self.size, self.dispersion, self.scale = record["numbers"]
        self.straight.theta, self.straight.ridge = record.get(
            "straight", (self.straight.theta, 3.0)
        )

    @cached_property
    def columns(self) -> dict[str, int]:
        """Each binning's number, by name."""
        return {binning.name: k for k, binning in enumerate(self.coder.binnings)}

    @cached_property
    def plain_count(self) -> int:
        return sum(not table.shared for table in self.coder.plain.tables)

    def coded(self, axis: Axis) -> CodedAxis:
        if id(axis) not in self._axes:
            column = self.columns[axis.name]
            positions = self.coder.binnings[column].positions(axis).astype(np.float32)
            self._axes[id(axis)] = axis, CodedAxis(column, positions, axis.size, axis.smooth)
        return self._axes[id(axis)][1]

    def arranged(self) -> tuple[sums.CodedTables, Handle]:
        """Put the ladders in the order of their cells, and share their tables if those changed."""
        plain = self.plain_count
        self.ladders[plain:] = sorted(self.ladders[plain:], key=_place)
        tables = [ladder.table for ladder in self.ladders[plain:]]
        if not self._shared or [*map(id, tables)] != [*map(id, self._shared[0])]:
            coded = [CodedTable([*map(self.coded, t.axes)], t.kept, t.size) for t in tables]
            terms, tuned = self.coder.plain.terms, sum(map(_is_tuned, self.ladders[plain:]))
            found = sums.CodedTables(coded, terms, tuned, terms <= _TUNED_PLAIN)
            self._shared = tables, found, self.engine.share(found)
        return self._shared[1:]

    def current(self) -> tuple[Handle, Array]:
        """The tables and their weights, for a task."""
        shared = self.arranged()[1]
        return shared, joined(self.ladders, "weights", self.intercept)

    def by_ladder(self, cells: Array) -> list[Array]:
        """Values by cell, without the intercept's."""
        return np.split(cells, np.cumsum([1, *(one.table.size for one in self.ladders)]))[1:-1]

    def support(self, store: ShardStore) -> Array:
        """By cell: G, H, the user's weights and, if they are counted, the positives'."""
        return np.array(store.total(sums.support, *self.current(), self.coder.counted))

    def solve(
        self, store: ShardStore, evaluations: int, enough: float, excess: Array | None = None
    ) -> None:
        """Fit all the weights together, by L-BFGS with at most so many `evaluations`.

        It minimises Σ weight·logloss + ½ Σ ridge·θ², in nats, where θ is the parameters.
        If the store's rows are a sample, `excess` is (2, cells):
        the gradient and Hessian that the other rows add at today's weights.
        """
        shared, ladders, straight = self.arranged()[1], self.ladders, self.straight
        basis, lines = joined_basis(ladders), straight.lines(ladders)
        across, n = basis.T, basis.shape[1]  # The straight lines' parameters follow the first n.
        start = np.r_[joined(ladders, "parameters", self.intercept), straight.theta]
        penalties = np.r_[
            joined(ladders, "penalties"), np.full(len(straight.theta), straight.ridge)
        ]
        start, penalties = start.astype(np.float32), penalties.astype(np.float32)
        if self.ridge is not None:
            penalties[1:] = self.ridge
        base = joined(ladders, "base")

        def sloped(point: Array) -> Any:
            turn = point[n:] - start[n:]
            return (lines @ (straight.slopes @ turn)).astype(np.float32) if len(turn) else 0

        # The excess adds ½ precision · m² − slope · m, where m = w − base.
        precision = slope = np.zeros_like(base)
        if excess is not None:  # Where the sample overstates a Hessian, its steps are merely short.
            precision = excess[1].clip(0).astype(np.float32)
            slope = excess[0].astype(np.float32) + precision * (basis @ start[:n])

        def evaluate(point: Array, with_hessian: bool = False) -> Any:
            moved, penalty = basis @ point[:n] + sloped(point), penalties * point
            totals, descent, *rest = store.total(sums.gradient, shared, base + moved, with_hessian)
            loss, self.size = totals[0] + _dot(penalty, point) / 2, float(totals[1])
            if excess is not None:
                loss += _dot(moved, precision * moved / 2 - slope)
                descent = descent + slope - precision * moved
            penalty[:n] -= across @ descent
            penalty[n:] -= (descent @ lines) @ straight.slopes if len(straight.theta) else 0
            return float(loss), penalty, *rest

        loss, gradient, hessian = evaluate(start, with_hessian=True)
        # New ridges move each curve as if it stood alone, so many near copies overshoot together.
        if self._untuned is not None and loss > _OVERSHOT * self._loss:
            start[:n] = self._untuned
            loss, gradient, hessian = evaluate(start, with_hessian=True)
        self._loss, self._untuned = loss, None
        means = hessian / (hessian[0] + precision[0] + np.float32(1e-3))
        means[: 1 + self.coder.plain.measurements] = 0
        blocks = BlockPreconditioner(ladders, basis, hessian + precision)
        inverse = blocks.inverse(penalties[:n], across @ means)
        along = hessian[0] + straight.ridge + precision @ lines.power(2) @ straight.slopes**2

        def preconditioned(gradient: Array) -> Array:
            return np.concatenate([inverse(gradient[:n]), gradient[n:] / along], dtype=np.float32)

        point, self.scale = descend(
            evaluate, start, (loss, gradient), preconditioned, self.scale, evaluations, enough
        )
        self.intercept, self.hessian = float(point[0]), float(hessian[0])
        straight.theta = point[n:].astype(float)
        parts = np.split(point, np.cumsum([1, *(len(one.parameters) for one in ladders)]))[1:-1]
        by_ladder = zip(
            parts, *map(self.by_ladder, (hessian, 0 * base + sloped(point))), strict=True
        )
        for k, by_cell in enumerate(by_ladder):
            ladders[k].parameters, ladders[k].curvature, lined = by_cell
            ladders[k].base = ladders[k].base + lined if len(straight.theta) else ladders[k].base
            ladders[k] = ladders[k].tied()

    def fold_sums(self, store: ShardStore) -> tuple[list[Ladder], Array]:
        """The ladders that are small enough, and G and H by fold for their cells."""
        tables, plain = self.arranged()[0], self.plain_count
        (found,) = store.total(sums.by_fold, *self.current())
        return self.ladders[0 if tables.plain_folded else plain : plain + tables.folded], found

    def tune(self, store: ShardStore, only: list[Ladder] | None = None) -> None:
        if self.ridge is None and (found := self.fold_sums(store))[0]:
            ladders, by_fold = found
            self._untuned = joined(self.ladders, "parameters", self.intercept)
            tuned = [one in (only or ladders) for one in ladders]
            cells = np.repeat(tuned, [one.table.size for one in ladders])
            tune_ridges([*compress(ladders, tuned)], by_fold[cells], self.dispersion)
            if not only:
                self.straight.tune(self.hessian, self.dispersion)

    def measure_dispersion(self, store: ShardStore) -> None:
        """Measure φ from the folds' gradients, and scale the first ridges by it.

        This comes before the first fit, which would learn repeated rows by heart and so hide them.
        """
        self.dispersion = usual_dispersion(self.fold_sums(store)[1])
        for ladder in self.ladders:
            ladder.ridges = ladder.ridges * self.dispersion


def _dot(a: Array, b: Array) -> float:
    return float(np.sum(a * b, dtype=float))


def _place(ladder: Ladder) -> int:
    """The sums want the curves first, and then the other tables that they take by fold."""
    axes = ladder.table.axes
    return 0 if len(axes) == 1 and axes[0].smooth else 1 if _is_tuned(ladder) else 2


def _is_tuned(ladder: Ladder) -> bool:
    return len(ladder.table.axes) == 1
