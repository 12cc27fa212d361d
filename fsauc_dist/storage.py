"""Files on any fsspec file system: atomic writes, and errors that are retried or named."""

import errno
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from fsauc_dist.errors import FsaucError, PassingError, PathNotFound, StorageError, require

Location = str | os.PathLike[str]
StorageOptions = dict[str, Any] | None
Result = TypeVar("Result")

CHECK_ACCESS = "Check the path and storage_options."
CHECK_ROOM = "Check the path, its permissions and the free space."
_RETRY_PAUSES = (0.1, 0.5, 2.0, 8.0)  # seconds
_LASTING_TYPES = (
    *(FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError),
    *(ValueError, TypeError, LookupError, AttributeError, NotImplementedError, MemoryError),
)
_LASTING_CODES = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS),
    *(errno.EINVAL, errno.ELOOP, errno.ENAMETOOLONG),
}
# gcsfs raises a 403 as a plain OSError, and the other clients have classes of their own.
_REFUSAL = re.compile("Forbidden|Credentials|Authenticat")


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
        fs, path = fsspec.url_to_fs(url, **{"use_listings_cache": False, **(options or {})})
    except (ImportError, ValueError, TypeError) as error:
        raise FsaucError(f"Cannot open {redact(url)}: {redact(error)}") from None
    # Some file systems keep a last slash, which would make another name of the same folder.
    return fs, path if "://" in path else path.rstrip("/") or path


def may_pass(error: Exception) -> bool:
    """Whether the same request could succeed later, as after a timeout or a 503."""
    if isinstance(error, _LASTING_TYPES):
        return isinstance(error, PassingError)
    return getattr(error, "errno", None) not in _LASTING_CODES and not _REFUSAL.search(repr(error))


def failure(error: Exception, action: str, place: object, remedy: str = CHECK_ACCESS) -> FsaucError:
    """Any store's or library's error as one of ours, which names the place and the remedy."""
    if isinstance(error, FsaucError):
        return error
    lasting = PathNotFound if isinstance(error, FileNotFoundError) else StorageError
    detail = redact(error).strip().rstrip(".")[:600]
    message = f"Cannot {action} {redact(place)}: {detail}. {remedy}"
    return (PassingError if may_pass(error) else lasting)(message)


@contextmanager
def naming(action: str, place: object, remedy: str = CHECK_ACCESS) -> Iterator[None]:
    """Raise any error of the block as a `failure`. In a task, the engine does the retrying."""
    try:
        yield
    except Exception as error:  # Each object store has exception classes of its own.
        raise failure(error, action, place, remedy) from None


def retried(call: Callable[[], Result]) -> Result:
    """Repeat a call, after growing pauses, while it fails with an I/O error that may pass."""
    for pause in _RETRY_PAUSES:
        try:
            return call()
        except OSError as error:
            if not may_pass(error):
                raise
        time.sleep(pause)
    return call()


def attempt(
    action: str, place: object, call: Callable[[], Result], remedy: str = CHECK_ACCESS
) -> Result:
    """A request to storage from the driver. It succeeds, is retried, or stops the call by name."""
    return retried(naming(action, place, remedy)(call))


def describe(fs: AbstractFileSystem, path: str) -> dict[str, Any] | None:
    """A path's details, or None if it is absent. fsspec's `exists` takes any error for absence."""
    try:
        return fs.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_local(fs: AbstractFileSystem) -> bool:
    return isinstance(fs, LocalFileSystem)


def make_folder(fs: AbstractFileSystem, path: str, private: bool = False) -> None:
    """A new `private` folder on a local disk is its owner's alone. Its parents are as usual."""
    protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
    make = partial(os.makedirs, mode=0o700 if private else 0o777) if is_local(fs) else fs.makedirs
    if not protocols & {"s3", "gs", "abfs"}:  # There it would create a mistyped bucket.
        attempt("write", path, lambda: make(path, exist_ok=True), CHECK_ROOM)


def join(folder: Location, name: str) -> str:
    return f"{os.fspath(folder).rstrip('/')}/{name}"


def read_bytes(location: Location, options: StorageOptions) -> bytes:
    fs, path = resolve(location, options)
    try:
        return attempt("read", location, lambda: fs.cat_file(path))
    except PathNotFound:
        raise PathNotFound(f"No such file: {redact(location)}. Check the path.") from None


def write_bytes(
    location: Location, content: bytes, options: StorageOptions, private: bool = False
) -> None:
    """Replace a file so that readers see its old content or its new, never a part.

    A `private` file on a local disk is its owner's alone, from the moment that it exists.
    """
    fs, path = resolve(location, options)
    # An object appears only when its upload completes.
    write = partial(_replace, private=private) if is_local(fs) else fs.pipe_file
    remedy = f"Any earlier version is intact. {CHECK_ROOM}"
    attempt("write", location, lambda: write(path, content), remedy)


def _replace(name: str, content: bytes, private: bool) -> None:
    path = Path(name)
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
        attempt("write", target, lambda: os.replace(path, target), CHECK_ROOM)
    else:
        attempt("write", target, lambda: fs.cp_file(path, target), CHECK_ROOM)
        remove_file(fs, path)


def remove_file(fs: AbstractFileSystem, path: str) -> None:
    """A file that is not there counts as removed."""
    with suppress(PathNotFound):
        attempt("remove", path, lambda: fs.rm_file(path))


def remove_folder(fs: AbstractFileSystem, path: str) -> None:
    def remove() -> None:
        for name in fs.find(path):
            fs.rm_file(name)
        if fs.exists(path):
            fs.rmdir(path)

    if is_local(fs):
        shutil.rmtree(path, ignore_errors=True)
    else:
        attempt("remove", path, remove)
