"""Finding the files of a data set."""

import errno
import glob
import hashlib
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from fsauc_dist import storage
from fsauc_dist.errors import FsaucError, PathNotFound, listing, suggestion, warn

ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?$")
_MARKS = {
    "Delta": re.compile(r"/_delta_log/"),
    "Hudi": re.compile(r"/\.hoodie(/|_partition_metadata)"),
    "Iceberg": re.compile(r"/metadata/[^/]*" + ICEBERG_METADATA.pattern),
}
Infos = dict[str, dict[str, Any]]  # fsspec's details, by path
_PARQUET = (".parquet", ".parq", ".pq")
_TEXT = re.compile(r"\.(csv|tsv|tab|txt)(\.(gz|zst|bz2|xz|zip))?$", re.IGNORECASE)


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


@dataclass(frozen=True)
class File:
    fs: AbstractFileSystem = field(repr=False)
    path: str
    size: int
    stamp: str  # empty for a table's file, which never changes
    root: str  # the folder that the user named, or that holds the file
    is_text: bool = False
    original: str = ""  # the place of the user's file, if this is a temporary copy,
    original_key: str = ""  # and its `key`

    @property
    def key(self) -> str:
        """A short hash, by which an update knows a file that the model has learnt."""
        return self.original_key or stamp_of_files([self])[:12]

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
    info = storage.describe(fs, path)
    # An object store may have an empty object under a folder's own name.
    if info and info["type"] == "file" and (info["size"] or not fs.isdir(path)):
        return _chosen(fs, [path], {path: info}, posixpath.dirname(path), shown)
    if info:
        root, infos = path, _find(fs, path)
    elif glob.has_magic(path):
        root = _literal_root(fs, path)
        infos = _matches(fs, root, path[len(root) :].strip("/").split("/"))
    else:
        parent, name = posixpath.split(path)
        near = map(posixpath.basename, fs.ls(parent, detail=False) if fs.isdir(parent) else [])
        hint = suggestion(name, near) or " Check the path."
        raise PathNotFound(f"No such file or folder: {shown}.{hint}")

    refuse_part_of_table(fs, root, infos, shown)
    folders = _ancestors(infos)
    names = [name for name in infos if name not in folders and not _hidden(name[len(root) :])]
    return _chosen(fs, sorted(names, key=natural), infos, root, shown)


def _ancestors(paths: Iterable[str]) -> set[str]:
    """The folders that hold these paths, at any depth."""
    folders, level = set[str](), set(paths)
    while level := set(map(posixpath.dirname, level)) - folders:
        folders |= level
    return folders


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


def _find(fs: AbstractFileSystem, folder: str) -> Infos:
    """Every file under a folder, links followed.

    fsspec takes a folder that it cannot list for an empty one, so each of those is listed again.
    """
    found = fs.find(folder, withdirs=True, detail=True)
    folders = {folder, *(name for name, info in found.items() if info["type"] == "directory")}
    for name in sorted(folders - _ancestors(found)):
        if not _hidden(name[len(folder) :]) and _children(fs, name):
            raise OSError(errno.EIO, "the listing was cut short", name)
    infos: Infos = {}
    for name, info in found.items():
        if name in folders or name.endswith("/"):
            continue
        if info.get("islink") and not _hidden(name[len(folder) :]):
            info = fs.info(name)
        infos |= _find(fs, name) if info["type"] == "directory" else {name: info}
    return infos


def _children(fs: AbstractFileSystem, folder: str) -> Infos:
    named = {info["name"].rstrip("/"): info for info in fs.ls(folder, detail=True)}
    return {name: info for name, info in named.items() if name != folder}


def _matches(fs: AbstractFileSystem, folder: str, pattern: list[str]) -> Infos:
    """The files that a glob matches, or that lie in a folder that it matches.

    `pattern` has the glob's parts below the folder. They are matched one at a time, since fsspec's
    own glob passes over a folder that it cannot list.
    """
    if not pattern:
        return _find(fs, folder)
    if "**" in pattern[0]:
        regex = re.compile("|".join(glob_translate("/".join(pattern) + end) for end in ("", "/**")))
        found = _find(fs, folder).items()
        return {name: info for name, info in found if regex.match(name[len(folder) + 1 :])}
    infos: Infos = {}
    for name, info in _children(fs, folder).items():
        if fnmatchcase(base := posixpath.basename(name), pattern[0]):
            if _hidden(base) and glob.has_magic(pattern[0]):
                infos[f"{name}/"] = info  # It is not read, but may mark a table.
                continue
            info = fs.info(name) if info.get("islink") else info
            if info["type"] == "directory":
                infos |= _matches(fs, name, pattern[1:])
            elif not pattern[1:]:
                infos[name] = info
    return infos


def _hidden(relative: str) -> bool:
    """Such as _SUCCESS, _temporary/ and checksums, but not a key such as _day=3."""
    parts = relative.split("/")
    marked = any(p.startswith(".") or (p.startswith("_") and "=" not in p) for p in parts)
    return marked or "lost+found" in parts or relative.endswith((".crc", "_$folder$"))


def _bare(path: str) -> bool:
    """Hive, Athena and Spark write Parquet or text with no extension, as 000000_0 or part-0."""
    name = re.sub(r"\.(gz|zst|bz2)$", "", posixpath.basename(path))
    return "." not in name and any(character.isdigit() for character in name)


def natural(path: str) -> list[Any]:
    """part.2 before part.10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", path))]
