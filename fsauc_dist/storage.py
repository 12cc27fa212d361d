"""Whole files on any fsspec file system, written atomically."""

import errno
import os
import re
import shutil
import uuid
from contextlib import suppress
from functools import partial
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
    if url.startswith(("sftp://", "ssh://")):  # One connection cannot serve several threads.
        raise FsaucError(f"Cannot open {redact(url)}: SFTP is not supported. Copy or mount it.")
    if "://" not in url:
        return LocalFileSystem(), LocalFileSystem._strip_protocol(url)
    try:
        # A cached listing would hide a file that has changed.
        return fsspec.url_to_fs(url, **{"use_listings_cache": False, **(options or {})})
    except (ImportError, ValueError, TypeError) as error:
        raise FsaucError(f"Cannot open {redact(url)}: {redact(error)}") from None


def is_local(fs: AbstractFileSystem) -> bool:
    return isinstance(fs, LocalFileSystem)


def make_folder(fs: AbstractFileSystem, path: str, private: bool = False) -> None:
    """A new `private` folder on a local disk is its owner's alone. Its parents are as usual."""
    protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
    if is_local(fs):
        os.makedirs(path, 0o700 if private else 0o777, exist_ok=True)
    elif not protocols & {"s3", "gs", "abfs"}:  # There it would create a mistyped bucket.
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


def write_bytes(
    location: Location, content: bytes, options: StorageOptions, private: bool = False
) -> None:
    """Replace a file so that readers see its old content or its new, never a part.

    A `private` file on a local disk is its owner's alone, from the moment that it exists.
    """
    fs, path = resolve(location, options)
    try:
        if is_local(fs):
            _replace(Path(path), content, private)
        else:
            fs.pipe_file(path, content)  # An object appears only when its upload completes.
    except Exception as error:
        raise StorageError(
            f"Cannot write {redact(location)}: {redact(error)}. Any earlier version is intact. "
            "Check the path, its permissions and the free space."
        ) from None


def _replace(path: Path, content: bytes, private: bool) -> None:
    if path.exists() and not path.is_file():  # Such as a pipe, or /dev/stdout
        path.write_bytes(content)
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
            if path.exists() and not private:
                copy_access(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        _overwrite(path, content)
    finally:
        draft.unlink(missing_ok=True)


def _overwrite(path: Path, content: bytes) -> None:
    """A file that is itself a mount point, as in a container, cannot be replaced."""
    earlier = path.read_bytes()
    try:
        path.write_bytes(content)
    except BaseException:
        path.write_bytes(earlier)
        raise


def copy_access(earlier: Location, new: Location) -> None:
    """Give a local file the mode of the one it replaces and, where allowed, its group and owner."""
    status = os.stat(earlier)
    with suppress(OSError, AttributeError):  # Windows has no owners to set.
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    with suppress(PermissionError):  # Some mounts have one mode for every file.
        shutil.copymode(earlier, new)


# fsspec's own `mv` and `rm` take a path with brackets for a pattern.


def move_file(fs: AbstractFileSystem, path: str, target: str) -> None:
    if is_local(fs):
        os.replace(path, target)
    else:
        fs.cp_file(path, target)
        fs.rm_file(path)


def remove_file(location: Location, options: StorageOptions) -> None:
    """A file that is not there counts as removed."""
    fs, path = resolve(location, options)
    try:
        with suppress(FileNotFoundError):
            fs.rm_file(path)
    except Exception as error:
        raise StorageError(f"Cannot remove {redact(location)}: {redact(error)}") from None


def remove_folder(fs: AbstractFileSystem, path: str) -> None:
    if is_local(fs):
        shutil.rmtree(path, ignore_errors=True)
        return
    for name in fs.find(path) if fs.exists(path) else ():
        fs.rm_file(name)
    if fs.exists(path):
        fs.rmdir(path)
