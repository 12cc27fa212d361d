"""An Iceberg table's snapshot, as `pyiceberg` plans it."""

import posixpath
import re
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable
from pyiceberg.transforms import IdentityTransform

from fsauc_dist import storage
from fsauc_dist.data.sources.files import File
from fsauc_dist.data.sources.footer import Declared
from fsauc_dist.data.sources.hive import Keys
from fsauc_dist.data.sources.snapshot import Snapshot, reading
from fsauc_dist.data.sources.table_formats import ICEBERG_METADATA
from fsauc_dist.errors import FsaucError, listing

_S3_NAMES = {  # s3fs's, and pyiceberg's
    "key": "access-key-id",
    "secret": "secret-access-key",
    "token": "session-token",
    "endpoint_url": "endpoint",
}


class _Storage(FsspecFileIO):
    """Gives pyiceberg the file systems that `storage_options` describe."""

    def __init__(self, options: storage.StorageOptions) -> None:
        super().__init__({})
        self._options = options

    def new_input(self, location: str) -> FsspecInputFile:
        fs, path = storage.resolve(location, self._options)
        return FsspecInputFile(path, fs)


def iceberg_at(url: str, options: storage.StorageOptions) -> Snapshot:
    """The table with this root, or this metadata file."""
    place, io = storage.redact(url), _Storage(options)
    with reading("Iceberg", place):
        if not ICEBERG_METADATA.search(url):
            fs, root = storage.resolve(url, options)
            url = storage.join(url, f"metadata/{_current(fs, f'{root}/metadata', place)}")
        metadata = FromInputFile.table_metadata(io.new_input(url))
        table = StaticTable(("table",), metadata, url, io, NoopCatalog("none"))
    return iceberg_snapshot(table, options)


def _current(fs: AbstractFileSystem, folder: str, place: str) -> str:
    """The last of the numbered metadata files. A version hint is allowed to lag behind it."""
    versions: dict[int, list[str]] = {}
    for name in map(posixpath.basename, fs.ls(folder, detail=False)):
        if ICEBERG_METADATA.search(name) and (number := re.match(r"v?(\d+)[-.]", name)):
            versions.setdefault(int(number[1]), []).append(name)
    # Two last files are rival commits. Two first ones are a table made again in the same place.
    for rivals in [versions[max(versions)], versions[min(versions)]] if versions else [[]]:
        if len(rivals) != 1:
            raise FsaucError(
                f"Only its catalog knows the current version of the Iceberg table {place} "
                f"({listing(rivals) or 'none is numbered'}). Pass the table from "
                "catalog.load_table(), or its current metadata file."
            )
    return versions[max(versions)][0]


def iceberg_snapshot(table: Any, options: storage.StorageOptions) -> Snapshot:
    """The current snapshot of this `pyiceberg` table."""
    place, schema = storage.redact(table.location()), table.schema()
    if options is None and place.startswith("s3"):
        given = table.io.properties
        options = {k: given[f"s3.{v}"] for k, v in _S3_NAMES.items() if f"s3.{v}" in given}
    with reading("Iceberg", place):
        tasks = list(table.scan().plan_files())  # This refuses equality deletes.
        arrow = schema_to_pyarrow(schema, include_field_ids=False)
        by_id = {field.field_id: field.name for field in schema.fields}
        mapped = [field for field in table.name_mapping() or () if field.field_id in by_id]
        by_name = {name: by_id[field.field_id] for field in mapped for name in field.names}
        files, keys = [], []
        for task in tasks:
            _check_readable(task, place)
            fs, path = storage.resolve(task.file.file_path, options)
            files.append(File(fs, path, task.file.file_size_in_bytes, "", ""))
            keys.append(_constants(table, task.file, by_id, arrow))
    metadata = table.metadata
    version = f"{metadata.table_uuid}@{metadata.current_snapshot_id}.{schema.schema_id}"
    return Snapshot(place, version, Declared(arrow, by_name, by_id), files, keys)


def _check_readable(task: Any, place: str) -> None:
    if task.delete_files:
        raise FsaucError(
            f"The Iceberg table {place} has row-level deletes (delete files), which are not "
            "applied. Rewrite its files without the deleted rows first: rewrite_data_files."
        )
    if task.file.file_format != FileFormat.PARQUET:
        raise FsaucError(
            f"The Iceberg table {place} has {task.file.file_format.name} files. "
            "Rewrite them as Parquet."
        )


def _constants(table: Any, file: Any, by_id: dict[int, str], arrow: pa.Schema) -> Keys:
    """Partition values, which files that were added to the table may not store."""
    values = {
        by_id[field.source_id]: file.partition[k]
        for k, field in enumerate(table.specs()[file.spec_id].fields)
        if isinstance(field.transform, IdentityTransform) and field.source_id in by_id
    }
    for field in table.schema().fields:
        if field.initial_default is not None and field.field_id not in (file.value_counts or {}):
            values.setdefault(field.name, field.initial_default)
    return {name: pa.scalar(value, arrow.field(name).type) for name, value in values.items()}
