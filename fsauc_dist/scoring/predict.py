"""Scores for every row, written as a folder of Parquet files by the workers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from fsauc_dist import storage
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.base import Expected, Partition
from fsauc_dist.data.sources.open import engine_for
from fsauc_dist.data.sources.spool import write_tables
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.inputs import open_for
from fsauc_dist.model.model import Model, as_served
from fsauc_dist.model.scorer import Oddities
from fsauc_dist.model.served import Served
from fsauc_dist.scoring.kept import Kept, NeedsNanoseconds
from fsauc_dist.scoring.outputs import Contributions, Scores
from fsauc_dist.scoring.publish import published


def predict(
    model: Served | storage.Location,
    data: Any,
    out: storage.Location,
    keep: Sequence[str] = (),
    *,
    reasons: int | None = 0,
    overwrite: bool = False,
    engine: Any = "auto",
    storage_options: storage.StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: storage.Location | None = None,
    where: Any = None,
) -> int:
    """Write the kept columns, `score` and `probability` to the folder `out`. Return the row count.

    A scorecard gives `points` instead. `reasons=4` adds `reason_1` to `reason_4`: the tables that
    count most against each row, and null once no other does. Beside each are `reason_1_step`, the
    row's step in that table, and `reason_1_lost`, the log-odds or points that it cost.

    The files are written under a hidden name and moved into place when all are done. `overwrite`
    replaces an earlier result, and nothing else.
    """
    served = as_served(model, storage_options)
    access = engine, storage_options, csv_options, scratch, where
    return _write_folder(
        served.model, Scores.of(served, reasons), data, out, keep, overwrite, *access
    )


def write_contributions(
    served: Served, data: Any, out: storage.Location, keep: Sequence[str], **options: Any
) -> int:
    """The same, with a column for each table and `base`."""
    outputs = Contributions(served.scorer, served.scaled.purified.splitter)
    return _write_folder(served.model, outputs, data, out, keep, **options)


def _write_folder(
    model: Model,
    outputs: Scores | Contributions,
    data: Any,
    out: storage.Location,
    keep: Sequence[str],
    overwrite: bool,
    engine: Any,
    storage_options: storage.StorageOptions,
    csv_options: dict[str, Any] | None,
    scratch: storage.Location | None,
    where: Any,
) -> int:
    keep = list(dict.fromkeys([keep] if isinstance(keep, str) else keep or ()))
    if clashes := [name for name, _ in outputs.fields if name in keep]:
        raise FsaucError(
            f"Cannot keep column {clashes[0]!r}, as the output has its own. Rename it."
        )
    fs, path = storage.resolve(out, storage_options)
    engine = engine_for(data, engine)
    with (
        published(fs, path, storage.redact(out), overwrite) as draft,
        open_session(engine, storage_options, csv_options, scratch, where) as session,
    ):
        source = open_for([model], data, session, Expected(kept=keep))
        job = _Job(outputs, Kept.of(source, keep), fs, model.encoding.batch_rows)
        partitions = source.partitions(job.columns)
        storage.make_folder(fs, draft)
        oddities = _write_all(job, partitions, draft, session.engine)
        model.scorer.warn(oddities, source.place)
        return oddities.rows


@dataclass(frozen=True)
class _Job:
    outputs: Scores | Contributions
    kept: Kept
    fs: AbstractFileSystem
    batch_rows: int

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.outputs.scorer.encoding.columns, *self.kept.columns]))

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.kept.fields, *self.outputs.fields])


def _write_all(job: _Job, partitions: list[Partition], folder: str, engine: Engine) -> Oddities:
    shared, total, finer = engine.share(job), Oddities(), set()
    paths = [f"{folder}/scores-{k:06}.parquet" for k in range(len(partitions))]
    for result in engine.map(_write, ((shared, *c) for c in zip(partitions, paths, strict=True))):
        if isinstance(result, str):
            finer.add(result)
        else:
            total = total.merge(result)
    if finer:
        storage.remove_folder(job.fs, folder)
        storage.make_folder(job.fs, folder)
        job = replace(job, kept=job.kept.with_nanoseconds(finer))
        return _write_all(job, partitions, folder, engine)
    if not total.rows:
        empty = pa.RecordBatch.from_pylist([], job.schema)
        storage.retried(lambda: write_tables(job.fs, paths[0], [empty]))
    return total


def _write(job: _Job, partition: Partition, path: str) -> Oddities | str:
    """What was written, or the name of a kept column that turns out to need nanoseconds."""
    schema, oddities = job.schema, Oddities()

    def scored(batch: Batch) -> pa.RecordBatch:
        arrays = [*job.kept.arrays(batch), *job.outputs.arrays(batch, oddities)]
        return pa.record_batch(arrays, schema=schema)

    try:
        write_tables(job.fs, path, map(scored, partition.batches(job.columns, job.batch_rows)))
    except NeedsNanoseconds as found:
        return found.column
    return oddities
