"""Each rung's ridge, from its weights' spread and from the noise between the folds.

By MacKay's rule the ridge is φ · (how many parameters the rows determine) / Σ θ². For independent
rows φ is 1. Here it is measured: how far the folds' G differ, over what their H would explain.
Rows that are repeated, or of one customer or one day, share a fold, and so raise it.
"""

import numpy as np

from fsauc_dist.core.gains import FOLDS
from fsauc_dist.core.jit import Array
from fsauc_dist.tables.ladder import LOOSE_RIDGE, Ladder, joined, joined_basis
from fsauc_dist.tables.metric import Metric

LEAST_RIDGE, MOST_RIDGE = 0.1, 1e7
TURNS = 3
FUDGE = 0.8
HATS = 2 / 3
OUTSTANDING = 30.0  # A parameter's χ²
ALL = False
PRIOR = 0.5
DOF = 3.0
SIGMAS = 1.0
DRIFT = 1.0


def fold_noise(g: Array, h: Array) -> tuple[Array, Array, Array]:
    """By cell: the squared differences between the folds' G, and those of independent rows.

    Also the chance that two of its rows are in different folds. If they never are, it shows nothing
    that would hold for other rows.
    """
    bend = h.sum(axis=1)
    shares = h / (bend[:, None] + 1e-30)
    crossing = (1 - np.sum(shares**2, axis=1)) * (bend > 0)
    return np.sum((g - shares * g.sum(axis=1)[:, None]) ** 2, axis=1), bend * crossing, crossing


def tune_ridges(every: list[Ladder], ladders: list[Ladder], by_fold: Array) -> None:
    """`by_fold` has G and H for the cells of these ladders, at their fitted weights."""
    if not ladders:
        return
    if ALL:
        extra = sum(one.table.size for one in every[len(ladders) :])
        by_fold, known, ladders = (
            np.vstack([by_fold, np.zeros((extra, 10), "f4")]),
            len(by_fold),
            every,
        )
    basis, theta = joined_basis(ladders), joined(ladders, "parameters")
    sizes = np.concatenate([[1], *(np.diff(one.ends, prepend=0) for one in ladders)])
    rung, ridges = np.repeat(np.arange(len(sizes)), sizes), joined(ladders, "ridges", 1.0)
    penalties = joined(ladders, "penalties")
    metric = Metric(ladders, basis, joined(ladders, "curvature") + joined(ladders, "memory"))

    def by_rung(values: Array) -> Array:
        return np.bincount(rung, values, len(sizes))

    g, h = basis[1:].T @ by_fold[:, :FOLDS], basis[1:].power(2).T @ by_fold[:, FOLDS:]
    apart, expected, crossing = fold_noise(g, h)
    per_bend = 1 / (metric.bends + penalties + 1e-3)
    # A row between knots is counted in H whole, but its shares' squares add up to less.
    least = np.concatenate(
        [
            [1],
            *(
                np.full(len(x.ends), HATS ** (len(x.table.smooth) * (x.basis is None)))
                for x in ladders
            ),
        ]
    )
    noise = (by_rung(apart * per_bend) + DOF * least) / (by_rung(expected * per_bend) + DOF)
    noise = np.maximum(noise, least)
    if ALL and extra:
        crossing[-extra:] = 1

    chi_square = theta**2 / per_bend**2 / ((metric.bends + 1) * noise[rung])
    loose = (chi_square > OUTSTANDING) & (sizes[rung] > 20)
    loose &= by_rung(loose)[rung] < sizes[rung] / 20  # So many would be the rule.
    cross = np.concatenate([[0], *(np.full(len(x.ends), len(x.table.axes) > 1) for x in ladders)])
    memory = basis.power(2).T @ joined(ladders, "memory")
    counted, inverse = crossing * ~loose, metric.inverse(penalties)
    for _ in range(TURNS):
        own = counted * (penalties / (penalties + memory) - penalties * inverse.diagonal).clip(0)
        determined = FUDGE * noise * by_rung(own)
        determined *= 1 + SIGMAS * cross * np.sqrt(2 * by_rung(own**2)) / (by_rung(own) + 1e-9)
        squares = by_rung(counted * theta**2)
        ridges = ((determined + PRIOR) / (squares + PRIOR / ridges / DRIFT)).clip(
            LEAST_RIDGE, MOST_RIDGE
        )
        before, penalties = (
            penalties,
            np.where(loose, ridges[rung].clip(max=LOOSE_RIDGE), ridges[rung]),
        )
        inverse = metric.inverse(penalties)
        theta = theta - inverse((penalties - before) * theta)
    theta, loose, ridges = theta[1:].astype(np.float32), loose[1:], ridges[1:]
    for one in ladders:
        rungs, count = len(one.ridges), len(one.parameters)
        one.ridges, one.parameters, one.loose = ridges[:rungs], theta[:count], loose[:count]
        ridges, theta, loose = ridges[rungs:], theta[count:], loose[count:]
