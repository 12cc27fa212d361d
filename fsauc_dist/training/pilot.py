"""The reads before training, which fix the classes, the encoding and the coordinates."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

from fsauc_dist.core.cross_validation import choose_ridge
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.sample import Sample
from fsauc_dist.data.census import Census, count_labels
from fsauc_dist.data.profile import Profile, ProfileBuilder
from fsauc_dist.data.reader import Reader
from fsauc_dist.data.scan import Scan
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError
from fsauc_dist.options import Options
from fsauc_dist.terms.design import design
from fsauc_dist.terms.encoding import batch_rows
from fsauc_dist.training import diagnostics, settings
from fsauc_dist.training.dataset import Dataset, Partitioned, check_usable
from fsauc_dist.training.progress import Progress
from fsauc_dist.training.statistics import Measures, Statistics, StatisticsBuilder


@dataclass(frozen=True)
class Pilot:
    """All that the stages need to know of the data. Pairs are (negative, positive)."""

    census: Census
    measures: Measures
    problem: Problem
    cv_ridge: float | None
    digests: list[list[int]]  # of computed partitions: number and digest
    samples: list[Sample]
    validation: list[Sample] | None
    left_out: dict[str, str]
    warnings: list[str]
    reads: float

    def reader(self, reader: Reader) -> Reader:
        reader = replace(reader, labels=self.census.labels, digests=dict(self.digests))  # type: ignore[arg-type]
        return _reader_for(reader, self.measures)


def _reader_for(reader: Reader, measures: Measures) -> Reader:
    rows = batch_rows(measures.width)
    return replace(reader, features=measures.encoding.columns, batch_rows=rows)


def take_census(dataset: Dataset, options: Options, engine: Engine) -> Census:
    scan = Scan(engine, enumerate(dataset.training.partitions))
    return Census.of(count_labels(scan, dataset.reader), options.positive, dataset.training.place)


def take_pilot(dataset: Dataset, options: Options, engine: Engine, progress: Progress) -> Pilot:
    def scan(phase: str, data: Partitioned) -> Scan:
        progress.phase(phase, len(data.partitions), "partitions")
        return Scan(engine, enumerate(data.partitions), progress.advance)

    def hints(total: Profile | None) -> tuple[float, frozenset[str]]:
        total = total or Profile()
        return total.sample.threshold if options.knots else 0.0, total.unlisted

    def measure(data: Partitioned, reader: Reader) -> Statistics:
        start = partial(StatisticsBuilder, reader, measures)
        return scan("statistics", data).total(
            reader, start, lambda t: (t.thresholds() if t else {},)
        )

    selection, training = deepcopy(dataset.selection), dataset.training
    settings.check_width(len(selection.columns), options)
    census = take_census(dataset, options, engine)
    rows = batch_rows(len(selection.columns) + 256 * len(selection.vectors))
    reader = replace(dataset.reader, labels=census.labels, batch_rows=rows)
    start = partial(ProfileBuilder, reader, selection)
    profile = scan("profile", training).total(reader, start, hints)
    if not profile.rows:
        raise FsaucError(f"No rows of {training.place} are left to train on. Hold out fewer.")
    hash_bits = None if options.hash_bits == "auto" else int(options.hash_bits)
    encoding = design(selection, profile, options.knots, hash_bits)
    check_usable(encoding.columns, selection, training.place)
    measures = settings.choose_measures(options, encoding)

    reader = _reader_for(reader, measures)
    held = statistics = measure(training, reader)
    problem, samples = statistics.problem(measures), statistics.class_samples(held_out=False)
    diagnostics.check_range(problem, encoding)
    if dataset.validation:
        held = measure(dataset.validation, replace(reader, holdout=1.0, group=None))
    folds = measures.folds
    return Pilot(
        census=census,
        measures=measures,
        problem=problem,
        cv_ridge=choose_ridge(problem, statistics.by_fold(folds)) if folds > 1 else None,
        digests=[*map(list, statistics.digests.items())],
        samples=samples,
        validation=held.class_samples(True) if dataset.validation or reader.holdout else None,
        left_out=selection.left_out,
        warnings=diagnostics.suspicious_columns(encoding, problem, samples, profile, selection),
        reads=2,
    )
