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
from fsauc_dist.tables.metric import Metric
from fsauc_dist.tables.ridges import tune_ridges, usual_noise
from fsauc_dist.tables.store import Store
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table

_TUNED_PLAIN = 2**18


def about_zero(excess: Array, w: Array) -> Array:
    """G and H as they were at these weights, and any further sums as they are.

    Where a sample overstates a cell's H, that is left: its steps are merely short.
    """
    bend = excess[1].clip(0)
    return np.array([excess[0] + bend * w, bend, *excess[2:]])


@dataclass(eq=False)
class Draft:
    """The ladders of the coder's plain tables come first, in their order."""

    engine: Engine
    coder: Coder
    ladders: list[Ladder]
    intercept: float
    anchor: tuple[float, float]  # The first intercept, and any old rows' curvature behind it
    rare_rows: float  # The rarer class's weight
    pull: float  # Σ|G| over the rows last fitted
    ridge: float | None = None  # for every parameter, if the user has fixed it
    noise: float = 1.0  # φ, by which the rows are fewer facts than they seem
    scale: float = 0.5  # of L-BFGS's first step
    _axes: dict[int, tuple[Axis, CodedAxis]] = field(default_factory=dict)
    _shared: tuple[list[Table], sums.Tables, Handle] | None = None

    @classmethod
    def of(
        cls,
        engine: Engine,
        coder: Coder,
        ladders: list[Ladder],
        anchor: tuple[float, float] | None,
        shards: Store,
    ) -> "Draft":
        *weights, offsets = shards.total(sums.class_totals)[0].tolist()
        if not all(weights):
            raise FsaucError(
                "A class has too few rows or groups for training. Split the data less."
            )
        anchor = anchor or (math.log(weights[1] / weights[0]) - offsets / sum(weights), 0.0)
        pull = 2 * math.prod(weights) / sum(weights)
        return cls(engine, coder, ladders, anchor[0], anchor, min(weights), pull)

    def record(self) -> dict[str, Any]:
        """What changes in training, for a journal."""
        return {
            "tables": Encoding([one.table for one in self.ladders]),
            "ladders": [vars(one) | {"table": None} for one in self.ladders],
            "numbers": [self.intercept, self.pull, self.noise, self.scale],
        }

    def restore(self, record: dict[str, Any]) -> None:
        pairs = zip(record["tables"].tables, record["ladders"], strict=True)
        self.ladders = [Ladder(**own | {"table": table}) for table, own in pairs]
        self.intercept, self.pull, self.noise, self.scale = record["numbers"]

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

    def arranged(self) -> tuple[sums.Tables, Handle]:
        """Put the ladders in the order of their cells, and share their tables if those changed."""
        plain = self.plain_count
        self.ladders[plain:] = sorted(self.ladders[plain:], key=_place)
        tables = [ladder.table for ladder in self.ladders[plain:]]
        if not self._shared or [*map(id, tables)] != [*map(id, self._shared[0])]:
            coded = [CodedTable([*map(self.coded, t.axes)], t.kept, t.size) for t in tables]
            terms, tuned = self.coder.plain.terms, sum(map(_is_tuned, self.ladders[plain:]))
            found = sums.Tables(coded, terms, tuned, terms <= _TUNED_PLAIN)
            self._shared = tables, found, self.engine.share(found)
        return self._shared[1:]

    def current(self) -> tuple[Handle, Array]:
        """The tables and their weights, for a task."""
        shared = self.arranged()[1]
        return shared, joined(self.ladders, "weights", self.intercept)

    def by_ladder(self, cells: Array) -> list[Array]:
        """Values by cell, without the intercept's."""
        return np.split(cells, np.cumsum([1, *(one.table.size for one in self.ladders)]))[1:-1]

    def support(self, store: Store) -> Array:
        """By cell: G, H, the user's weights and, if they are counted, the positives'."""
        return np.array(store.total(sums.support, *self.current(), self.coder.counted))

    def add(self, ladders: list[Ladder], store: Store) -> None:
        """In an update, the old rows did without these tables, and so hold them near zero."""
        self.ladders += ladders
        if self.anchor[1]:
            bends = self.support(store)[1]
            for ladder, own in zip(self.ladders, self.by_ladder(bends), strict=True):
                if ladder in ladders:
                    ladder.memory = own * (self.anchor[1] / bends[0])

    def solve(
        self,
        store: Store,
        evaluations: int,
        enough: float,
        excess: Array | None = None,
        doubt: float = 0.0,
    ) -> None:
        """Fit all the weights together.

        If the store's rows are a sample, `excess` is what the others add to the loss by cell, as G
        and H about weights of zero. `doubt` is the share of each ridge that was due to the
        sample's noise, and which now only holds the step back.
        """
        shared, ladders = self.arranged()[1], self.ladders
        basis = joined_basis(ladders)
        across = basis.T

        start = joined(ladders, "parameters", self.intercept - self.anchor[0])
        penalties = joined(ladders, "penalties")
        if self.ridge is not None:
            penalties[1:] = self.ridge
        base, memory = (
            joined(ladders, "base", self.anchor[0]),
            joined(ladders, "memory", self.anchor[1]),
        )
        # Old rows and rows beyond the shards add ½ stiffness · m² − push · m, where m = w − base.
        stiffness, push, centre = memory, np.zeros_like(memory), start * np.float32(0)
        if excess is not None:
            stiffness = memory + excess[1].astype(np.float32)
            push, centre = (
                (excess[0] - excess[1] * base).astype(np.float32),
                start * np.float32(doubt),
            )
        held = bool(stiffness.any() or push.any())
        # Every table can move the old rows' mean score, so that is also held as a whole.
        shares = memory / (memory[0] or 1)
        shares[1 : 1 + self.coder.plain.measurements] = 0

        def evaluate(point: Array, bend: bool = False) -> Any:
            moved, pulled = basis @ point, penalties * (point - centre)
            totals, descent, *rest = store.total(sums.gradient, shared, base + moved, bend)
            loss, self.pull = totals[0] + _dot(pulled, point - centre) / 2, float(totals[1])
            if held:
                drift = _dot(shares, moved)
                loss += _dot(moved, stiffness * moved / 2 - push) + memory[0] * drift**2 / 2
                descent = descent + push - stiffness * moved - memory[0] * drift * shares
            return float(loss), pulled - across @ descent, *rest

        *known, curvature = evaluate(start, bend=True)
        means = (curvature + memory / 2) / (curvature[0] + stiffness[0] + np.float32(1e-3))
        means[: 1 + self.coder.plain.measurements] = 0
        metric = Metric(ladders, basis, curvature + stiffness).inverse(penalties, across @ means)
        point, self.scale = descend(
            evaluate, start, (known[0], known[1]), metric, self.scale, evaluations, enough
        )
        self.intercept = self.anchor[0] + float(point[0])
        parts = np.split(point, np.cumsum([1, *(len(one.parameters) for one in ladders)]))[1:-1]
        for k, (own, bends) in enumerate(zip(parts, self.by_ladder(curvature), strict=True)):
            ladders[k].parameters, ladders[k].curvature = own, bends
            ladders[k] = ladders[k].tied() if ladders[k].sign else ladders[k]

    def fold_sums(self, store: Store) -> tuple[list[Ladder], Array]:
        """The ladders that are small enough, and G and H by fold for their cells."""
        tables, plain = self.arranged()[0], self.plain_count
        (found,) = store.total(sums.by_fold, *self.current())
        return self.ladders[0 if tables.plain_folded else plain : plain + tables.folded], found

    def tune(self, store: Store, only: list[Ladder] | None = None) -> None:
        if self.ridge is None and (found := self.fold_sums(store))[0]:
            ladders, by_fold = found
            tuned = [one in (only or ladders) for one in ladders]
            cells = np.repeat(tuned, [one.table.size for one in ladders])
            tune_ridges([*compress(ladders, tuned)], by_fold[cells], self.noise)

    def measure_noise(self, store: Store) -> None:
        """Before any fit can hide it."""
        self.noise = usual_noise(self.fold_sums(store)[1])
        for ladder in self.ladders:
            ladder.ridges = ladder.ridges * self.noise


def _dot(a: Array, b: Array) -> float:
    return float(np.sum(a * b, dtype=float))


def _place(ladder: Ladder) -> int:
    """The sums want the curves first, and then the other tables that they take by fold."""
    axes = ladder.table.axes
    return 0 if len(axes) == 1 and axes[0].smooth else 1 if _is_tuned(ladder) else 2


def _is_tuned(ladder: Ladder) -> bool:
    return len(ladder.table.axes) == 1
