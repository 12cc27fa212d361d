"""A whole ridge path, cross-validated from the moments of each fold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.linalg import eigh

from fsauc_dist.linear.moments import Moments
from fsauc_dist.linear.problem import Problem

FOLDS = 5


def choose_ridge(problem: Problem, folds: Sequence[tuple[Moments, Moments]]) -> float:
    """The ridge whose solutions best separate the classes of the fold left out.

    Separation is wᵀq / √(wᵀSw), which fixes the AUC of Gaussian scores. Unlike the square loss
    it ignores the length of w, which a ridge shrinks without changing the ranking.
    """
    ridges = problem.default_ridge * np.logspace(-3, 4, 29)
    unit, penalty = problem.unit, problem.penalty.toarray()

    def standardised(negative: Moments, positive: Moments) -> tuple[np.ndarray, np.ndarray]:
        part = replace(problem, negative=negative, positive=positive)
        ratio = part.unit / unit
        return part.covariance * np.outer(ratio, ratio), part.q / unit

    separation = np.zeros(len(ridges))
    for k, held in enumerate(folds):
        rest = zip(*(fold for j, fold in enumerate(folds) if j != k), strict=True)
        covariance, q = standardised(*(reduce(Moments.merge, one_class) for one_class in rest))
        # qqᵀ in the Hessian changes only the length of the minimiser, so it is left out.
        values, vectors = eigh(covariance, penalty)
        path = vectors @ ((vectors.T @ q)[:, None] / (np.maximum(values, 0)[:, None] + ridges))
        covariance, q = standardised(*held)
        variance = np.sum(path * (covariance @ path), axis=0)
        separation += q @ path / np.sqrt(np.maximum(variance, 1e-300))
    return float(ridges[np.argmax(separation)])
