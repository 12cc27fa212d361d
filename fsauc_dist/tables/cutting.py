"""Cutting one column into steps, against what the other tables leave unexplained."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fsauc_dist.core.jit import Array
from fsauc_dist.data.matching import Matcher
from fsauc_dist.errors import FsaucError
from fsauc_dist.options import IN_CROSS, Options
from fsauc_dist.tables.gains import FOLDS, held_out_gains
from fsauc_dist.tables.ladder import Shape, shaped, shapes_of
from fsauc_dist.tables.ridges import beyond_fold_rates, usual_dispersion
from fsauc_dist.tables.runs import best_runs
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.binning import Binning, NumberBinning
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.groups import OTHER, Groups
from fsauc_dist.terms.levels import Levels

RIDGE = 3.0
_A_STEP = 2.0  # nats that one more step must gain
_A_TURN = 3.0  # and a turn that the user did not ask for
_DIFFERING = 3.0  # nats of evidence that a category's levels must show before they are ordered
_DISPERSED = 1.5  # A smaller dispersion is the folds' own luck.


class Cut(NamedTuple):
    gain: float  # in nats, less the costs of its steps
    axis: Axis
    cells: Array  # by code
    effects: Array  # by code, to first order
    shapes: list[Shape]


def probe_axis(axis: Axis) -> Axis:
    """The finest axis, with a cell too for the levels that are not listed."""
    if not isinstance(axis, Levels):
        return axis
    return Groups(axis.column, axis.levels, axis.kind, [*range(axis.size)], axis.size)


@dataclass(frozen=True)
class StepColumn:
    binning: Binning
    rows: Array  # by code, as shares of all
    options: Options
    ordered: bool
    digit_cost: float
    dispersion: float | None  # None if the folds are groups or periods, and so can show it

    @cached_property
    def ordinary_codes(self) -> Array:
        """The codes that steps are made of. Each of the others is a cell by itself."""
        binning = self.binning
        if isinstance(binning, NumberBinning):
            return np.arange(binning.apart, binning.axis.size)
        listed = [label is not None for label in binning.axis.labels()]
        pooled = isinstance(binning.axis, Levels) and not self.ordered
        return np.flatnonzero([*listed, pooled and self.rows[-1] > 0])

    @cached_property
    def _costs(self) -> Array:
        if not isinstance(self.binning, NumberBinning):
            return np.full(len(self.ordinary_codes), _A_STEP)
        digits = np.array([_roundness(edge) for edge in self.binning.axis.edges])
        roundest = np.max(digits, where=np.isfinite(digits), initial=-400)
        return _A_STEP + self.digit_cost * np.r_[0, (roundest - digits).clip(0, 8)]

    def steps(self, by_fold: Array, cross: str = "") -> Cut:
        """The steps that gain most. For an axis of a named `cross`, some even if none gains."""
        name, options, own = self.binning.name, self.options, self.ordinary_codes
        g, h = (x.sum(axis=1, dtype=float) for x in np.hsplit(by_fold, [FOLDS]))
        g -= h * g.sum() / (h.sum() + RIDGE)
        dispersion, charge = self.dispersion or usual_dispersion(beyond_fold_rates(by_fold)), 0.0
        g /= math.sqrt(dispersion) if dispersion > _DISPERSED else 1
        if not self.ordered:  # The freedom to choose an order has its price.
            own = own[np.argsort(g[own] / (h[own] + 5), kind="stable")]
            charge = np.sum(h / (h + 5)) / 4
            if _evidence(g, h) < _DIFFERING:  # With few rare rows, luck far exceeds that price.
                charge = 1e9
        cells, along = np.full(len(g), -1), np.array([g[own], h[own], self.rows[own]])
        bins = options.bins or {}
        if (given := bins.get(f"{cross}{IN_CROSS}{name}", bins.get(name))) is not None:
            cells[self.ordinary_codes] = self._given(given)
        else:
            starts = self._starts(along)
            if cross and starts.sum() < 3:
                middles = (np.cumsum(along[2]) - along[2] / 2) / along[2].sum()
                starts = np.diff(middles * min(4, options.max_bins) // 1, prepend=-1) > 0
            cells[own] = np.cumsum(starts) - 1
        ordinary, alone = cells.max() + 1, cells < 0
        alone[-1] &= self.rows[-1] > 0 or not isinstance(self.binning.axis, Levels)
        cells[alone] = ordinary + np.arange(np.count_nonzero(alone))
        g, h = (np.bincount(cells.clip(0), x) for x in (g, h))
        gains, effects = g**2 / (2 * (h + RIDGE)), g / (h + RIDGE)
        if name == f"{options.time}.yearday":  # One year's incident is not a season.
            by_step = np.array([np.bincount(cells, own) for own in by_fold.T], np.float32)
            held_out_gains(by_step, len(gains), np.full(len(gains), RIDGE, np.float32), gains)
        shapes = (
            shapes_of(options, name, ordinary) if isinstance(self.binning, NumberBinning) else []
        )
        directions = np.unique(np.sign(np.diff(effects[:ordinary])))
        if shapes and len(directions) == 1 and name not in (options.monotone or ()):
            shapes = [(1, ordinary), (-1, ordinary)]  # The rows have shown no turn.
        gain = float(gains.sum() - _A_STEP * max(ordinary - 1, 1) - charge)
        return Cut(gain, self._axis(cells), cells, effects[cells], shapes)

    def _starts(self, along: Array) -> Array:
        """By code, whether a step starts there. `along` is G, H and the rows, (3, codes).

        Steps keep a shape if they are cut only where the nearest values of that shape change.
        """
        options, count = self.options, along.shape[1]
        totals, hessian = np.cumsum(np.pad(along, [(0, 0), (1, 0)]), axis=1), along[1] + 1e-3
        least = max(min(options.min_bin, totals[2, -1]), 1e-12)

        def best(shape: Shape | None) -> tuple[float, Array, Array]:
            costs = self._costs.copy()
            if shape:
                costs[~np.isin(np.arange(count), shaped(along[0] / hessian, hessian, shape)[1])] = (
                    np.inf
                )
            starts = best_runs(totals, costs, options.max_bins, least, RIDGE)
            g, h = np.add.reduceat(along[:2], np.flatnonzero(starts), axis=1)
            return float(g @ (g / (h + RIDGE)) / 2 - costs[starts].sum()), starts, g / (h + RIDGE)

        word = (options.monotone or {}).get(
            self.binning.name, "auto" if isinstance(self.binning, NumberBinning) else 0
        )
        if word in (0, 1, -1):
            return best((int(word), count) if word else None)[1]
        _, free, effects = best(None)
        ends = np.r_[np.flatnonzero(free), count]
        found = [best((sign, count))[:2] for sign in (1, -1)]
        for sign in {"peak": [1], "valley": [-1]}.get(str(word), [1, -1]):
            for step in range(1, len(effects) - 1):
                if sign * effects[step] > max(sign * effects[[step - 1, step + 1]]):
                    gain, starts, _ = best((sign, ends[step : step + 2].sum() // 2))
                    found.append((gain - _A_TURN * (word == "auto"), starts))
        return max(found, key=lambda one: one[0])[1]

    def _given(self, bins: Any) -> Array:
        """Levels that the user's groups leave out are one more."""
        binning: Any = self.binning
        if isinstance(binning, NumberBinning):
            return np.searchsorted(bins, [-np.inf, *binning.axis.edges], "right")
        name, levels = binning.name, Matcher(binning.axis.labels())
        groups = {
            binning.axis.size if x == OTHER else levels.find(x): k
            for k, group in enumerate(bins)
            for x in group
        }
        cells = np.array([groups.get(code, len(bins)) for code in self.ordinary_codes])
        if not self.ordered:
            return cells
        cells = pd.factorize(cells)[0]  # The steps take the levels' order.
        turns_back = (np.diff(cells[self.rows[self.ordinary_codes] > 0]) < 0).any()
        if turns_back and name in self.options.signs:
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
        axis, (*groups, other) = binning.axis, cells.tolist()
        found = Groups(axis.column, axis.levels, axis.kind, groups, other)
        return found.with_levels([None]) if other >= 0 else found  # Missing is no other level.


def _evidence(g: Array, h: Array) -> float:
    """That levels differ at all, in nats: the most over λ of ½ Σ [G²/(H + λ) − ln(1 + H/λ)]."""
    ridges = 2.0 ** np.arange(12)[:, None]
    return float(np.max(np.sum(g**2 / (h + ridges) - np.log1p(h / ridges), axis=1)) / 2)


def _roundness(edge: float) -> float:
    """About the power of ten of its last digit, with 5 as rounder than the other digits.

    >>> [_roundness(x) for x in (2000.0, 2500.0, 0.25, 0.27)]
    [3.0, 2.7, -1.3, -2.0]
    """
    digits, _, power = (
        np.format_float_scientific(abs(edge), trim="-").replace(".", "").partition("e")
    )
    return round(int(power) + 1 - len(digits) + 0.7 * digits.endswith("5"), 1) if edge else math.inf
