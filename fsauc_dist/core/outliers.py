"""Numbers whose spread is nearly all in a few values, which flatten their lines under a square."""

from dataclasses import replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.moments import MomentsBuilder
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.rows import Rows, no_terms
from fsauc_dist.core.sample import Sample

_FAR = 10  # times the range of the middle 96% of the values


def swamped(problem: Problem, samples: list[Sample]) -> tuple[Array, Array]:
    """Those terms, and for each the least and greatest value that is not far from the rest."""
    k = problem.numbers
    values = np.concatenate([sample.thinned(500).rows.dense[:k] for sample in samples], axis=1)
    low, high = np.quantile(values, [0.02, 0.98], axis=1) if k else np.empty((2, 0))
    reach = _FAR * (high - low)
    terms = np.flatnonzero((reach > 0) & (problem.unit[:k] > reach))
    return terms, np.array([low - reach, high + reach]).T[terms]


def tamed(problem: Problem, samples: list[Sample]) -> tuple[Problem, list[Sample]]:
    """The samples with the far values clipped, and dense moments estimated from them."""
    terms, bounds = swamped(problem, samples)
    if not len(terms):
        return problem, samples
    classes, clipped = [], []
    for moments, sample in zip((problem.negative, problem.positive), samples, strict=True):
        dense = sample.rows.dense.copy()
        dense[terms] = dense[terms].clip(bounds[:, :1], bounds[:, 1:])
        clipped.append(replace(sample, rows=Rows(dense, sample.rows.sparse)))
        builder = MomentsBuilder(0, full=moments.dense.scatter.ndim == 2)
        weight = sample.weight * (moments.weight / sample.weight.sum())
        builder.add(Rows(dense, no_terms(len(sample))), np.arange(len(sample)), weight)
        classes.append(replace(moments, dense=builder.dense))
    return replace(problem, negative=classes[0], positive=classes[1]), clipped
