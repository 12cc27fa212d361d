"""From weights that rank to a model of log-odds."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from fsauc_dist.core.calibration import calibrate
from fsauc_dist.core.jit import Array
from fsauc_dist.linear import settings
from fsauc_dist.linear.fitting import Fitting, State
from fsauc_dist.linear.labelled import CentredScore, Labelled
from fsauc_dist.linear.late_terms import support_of
from fsauc_dist.linear.pilot import PilotMisled, take_pilot
from fsauc_dist.linear.ranking import rank
from fsauc_dist.linear.refinement import Refined
from fsauc_dist.linear.solver import UNSEEN_SCORES
from fsauc_dist.linear.statistics import TooFewRows
from fsauc_dist.model.record import Support
from fsauc_dist.training.run import Run

Scored = tuple[Array, Array, Array]  # scores, classes and weights


def calibrated(fit: Fitting, refined: Refined) -> tuple[Array, float, Support]:
    """The weights of all the encoding's terms, the intercept, and the rows behind each term."""
    (problem, samples), encoding = fit.tamed, fit.pilot.measures.encoding
    score = CentredScore.of(refined.w, problem)
    in_sample = Labelled.scored(Labelled.standing_for_all(samples, problem), score)
    scores, positive, weight = _unseen_scores(fit, refined) or in_sample
    weight = weight * (problem.weights / np.bincount(positive, weight))[positive * 1]
    slope, shift = calibrate(scores, positive, weight)

    w, rows, curvature = np.zeros((3, encoding.terms))
    k, per_weight = encoding.measurements, problem.rows / problem.weights.sum()
    w[problem.terms] = slope * refined.w
    rows[problem.terms] = problem.weights @ np.abs(problem.means) * per_weight
    rows[:k] = problem.rows
    p, offsets = expit(slope * in_sample[0] + shift), problem.means.copy()
    offsets[:, :k] -= problem.mean[:k]
    by_class = np.bincount(in_sample[1], in_sample[2] * p * (1 - p)) * per_weight
    with np.errstate(over="ignore"):
        curvature[problem.terms] = (by_class @ (problem.variances + offsets**2)).clip(max=1e38)
    return w, slope * score.intercept + shift, support_of(encoding, rows, curvature)


def _unseen_scores(fit: Fitting, refined: Refined) -> Scored | None:
    """Of rows that the weights had not seen, if that could matter."""
    problem, met = fit.pilot.problem, fit.state.unseen
    if not settings.may_overfit(problem):
        return None
    if fit.pilot.validation:
        return Labelled.scored(fit.validation(), CentredScore.of(refined.w, problem))
    if met is not None and not refined.moved and met.sum(axis=1).min() >= 100:
        positive, bins = np.nonzero(met)
        scores, weight = UNSEEN_SCORES[bins], met[positive, bins]
        mean = (problem.p - 0.5) * problem.q @ refined.w  # of the finished model's centred scores
        return scores + mean - np.average(scores, weights=weight), positive > 0, weight
    fit.run.progress.note(
        "There are many terms for the rows, so a fit without some will calibrate."
    )
    parts = (_rehearsed(fit, refined, k + 1) for k in range(settings.rehearsals(problem)))
    return tuple(map(np.concatenate, zip(*filter(None, parts), strict=True))) or None  # type: ignore[return-value]


def _rehearsed(fit: Fitting, refined: Refined, number: int) -> Scored | None:
    """The whole fit again without a fifth of the rows, and its scores of those."""
    dataset, options = fit.run.dataset, fit.run.options
    reader = replace(dataset.reader, holdout=0.2, seed=(options.seed + number) % 2**60)
    options = replace(options, passes=fit.settings.passes, streams=1)
    reader = replace(reader, digests=fit.pilot.digests)
    run = Run(replace(dataset, reader=reader), options, fit.run.engine)
    try:
        rehearsal = Fitting(run, fit.holding, take_pilot(run, fit.holding), State())
        w = rank(rehearsal, refined.ridge_factor).w
    except (TooFewRows, PilotMisled):
        return None
    fit.add_reads(rehearsal.pilot.reads - 1 + fit.holding.unheld_share(fit.pilot.census.counts))
    return Labelled.scored(rehearsal.validation(), CentredScore.of(w, rehearsal.pilot.problem))
