"""The last touches to a fitted draft: what a value never met gets, and true probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from fsauc_dist.core.calibration import calibrate
from fsauc_dist.core.jit import Array
from fsauc_dist.core.losses import BIN_SCORES
from fsauc_dist.tables import params
from fsauc_dist.tables.draft import Draft
from fsauc_dist.tables.ladder import Ladder, ordered_cells
from fsauc_dist.tables.stages import Stages
from fsauc_dist.terms.axis import Form
from fsauc_dist.terms.quantity import Quantity

_EVERY_ROW = 0.9999  # A share, but for rounding


@dataclass(frozen=True)
class Fitted:
    """A draft whose weights are final, and whose ladders' `earlier` count all the rows."""

    draft: Draft
    total: float  # rows, as those count them
    slope: float  # by which its scores are still to be multiplied
    scores: Array  # (2, bins): each class's weight by score, from which the intercept is set
    stages: Stages | None = None  # if the weights are the streams'
    forgotten: int = 0  # cells, for the budget


def held_out_slope(scores: Array, positive: Array, weight: Array) -> float:
    """The slope of the labels on these scores, believed as far as the rows allow."""
    if not (0 < positive.sum() < len(positive) and np.ptp(scores)):
        return 1.0
    slope, shift = calibrate(scores.astype(float), positive, weight.astype(float))
    p = expit(slope * scores + shift)
    hessian = weight * p * (1 - p) + 1e-30
    precision = hessian @ (scores - np.average(scores, weights=hessian)) ** 2
    return float(1 + (slope - 1) * precision / (precision + params.SLOPE_SPREAD**-2))


def centre(draft: Draft, total: float) -> None:
    """Let a value that training never met score as the average row does.

    It adds nothing from any cross, so its column's own table also makes up for their means. Rows
    that have a cell keep their scores.
    """
    ladders, lost = draft.ladders, dict[str, float]()
    rows = [ladder.earlier[:, 0] for ladder in ladders]
    for ladder, own in zip(ladders, rows, strict=True):
        if len(ladder.table.axes) > 1 and len(ladder.parameters):
            mean = ladder.weights @ own / total
            if own.sum() > _EVERY_ROW * total and ladder.table.kept is None:
                _shift(draft, ladder, mean * (own > 0), mean)
            else:
                for axis in ladder.table.axes:
                    lost[axis.name] = lost.get(axis.name, 0) + mean
    for ladder, own in zip(ladders, rows, strict=True):
        table, axis = ladder.table, ladder.table.axes[0]
        learnt = len(table.axes) == 1 and table.form is Form.POINT and len(ladder.parameters)
        if learnt and own.any():
            mean = ladder.weights @ own / own.sum()
            mean += lost.get(axis.name, 0) * (own.sum() > _EVERY_ROW * total)
            # Rows with a level too rare to list have already shown what an unseen one should get.
            mean *= params.UNLISTED_ROWS / (
                params.UNLISTED_ROWS + max(_EVERY_ROW * total - own.sum(), 0)
            )
            unmet = own == 0
            if ladder.sign or isinstance(axis, Quantity):  # Cells with no rows keep their place.
                unmet[ordered_cells(table)] = False
            _shift(draft, ladder, np.where(unmet, ladder.weights, mean), mean)


def _shift(draft: Draft, ladder: Ladder, by_cell: Array, mean: float) -> None:
    ladder.base = ladder.base - by_cell
    draft.intercept += float(mean)


def calibrated_intercept(fitted: Fitted) -> float:
    """With it the mean probability is the class rate."""
    draft, slope, scales = fitted.draft, fitted.slope, fitted.draft.coder.class_scales
    counts = fitted.scores / scales[:, None]
    scores = BIN_SCORES - np.log(scales[1] / scales[0])
    rare = int(counts.sum(axis=1).argmin())

    def excess(shift: float) -> float:
        return (
            counts.sum(axis=0) @ expit((2 * rare - 1) * (slope * scores + shift))
            - counts[rare].sum()
        )

    return slope * draft.intercept + brentq(excess, -1e4, 1e4)
