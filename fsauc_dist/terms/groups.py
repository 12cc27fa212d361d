"""A category as flat steps: a cell for each group of its levels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.terms.axis import Axis, Marks
from fsauc_dist.terms.levels import Levels

OTHER = "(other)"


@dataclass(frozen=True)
class Groups(Levels):
    groups: list[int]  # by level, its cell. Missing is alone in its own.
    other: int = -1  # The cell of the levels that are not listed, if training had any

    @property
    def size(self) -> int:
        return max(self.cells) + 1

    @property
    def cells(self) -> list[int]:
        return [*self.groups, self.other]

    @property
    def unlisted(self) -> int:
        return self.other

    def with_levels(self, levels: Iterable[str | None]) -> Axis:
        """Only missing values can be given a step of their own."""
        if None in self.levels or None not in levels:
            return self
        return replace(self, levels=[*self.levels, None], groups=[*self.groups, self.size])

    def labels(self) -> Sequence[Any]:
        listed = len(self.levels) + (self.other >= 0)
        return group_labels([*self.levels, OTHER][:listed], self.cells[:listed])

    def positions(self, batch: Batch, marks: Marks) -> Array:
        return self._by_level[super().positions(batch, marks)]

    @cached_property
    def _by_level(self) -> Array:
        return np.array(self.cells, np.int32)


def group_labels(levels: Sequence[str | None], groups: list[int]) -> list[str | None]:
    """
    >>> group_labels(["clerk", "doctor", "nurse", None], [1, 0, 0, 2])
    ['doctor, nurse', 'clerk', None]
    """
    members: list[list[Any]] = [[] for _ in range(max(groups) + 1)]
    for level, group in zip(levels, groups, strict=True):
        members[group].append(level)
    return [None if None in own else ", ".join(own) for own in members]
