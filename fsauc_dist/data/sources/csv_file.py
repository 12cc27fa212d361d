"""One CSV file at a time, converted to Parquet by DuckDB."""

import glob
import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import duckdb
import pyarrow as pa

from fsauc_dist import storage
from fsauc_dist.data.sources.files import File
from fsauc_dist.errors import FsaucError, StorageError, warn

HOW = "in csv_options, or with --csv-options NAME=VALUE"
_MARKERS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N", "?"]
_DEFAULTS: dict[str, Any] = {
    "header": True,
    "sample_size": -1,  # Types from every row: from a sample, a later 2.5 would be rounded.
    "hive_partitioning": False,
    # Without BOOLEAN, so that yes and no stay text, as they would in Parquet.
    "auto_type_candidates": [
        *("BIGINT", "HUGEINT", "DOUBLE", "DATE", "TIMESTAMP", "TIMESTAMPTZ", "VARCHAR")
    ],
}
_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}


@dataclass(frozen=True)
class Converted:
    file: File
    path: str  # of the Parquet copy
    types: dict[str, str]  # DuckDB's, or NULL for a column with no value
    doubtful: dict[str, str]  # For dates that could be read another way, one of them


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def scan(*paths: str) -> str:
    """SQL for these Parquet files. DuckDB takes every path for a pattern."""
    names = ", ".join(literal(glob.escape(path)) for path in paths)
    return f"read_parquet([{names}], hive_partitioning = false, union_by_name = true)"


class Converter:
    def __init__(self, given: dict[str, Any], folder: str, cleanup: ExitStack) -> None:
        self._options = _DEFAULTS | given
        self._skipped = self._options.pop("skiprows", None)
        self._encoding = self._options.pop("encoding", "utf-8-sig")
        self._compression = self._options.pop("compression", "auto")
        markers = given.get("na_values", _MARKERS)
        self.markers = list(map(str, markers if isinstance(markers, list | tuple) else [markers]))
        self._options["na_values"] = self.markers + [f" {marker}" for marker in self.markers]
        self._options["skiprows"] = 0  # Left to guess, DuckDB may skip rows without a word.
        self._folder, self._text = folder, os.path.join(folder, "text.csv")
        self._copied: File | None = None
        self._header = ""  # that file's first line
        spill = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fsauc-"))
        settings: dict[str, Any] = {"memory_limit": "1GB", "temp_directory": spill}
        self._database = cleanup.enter_context(
            duckdb.connect(config=settings | {"autoinstall_known_extensions": False})
        )
        self._database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")

    def convert(self, file: File, number: int) -> Converted | None:
        """With the types that DuckDB finds. None for a file of nothing but blank lines."""
        header = storage.retried(lambda: self._copy(file, announce=True))
        if not header:
            return None
        path = os.path.join(self._folder, f"typed-{number}.parquet")

        def write() -> dict[str, str]:
            rows = self._read()
            types = dict(zip(rows.columns, map(str, rows.types), strict=True))
            # DuckDB would write integers beyond 64 bits, such as ids, as doubles.
            cells = [
                quoted(n) + f"::VARCHAR AS {quoted(n)}" * (t == "HUGEINT") for n, t in types.items()
            ]
            rows.project(", ".join(cells)).write_parquet(path)
            return types

        types = self._parse(file, write)
        for name in types:
            if (
                (twin := re.fullmatch(r"(.+)_\d+", name))
                and twin[1] in header
                and name not in header
            ):
                warn(f"{file.place} repeats the column {twin[1]!r}. The later one is {name!r}.")
        counts = self.row(f"SELECT count(COLUMNS(*)) FROM {scan(path)}")
        types = {
            n: t if count else "NULL" for (n, t), count in zip(types.items(), counts, strict=True)
        }
        return Converted(file, path, types, self._doubtful(file, path, types))

    def verbatim(self, file: File, names: list[str | None], path: str) -> None:
        """Write the text of these columns, as c0, c1 and so on."""
        storage.retried(lambda: self._copy(file, announce=False))
        cells = [f"{quoted(n) if n else 'NULL'}::VARCHAR AS c{k}" for k, n in enumerate(names)]
        self._parse(file, lambda: self._read_text().project(", ".join(cells)).write_parquet(path))

    def finish(self) -> None:
        os.remove(self._text)

    def row(self, query: str) -> tuple[Any, ...]:
        try:
            return self._run(lambda: self._database.execute(query).fetchall()[0])
        except duckdb.IOException as error:
            raise StorageError(f"Cannot convert CSV: {error}. Check the free space.") from None

    def _read(self, **changes: Any) -> Any:
        # Left to guess, DuckDB takes any row whose first cell begins with # for a comment.
        comment: dict[str, Any] = {} if self._header.startswith("# ") else {"comment": ""}
        return self._database.read_csv(glob.escape(self._text), **comment | self._options | changes)

    def _read_text(self, **changes: Any) -> Any:
        return self._read(all_varchar=True, na_values=[""], dtype=None, **changes)

    def _doubtful(self, file: File, path: str, types: dict[str, str]) -> dict[str, str]:
        found = {}
        dates = [name for name, dtype in types.items() if dtype.startswith(("DATE", "TIMESTAMP"))]
        if not dates or self._options.keys() & {"date_format", "timestamp_format"}:
            return {}
        text = self._parse(file, lambda: self._read_text(sample_size=None))
        for name in dates:
            cells = text.project(quoted(name)).filter(f"regexp_matches({quoted(name)}, '\\d')")
            [(cell,)] = self._parse(file, cells.limit(1).fetchall) or [("0000",)]
            if not re.match(r"\s*\d{4}", cell):
                (day,) = self.row(f"SELECT max(day({quoted(name)})) FROM {scan(path)}")
                if day <= 12 or not re.search(r"\d{4}", cell):
                    found[name] = cell
        return found

    def _copy(self, file: File, announce: bool) -> str:
        """Leave the file as local UTF-8 with one kind of line end, and return its first line."""
        if self._copied is file:
            return self._header
        codec = _CODECS.get(os.path.splitext(file.path)[1].lower())
        codec = {"auto": codec, "none": None}.get(self._compression, self._compression)
        quote, header, end = self._options.get("quotechar") or '"', "", ""
        within, bare = False, 0
        try:
            with (
                _fetched(file, self._folder) as raw,
                io.TextIOWrapper(pa.input_stream(raw, codec), self._encoding, newline="") as lines,
                open(self._text, "w", encoding="utf-8", newline="") as copy,
            ):
                for line in islice(lines, self._skipped, None):
                    if not within and not line.lstrip(' \t,;|"\r\n') and line.count('"') % 2 == 0:
                        bare += bool(line.strip(" \r\n"))
                        continue
                    within ^= quote in line and line.count(quote) % 2 == 1
                    if not within:  # A line break in a quoted cell is part of its text.
                        cells = line.rstrip("\r\n")
                        header, end = header or cells, end or line[len(cells) :] or "\n"
                        line = cells + end
                    else:
                        header = header or line
                    copy.write(line)
        except (ValueError, LookupError, OSError) as error:
            if isinstance(error, FsaucError) or getattr(error, "errno", None):
                raise storage.failure(error, "convert", file.place, storage.CHECK_ROOM) from None
            raise _unreadable(file, storage.redact(error)) from None
        if bare and announce:
            warn(f"{file.place} has {bare:,} rows of nothing but separators, which are skipped.")
        self._copied, self._header = file, header
        return header

    def _parse(self, file: File, call: Callable[[], Any]) -> Any:
        try:
            return self._run(call)
        except (duckdb.Error, TypeError) as error:
            detail = re.split("Possible fixes|The search space", str(error))[0]
            raise _unreadable(file, detail.replace(self._text, file.place)) from None

    def _run(self, call: Callable[[], Any]) -> Any:
        """On the main thread, DuckDB would turn Ctrl-C or SIGTERM into an error of its own."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(call)
            try:
                return future.result()
            finally:
                while not future.done():
                    self._database.interrupt()
                    wait([future], 0.05)


def _fetched(file: File, folder: str) -> IO[bytes]:
    """The file on a local disk, so that a store's errors are never taken for the text's."""
    with storage.naming("read", file.place):
        if storage.is_local(file.fs):
            return open(file.path, "rb")
        copy = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  The caller closes it.
        with file.fs.open(file.path, "rb") as remote:
            shutil.copyfileobj(remote, copy, 2**23)
        copy.seek(0)
        return copy


def _unreadable(file: File, detail: str) -> FsaucError:
    return FsaucError(
        f"Cannot read {file.place} as CSV. For a title, another separator, another encoding or "
        f"comments, set skiprows, sep, encoding or comment {HOW}. Save it again if it has rows "
        "with more or fewer cells than the header, or compression other than gzip, zstd or bzip2. "
        f"The reader says: {detail.strip()[:600]}"
    )
