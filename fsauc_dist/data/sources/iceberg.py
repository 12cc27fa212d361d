"""An Iceberg table's snapshot, as `pyiceberg` plans it."""

import posixpath
import re
from collections.abc import Iterable
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from fsspec import AbstractFileSystem
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.fsspec import SCHEME_TO_FS, FsspecFileIO, FsspecInputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable
from pyiceberg.transforms import IdentityTransform

from fsauc_dist import storage
from fsauc_dist.data.sources.declared import Declared
from fsauc_dist.data.sources.files import ICEBERG_METADATA, File
from fsauc_dist.data.sources.hive import Keys
from fsauc_dist.data.sources.snapshot import Snapshot, parse_version, reading
from fsauc_dist.errors import FsaucError, listing, warn


class _Storage(FsspecFileIO):
    """Gives pyiceberg the file systems that `storage_options` describe."""

    def __init__(self, options: storage.StorageOptions) -> None:
        super().__init__({})
        self._options = options

    def new_input(self, location: str) -> FsspecInputFile:
        fs, path = storage.resolve(location, self._options)
        return FsspecInputFile(path, fs)


def iceberg_at(url: str, options: storage.StorageOptions, suffix: str | None) -> Snapshot:
    """The table with this root, or this metadata file."""
    place, io = storage.redact(url), _Storage(options)
    with reading("Iceberg", place):
        if not ICEBERG_METADATA.search(url):
            fs, root = storage.resolve(url, options)
            url = storage.join(url, f"metadata/{_current(fs, f'{root}/metadata', place)}")
        metadata = FromInputFile.table_metadata(io.new_input(url))
        table = StaticTable(("table",), metadata, url, io, NoopCatalog("none"))
    return iceberg_snapshot(table, options, suffix)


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


def iceberg_snapshot(table: Any, options: storage.StorageOptions, suffix: str | None) -> Snapshot:
    """The snapshot of this `pyiceberg` table that followed an @, or else its current one."""
    place, metadata = storage.redact(table.location()), table.metadata
    own_options = cache(partial(_own_options, table.io.properties, place))
    with reading("Iceberg", place):
        scan = table.scan(snapshot_id=None if suffix is None else _chosen(table, suffix, place))
        tasks = list(scan.plan_files())  # This refuses equality deletes.
        # A branch is still being written, so unlike a tag it has the table's current schema.
        is_branch = suffix in metadata.refs and metadata.refs[suffix].snapshot_ref_type == "branch"
        schema = table.schema() if is_branch else scan.projection()
        arrow = schema_to_pyarrow(schema)
        columns = {field.field_id: arrow.field(field.name) for field in schema.fields}
        files, keys = [], []
        for task in tasks:
            _check_readable(task, place)
            url = task.file.file_path
            access = own_options(urlsplit(url).scheme) if options is None else options
            fs, path = storage.resolve(url, access)
            files.append(File(fs, path, task.file.file_size_in_bytes, "", ""))
            keys.append(_partition_values(table, task.file, columns))
        defaults = {
            field.name: pa.scalar(field.initial_default, columns[field.field_id].type)
            for field in schema.fields
            if field.initial_default is not None
        }
    declared = Declared(arrow, _mapped(table.name_mapping() or ()), by_id=True, defaults=defaults)
    number = scan.snapshot_id or metadata.current_snapshot_id
    version = f"{metadata.table_uuid}@{number}.{schema.schema_id}"
    return Snapshot(place, version, declared, files, keys)


def _chosen(table: Any, suffix: str, place: str) -> int:
    """The id of the snapshot with this tag, branch, id or time."""
    if not (snapshot := table.snapshot_by_name(suffix)):
        if isinstance(asked := parse_version(suffix, place), int):
            snapshot = table.snapshot_by_id(asked)
        else:
            snapshot = table.snapshot_as_of_timestamp(round(asked.timestamp() * 1000))
    if not snapshot:
        latest = listing([own.snapshot_id for own in reversed(table.snapshots())])
        raise FsaucError(
            f"The Iceberg table {place} has no snapshot for @{suffix}. Choose a later time, or "
            f"one of its ids, which from the latest are {latest}."
        )
    return snapshot.snapshot_id


def _own_options(properties: dict[str, Any], place: str, scheme: str) -> dict[str, Any]:
    """The table's own credentials, as fsspec takes them. A signer would not reach the workers."""
    unused = [name for name in properties if name.endswith((".role-arn", ".signer"))]
    if unused and scheme.startswith("s3"):
        warn(
            f"The files of the Iceberg table {place} are read without its {listing(unused)}. "
            "Pass storage_options that can read them."
        )
    usable = {name: value for name, value in properties.items() if name not in unused}
    return FsspecFileIO(usable).get_fs(scheme).storage_options if scheme in SCHEME_TO_FS else {}


def _mapped(fields: Iterable[Any]) -> dict[int, list[str]]:
    """By id, the names of fields at any depth, in files that were added with no ids."""
    names: dict[int, list[str]] = {}
    for field in fields:
        names |= {field.field_id: list(field.names)} | _mapped(field.fields)
    return names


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


def _partition_values(table: Any, file: Any, columns: dict[int, pa.Field]) -> Keys:
    """Files that were added to the table may not store them."""
    return {
        column.name: pa.scalar(file.partition[k], column.type)
        for k, field in enumerate(table.specs()[file.spec_id].fields)
        if isinstance(field.transform, IdentityTransform)
        and (column := columns.get(field.source_id))
    }
