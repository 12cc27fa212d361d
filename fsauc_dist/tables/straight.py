"""Straight lines through several curves at once, for what correlated numbers say together.

This month's balance and last month's may be nearly equal, with all the risk in their difference.
Each curve is shrunk and preconditioned by itself, so none would move along such a direction of
little variance. Here each such direction is whitened, and gets a parameter θ of its own. A straight
line fits in any curve, so θ only adds slopes to the curves, and the model stays a sum of tables.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.tables import params
from fsauc_dist.tables.ladder import Ladder
from fsauc_dist.terms.binning import Binning
from fsauc_dist.terms.knots import Knots


@dataclass
class Straight:
    names: list[str]  # of the curves
    centres: Array  # by curve, in the column's own units
    slopes: Array  # (curves, directions): each direction's log-odds per unit of each column
    theta: Array  # by direction, in log-odds per standard deviation
    ridge: float = params.FIRST_RIDGE

    @classmethod
    def of(cls, ladders: list[Ladder], binnings: list[Binning], codes: Array) -> "Straight":
        """From a sample's `codes`, (columns, rows). A missing value stands at its column's mean."""
        place = {binning.name: k for k, binning in enumerate(binnings)}
        curves = [axis for one in ladders if (axis := _curve(one)) and not one.sign]
        curves = curves[: params.MOST_WHITENED]
        x = np.zeros((len(curves), codes.shape[1]))
        for axis, row in zip(curves, x, strict=True):
            at = binnings[place[axis.name]].positions(axis) - len(axis.apart)
            values = np.interp(at, np.arange(len(axis.knots)), axis.knots, left=np.nan)
            row[:] = values.take(codes[place[axis.name]])
        known = np.isfinite(x)
        with np.errstate(all="ignore"):
            centres = np.where(known, x, 0).sum(axis=1) / known.sum(axis=1)
            x = np.where(known, x - centres[:, None], 0)
            scales = np.nan_to_num(1 / x.std(axis=1), posinf=0)
        x = np.nan_to_num(x * scales[:, None])
        variances, directions = np.linalg.eigh(x @ x.T / max(x.shape[1], 1))
        weak = (variances > params.LEAST_VARIANCE) & (variances < params.WEAK_VARIANCE)
        # Fewer rows would show weak directions that are not there.
        weak &= x.shape[1] > 10 * len(x)
        slopes = directions[:, weak] / np.sqrt(variances[weak]) * scales[:, None]
        return cls([a.name for a in curves], np.nan_to_num(centres), slopes, np.zeros(weak.sum()))

    def lines(self, ladders: list[Ladder]) -> sp.csr_array:
        """(the intercept and the cells, curves): what a slope of 1 on a column adds to each knot.

        A direction can be followed only while every one of its curves is there.
        """
        starts = np.cumsum([1, *(one.table.size for one in ladders)])
        curves = {a.name: (a, k) for x, k in zip(ladders, starts, strict=False) if (a := _curve(x))}
        parts = [(np.empty(0), np.empty(0, int), np.empty(0, int))]
        if len(self.theta) and curves.keys() >= {*self.names}:
            for k, (name, centre) in enumerate(zip(self.names, self.centres, strict=True)):
                axis, start = curves[name]
                cells = start + np.arange(len(axis.apart), axis.size)
                parts.append((np.array(axis.knots) - centre, cells, np.full(len(cells), k)))
        values, *places = map(np.concatenate, zip(*parts, strict=True))
        return sp.csr_array((values, places), (starts[-1], len(self.names)))

    def tune(self, hessian: float, dispersion: float) -> None:
        """MacKay's rule, as in `ridges.py`. Whitening gives every direction the same Hessian."""
        determined = dispersion * len(self.theta) * hessian / (hessian + self.ridge)
        ridge = (determined + 0.5) / (self.theta @ self.theta + 0.5 / self.ridge)
        self.ridge = float(np.clip(ridge, params.LEAST_RIDGE, params.MOST_RIDGE))


def _curve(ladder: Ladder) -> Knots | None:
    """The axis of a table that is one plain number's curve."""
    axis, *others = ladder.table.axes
    return axis if isinstance(axis, Knots) and not (others or axis.cycle) else None
