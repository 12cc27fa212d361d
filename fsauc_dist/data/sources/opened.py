"""Opening a listed Parquet file, with errors that name it."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from fsauc_dist import storage
from fsauc_dist.data.sources.files import File, stamp_of
from fsauc_dist.errors import FsaucError, PassingError, PathNotFound, StorageError


def check_unchanged(file: File) -> None:
    try:
        info = file.fs.info(file.path)
    except FileNotFoundError:
        raise PathNotFound(
            f"A worker cannot see {file.place}. If the file is still there, put the data (or, for "
            "CSV, `scratch`) on storage that every worker shares, under the same path."
        ) from None
    except Exception as error:
        raise _read_error(file, error) from None
    if file.stamp and stamp_of(info) != file.stamp:
        raise FsaucError(
            f"{file.place} changed while it was being used. "
            "Wait until the data is fully written, then start again."
        )


@contextmanager
def opened(file: File) -> Iterator[pa.NativeFile]:
    check_unchanged(file)
    try:
        if storage.is_local(file.fs):
            stream = pa.OSFile(file.path)
        else:
            stream = file.fs.open(file.path, "rb", cache_type="none")
        with stream:
            yield stream
    except Exception as error:
        check_unchanged(file)
        raise _read_error(file, error) from None


def _read_error(file: File, error: Exception) -> FsaucError:
    detail = storage.redact(error).strip().rstrip(".")
    unparsed = type(error) is OSError and error.errno is None and storage.is_local(file.fs)
    if unparsed or isinstance(error, pa.ArrowException):
        return FsaucError(
            f"{file.place} is not a Parquet file, or is damaged or cut short ({detail}). "
            "Write it again, or leave it out. A text file must be named .csv or .tsv."
        )
    kind = StorageError if isinstance(error, PermissionError) else PassingError
    return kind(f"Cannot read {file.place}: {detail}. Check the storage and storage_options.")
