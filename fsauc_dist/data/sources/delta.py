"""A Delta table's snapshot, as `deltalake` lists it."""

from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from fsauc_dist import storage
from fsauc_dist.data.sources.files import File
from fsauc_dist.data.sources.footer import Declared
from fsauc_dist.data.sources.names import folded
from fsauc_dist.data.sources.snapshot import Snapshot, reading
from fsauc_dist.errors import FsaucError, listing, require

# Those that leave a file's rows as they are stored, or that are dealt with below.
_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}
_S3_NAMES = {  # s3fs's, and deltalake's
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "endpoint_url": "endpoint_url",
    "region_name": "region",
    "anon": "skip_signature",
}


def delta_at(url: str, options: storage.StorageOptions) -> Snapshot:
    require("delta", "Reading a Delta table", "deltalake")
    from deltalake import DeltaTable

    given = (options or {}) | (options or {}).get("client_kwargs", {})
    own = {k: str(v) for k, v in given.items() if isinstance(v, str | bool)}
    if url.startswith("s3"):
        own = {f"aws_{_S3_NAMES[k]}" if k in _S3_NAMES else k: v for k, v in own.items()}
        if own.get("aws_endpoint_url", "").startswith("http://"):
            own["allow_http"] = "true"
    with reading("Delta", storage.redact(url)):
        return delta_snapshot(DeltaTable(url, storage_options=own or None), options)


def delta_snapshot(table: Any, options: storage.StorageOptions) -> Snapshot:
    """The version that this `DeltaTable` has loaded."""
    url = unquote(table.table_uri).removeprefix("file://").rstrip("/")
    place = storage.redact(url)
    if options is None and url.startswith("s3"):
        options = _s3_options(getattr(table, "_storage_options", None) or {})
    fs, root = storage.resolve(url, options)
    with reading("Delta", place):
        _check_readable(table, place)
        schema, metadata = pa.schema(table.schema().to_arrow()), table.metadata()
        mode = metadata.configuration.get("delta.columnMapping.mode", "none")
        actions = pa.table(table.get_add_actions())
    actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    files = []
    for path, size in zip(actions["path"].to_pylist(), actions["size_bytes"], strict=True):
        path = unquote(path)  # A shallow clone has the whole URLs of another table's files.
        at = storage.resolve(path, options) if ":/" in path else (fs, f"{root}/{path}")
        files.append(File(*at, size.as_py(), "", root))
    keys: list[dict[str, pa.Scalar]] = [{} for _ in files]
    for name in metadata.partition_columns if files else ():
        values = actions["partition"].combine_chunks().field(name).cast(schema.field(name).type)
        for own, value in zip(keys, values, strict=True):
            own[name] = value
    version = f"{metadata.id}@{table.version()}"
    return Snapshot(place, version, _declared(schema, mode), files, keys)


def _s3_options(given: dict[str, str]) -> dict[str, Any]:
    own = {name.lower().removeprefix("aws_"): value for name, value in given.items()}
    own.setdefault("endpoint_url", own.get("endpoint", ""))
    options: dict[str, Any] = {k: own[name] for k, name in _S3_NAMES.items() if own.get(name)}
    options["anon"] = options.get("anon", "").lower() == "true"
    options["client_kwargs"] = {"region_name": options.pop("region_name", None)}
    return options


def _check_readable(table: Any, place: str) -> None:
    features = set(table.protocol().reader_features or ())
    if unknown := sorted(features - _FEATURES):
        raise FsaucError(
            f"The Delta table {place} needs the reader features {listing(unknown)}, which are "
            "not supported. Export its rows as Parquet."
        )
    if "deletionVectors" in features and any(b.num_rows for b in table.deletion_vectors()):
        raise FsaucError(
            f"The Delta table {place} has deletion vectors, which are not applied. Rewrite its "
            "files without the deleted rows first: REORG TABLE ... APPLY (PURGE)."
        )


def _declared(schema: pa.Schema, mode: str) -> Declared:
    if mode == "none":
        return Declared(schema, {folded(name): name for name in schema.names})
    names = {f.metadata[b"delta.columnMapping.physicalName"].decode(): f.name for f in schema}
    ids = {int(f.metadata[b"delta.columnMapping.id"]): f.name for f in schema if mode == "id"}
    return Declared(schema, names, ids)
