"""A sample of rows as a matrix over a model's terms, multiplied without being written out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array, jit
from fsauc_dist.core.layout import Layout
from fsauc_dist.core.rows import Rows, no_terms

# Runs a function on each item, perhaps in threads. No result may depend on how many there are.
Parallel = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
_JOB = 400_000  # Shares in a job, which then takes much longer than handing it to a thread


@dataclass(frozen=True)
class Design:
    plain: Rows  # The dense terms, standardised, and the bags
    positions: Array  # (positions, rows), float32
    layout: Layout
    terms: int
    parallel: Parallel = map

    @classmethod
    def of(
        cls,
        located: Rows,
        layout: Layout,
        centre: Array,
        scale: Array,
        terms: int,
        parallel: Parallel = map,
    ) -> "Design":
        d = len(centre)
        dense = ((located.dense[:d] - centre[:, None]) * scale[:, None]).astype(np.float32)
        positions = np.ascontiguousarray(located.dense[d:], np.float32)
        return cls(Rows(dense, located.sparse), positions, layout, terms, parallel)

    def __len__(self) -> int:
        return len(self.plain)

    def take(self, index: Array) -> "Design":
        positions = Rows(self.positions, no_terms(len(self))).take(index).dense
        return replace(self, plain=self.plain.take(index), positions=positions)

    def scores(self, w: Array) -> Array:
        d, n = len(self.plain.dense), len(self)
        scores, step = (
            self.plain.scores(w),
            max(_JOB // max(self.layout.width, 1), 4096, n // 8 + 1),
        )
        tail = w[d:]

        def job(first: int) -> None:
            _gather(self.positions, self.layout, tail, first, scores[first : first + step])

        list(self.parallel(job, range(0, n, step)))
        return scores

    def sums(self, factors: Array, squared: bool = False) -> Array:
        """Σᵢ factorsᵢ xᵢ, or Σᵢ factorsᵢ xᵢ²."""
        (dense, bags), d = (self.plain.dense, self.plain.sparse), len(self.plain.dense)
        sums = np.zeros(self.terms)
        if d:
            sums[:d] = (dense**2 if squared else dense) @ factors.astype(np.float32)
        if bags.nnz:
            sums[d:] = factors @ (bags.power(2) if squared else bags)
        # A job has whole tables, and all those that share terms, so that no two write to one term.
        firsts = np.flatnonzero(np.diff(self.layout.starts, prepend=-1))
        work = (np.cumsum(2**self.layout.smooth) * len(self))[firsts]
        size = max(_JOB, self.layout.width * len(self) // 8)
        cuts = [*firsts[np.flatnonzero(np.diff(work // size, prepend=-1))], len(self.layout.starts)]
        tail = sums[d:]

        def job(k: int) -> None:
            scatter(self.positions, self.layout, cuts[k], cuts[k + 1], factors, squared, tail)

        list(self.parallel(job, range(len(cuts) - 1)))
        return sums


@jit
def _split(position: Any, size: int) -> tuple[Any, float]:
    cell = min(int(position), size - 2)
    return np.uint64(cell), position - cell


@jit
def _gather(positions: Array, layout: Layout, w: Array, first: int, scores: Array) -> None:
    """Add each table's lookups for the rows from `first` on. One loop for each number of curves."""
    n, one = len(scores), np.uint64(1)
    for t in range(len(layout.starts)):
        own, hats, sliced = w[layout.starts[t] :], layout.smooth[t], layout.slices[t] >= 0
        slices = positions[max(layout.slices[t], 0), first : first + n]
        x, y, z = [positions[layout.points[t, a], first : first + n] for a in range(3)]
        nx, ny, nz = layout.sizes[t]
        sy, sx, grid = np.uint64(nz), np.uint64(ny * nz), np.uint64(nx * ny * nz)
        for i in range(n):
            if sliced and slices[i] < 0:
                continue
            k = np.uint64(int(slices[i])) * grid if sliced else np.uint64(0)
            if hats == 0:
                scores[i] += own[k]
                continue
            cell, a = _split(x[i], nx)
            k += cell * sx
            if hats == 1:
                scores[i] += own[k] + a * (own[k + one] - own[k])
                continue
            cell, b = _split(y[i], ny)
            k += cell * sy
            low = own[k] + b * (own[k + sy] - own[k])
            high = own[k + sx] + b * (own[k + sx + sy] - own[k + sx])
            if hats == 3:
                cell, c = _split(z[i], nz)
                k += cell
                low = high = 0.0
                for j, share in (k, 1 - c), (k + one, c):
                    low += share * (own[j] + b * (own[j + sy] - own[j]))
                    high += share * (own[j + sx] + b * (own[j + sx + sy] - own[j + sx]))
            scores[i] += low + a * (high - low)


@jit
def _shares(share: float, squared: bool) -> tuple[float, float]:
    return ((1 - share) ** 2, share * share) if squared else (1 - share, share)


@jit
def scatter(
    positions: Array,
    layout: Layout,
    first: int,
    last: int,
    factors: Array,
    squared: bool,
    sums: Array,
) -> None:
    """The transpose of the lookups, for the tables from `first` up to `last`."""
    one = np.uint64(1)
    for t in range(first, last):
        own, hats, sliced = sums[layout.starts[t] :], layout.smooth[t], layout.slices[t] >= 0
        slices = positions[max(layout.slices[t], 0)]
        x, y, z = [positions[layout.points[t, a]] for a in range(3)]
        nx, ny, nz = layout.sizes[t]
        sy, sx, grid = np.uint64(nz), np.uint64(ny * nz), np.uint64(nx * ny * nz)
        for i in range(len(factors)):
            if sliced and slices[i] < 0:
                continue
            k, f = np.uint64(int(slices[i])) * grid if sliced else np.uint64(0), factors[i]
            if hats == 0:
                own[k] += f
                continue
            cell, share = _split(x[i], nx)
            k += cell * sx
            a0, a1 = _shares(share, squared)
            if hats == 1:
                own[k] += f * a0
                own[k + one] += f * a1
                continue
            cell, share = _split(y[i], ny)
            k += cell * sy
            b0, b1 = _shares(share, squared)
            c0 = c1 = 1.0
            if hats == 3:
                cell, share = _split(z[i], nz)
                k += cell
                c0, c1 = _shares(share, squared)
                own[k + one] += f * c1 * a0 * b0
                own[k + one + sy] += f * c1 * a0 * b1
                own[k + one + sx] += f * c1 * a1 * b0
                own[k + one + sx + sy] += f * c1 * a1 * b1
            own[k] += f * c0 * a0 * b0
            own[k + sy] += f * c0 * a0 * b1
            own[k + sx] += f * c0 * a1 * b0
            own[k + sx + sy] += f * c0 * a1 * b1
