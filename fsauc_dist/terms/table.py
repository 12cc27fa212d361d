"""A table: a term for each cell of the product of some axes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fsauc_dist.core.hashing import KeyIndex
from fsauc_dist.core.jit import Array, jit
from fsauc_dist.errors import FsaucError
from fsauc_dist.terms.axis import Axis, Form

MAX_CELLS = 2**63 - 1  # of a table before any is dropped, as they are numbered in int64


@dataclass(frozen=True)
class Table:
    """The axes that are not smooth pick a *slice*, and the smooth ones a point within it.

    Terms are numbered slice by slice, and both slices and their cells in row-major order. A
    row whose level is unseen, or whose slice is not kept, touches no term.
    """

    axes: tuple[Axis, ...]
    shared: bool = False  # Whether its terms are the table's before it, as hashed columns' are
    keys: bytes | None = None  # If only some slices are kept: their ascending numbers, as int64

    def __getstate__(self) -> dict[str, Any]:
        return {"axes": self.axes, "shared": self.shared, "keys": self.keys}  # without caches

    @cached_property
    def kept(self) -> Array | None:
        return None if self.keys is None else np.frombuffer(self.keys, "<i8")

    def keeping(self, keys: Array) -> "Table":
        self._check_numbered()
        return replace(self, keys=np.asarray(keys, "<i8").tobytes())

    @cached_property
    def combinations(self) -> int:
        return math.prod(axis.size for axis in self.discrete)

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
    def discrete(self) -> list[Axis]:
        return [axis for axis in self.axes if not axis.smooth]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Slices, then each smooth axis's cells."""
        slices = self.combinations if self.kept is None else len(self.kept)
        return slices, *(axis.size for axis in self.smooth)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    def keys_of(self, positions: Mapping[int, Array]) -> Array:
        """Each row's combination of discrete cells or −1, from positions by each axis's `id`."""
        first, *others = self.discrete
        if not others:
            return positions[id(first)]
        self._check_numbered()
        keys = positions[id(first)].astype(np.int64)
        for axis in others:
            _extend(keys, positions[id(axis)], axis.size)
        return keys

    @cached_property
    def numbered(self) -> bool:
        """Whether its axes are few and short enough for every cell to have a number."""
        return math.prod(axis.size for axis in self.axes) <= MAX_CELLS

    def _check_numbered(self) -> None:
        if not self.numbered:
            raise FsaucError(
                f"Table {self.name!r} has more than {MAX_CELLS:.0e} possible cells. "
                "Cross fewer columns, or lower max_levels."
            )

    def slices(self, keys: Array) -> Array:
        """The place of each combination among the slices, or −1."""
        return keys if self._index is None else self._index.places(keys)

    @cached_property
    def _index(self) -> KeyIndex | None:
        return None if self.kept is None else KeyIndex(self.kept)

    def cells(self, terms: Array) -> list[Array]:
        """These terms' cells on each axis."""
        key, *points = np.unravel_index(terms, self.shape)
        key = key if self.kept is None else self.kept[key]
        steps = list(np.unravel_index(key, [axis.size for axis in self.discrete] or [1]))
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


@jit
def _extend(keys: Array, cells: Array, size: int) -> None:
    for i in range(len(keys)):
        keys[i] = -1 if (keys[i] < 0) | (cells[i] < 0) else keys[i] * size + cells[i]
