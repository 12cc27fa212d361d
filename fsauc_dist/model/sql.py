"""The score as one SQL expression."""

from dataclasses import dataclass
from itertools import pairwise

from fsauc_dist.core.jit import Array
from fsauc_dist.data.encoding import Encoding
from fsauc_dist.data.features import Feature, Gaps, Hashed, Levels, Numbers, Splines
from fsauc_dist.errors import FsaucError, listing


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
    for feature, span in encoding.spans():
        terms += _terms(feature, w[span], _DIALECTS[dialect])
    # Databases limit an expression's depth, so a long sum is bracketed in groups.
    while len(terms) > 100:
        terms = ["(" + "\n+ ".join(terms[k : k + 100]) + ")" for k in range(0, len(terms), 100)]
    return "(" + "\n+ ".join(terms) + ")"


def _literal(value: float) -> str:
    """With an exponent, which makes it a double and not a decimal."""
    text = repr(float(value))
    text += "" if "e" in text else "e0"
    return f"({text})" if text.startswith("-") else text


def _terms(feature: Feature, w: Array, sql: _Dialect) -> list[str]:
    if isinstance(feature, Numbers):
        triples = zip(feature.columns, w, feature.fills or [], strict=True)
        return [f"{_literal(c)} * COALESCE({sql.number(x)}, {_literal(m)})" for x, c, m in triples]
    if isinstance(feature, Gaps):
        pairs = zip(feature.columns, w, strict=True)
        return [
            f"CASE WHEN {sql.number(x)} IS NULL THEN {_literal(c)} ELSE 0 END" for x, c in pairs
        ]
    if isinstance(feature, Splines):
        curves, heights = [], iter(w)
        for column, fill, knots in zip(feature.columns, feature.fills, feature.knots, strict=True):
            x = f"COALESCE({sql.number(column)}, {_literal(fill)})"
            curves.append(_curve(x, [(knot, next(heights)) for knot in knots]))
        return curves
    if isinstance(feature, Levels) and feature.kind != "tokens":
        return [_levels(feature, w, sql)]
    if isinstance(feature, Hashed):
        reason = "is hashed, having too many levels to list, and SQL cannot repeat the hash"
    else:
        reason = "holds lists, which SQL dialects do not treat alike"
    raise FsaucError(
        f"This model cannot be written as SQL: column {listing(feature.columns)} {reason}. "
        "Train without it, or score with `fsauc predict`."
    )


def _curve(x: str, points: list[tuple[float, float]]) -> str:
    cases = [f"WHEN {x} <= {_literal(points[0][0])} THEN {_literal(points[0][1])}"]
    for (x0, y0), (x1, y1) in pairwise(points):
        line = f"{_literal(y0)} + {_literal((y1 - y0) / (x1 - x0))} * ({x} - {_literal(x0)})"
        cases.append(f"WHEN {x} <= {_literal(x1)} THEN {line}")
    return "CASE\n    " + "\n    ".join(cases) + f"\n    ELSE {_literal(points[-1][1])} END"


def _levels(feature: Levels, w: Array, sql: _Dialect) -> str:
    name, cases = sql.name(feature.column), []
    for level, coefficient in zip(feature.levels, w, strict=True):
        if level is None:
            test = f"{sql.number(feature.column) if feature.kind == 'number' else name} IS NULL"
        elif feature.kind == "text":
            test = f"{name} = {sql.text(level)}"
        elif feature.kind == "boolean":
            test = name if level == "true" else f"NOT {name}"
        elif level.lstrip("-").isdigit():  # Compared as integers, which a double may not hold.
            test = f"{name} = {int(level)}"
        else:
            test = f"{sql.number(feature.column)} = CAST('{float(level)!r}' AS {sql.double})"
        cases.append(f"WHEN {test} THEN {_literal(coefficient)}")
    return "CASE\n    " + "\n    ".join(cases) + "\n    ELSE 0 END"
