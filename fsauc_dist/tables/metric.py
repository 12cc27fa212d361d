"""An approximate inverse of the Hessian, by which a gradient becomes a step."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.tables.ladder import Ladder

_BLOCK = 28  # parameters


class BlockPreconditioner:
    """Diagonal, but for the two things that would make that slow.

    A table's coarse rungs overlap, so they are inverted together. And every table can move all the
    scores at once, so the intercept takes back the mean of each step.
    """

    def __init__(self, ladders: list[Ladder], basis: sp.csr_array, curvature: Array) -> None:
        """`curvature` is by cell, and begins with the intercept's."""
        self.hessians = basis.power(2).T @ curvature  # by parameter
        starts = np.cumsum([1, *(len(one.parameters) for one in ladders)])[:-1]
        sizes = np.array([_coarse(one) for one in ladders], int)
        self._used = np.arange(sizes.max(initial=0)) < sizes[sizes > 0, None]
        self._places = (starts[sizes > 0, None] + np.arange(self._used.shape[1]))[self._used]
        coarse = basis[:, self._places]
        products = (coarse.T @ (coarse * curvature[:, None])).tocoo()
        block, place = np.nonzero(self._used)
        self._blocks = np.zeros((*self._used.shape, self._used.shape[1]))
        self._blocks[block[products.row], place[products.row], place[products.col]] = products.data

    def inverse(self, ridges: Array, means: Array | None = None) -> "Inverse":
        added = np.full(self._used.shape, 1e-3)
        added[self._used] += ridges[self._places]
        inverses = np.linalg.inv(self._blocks + added[..., None] * np.eye(len(added.T)))
        diagonal = 1 / (self.hessians + ridges + np.float32(1e-3))
        diagonal[self._places] = np.einsum("kii->ki", inverses)[self._used]
        return Inverse(diagonal, inverses, self._used, self._places, means)


@dataclass(frozen=True)
class Inverse:
    diagonal: Array
    blocks: Array
    used: Array
    places: Array
    means: Array | None  # By parameter, how far it moves the mean score

    def __call__(self, gradient: Array) -> Array:
        if self.means is not None:
            gradient = gradient - gradient[0] * self.means
        step, coarse = gradient * self.diagonal, np.zeros(self.used.shape)
        coarse[self.used] = gradient[self.places]
        step[self.places] = (self.blocks @ coarse[..., None])[self.used, 0]
        if self.means is not None:
            step[0] -= self.means @ step
        return step


def _coarse(ladder: Ladder) -> int:
    return 0 if ladder.basis is None else ladder.ends[ladder.ends <= _BLOCK].max(initial=0)
