"""Each rung's ridge, from its weights' spread and from the noise between the folds.

By MacKay's rule the ridge is φ · (how many parameters the rows determine) / Σ θ². For independent
rows φ is 1. Here it is measured: how far the folds' G differ, over what their H would explain.
Rows that are repeated, or of one customer, share a fold, and so raise it.
"""

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.tables import params
from fsauc_dist.tables.gains import FOLDS
from fsauc_dist.tables.ladder import LOOSE_RIDGE, Ladder, joined, joined_basis
from fsauc_dist.tables.metric import BlockPreconditioner


def fold_noise(g: Array, h: Array) -> tuple[Array, Array, Array]:
    """By cell: the squared differences between the folds' G, and those of independent rows.

    Also the chance that two of its rows are in different folds. If they never are, it shows nothing
    that would hold for other rows.
    """
    hessian = h.sum(axis=1)
    shares = h / (hessian[:, None] + 1e-30)
    crossing = (1 - np.sum(shares**2, axis=1)) * (hessian > 0)
    return np.sum((g - shares * g.sum(axis=1)[:, None]) ** 2, axis=1), hessian * crossing, crossing


def beyond_fold_rates(by_fold: Array) -> Array:
    """One table's sums, as if each fold had an intercept. Periods differ in their base rates."""
    g, h = by_fold[:, :FOLDS], by_fold[:, FOLDS:]
    return np.hstack([g - h * g.sum(axis=0) / (h.sum(axis=0) + 1e-30), h])


def usual_dispersion(by_fold: Array) -> float:
    """φ over these cells together."""
    apart, expected, _ = fold_noise(by_fold[:, :FOLDS], by_fold[:, FOLDS:])
    per_hessian = 1 / (by_fold[:, FOLDS:].sum(axis=1) + 3)
    return max(float((apart @ per_hessian + 10) / (expected @ per_hessian + 10)), 1.0)


def _depths(ladder: Ladder) -> Array:
    """By rung: 0 for a straight line, 1 and up for the rungs after it, and else below 0."""
    return np.arange(len(ladder.ends)) - (len(ladder.ends) if ladder.line is None else ladder.line)


def _pooled(determined: Array, squares: Array, ridges: Array, depths: Array) -> Array:
    """MacKay's rule by rung. Curves lean on the ridge that their rungs of one depth would share.

    So many weak, straight columns are shrunk together, as a linear model's would be. A rung that
    bends is only ever made stiffer by this.
    """
    inertia, prior = np.full(len(ridges), params.INERTIA), ridges.copy()
    for depth in range(depths.max() + 1):
        alike = depths == depth
        shared = determined[alike].sum() + 1e-9
        shared /= squares[alike].sum() + 1e-9 / ridges[alike].mean()
        leaning = alike & ((ridges < shared) | (depth == 0))
        inertia[leaning] += params.POOLED * (alike.sum() - 1)
        prior[leaning] = shared
    return (determined + inertia) / (squares + inertia / prior)


def tune_ridges(ladders: list[Ladder], by_fold: Array, usual: float) -> None:
    """`by_fold` has G and H for these ladders' cells, at their fitted weights. `usual` is a φ."""
    basis, theta = joined_basis(ladders), joined(ladders, "parameters")
    penalties, ridges = joined(ladders, "penalties"), joined(ladders, "ridges", 1.0)
    metric = BlockPreconditioner(ladders, basis, joined(ladders, "curvature"))
    owner = np.repeat(np.arange(len(ladders) + 1), [1, *(len(one.ends) for one in ladders)])
    sizes = np.concatenate([[1], *(one.sizes for one in ladders)])
    rung, squares = np.repeat(np.arange(len(sizes)), sizes), basis[1:].power(2).T

    def by_rung(values: Array) -> Array:
        return np.bincount(rung, values, len(sizes))

    apart, expected, crossing = fold_noise(
        basis[1:].T @ by_fold[:, :FOLDS], squares @ by_fold[:, FOLDS:]
    )
    per_hessian = 1 / (metric.hessians + penalties + 1e-3)
    noise = (by_rung(apart * per_hessian) + params.USUAL_CELLS * usual) / (
        by_rung(expected * per_hessian) + params.USUAL_CELLS
    )
    # A fit to dependent rows hides some of their noise, so what shows of it counts for more.
    noise = 1 + 2.5 * (noise - 1).clip(0)

    loose = (theta / per_hessian) ** 2 > params.OUTSTANDING * (metric.hessians + 1) * noise[rung]
    finest = np.diff(owner, append=-1) != 0
    exceptional = by_rung(loose) < sizes / 20  # More would be the rule.
    loose &= (finest & (sizes > 20) & exceptional)[rung]
    loose |= joined(ladders, "loose") > 0
    # A table's other rungs have been standing in for such a cell, so they wait for the next fit.
    waiting = np.bincount(owner, by_rung(loose > joined(ladders, "loose")))[owner] > 0
    counted, inverse = crossing * ~loose, metric.inverse(penalties)
    depths = np.concatenate([[-1], *map(_depths, ladders)])
    for _ in range(params.MACKAY_TURNS):
        own = counted * penalties * (1 / (penalties + 1e-9) - inverse.diagonal).clip(0)
        determined = noise * by_rung(own)
        found = _pooled(determined, by_rung(counted * theta**2), ridges, depths)
        found = found.clip(usual * params.LEAST_RIDGE, params.MOST_RIDGE)
        ridges, before = np.where(waiting, ridges, found), penalties
        penalties = np.where(loose, ridges[rung].clip(max=LOOSE_RIDGE), ridges[rung])
        inverse = metric.inverse(penalties)
        theta = theta - inverse((penalties - before) * theta) * ~waiting[rung]
    theta, loose, ridges = theta[1:].astype(np.float32), loose[1:], ridges[1:]
    for one in ladders:
        rungs, count = len(one.ridges), len(one.parameters)
        one.ridges, one.parameters, one.loose = ridges[:rungs], theta[:count], loose[:count]
        ridges, theta, loose = ridges[rungs:], theta[count:], loose[count:]
