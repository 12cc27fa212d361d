"""The rows of a shard that a round works on: those with most to teach the model so far."""

from dataclasses import replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.losses import logistic
from fsauc_dist.tables.lookup import CodedAxis, reached_slices
from fsauc_dist.tables.shard import Shard
from fsauc_dist.tables.split import CHECK
from fsauc_dist.tables.sums import CodedTables


def draw(
    shard: Shard,
    number: int,
    tables: CodedTables,
    w: Array,
    rate: float,
    seed: list[int],
    checks: bool,
    periods: bool,
) -> Shard:
    """Each row with a chance of `rate` · |G|, and weighted by one over that, so sums are unbiased.

    A well-ranked row has a small G, and most rows of the common class are well ranked. The check
    rows are left out, unless they are asked for. With `periods`, those are the folds.
    """
    scores = tables.scores(shard, w)
    chance = draw_chances(shard, scores, rate)
    lots = np.random.default_rng([*seed, number]).random(len(shard), np.float32)
    index = np.flatnonzero((lots < chance) & (checks | (shard.fold != CHECK)))
    drawn = shard.take(index)
    drawn = replace(drawn, fold=drawn.period) if periods else drawn
    return replace(drawn, weight=drawn.weight / chance[index], score=scores[index])


def by_period(shard: Shard, number: int) -> Shard:
    return replace(shard, fold=shard.period)


def draw_chances(shard: Shard, scores: Array, rate: float) -> Array:
    """`rate` · (|G| + a tenth of its mean), and at most 1."""
    sizes = np.abs(logistic(scores, shard.positive, shard.weight)[1])
    return np.minimum(rate * (sizes + np.float32(sizes.sum() / (10 * len(sizes) + 1))), 1)


def check_rows(shard: Shard, number: int) -> Shard:
    return shard.take(np.flatnonzero(shard.fold == CHECK))


def scored(shard: Shard, number: int, tables: CodedTables, w: Array) -> tuple[Array, Array, Array]:
    return tables.scores(shard, w), shard.positive, shard.weight


def slice_counts(shard: Shard, number: int, axes: list[CodedAxis]) -> tuple[Array, Array]:
    """The keys of a table's slices that have rows, and how many each has."""
    keys, places = reached_slices(axes, shard.codes)
    assert places is not None
    return keys, np.bincount(places.astype(int) + 1, minlength=len(keys) + 1)[1:]
