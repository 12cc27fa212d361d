"""What tables may be made of: each column, or cycle of a timestamp, at several resolutions."""

from dataclasses import dataclass, replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import DAY, Batch
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.calendar import CYCLES, Weekday
from fsauc_dist.terms.knots import Knots

RESOLUTIONS = 256, 64, 32, 16, 8, 4  # cells of a curve


@dataclass(frozen=True, eq=False)
class Variable:
    """Each axis has a subset of the knots of the finer ones, so their tables add up exactly."""

    axes: dict[int, Axis]  # by resolution. A stepped axis serves for all.

    @classmethod
    def stepped(cls, axis: Axis) -> "Variable":
        return cls(dict.fromkeys(RESOLUTIONS, axis))

    @classmethod
    def curve(cls, axis: Knots, batches: list[Batch]) -> "Variable":
        """`axis` says what to read: its own knots are not used."""
        values = np.concatenate([axis.read(batch) for batch in batches])
        points, rows = np.unique(values[np.isfinite(values)].astype(float), return_counts=True)
        if len(points) < 2:
            low = float(points[0]) if len(points) else 0.0
            points, rows = np.array([low, low + max(abs(low), 1.0)]), np.ones(2, int)
        axes: dict[int, Axis] = {}
        for cells in RESOLUTIONS:
            if len(points) > cells + 1 or not axes:
                points, rows = _quantiles(points, rows, cells, trim=not axes)
                axis = replace(axis, knots=points.tolist())
            axes[cells] = axis
        return cls(axes)

    @property
    def name(self) -> str:
        return self.axes[4].name

    @property
    def smooth(self) -> bool:
        return self.axes[4].smooth


def _quantiles(points: Array, rows: Array, cells: int, trim: bool) -> tuple[Array, Array]:
    """Some of the ascending points, evenly spread by their rows, and the rows nearest to each.

    No point counts for more than one cell, or a column that is mostly zero would get no knots.
    """
    if len(points) <= cells + 1:
        return points, rows
    mass = rows.astype(float)
    for _ in range(8):
        mass = np.minimum(mass, mass.sum() / cells)
    ranks = (np.cumsum(mass) - mass / 2) / mass.sum()
    # The outermost knots stop short of the extremes, so that an outlier cannot stretch a segment.
    targets = np.linspace(0, 1, cells + 1).clip(0.001 * trim, 1 - 0.001 * trim)
    chosen = np.unique(np.rint(np.interp(targets, ranks, np.arange(len(points)))).astype(int))
    starts = np.r_[0, (chosen[:-1] + chosen[1:]) // 2 + 1]
    return points[chosen], np.add.reduceat(rows, starts)


def cycles(column: str, batches: list[Batch]) -> list[Variable]:
    """A cycle is used only if the rows go round it twice. Otherwise it would stand for the date."""
    seconds = np.concatenate([batch.seconds(column) for batch in batches])
    seconds = seconds[~np.isnan(seconds)]
    span = np.ptp(seconds) if len(seconds) else 0
    found = [Variable.stepped(Weekday(column))] if span >= 13 * DAY else []
    for cycle, length in ((name, CYCLES[name]) for name in ("hour", "yearday")):
        if span >= 1.9 * length and (length > DAY or np.ptp(seconds % DAY)):
            found.append(Variable.curve(Knots(column, [], cycle=cycle), batches))
    return found
