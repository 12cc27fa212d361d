"""One read of the labels and the categories, which says what is worth searching."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import hash_text
from fsauc_dist.data.labels import read_labels
from fsauc_dist.data.reader import Chunk
from fsauc_dist.data.scan import Scan
from fsauc_dist.engines.base import Engine
from fsauc_dist.run.dataset import Dataset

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
        return cls(rare, math.inf if lists or levels == _MOST_LEVELS else levels)


@dataclass
class _Counts:
    label: str
    categories: list[str]
    weights: Counter[Any] = field(default_factory=Counter)  # by label
    squares: Counter[Any] = field(default_factory=Counter)
    levels: dict[str, Array] = field(default_factory=dict)  # By column, their hashes

    def add(self, chunk: Chunk) -> None:
        batch, weight = chunk.batch, chunk.weight * ~chunk.held_out
        met, codes = read_labels(batch, self.label)
        for sums, values in (self.weights, weight), (self.squares, weight**2):
            sums.update(dict(zip(met, np.bincount(codes, values, len(met)), strict=True)))
        for name in self.categories:
            self._meet(name, batch.map_text(name, batch.table[name], hash_text))

    def _meet(self, name: str, hashes: Array) -> None:
        self.levels[name] = np.union1d(self.levels.get(name, hashes[:0]), hashes)[:_MOST_LEVELS]

    def finish(self) -> "_Counts":
        return self

    def merge(self, other: "_Counts") -> "_Counts":
        self.weights.update(other.weights)
        self.squares.update(other.squares)
        for name, hashes in other.levels.items():
            self._meet(name, hashes)
        return self


def _count(dataset: Dataset, engine: Engine) -> _Counts:
    names = [name for name, kind in dataset.selection.categories.items() if kind != "tokens"]
    scan, reader = Scan(engine, enumerate(dataset.training.partitions)), dataset.reader
    return scan.total(replace(reader, features=names), partial(_Counts, reader.label, names))
