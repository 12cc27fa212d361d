"""Refinement of the solver's model, on the sample or on all of the data."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from fsauc_dist.core.calibration import calibrate
from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.reader import Chunk, Scan
from fsauc_dist.linear import settings
from fsauc_dist.linear.descent import Preconditioner, minimised, rough_covariance
from fsauc_dist.linear.fitting import Fitting
from fsauc_dist.linear.pairwise import CentredScore, Labelled, pair_loss
from fsauc_dist.linear.problem import compact
from fsauc_dist.linear.statistics import Measures

_CHECK_SHARE = 0.25


@dataclass(frozen=True)
class Refined:
    w: Array
    note: str  # Which model was kept, and why
    moved: bool = False  # from the solver's own
    ridge_factor: int | None = None


class Refinement:
    def __init__(self, fit: Fitting, ridge_factor: int | None) -> None:
        self.fit, self.options, (self.problem, self.samples) = fit, fit.run.options, fit.clipped
        self.ridge_factor = ridge_factor  # of the default ridge, once it has been chosen

    @cached_property
    def sample(self) -> list[Labelled]:
        return Labelled.standing_for_all(self.samples, self.problem)

    @cached_property
    def few(self) -> list[Labelled]:
        """Enough of the sample to set up a search."""
        most = int(np.clip(4 * len(self.problem.unit), 2000, 5000))
        return [p.take(np.arange(0, len(p.rows), len(p.rows) // most + 1)) for p in self.sample]

    @cached_property
    def covariance(self) -> Array:
        return rough_covariance(self.problem, Rows.concatenate([p.rows for p in self.few]))


def refined(fit: Fitting, w: Array, ridge_factor: int | None) -> Refined:
    """Improve the solver's w. A `ridge_factor` from an earlier fit spares the search for one."""
    job = Refinement(fit, ridge_factor)
    return replace(_refined(job, w), ridge_factor=job.ridge_factor)


def _refined(job: Refinement, w: Array) -> Refined:
    options, samples = job.options, job.samples
    if options.refine == 0:
        return Refined(w, "the solver's own: refinement is off")
    if options.refine != "auto":
        return _refine_on_all(job, w, int(options.refine))
    if options.radius != "auto":
        return Refined(w, "the solver's own: refinement would break the radius")
    cut = [sample for sample in samples if sample.threshold < 1]
    if not cut:
        better = _refine_on(job, job.sample, w, _ridge(job, w))
        return Refined(better, "refined on all rows, which fit in memory", True)
    share = job.fit.run.dataset.share  # A trial does as the fit of all the rows will.
    if any(20 * len(w) > len(sample) and sample.threshold * share < 0.25 for sample in cut):
        return Refined(w, f"the solver's own: the sample is too small to refine {len(w):,} terms")

    kept, held = _split(job)
    if not held:
        return Refined(w, "the solver's own: a class has too few rows to check a refinement")
    before = _score(job, held, w)
    after, ridge, better = _best_refinement(job, kept, held, w)
    metric = "partial AUC" if options.max_fpr else "AUC"
    figures = f"{metric} {after:.4f} against {before:.4f} on held-out rows"
    if after <= before:
        return Refined(w, f"the solver's own: refining on a sample did not win ({figures})")
    if len(cut) == 1:  # The sample has all of one class, whose rows are too few to spare.
        better = _refine_on(job, job.sample, w, ridge)
    return Refined(better, f"refined on a sample, which won ({figures})", True)


def _split(job: Refinement) -> tuple[list[Labelled], list[Labelled]]:
    """The sample's rows to refine on and to check on, or nothing if a class is too small."""
    draw = job.fit.run.dataset.reader.draw
    checking = [draw(s.split_key, "check") < _CHECK_SHARE for s in job.samples]
    if not all(mask.any() and not mask.all() for mask in checking):
        return [], []
    pairs = list(zip(job.sample, checking, strict=True))
    kept = [part.take(np.flatnonzero(~mask)) for part, mask in pairs]
    return kept, [part.take(np.flatnonzero(mask)) for part, mask in pairs]


def _ridges(job: Refinement) -> list[float | None]:
    """The ridges to try in refinement, where None is the default rule.

    Cross-validation judges the square loss, for which heavy tails call for a ridge so large that
    it would undo the refinement. So its choice must beat the default on held-out rows.
    """
    if job.options.l2 == "cv":
        return [job.fit.ridge, None]
    return [None if job.options.l2 == "auto" else job.fit.ridge]


def _ridge(job: Refinement, w: Array) -> float | None:
    """The ridge for refinement, or None for the default rule."""
    first, *others = _ridges(job)
    if first is None:
        job.ridge_factor = job.ridge_factor or _ridge_factor(job)
        return job.ridge_factor * job.problem.default_ridge if job.ridge_factor > 1 else None
    kept, held = _split(job) if others else ([], [])
    return _best_refinement(job, kept, held, w)[1] if held else first


def _ridge_factor(job: Refinement) -> int:
    """The power of 4 by which to multiply the default ridge, judged on a held quarter of the
    sample.

    With many levels of weak effect, the default lets refinement learn the rows by heart. These fits
    start from zero, since the solver's weights have seen the held rows.
    """
    problem = job.problem
    kept, held = _split(job) if settings.may_overfit(problem, splines=False) else ([], [])
    if not held:
        return 1
    zero, scores = np.zeros(len(problem.unit)), list[float]()
    while len(scores) < 2 or (scores[-1] > scores[-2] and len(scores) < 6):
        ridge = problem.default_ridge * 4 ** len(scores) / (1 - _CHECK_SHARE)
        scores.append(_score(job, held, _refine_on(job, kept, zero, ridge)))
    chance = 0.1 / np.sqrt(min(len(part.rows) for part in held))
    return 4 ** int(np.argmax(scores)) if max(scores) > scores[0] + chance else 1


def _best_refinement(
    job: Refinement, kept: list[Labelled], held: list[Labelled], w: Array
) -> tuple[float, float | None, Array]:
    """The held-out score, the ridge and the model of the best refinement on the kept rows."""
    tried = [(ridge, _refine_on(job, kept, w, ridge)) for ridge in _ridges(job)]
    return max(((_score(job, held, v), ridge, v) for ridge, v in tried), key=lambda t: t[0])


def _score(job: Refinement, held: list[Labelled], w: Array) -> float:
    """The partial AUC of w on the held rows, which is the AUC unless `max_fpr` is given."""
    return Labelled.roc(held, w, job.problem, job.options.max_fpr).partial_auc


def _start(job: Refinement, w: Array, ridge: float) -> tuple[Array, Preconditioner]:
    """w scaled to log-odds, and the coordinates in which to search from there."""
    problem = job.problem
    slope, _ = calibrate(*Labelled.scored(job.few, CentredScore.of(w, problem)))
    return slope * w, Preconditioner.build(problem, ridge, job.covariance)


def _refine_on(job: Refinement, parts: list[Labelled], w: Array, ridge: float | None) -> Array:
    """Minimise the pairwise losses on rows in the driver's memory. None is the default ridge."""
    problem = job.problem

    def objective(loss: str, w: Array) -> tuple[float, Array]:
        score = CentredScore.of(w, problem)
        scored = [(part, score(part.rows)) for part in parts]
        histograms = np.sum([part.histograms(scores) for part, scores in scored], axis=0)
        pairs = pair_loss(histograms, loss, job.options.max_fpr)
        job.fit.run.progress.advance(1)
        gradients = [part.gradient(scores, pairs.slopes, score.centre) for part, scores in scored]
        return pairs.value, np.sum(gradients, axis=0)

    if ridge is None:  # The default rule, for the rows that are in hand
        ridge = problem.ridge_for(min(p.weight.sum() ** 2 / (p.weight @ p.weight) for p in parts))
    evaluations = 30 if sum(len(part.rows) for part in parts) < 50_000 else 20
    job.fit.run.progress.phase("refining", evaluations, "evaluations")
    start, preconditioner = _start(job, w, ridge)
    return minimised(
        objective, start, problem, preconditioner, ridge, evaluations, job.options.partial
    )


@dataclass(frozen=True)
class _Sum:
    value: Array

    def merge(self, other: "_Sum") -> "_Sum":
        return _Sum(self.value + other.value)


@dataclass
class _SumBuilder:
    """Of the scores' histograms or, given the slopes that follow from them, of the gradient."""

    measures: Measures
    slots: Array
    score: CentredScore
    slopes: Array | None
    total: Any = 0.0

    def add(self, chunk: Chunk) -> None:
        if len(chunk := chunk.training):
            rows = self.measures.rows(chunk.batch)
            rows = compact(rows, self.slots, len(self.score.w) - len(rows.dense))
            part, scores = Labelled(rows, chunk.positive, chunk.weight), self.score(rows)
            if self.slopes is None:
                self.total += part.histograms(scores)
            else:
                self.total += part.gradient(scores, self.slopes, self.score.centre)

    def finish(self) -> _Sum:
        return _Sum(self.total)


def _refine_on_all(job: Refinement, w: Array, evaluations: int) -> Refined:
    """An evaluation reads the data twice: for the scores' histograms, then for the gradient."""
    problem, state, numbers = job.problem, job.fit.state, count()
    scan = Scan(job.fit.run.engine, list(enumerate(job.fit.holding.partitions)))

    def total(score: CentredScore, slopes: Array | None = None) -> Array:
        start = partial(_SumBuilder, job.fit.pilot.measures, problem.slots, score, slopes)
        return scan.total(job.fit.pilot.reader(job.fit.run.dataset.reader), start).value

    def objective(loss: str, w: Array) -> tuple[float, Array]:
        number = next(numbers)
        if number == len(state.evaluations):
            score = CentredScore.of(w, problem)
            pairs = pair_loss(total(score), loss, job.options.max_fpr)
            state.evaluations.append((pairs.value, total(score, pairs.slopes)))
            job.fit.save(last=number + 1 == evaluations)
        job.fit.run.progress.advance(1)
        return state.evaluations[number]

    ridge = _ridge(job, w)
    ridge = problem.default_ridge if ridge is None else ridge
    job.fit.run.progress.phase("refining", evaluations, "evaluations")
    start, preconditioner = _start(job, w, ridge)
    better = minimised(
        objective, start, problem, preconditioner, ridge, evaluations, job.options.partial
    )
    used = len(state.evaluations)
    job.fit.add_reads(2 * used * job.fit.holding.unheld_share(job.fit.pilot.census.counts))
    return Refined(better, f"refined on all rows, in {used} evaluations", True)
