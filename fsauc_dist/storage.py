"""Whole files on any fsspec file system, written atomically."""

import os
import re
import uuid
from pathlib import Path
from typing import Any

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from fsauc_dist.errors import FsaucError, PathNotFound, StorageError, require

Location = str | os.PathLike[str]
StorageOptions = dict[str, Any] | None


def redact(text: object) -> str:
    """Text without the passwords and signatures that a URL in it may carry.

    >>> redact("https://ann:secret@host/a.parquet?signature=secret failed")
    'https://host/a.parquet failed'
    """
    without_login = re.sub(r"(://)[^/\s@]*:[^\s@]*@", r"\1", str(text))
    return re.sub(r"(https?://[^\s?]*)\?\S*", r"\1", without_login)


def resolve(location: Location, options: StorageOptions) -> tuple[AbstractFileSystem, str]:
    """The file system of a path or URL, and the absolute path within it."""
    url = os.fspath(location)
    if url.startswith(("s3://", "s3a://")):
        require("s3", "Using S3", "s3fs")
    if "://" not in url:
        return LocalFileSystem(), LocalFileSystem._strip_protocol(url)
    try:
        # A cached listing would hide a file that has changed.
        return fsspec.url_to_fs(url, **{"use_listings_cache": False, **(options or {})})
    except (ImportError, ValueError, TypeError) as error:
        raise FsaucError(f"Cannot open {redact(url)}: {redact(error)}") from None


def is_local(fs: AbstractFileSystem) -> bool:
    return isinstance(fs, LocalFileSystem)


def make_folder(fs: AbstractFileSystem, path: str) -> None:
    """Object stores need no folders, and asking for one would create a mistyped bucket."""
    protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
    if not protocols & {"s3", "gs", "abfs"}:
        fs.makedirs(path, exist_ok=True)


def join(folder: Location, name: str) -> str:
    return f"{os.fspath(folder).rstrip('/')}/{name}"


def read_bytes(location: Location, options: StorageOptions) -> bytes:
    fs, path = resolve(location, options)
    try:
        return fs.cat_file(path)
    except FileNotFoundError:
        raise PathNotFound(f"No such file: {redact(location)}. Check the path.") from None
    except Exception as error:  # Each object store has exception classes of its own.
        raise StorageError(f"Cannot read {redact(location)}: {redact(error)}") from None


def write_bytes(location: Location, content: bytes, options: StorageOptions) -> None:
    """Replace a file so that readers see its old content or its new, never a part."""
    fs, path = resolve(location, options)
    try:
        if is_local(fs):
            _replace(Path(path), content)
        else:
            fs.pipe_file(path, content)  # An object appears only when its upload completes.
    except Exception as error:
        raise StorageError(
            f"Cannot write {redact(location)}: {redact(error)}. Any earlier version is intact. "
            "Check the path, its permissions and the free space."
        ) from None


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
