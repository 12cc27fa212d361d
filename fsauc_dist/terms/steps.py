"""A number as flat steps: a cell for each range."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array, jit
from fsauc_dist.terms.axis import Language
from fsauc_dist.terms.numeric import at_precision, shortest
from fsauc_dist.terms.quantity import Quantity


@dataclass(frozen=True)
class Steps(Quantity):
    edges: list[float]  # ascending. A value at an edge is in the range above it.

    @property
    def size(self) -> int:
        return len(self.apart) + len(self.edges) + 1

    def labels(self) -> Sequence[Any]:
        """
        >>> Steps("age", [25.0, 35.5], special=[-9.0]).labels()
        [None, '-9', '[-inf, 25)', '[25, 35.5)', '[35.5, inf)']
        """
        ends = [shortest(x) for x in (-np.inf, *self.edges, np.inf)]
        ranges = [f"[{low}, {high})" for low, high in pairwise(ends)]
        return [None, *map(shortest, self.special), *ranges]

    def term_name(self, label: Any) -> str:
        return super().term_name(label) if label is None else f"{self.name}={label}"

    def _among_ordinary(self, x: Array) -> Array:
        return _rank(x, self.bounds)

    @cached_property
    def bounds(self) -> Array:
        """The edges as values are compared with them, in Python and in every export.

        A float32 column holds 0.7 as 0.699999988, so that is where its step from 0.7 begins.
        """
        return np.minimum(self.edges, at_precision(self.edges, self.precision or "float64"))

    def _express_ordinary(self, x: Any, language: Language) -> Any:
        return language.rank(x, self.bounds.tolist())


@jit
def _rank(x: Array, edges: Array) -> Array:
    ranks = np.zeros(len(x), np.int32)
    for start in range(0, len(x), 1024):
        values, out = x[start : start + 1024], ranks[start : start + 1024]
        # Counting vectorises, and beats a search up to a few hundred edges.
        for edge in edges:
            for i in range(len(values)):
                out[i] += values[i] >= edge
    return ranks
