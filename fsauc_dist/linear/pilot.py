"""The bounded read before training, which fixes the classes, the encoding and the coordinates.

Nothing in it has to be exact: the first pass measures all the rows, and checks it against them.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fsauc_dist.data.census import Census
from fsauc_dist.data.privacy import are_counts, storable_levels
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.data.scan import Scan
from fsauc_dist.errors import listing
from fsauc_dist.linear import settings
from fsauc_dist.linear.cross_validation import choose_ridge
from fsauc_dist.linear.holding import Holding
from fsauc_dist.linear.late_terms import with_late_terms
from fsauc_dist.linear.outliers import check_range
from fsauc_dist.linear.problem import Problem
from fsauc_dist.linear.sample import Sample
from fsauc_dist.linear.statistics import UNLISTED_ROWS, Measures, Statistics
from fsauc_dist.linear.survey import Survey
from fsauc_dist.terms.design import design
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.training.archive import stored_as
from fsauc_dist.training.checks import inspect_columns
from fsauc_dist.training.dataset import check_usable
from fsauc_dist.training.run import Run

MANY_UNLISTED = "Many rows have levels or gaps that the pilot lacked"


class PilotMisled(Exception):
    """The rows are so unlike the pilot's that training must start again, and why.

    `pilot` is a better one, if the first pass has measured all that it needs.
    """

    def __init__(self, reason: str, reads: float, pilot: "Pilot | None" = None) -> None:
        super().__init__(reason)
        self.reads, self.pilot = reads, pilot


@stored_as("Pilot")
@dataclass(frozen=True)
class Pilot:
    """All that the stages need to know of the data."""

    census: Census
    measures: Measures
    problem: Problem
    samples: list[Sample]  # of the negatives, and of the positives
    cv_ridge: float | None
    validation: list[Chunk]
    reference: list[Chunk]
    unlisted: RowSample
    digests: dict[int, int]  # of computed partitions
    fingerprint: int
    left_out: dict[str, str]
    warnings: list[str]
    reads: float  # of all the rows, so far
    measured: bool  # Whether the statistics are of every row, and not estimates
    held_rows: int = 0  # The rows held out, which format 3 did not count

    @classmethod
    def of(cls, found: Statistics, measures: Measures, survey: Survey, measured: bool) -> "Pilot":
        census, dataset = survey.census, survey.run.dataset
        pilot = cls(
            census=census.corrected(found.counts, survey.holding.whole) if measured else census,
            measures=measures,
            **_measured(found, measures),
            validation=found.validation() if dataset.reader.holdout else [],
            left_out=dataset.selection.left_out,
            warnings=[],
            reads=0.0,
            measured=measured,
        )
        if dataset.validation:
            scan = Scan(survey.run.engine, enumerate(dataset.validation.partitions))
            whole = replace(measures, held_out=[replace(s, rate=1.0) for s in measures.held_out])
            held = survey.measure(scan, whole, reader=dataset.validation_reader)
            pilot = replace(pilot, validation=held.validation())
        if not measured:
            pilot = replace(pilot, problem=pilot.problem.standing_for(census.counts.sum(axis=0)))
        return replace(pilot, reads=float(survey.reads))

    def reader(self, reader: Reader) -> Reader:
        digests = self.digests if self.measured else {}
        return self.measures.reader(replace(reader, labels=self.census.labels, digests=digests))

    def after(self, reads: float) -> "Pilot":
        return replace(self, reads=self.reads + reads)

    def completed(self, found: Statistics, holding: Holding) -> "Pilot":
        """With the statistics of all the rows in place of the estimates."""
        return replace(
            self,
            census=self.census.corrected(found.counts, holding.whole),
            **_measured(found, self.measures),
            validation=found.validation() if any(found.held_out) else self.validation,
            measured=True,
        )


def _measured(found: Statistics, measures: Measures) -> dict[str, Any]:
    problem, folds = found.problem(measures), measures.folds
    check_range(problem, measures.encoding)
    return {
        "problem": problem,
        "samples": [found.samples[k].finish() for k in (0, 1)],
        "cv_ridge": choose_ridge(problem, found.by_fold(folds)) if folds > 1 else None,
        "reference": list(found.reference.finish().chunks),
        "unlisted": found.unlisted.finish(),
        "digests": found.digests,
        "fingerprint": found.fingerprint,
        "held_rows": sum(rows.offered for rows in found.held_out),
    }


def check_pilot(found: Statistics, most_unlisted: float, reads: float) -> None:
    if found.filled:
        raise PilotMisled(f"The pilot found no values in {listing(found.filled)}", reads)
    if found.unlisted.offered > most_unlisted:
        raise PilotMisled(MANY_UNLISTED, reads)


def take_pilot(run: Run, holding: Holding, everything: bool = False) -> Pilot:
    """With `everything`, the pilot is all the rows, and costs a read for each of its scans."""
    options, selection = run.options, deepcopy(run.dataset.selection)
    settings.check_width(len(selection.columns), options)
    survey = Survey(run, holding, everything)
    profile, counts = survey.profile(), survey.census.counts.sum(axis=0)
    rows = [chunk for sample in profile.samples for chunk in sample.finish().chunks]
    counted = options.group is None and are_counts(rows, selection.columns)
    storable = partial(storable_levels, sample=rows, reader=run.dataset.reader, counted=counted)
    bits = partial(settings.hash_bits, options, counts.sum() / profile.rows)
    encoding = design(selection, profile, options.knots, bits, storable)
    empty = [] if survey.complete else settings.empty_columns(selection)
    check_usable(encoding.columns, selection, run.dataset.training.place)
    pilot = _measure(survey, encoding, empty)
    if pilot.measured and pilot.unlisted and not survey.complete:
        # The exact solution and the folds have no stages in which to learn what the pilot missed.
        wider = with_late_terms(encoding, pilot.unlisted.chunks, run.dataset)
        if wider != encoding:
            run.progress.note("The pilot lacked some levels or gaps, so the data is read again.")
            pilot = _measure(survey, wider, empty)
    inspected = replace(selection, left_out=settings.unreadable(selection))
    warnings = inspect_columns(rows, counts, inspected, options).warnings
    return replace(pilot, left_out=selection.left_out, warnings=warnings)


def _measure(survey: Survey, encoding: Encoding, empty: list[str]) -> Pilot:
    run, census = survey.run, survey.census
    measures = settings.choose_measures(run, encoding, census.counts.sum(axis=0))
    measures = replace(measures, empty=empty, complete=survey.complete)
    if measured := survey.complete or run.options.solver == "exact" or run.options.l2 == "cv":
        found = survey.measure(survey.scan("statistics", everything=not survey.complete), measures)
        if not survey.complete:
            check_pilot(found, UNLISTED_ROWS, survey.reads)
    else:  # These rows are wanted only for rough moments.
        plain = encoding.terms == encoding.measurements and not run.dataset.reader.holdout
        plenty = measures.full and plain and survey.counts.min() > 4000 and not census.uneven
        brief = replace(measures, sample_share=0.08, reference_rate=0.0)
        found = survey.measure(survey.scan("statistics"), brief, every=4 if plenty else 1)
    return Pilot.of(found, measures, survey, measured)
