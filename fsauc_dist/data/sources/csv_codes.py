"""CSV columns whose text matters: categories, kept columns, and those that files type apart.

DuckDB's types would merge the codes 1.1 and 1.10, so such columns are read again as text.
"""

import os
from dataclasses import dataclass

from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.csv_file import Converted, Converter, literal, quoted, scan

_INTEGERS = ("BIGINT", "DECIMAL(38, 0)")
_NUMBERS = {"BIGINT", "DOUBLE"}
_ZONED = "TIMESTAMP WITH TIME ZONE"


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
