"""A score in steps that name their values, with what is large kept in lookup tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.export import sql
from fsauc_dist.export.dialects import Dialect
from fsauc_dist.export.language import Operand, blend, corners
from fsauc_dist.export.sql_language import Guard, Match, Ramp, SqlLanguage, literal, operand
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.table import Table

SMALL = 32  # Choices that a CASE makes sooner than a lookup would
READ, DERIVE, LOCATE, FLOOR, SUM = range(5)  # A step may use the values of those before it.


@dataclass
class Store:
    """The rows of a lookup table. Each use of it has a part of its own."""

    name: str
    key_type: str
    columns: dict[str, str]  # after the part and the key: their names and types
    parts: list[list[Sequence[Any]]] = field(default_factory=list)  # each as its columns


def stores(dialect: Dialect, prefix: str) -> dict[object, Store]:
    """Levels by their type, and terms by their table's count of smooth axes."""
    found: dict[object, Store] = {
        str: Store(f"{prefix}_texts", dialect.varchar, {"cell": "BIGINT"}),
        float: Store(f"{prefix}_numbers", dialect.double, {"cell": "BIGINT"}),
    }
    for smooth in range(4):
        weights = {f"w{k}": dialect.double for k in range(2**smooth)}
        found[smooth] = Store(f"{prefix}_terms{smooth}", "BIGINT", weights)
    return found


class Plan(SqlLanguage):
    """Its lookups are joins or else subqueries. The source's alias is `s`."""

    def __init__(self, dialect: Dialect, stored: dict[object, Store], joined: bool) -> None:
        super().__init__(dialect, "s.")
        self._stored, self._joined = stored, joined
        self._positions: dict[int, Any] = {}
        self.values: list[dict[str, str]] = [{} for _ in range(SUM + 1)]  # by step: SQL to name
        self.joins: list[list[str]] = [[] for _ in range(SUM + 1)]

    def _named(self, step: int, code: object) -> str:
        names = self.values[step]
        return names.setdefault(literal(code), f"fsauc_{step}_{len(names)}")

    def _fetch(self, step: int, kind: object, rows: list[Any], key: str, value: str) -> str:
        """`value`, in which @ stands for the row that has the key. NULL if none has."""
        store = self._stored[kind]
        store.parts.append(rows)
        alias = f"t{sum(map(len, self.joins))}"
        table, value = f"{self.sql.name(store.name)} AS {alias}", value.replace("@", alias)
        test = f"{alias}.part = {len(store.parts) - 1} AND {alias}.code = {key}"
        if not self._joined:
            return f"(SELECT {value} FROM {table} WHERE {test})"
        self.joins[step].append(f"LEFT JOIN {table} ON {test}")
        return value

    def number(self, column: str, kind: str) -> Any:
        return operand(self._named(READ, super().number(column, kind)))

    def seconds(self, column: str, zone: str | None) -> Any:
        return operand(self._named(READ, super().seconds(column, zone)))

    def interpolate(self, x: Any, knots: Sequence[float]) -> Any:
        return Ramp(self._named(DERIVE, x), knots)

    def match(self, key: str, cells: dict[Any, int], otherwise: Any) -> Any:
        key = self._named(READ, key)
        if len(cells) <= SMALL:
            return super().match(key, cells, otherwise)
        rows = [list(cells), list(cells.values())]
        found = self._fetch(LOCATE, type(rows[0][0]), rows, key, "@.cell")
        return operand(f"COALESCE({found}, {self._value(otherwise)})")

    def _value(self, position: Any) -> str:
        if isinstance(position, Guard):
            then, otherwise = self._value(position.then), self._value(position.otherwise)
            return f"CASE WHEN {position.x} IS NULL THEN {then} ELSE {otherwise} END"
        if isinstance(position, Match):
            position = replace(position, otherwise=self._value(position.otherwise))
        whole = isinstance(position, Operand)
        return literal(position if whole else self.choose(position, 0, float))

    def _position(self, axis: Axis) -> str:
        if id(axis) not in self._positions:
            self._positions[id(axis)] = self._named(LOCATE, self._value(sql.position(axis, self)))
        return self._positions[id(axis)]

    def _cell(self, axis: Axis) -> str:
        """The cell at or before the position. NULL makes the key of an unseen level match none."""
        x = self._position(axis)
        cell = f"CASE WHEN {x} >= 0 THEN {x} END"
        if axis.smooth:
            cell = f"CASE WHEN {x} < {axis.size - 2} THEN FLOOR({x}) ELSE {axis.size - 2} END"
        return self._named(FLOOR, f"CAST({cell} AS BIGINT)")

    def term(self, table: Table, w: Array) -> str:
        if len(table.axes) == 1 and table.size <= SMALL and not table.smooth:
            plain = SqlLanguage(self.sql, self.qualifier)
            return sql.lookup(table, w, {id(a): sql.position(a, plain) for a in table.axes}, plain)
        first, *others = *table.discrete, *table.smooth
        key = self._cell(first)
        for axis in others:
            key = f"({key} * {axis.size} + {self._cell(axis)})"
        fractions = [f"({self._position(axis)} - {self._cell(axis)})" for axis in table.smooth]
        weights = [f"@.w{k}" for k in range(2 ** len(fractions))]
        value = blend(weights, fractions, lambda a, b, f: f"({a} * (1 - {f}) + {b} * {f})")
        found = self._fetch(SUM, len(fractions), _boxes(table, w), key, value)
        return f"COALESCE({found}, 0)"

    def terms(self, tables: Iterable[tuple[Table, Array]]) -> list[str]:
        return [self.term(table, w) for table, w in tables]


class PostgresPlan(Plan):
    def interpolate(self, x: Any, knots: Sequence[float]) -> Any:
        """PostgreSQL compiles a large query, and would spend seconds on a branch for each knot."""
        x, lists = self._named(DERIVE, x), (knots[:-1], np.diff(knots))
        starts, widths = (f"('{{{','.join(map(str, a))}}}'::float8[])" for a in lists)
        k = f"GREATEST(width_bucket({x}, {starts}), 1)"
        return operand(f"({k} - 1 + LEAST(GREATEST(({x} - {starts}[{k}]) / {widths}[{k}], 0), 1))")


def _boxes(table: Table, w: Array) -> list[Any]:
    """Each box between knots that is not all zero: its key, and the terms at its corners."""
    inner = (slice(None), *[slice(-1)] * len(table.smooth))
    lowest = np.arange(table.size).reshape(table.shape)[inner].ravel()
    weights = w[lowest + np.array(corners(table))[:, None]]
    used = weights.any(axis=0)
    points = int(np.prod(table.shape[1:]))
    slices, within = np.divmod(lowest[used], points)
    keys = (slices if table.kept is None else table.kept[slices]) * points + within
    return [keys.tolist(), *weights[:, used].tolist()]
