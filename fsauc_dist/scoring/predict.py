"""Scores for every row, written as a folder of Parquet files by the workers."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem
from scipy.special import expit

from fsauc_dist import storage
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.base import Expected, Partition
from fsauc_dist.data.sources.open import engine_for
from fsauc_dist.data.sources.spool import write_tables
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.model import Model, as_model
from fsauc_dist.scoring.kept import Kept, NeedsNanoseconds
from fsauc_dist.scoring.publish import published

_OUTPUTS = ("score", "probability")


def predict(
    model: Model | storage.Location,
    data: Any,
    out: storage.Location,
    keep: Sequence[str] = (),
    *,
    overwrite: bool = False,
    engine: Any = "auto",
    storage_options: storage.StorageOptions = None,
    csv_options: dict[str, Any] | None = None,
    scratch: storage.Location | None = None,
    where: Any = None,
) -> int:
    """Write the kept columns, `score` and `probability` to the folder `out`. Return the row count.

    The files are written under a hidden name and moved into place when all are done. `overwrite`
    replaces an earlier result, and nothing else.
    """
    model = as_model(model, storage_options)
    keep = list(dict.fromkeys([keep] if isinstance(keep, str) else keep or ()))
    if clashes := [name for name in keep if name in _OUTPUTS]:
        raise FsaucError(
            f"Cannot keep column {clashes[0]!r}, as the output has its own. Rename it."
        )
    fs, path = storage.resolve(out, storage_options)
    engine = engine_for(data, engine)
    with (
        published(fs, path, storage.redact(out), overwrite) as draft,
        open_session(engine, storage_options, csv_options, scratch, where) as session,
    ):
        source = model.open(data, session, Expected(kept=keep))
        kept = Kept.of(source, keep)
        partitions = source.partitions(_columns(model, kept))
        storage.make_folder(fs, draft)
        return _write_all(model, partitions, kept, fs, draft, session.engine)


def _columns(model: Model, kept: Kept) -> list[str]:
    return list(dict.fromkeys([*model.encoding.columns, *kept.columns]))


def _schema(kept: Kept) -> pa.Schema:
    return pa.schema([*kept.fields, *((name, pa.float64()) for name in _OUTPUTS)])


def _write_all(
    model: Model,
    partitions: list[Partition],
    kept: Kept,
    fs: AbstractFileSystem,
    folder: str,
    engine: Engine,
) -> int:
    shared = engine.share((model, kept, fs))
    paths = [f"{folder}/scores-{k:06}.parquet" for k in range(len(partitions))]
    results = list(engine.map(_write, ((shared, *c) for c in zip(partitions, paths, strict=True))))
    if finer := {result for result in results if isinstance(result, str)}:
        storage.remove_folder(fs, folder)
        storage.make_folder(fs, folder)
        return _write_all(model, partitions, kept.with_nanoseconds(finer), fs, folder, engine)
    if not any(results):
        write_tables(fs, paths[0], [pa.RecordBatch.from_pylist([], _schema(kept))])
    return sum(results)


def _write(
    context: tuple[Model, Kept, AbstractFileSystem], partition: Partition, path: str
) -> int | str:
    """The count of rows, or the name of a kept column that turns out to need nanoseconds."""
    model, kept, fs = context
    schema = _schema(kept)

    def scored(batch: Batch) -> pa.RecordBatch:
        scores = model.score_batch(batch)
        return pa.record_batch([*kept.arrays(batch), scores, expit(scores)], schema=schema)

    batches = partition.batches(_columns(model, kept), model.batch_rows)
    try:
        return write_tables(fs, path, map(scored, batches))
    except NeedsNanoseconds as found:
        return found.column
