"""The reads before training: the encoding, then each class's moments and a bounded sample."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from fsauc_dist.core.cross_validation import FOLDS, choose_ridge
from fsauc_dist.core.jit import Array
from fsauc_dist.core.moments import Moments
from fsauc_dist.core.precondition import WHITEN_LIMIT
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.sample import Sample
from fsauc_dist.data.design import design
from fsauc_dist.data.encoding import Encoding, batch_rows
from fsauc_dist.data.features import GapsFound, Numbers
from fsauc_dist.data.labels import Labels, key_of
from fsauc_dist.data.profile import Profile, profile_partition
from fsauc_dist.data.reader import Reader
from fsauc_dist.data.selection import Selection
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError
from fsauc_dist.training import diagnostics
from fsauc_dist.training.dataset import Dataset, Feed, Table, check_usable
from fsauc_dist.training.options import Options
from fsauc_dist.training.progress import Progress
from fsauc_dist.training.tally import Tally, Wanted, tally_partition

MOMENTS_LIMIT = 2048


@dataclass(frozen=True)
class Statistics:
    """All that training needs to know of the data. Pairs are (negative, positive)."""

    encoding: Encoding
    folded: bool
    labels: Labels
    problem: Problem
    cv_ridge: float | None
    counts: Array  # (partitions, 2)
    unevenness: float  # The spread of the rare class's rate between batches, relative to the rate
    digests: Array  # (computed partitions, 2): number and digest
    samples: list[Sample]
    validation: list[Sample] | None
    left_out: dict[str, str]
    warnings: list[str]
    reads: int

    def feed(self, reader: Reader) -> Feed:
        reader = replace(reader, digests=dict(self.digests.tolist()))
        return _feed(reader, self.encoding, self.folded)


def _feed(reader: Reader, encoding: Encoding, folded: bool) -> Feed:
    feed = Feed(reader, encoding, folded)
    reader = replace(reader, features=encoding.columns, batch_rows=batch_rows(feed.width))
    return replace(feed, reader=reader)


def gather(dataset: Dataset, options: Options, engine: Engine, progress: Progress) -> Statistics:
    selection = deepcopy(dataset.selection)
    _check_width(len(selection.columns), options)
    if not (selection.categories or selection.vectors or options.knots):
        try:  # Plain numbers need no profile, unless they have gaps.
            plain = Encoding([Numbers(selection.numbers, None)], [])
            return _measure(dataset, selection, None, plain, options, engine, progress)
        except GapsFound:
            pass
    profile = _profile(dataset, options, engine, progress)
    hash_bits = None if options.hash_bits == "auto" else int(options.hash_bits)
    encoding = design(selection, profile, options.knots, hash_bits)
    check_usable(encoding.columns, selection, dataset.table.place)
    _check_width(encoding.terms, options)
    return _measure(dataset, selection, profile, encoding, options, engine, progress)


def _check_width(terms: int, options: Options) -> None:
    if options.moments_needed_by and terms > MOMENTS_LIMIT:
        raise FsaucError(
            f"{options.moments_needed_by} needs second moments of every pair of terms. This data "
            f"has at least {terms:,} terms, which take {16 * terms**2 / 1e6:,.0f} MB a task, "
            f"and the limit is {MOMENTS_LIMIT:,} terms. Leave that option out: by default, "
            "solver='fsauc' needs only each term's variance."
        )


def _calls(
    phase: str, context: Any, table: Table, engine: Engine, progress: Progress
) -> Iterator[tuple[Any, ...]]:
    shared = engine.share(context)
    progress.phase(phase, len(table.partitions), "partitions")
    for index, partition in enumerate(table.partitions):
        yield shared, index, partition
        progress.advance(1)


def _profile(dataset: Dataset, options: Options, engine: Engine, progress: Progress) -> Profile:
    def hints(total: Profile | None) -> tuple[float, frozenset[str]]:
        total = total or Profile()
        unlisted = frozenset(name for name, c in total.categories.items() if c.levels is None)
        return total.sample.threshold if options.knots else 0.0, unlisted

    selection, table = dataset.selection, dataset.table
    rows = batch_rows(len(selection.columns) + 256 * len(selection.vectors))
    context = replace(dataset.reader, batch_rows=rows), selection
    calls = _calls("profile", context, table, engine, progress)
    profile = engine.reduce(profile_partition, calls, hints)
    if not profile.rows:
        raise FsaucError(
            f"There are no rows with a label to train on in {table.place}. "
            "Check the path, the label and any filter."
        )
    return profile


def _tally(feed: Feed, table: Table, wanted: Wanted, engine: Engine, progress: Progress) -> Tally:
    calls = _calls("statistics", (feed, wanted), table, engine, progress)
    tally = engine.reduce(tally_partition, calls, lambda t: (t.thresholds() if t else {},))
    tally.receipt.check(feed.reader.label)
    return tally


def _measure(
    dataset: Dataset,
    selection: Selection,
    profile: Profile | None,
    encoding: Encoding,
    options: Options,
    engine: Engine,
    progress: Progress,
) -> Statistics:
    table, chained = dataset.table, encoding.chained()
    # Splines stay sparse, or the time for a row would grow with the square of the knots.
    narrow = encoding.terms <= WHITEN_LIMIT and not len(chained)
    folded = narrow or bool(options.moments_needed_by)
    full = folded or encoding.dense_terms <= WHITEN_LIMIT
    folds = FOLDS if options.l2 == "cv" else 1
    # Calibration alone needs a much smaller sample than refinement does.
    wanted = Wanted(full, folds, sample_share=1 if options.refine == "auto" else 0.2)
    tally = _tally(_feed(dataset.reader, encoding, folded), table, wanted, engine, progress)

    labels = Labels.choose(dataset.reader.label, tally.labels, options.positive, table.place)
    keys = [str(key_of(labels.negative)), str(key_of(labels.positive))]
    for key in keys:
        if any((key, k) not in tally.moments for k in range(folds)):
            use = "every fold of l2='cv'" if folds > 1 else "training"
            raise FsaucError(
                f"Class {tally.labels[key]!r} has too few rows or groups of non-zero weight for "
                f"{use}. Add rows of that class, or split the data less."
            )
    by_fold = [(tally.moments[keys[0], k], tally.moments[keys[1], k]) for k in range(folds)]
    negative, positive = (reduce(Moments.merge, parts) for parts in zip(*by_fold, strict=True))
    sparse_terms = 0 if folded else encoding.sparse_terms
    problem = Problem(negative, positive, encoding.measurements, sparse_terms, chained)
    diagnostics.check_range(problem, encoding)
    encoding = encoding.with_fills(np.array([1 - problem.p, problem.p]) @ problem.means)

    validation = None
    if dataset.validation:
        reader = replace(dataset.reader, holdout=1.0, group=None)
        held = _tally(_feed(reader, encoding, folded), dataset.validation, wanted, engine, progress)
        labels.is_positive(held.labels, np.empty(0, int), dataset.validation.place)
        validation = _held_out(held, keys)
    elif dataset.reader.holdout:
        validation = _held_out(tally, keys)

    counts = np.zeros((len(table.partitions), 2), np.int64)
    for index, key, rows in tally.counts:
        counts[index, keys.index(key)] = rows
    samples = [tally.samples[key, False].finish() for key in keys]
    return Statistics(
        encoding=encoding,
        folded=folded,
        labels=labels,
        problem=problem,
        cv_ridge=choose_ridge(problem, by_fold) if folds > 1 else None,
        counts=counts,
        unevenness=_unevenness(counts.sum(axis=0), tally.concentration[keys[1]], tally.batches),
        digests=np.array(list(tally.receipt.digests), np.int64).reshape(-1, 2),
        samples=samples,
        validation=validation,
        left_out=selection.left_out,
        warnings=diagnostics.suspicious_columns(encoding, problem, samples, profile, selection),
        reads=1 + (profile is not None),
    )


def _held_out(tally: Tally, keys: list[str]) -> list[Sample]:
    if any((key, True) not in tally.samples for key in keys):
        raise FsaucError("The validation rows do not have both classes. Hold out more rows.")
    return [tally.samples[key, True].finish() for key in keys]


def _unevenness(totals: Array, concentration: float, batches: int) -> float:
    """From the chi-square statistic of the batches' class counts, less what chance would give."""
    n, p = totals.sum(), totals[1] / totals.sum()
    variance = (concentration - n * p**2 - (batches - 1) * p * (1 - p)) / n
    return float(np.sqrt(max(variance, 0)) / min(p, 1 - p))
