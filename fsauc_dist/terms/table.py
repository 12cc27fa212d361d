"""A table: a term for each cell of the product of one to three axes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fsauc_dist.core.jit import Array
from fsauc_dist.terms.axis import Axis, Form


@dataclass(frozen=True)
class Table:
    """The axes that are not smooth pick a *slice*, and the smooth ones a point within it.

    Terms are numbered slice by slice, and both slices and their cells in row-major order.
    """

    axes: tuple[Axis, ...]
    shared: bool = False  # Whether its terms are the table's before it, as hashed columns' are

    @property
    def name(self) -> str:
        return " × ".join(axis.name for axis in self.axes)

    @property
    def form(self) -> Form:
        return self.axes[0].form

    @property
    def listed(self) -> bool:
        return all(axis.listed for axis in self.axes)

    @cached_property
    def smooth(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.smooth]

    @cached_property
    def stepped(self) -> list[Axis]:
        return [axis for axis in self.axes if not axis.smooth]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Slices, then each smooth axis's cells."""
        return math.prod(axis.size for axis in self.stepped), *(axis.size for axis in self.smooth)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    def slices(self, positions: Mapping[int, Array]) -> Array:
        """Each row's slice or −1, from its positions by the `id` of each axis."""
        found = positions[id(self.stepped[0])]
        for axis in self.stepped[1:]:
            cells = positions[id(axis)]
            found = np.where((found < 0) | (cells < 0), -1, found * np.int64(axis.size) + cells)
        return found

    def cells(self, terms: Array) -> list[Array]:
        """These terms' cells on each axis."""
        key, *points = np.unravel_index(terms, self.shape)
        steps = list(np.unravel_index(key, [axis.size for axis in self.stepped] or [1]))
        return [(points if axis.smooth else steps).pop(0) for axis in self.axes]

    def labels(self, terms: Array) -> list[Any]:
        """The same in the user's own values."""
        return [
            pd.Series(axis.labels(), dtype=object).to_numpy()[cells] if axis.listed else cells
            for axis, cells in zip(self.axes, self.cells(terms), strict=True)
        ]

    def term_names(self, terms: Array) -> list[str]:
        pairs = zip(self.axes, self.labels(terms), strict=True)
        return list(map(" × ".join, zip(*(map(a.term_name, x) for a, x in pairs), strict=True)))
