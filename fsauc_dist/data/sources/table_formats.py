"""Telling a table from a folder. A table's files also hold rows that it no longer has."""

import posixpath
import re
from collections.abc import Iterable

from fsspec import AbstractFileSystem

from fsauc_dist.errors import FsaucError

ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?$")
_MARKS = {
    "Delta": re.compile(r"/_delta_log/"),
    "Hudi": re.compile(r"/\.hoodie(/|_partition_metadata)"),
    "Iceberg": re.compile(r"/metadata/[^/]*" + ICEBERG_METADATA.pattern),
}


def table_format(fs: AbstractFileSystem, folder: str) -> str | None:
    """The format of the table that has this root, if any does."""
    if fs.isdir(f"{folder}/_delta_log"):
        return "Delta"
    if fs.isdir(f"{folder}/.hoodie"):
        return "Hudi"
    names = fs.ls(f"{folder}/metadata", detail=False) if fs.isdir(f"{folder}/metadata") else []
    return "Iceberg" if any(map(ICEBERG_METADATA.search, names)) else None


def refuse_part_of_table(
    fs: AbstractFileSystem, root: str, paths: Iterable[str], shown: str
) -> None:
    """Stop if these files, which were found under `root`, belong to a table."""
    for path in paths:
        for name, mark in _MARKS.items():
            if found := mark.search(path, len(root)):
                raise refusal(name, shown, path[: found.start()])
    while "=" in posixpath.basename(root):
        root = posixpath.dirname(root)
    for folder in [root, posixpath.dirname(root)][: 1 + root.endswith("/data")]:
        if folder and (kind := table_format(fs, folder)):
            raise refusal(kind, shown, folder)


def refusal(name: str, shown: str, root: str) -> FsaucError:
    remedy = "Pass the table's own path alone, and choose rows with where."
    if name == "Hudi":
        remedy = "Hudi is not supported: export its snapshot as Parquet, Delta or Iceberg."
    return FsaucError(
        f"{shown} has files of the {name} table {root}, which may hold replaced or deleted rows. "
        + remedy
    )
