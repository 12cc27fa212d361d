"""Scores for every row, written as a folder of Parquet files by the workers."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem
from scipy.special import expit

from fsauc_dist import storage
from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.arrow_types import decoded, with_leaves
from fsauc_dist.data.sources.base import Expected, Partition, Source
from fsauc_dist.data.sources.open import engine_for
from fsauc_dist.data.sources.spool import write_tables
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.inputs import open_for
from fsauc_dist.model.model import Model, as_served
from fsauc_dist.model.parts import BASE
from fsauc_dist.model.purify import Splitter
from fsauc_dist.model.reasons import Reasons, checked_count
from fsauc_dist.model.scorer import Oddities, Scorer
from fsauc_dist.model.served import Served
from fsauc_dist.scoring.publish import published

Fields = list[tuple[str, pa.DataType]]


class NeedsNanoseconds(Exception):
    def __init__(self, column: str) -> None:
        self.column = column


@dataclass(frozen=True)
class Kept:
    """Spark refuses nanosecond timestamps, so a column has them only once a value needs them."""

    types: dict[str, pa.DataType]  # as in the source, by name in the output
    columns: list[str]  # the source's column for each
    fine: frozenset[str] = frozenset()  # those found to need nanoseconds

    @classmethod
    def of(cls, source: Source, names: Sequence[str]) -> "Kept":
        source.require(names, "keep")
        columns = [source.copies.get(name, name) for name in names]
        # Each partition has a dictionary of its own, so the values are what is kept.
        types = [decoded(source.schema.field(column).type) for column in columns]
        return cls(dict(zip(names, types, strict=True)), columns)

    @property
    def fields(self) -> list[pa.Field]:
        return [
            pa.field(name, dtype if name in self.fine else with_leaves(dtype, _microseconds))
            for name, dtype in self.types.items()
        ]

    def with_nanoseconds(self, names: Collection[str]) -> "Kept":
        return replace(self, fine=self.fine.union(names))

    def arrays(self, batch: Batch) -> Iterator[pa.Array]:
        for column, field in zip(self.columns, self.fields, strict=True):
            array = batch.table[column]
            try:
                empty = array.null_count == len(array)
                yield pa.nulls(len(array), field.type) if empty else array.cast(field.type)
            except pa.ArrowException as error:
                if field.type != self.types[field.name]:
                    raise NeedsNanoseconds(field.name) from None
                problem = f"does not fit the type {field.type} that it has elsewhere ({error})"
                raise batch.error(field.name, problem, "Give it one type in every file.") from None


def _microseconds(dtype: pa.DataType) -> pa.DataType:
    fine = pa.types.is_timestamp(dtype) and dtype.unit == "ns"
    return pa.timestamp("us", dtype.tz) if fine else dtype


@dataclass(frozen=True)
class Scores:
    scorer: Scorer
    count: int
    reasons: Reasons | None

    @classmethod
    def of(cls, served: Served, reasons: int | None) -> "Scores":
        count = checked_count(reasons)
        return cls(served.scorer, count, served.reasons if count else None)

    @property
    def fields(self) -> Fields:
        scale = self.scorer.scale
        names = [scale.output] + ["probability"] * (scale.output == "score")
        return [(n, pa.from_numpy_dtype(scale.dtype)) for n in names] + (
            self.reasons.fields(self.count) if self.reasons else []
        )

    def arrays(self, batch: Batch, oddities: Oddities) -> list[Array | pa.Array]:
        rows, scale = self.scorer.encode(batch, oddities), self.scorer.scale
        scores = self.scorer.scores(rows)
        arrays = (
            [scores, expit(scores)] if scale.output == "score" else [scores.astype(scale.dtype)]
        )
        return arrays + (self.reasons.arrays(batch, rows, self.count) if self.reasons else [])


@dataclass(frozen=True)
class Contributions:
    scorer: Scorer
    splitter: Splitter

    @property
    def fields(self) -> Fields:
        return [
            (name, pa.from_numpy_dtype(self.scorer.scale.dtype))
            for name in (*self.splitter.names, BASE)
        ]

    def arrays(self, batch: Batch, oddities: Oddities) -> list[Array | pa.Array]:
        parts = self.splitter.with_base(self.scorer.encode(batch, oddities))
        return list(parts.T.astype(self.scorer.scale.dtype, order="C"))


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
    row's step in that table, `reason_1_value`, its own value as text, and `reason_1_lost`, the
    log-odds or points that it cost.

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
        job = _Writing(outputs, Kept.of(source, keep), fs, model.encoding.batch_rows)
        partitions = source.partitions(job.columns)
        storage.make_folder(fs, draft)
        oddities = _write_all(job, partitions, draft, session.engine)
        model.scorer.warn(oddities, source.place)
        return oddities.rows


@dataclass(frozen=True)
class _Writing:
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


def _write_all(job: _Writing, partitions: list[Partition], folder: str, engine: Engine) -> Oddities:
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


def _write(job: _Writing, partition: Partition, path: str) -> Oddities | str:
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
