"""The score and the reasons of one row, as Python functions that are written for the model.

Straight-line code is several times quicker than a loop over tables. Its source holds only numbers
and names of its own: columns and levels reach it as values.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data import scalars
from fsauc_dist.data.matching import Matcher
from fsauc_dist.data.sources.names import respelling_one
from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.export.language import Operand, blend, corners
from fsauc_dist.model.model import Model
from fsauc_dist.model.reasons import BETWEEN, LEAST, MISSING
from fsauc_dist.model.served import Served
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.number import Offset
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.vector import Vector

Row = Mapping[str, Any]
Terms = Sequence[tuple[Table, Array]]


def row_scorer(model: Model) -> Callable[[Row], float]:
    program, spans = _Program(model), model.encoding.spans()
    score = program.total([(table, model.w[span]) for table, span in spans], model.intercept)
    return program.compiled(score)


def row_reasons(served: Served) -> Callable[[Row, int], dict[str, Any]]:
    program, parts, rule = _Program(served.scaled), served.scaled.purified.parts, served.reasons
    amounts = "".join(f"{program.total(part.terms, -part.mean)}, " for part in parts.values())
    places = {id(axis): program.position(axis) for some in rule.steps for axis, _ in some}
    positions = ", ".join(f"{key}: {position}" for key, position in places.items())
    function = program.compiled(f"({amounts}), {{{positions}}}, row")
    columns = cache(rule.names)

    def reasons(row: Row, count: int) -> dict[str, Any]:
        contributions, positions, row = function(row)
        losses = rule.losses(np.array([contributions]))[0].tolist()
        order = sorted(range(len(losses)), key=losses.__getitem__, reverse=True)  # It is stable.
        found: dict[str, Any] = {}
        for rank in range(count):
            values: list[Any] = [None] * len(columns(rank + 1))
            if rank < len(order) and losses[k := order[rank]] > LEAST:
                steps = [names[int(positions[id(axis)])] for axis, names in rule.steps[k]]
                texts = (scalars.text(column, row[column]) for column in rule.columns[k])
                own = steps, [MISSING if text is None else text for text in texts]
                values = [words[k] for words in rule.words.values()]
                values += [*(BETWEEN.join(x) if x else None for x in own), losses[k]]
            found |= zip(columns(rank + 1), values, strict=True)
        return found

    return reasons


def _conformed(row: Row, columns: list[str]) -> Row:
    """A name in another case matches where that is unambiguous."""
    names = [str(name) for name in row.keys()]  # noqa: SIM118  A Series iterates over its values.
    spelled = respelling_one(names, columns)
    found = {
        spelled.get(text, text): row[name] for text, name in zip(names, row.keys(), strict=True)
    }
    spare = [name for name in found if name not in columns]
    if absent := [column for column in columns if column not in found]:
        raise FsaucError(
            f"The row has no column {listing(absent)}.{suggestion(absent[0], spare)} "
            "Give every column of the model, with None for a missing value."
        ) from None
    return found


def _batch_scorer(encoding: Encoding, w: Array) -> Callable[[Row], float]:
    """It encodes a batch of one row."""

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


def _finder(column: str, levels: Sequence[str | None], cells: list[int]) -> Callable[[Any], int]:
    find = Matcher(levels).find
    return lambda value: cells[find(value if type(value) is str else scalars.text(column, value))]


class _Program:
    """The language. A missing value is NaN."""

    def __init__(self, model: Model) -> None:
        self._encoding = model.encoding
        self.lines: list[str] = []
        self._constants: dict[str, Any] = {}
        self._variables: dict[str, str] = {}
        self._positions: dict[int, Any] = {}
        for axis, cells in model.encoding.refused:  # A batch words the error.
            refuse = self.constant(_batch_scorer(model.encoding, model.w))
            self.lines.append(f"if {self.position(axis)} in {cells}: {refuse}(row)")

    def position(self, axis: Axis) -> Any:
        if id(axis) not in self._positions:
            self._positions[id(axis)] = axis.express(self)
        return self._positions[id(axis)]

    def total(self, terms: Terms, start: float) -> str:
        """The name of the tables' sum. Only a batch can encode lists and hashed columns."""
        self.lines.append(f"score = {float(start)}")
        axes = [axis for table, _ in terms for axis in table.axes]
        general = {
            a.column for a in axes if not a.listed or a.form is Form.BAG or isinstance(a, Vector)
        }
        others = []
        for table, w in terms:
            if general.isdisjoint(axis.column for axis in table.axes):
                self._add(table, w)
            else:
                others.append((table, w))
        if others:
            w = np.concatenate([weights for table, weights in others if not table.shared])
            scorer = _batch_scorer(Encoding([table for table, _ in others]), w)
            self.lines.append(f"score += {self.constant(scorer)}(row)")
        self.lines.append(f"{(name := f's{len(self.lines)}')} = score")
        return name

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

    def level(self, column: str, levels: Sequence[str | None], kind: str, cells: list[int]) -> Any:
        finder = self.constant(_finder(column, levels, cells))
        return self._let(f"{finder}(row[{self.constant(column)}])")

    def _add(self, table: Table, w: Array) -> None:
        if table.form is Form.DENSE:
            self.lines.append(f"score += {float(w[0])} * {self.position(table.axes[0])}")
            return
        term, tests, fractions = "", [], []
        for axis in table.discrete:
            cell = self._let(f"int({self.position(axis)})")
            term = f"({term} * {axis.size} + {cell})" if term else f"{cell}"
            tests.append(f"{cell} >= 0")
        if table.kept is not None:
            places = self.constant({key: k for k, key in enumerate(table.kept.tolist())})
            tests.append(f"(k := {places}.get({term or 0}, -1)) >= 0")
            term = "k"
        for axis in table.smooth:
            x, last = self.position(axis), axis.size - 2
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

    def compiled(self, result: str) -> Callable[[Row], Any]:
        lines = ["def one_row(row):", *self.lines, f"return {result}"]
        exec(compile("\n    ".join(lines), "<one row>", "exec"), self._constants)
        function = self._constants.pop("one_row")

        def conforming(row: Row) -> Any:
            try:
                return function(row)
            except KeyError:
                return function(_conformed(row, self._encoding.columns))

        return conforming
