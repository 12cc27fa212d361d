"""Scores for every row, written as a folder of Parquet files by the workers."""

import posixpath
import re
import uuid
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem
from scipy.special import expit

from fsauc_dist import storage
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.data.sources.open import engine_for
from fsauc_dist.data.sources.staging import write_tables
from fsauc_dist.engines.base import Engine
from fsauc_dist.engines.session import open_session
from fsauc_dist.errors import FsaucError, PathExists, StorageError
from fsauc_dist.model.model import Model, as_model

_OUTPUTS = ("score", "probability")
_OURS = re.compile(r"scores-\d+\.parquet|_SUCCESS")
_DRAFT = re.compile(r"\.fsauc-draft-[0-9a-f]{32}")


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
    _check_target(fs, path, storage.redact(out), overwrite)
    parent = posixpath.dirname(path)
    # At the top of a bucket there is no folder above, so the draft goes within.
    draft = f"{parent if storage.is_local(fs) else path}/.fsauc-draft-{uuid.uuid4().hex}"
    try:
        with open_session(
            engine_for(data, engine), storage_options, csv_options, scratch, where
        ) as session:
            source = model.open(data, session)
            source.require(keep, "keep")
            fields = [_decoded(source.schema.field(name)) for name in keep]
            schema = pa.schema([*fields, *((name, pa.float64()) for name in _OUTPUTS)])
            partitions = source.partitions(list(dict.fromkeys([*model.encoding.columns, *keep])))
            storage.make_folder(fs, draft)
            rows = _write_all(model, partitions, schema, fs, draft, session.engine)
        _check_target(fs, path, storage.redact(out), overwrite)
        _publish(fs, draft, path)
    except OSError as error:
        if isinstance(error, FsaucError):
            raise
        raise StorageError(f"Cannot write {storage.redact(out)}: {storage.redact(error)}") from None
    finally:
        if fs.exists(draft):
            fs.rm(draft, recursive=True)
    return rows


def _decoded(field: pa.Field) -> tuple[str, pa.DataType]:
    """Each partition has a dictionary of its own, so the values are what is kept."""
    return field.name, field.type.value_type if pa.types.is_dictionary(field.type) else field.type


def _visible(fs: AbstractFileSystem, path: str) -> list[str]:
    entries = fs.ls(path, detail=False) if fs.exists(path) else []
    return [entry for entry in entries if not _DRAFT.fullmatch(posixpath.basename(entry))]


def _check_target(fs: AbstractFileSystem, path: str, shown: str, overwrite: bool) -> None:
    try:
        found = _visible(fs, path)
    except Exception as error:  # Each object store has exception classes of its own.
        raise StorageError(
            f"Cannot list {shown}: {storage.redact(error)}. Check the path and storage_options."
        ) from None
    if found and not overwrite:
        raise PathExists(f"{shown} already exists. Choose another path, or pass overwrite=True.")
    if not all(_OURS.fullmatch(posixpath.basename(entry)) for entry in found):
        raise PathExists(
            f"{shown} holds files that are not earlier scores, so it will not be overwritten. "
            "Choose another path, or delete it yourself."
        )


def _write_all(
    model: Model,
    partitions: list[Partition],
    schema: pa.Schema,
    fs: AbstractFileSystem,
    folder: str,
    engine: Engine,
) -> int:
    shared = engine.share((model, schema, fs))
    paths = [f"{folder}/scores-{k:06}.parquet" for k in range(len(partitions))]
    counts = list(engine.map(_write, ((shared, *c) for c in zip(partitions, paths, strict=True))))
    if not any(counts):
        write_tables(fs, paths[0], [pa.RecordBatch.from_pylist([], schema)])
    fs.pipe_file(f"{folder}/_SUCCESS", b"")
    return sum(counts)


def _write(
    context: tuple[Model, pa.Schema, AbstractFileSystem], partition: Partition, path: str
) -> int:
    model, schema, fs = context
    kept = list(schema)[: -len(_OUTPUTS)]

    def scored(batch: Batch) -> pa.RecordBatch:
        scores = model.score_batch(batch)
        return pa.record_batch(
            [*(_kept(batch, f) for f in kept), scores, expit(scores)], schema=schema
        )

    columns = list(dict.fromkeys([*model.encoding.columns, *(field.name for field in kept)]))
    return write_tables(fs, path, map(scored, partition.batches(columns, model.batch_rows)))


def _kept(batch: Batch, field: pa.Field) -> pa.Array:
    try:
        return batch.table[field.name].cast(field.type)
    except pa.ArrowException as error:
        problem = f"does not fit the type {field.type} that it has elsewhere ({error})"
        raise batch.error(field.name, problem, "Give it one type in every file.") from None


def _publish(fs: AbstractFileSystem, draft: str, path: str) -> None:
    if storage.is_local(fs):
        old = f"{draft}.old"
        if fs.exists(path):
            fs.mv(path, old, recursive=True)
        fs.mv(draft, path, recursive=True)
        if fs.exists(old):
            fs.rm(old, recursive=True)
        return
    # An object store cannot rename a folder, so _SUCCESS goes first and comes back last.
    for entry in sorted(_visible(fs, path)):
        fs.rm_file(entry)
    for entry in sorted(fs.ls(draft, detail=False), key=lambda entry: entry.endswith("_SUCCESS")):
        fs.mv(entry, f"{path}/{posixpath.basename(entry)}")
