"""Numbers whose spread is nearly all in a few values, which flatten their lines under a square."""

from dataclasses import replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import FAR, Rows, clipped, near_bounds, no_terms
from fsauc_dist.errors import FsaucError
from fsauc_dist.linear.moments import MomentsBuilder
from fsauc_dist.linear.problem import Problem
from fsauc_dist.linear.statistics import Sample
from fsauc_dist.terms.encoding import Encoding


def check_range(problem: Problem, encoding: Encoding) -> None:
    large = problem.terms[~np.isfinite(problem.variances).all(axis=0)]
    small = np.flatnonzero(problem.unit[: problem.numbers] < 1e-150)
    for terms, size in (large, "large"), (small, "small"):
        if len(terms):
            raise FsaucError(
                f"Column {encoding.owner(terms[0])!r} has values too {size} to square. "
                "Rescale or exclude it."
            )


def outlier_warnings(encoding: Encoding, problem: Problem, samples: list[Sample]) -> list[str]:
    return [
        f"Column {name!r} has a few values so far from the rest that they may weaken its line. "
        "Clip them, or use terms='curves'."
        for name in dict.fromkeys(
            map(encoding.owner, _outlier_dominated(problem, samples)[0].tolist())
        )
    ]


def has_heavy_tail(problem: Problem, samples: list[Sample]) -> bool:
    """Whether some number's standard deviation is over twice the range of its middle 80%."""
    low, high = np.quantile(_numbers(problem, samples), [0.1, 0.9], axis=1).reshape(2, -1)
    return bool(np.any((high > low) & (problem.unit[: problem.numbers] > 2 * (high - low))))


def _numbers(problem: Problem, samples: list[Sample]) -> Array:
    return np.hstack([sample.thinned(500).rows.dense[: problem.numbers] for sample in samples])


def _outlier_dominated(problem: Problem, samples: list[Sample]) -> tuple[Array, Array]:
    """The numbers whose spread is nearly all in a few values, and bounds that clip only those."""
    low, high = bounds = near_bounds(_numbers(problem, samples))
    far = problem.unit[: problem.numbers] > (high - low) * FAR / (2 * FAR + 1)
    return np.flatnonzero(far), np.where(far, bounds, [[-np.inf], [np.inf]])


def without_outliers(problem: Problem, samples: list[Sample]) -> tuple[Problem, list[Sample]]:
    """The samples with the far values clipped, and dense moments estimated from them."""
    terms, bounds = _outlier_dominated(problem, samples)
    if not len(terms):
        return problem, samples
    classes, near = [], []
    for moments, sample in zip((problem.negative, problem.positive), samples, strict=True):
        near.append(replace(sample, rows=clipped(sample.rows, bounds)))
        dense = near[-1].rows.dense
        builder = MomentsBuilder(0, full=moments.dense.scatter.ndim == 2)
        weight = sample.weight * (moments.weight / sample.weight.sum())
        builder.add(Rows(dense, no_terms(len(sample))), np.arange(len(sample)), weight)
        classes.append(replace(moments, dense=builder.finish().dense))
    return replace(problem, negative=classes[0], positive=classes[1]), near
