"""A Delta table's snapshot.

`deltalake` is not used for this: it refuses any table with a Spark vector column, and misreads a
folder whose name has a percent sign.
"""

import json
import os
import posixpath
import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from fsauc_dist import storage
from fsauc_dist.data.sources.declared import FIELD_ID, Declared
from fsauc_dist.data.sources.files import File
from fsauc_dist.data.sources.snapshot import Snapshot, parse_version, reading
from fsauc_dist.errors import FsaucError, listing

Action = dict[str, Any]
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.[-\w]{36})?\.(parquet|json)")
_OF_A_FILE = "path", "size", "modificationTime", "partitionValues", "deletionVector"
_COLUMNS = ["protocol", "metaData", "sidecar", *(f"add.{name}" for name in _OF_A_FILE)]
_SHREDDING = {"variantShredding", "variantShredding-preview"}
# Those that leave a file's rows as they are stored, or that are dealt with below.
_FEATURES = _SHREDDING | {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}
_TYPES = {
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "interval": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "variant": pa.struct({"metadata": pa.binary(), "value": pa.binary()}),
    "void": pa.null(),
}
# By a URL's first letters: deltalake's options, without their prefix, and their names in fsspec
_S3 = {"access_key_id": "key", "secret_access_key": "secret", "session_token": "token"}
_GCS = dict.fromkeys(
    ("service_account", "service_account_path", "application_credentials"), "token"
)
_AZURE = {name: name for name in ("account_name", "client_id", "client_secret", "tenant_id")}
_STORES = {"s3": _S3, "gs": _GCS, "ab": _AZURE, "az": _AZURE}


@dataclass
class LogState:
    protocol: Action = field(default_factory=dict)
    metadata: Action = field(default_factory=dict)
    files: dict[str, Action] = field(default_factory=dict)  # by decoded path

    def apply(self, actions: list[Action]) -> None:
        """A commit that changes a file's deletion vector removes and adds it, in either order."""
        for action in actions:
            if removed := action.get("remove"):
                self.files.pop(unquote(removed["path"]), None)
        for action in actions:
            self.protocol = action.get("protocol") or self.protocol
            self.metadata = action.get("metaData") or self.metadata
            if added := action.get("add"):
                self.files[unquote(added["path"])] = {name: added.get(name) for name in _OF_A_FILE}


class Log:
    def __init__(self, fs: AbstractFileSystem, root: str, place: str) -> None:
        self._fs, self._folder, self._place = fs, f"{root}/_delta_log", place
        self._commits: dict[int, str] = {}
        parts: dict[tuple[int, str], list[str]] = {}
        self._checkpoints: dict[int, list[str]] = {}  # only those that have all their parts
        for name in sorted(map(posixpath.basename, fs.ls(self._folder, detail=False))):
            if found := _COMMIT.fullmatch(name):
                self._commits[int(found[1])] = name
            elif found := _CHECKPOINT.fullmatch(name):
                (names := parts.setdefault((int(found[1]), found[2] or name), [])).append(name)
                if len(names) == int(found[2] or 1):
                    self._checkpoints[int(found[1])] = names
        self.latest = max([*self._commits, *self._checkpoints], default=0)

    def version_at(self, time: datetime) -> int:
        versions = list(self._commits)
        if not (count := bisect(versions, time.timestamp(), key=self._committed)):
            raise FsaucError(
                f"The log of the Delta table {self._place} has no version as old as {time}. "
                "Choose a later time."
            )
        return versions[count - 1]

    def state(self, version: int) -> LogState:
        start = max((k for k in self._checkpoints if k <= version), default=-1)
        commits = range(start + 1, version + 1)
        if not all(k in self._commits for k in commits):
            first = 0 if 0 in self._commits else min(self._checkpoints, default=None)
            raise FsaucError(
                f"The log of the Delta table {self._place} cannot give version {version}. "
                + (
                    f"Choose one from {first} to {self.latest}."
                    if first is not None and not first <= version <= self.latest
                    else "Some of its files are missing: restore them."
                )
            )
        state = LogState()
        for name in [*self._checkpoints.get(start, []), *(self._commits[k] for k in commits)]:
            state.apply(list(self._actions(name)))
        return state

    def _committed(self, version: int) -> float:
        """A commit's time in seconds, as Delta's readers take it: in-commit, or else its file's."""
        name = self._commits[version]
        info: Action = next((a["commitInfo"] for a in self._actions(name) if "commitInfo" in a), {})
        if milliseconds := info.get("inCommitTimestamp"):
            return milliseconds / 1000
        return int(self._fs.modified(f"{self._folder}/{name}").timestamp() * 1000) / 1000

    def _actions(self, name: str) -> Iterator[Action]:
        content = self._fs.cat_file(f"{self._folder}/{name}")
        if name.endswith(".json"):
            actions = [json.loads(line) for line in content.splitlines() if line.strip()]
        else:
            table = pq.ParquetFile(pa.BufferReader(content)).read(_COLUMNS)
            actions = table.to_pylist(maps_as_pydicts="strict")
        for action in actions:
            if sidecar := action.get("sidecar"):
                yield from self._actions(
                    f"_sidecars/{posixpath.basename(unquote(sidecar['path']))}"
                )
            else:
                yield action


_S3 |= dict.fromkeys(("endpoint", "endpoint_url"), "endpoint_url")
_AZURE |= dict.fromkeys(("account_key", "access_key"), "account_key")
_AZURE |= dict.fromkeys(("sas_token", "sas_key"), "sas_token")


def delta_snapshot(table: Any, options: storage.StorageOptions) -> Snapshot:
    """The version that this `DeltaTable` has loaded."""
    url = unquote(table.table_uri).removeprefix("file://")
    if options is None:
        options = _fsspec_options(url[:2], getattr(table, "_storage_options", None) or {})
    return delta_at(url.rstrip("/"), options, f"v{table.version()}")


def delta_at(url: str, options: storage.StorageOptions, suffix: str | None) -> Snapshot:
    """The table with this root, at the version that followed an @, or else its latest."""
    place, (fs, root) = storage.redact(url), storage.resolve(url, options)
    root = os.path.realpath(root) if storage.is_local(fs) else root.rstrip("/")
    with reading("Delta", place):
        log = Log(fs, root, place)
        version = _version(log, suffix, place)
        state = log.state(version)
        _check_readable(state, place)
        fields = json.loads(state.metadata["schemaString"])["fields"]
        mode = (state.metadata.get("configuration") or {}).get("delta.columnMapping.mode", "none")
        physical: dict[int, list[str]] = {}
        schema = pa.schema(_field(own, physical if mode != "none" else None) for own in fields)

        if mode == "none":  # The caller may respell a column, so note how the files spell it.
            physical = {k: [name] for k, name in enumerate(schema.names)}
            schema = pa.schema(f.with_metadata({FIELD_ID: str(k)}) for k, f in enumerate(schema))
        columns = map(schema.field, state.metadata["partitionColumns"])
        partitions = {physical[int(own.metadata[FIELD_ID])][0]: own for own in columns}
        files, keys, typed = [], [], cache(_partition_value)
        for path, added in sorted(state.files.items(), key=lambda f: (f[1]["modificationTime"], f)):
            if re.match(r"\w+:/", path):  # A shallow clone has the URLs of another table's files.
                at = storage.resolve(path, options)
            else:
                at = fs, posixpath.join(root, path)
            files.append(File(*at, added["size"], "", root))
            texts = added["partitionValues"] or {}
            keys.append({f.name: typed(texts.get(s), f.type) for s, f in partitions.items()})
    # A file may store a partition column too, but the log's value is the one that counts.
    unstored = frozenset(state.metadata["partitionColumns"])
    declared = Declared(schema, physical, by_id=mode == "id", unstored=unstored)
    shredded = _SHREDDING.intersection(state.protocol.get("readerFeatures") or ())
    flaws = {
        own["name"]: f"Column {own['name']!r} of {place} holds a shredded variant, which cannot "
        "be read. Leave it out, or store the values that you need as columns."
        for own in fields
        if shredded and '"variant"' in json.dumps(own["type"])
    }
    return Snapshot(place, f"{state.metadata['id']}@{version}", declared, files, keys, flaws)


def _version(log: Log, suffix: str | None, place: str) -> int:
    if suffix is None:
        return log.latest
    if re.fullmatch(r"\d{17}", suffix):  # Spark's way to write a time
        return log.version_at(datetime.strptime(suffix, "%Y%m%d%H%M%S%f").replace(tzinfo=UTC))
    asked = parse_version(suffix, place)
    return asked if isinstance(asked, int) else log.version_at(asked)


def _field(own: dict[str, Any], physical: dict[int, list[str]] | None) -> pa.Field:
    """With column mapping, this notes each field's `physical` name under its id."""
    mapping, metadata = own.get("metadata") or {}, None
    if physical is not None and (number := mapping.get("delta.columnMapping.id")) is not None:
        physical[number] = [mapping["delta.columnMapping.physicalName"]]
        metadata = {FIELD_ID: str(number)}
    return pa.field(own["name"], _type(own["type"], physical), metadata=metadata)


def _type(own: Any, physical: dict[int, list[str]] | None) -> pa.DataType:
    match own:
        case {"type": "struct"}:
            return pa.struct([_field(inner, physical) for inner in own["fields"]])
        case {"type": "array"}:
            return pa.list_(_type(own["elementType"], physical))
        case {"type": "map"}:
            return pa.map_(_type(own["keyType"], physical), _type(own["valueType"], physical))
        case {"type": "udt"}:
            return _type(own["sqlType"], physical)
    name, *details = re.findall(r"\w+", own)
    return pa.decimal128(*map(int, details)) if name == "decimal" else _TYPES[name]


def _partition_value(text: str | None, dtype: pa.DataType) -> pa.Scalar:
    if text and pa.types.is_timestamp(dtype):
        return pa.scalar(datetime.fromisoformat(text), dtype)
    return pa.scalar(text or None, pa.string()).cast(dtype)


def _fsspec_options(store: str, given: dict[str, str]) -> dict[str, Any]:
    """A `DeltaTable`'s own credentials, as fsspec takes them."""
    plain = {
        re.sub("^(aws|google|azure_storage|azure)_", "", k.lower()): v for k, v in given.items()
    }
    options: dict[str, Any] = {
        key: plain[name] for name, key in _STORES.get(store, {}).items() if plain.get(name)
    }
    if store == "gs" and "service_account_key" in plain:
        options["token"] = json.loads(plain["service_account_key"])
    if store == "s3":
        options["anon"] = plain.get("skip_signature", "").lower() == "true"
        options["client_kwargs"] = {
            "region_name": plain.get("region") or plain.get("default_region")
        }
    return options


def _check_readable(state: LogState, place: str) -> None:
    unknown = sorted(set(state.protocol.get("readerFeatures") or ()) - _FEATURES)
    if (version := state.protocol["minReaderVersion"]) > 3 or unknown:
        raise FsaucError(
            f"The Delta table {place} needs the reader features "
            f"{listing(unknown) or f'of version {version}'}, which are not supported. "
            "Export its rows as Parquet."
        )
    if any(added["deletionVector"] for added in state.files.values()):
        raise FsaucError(
            f"The Delta table {place} has deletion vectors, which are not applied. Rewrite its "
            "files without the deleted rows first: REORG TABLE ... APPLY (PURGE)."
        )
