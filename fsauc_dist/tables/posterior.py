"""What the streams know of a table: a Gaussian for each cell's weight, as sums that merge.

A cell's weight has the prior mean `base` and the prior precision λ + `prior`, where λ is its
table's ridge. The rows add `gradient` and `hessian`, in nats, and the posterior is then

    precision = λ + prior + hessian        weight = base + gradient / precision

The sums do not depend on λ, so it can be chosen again after every stage.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fsauc_dist.core.jit import Array, jit, jit_in_place
from fsauc_dist.tables import params
from fsauc_dist.terms.table import Table

CELL = np.dtype(
    [
        ("base", "f4"),
        ("prior", "f4"),  # The precision that old rows, or the shards' fit, give to the base
        ("spare", "f4"),  # A running stream needs the room.
        ("gradient", "f4"),  # The negative gradient of the loss at the base
        ("hessian", "f4"),
        ("contrast", "f4"),  # The gradient of some folds less that of others: noise alone
        ("count", "f4"),  # Σ share, without weights
        ("rows", "f4"),  # Σ share · the user's weight
        ("positives", "f4"),
    ]
)
FIXED = 1e30  # The ridge of a table that must not move
_RIDGE_FACTORS = 2.0 ** np.arange(-24, 12.1, 0.5)  # of the first ridge, which are tried


@dataclass(frozen=True)
class Slices:
    """Sums for some slices of one table."""

    keys: Array  # ascending
    cells: Array  # (slices, cells in a slice) of `CELL`

    def __len__(self) -> int:
        return len(self.keys)

    def where(self, kept: Array) -> "Slices":
        if kept.all():
            return self
        return Slices(self.keys[kept], self.cells.view("f4").compress(kept, axis=0).view(CELL))

    def plus(self, other: "Slices", ridge: float = np.inf) -> "Slices":
        """The sums of both. Given this side's ridge, the other's gradients are at its weights."""
        if not (len(self) and len(other)):
            return self if len(self) else other
        keys = _union(self.keys, other.keys)
        sums = np.zeros((len(keys), self.cells.shape[1]), CELL)
        for part, shift in (self, np.inf), (other, ridge):
            _add(keys, sums, part.keys, part.cells, shift)
        return Slices(keys, sums)

    def at(self, keys: Array) -> Array:
        """The cells of these ascending slices, which must take in all that are listed."""
        cells = np.zeros((len(keys), self.cells.shape[1]), CELL)
        _add(keys, cells, self.keys, self.cells, np.inf)
        return cells


@dataclass(frozen=True)
class Posterior:
    table: Table  # Its axes. If it keeps only some slices, then any that rows have may join.
    slices: Slices
    ridge: float
    first_ridge: float | None  # From the shards, or None if the ridge must stay as it is

    @property
    def learns(self) -> bool:
        return self.ridge < FIXED

    @property
    def has_levels(self) -> bool:
        return any(axis.known for axis in self.table.axes)

    def updated(self, change: Slices) -> "Posterior":
        return replace(self, slices=self.slices.plus(change, self.ridge))

    def weights(self, cells: Array) -> Array:
        return cells["base"] + cells["gradient"] / self.precisions(cells)

    def precisions(self, cells: Array) -> Array:
        return np.float32(self.ridge) + cells["prior"] + cells["hessian"]

    @cached_property
    def _sample(self) -> Array:
        """Some of the cells that rows have reached: enough to choose one number from."""
        cells = self.slices.cells[:: self.slices.cells.size // params.RIDGE_CELLS + 1].ravel()
        return cells[cells["hessian"] > 0]

    def noise(self) -> Array:
        """The squares of the folds' contrasts, and what independent rows would give.

        Their ratio is the dispersion φ. Each cell counts for at most one.
        """
        hessian = self._sample["hessian"].astype(float)
        share = 1 / (hessian + params.FIRST_RIDGE)
        return np.array([self._sample["contrast"] ** 2 @ share, hessian @ share])

    def evidence(self, ridges: Array, dispersion: float) -> Array:
        """At each ridge, the log of the marginal likelihood over that of the base alone, in nats.

        It is ½ Σ [G² / φ(P + H) − ln(1 + H/P)] over the cells, where P is the prior precision.
        """
        cells, every = self._sample, self.slices.cells.size // params.RIDGE_CELLS + 1
        # A common level starts at the shards' fit, so it says nothing of how far levels differ.
        if self.has_levels and (cells["prior"] == 0).sum() > 20:
            cells = cells[cells["prior"] == 0]
        prior = ridges[:, None].astype("f4") + cells["prior"]
        fit = cells["gradient"] ** 2 / np.float32(dispersion) / (prior + cells["hessian"])
        return (fit - np.log1p(cells["hessian"] / prior)).sum(axis=1, dtype=float) * every / 2

    def gain_of_base(self) -> float:
        """The nats that the rows would lose with weights of zero: Σ base · (G + ½ H · base)."""
        cells = self.slices.cells
        slopes = cells["gradient"] + cells["hessian"] * cells["base"] / 2
        return float(np.sum(cells["base"] * slopes, dtype=float))

    def tuned(self, dispersion: float) -> "Posterior":
        """With the ridge of most evidence. Where there is little, it stays near the first.

        Tables of levels may explain the same rows, and each is tuned as if the others stood still.
        Together they would overshoot from stage to stage, so their ridges move in short steps.
        """
        if self.first_ridge is None:
            return self
        ridges = (self.first_ridge * _RIDGE_FACTORS).clip(dispersion * params.LEAST_RIDGE)
        distance = np.log(ridges / (dispersion * self.first_ridge)) / params.RIDGE_SPREAD
        best = ridges[np.argmax(self.evidence(ridges, dispersion) - distance**2 / 2)]
        if self.has_levels:  # A column's own may be far too high, if the shards had few of each.
            fallen = min(
                self.ridge / params.RIDGE_FALL, np.inf if self.table.axes[1:] else params.SAFE_RIDGE
            )
            best = best.clip(fallen, self.ridge * params.RIDGE_RISE)
        return replace(self, ridge=float(best))

    def promise(self) -> Array:
        """By slice, its worth now, H·w², and a little for what more rows may show."""
        cells = self.slices.cells
        hessian = cells["hessian"]
        return (hessian * (self.weights(cells) ** 2 + 0.1 * hessian / (hessian + 10))).mean(axis=1)


def grows(table: Table) -> bool:
    """Whether it keeps only some slices, which any other that rows have may join."""
    return table.kept is not None and table.listed


def within_budget(
    slices: list[Slices], growing: list[int], worth: Callable[[int], Array], cells: int
) -> list[Slices]:
    """With at most about so many cells in the `growing` tables: those of most `worth` a cell."""
    if sum(slices[k].cells.size for k in growing) <= cells:
        return slices
    worths = {k: worth(k) for k in growing}
    every = max(cells // 10**5, 1)  # A sample finds the threshold.
    sample = [w[::every].repeat(slices[k].cells.shape[1]) for k, w in worths.items()]
    least = np.sort(np.concatenate(sample))[::-1][: cells // every + 1][-1]
    return [part.where(worths[k] > least) if k in worths else part for k, part in enumerate(slices)]


@jit
def _union(a: Array, b: Array) -> Array:
    """Of two ascending lists of keys."""
    keys, i, j, n = np.empty(len(a) + len(b), np.int64), 0, 0, 0
    while i < len(a) or j < len(b):
        from_a = j == len(b) or (i < len(a) and a[i] <= b[j])
        from_b = i == len(a) or (j < len(b) and b[j] <= a[i])
        keys[n] = a[i] if from_a else b[j]
        i, j, n = i + from_a, j + from_b, n + 1
    return keys[:n]


@jit_in_place
def _add(keys: Array, sums: Array, part_keys: Array, part: Array, ridge: float) -> None:
    """Add each of the part's slices to the one of its key.

    A gradient that was taken at the weight w is G + H·(w − base) at the base.
    """
    i = 0
    for k in range(len(part_keys)):
        while keys[i] < part_keys[k]:
            i += 1
        for c in range(part.shape[1]):
            total, cell = sums[i, c], part[k, c]
            moved = total.gradient / (ridge + total.prior + total.hessian)
            total.base += cell.base
            total.prior += cell.prior
            total.gradient += cell.gradient + cell.hessian * moved
            total.hessian += cell.hessian
            total.contrast += cell.contrast
            total.count += cell.count
            total.rows += cell.rows
            total.positives += cell.positives
