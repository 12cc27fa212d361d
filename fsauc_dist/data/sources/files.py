"""Finding the files of a data set, and the Hive keys in their paths."""

import glob
import posixpath
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem

from fsauc_dist import storage
from fsauc_dist.errors import FsaucError, PathNotFound, StorageError, listing, suggestion, warn

_PARQUET = (".parquet", ".parq", ".pq")
_TEXT = re.compile(r"\.(csv|tsv|tab|txt)(\.(gz|zst|bz2|xz|zip))?$", re.IGNORECASE)
_NULL_KEYS = {"__HIVE_DEFAULT_PARTITION__", "NULL"}


@dataclass(frozen=True)
class File:
    fs: AbstractFileSystem = field(repr=False)
    path: str
    size: int
    stamp: str
    root: str  # the folder that the user named, or that holds the file

    @property
    def place(self) -> str:
        url = self.path if storage.is_local(self.fs) else self.fs.unstrip_protocol(self.path)
        return storage.redact(url)

    @property
    def is_text(self) -> bool:
        return bool(_TEXT.search(self.path))


def stamp_of(info: dict[str, Any]) -> str:
    """Changes when the file does. Each store has its own name for that."""
    names = "ETag", "etag", "generation", "mtime", "last_modified", "LastModified"
    return f"{info['size']}:{next((info[name] for name in names if info.get(name)), '')}"


def list_files(locations: list[storage.Location], options: storage.StorageOptions) -> list[File]:
    """In the order given, and by name within a folder: the same order on every system."""
    files = {}
    for location in locations:
        fs, path = storage.resolve(location, options)
        try:
            found = _expand(fs, path, storage.redact(location))
        except FsaucError:
            raise
        except Exception as error:  # Each object store has exception classes of its own.
            raise StorageError(
                f"Cannot list {storage.redact(location)}: {storage.redact(error)}. "
                "Check the path and storage_options."
            ) from None
        files.update({(fs.protocol, file.path): file for file in found})
    return list(files.values())


def _expand(fs: AbstractFileSystem, path: str, shown: str) -> list[File]:
    if fs.isfile(path):
        info = fs.info(path)
        return [File(fs, path, info["size"], stamp_of(info), posixpath.dirname(path))]
    if fs.isdir(path):
        root, infos = path, _find(fs, path)
    elif glob.has_magic(path):
        root, infos = posixpath.dirname(re.split(r"[*?\[]", path)[0]), {}
        for match, info in fs.glob(path, detail=True).items():
            infos |= _find(fs, match) if info["type"] == "directory" else {match: info}
    else:
        parent, name = posixpath.split(path)
        near = map(posixpath.basename, fs.ls(parent, detail=False) if fs.isdir(parent) else [])
        hint = suggestion(name, near) or " Check the path."
        raise PathNotFound(f"No such file or folder: {shown}.{hint}")

    names = sorted((name for name in infos if not _hidden(name[len(root) :])), key=_natural)
    parquet = [name for name in names if name.lower().endswith(_PARQUET) or _bare(name)]
    chosen = parquet or [name for name in names if _TEXT.search(name)] or names
    if not chosen:
        raise PathNotFound(f"There are no data files in {shown}. Check the path.")
    if others := sorted(set(names) - set(chosen)):
        warn(f"Files of another type in {shown} are not read: {listing(others, 3)}.")
    return [File(fs, name, infos[name]["size"], stamp_of(infos[name]), root) for name in chosen]


def _find(fs: AbstractFileSystem, folder: str) -> dict[str, dict[str, Any]]:
    infos: dict[str, dict[str, Any]] = {}
    for name, info in fs.find(folder, detail=True).items():
        if info.get("islink") and fs.isdir(name):  # The search does not follow links.
            infos |= _find(fs, f"{name}/.")
        elif not name.endswith("/"):
            infos[name.replace("/./", "/")] = fs.info(name) if info.get("islink") else info
    return infos


def _hidden(relative: str) -> bool:
    """Such as _SUCCESS, _temporary/ and checksums, but not a key such as _day=3."""
    parts = relative.split("/")
    return any(p.startswith(".") or (p.startswith("_") and "=" not in p) for p in parts) or (
        relative.endswith((".crc", "_$folder$"))
    )


def _bare(path: str) -> bool:
    """Hive and Athena write Parquet with no extension, under names like 000000_0."""
    name = posixpath.basename(path)
    return "." not in name and any(character.isdigit() for character in name)


def _natural(path: str) -> list[Any]:
    """part.2 before part.10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", path))]


def hive_keys(files: list[File]) -> tuple[list[dict[str, pa.Scalar]], set[str]]:
    """Each file's key=value folders, and the keys that lie above what the user named."""
    texts = [_keys(posixpath.dirname(file.path)) for file in files]
    scalars = {}
    for name in {name for keys in texts for name in keys}:
        values = list({keys[name] for keys in texts if name in keys})
        column = pa.array([None if value in _NULL_KEYS else value for value in values], pa.string())
        for dtype in pa.int64(), pa.float64(), pa.bool_(), pa.string():
            try:
                scalars[name] = dict(zip(values, column.cast(dtype), strict=True))
                break
            except pa.ArrowInvalid:
                continue
    common = posixpath.commonpath([f"/{file.root}" for file in files])
    typed = [{name: scalars[name][value] for name, value in keys.items()} for keys in texts]
    return typed, set(_keys(common))


def _keys(folder: str) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in folder.split("/") if "=" in part[1:])
    return {unquote(name): unquote(value) for name, value in pairs}
