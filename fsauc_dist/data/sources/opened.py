"""Opening a listed Parquet file, with errors that name it."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from fsauc_dist import storage
from fsauc_dist.data.sources.files import File, stamp_of
from fsauc_dist.errors import FsaucError, PathNotFound


def check_unchanged(file: File) -> None:
    with storage.naming("read", file.place):
        info = storage.describe(file.fs, file.path)
    if info is None:
        raise PathNotFound(
            f"A worker cannot see {file.place}. If the file is still there, put the data (or, for "
            "CSV, `scratch`) on storage that every worker shares, under the same path."
            + " If the table was vacuumed, this version is gone: choose a later one."
            * (not file.stamp)
        )
    # Some stores quote an ETag in a file's details and not in a listing.
    if file.stamp and stamp_of(info).replace('"', "") != file.stamp.replace('"', ""):
        raise FsaucError(
            f"{file.place} changed while it was being used. "
            "Wait until the data is fully written, then start again."
        )


@contextmanager
def opened(file: File) -> Iterator[pa.NativeFile]:
    check_unchanged(file)
    local = storage.is_local(file.fs)
    try:
        with (
            pa.OSFile(file.path) if local else file.fs.open(file.path, cache_type="none") as stream
        ):
            yield stream
    except Exception as error:
        check_unchanged(file)
        unparsed = local and type(error) is OSError and error.errno is None
        if unparsed or isinstance(error, pa.ArrowException):
            detail = storage.redact(error).strip().rstrip(".")
            raise FsaucError(
                f"{file.place} is not a Parquet file, or is damaged or cut short ({detail}). "
                "Write it again, or leave it out. A text file must be named .csv or .tsv."
            ) from None
        raise storage.failure(error, "read", file.place) from None
