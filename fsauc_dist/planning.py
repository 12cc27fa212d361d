"""What a fit will take, projected from the files' footers and one sample of rows."""

from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.census import LabelCounts
from fsauc_dist.data.levels import LevelCounts, count_levels
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.linear import settings
from fsauc_dist.linear.holding import PILOT_BYTES
from fsauc_dist.model.summary import Facts
from fsauc_dist.options import MODEL_DEFAULTS, Options
from fsauc_dist.tables import params
from fsauc_dist.tables.reading import shard_rows
from fsauc_dist.tables.stages import reads_of, stage_bounds, stream_windows
from fsauc_dist.train import resolved
from fsauc_dist.training.dataset import Dataset

_SAMPLE_BATCHES = 6
# Bytes on a worker, from the measurements that docs/benchmarks.md describes
_IDLE, _DECODING, _A_STREAM = 420e6, 150e6, 450e6
_A_TERM, _A_LEVEL, _A_CELL = 220, 190, 200


class _Sample(NamedTuple):
    rare: float  # The rarer class's share
    row_bytes: float  # decoded
    rows: int
    levels: dict[str, LevelCounts]

    def counts(self, sizes: Array) -> Array:
        """(partitions, 2): the rows of each class."""
        return np.outer(sizes, [1 - self.rare, self.rare]).round().astype(int)

    def distinct(self, rows: float) -> Array:
        """Each category's levels in so many rows. They grow as rows^β, for a share β seen once."""
        counts = [own.table["rows"].to_numpy() for own in self.levels.values() if len(own)]
        return np.array([len(n) * (rows / self.rows) ** np.mean(n == 1) for n in counts])


def _sampled(partition: Partition, dataset: Dataset) -> _Sample:
    reader, names = dataset.reader, list(dataset.selection.categories)
    labels, levels, size, rows = LabelCounts(reader.label), dict[str, LevelCounts](), 0, 0
    for chunk in islice(reader.chunks(0, partition), _SAMPLE_BATCHES):
        labels.add(chunk)
        for name, found in count_levels(chunk, names, reader, 2**20).items():
            levels[name] = found.merge(levels.get(name, LevelCounts(0)))
        size, rows = size + chunk.batch.table.nbytes, rows + len(chunk)
    rare = min(labels.rows.values()) if len(labels.rows) > 1 else 0
    return _Sample((rare + 1) / (rows + 2), size / max(rows, 1), max(rows, 1), levels)


def plan_of(paths: list[str], keywords: dict[str, Any], **access: Any) -> Facts:
    """`keywords` are those of `fit`, and `access` is what opens a session."""
    given = {"label": None} | {k: v for k, v in keywords.items() if k in (*MODEL_DEFAULTS, "label")}
    data, given, init = resolved(paths, given, keywords.get("init"), access["storage_options"])
    with open_session(**access) as session:
        dataset = Dataset.untimed(data, 0.0, options := Options.of(**given), session, init)[0]
        return _planned(dataset, options, session.engine)


def _planned(dataset: Dataset, options: Options, engine: Engine) -> Facts:
    parts: list[Any] = dataset.training.partitions
    alone = replace(dataset, training=replace(dataset.training, partitions=[]))
    sample = engine.result(engine.submit(_sampled, parts[len(parts) // 2], alone))
    if not (sizes := np.array([part.rows for part in parts])).any():
        raise FsaucError(f"There are no rows in {dataset.training.place}. Check any filter.")
    trainer = _tables if options.uses_tables or dataset.init else _linear
    phases, reads, streams, memory = trainer(dataset, options, sizes, sample, engine.workers)
    return [
        ("Rows", f"{sizes.sum():,} at most, in {len(parts):,} partitions"),
        ("Phases", phases),
        ("Reads of the data", f"about {reads:.2g}, and one of the labels"),
        ("Streams", f"up to {streams:,} in a stage"),
        ("Memory a worker", f"about {(_IDLE + _DECODING + memory) / 1e9:.1f} GB"),
        ("Workers", f"{engine.workers:,}, of {engine.memory / 1e9:.1f} GB each"),
        ("Projected from", f"the footers, and {sample.rows:,} rows. Sorted data may take more"),
    ]


def _linear(
    dataset: Dataset, options: Options, sizes: Array, sample: _Sample, workers: int
) -> tuple[str, float, int, float]:
    rows, selection = int(sizes.sum()), dataset.selection
    levels, numbers = sample.distinct(rows), len(selection.numbers) + 256 * len(selection.vectors)
    hashed = levels > settings.max_levels(options)
    terms = numbers * max(options.knots, 1) + levels[~hashed].sum()
    terms += 2 ** settings.hash_bits(options, rows, hashed.sum()) if hashed.any() else 0
    chosen = settings.Schedule.of(options, sample.counts(sizes), numbers, len(levels), int(terms))
    window = chosen.row_bytes * max(
        min(rows, chosen.block_rows), min(sizes.max(), 2**29 / chosen.row_bytes)
    )
    exact, evaluations = (
        options.solver == "exact",
        0 if options.refine == "auto" else int(options.refine),
    )
    # The pilot's rows are read once. An evaluation of a refinement reads the others twice.
    held = min(PILOT_BYTES / (rows * sample.row_bytes), 1)
    scans = (1 if exact else chosen.passes + (options.l2 == "cv")) + 2 * evaluations
    phases = ["pilot", "the exact solution" if exact else f"{chosen.stages} stages"]
    phases += ["refinement"] * (options.refine != 0) + ["calibration"]
    reads = held + (1 - held) * scans
    return ", ".join(phases), reads, 1 if exact else chosen.streams, 2 * window + _A_TERM * terms


def _tables(
    dataset: Dataset, options: Options, sizes: Array, sample: _Sample, workers: int
) -> tuple[str, float, int, float]:
    rows, width = int(sizes.sum()), dataset.selection.width
    kept, levels = min(shard_rows(options, width), rows), sample.distinct(rows)
    shards = kept * (2 * sample.row_bytes / workers + 8 * width)  # A search has a draw of them all.
    phases = "reading, coding, growing tables on the shards"
    if kept == rows and levels.max(initial=0) <= params.SHARD_LEVELS:
        return phases, 1, 1, shards + _A_CELL * min(rows / 2, params.MOST_CELLS)
    counts, passes = sample.counts(sizes), 1 if options.passes == "auto" else int(options.passes)
    windows = stream_windows(
        counts, params.BLOCK_VALUES // (width + 12) + 1, passes, not dataset.init
    )
    bounds, searching = stage_bounds(len(windows)), rows / kept >= params.SEARCHED_RATIO
    share = min(max(params.SEARCHED_VALUES / (width + 12) / rows, params.SEARCHED_SHARE), 1)
    reads = 1 + reads_of(windows, counts) * (
        1 + searching * params.STREAMED_ROUNDS * share / passes
    )
    model = _A_LEVEL * min(levels.sum(), 2 * params.MOST_LEVELS)
    model += _A_CELL * min(levels.sum() + rows / 20, params.MOST_CELLS)
    phases += f", {'searching, ' * searching}{len(bounds)} stages over all the rows"
    return phases, reads, max(b - a for a, b in bounds), max(shards, _A_STREAM + model)
