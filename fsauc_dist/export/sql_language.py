"""An axis's position in SQL.

An expression cannot name a value to use it twice. So a position stays a tree of choices, and
`choose` writes it with the caller's own result in each branch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fsauc_dist.export.dialects import Dialect
from fsauc_dist.export.language import Operand
from fsauc_dist.export.spellings import Spellings
from fsauc_dist.terms.axis import NotExportable

Value = float | str  # a constant, or SQL
_FAN = 16  # Segments of a curve that one CASE tries in turn


def literal(value: Any) -> str:
    """A number gets an exponent, which makes it a double and not a decimal."""
    if isinstance(value, str | Operand):
        return str(value)
    text = repr(float(value))
    text += "" if "e" in text else "e0"
    return f"({text})" if text.startswith("-") else text


def operand(code: str) -> Operand:
    return Operand(code, lambda a, operator, b: operand(f"({literal(a)} {operator} {literal(b)})"))


def total(terms: list[str]) -> str:
    """Databases limit an expression's depth, so a long sum is bracketed in groups."""
    while len(terms) > 100:
        terms = [total(terms[k : k + 100]) for k in range(0, len(terms), 100)]
    return "(" + "\n+ ".join(terms) + ")"


@dataclass(frozen=True)
class Guard:
    """`then` if x is missing."""

    x: Any
    then: Any
    otherwise: Any


@dataclass(frozen=True)
class Ramp:
    """x's position among the knots, the first of which is cell `first`."""

    x: Any
    knots: Sequence[float]
    first: int = 0

    def __add__(self, cells: int) -> "Ramp":
        return replace(self, first=self.first + cells)


@dataclass(frozen=True)
class Match:
    """The cell that is listed for the key, which is text or a double."""

    key: str
    cells: dict[Any, int]
    otherwise: Any


@dataclass
class SqlLanguage:
    sql: Dialect
    qualifier: str = ""  # before each column's name

    def _column(self, column: str) -> str:
        return self.qualifier + self.sql.name(column)

    def number(self, column: str, kind: str) -> Any:
        return operand(self.sql.as_number(self._column(column)))

    def seconds(self, column: str, zone: str | None) -> Any:
        if zone:
            raise NotExportable("has a time zone")
        return operand(self.sql.as_seconds(self._column(column)))

    def floor(self, x: Any) -> Any:
        return operand(f"FLOOR({x})")

    def remainder(self, x: Any, length: float) -> Any:
        return x - self.floor(x / length) * length

    def if_among(self, x: Any, results: Mapping[float, float], otherwise: Any) -> Any:
        if results:
            raise NotExportable("has special codes")
        return otherwise

    def required(self, column: str, x: Any) -> Any:
        return x

    def rank(self, x: Any, edges: Sequence[float]) -> Any:
        raise NotExportable("has steps")

    def if_missing(self, x: Any, then: Any, otherwise: Any) -> Any:
        return Guard(x, then, otherwise)

    def interpolate(self, x: Any, knots: Sequence[float]) -> Any:
        return Ramp(x, knots)

    def level(self, column: str, levels: Sequence[str | None], kind: str) -> Any:
        sql, x, forms = self.sql, self._column(column), Spellings(levels)
        text = sql.as_text(x)
        tries: list[tuple[str, dict[Any, int]]]
        if kind == "number":
            whole = sql.as_text(f"CAST({x} AS BIGINT)")
            x = sql.as_number(x)
            digits = f"CASE WHEN ABS({x}) < 9.2e18 THEN {whole} ELSE {text} END"
            # A database may round a wide decimal to a double wrongly, but never its text.
            fractions = {value: k for value, k in forms.doubles.items() if value % 1}
            tries = [(digits, forms.long), (x, forms.doubles), (sql.as_number(text), fractions)]
        else:
            trimmed = f"TRIM({text})"
            if all(level.isdigit() for level in levels if level):  # Gaps turn codes into floats.
                trimmed = f"TRIM(REPLACE({trimmed} || ' ', '.0 ', ' '))"
            tries = [(text, forms.exact), (trimmed, forms.trimmed)]
        position: Any = -1
        for key, cells in reversed(tries):
            position = self.match(key, cells, position) if cells else position
        return position if forms.missing < 0 else Guard(x, forms.missing, position)

    def match(self, key: str, cells: dict[Any, int], otherwise: Any) -> Any:
        return Match(key, cells, otherwise)

    def constant(self, key: Any) -> str:
        return self.sql.string(key) if isinstance(key, str) else literal(key)

    def choose(self, position: Any, size: int, at: Callable[[int], Value]) -> Value:
        """`at` the position's cell, which may be −1, or between its values at two cells."""
        match position:
            case Guard(x, then, otherwise):
                then, otherwise = (self.choose(p, size, at) for p in (then, otherwise))
                return _case([(f"{x} IS NULL", then)], otherwise)
            case Ramp(x, knots, first):
                heights = [at(first + k) for k in range(len(knots))]
                return _curve(x, list(zip(knots, heights, strict=True)))
            case Match(key, cells, otherwise):
                return self._matched(key, cells, at, self.choose(otherwise, size, at))
            case str():  # A result that is written already
                return position
            case Operand(code):
                return self._matched(code, {k: k for k in range(size)}, at, at(-1))
        cell = int(position)
        if cell == position:
            return at(cell)
        return _line(literal(position), (cell, at(cell)), (cell + 1, at(cell + 1)))

    def _matched(
        self, key: str, cells: dict[Any, int], at: Callable[[int], Value], otherwise: Value
    ) -> Value:
        groups: dict[int, list[str]] = {}
        for value, cell in cells.items():
            groups.setdefault(cell, []).append(self.constant(value))
        results = [(keys, at(cell)) for cell, keys in groups.items()]
        results = [(keys, result) for keys, result in results if result != otherwise]
        if len(groups) <= 3 < len(cells):  # Such as the many spellings of true and false
            return _case([(f"{key} IN ({', '.join(ks)})", r) for ks, r in results], otherwise)
        return _case([(k, result) for keys, result in results for k in keys], otherwise, f" {key}")


def _case(branches: list[tuple[str, Value]], otherwise: Value, key: str = "") -> Value:
    if all(result == otherwise for _, result in branches):
        return otherwise
    lines = [f"WHEN {test} THEN {literal(result)}" for test, result in branches]
    gap = "\n    " if len(lines) > 1 else " "
    return gap.join([f"CASE{key}", *lines, f"ELSE {literal(otherwise)} END"])


def _curve(x: Any, points: list[tuple[float, Value]]) -> Value:
    """Through the points, and flat beyond them."""
    branches = [(f"{x} <= {literal(points[0][0])}", points[0][1])]
    for k in range(1, len(points)):
        branches.append((f"{x} <= {literal(points[k][0])}", _line(x, points[k - 1], points[k])))
    if len(branches) > 2 * _FAN:
        groups = [branches[k : k + _FAN] for k in range(0, len(branches), _FAN)]
        branches = [(group[-1][0], _case(group[:-1], group[-1][1])) for group in groups]
    return _case(branches, points[-1][1])


def _line(x: Any, start: tuple[float, Value], stop: tuple[float, Value]) -> Value:
    (low, a), (high, b) = start, stop
    if a == b:
        return a
    above = f"({x} - {literal(low)})"
    if isinstance(a, str) or isinstance(b, str):
        both = f"{literal(a)} * ({literal(high)} - {x}) + {literal(b)} * {above}"
        return f"(({both}) / {literal(high - low)})"
    return f"({literal(a)} + {literal((b - a) / (high - low))} * {above})"
