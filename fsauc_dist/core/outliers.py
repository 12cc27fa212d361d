"""Numbers whose spread is nearly all in a few values, which flatten their lines under a square."""

from dataclasses import replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.moments import MomentsBuilder
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.core.sample import Sample

_FAR = 10  # times the range of the middle 96% of the values


def near_bounds(values: Array) -> Array:
    """(2, terms): the least and greatest value that is not far from a term's others."""
    low, high = np.quantile(values, [0.02, 0.98], axis=1) if len(values) else np.empty((2, 0))
    reach = np.where(high > low, _FAR * (high - low), np.inf)
    return np.array([low - reach, high + reach])


def clipped(rows: Rows, bounds: Array) -> Rows:
    """The `bounds` are of the first dense terms."""
    if not (k := bounds.shape[1]):
        return rows
    dense = rows.dense.copy()
    dense[:k] = dense[:k].clip(bounds[0, :, None], bounds[1, :, None])
    return Rows(dense, rows.sparse)


def swamped(problem: Problem, samples: list[Sample]) -> tuple[Array, Array]:
    """Those terms, and bounds that clip them alone."""
    k = problem.numbers
    values = np.concatenate([sample.thinned(500).rows.dense[:k] for sample in samples], axis=1)
    low, high = bounds = near_bounds(values)
    far = problem.unit[:k] > (high - low) * _FAR / (2 * _FAR + 1)
    return np.flatnonzero(far), np.where(far, bounds, [[-np.inf], [np.inf]])


def tamed(problem: Problem, samples: list[Sample]) -> tuple[Problem, list[Sample]]:
    """The samples with the far values clipped, and dense moments estimated from them."""
    terms, bounds = swamped(problem, samples)
    if not len(terms):
        return problem, samples
    classes, near = [], []
    for moments, sample in zip((problem.negative, problem.positive), samples, strict=True):
        near.append(replace(sample, rows=clipped(sample.rows, bounds)))
        dense = near[-1].rows.dense
        builder = MomentsBuilder(0, full=moments.dense.scatter.ndim == 2)
        weight = sample.weight * (moments.weight / sample.weight.sum())
        builder.add(Rows(dense, no_terms(len(sample))), np.arange(len(sample)), weight)
        classes.append(replace(moments, dense=builder.dense))
    return replace(problem, negative=classes[0], positive=classes[1]), near
