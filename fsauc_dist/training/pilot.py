"""The bounded read before training, which fixes the classes, the encoding and the coordinates.

Nothing in it has to be exact: the first pass measures all the rows, and checks it against them.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

from fsauc_dist.core.cross_validation import choose_ridge
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.sample import Sample
from fsauc_dist.data.census import Census
from fsauc_dist.data.profile import Profile, profile_of
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.data.scan import Scan
from fsauc_dist.data.selection import Selection
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import listing
from fsauc_dist.options import Options
from fsauc_dist.terms.design import design
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.training import diagnostics, settings
from fsauc_dist.run.dataset import Dataset, check_usable
from fsauc_dist.run.progress import Progress
from fsauc_dist.training.statistics import REFERENCE_ROWS, Measures, Statistics
from fsauc_dist.training.survey import Survey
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


def take_pilot(
    dataset: Dataset, options: Options, engine: Engine, progress: Progress, everything: bool = False
) -> Pilot:
    """With `everything`, the pilot is all the rows, and costs a read for each of its scans."""
    settings.check_width(len(dataset.selection.columns), options)
    survey = Survey(dataset, options, engine, progress, everything)
    profile = survey.profile()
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


def _from_profile(survey: Survey, profile: Profile) -> Pilot:
    dataset, options = survey.dataset, survey.options
    selection, counts = deepcopy(dataset.selection), survey.census.counts.sum(axis=0)
    if dataset.update:
        encoding = dataset.update.model.encoding
    else:
        bits = partial(settings.hash_bits, options, counts.sum() / profile.rows)
        encoding = design(selection, profile, options.knots, bits)
    take = _table_pilot if options.uses_tables or dataset.update else _linear_pilot
    pilot = take(survey, profile, selection, encoding)
    if dataset.validation:
        scan = Scan(survey.engine, enumerate(dataset.validation.partitions))
        held = survey.measure(scan, pilot.measures, holdout=1.0, group=None)
        pilot = replace(pilot, validation=held.class_samples(True))
    return replace(pilot, reads=float(survey.reads))


def _linear_pilot(
    survey: Survey, profile: Profile, selection: Selection, encoding: Encoding
) -> Pilot:
    dataset, options, census = survey.dataset, survey.options, survey.census
    counts = census.counts.sum(axis=0)
    check_usable(encoding.columns, selection, dataset.training.place)
    measures = settings.choose_measures(
        options, encoding, selection, counts, survey.complete, located=False
    )
    if exact := survey.complete or options.solver == "exact" or options.l2 == "cv":
        statistics = survey.measure(
            survey.scan("statistics", everything=not survey.complete), measures
        )
        if statistics.filled:
            raise PilotMisled(
                f"The pilot found no values in {listing(statistics.filled)}", survey.reads
            )
    else:  # These rows are wanted only for rough moments, and for warnings.
        plain = (
            measures.full and encoding.terms == encoding.measurements and not dataset.reader.holdout
        )
        every = 4 if plain and survey.counts.min() > 4000 and not census.uneven else 1
        brief = replace(measures, sample_share=0.08, reference_rate=0.0)
        statistics = survey.measure(survey.scan("statistics"), brief, every)
    start = linear_start(statistics, measures)
    if not exact:
        start = replace(start, problem=start.problem.standing_for(counts))
    evidence = start.problem, start.samples, profile, selection, int(counts.sum())
    warnings = diagnostics.suspicious_columns(encoding, *evidence)
    validation = statistics.class_samples(True) if dataset.reader.holdout else None
    pilot = Pilot(census, measures, start, validation, selection.left_out, warnings, 0.0)
    return pilot.completed(statistics, dataset, measured=True) if exact else pilot


def _table_pilot(survey: Survey, profile: Profile, selection: Selection, linear: Encoding) -> Pilot:
    dataset, counts = survey.dataset, survey.census.counts.sum(axis=0)
    warnings = []
    if linear.tables and not dataset.update:
        warnings = diagnostics.of_sample(linear, profile, selection, survey.reader, counts)
    start = start_tables(survey, profile, selection, linear)
    encoding, validation = start.rungs.encoding, None
    measures = settings.choose_measures(
        survey.options, encoding, selection, counts, survey.complete, located=True
    )
    gapless = [] if dataset.update else sorted(set(selection.numbers) - profile.gaps)
    measures = replace(measures, gapless=gapless, bounds=start.bounds)
    if dataset.reader.holdout:
        validation = survey.measure(survey.scan("statistics"), measures).class_samples(True)
    return Pilot(survey.census, measures, start, validation, selection.left_out, warnings, 0.0)


def refreshed(pilot: Pilot, dataset: Dataset, options: Options, engine: Engine) -> Pilot:
    """A version 1 checkpoint's pilot, with today's partitions counted and some raw rows."""
    survey = Survey(dataset, options, engine, Progress(), everything=True)
    rate = min(REFERENCE_ROWS / survey.census.counts.sum(), 1.0)
    measures = replace(pilot.measures, folds=0, all_dense=False, reference_rate=rate)
    reference = survey.measure(survey.scan(""), measures).reference
    return replace(pilot, census=survey.census, reference=list(reference.finish().chunks))
