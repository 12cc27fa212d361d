"""The pilot's partitions, and the scans of them."""

from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from fsauc_dist.data.census import Census, LabelCounts, count_labels
from fsauc_dist.data.profile import Profile, ProfileBuilder
from fsauc_dist.data.reader import Chunk
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.data.scan import Scan
from fsauc_dist.engines.base import Engine
from fsauc_dist.errors import FsaucError
from fsauc_dist.options import Options
from fsauc_dist.terms.encoding import batch_rows
from fsauc_dist.training import settings
from fsauc_dist.run.dataset import Dataset
from fsauc_dist.training.holding import richest
from fsauc_dist.run.progress import Progress
from fsauc_dist.training.statistics import Measures, Statistics, StatisticsBuilder


class Survey:
    """The held partitions, and any others that a rare class needs or, with `everything`, all."""

    def __init__(
        self,
        dataset: Dataset,
        options: Options,
        engine: Engine,
        progress: Progress,
        everything: bool,
    ) -> None:
        self.dataset, self.options, self.engine, self.progress = dataset, options, engine, progress
        assert dataset.holding is not None
        self.held, self.reads = dataset.holding.held, 0.0
        partitions, wanted = dataset.partitions, settings.wanted_rows(options, dataset.update)
        others = {k: part for k, part in enumerate(partitions) if k not in dataset.held_whole}
        self.census, found = self._take_census(others, None if everything else min(wanted, 1000))
        self.reader, counts = replace(dataset.reader, labels=self.census.labels), self.census.counts

        in_hand = {k: self.census.by_class(labels) for k, labels in found.items()}
        extra = (
            list(others)
            if everything
            else richest(counts, in_hand, wanted)
            if self.census.exact
            else []
        )
        self._parts = dict(sorted((self.held | {k: partitions[k] for k in extra}).items()))
        self.counts = np.sum(
            [*(in_hand | {k: counts[k] for k in extra}).values()], axis=0
        )  # by class
        self.complete = len(extra) == len(others)
        self._unheld = counts[extra].sum() / max(counts.sum(), 1)
        self.reads += np.sum([*in_hand.values()]) / max(counts.sum(), 1)
        if extra and not everything:
            progress.note(f"One class is rare, so the pilot reads {len(extra):,} more partitions.")

    def _take_census(
        self, others: dict[int, Any], enough: int | None
    ) -> tuple[Census, dict[int, LabelCounts]]:
        """Also gives the counts of the held rows.

        Counting a lazy frame's labels costs as much as computing it, so if the held rows have
        `enough` of each class, evenly spread, the other partitions are taken to be like them.
        """
        dataset, held = self.dataset, list(self.held.items())
        naming = self.options.positive, dataset.training.place, dataset.reader.labels
        total = len(dataset.partitions)
        lazy = any(getattr(partition, "computed", False) for partition in others.values())
        labels = count_labels(Scan(self.engine, held), dataset.reader)
        rest = (
            count_labels(Scan(self.engine, others.items()), dataset.reader, grouped=not lazy)
            if others
            else iter(())
        )
        found = dict(zip(self.held, labels, strict=True))
        census = Census.estimated(found, total, *naming) if lazy and enough else None
        if census and not census.uneven and census.counts[list(found)].sum(axis=0).min() >= enough:
            return census, found
        self.reads += lazy
        every = found | dict(zip(others, rest, strict=True))
        return Census.of([every[k] for k in range(total)], *naming), found

    def scan(self, phase: str, everything: bool = False) -> Scan:
        parts = dict(enumerate(self.dataset.partitions)) if everything else self._parts
        self.progress.phase(phase, len(parts), "partitions")
        self.reads += self.dataset.unheld_share(self.census.counts) if everything else self._unheld
        return Scan(self.engine, parts.items(), self.progress.advance)

    def profile(self) -> Profile:
        options, selection, update = self.options, self.dataset.selection, self.dataset.update
        if not self.counts.all():
            raise FsaucError(
                "A class has too few rows or groups for training. Split the data less."
            )
        limits = settings.sample_limits(options, update, self.counts)
        samples = [RowSample(n, min(1.05 * n / self.counts[k], 1.0)) for k, n in enumerate(limits)]

        def hints(total: Profile | None) -> tuple[float, frozenset[str]]:
            total = total or Profile()
            return total.sample.threshold if options.knots else 0.0, total.unlisted

        rows = batch_rows(len(selection.columns) + 256 * len(selection.vectors))
        reader, most = replace(self.reader, batch_rows=rows), settings.max_levels(options, update)
        return self.scan("profile").total(
            reader, partial(ProfileBuilder, reader, selection, most, samples), hints
        )

    def measure(self, scan: Scan, measures: Measures, every: int = 1, **changes: Any) -> Statistics:
        """Of the first batch in `every`, with these changes to the reader."""
        reader = measures.reader(replace(self.reader, **changes))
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
