"""The data as `fit` would open it, for each choice of the options that decide its columns."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fsauc_dist.data.labels import read_labels
from fsauc_dist.data.levels import LevelCounts, count_levels
from fsauc_dist.data.reader import Chunk, Reader, Scan
from fsauc_dist.data.sources.spool import spool_source
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.model.model import Model
from fsauc_dist.options import Options
from fsauc_dist.training.dataset import Dataset, Partitioned

_MOST_LEVELS = 2**16  # that are counted in a column
NAMING_COLUMNS = "crosses", "features", "exclude", "categorical", "monotone", "bins"


@dataclass(frozen=True)
class Sizes:
    rare_rows: float = 1.0  # The rarer class's training rows, as so many of equal weight
    levels: float = math.inf  # No column has more.
    rows: float = 1.0

    @classmethod
    def of(cls, datasets: list[Dataset], engine: Engine, with_levels: bool = True) -> "Sizes":
        counts = [
            _count(one, engine, with_levels) for one in datasets[: None if with_levels else 1]
        ]
        weights, squares = counts[0].weights, counts[0].squares
        rows = [weights[key] ** 2 / squares[key] for key in +squares]
        levels = max((len(met) for count in counts for met in count.levels.values()), default=0)
        lists = any("tokens" in dataset.selection.categories.values() for dataset in datasets)
        unknown = lists or levels >= _MOST_LEVELS or not with_levels
        return cls(min(rows, default=1.0), math.inf if unknown else levels, sum(rows))


@dataclass
class _SizeCounts:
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
        vars(self).update(vars(self.merge(_SizeCounts(reader, weights, squares, levels))))

    def finish(self) -> "_SizeCounts":
        return self

    def merge(self, other: "_SizeCounts") -> "_SizeCounts":
        both = {
            name: met.merge(other.levels[name]) for name, met in self.levels.items() if other.levels
        }
        sums = self.weights + other.weights, self.squares + other.squares
        return _SizeCounts(self.reader, *sums, self.levels | other.levels | both)


def _count(dataset: Dataset, engine: Engine, with_levels: bool) -> _SizeCounts:
    names = [name for name, kind in dataset.selection.categories.items() if kind != "tokens"]
    reader = replace(dataset.reader, features=names * with_levels)
    return Scan(engine, enumerate(dataset.training.partitions)).total(
        reader, partial(_SizeCounts, reader)
    )


def _opening(options: Options) -> str:
    return repr([options.terms == "linear", *(getattr(options, n) for n in NAMING_COLUMNS)])


@dataclass(frozen=True)
class Datasets:
    opened: list[Dataset]  # No two have the same selection.
    outcomes: dict[str, int | str]  # By opening: its place among those, or why it was refused

    @classmethod
    def open(
        cls,
        data: Any,
        validation: Any,
        variants: list[Options],
        session: Session,
        init: Model | None = None,
    ) -> "Datasets":
        if validation is None:
            raise FsaucError("Trials are compared on validation rows. Pass a fraction, or data.")
        found, errors = cls([], {}), []
        for opening, options in {_opening(options): options for options in variants}.items():
            try:
                dataset = Dataset.open(data, validation, options, session, init)
            except FsaucError as error:
                found.outcomes[opening] = str(error)
                errors.append(error)
                continue
            selections = [other.selection for other in found.opened]
            if dataset.selection not in selections:
                found.opened.append(dataset)
            found.outcomes[opening] = [*selections, dataset.selection].index(dataset.selection)
        if not found.opened:
            raise errors[0]
        return found

    def of(self, options: Options) -> Dataset:
        outcome = self.outcomes.get(
            _opening(options),
            f"To search {listing(NAMING_COLUMNS)}, list their values in space=, with "
            "ray.tune.choice or grid_search.",
        )
        if isinstance(outcome, str):
            raise FsaucError(outcome)
        return self.opened[outcome]

    def left_out(self, options: Options) -> list[str]:
        """The columns that other options would use, and these do not."""
        every = dict.fromkeys(name for other in self.opened for name in other.selection.columns)
        return [name for name in every if name not in self.of(options).selection.columns]

    def identity(self, engine: Engine) -> dict[str, Any]:
        each = [dataset.identity(engine) for dataset in self.opened]
        return {part: [identity[part] for identity in each] for part in each[0]}

    def portable(self, session: Session) -> "Datasets":
        """With a temporary copy of whatever a trial could not read where it is."""

        def copied(table: Partitioned) -> Partitioned:
            if table.portable:
                return table
            columns = list(table.types)
            copy = Partitioned.of(spool_source(table.partitions, columns, session), columns)
            return replace(copy, place=table.place)

        opened = [
            replace(
                one,
                training=copied(one.training),
                validation=one.validation and copied(one.validation),
            )
            for one in self.opened
        ]
        return replace(self, opened=opened)
