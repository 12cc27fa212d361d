"""The bounded read before training, which fixes the classes, the encoding and the coordinates.

Nothing in it has to be exact: the first pass measures all the rows, and checks it against them.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fsauc_dist.core.cross_validation import choose_ridge
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.sample import Sample
from fsauc_dist.data.census import Census, count_labels
from fsauc_dist.data.profile import Profile, ProfileBuilder, profile_of
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.data.scan import Scan
from fsauc_dist.data.selection import Selection
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.options import Options
from fsauc_dist.terms.design import design
from fsauc_dist.terms.encoding import batch_rows
from fsauc_dist.training import diagnostics, settings
from fsauc_dist.training.dataset import Dataset, check_usable
from fsauc_dist.training.holding import richest
from fsauc_dist.training.progress import Progress
from fsauc_dist.training.statistics import REFERENCE_ROWS, Measures, Statistics, StatisticsBuilder
from fsauc_dist.training.table_pilot import start_tables
from fsauc_dist.training.table_start import TableStart


class PilotMisled(Exception):
    """The rows are so unlike the pilot's that training must start again, and why.

    `pilot` is a better one, if the first pass has measured all that it needs.
    """

    def __init__(self, reason: str, reads: float, pilot: "Pilot | None" = None) -> None:
        super().__init__(reason)
        self.reads, self.pilot = reads, pilot


@dataclass(frozen=True)
class LinearStart:
    problem: Problem
    samples: list[Sample]  # of the negatives, and of the positives
    cv_ridge: float | None = None


@dataclass(frozen=True)
class Pilot:
    """All that the stages need to know of the data."""

    census: Census
    measures: Measures
    start: LinearStart | TableStart
    validation: list[Sample] | None  # by class
    left_out: dict[str, str]
    warnings: list[str]
    reads: float  # of all the rows, so far
    # These three come from measuring every row. Until that is done, `reference` is None.
    reference: list[Chunk] | None = None  # A few thousand raw rows
    strangers: RowSample | None = None  # Rows with a level or a gap that has no term
    digests: dict[int, int] | None = None  # of computed partitions

    def reader(self, reader: Reader) -> Reader:
        return self.measures.reader(
            replace(reader, labels=self.census.labels, digests=self.digests or {})
        )

    def after(self, reads: float) -> "Pilot":
        return replace(self, reads=self.reads + reads)

    def completed(
        self, statistics: Statistics, dataset: Dataset, measured: bool = False
    ) -> "Pilot":
        """With the statistics of all the rows in place of the estimates."""
        start, measures = self.start, self.measures
        if isinstance(start, LinearStart):
            start = start if measured else linear_start(statistics, measures)
        return replace(
            self,
            census=self.census.corrected(statistics.counts, dataset.held_whole),
            start=start,
            validation=statistics.class_samples(True)
            if dataset.reader.holdout
            else self.validation,
            reference=list(statistics.reference.finish().chunks),
            strangers=statistics.strangers.finish(),
            digests=statistics.digests,
        )


def linear_start(statistics: Statistics, measures: Measures) -> LinearStart:
    problem, folds = statistics.problem(measures), measures.folds
    diagnostics.check_range(problem, measures.encoding)
    ridge = choose_ridge(problem, statistics.by_fold(folds)) if folds > 1 else None
    return LinearStart(problem, statistics.class_samples(False), ridge)


@dataclass
class _Survey:
    """The pilot's partitions, and the scans of them."""

    dataset: Dataset
    options: Options
    engine: Engine
    progress: Progress
    reads: float = 0.0

    def choose(self, everything: bool) -> None:
        dataset, holding = self.dataset, self.dataset.holding
        assert holding is not None
        partitions = dataset.partitions
        held = list(count_labels(Scan(self.engine, holding.held.items()), dataset.reader))
        found = dict(zip(holding.held, held, strict=True))
        naming = self.options.positive, dataset.training.place, dataset.reader.labels
        wanted = settings.wanted_rows(self.options, dataset.update)
        # Counting the labels of a lazy frame costs as much as computing it, so they are estimated.
        lazy = any(getattr(partition, "computed", False) for partition in partitions)
        census = (
            Census.estimated(found, len(partitions), *naming) if lazy and not everything else None
        )
        if (
            census is None
            or census.counts[list(found)].sum(axis=0).min() < min(wanted, 1000)
            or census.uneven
        ):
            others = [pair for pair in enumerate(partitions) if pair[0] not in holding.whole]
            counted = dict(
                zip(
                    dict(others),
                    count_labels(Scan(self.engine, others), dataset.reader, not lazy),
                    strict=True,
                )
            )
            census = Census.of([(found | counted)[k] for k in range(len(partitions))], *naming)
            self.reads += lazy
        self.census, self.reader = census, replace(dataset.reader, labels=census.labels)
        in_hand = {k: census.by_class(counts) for k, counts in found.items()}
        extra = richest(census.counts, in_hand, wanted) if census.exact else []
        extra = (
            [k for k in range(len(partitions)) if k not in holding.whole] if everything else extra
        )
        self.parts = dict(sorted((holding.held | {k: partitions[k] for k in extra}).items()))
        self.in_pilot = np.sum(
            list((in_hand | {k: census.counts[k] for k in extra}).values()), axis=0
        )
        self.complete = len(holding.whole) + len(extra) == len(partitions)
        self._extra = census.counts[extra].sum() / max(census.counts.sum(), 1)
        self.reads += np.sum(list(in_hand.values())) / max(census.counts.sum(), 1)
        if extra and not everything:
            self.progress.note(
                f"One class is rare, so the pilot also reads {len(extra):,} more partitions."
            )

    def scan(self, phase: str) -> Scan:
        self.progress.phase(phase, len(self.parts), "partitions")
        self.reads += self._extra
        return Scan(self.engine, self.parts.items(), self.progress.advance)

    def profile(self, selection: Selection) -> Profile:
        options, limits = (
            self.options,
            settings.sample_limits(self.options, self.dataset.update, self.in_pilot),
        )
        samples = [
            RowSample(n, min(1.05 * n / max(rows, 1), 1.0))
            for n, rows in zip(limits, self.in_pilot, strict=False)
        ]

        def hints(total: Profile | None) -> tuple[float, frozenset[str]]:
            total = total or Profile()
            return total.sample.threshold if options.knots else 0.0, total.unlisted

        reader = replace(
            self.reader,
            batch_rows=batch_rows(len(selection.columns) + 256 * len(selection.vectors)),
        )
        start = partial(
            ProfileBuilder,
            reader,
            selection,
            settings.max_levels(options, self.dataset.update),
            samples,
        )
        profile = self.scan("profile").total(reader, start, hints)
        if not self.in_pilot.all():
            raise FsaucError(
                "A class has too few rows or groups for training. Split the data less."
            )
        return profile

    def measure(self, scan: Scan, measures: Measures, **changes: Any) -> Statistics:
        reader = measures.reader(replace(self.reader, **changes))
        start = partial(StatisticsBuilder, reader, measures)
        return scan.total(reader, start, lambda total: (total.thresholds() if total else {},))


def take_pilot(
    dataset: Dataset, options: Options, engine: Engine, progress: Progress, everything: bool = False
) -> Pilot:
    """With `everything`, the pilot is all the rows, and costs a read for each of its scans."""
    settings.check_width(len(dataset.selection.columns), options)
    survey = _Survey(dataset, options, engine, progress)
    survey.choose(everything)
    profile = survey.profile(dataset.selection)
    pilot = _from_profile(survey, profile)
    if pilot.strangers and (options.solver == "exact" or options.l2 == "cv"):
        # The exact solution and the folds have no stages in which to learn what the pilot missed.
        if pilot.strangers.rate < 1:
            raise PilotMisled("Many rows have levels or gaps that the pilot lacked", pilot.reads)
        progress.note("The pilot lacked some levels or gaps, so the data is read again.")
        missed = profile_of(
            pilot.strangers.chunks,
            survey.reader,
            dataset.selection,
            settings.max_levels(options, None),
        )
        pilot = _from_profile(survey, profile.merge(missed))
    return pilot


def _from_profile(survey: _Survey, profile: Profile) -> Pilot:
    dataset, options, census = survey.dataset, survey.options, survey.census
    selection, counts, update = (
        deepcopy(dataset.selection),
        census.counts.sum(axis=0),
        dataset.update,
    )
    bits = partial(settings.hash_bits, options, counts.sum() / profile.rows)
    encoding = (
        design(selection, profile, options.knots, bits) if not update else update.model.encoding
    )
    start: LinearStart | TableStart
    statistics, measured = Statistics(), False
    if options.uses_tables or update:
        warnings = (
            []
            if update or not encoding.tables
            else diagnostics.of_sample(encoding, profile, selection, survey.reader, counts)
        )
        scan = Scan(survey.engine, list(dataset.holding.held.items()) if dataset.holding else [])
        start = start_tables(
            encoding,
            profile,
            selection,
            counts,
            options,
            update,
            survey.reader,
            scan,
            survey.progress,
        )
        check_usable(start.rungs.encoding.columns, selection, dataset.training.place)
        measures = settings.choose_measures(
            options, start.rungs.encoding, selection, counts, survey.complete, located=True
        )
        if survey.reader.holdout:
            statistics = survey.measure(survey.scan("statistics"), measures)
    else:
        check_usable(encoding.columns, selection, dataset.training.place)
        measures = settings.choose_measures(
            options, encoding, selection, counts, survey.complete, located=False
        )
        scan, measured = survey.scan("statistics"), survey.complete
        if not measured and (options.solver == "exact" or options.l2 == "cv"):
            scan, measured = replace(scan, partitions=list(enumerate(dataset.partitions))), True
            survey.progress.phase("statistics", len(dataset.partitions), "partitions")
            survey.reads += dataset.unheld_share(census.counts)
        # Unless these are all the rows, they are wanted only for their moments and for warnings.
        brief = replace(measures, sample_share=0.08, reference_rate=0.0)
        statistics = survey.measure(scan, measures if measured else brief)
        if statistics.filled:
            raise PilotMisled(
                f"The pilot found no values in {listing(statistics.filled)}", survey.reads
            )
        start = linear_start(statistics, measures)
        if not measured:
            start = replace(start, problem=start.problem.standing_for(counts))
        warnings = diagnostics.suspicious_columns(
            encoding, start.problem, start.samples, profile, selection, int(counts.sum())
        )

    validation = statistics.class_samples(True) if survey.reader.holdout else None
    if dataset.validation:
        scan = Scan(survey.engine, enumerate(dataset.validation.partitions))
        validation = survey.measure(scan, measures, holdout=1.0, group=None).class_samples(True)
    pilot = Pilot(
        census, measures, start, validation, selection.left_out, warnings, float(survey.reads)
    )
    return pilot.completed(statistics, dataset, measured) if measured else pilot


def refreshed(pilot: Pilot, dataset: Dataset, options: Options, engine: Engine) -> Pilot:
    """A version 1 checkpoint's pilot, with today's partitions counted and some raw rows."""
    survey = _Survey(dataset, options, engine, Progress())
    survey.choose(everything=True)
    rate = min(REFERENCE_ROWS / survey.census.counts.sum(), 1.0)
    measures = replace(pilot.measures, folds=0, all_dense=False, reference_rate=rate)
    reference = survey.measure(survey.scan(""), measures).reference
    return replace(pilot, census=survey.census, reference=list(reference.finish().chunks))
