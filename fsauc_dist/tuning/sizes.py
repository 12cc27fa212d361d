"""One read of the labels and the categories, which says what is worth searching."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fsauc_dist.data.labels import read_labels
from fsauc_dist.data.levels import LevelCounts, count_levels
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.scan import Scan
from fsauc_dist.engines.base import Engine
from fsauc_dist.training.dataset import Dataset

_MOST_LEVELS = 2**16  # that are counted in a column


@dataclass(frozen=True)
class Sizes:
    rare_rows: float = 1.0  # The rarer class's training rows, as so many of equal weight
    levels: float = math.inf  # No column has more.

    @classmethod
    def of(cls, datasets: list[Dataset], engine: Engine) -> "Sizes":
        counts = [_count(dataset, engine) for dataset in datasets]
        weights, squares = counts[0].weights, counts[0].squares
        rare = min((weights[key] ** 2 / squares[key] for key in +squares), default=1.0)
        levels = max((len(met) for count in counts for met in count.levels.values()), default=0)
        lists = any("tokens" in dataset.selection.categories.values() for dataset in datasets)
        return cls(rare, math.inf if lists or levels >= _MOST_LEVELS else levels)


@dataclass
class _Counts:
    reader: Reader  # whose features are the categories
    weights: Counter[Any] = field(default_factory=Counter)  # by label
    squares: Counter[Any] = field(default_factory=Counter)
    levels: dict[str, LevelCounts] = field(default_factory=dict)

    def add(self, chunk: Chunk) -> None:
        reader, weight = self.reader, chunk.weight * ~chunk.held_out
        met, codes = read_labels(chunk.batch, reader.label)
        weights, squares = (
            Counter(dict(zip(met, np.bincount(codes, x, len(met)), strict=True)))
            for x in (weight, weight**2)
        )
        levels = count_levels(chunk, reader.features, reader, _MOST_LEVELS // 4)
        vars(self).update(vars(self.merge(_Counts(reader, weights, squares, levels))))

    def finish(self) -> "_Counts":
        return self

    def merge(self, other: "_Counts") -> "_Counts":
        both = {
            name: met.merge(other.levels[name]) for name, met in self.levels.items() if other.levels
        }
        sums = self.weights + other.weights, self.squares + other.squares
        return _Counts(self.reader, *sums, self.levels | other.levels | both)


def _count(dataset: Dataset, engine: Engine) -> _Counts:
    names = [name for name, kind in dataset.selection.categories.items() if kind != "tokens"]
    reader = replace(dataset.reader, features=names)
    return Scan(engine, enumerate(dataset.training.partitions)).total(
        reader, partial(_Counts, reader)
    )
