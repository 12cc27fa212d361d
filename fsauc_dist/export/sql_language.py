"""An axis's position in SQL.

An expression cannot name a value to use it twice. So a position stays a tree of choices, and
`choose` writes it with the caller's own result in each branch.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from fsauc_dist.core.jit import Array
from fsauc_dist.data.zones import transitions
from fsauc_dist.export.dialects import Dialect
from fsauc_dist.export.language import Operand, is_list, refusing
from fsauc_dist.export.spellings import Spellings
from fsauc_dist.export.sql_text import Names, Value, case, literal, operand, readable, total
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.encoding import Encoding

ITEM = "fsauc_item"  # of a list
_FAN = 16  # Ranges of a number that one CASE tries in turn


@dataclass(frozen=True)
class Column(Operand):
    """The reading of a numeric column, which steps can also compare as it is."""

    name: str


@dataclass(frozen=True)
class Guard:
    """`then` if x is among the values or, if there are none, if it is missing."""

    x: Any
    then: Any
    otherwise: Any
    values: Sequence[float] = ()


@dataclass(frozen=True)
class Along:
    """x's position among knots, or its range between edges. The first is cell `first`."""

    x: Any
    points: Sequence[float]
    smooth: bool
    first: int = 0

    def __add__(self, cells: int) -> Self:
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
    vectors: Mapping[str, int] = field(default_factory=dict)  # Each such column's length
    qualifier: str = ""  # before each column's name
    names: Names = field(default_factory=Names)
    checks: list[str] = field(default_factory=list)  # Terms of the score that are 0, or fail

    def position(self, axis: Axis) -> Any:
        with refusing("SQL", axis.column):
            return self.sql.require_lists() if is_list(axis) else axis.express(self)

    def refuse(self, encoding: Encoding) -> None:
        """Fail on a row that the policy refuses."""
        for axis, cells in encoding.refused:
            message = self.sql.string(
                f"Column {axis.column!r} has a value that training never had."
            )
            fail = self.sql.fail.format(x=self.column(axis.column), message=message)
            flags = [float(k in cells) for k in (*range(axis.size), -1)]
            at = self.choose(self.position(axis), axis.size, flags.__getitem__)
            self.checks.append(
                f"CASE WHEN {self.written(at)} = 1 THEN CAST({fail} AS INTEGER) ELSE 0 END"
            )

    def of_list(self, axis: Any, w: Array) -> str:
        """A vector's sum of products, or the sum of the weights of a row's tokens."""
        x, lists = self.column(axis.column), self.sql.require_lists()
        if axis.known is None:
            terms = zip(w.tolist(), self._elements(x, len(w)), axis.fills, strict=True)
            products = [f"{literal(a)} * COALESCE({item}, {literal(b)})" for a, item, b in terms]
            return f"({total(products)})"
        found = lists.total.format(x=x, item=self.sql.name(ITEM), term=self.token(axis, w))
        return f"COALESCE({found}, 0)"

    def token(self, axis: Any, w: Array) -> str:
        """The weight of one."""
        inner = SqlLanguage(self.sql)
        position = inner.level(ITEM, axis.levels, "text", axis.cells)
        return self.written(inner.choose(position, len(w), [*w.tolist(), 0.0].__getitem__))

    def column(self, column: str) -> str:
        return self.qualifier + self.sql.name(column)

    def _elements(self, x: str, length: int) -> list[str]:
        element = self.sql.require_lists().element
        return [self.sql.as_number(element.format(x=x, k=k + 1)) for k in range(length)]

    def number(self, column: str, kind: str) -> Any:
        """A vector is read as its sum, which is missing if any part is."""
        x = self.column(column)
        if column in self.vectors:
            return operand(f"({total(self._elements(x, self.vectors[column]))})")
        if kind == "duration":
            return operand(self.sql.require_times("durations").days.format(x=x))
        read = operand(self.sql.as_number(x))
        return Column(read.code, read.write, x) if kind == "number" else read

    def seconds(self, column: str, zone: str | None) -> Any:
        x, times = self.column(column), self.sql.require_times("timestamps")
        if zone is not None:
            had = f"the time zone {zone}" if zone else "no time zone"
            message = f"Column {column!r} had {had} in training, unlike here. Convert it."
            wrong = (times.unzoned if zone else times.zoned).format(x=x)
            fail = self.sql.fail.format(x=x, message=self.sql.string(message))
            self.checks.append(f"CASE WHEN {x} IS NOT NULL AND {wrong} THEN {fail} ELSE 0 END")
        seconds = operand(times.seconds.format(x=x))
        if not zone:
            return seconds
        changes, offsets = (a.tolist() for a in transitions(zone))
        if not changes:
            return seconds + offsets[0] if offsets[0] else seconds
        # The database's own rules for the zone may be of another year than Python's.
        name = self.names(seconds.code)
        offset = self.choose(Along(name, changes, False), 0, offsets.__getitem__)
        return operand(self.names(f"{name} + {offset}"))

    def floor(self, x: Any) -> Any:
        return operand(f"FLOOR({x})")

    def remainder(self, x: Any, length: float) -> Any:
        n = round(length)
        return operand(f"CAST((CAST({x} AS BIGINT) % {n} + {n}) % {n} AS {self.sql.double})")

    def if_missing(self, x: Any, then: Any, otherwise: Any) -> Any:
        return Guard(self._operand(x), then, otherwise)

    def if_among(self, x: Any, results: Mapping[float, float], otherwise: Any) -> Any:
        for result in reversed(dict.fromkeys(results.values())):
            values = [value for value in results if results[value] == result]
            otherwise = Guard(self._operand(x), result, otherwise, values)
        return otherwise

    def required(self, column: str, x: Any) -> Any:
        return x

    def rank(self, x: Any, edges: Sequence[float]) -> Any:
        return Along(self._operand(x), edges, False)

    def interpolate(self, x: Any, knots: Sequence[float]) -> Any:
        return Along(self._operand(x), knots, True)

    def _operand(self, x: Any) -> Any:
        return x if isinstance(x, Operand) else operand(self.value(x))

    def level(self, column: str, levels: Sequence[str | None], kind: str, cells: list[int]) -> Any:
        sql, x, forms = self.sql, self.column(column), Spellings(levels)
        text, guarded = sql.as_text(x), forms.missing >= 0
        tries: list[tuple[str, dict[Any, int]]]
        if kind == "number":
            whole = sql.as_text(f"CAST({x} AS BIGINT)")
            x = sql.as_number(x)
            digits = f"CASE WHEN ABS({x}) < 9.2e18 THEN {whole} ELSE {text} END"
            # A database may round a wide decimal to a double wrongly, but never its text.
            fractions = {value: k for value, k in forms.doubles.items() if value % 1}
            tries = [(digits, forms.long), (x, forms.doubles), (sql.as_number(text), fractions)]
        else:
            trimmed, places = f"TRIM({text})", forms.trimmed
            if all(level.isdigit() for level in levels if level):  # Gaps turn codes into floats.
                trimmed = f"TRIM(REPLACE({trimmed} || ' ', '.0 ', ' '))"
            if forms.boolean:
                trimmed, places = f"LOWER({trimmed})", {s.lower(): k for s, k in places.items()}
            if guarded and places.get("") == forms.missing:
                trimmed, guarded = f"COALESCE({trimmed}, '')", False
            tries = [(text, forms.exact), (trimmed, places)]
        position: Any = cells[-1]
        for key, places in reversed(tries):
            if places:
                position = self.match(key, {s: cells[k] for s, k in places.items()}, position)
        return Guard(x, cells[forms.missing], position) if guarded else position

    def match(self, key: str, cells: dict[Any, int], otherwise: Any) -> Any:
        return Match(key, cells, otherwise)

    def written(self, value: Value) -> str:
        return readable(value, self.sql.exponent)

    def value(self, position: Any) -> str:
        """The position itself."""
        match position:
            case Guard(x, then, otherwise, ()) if otherwise is x:
                return f"COALESCE({x}, {literal(then)})"
            case Guard(_, then, otherwise):
                lines = [f"WHEN {self._test(position)} THEN {self.value(then)}"]
                return case(lines, self.value(otherwise))
            case Match(_, _, otherwise):
                position = replace(position, otherwise=self.value(otherwise))
            case Operand(code):
                return code
        return self.written(self.choose(position, 0, float))

    def choose(self, position: Any, size: int, at: Callable[[int], Value]) -> Value:
        """`at` the position's cell, which may be −1, or between its values at two cells."""
        match position:
            case Guard(_, then, otherwise):
                then, otherwise = (self.choose(p, size, at) for p in (then, otherwise))
                return self._case([(self._test(position), then)], otherwise)
            case Along(x, knots, True, first):
                points = [(knot, at(first + k)) for k, knot in enumerate(knots)]
                lines = [points[0][1], *map(_line, [x] * len(knots), points, points[1:])]
                return self._ranges(f"{x} <=", knots, [*lines, points[-1][1]])
            case Along(x, edges, False, first):
                results = [at(first + k) for k in range(len(edges) + 1)]
                return self._ranges(f"{self._compared(x, edges)} <", edges, results)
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

    def _compared(self, x: Any, values: Sequence[float]) -> str:
        """A column as it is, unless its long integers must first become doubles, as in Python."""
        exact = isinstance(x, Column) and all(abs(value) < 2**53 for value in values)
        return self.sql.compared.format(x=x.name) if exact else str(x)

    def _test(self, guard: Guard) -> str:
        x, inner = guard.x, guard.otherwise
        while isinstance(inner, Guard):
            inner = inner.otherwise
        plain = isinstance(x, Column) and isinstance(inner, Along) and not inner.smooth
        if not guard.values:
            return self.sql.missing.format(x=x.name) if plain else f"{x} IS NULL"
        values = ", ".join(map(self.written, guard.values))
        among = f"= {values}" if len(guard.values) == 1 else f"IN ({values})"
        return f"{self._compared(x, guard.values) if plain else x} {among}"

    def _ranges(self, below: str, ends: Sequence[float], results: list[Value]) -> Value:
        pairs = zip(ends, results, strict=False)
        branches = [(f"{below} {self.written(end)}", result) for end, result in pairs]
        if len(branches) > 2 * _FAN:
            groups = [branches[k : k + _FAN] for k in range(0, len(branches), _FAN)]
            branches = [(group[-1][0], self._case(group[:-1], group[-1][1])) for group in groups]
        return self._case(branches, results[-1])

    def _case(self, branches: list[tuple[str, Value]], otherwise: Value) -> Value:
        if all(result == otherwise for _, result in branches):
            return otherwise
        lines = [f"WHEN {test} THEN {self.written(result)}" for test, result in branches]
        return case(lines, self.written(otherwise))

    def _matched(
        self, key: str, cells: dict[Any, int], at: Callable[[int], Value], otherwise: Value
    ) -> Value:
        """A line for each cell."""
        results = {cell: at(cell) for cell in set(cells.values())}
        if len(results) < len(cells) and any(isinstance(x, str) for x in results.values()):
            # A result that is SQL is written once, and not for each level or spelling.
            own = {value: cell for value, cell in cells.items() if results[cell] != otherwise}
            key = self.written(self._matched(key, own, float, -1))
            cells = {cell: cell for cell in results}
        lines: dict[int, list[str]] = {}
        for value, cell in cells.items():
            if (result := results[cell]) != otherwise:
                constant = self.sql.string(value) if isinstance(value, str) else self.written(value)
                lines.setdefault(cell, []).append(f"WHEN {constant} THEN {self.written(result)}")
        ordered = [" ".join(lines[cell]) for cell in sorted(lines)]
        return case(ordered, self.written(otherwise), key) if lines else otherwise


def _line(x: Any, start: tuple[float, Value], stop: tuple[float, Value]) -> Value:
    """The value at x on the line between two points."""
    (low, a), (high, b) = start, stop
    if a == b:
        return a
    share = fraction(x, literal(low), literal(high - low))
    if isinstance(a, str) or isinstance(b, str):
        return f"({literal(a)} * (1 - {share}) + {literal(b)} * {share})"
    return f"({literal(a)} + {literal(b - a)} * {share})"


def fraction(x: Any, start: str, width: str) -> str:
    """(x − start) / width, written so that it is 0 or at least 2⁻⁵²: no product can underflow."""
    return f"(({x} - {start} + {width}) / {width} - 1)"
