"""The bounded read before training, which fixes the classes, the encoding and the coordinates.

Nothing in it has to be exact: the first pass measures all the rows, and checks it against them.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from fsauc_dist.data.census import Census, LabelCounts, count_labels
from fsauc_dist.data.privacy import are_counts, storable_levels
from fsauc_dist.data.profile import Profile, ProfileBuilder, profile_of
from fsauc_dist.data.reader import Chunk, Reader, Scan
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.linear import settings, statistics
from fsauc_dist.linear.holding import Holding, richest
from fsauc_dist.linear.outliers import check_range
from fsauc_dist.linear.problem import Problem, choose_ridge
from fsauc_dist.linear.statistics import (
    UNLISTED_ROWS,
    Measures,
    Sample,
    Statistics,
    StatisticsBuilder,
    TooFewRows,
)
from fsauc_dist.terms.design import design
from fsauc_dist.terms.encoding import Encoding, batch_rows
from fsauc_dist.terms.reshape import with_levels
from fsauc_dist.training import checks
from fsauc_dist.training.archive import stored_as
from fsauc_dist.training.checks import inspect_columns
from fsauc_dist.training.dataset import Dataset, check_usable
from fsauc_dist.training.run import Run

_WANTED_ROWS = 200  # of each class
_INSPECTED_VALUES = 250_000  # of each class


class PilotReader:
    """The held partitions, and any others that a rare class needs or, with `everything`, all."""

    def __init__(self, run: Run, holding: Holding, everything: bool) -> None:
        self.run, self.holding, self.reads = run, holding, 0.0
        partitions, wanted = holding.partitions, _WANTED_ROWS
        others = {k: part for k, part in enumerate(partitions) if k not in holding.whole}
        self.census, held_labels = self._take_census(others, None if everything else wanted)
        counts = self.census.counts

        in_hand = {k: self.census.by_class(labels) for k, labels in held_labels.items()}
        extra = list(others) if everything else []
        if self.census.exact and not everything:
            extra = richest(counts, in_hand, wanted)
        self._parts = dict(sorted((holding.held | {k: partitions[k] for k in extra}).items()))
        self.counts = np.sum([*(in_hand | {k: counts[k] for k in extra}).values()], axis=0)
        self.complete = len(extra) == len(others)
        self._unheld = counts[extra].sum() / max(counts.sum(), 1)
        self.reads += np.sum([*in_hand.values()]) / max(counts.sum(), 1)
        if extra and not everything:
            run.progress.note(
                f"One class is rare, so the pilot reads {len(extra):,} more partitions."
            )

    def _take_census(
        self, others: dict[int, Any], enough: int | None
    ) -> tuple[Census, dict[int, LabelCounts]]:
        """Also gives the counts of the held rows.

        Counting a lazy frame's labels costs as much as computing it, so if the held rows have
        `enough` of each class, evenly spread, the other partitions are taken to be like them.
        """
        dataset, held = self.run.dataset, list(self.holding.held.items())
        naming = self.run.options.positive, dataset.training.place, dataset.reader.labels
        total = len(dataset.training.partitions)
        lazy = any(getattr(partition, "computed", False) for partition in others.values())
        labels = count_labels(Scan(self.run.engine, held), dataset.reader)
        scan = Scan(self.run.engine, others.items())
        rest = count_labels(scan, dataset.reader, grouped=not lazy) if others else iter(())
        held_labels = dict(zip(self.holding.held, labels, strict=True))
        census = Census.estimated(held_labels, total, *naming) if lazy and enough else None
        if (
            census
            and not census.uneven
            and census.counts[list(held_labels)].sum(axis=0).min() >= enough
        ):
            return census, held_labels
        self.reads += lazy
        every = held_labels | dict(zip(others, rest, strict=True))
        return Census.of([every[k] for k in range(total)], *naming), held_labels

    def scan(self, phase: str, everything: bool = False) -> Scan:
        parts = dict(enumerate(self.holding.partitions)) if everything else self._parts
        self.run.progress.phase(phase, len(parts), "partitions")
        self.reads += self.holding.unheld_share(self.census.counts) if everything else self._unheld
        return Scan(self.run.engine, parts.items(), self.run.progress.advance)

    def profile(self) -> Profile:
        options, selection = self.run.options, self.run.dataset.selection
        if not self.counts.all():
            raise TooFewRows(
                "A class has too few rows or groups for training. Split the data less."
            )
        width = selection.width
        inspected = int(np.clip(_INSPECTED_VALUES // width, 500, checks.SAMPLE_ROWS))
        for_knots = min(statistics.MAX_ROWS, statistics.MAX_BYTES // (8 * width)) * (
            options.knots > 0
        )
        samples = [settings.row_sample(inspected, rows) for rows in self.counts]
        empty = Profile(sample=settings.row_sample(for_knots, self.counts.sum()), samples=samples)
        reader = replace(
            self.run.dataset.reader, labels=self.census.labels, batch_rows=batch_rows(width)
        )
        start = partial(ProfileBuilder, reader, selection, settings.max_levels(options), empty)
        return self.scan("profile").total(reader, start)

    def measure(
        self, scan: Scan, measures: Measures, every: int = 1, reader: Reader | None = None
    ) -> Statistics:
        """Of the first batch in `every`."""
        reader = measures.reader(
            replace(reader or self.run.dataset.reader, labels=self.census.labels)
        )
        likely = measures.thresholds(self.counts)
        start = partial(_SomeBatches, every, partial(StatisticsBuilder, reader, measures, likely))
        return scan.total(reader, start)


class _SomeBatches:
    def __init__(self, every: int, start: Any) -> None:
        self._builder, self._every, self._numbers = start(), every, count()

    def add(self, chunk: Chunk) -> None:
        if next(self._numbers) % self._every == 0:
            self._builder.add(chunk)

    def finish(self) -> Statistics:
        return self._builder.finish()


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
    lacks: str = ""  # Why these terms do not suit all the rows, if that is known already

    @classmethod
    def of(
        cls, totals: Statistics, measures: Measures, reading: PilotReader, measured: bool
    ) -> "Pilot":
        census, dataset = reading.census, reading.run.dataset
        pilot = cls(
            census=census.corrected(totals.counts, reading.holding.whole) if measured else census,
            measures=measures,
            **_measured(totals, measures),
            validation=totals.validation() if dataset.reader.holdout else [],
            left_out=dataset.selection.left_out,
            warnings=[],
            reads=0.0,
            measured=measured,
        )
        if dataset.validation:
            scan = Scan(reading.run.engine, enumerate(dataset.validation.partitions))
            whole = replace(measures, held_out=[replace(s, rate=1.0) for s in measures.held_out])
            held = reading.measure(scan, whole, reader=dataset.validation_reader)
            pilot = replace(pilot, validation=held.validation())
        if not measured:
            pilot = replace(pilot, problem=pilot.problem.standing_for(census.counts.sum(axis=0)))
        return replace(pilot, reads=float(reading.reads))

    def reader(self, reader: Reader) -> Reader:
        digests = self.digests if self.measured else {}
        return self.measures.reader(replace(reader, labels=self.census.labels, digests=digests))

    def after(self, reads: float) -> "Pilot":
        return replace(self, reads=self.reads + reads)

    def completed(self, totals: Statistics, holding: Holding) -> "Pilot":
        """With the statistics of all the rows in place of the estimates."""
        return replace(
            self,
            census=self.census.corrected(totals.counts, holding.whole),
            **_measured(totals, self.measures),
            validation=totals.validation() if any(totals.held_out) else self.validation,
            measured=True,
        )


def _measured(totals: Statistics, measures: Measures) -> dict[str, Any]:
    problem, folds = totals.problem(measures), measures.folds
    check_range(problem, measures.encoding)
    return {
        "problem": problem,
        "samples": [totals.samples[k].finish() for k in (0, 1)],
        "cv_ridge": choose_ridge(problem, totals.by_fold(folds)) if folds > 1 else None,
        "reference": list(totals.reference.finish().chunks),
        "unlisted": totals.unlisted.finish(),
        "digests": totals.digests,
        "fingerprint": totals.fingerprint,
        "held_rows": sum(rows.offered for rows in totals.held_out),
    }


def take_pilot(run: Run, holding: Holding, everything: bool = False, exact: bool = False) -> Pilot:
    """With `everything`, the pilot is all the rows, and costs a read for each of its scans.

    With `exact`, its moments are of all the rows, and as whole as their number of terms allows.
    """
    options, selection = run.options, deepcopy(run.dataset.selection)
    settings.check_width(len(selection.columns), options)
    reading = PilotReader(run, holding, everything)
    profile, counts = reading.profile(), reading.census.counts.sum(axis=0)
    rows = [chunk for sample in profile.samples for chunk in sample.finish().chunks]
    counted = options.group is None and are_counts(rows, selection.columns)
    storable = partial(storable_levels, sample=rows, reader=run.dataset.reader, counted=counted)
    bits = partial(settings.hash_bits, options, counts.sum() / profile.rows)
    encoding = design(selection, profile, options.knots, bits, storable)
    empty = [] if reading.complete else settings.empty_columns(selection)
    check_usable(encoding.columns, selection, run.dataset.training.place)
    pilot = _measure(reading, encoding, empty, exact)
    if pilot.measured and pilot.unlisted and not (reading.complete or pilot.lacks):
        # The exact solution and the folds have no stages in which to learn what the pilot missed.
        wider = with_late_terms(encoding, pilot.unlisted.chunks, run.dataset)
        if wider != encoding:
            run.progress.note("The pilot lacked some levels or gaps, so the data is read again.")
            pilot = _measure(reading, wider, empty, exact)
    inspected = replace(selection, left_out=settings.unreadable(selection))
    warnings = inspect_columns(rows, counts, inspected, options).warnings
    return replace(pilot, left_out=selection.left_out, warnings=warnings)


def _measure(reading: PilotReader, encoding: Encoding, empty: list[str], exact: bool) -> Pilot:
    run, census = reading.run, reading.census
    measures = settings.choose_measures(run, encoding, census.counts.sum(axis=0))
    measures = replace(measures, empty=empty, complete=reading.complete)
    if exact and encoding.terms <= settings.MOMENTS_LIMIT:
        measures = replace(measures, all_dense=True, full=True)
    if (
        measured := exact
        or reading.complete
        or run.options.solver == "exact"
        or run.options.l2 == "cv"
    ):
        totals = reading.measure(
            reading.scan("statistics", everything=not reading.complete), measures
        )
    else:  # These rows are wanted only for rough moments.
        plain = encoding.terms == encoding.measurements and not run.dataset.reader.holdout
        plenty = measures.full and plain and reading.counts.min() > 4000 and not census.uneven
        brief = replace(measures, sample_share=0.08, reference_rate=0.0)
        totals = reading.measure(reading.scan("statistics"), brief, every=4 if plenty else 1)
    lacks = totals.lacking(UNLISTED_ROWS) if measured and not reading.complete else ""
    return replace(Pilot.of(totals, measures, reading, measured), lacks=lacks)


def with_late_terms(encoding: Encoding, chunks: Sequence[Chunk], dataset: Dataset) -> Encoding:
    selection = dataset.selection.among(encoding.columns)
    profile = profile_of(chunks, dataset.reader, selection, max_levels=10**6)
    counted = profile.categories.items()
    levels = {
        name: storable_levels(name, counts, chunks, dataset.reader) for name, counts in counted
    }
    return with_levels(encoding, levels, profile.gaps)
