"""A folder of scores that is filled only when all are written, and harms nothing else."""

import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fsspec import AbstractFileSystem

from fsauc_dist import storage
from fsauc_dist.errors import PathExists

_DONE = "_SUCCESS"
_OURS = re.compile(rf"scores-\d+\.parquet|{_DONE}")
_HIDDEN = re.compile(r"\.fsauc-(draft|earlier)-[0-9a-f]{32}")


@contextmanager
def published(fs: AbstractFileSystem, path: str, shown: str, overwrite: bool) -> Iterator[str]:
    """The name of a hidden folder, whose files move to `path` if the block ends well."""
    local = storage.is_local(fs)
    path = os.path.realpath(path) if local else path
    _earlier(fs, path, shown, overwrite)
    # A folder that exists is never replaced: it may be a mount point, and has a mode and an owner.
    within = not local or os.path.exists(path)
    draft = f"{path if within else posixpath.dirname(path)}/.fsauc-draft-{uuid.uuid4().hex}"
    try:
        yield draft
        storage.attempt("write", shown, lambda: fs.pipe_file(f"{draft}/{_DONE}", b""))
        earlier = _earlier(fs, path, shown, overwrite)
        with storage.naming("write", shown, storage.CHECK_ROOM):
            if local and not os.path.exists(path):
                os.rename(draft, path)
            else:
                _exchange(fs, draft, path, earlier)
    finally:
        storage.remove_folder(fs, draft)


def _earlier(fs: AbstractFileSystem, path: str, shown: str, overwrite: bool) -> list[str]:
    """The names of the files of an earlier result, if there is nothing else."""
    entries: list[Any] = storage.attempt(
        "list", shown, lambda: fs.ls(path, detail=True) if storage.describe(fs, path) else []
    )
    found = {
        name: entry["type"] != "directory" and bool(_OURS.fullmatch(name))
        for entry in entries
        if not _HIDDEN.fullmatch(name := entry["name"].removeprefix(f"{path}/"))
        and name not in ("", "lost+found")  # a folder's marker, and a new volume's own folder
    }
    if found and not overwrite:
        raise PathExists(f"{shown} already exists. Choose another path, or pass overwrite=True.")
    if not all(found.values()):
        raise PathExists(
            f"{shown} holds files that are not earlier scores, so it will not be overwritten. "
            "Choose another path, or delete it yourself."
        )
    return sorted(found)


def _exchange(fs: AbstractFileSystem, draft: str, path: str, earlier: list[str]) -> None:
    """_SUCCESS leaves first and arrives last. The earlier files are set aside until it has."""
    aside = f"{path}/.fsauc-earlier-{uuid.uuid4().hex}"
    written = storage.attempt("list", draft, lambda: fs.ls(draft, detail=False))
    names = sorted(map(posixpath.basename, written), reverse=True)
    if earlier and storage.is_local(fs):
        for name in names:
            storage.copy_access(f"{path}/{earlier[-1]}", f"{draft}/{name}")
    moves = [(f"{path}/{name}", f"{aside}/{name}") for name in earlier]
    moves += [(f"{draft}/{name}", f"{path}/{name}") for name in names]
    storage.make_folder(fs, aside)
    begun = []
    try:
        for move in moves:
            begun.append(move)
            storage.move_file(fs, *move)
    except BaseException:
        for origin, target in reversed(begun):
            if fs.exists(target):
                storage.move_file(fs, target, origin)
        storage.remove_folder(fs, aside)  # Not reached if an earlier file could not go back.
        raise
    storage.remove_folder(fs, aside)
