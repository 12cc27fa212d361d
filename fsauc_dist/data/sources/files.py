"""Finding the files of a data set."""

import glob
import hashlib
import posixpath
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath as Posix
from typing import Any

from fsspec import AbstractFileSystem

from fsauc_dist import storage
from fsauc_dist.data.sources.table_formats import refuse_part_of_table
from fsauc_dist.errors import PathNotFound, listing, suggestion, warn

_PARQUET = (".parquet", ".parq", ".pq")
_TEXT = re.compile(r"\.(csv|tsv|tab|txt)(\.(gz|zst|bz2|xz|zip))?$", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    fs: AbstractFileSystem = field(repr=False)
    path: str
    size: int
    stamp: str  # empty for a table's file, which never changes
    root: str  # the folder that the user named, or that holds the file
    is_text: bool = False
    original: str = ""  # the place of the user's file, if this is a temporary copy

    @property
    def place(self) -> str:
        url = self.path if storage.is_local(self.fs) else self.fs.unstrip_protocol(self.path)
        return self.original or storage.redact(url)


def stamp_of(info: dict[str, Any]) -> str:
    """Changes when the file does. Each store has its own name for that."""
    names = "ETag", "etag", "generation", "mtime", "last_modified", "LastModified"
    return f"{info['size']}:{next((info[name] for name in names if info.get(name)), '')}"


def stamp_of_files(files: list[File]) -> str:
    text = "\n".join(f"{file.path}\t{file.stamp}" for file in files)
    return hashlib.sha256(text.encode()).hexdigest()


def list_files(locations: list[storage.Location], options: storage.StorageOptions) -> list[File]:
    """In the order given, and by name within a folder: the same order on every system."""
    files = {}
    for location in locations:
        fs, path = storage.resolve(location, options)
        shown = storage.redact(location)
        found = storage.attempt("list", shown, partial(_expand, fs, path, shown))
        files.update({(fs.protocol, file.path): file for file in found})
    return list(files.values())


def _expand(fs: AbstractFileSystem, path: str, shown: str) -> list[File]:
    # An object store may have an empty object under a folder's own name.
    if fs.isfile(path) and ((info := fs.info(path))["size"] or not fs.isdir(path)):
        root, infos = posixpath.dirname(path), {path: info}
        return _chosen(fs, [path], infos, root, shown)
    if fs.isdir(path):
        root, infos = path, _find(fs, path)
    elif glob.has_magic(path):
        root, infos = _literal_root(fs, path), {}
        for match, info in fs.glob(glob.escape(root) + path[len(root) :], detail=True).items():
            infos |= _find(fs, match) if info["type"] == "directory" else {match: info}
    else:
        parent, name = posixpath.split(path)
        near = map(posixpath.basename, fs.ls(parent, detail=False) if fs.isdir(parent) else [])
        hint = suggestion(name, near) or " Check the path."
        raise PathNotFound(f"No such file or folder: {shown}.{hint}")

    refuse_part_of_table(fs, root, infos, shown)
    folders = {
        str(up) for one in set(map(posixpath.dirname, infos)) for up in Posix(one, "_").parents
    }
    names = [name for name in infos if name not in folders and not _hidden(name[len(root) :])]
    return _chosen(fs, sorted(names, key=natural), infos, root, shown)


def _literal_root(fs: AbstractFileSystem, pattern: str) -> str:
    """The folders before the first wildcard. One that exists as it is written has none."""
    root = posixpath.dirname(pattern)
    while glob.has_magic(root) and not fs.isdir(root):
        root = posixpath.dirname(root)
    return root


def _chosen(
    fs: AbstractFileSystem, names: list[str], infos: dict[str, Any], root: str, shown: str
) -> list[File]:
    """The Parquet files or, failing those, the text files."""
    parquet = {name for name in names if name.lower().endswith(_PARQUET)}
    text = {name for name in names if _TEXT.search(name)}
    if bare := [name for name in names if _bare(name)]:
        first = next((name for name in bare if infos[name]["size"]), None)
        if parquet or (fs.cat_file(first, start=0, end=4) == b"PAR1" if first else not text):
            parquet.update(bare)
        elif not text:
            text.update(bare)
    chosen = parquet or text or set(names)
    if not chosen:
        raise PathNotFound(f"There are no data files in {shown}. Check the path.")
    if others := sorted(set(names) - chosen):
        warn(f"Files of another type in {shown} are not read: {listing(others, 3)}.")
    return [
        File(fs, name, infos[name]["size"], stamp_of(infos[name]), root, chosen is text)
        for name in names
        if name in chosen
    ]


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
    """Hive, Athena and Spark write Parquet or text with no extension, as 000000_0 or part-0."""
    name = re.sub(r"\.(gz|zst|bz2)$", "", posixpath.basename(path))
    return "." not in name and any(character.isdigit() for character in name)


def natural(path: str) -> list[Any]:
    """part.2 before part.10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", path))]
