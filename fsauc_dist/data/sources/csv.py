"""CSV and TSV, converted to temporary Parquet by DuckDB."""

import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from fsauc_dist import storage
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.base import Partition
from fsauc_dist.data.sources.files import File, list_files
from fsauc_dist.data.sources.parquet import ParquetSource, stamp_of_files
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError, listing, require

_DEFAULTS: dict[str, Any] = {
    "header": True,
    "sample_size": -1,  # Types from every row: from a sample, a later 2.5 would be rounded.
    "na_values": ["", " ", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "\\N", "?"],
    # Without BOOLEAN, so that yes and no stay text, as they would in Parquet.
    "auto_type_candidates": ["BIGINT", "HUGEINT", "DOUBLE", "DATE", "TIMESTAMP", "VARCHAR"],
}
_HOW = "in csv_options, or with --csv-options NAME=VALUE"
# Numbers as people write them: with group separators, a currency, a percent sign or brackets.
_NUMBER_LIKE = (
    r"[\s\p{Z}'(+\-−]*\p{Sc}?[\s\p{Z}+\-−]*[.,]?\d[\d.,'’\s\p{Z}]*"
    r"([eE][+\-]?\d+)?[\s\p{Z}%\p{Sc})\-]*"
)


class CsvSource(ParquetSource):
    def __init__(
        self, files: list[File], place: str, session: Session, text: Sequence[str] = ()
    ) -> None:
        """`text` names columns that a model knows as text, even if these files hold digits."""
        require("csv", "Reading CSV", "duckdb")
        import duckdb

        options: dict[str, Any] = {"dtype": dict.fromkeys(text, "VARCHAR")} if text else {}
        options = _DEFAULTS | options | (session.csv_options or {})
        spill = session.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fsauc-"))
        self._database = session.cleanup.enter_context(
            duckdb.connect(
                config={
                    "autoinstall_known_extensions": False,
                    "memory_limit": "1GB",
                    "temp_directory": spill,
                }
            )
        )
        self._database.execute("SET enable_progress_bar = false")
        target = storage.join(session.temporary_folder(), "data.parquet")
        fs, path = storage.resolve(target, session.storage_options)
        sources = [self._address(file.fs, file.path) for file in files if file.size]
        self._converted = self._address(fs, path)
        if not sources:
            raise FsaucError(f"There are no rows in {place}: it is empty. Check the path.")
        try:
            rows = self._database.read_csv(sources, union_by_name=len(sources) > 1, **options)
            rows.project(_exact(rows)).write_parquet(self._converted)
        except (duckdb.Error, TypeError) as error:
            detail = re.split("Possible fixes|The search space", storage.redact(error))[0]
            raise FsaucError(
                f"Cannot read {place} as CSV. For a title, another separator or another encoding, "
                f"set skiprows, sep or encoding {_HOW}. Save it again if it has mixed line ends, "
                "rows with more or fewer cells than the header, or compression other than gzip "
                f"or zstd. DuckDB says: {detail.strip()[:600]}"
            ) from None
        super().__init__(list_files([target], session.storage_options), place, session.engine)
        if options["header"] and re.fullmatch("column0+|Unnamed: 0", first := self.schema.names[0]):
            self.optional[first] = "it has no name, like a stored index"
        self.stamp = f"{stamp_of_files(files)}:{sorted((session.csv_options or {}).items())}"

    def _address(self, fs: Any, path: str) -> str:
        if storage.is_local(fs):
            return path
        if not self._database.filesystem_is_registered(fs.unstrip_protocol("").split(":")[0]):
            self._database.register_filesystem(fs)
        return fs.unstrip_protocol(path)

    def _partitions(self, columns: list[str]) -> list[Partition]:
        return [_Renamed(partition, self.place) for partition in super()._partitions(columns)]

    def listing(self) -> str:
        return (
            f"{super().listing()} If the header was misread, set skiprows or sep {_HOW}, and "
            "remove any row with too few cells, such as a line of spaces."
        )

    def check_text(self, columns: list[str]) -> None:
        for name in columns:
            if self.schema.field(name).type != pa.string():
                continue
            share, offenders, examples = self._query(
                name,
                """
                SELECT greatest(
                           avg(fits::INT),
                           approx_count_distinct(value) FILTER (fits)
                               / (approx_count_distinct(value) + 1)),
                       approx_top_k(value, 4)
                           FILTER (NOT fits OR try_cast(value AS DOUBLE) IS NULL),
                       approx_top_k(value, 4)
                FROM (SELECT value, regexp_full_match(value, $pattern) AS fits FROM cells)
                """,
            )
            if (share or 0) >= 0.9:
                raise FsaucError(
                    f"Column {name!r} in {self.place} is nearly all numbers, but was read as text "
                    f"because of values such as {listing(offenders or examples)}. Set na_values "
                    f"(marks for a missing value), decimal or thousands {_HOW}, or remove units "
                    f"and stray rows. If the values are codes, pass categorical=[{name!r}]."
                )

    def _query(self, column: str, query: str) -> tuple[Any, ...]:
        cells = (
            f"SELECT #{self.schema.get_field_index(column) + 1} AS value "
            "FROM read_parquet($file, hive_partitioning = false)"
        )
        cells = f"WITH cells AS (FROM ({cells}) WHERE trim(value) <> '') "
        parameters = {"file": self._converted, "pattern": _NUMBER_LIKE}
        return self._database.execute(cells + query, parameters).fetchall()[0]


def _exact(rows: Any) -> str:
    """The columns as SQL. DuckDB would write integers beyond 64 bits, such as ids, as doubles."""
    names = ['"' + name.replace('"', '""') + '"' for name in rows.columns]
    return ", ".join(
        f"{name}::DECIMAL(38, 0) AS {name}" if dtype == "HUGEINT" else name
        for name, dtype in zip(names, map(str, rows.types), strict=True)
    )


class _Renamed(Partition):
    """Errors name the user's file, not its temporary copy."""

    def __init__(self, partition: Partition, place: str) -> None:
        self._partition, self.place = partition, place

    def batches(self, columns: list[str], rows: int) -> Iterable[Batch]:
        return (replace(b, place=self.place) for b in self._partition.batches(columns, rows))
