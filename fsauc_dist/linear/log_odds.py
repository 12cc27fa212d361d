"""From weights that rank to a model of log-odds, with a term for each level that was met."""

from dataclasses import replace

import numpy as np
from scipy import sparse as sp
from scipy.optimize import minimize
from scipy.special import expit

from fsauc_dist.core.calibration import calibrate
from fsauc_dist.core.jit import Array
from fsauc_dist.data.row_sample import RowSample, column
from fsauc_dist.linear.fitting import Fitting
from fsauc_dist.linear.pairwise import CentredScore, Labelled, Scored
from fsauc_dist.linear.pilot import with_late_terms
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Support
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.number import Number
from fsauc_dist.terms.reshape import term_places
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.vector import Vector
from fsauc_dist.training.dataset import Dataset


def as_log_odds(
    fit: Fitting, ranking: Array, unseen: Scored | None
) -> tuple[Array, float, Support]:
    """The weights of all the encoding's terms, the intercept, and the rows behind each term.

    The slope and intercept are fitted to the `unseen` rows, or else to the sample. A term's Hessian
    is Σ p(1 − p)·x² over the rows, with each class's mean of p(1 − p) in place of a row's own.
    """
    (problem, samples), encoding = fit.clipped, fit.pilot.measures.encoding
    score = CentredScore.of(ranking, problem)
    sample = Labelled.scored(Labelled.standing_for_all(samples, problem), score)
    scores, positive, weight = unseen or sample
    weight = weight * (problem.weights / np.bincount(positive, weight))[positive * 1]
    slope, shift = calibrate(scores, positive, weight)

    w, rows, hessian = np.zeros((3, encoding.terms))
    k, per_weight = encoding.measurements, problem.rows / problem.weights.sum()
    w[problem.terms] = slope * ranking
    rows[problem.terms] = problem.weights @ np.abs(problem.means) * per_weight
    rows[:k] = problem.rows
    p, offsets = expit(slope * sample.scores + shift), problem.means.copy()
    offsets[:, :k] -= problem.mean[:k]
    by_class = np.bincount(sample.positive, sample.weight * p * (1 - p)) * per_weight
    with np.errstate(over="ignore"):
        hessian[problem.terms] = (by_class @ (problem.variances + offsets**2)).clip(max=1e38)
    return w, slope * score.intercept + shift, support_of(encoding, rows, hessian)


def with_every_level(model: Model, fit: Fitting) -> Model:
    """Give a score to the levels and gaps that have no term: those met late, and those to come."""
    problem = fit.clipped[0]
    means = np.zeros(model.encoding.terms)
    means[problem.terms] = problem.mean
    mean_weight = problem.weights.sum() / problem.rows
    return _with_late_terms(
        _centred(model, means), fit.pilot.unlisted, mean_weight, fit.run.dataset
    )


def _centred(model: Model, means: Array) -> Model:
    """Make an unseen level, or a column's first missing value, score as the average row does.

    `means` are each term's over the rows. No row that has all of its terms changes its score.
    """
    encoding, w, intercept, tables = model.encoding, model.w.copy(), model.intercept, []
    spans = list(encoding.spans())
    for table, span in spans:
        axis = table.axes[0]
        # Hashed columns share their cells, so they can only be centred together.
        together = [
            other.axes[0] for other, cells in spans if axis.known is not None and cells == span
        ]
        if together and not table.shared and all(a.form is Form.POINT for a in together):
            mean = means[span] @ w[span] / means[span].sum()
            w[span] -= mean * (means[span] > 0)
            intercept += mean * len(together)
        elif axis.column in encoding.without_missing:
            table = Table((_filled(axis, means[span], w[span]),), table.shared)
        tables.append(table)
    return replace(
        model, encoding=replace(encoding, tables=tables), w=w, intercept=float(intercept)
    )


def _filled(axis: Axis, means: Array, w: Array) -> Axis:
    if isinstance(axis, Number):
        return replace(axis, fill=float(means[0]))
    if isinstance(axis, Vector):
        return replace(axis, fills=means.tolist())
    if isinstance(axis, Knots):  # Where the curve has its mean height, nearest to the mean value
        x, height = np.array(axis.knots), w - means @ w
        k = np.flatnonzero(height[:-1] * height[1:] < 0)
        crossings = x[k] + (x[k + 1] - x[k]) * height[k] / (height[k] - height[k + 1])
        fill = min(
            crossings, key=lambda at: abs(at - means @ x), default=x[np.abs(height).argmin()]
        )
        return replace(axis, fill=float(fill))
    return axis


def support_of(encoding: Encoding, rows: Array, hessian: Array) -> Support:
    rungs = [[([None] * len(table.smooth), 1.0)] for table in encoding.tables]
    return Support(rows.astype("f4"), hessian.astype("f4"), rungs)


def _with_late_terms(model: Model, rows: RowSample, mean_weight: float, dataset: Dataset) -> Model:
    """Add terms for what the pilot lacked, fitted to their own `rows` while the others stay fixed.

    Their weights v minimise Σ weight·logloss(s + xᵀv) + ½‖v‖², where s is a row's log-odds so far.
    """
    wider = with_late_terms(model.encoding, rows.chunks, dataset) if rows else model.encoding
    if wider == model.encoding:
        return model
    old, support = term_places(model.encoding, wider), model.support
    assert support is not None
    w, mass, hessian = by_term = np.zeros((3, wider.terms))
    by_term[:, old] = model.w, support.rows, support.curvature
    new, d = np.setdiff1d(np.arange(wider.terms), old), wider.dense_terms
    parts = [wider.encode(chunk.batch) for chunk in rows.chunks]
    dense = np.hstack([part.dense[new[new < d]] for part in parts])
    sparse = sp.vstack([part.sparse[:, new[new >= d] - d] for part in parts])
    x = sp.hstack([sp.csr_array(dense.T), sparse], format="csr")
    fixed = np.concatenate([part.scores(w) for part in parts]) + model.intercept
    positive = column(rows.chunks, "positive")
    weight = column(rows.chunks, "weight") / mean_weight / rows.rate

    def loss(v: Array) -> tuple[float, Array]:
        s = fixed + x @ v
        value = weight @ (np.logaddexp(0, s) - positive * s) + v @ v / 2
        return value, (weight * (expit(s) - positive)) @ x + v

    w[new] = minimize(loss, w[new], jac=True, method="L-BFGS-B").x
    p = expit(fixed + x @ w[new])
    mass[new], hessian[new] = weight @ x, (weight * p * (1 - p)) @ x.power(2)
    return replace(model, encoding=wider, w=w, support=support_of(wider, mass, hessian))
