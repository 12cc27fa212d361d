"""The score of one row, as a Python function that is written for the model.

Straight-line code is several times quicker than a loop over tables. Its source holds only numbers
and names of its own: columns and levels reach it as values.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.matching import Matcher
from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.export import scalars
from fsauc_dist.export.language import Operand, blend, corners
from fsauc_dist.terms.axis import Form, NotExportable
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.number import Offset
from fsauc_dist.terms.table import Table

Row = Mapping[str, Any]


def row_scorer(encoding: Encoding, w: Array, intercept: float) -> Callable[[Row], float]:
    program, positions, general = _Program(), {}, set()
    for axis in encoding.axes:
        try:
            axis.express(_Program())
        except NotExportable:
            general.add(axis.column)
    for axis in encoding.axes:
        if axis.column not in general:
            positions[id(axis)] = axis.express(program)
    others = []
    for table, span in encoding.spans():
        if general.isdisjoint(axis.column for axis in table.axes):
            program.add(table, w[span], positions)
        else:
            others.append((table, w[span]))
    if others:
        program.lines.append(f"score += {program.constant(_general_scorer(others))}(row)")
    function, columns = program.compiled(intercept), encoding.columns

    def score(row: Row) -> float:
        try:
            return function(row)
        except KeyError:
            return function(_conformed(row, columns))

    return score


def _conformed(row: Row, columns: list[str]) -> Row:
    """A name in another case matches where that is unambiguous."""
    spare, found = [name for name in row.keys() if name not in columns], {}  # noqa: SIM118
    for column in columns:
        alike = [name for name in spare if str(name).casefold() == column.casefold()]
        if column in row or len(alike) == 1:
            found[column] = row[column] if column in row else row[alike[0]]
            spare = spare if column in row else [name for name in spare if name != alike[0]]
    if absent := [column for column in columns if column not in found]:
        raise FsaucError(
            f"The row has no column {listing(absent)}.{suggestion(absent[0], map(str, spare))} "
            "Give every column of the model, with None for a missing value."
        ) from None
    return found


def _general_scorer(tables: list[tuple[Table, Array]]) -> Callable[[Row], float]:
    """Hashed columns and lists are encoded as a batch of one row."""
    encoding = Encoding([table for table, _ in tables])
    w = np.concatenate([weights for table, weights in tables if not table.shared])

    def score(row: Row) -> float:
        batch = scalars.batch_of({column: row[column] for column in encoding.columns})
        return float(encoding.encode(batch).scores(w)[0])

    return score


def _interpolate(x: float, knots: list[float]) -> float:
    k = bisect_right(knots, x)
    if k == 0 or k == len(knots):
        return k - 1.0 if k else 0.0
    low = knots[k - 1]
    return k - 1 + (x - low) / (knots[k] - low)


def _no_offset(column: str) -> None:
    Offset.values([Offset(column)], scalars.batch_of({column: None}), {})


def _finder(column: str, levels: Sequence[str | None]) -> Callable[[Any], int]:
    find = None

    def place(value: Any) -> int:
        nonlocal find
        find = find or Matcher(levels).find
        return find(value if type(value) is str else scalars.text(column, value))

    return place


class _Program:
    """The language. A missing value is NaN."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._constants: dict[str, Any] = {}
        self._variables: dict[str, str] = {}

    def constant(self, value: Any) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def _let(self, code: str) -> Any:
        """A variable that holds the code's value, which is computed once."""
        if code not in self._variables:
            self._variables[code] = f"v{len(self._variables)}"
            self.lines.append(f"{self._variables[code]} = {code}")
        return Operand(self._variables[code], lambda a, op, b: self._let(f"{a} {op} {b}"))

    def _read(self, column: str, reader: Callable[..., float], *more: Any) -> Any:
        key = f"{reader.__name__} of {column, more}"
        if key not in self._variables:
            name = self.constant(column)
            arguments = ", ".join([name, f"row[{name}]", *map(self.constant, more)])
            self._variables[key] = f"{self.constant(reader)}({arguments})"
        return self._let(self._variables[key])

    def number(self, column: str, kind: str) -> Any:
        return self._read(column, scalars.number)

    def seconds(self, column: str, zone: str | None) -> Any:
        return self._read(column, scalars.seconds, zone)

    def floor(self, x: Any) -> Any:
        return self._let(f"{x} // 1.0")

    def remainder(self, x: Any, length: float) -> Any:
        return self._let(f"{x} % {length}")

    def if_among(self, x: Any, results: Mapping[float, float], otherwise: Any) -> Any:
        return (
            self._let(f"{self.constant(results)}.get({x}, {otherwise})") if results else otherwise
        )

    def required(self, column: str, x: Any) -> Any:
        return self._let(
            f"{x} if {x} == {x} else {self.constant(_no_offset)}({self.constant(column)})"
        )

    def rank(self, x: Any, edges: Sequence[float]) -> Any:
        return self._let(f"{self.constant(bisect_right)}({self.constant(list(edges))}, {x})")

    def if_missing(self, x: Any, then: Any, otherwise: Any) -> Any:
        return self._let(f"{otherwise} if {x} == {x} else {then}")

    def interpolate(self, x: Any, knots: Sequence[float]) -> Any:
        return self._let(f"{self.constant(_interpolate)}({x}, {self.constant(list(knots))})")

    def level(self, column: str, levels: Sequence[str | None], kind: str) -> Any:
        return self._let(f"{self.constant(_finder(column, levels))}(row[{self.constant(column)}])")

    def add(self, table: Table, w: Array, positions: dict[int, Any]) -> None:
        if table.form is Form.DENSE:
            self.lines.append(f"score += {float(w[0])} * {positions[id(table.axes[0])]}")
            return
        term, tests, fractions = "", [], []
        for axis in table.discrete:
            cell = self._let(f"int({positions[id(axis)]})")
            term = f"({term} * {axis.size} + {cell})" if term else f"{cell}"
            tests.append(f"{cell} >= 0")
        if table.kept is not None:
            places = self.constant({key: k for k, key in enumerate(table.kept.tolist())})
            tests.append(f"(k := {places}.get({term or 0}, -1)) >= 0")
            term = "k"
        for axis in table.smooth:
            x, last = positions[id(axis)], axis.size - 2
            cell = self._let(f"int({x}) if {x} < {last} else {last}")
            term = f"({term} * {axis.size} + {cell})" if term else f"{cell}"
            fractions.append(x - cell)
        weights = self.constant(np.ascontiguousarray(w, float).data)  # A view that yields floats
        value = blend(
            [f"{weights}[k + {k}]" if k else f"{weights}[k]" for k in corners(table)],
            fractions,
            lambda a, b, fraction: f"({a} * {1.0 - fraction} + {b} * {fraction})",
        )
        line = f"k = {term}; score += {value}"
        self.lines.append(f"if {' and '.join(tests)}: {line}" if tests else line)

    def compiled(self, intercept: float) -> Callable[[Row], float]:
        lines = ["def score_one(row):", f"score = {float(intercept)}", *self.lines, "return score"]
        exec(compile("\n    ".join(lines), "<score_one>", "exec"), self._constants)
        return self._constants.pop("score_one")
