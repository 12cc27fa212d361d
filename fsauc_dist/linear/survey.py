"""The pilot's partitions, and the scans of them."""

from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from fsauc_dist.data.census import Census, LabelCounts, count_labels
from fsauc_dist.data.profile import Profile, ProfileBuilder
from fsauc_dist.data.reader import Chunk, Reader
from fsauc_dist.data.scan import Scan
from fsauc_dist.linear import sample, settings
from fsauc_dist.linear.holding import Holding, richest
from fsauc_dist.linear.statistics import Measures, Statistics, StatisticsBuilder, TooFewRows
from fsauc_dist.terms.encoding import batch_rows
from fsauc_dist.training import checks
from fsauc_dist.training.run import Run

_WANTED_ROWS = 200  # of each class
_INSPECTED_VALUES = 250_000  # of each class


class Survey:
    """The held partitions, and any others that a rare class needs or, with `everything`, all."""

    def __init__(self, run: Run, holding: Holding, everything: bool) -> None:
        self.run, self.holding, self.reads = run, holding, 0.0
        partitions, wanted = holding.partitions, _WANTED_ROWS
        others = {k: part for k, part in enumerate(partitions) if k not in holding.whole}
        self.census, found = self._take_census(others, None if everything else wanted)
        counts = self.census.counts

        in_hand = {k: self.census.by_class(labels) for k, labels in found.items()}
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
        found = dict(zip(self.holding.held, labels, strict=True))
        census = Census.estimated(found, total, *naming) if lazy and enough else None
        if census and not census.uneven and census.counts[list(found)].sum(axis=0).min() >= enough:
            return census, found
        self.reads += lazy
        every = found | dict(zip(others, rest, strict=True))
        return Census.of([every[k] for k in range(total)], *naming), found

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
        width = len(selection.columns) + 256 * len(selection.vectors)
        inspected = int(np.clip(_INSPECTED_VALUES // width, 500, checks.SAMPLE_ROWS))
        for_knots = min(sample.MAX_ROWS, sample.MAX_BYTES // (8 * width)) * (options.knots > 0)
        samples = [settings.row_sample(inspected, rows) for rows in self.counts]
        empty = Profile(sample=settings.row_sample(for_knots, self.counts.sum()), samples=samples)
        reader = replace(
            self.run.dataset.reader, labels=self.census.labels, batch_rows=batch_rows(width)
        )
        start = partial(ProfileBuilder, reader, selection, settings.max_levels(options), empty)
        return self.scan("profile").total(reader, start, lambda total: ((total or empty).unlisted,))

    def measure(
        self, scan: Scan, measures: Measures, every: int = 1, reader: Reader | None = None
    ) -> Statistics:
        """Of the first batch in `every`."""
        reader = measures.reader(
            replace(reader or self.run.dataset.reader, labels=self.census.labels)
        )
        start = partial(_SomeBatches, every, partial(StatisticsBuilder, reader, measures))
        return scan.total(reader, start, lambda total: (total.thresholds() if total else {},))


class _SomeBatches:
    def __init__(self, every: int, start: Any, *hints: Any) -> None:
        self._builder, self._every, self._numbers = start(*hints), every, count()

    def add(self, chunk: Chunk) -> None:
        if next(self._numbers) % self._every == 0:
            self._builder.add(chunk)

    def finish(self) -> Statistics:
        return self._builder.finish()
