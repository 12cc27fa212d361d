"""A scorecard's tables: each column is cut into steps against what the others leave unexplained."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from fsauc_dist.core.jit import Array
from fsauc_dist.data.matching import Matcher
from fsauc_dist.errors import FsaucError
from fsauc_dist.options import Options
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.gains import FOLDS, held_out_gains
from fsauc_dist.tables.ladder import Ladder
from fsauc_dist.tables.ridges import usual_dispersion
from fsauc_dist.tables.runs import best_runs
from fsauc_dist.tables.store import ShardStore
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.binning import Binning, NumberBinning
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.groups import Groups
from fsauc_dist.terms.table import Table

_RIDGE = 3.0
_A_STEP = 2.0  # nats that one more step must gain
_A_DIGIT = 0.4  # and one more digit in an edge, on small data
_A_CHOICE = 1.4  # and a table, for each factor of e in the columns that it was chosen from
_TURNS = 12  # reductions in which the tables are added, or exchanged


@dataclass(frozen=True)
class _StepColumn:
    binning: Binning
    rows: Array  # by code, as shares of all
    options: Options
    ordered: bool
    digit_cost: float

    @cached_property
    def _own(self) -> Array:
        """The codes that steps are made of. Each of the others is a cell by itself."""
        binning = self.binning
        if isinstance(binning, NumberBinning):
            return np.arange(binning.apart, binning.axis.size)
        return np.flatnonzero([label is not None for label in binning.axis.labels()])

    @cached_property
    def _costs(self) -> Array:
        if not isinstance(self.binning, NumberBinning):
            return np.full(len(self._own), _A_STEP)
        digits = np.array([_roundness(edge) for edge in self.binning.axis.edges])
        roundest = np.max(digits, where=np.isfinite(digits), initial=-400)
        return _A_STEP + self.digit_cost * np.r_[0, (roundest - digits).clip(0, 8)]

    def steps(self, by_fold: Array, evenly: bool = False) -> tuple[float, Axis]:
        """The steps that gain most, and that gain. `evenly` asks for some even if none gains."""
        axis, options, own = self.binning.axis, self.options, self._own
        g, h = (
            by_fold[:, :FOLDS].sum(axis=1, dtype=float),
            by_fold[:, FOLDS:].sum(axis=1, dtype=float),
        )
        g -= h * g.sum() / (h.sum() + _RIDGE)
        g, charge = g / math.sqrt(usual_dispersion(by_fold)), 0.0
        if not self.ordered:  # The freedom to choose an order has its price.
            own = own[np.argsort(g[own] / (h[own] + 5), kind="stable")]
            charge = np.sum(h / (h + 5)) / 4
        cells = np.full(axis.size, -1)
        if (given := (options.bins or {}).get(axis.name)) is not None:
            cells[self._own] = self._given(given)
        else:
            costs, along = self._costs.copy(), np.array([g[own], h[own], self.rows[own]])
            if sign := (options.monotone or {}).get(axis.name):
                hessian = along[1] + 1e-3
                found = isotonic_regression(
                    along[0] / hessian, weights=hessian, increasing=sign > 0
                )
                costs[~np.isin(np.arange(len(own)), found.blocks)] = np.inf
            totals = np.cumsum(np.pad(along, [(0, 0), (1, 0)]), axis=1)
            least = max(min(options.min_bin, totals[2, -1]), 1e-12)
            starts = best_runs(totals, costs, options.max_bins, least, _RIDGE)
            if evenly and starts.sum() < 3:
                steps = min(4, options.max_bins)
                starts = (
                    np.diff((totals[2, 1:] - along[2] / 2) * steps // totals[2, -1], prepend=-1) > 0
                )
            cells[own] = np.cumsum(starts) - 1
        ordinary = cells.max() + 1
        cells[cells < 0] = ordinary + np.arange(np.count_nonzero(cells < 0))
        gains = np.bincount(cells, g) ** 2 / (2 * (np.bincount(cells, h) + _RIDGE))
        if axis.name == f"{options.time}.yearday":  # One year's incident is not a season.
            by_step = np.array([np.bincount(cells, own) for own in by_fold.T], np.float32)
            held_out_gains(by_step, len(gains), np.full(len(gains), _RIDGE, np.float32), gains)
        return float(gains.sum() - _A_STEP * max(ordinary - 1, 1) - charge), self._axis(cells)

    def _given(self, bins: Any) -> Array:
        """Levels that the user's groups leave out are one more."""
        binning: Any = self.binning
        if isinstance(binning, NumberBinning):
            return np.searchsorted(bins, [-np.inf, *binning.axis.edges], "right")
        name, levels = binning.name, Matcher(binning.axis.labels())
        groups = {levels.find(level): k for k, group in enumerate(bins) for level in group}
        cells = np.array([groups.get(code, len(bins)) for code in self._own])
        if not self.ordered:
            return cells
        cells = pd.factorize(cells)[0]  # The steps take the levels' order.
        turns_back = (np.diff(cells[self.rows[self._own] > 0]) < 0).any()
        if turns_back and name in (self.options.monotone or ()):
            raise FsaucError(
                f"{name!r} is monotone, so each group of its bins must be a run of neighbouring "
                "levels, and so must the levels that they leave out. Regroup them."
            )
        return cells

    def _axis(self, cells: Array) -> Axis:
        binning: Any = self.binning
        if isinstance(binning, NumberBinning):
            return binning.steps(cells)
        if isinstance(binning.axis, Weekday):
            return replace(binning.axis, groups=cells.tolist())
        return Groups(binning.axis.column, binning.axis.levels, binning.axis.kind, cells.tolist())


def _roundness(edge: float) -> float:
    """About the power of ten of its last digit, with 5 as rounder than the other digits.

    >>> [_roundness(x) for x in (2000.0, 2500.0, 0.25, 0.27)]
    [3.0, 2.7, -1.3, -2.0]
    """
    digits, _, power = (
        np.format_float_scientific(abs(edge), trim="-").replace(".", "").partition("e")
    )
    return round(int(power) + 1 - len(digits) + 0.7 * digits.endswith("5"), 1) if edge else math.inf


class Stepper:
    def __init__(
        self, draft: Draft, shards: ShardStore, options: Options, ordered: list[str], ratio: float
    ) -> None:
        """`ratio` is that of all the rows to the shards', whose nats the costs are in."""
        self._draft, self._options = draft, options
        self._probes = [Ladder.of(Table((b.axis,)), []) for b in draft.coder.binnings]
        probing = self._probing()
        rows = probing.support(shards)[2]
        by_code = probing.by_ladder(rows / rows[0])[draft.plain_count :]
        digit_cost = _A_DIGIT * max(draft.size / ratio / 10_000, 1)
        self._columns = {
            b.name: _StepColumn(
                b, own, options, isinstance(b, NumberBinning) or b.name in ordered, digit_cost
            )
            for b, own in zip(draft.coder.binnings, by_code, strict=False)
        }

    def _probing(self) -> Draft:
        """With a table of zeros over each column's codes, whose sums are then at hand."""
        ladders, plain = self._draft.ladders, self._draft.plain_count
        return replace(self._draft, ladders=[*ladders[:plain], *self._probes, *ladders[plain:]])

    def _sums(self, draws: ShardStore) -> dict[str, Array]:
        ladders, by_fold = self._probing().fold_sums(draws)
        parts = np.split(by_fold, np.cumsum([one.table.size for one in ladders]))
        return {
            x.table.name: own for x, own in zip(ladders, parts, strict=False) if x in self._probes
        }

    def add(self, draws: ShardStore, enough: float) -> None:
        """The named crosses, and then the best columns one by one."""
        draft, options = self._draft, self._options
        found = self._sums(draws) if options.crosses else {}
        for cross in options.crosses or ():
            axes = (self._columns[name].steps(found[name], evenly=True)[1] for name in cross)
            draft.ladders.append(Ladder.of(Table(tuple(axes)), _RIDGE, named=True))
        most = min(options.max_tables or 10**6, len(draft.ladders) + len(self._columns))
        batch = math.ceil(most / _TURNS)
        draft.solve(draws, 4, enough)
        while self._add_best(draws, min(batch, most - len(draft.ladders)), enough):
            pass

    def exchange(self, draws: ShardStore, enough: float) -> None:
        """Take each table out, and put the best column back in, cut afresh."""
        draft = self._draft
        own = [one.table for one in draft.ladders[draft.plain_count :] if len(one.table.axes) == 1]
        batch = math.ceil(len(own) / _TURNS) or 1
        for first in range(0, len(own), batch):
            going = [*map(id, own[first : first + batch])]
            draft.ladders = [one for one in draft.ladders if id(one.table) not in going]
            self._add_best(draws, len(going), enough)

    def _add_best(self, draws: ShardStore, count: int, enough: float) -> bool:
        draft, options = self._draft, self._options
        present, given = {one.table.name for one in draft.ladders}, options.bins or {}
        absent = self._sums(draws).items() if count > 0 else ()
        found = [self._columns[name].steps(own) for name, own in absent if name not in present]
        found.sort(key=lambda x: (x[1].name not in given, -x[0]))
        luck = _A_CHOICE * math.log(len(self._columns) or 1)
        chosen = [a for gain, a in found[:count] if gain > luck or a.name in given]
        for axis in chosen or [axis for _, axis in found[: not present]]:
            sign = (options.monotone or {}).get(axis.name, 0)
            draft.ladders.append(
                Ladder.of(Table((axis,)), _RIDGE, sign=sign, named=axis.name in given)
            )
        if found:
            draft.solve(draws, 4, enough)
        return bool(chosen)
