"""CSV and TSV, converted to temporary Parquet by DuckDB.

DuckDB's types would merge the codes 1.1 and 1.10, so such columns are read again as text.
"""

import os
import re
import tempfile
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from fsauc_dist import storage
from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.csv_file import HOW, Converted, Converter, literal, quoted, scan
from fsauc_dist.data.sources.files import File, list_files, stamp_of_files
from fsauc_dist.data.sources.hive import hive_keys
from fsauc_dist.data.sources.names import folded, respelling
from fsauc_dist.data.sources.parquet import ParquetSource
from fsauc_dist.data.sources.where import Filter, stamped
from fsauc_dist.engines.session import Session
from fsauc_dist.errors import FsaucError, listing, warn

_INTEGERS = ("BIGINT", "DECIMAL(38, 0)")
_NUMBERS = {"BIGINT", "DOUBLE"}
_ZONED = "TIMESTAMP WITH TIME ZONE"
# Numbers as people write them: with group separators, a currency, a percent sign or brackets.
_NUMBER_LIKE = (
    r"[\s\p{Z}'(+\-−]*\p{Sc}?[\s\p{Z}+\-−]*[.,]?\d[\d.,'’\s\p{Z}]*"
    r"([eE][+\-]?\d+)?[\s\p{Z}%\p{Sc})\-]*"
)


@dataclass(frozen=True)
class Code:
    column: str
    output: str  # the column's name, or that of a copy to be kept
    missing: tuple[str, ...]  # the cells that are missing values
    types: tuple[str, ...]  # Its type is the first of these that gives back every cell's text.

    def cell(self, k: int) -> str:
        text = f"coalesce(written.c{k}, '')"
        markers = ", ".join(map(literal, self.missing)) or "NULL"
        return f"(CASE WHEN trim({text}) IN ({markers}) THEN NULL ELSE {text} END)"


def copy_of(name: str) -> str:
    return f"{name} (as written)"


def find_codes(
    types: dict[str, set[str]], expected: Expected, markers: list[str], chosen: bool
) -> list[Code]:
    """`types` has DuckDB's for each column. `chosen` says whether the user set the markers."""
    codes, missing = [], tuple(marker.strip() for marker in markers)
    for name, found in types.items():
        if name in expected.levels:
            levels = expected.levels[name]
            known = {level.strip() for level in levels if isinstance(level, str)}
            known -= {""} if None in levels else set()
            own = missing if chosen else tuple(m for m in missing if m not in known)
            if found - {"VARCHAR"} or own != missing:
                # A model may know 1.0 and 1 as two levels, which a double could not tell apart.
                exact = _INTEGERS if name in expected.needed else (*_INTEGERS, "DOUBLE")
                codes.append(Code(name, name, own, exact))
        elif "HUGEINT" in found or len(set(map(_family, found))) > 1:
            codes.append(Code(name, name, missing, _INTEGERS))
        # A feature serves as its own copy, unless its type lost a level's text or a time's offset.
        whole = name in expected.needed and name not in expected.levels and _ZONED not in found
        if name in expected.kept and not whole:
            codes.append(
                Code(name, copy_of(name), missing, (*_INTEGERS, "DOUBLE", "DATE", "TIMESTAMP"))
            )
    return codes


def _family(dtype: str) -> str:
    return "number" if dtype in _NUMBERS else "time" if dtype[:4] in ("DATE", "TIME") else dtype


def write_codes(
    converter: Converter, copies: list[Converted], codes: list[Code], spelled: dict[str, str]
) -> None:
    """Write the Parquet copies again, with these columns from their text."""
    headers = [{spelled.get(name, name): name for name in copy.types} for copy in copies]
    texts = [f"{copy.path}.text" for copy in copies]
    for copy, header, text in zip(copies, headers, texts, strict=True):
        converter.verbatim(copy.file, [header.get(code.column) for code in codes], text)
    cells = [_typed(converter, code, k, scan(*texts)) for k, code in enumerate(codes)]
    for copy, header, text in zip(copies, headers, texts, strict=True):
        columns = {name: f"typed.{quoted(own)}" for name, own in header.items()}
        columns |= {
            c.output: sql for c, sql in zip(codes, cells, strict=True) if c.column in header
        }
        selected = ", ".join(f"{sql} AS {quoted(name)}" for name, sql in columns.items())
        converter.row(
            f"COPY (SELECT {selected} FROM {scan(copy.path)} typed POSITIONAL JOIN {scan(text)} "
            f"written) TO {literal(copy.path + '.new')} (FORMAT parquet)"
        )
        os.remove(text)
        os.replace(f"{copy.path}.new", copy.path)


def _typed(converter: Converter, code: Code, k: int, rows: str) -> str:
    """SQL for the column, in one type for all files."""
    cell, tests = code.cell(k), []
    for dtype in code.types:
        back = f"try_cast({cell} AS {dtype})::VARCHAR"
        tests.append((dtype, back))
        if dtype == "DOUBLE":  # Spreadsheets write 3 where Python writes 3.0.
            tests.append((dtype, f"regexp_replace({back}, '\\.0$', '')"))
    checks = ", ".join(f"bool_and({back} IS NOT DISTINCT FROM {cell})" for _, back in tests)
    count, *exact = converter.row(f"SELECT count({cell}), {checks} FROM {rows} written")
    for (dtype, _), passed in zip(tests, exact, strict=True):
        if count and passed:
            return f"{cell}::{dtype}"
    # In kept text, NA is as likely to be Namibia.
    return cell if code.output == code.column else f"written.c{k}"


class CsvSource(ParquetSource):
    numbered = True

    def __init__(
        self,
        files: list[File],
        place: str,
        session: Session,
        expected: Expected,
        where: Filter | None,
    ) -> None:
        options, folder = session.csv_options or {}, session.temporary_folder()
        fs, local = storage.resolve(folder, session.storage_options)
        if not storage.is_local(fs):
            local = session.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fsauc-"))
        self._converter = converter = Converter(options, local, session.cleanup)
        copies = [c for k, f in enumerate(files) if f.size and (c := converter.convert(f, k))]
        if not copies:
            raise FsaucError(f"There are no rows in {place}: it is empty. Check the path.")
        _check_headers(copies)
        spelled = respelling((copy.types for copy in copies), expected.names)
        types = _types_found(copies, spelled, options)
        codes = find_codes(types, expected, converter.markers, "na_values" in options)
        if codes:
            write_codes(converter, copies, codes, spelled)
        converter.finish()
        self._paths = [copy.path for copy in copies]

        keys, above = hive_keys([copy.file for copy in copies], expected)
        shared = [_shared(copy, folder, session.storage_options) for copy in copies]
        super().__init__(shared, place, session.engine, expected, where, keys)
        self.optional.update(dict.fromkeys(above - self.stored, ""))
        self.copies = {code.column: code.output for code in codes if code.output != code.column}
        for copy in copies:
            for own, cell in copy.doubtful.items():
                if (name := spelled.get(own, own)) not in {code.output for code in codes}:
                    self.notes[name] = (
                        f"has dates such as {cell!r} in {copy.file.place}, whose day, month and "
                        f"year had to be guessed. Set date_format or timestamp_format {HOW}."
                    )
        first = self.schema.names[0]
        if options.get("header", True) and re.fullmatch("column0+|Unnamed: 0", first):
            self.optional[first] = "it has no name, like a stored index"
        self.stamp = stamped(f"{stamp_of_files(files)}:{sorted(options.items())}", where)

    def listing(self) -> str:
        return (
            f"{super().listing()} If {self.place} has a title above its header, or was misread, "
            f"set skiprows or sep {HOW}. Remove any row with more or fewer cells than the header."
        )

    def check_text(self, columns: list[str]) -> None:
        for name in columns:
            if name not in self.stored or self.schema.field(name).type != pa.string():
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
                    f"(marks for a missing value), decimal or thousands {HOW}, or remove units "
                    f"and stray rows. If the values are codes, pass categorical=[{name!r}]."
                )
            if examples and all(map(_is_date, examples)):
                warn(
                    f"Column {name!r} in {self.place} has dates such as {examples[0]!r}, but was "
                    f"read as text, so each is a category. Set date_format or timestamp_format "
                    f"{HOW}, or pass exclude=[{name!r}]."
                )

    def _query(self, column: str, query: str) -> tuple[Any, ...]:
        cells = f"SELECT {quoted(column)}::VARCHAR AS value FROM {scan(*self._paths)}"
        cells = f"WITH cells AS (FROM ({cells}) WHERE trim(value) <> '') "
        return self._converter.row(cells + query.replace("$pattern", literal(_NUMBER_LIKE)))


def _is_date(text: str) -> bool:
    """pandas alone would also take a month's name, or a code such as T1."""
    return len(re.findall(r"\d", text)) > 2 and pd.notna(
        pd.to_datetime(text, format="mixed", errors="coerce", utc=True)
    )


def _check_headers(copies: list[Converted]) -> None:
    first = set(map(folded, copies[0].types))
    for copy in copies:
        if first.isdisjoint(map(folded, copy.types)):
            raise FsaucError(
                f"{copy.file.place} begins with {listing(copy.types, 3)}, but "
                f"{copies[0].file.place} with {listing(copies[0].types, 3)}, so one seems to have "
                f"no header. Give every part the header, or none and set header and names {HOW}."
            )


def _types_found(
    copies: list[Converted], spelled: dict[str, str], options: dict[str, Any]
) -> dict[str, set[str]]:
    """Each column's types in the files where it has values, unless the user set its type."""
    given = options.get("columns") or options.get("dtype") or {}
    if options.get("all_varchar") or not isinstance(given, dict):
        return {}
    fixed = set(map(folded, given))
    types: dict[str, set[str]] = {}
    for copy in copies:
        for name, dtype in copy.types.items():
            if folded(name) not in fixed:
                types.setdefault(spelled.get(name, name), set()).update({dtype} - {"NULL"})
    return types


def _shared(copy: Converted, folder: str, options: storage.StorageOptions) -> File:
    """The Parquet copy where the workers can see it. Errors name the user's file."""
    target = storage.join(folder, os.path.basename(copy.path))
    fs, path = storage.resolve(target, options)
    if not storage.is_local(fs):
        storage.attempt("write", target, lambda: fs.put_file(copy.path, path), storage.CHECK_ROOM)
    return replace(
        list_files([target], options)[0], original=copy.file.place, original_key=copy.file.key
    )
