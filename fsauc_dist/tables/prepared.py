"""A data set that has been read, and how to code it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.tables import names
from fsauc_dist.tables.coder import Coder
from fsauc_dist.tables.gains import FOLDS
from fsauc_dist.tables.params import LONG_LIST, SHARD_LEVELS
from fsauc_dist.tables.prior import updated_start
from fsauc_dist.tables.reading import Reading
from fsauc_dist.tables.shard import Shard
from fsauc_dist.tables.split import Split
from fsauc_dist.tables.start import Start, new_start
from fsauc_dist.terms.binning import Binning, NumberBinning
from fsauc_dist.training.checks import inspect_columns
from fsauc_dist.training.dataset import check_usable


@dataclass(frozen=True)
class Prepared:
    reading: Reading
    start: Start
    coder: Coder
    ids: list[str]  # Columns that were warned of as ids, which are never crossed
    long_lists: bool

    @classmethod
    def of(cls, reading: Reading) -> "Prepared":
        run, options, init = reading.run, reading.run.options, reading.run.dataset.init
        start = updated_start(reading, init) if init else new_start(reading)
        unreadable = [name for name, found in reading.survey.levels.items() if not found.readable]
        skipped = run.dataset.selection.left_out | dict.fromkeys(unreadable, "")
        readable = replace(run.dataset.selection, left_out=skipped)
        found = inspect_columns(reading.sample, reading.counts, readable, options)
        if not init:
            run.warn(found.warnings)
            usable = [binning.name for binning in start.binnings]
            check_usable(
                [*usable, *start.plain.columns], start.selection, run.dataset.training.place
            )
            numbers = [b.name for b in start.binnings if isinstance(b, NumberBinning)]
            ordered = [*start.selection.numbers, *numbers, *start.ordered]
            names.check_named(start.selection, options, usable, ordered)

        # Unless they are counts, a class's weights add up to its effective number of rows.
        totals, squares = reading.survey.weights
        scales = np.ones(2) if reading.counted else totals / squares
        tables = start.binnings, start.plain, start.standardiser
        coder = Coder(
            reading.reader,
            *tables,
            options.offset,
            scales,
            1 / reading.sampling.kept,
            options.terms == "steps",
            run.dataset.period_cuts(FOLDS),
        )
        sample = Shard.concatenate([coder.undated(chunk) for chunk in reading.sample])
        kept, grouped = max(sum(reading.survey.kept), 1), options.group is not None
        split = Split.of(sample, reading.counts, kept, grouped, reading.counted)
        coder = replace(
            coder, split=replace(split, check_share=0) if options.terms == "steps" else split
        )
        long_lists = bool(sample.plain.sparse.power(2).sum(axis=1).max() > LONG_LIST)
        return cls(reading, start, coder, found.ids, long_lists)

    @cached_property
    def wide_coder(self) -> Coder:
        """With the levels that are too rare for the shards. The others keep their codes."""
        options, binnings = self.reading.run.options, []
        for binning in self.coder.binnings:
            levels = self.reading.levels.get(binning.name, ())
            free = options.terms != "steps" and binning.name not in options.signs
            if len(levels) > SHARD_LEVELS and free and not self.reading.run.dataset.init:
                axis = binning.axis.with_levels(levels)
                binning = Binning(axis, np.pad(binning.rows, (0, axis.size - binning.axis.size)))
            binnings.append(binning)
        return replace(self.coder, binnings=binnings, stands_for=np.ones(2))

    @property
    def streams(self) -> bool:
        """Whether the data has rows or levels that the shards lack, or long lists."""
        pairs = zip(self.coder.binnings, self.wide_coder.binnings, strict=True)
        more_rows = bool((self.reading.sampling.kept < 1).any())
        return more_rows or any(a is not b for a, b in pairs) or self.long_lists

    @property
    def dated(self) -> bool:
        """Whether periods are the folds. A group's rows must share one."""
        return len(self.coder.cuts) > 0 and self.reading.run.options.group is None

    def codes(self, coder: Coder) -> Array:
        """Of some training rows, (columns, rows)."""
        return np.hstack([coder.undated(chunk).codes for chunk in self.reading.reference])
