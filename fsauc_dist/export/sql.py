"""The score as one SQL expression."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.terms.axis import Form, NotExportable
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table


@dataclass(frozen=True)
class _Dialect:
    quote: str
    backslash: bool  # Whether a backslash starts an escape in a string
    double: str
    without_nan: str

    def name(self, column: str) -> str:
        return self.quote + column.replace(self.quote, self.quote * 2) + self.quote

    def text(self, level: str) -> str:
        if self.backslash:
            escaped = level.replace("\\", "\\\\").replace("'", "\\'")
            return "'" + escaped.replace("\n", "\\n").replace("\r", "\\r") + "'"
        return "'" + level.replace("'", "''") + "'"

    def number(self, column: str) -> str:
        """The column as a double, with NaN as NULL: both are missing values."""
        return self.without_nan.format(x=f"CAST({self.name(column)} AS {self.double})")


_DIALECTS = {
    "ansi": _Dialect(
        '"', False, "DOUBLE PRECISION", "NULLIF({x}, CAST('NaN' AS DOUBLE PRECISION))"
    ),
    "spark": _Dialect("`", True, "DOUBLE", "NANVL({x}, NULL)"),
}


def to_sql(encoding: Encoding, w: Array, intercept: float, dialect: str) -> str:
    if dialect not in _DIALECTS:
        raise FsaucError(f"dialect must be one of {listing(_DIALECTS)}, not {dialect!r}.")
    terms = [_literal(intercept)]
    terms += [_lookup(t, w[span], _Language(_DIALECTS[dialect])) for t, span in encoding.spans()]
    # Databases limit an expression's depth, so a long sum is bracketed in groups.
    while len(terms) > 100:
        terms = ["(" + "\n+ ".join(terms[k : k + 100]) + ")" for k in range(0, len(terms), 100)]
    return "(" + "\n+ ".join(terms) + ")"


def _literal(value: float) -> str:
    """With an exponent, which makes it a double and not a decimal."""
    text = repr(float(value))
    text += "" if "e" in text else "e0"
    return f"({text})" if text.startswith("-") else text


class _Sql(str):
    def __add__(self, other: Any) -> "_Sql":
        return _Sql(f"({self} + {_literal(other)})")


@dataclass(frozen=True)
class _Language:
    sql: _Dialect

    def number(self, column: str) -> Any:
        return self.sql.number(column)

    def seconds(self, column: str) -> Any:
        raise NotExportable("holds timestamps")

    def floor(self, x: Any) -> Any:
        return _Sql(f"FLOOR({x})")

    def if_missing(self, x: Any, then: Any, otherwise: Any) -> Any:
        otherwise = otherwise if isinstance(otherwise, str) else _literal(otherwise)
        return f"CASE WHEN {x} IS NULL THEN {_literal(then)} ELSE {otherwise} END"

    def interpolate(self, x: Any, knots: Sequence[float]) -> Any:
        cases = [f"WHEN {x} <= {_literal(knots[0])} THEN 0e0"]
        for k, (low, high) in enumerate(pairwise(knots)):
            line = f"{k} + ({x} - {_literal(low)}) / {_literal(high - low)}"
            cases.append(f"WHEN {x} <= {_literal(high)} THEN {line}")
        return _Sql(f"CASE {' '.join(cases)} ELSE {len(knots) - 1} END")

    def level(self, column: str, levels: Sequence[str | None], kind: str) -> Any:
        sql, name, cases = self.sql, self.sql.name(column), []
        for k, level in enumerate(levels):
            if level is None:
                test = f"{sql.number(column) if kind == 'number' else name} IS NULL"
            elif kind == "text":
                test = f"{name} = {sql.text(level)}"
            elif kind == "boolean":
                test = name if level == "true" else f"NOT {name}"
            elif level.lstrip("-").isdigit():  # Compared as integers, which a double may not hold.
                test = f"{name} = {int(level)}"
            else:
                test = f"{sql.number(column)} = CAST('{float(level)!r}' AS {sql.double})"
            cases.append(f"WHEN {test} THEN {k}")
        return f"CASE {' '.join(cases)} ELSE -1 END"


def _lookup(table: Table, w: Array, language: _Language) -> str:
    try:
        x = table.axes[0].express(language)
    except NotExportable as reason:
        raise FsaucError(
            f"This model cannot be written as SQL: column {table.name!r} {reason}. "
            "Train without it, or score with `fsauc predict`."
        ) from None
    if table.form is Form.DENSE:
        return f"{_literal(w[0])} * {x}"
    if not table.smooth:
        cases = (f"WHEN {k} THEN {_literal(c)}" for k, c in enumerate(w))
        return f"CASE {x} {' '.join(cases)} ELSE 0 END"
    lines = (
        f"WHEN {x} <= {k + 1} THEN {_literal(a)} + {_literal(b - a)} * ({x} - {k})"
        for k, (a, b) in enumerate(pairwise(w))
    )
    return f"CASE {' '.join(lines)} END"
