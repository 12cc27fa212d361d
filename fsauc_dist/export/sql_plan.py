"""A score in steps that name their values, with what is large kept in lookup tables."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.export import sql
from fsauc_dist.export.dialects import Dialect, Lists
from fsauc_dist.export.language import blend, corners, is_list, vector_lengths
from fsauc_dist.export.sql_language import ITEM, Along, SqlLanguage, fraction
from fsauc_dist.export.sql_text import literal, operand, total
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table

SMALL = 32  # Choices that a CASE makes sooner than a lookup would
_LISTED = 1024  # Terms that are better in a constant list than behind a join
_MOST_JOINED = (
    40  # tables on Spark. It cannot plan hundreds of joins, so smaller ones are constants.
)
_TABLES = 100  # that are summed at a time


@dataclass
class LookupTable:
    """The rows of a lookup table. Each use of it has a part of its own."""

    name: str
    key_type: str
    columns: dict[str, str]  # after the part and the key: their names and types
    parts: list[list[Sequence[Any]]] = field(default_factory=list)  # each as its columns

    @property
    def fields(self) -> dict[str, str]:
        return {"part": "INTEGER", "code": self.key_type} | self.columns

    def add(self, *columns: Sequence[Any]) -> int:
        self.parts.append([*columns])
        return len(self.parts) - 1


def stores(dialect: Dialect, prefix: str) -> dict[object, LookupTable]:
    """Levels by their type, terms by their table's count of smooth axes, and the steps' names."""
    found: dict[object, LookupTable] = {
        str: LookupTable(f"{prefix}_texts", dialect.varchar, {"cell": "BIGINT"}),
        float: LookupTable(f"{prefix}_numbers", dialect.double, {"cell": "BIGINT"}),
        "tokens": LookupTable(f"{prefix}_tokens", dialect.varchar, {"w0": dialect.double}),
        "steps": LookupTable(f"{prefix}_steps", "BIGINT", {"step": dialect.varchar}),
    }
    for smooth in range(4):
        weights = {f"w{k}": dialect.double for k in range(2**smooth)}
        found[smooth] = LookupTable(f"{prefix}_terms{smooth}", "BIGINT", weights)
    return found


class _InSteps(SqlLanguage):
    def floor(self, x: Any) -> Any:
        """Written in one piece, a part of a date would be nested too deeply for SQLite's parser."""
        return operand(self.names(str(super().floor(x))))


class Plan(_InSteps):
    """Its lookups are joins or else subqueries. The source's alias is `s`."""

    def __init__(
        self, dialect: Dialect, encoding: Encoding, stored: dict[object, LookupTable], joined: bool
    ) -> None:
        super().__init__(dialect, vector_lengths(encoding), "s.")
        self.stored, self._joined, self._lookups = stored, joined, 0
        self._plain = _InSteps(dialect, self.vectors, self.qualifier, self.names, self.checks)
        self._largest: set[int] = set()
        self._positions: dict[int, str] = {}
        self._terms: dict[tuple[int, bytes, float], str] = {}

    def fetch(self, store: LookupTable, part: int, key: str, value: str) -> str:
        """The name of `value`, in which @ stands for the row that has the key. NULL if none has."""
        self._lookups += 1
        alias = f"t{self._lookups}"
        table, value = f"{self.sql.name(store.name)} AS {alias}", value.replace("@", alias)
        own: Any = part
        if self.sql.shares_joins:
            # A constant part would be pushed down, and make the joins differ. A key that needs a
            # cast would cost one of the analyser's hundred passes.
            key, own = self.names(key), self.names(f"({part} + 0)")
        test = f"{alias}.part = {own} AND {alias}.code = {key}"
        if self._joined:
            return self.names(value, f"LEFT JOIN {table} ON {test}")
        return self.names(f"(SELECT {value} FROM {table} WHERE {test})")

    def number(self, column: str, kind: str) -> Any:
        return operand(self.names(str(super().number(column, kind))))

    def seconds(self, column: str, zone: str | None) -> Any:
        return operand(self.names(str(super().seconds(column, zone))))

    def _operand(self, x: Any) -> Any:
        return operand(self.names(str(super()._operand(x))))

    def match(self, key: str, cells: dict[Any, int], otherwise: Any) -> Any:
        key = self.names(key)
        if len(cells) <= SMALL:
            return super().match(key, cells, otherwise)
        store = self.stored[type(next(iter(cells)))]
        found = self.fetch(store, store.add([*cells], [*cells.values()]), key, "@.cell")
        return operand(f"COALESCE({found}, {self.value(otherwise)})")

    def value(self, position: Any) -> str:
        """A planner would spend seconds on a branch for each of many knots."""
        lists = self.sql.lists
        if not (lists and isinstance(position, Along) and len(position.points) > SMALL // 4):
            return super().value(position)
        x, points = position.x, position.points
        edges = _constant(lists, points[1:-1] if position.smooth else points)
        rank = self.names(lists.rank.format(list=edges, x=x))
        if not position.smooth:
            return f"({position.first} + {rank})"
        start, width = (_item(lists, values, rank) for values in (points, np.diff(points)))
        within = f"LEAST(GREATEST({x}, {literal(points[0])}), {literal(points[-1])})"
        return f"({position.first} + {rank} + {fraction(within, start, width)})"

    def token(self, axis: Any, w: Array) -> str:
        """Many are matched by their text alone: in a map or, where maps are slow, a table."""
        if len(w) <= _LISTED:
            return super().token(axis, w)
        weights = {
            level: x for level, x in zip(axis.levels, w.tolist(), strict=True) if level is not None
        }
        item, store = self.sql.as_text(self.sql.name(ITEM)), self.stored["tokens"]
        if self.sql.maps:
            text = self.sql.string(json.dumps(weights))
            found = f"from_json({text}, 'MAP<STRING, DOUBLE>')[{item}]"
        else:
            part = store.add([*weights], [*weights.values()])
            table, test = self.sql.name(store.name), f"t.part = {part} AND t.code = {item}"
            found = f"(SELECT t.w0 FROM {table} AS t WHERE {test})"
        missing = w[axis.levels.index(None)] if None in axis.levels else 0.0
        return f"COALESCE({found}, CASE WHEN {item} IS NULL THEN {literal(missing)} ELSE 0 END)"

    def refuse(self, encoding: Encoding) -> None:
        self._plain.refuse(encoding)

    def located(self, axis: Axis) -> str:
        """The name of the axis's position."""
        if id(axis) not in self._positions:
            self._positions[id(axis)] = self.names(self.value(self.position(axis)))
        return self._positions[id(axis)]

    def _cell(self, axis: Axis) -> str:
        """The cell at or before the position. NULL makes the key of an unseen level match none."""
        x = self.located(axis)
        cell = f"NULLIF({x}, -1)"
        if axis.smooth:
            cell = f"CASE WHEN {x} < {axis.size - 2} THEN FLOOR({x}) ELSE {axis.size - 2} END"
        return self.names(f"CAST({cell} AS BIGINT)")

    def term(self, table: Table, w: Array, mean: float = 0.0) -> str:
        """The table's value, less the mean."""
        known = id(table), w.tobytes(), mean
        if known not in self._terms:
            self._terms[known] = self._term(table, w, mean)
        return self._terms[known]

    def _term(self, table: Table, w: Array, mean: float) -> str:
        if is_list(table.axes[0]):
            self.position(table.axes[0])
            return self.names(self.of_list(table.axes[0], w))
        first, *others = *table.discrete, *table.smooth
        few = not others and not first.smooth and len(first.known or w) <= SMALL
        if few or table.form is not Form.POINT:
            positions = {id(first): self._plain.position(first)}
            return sql.lookup(table, w, mean, positions, self._plain)
        key = self._cell(first)
        for axis in others:
            key = f"({key} * {axis.size} + {self._cell(axis)})"
        fractions = [f"({self.located(axis)} - {self._cell(axis)})" for axis in table.smooth]

        def between(weights: list[str]) -> str:
            return blend(weights, fractions, lambda a, b, f: f"({a} * (1 - {f}) + {b} * {f})")

        lists = self.sql.lists
        if lists and table.kept is None and table.size * 2 ** len(fractions) <= _LISTED:
            found = between([_item(lists, w - mean, f"{key} + {k}") for k in corners(table)])
        elif self.sql.maps and id(table) not in self._largest:
            box = self.names(_hashed(self.names(key), *_boxes(table, w, mean)))
            found = between([f"{box}[{k}]" for k in range(2 ** len(fractions))])
        else:
            store = self.stored[len(fractions)]
            value = between([f"@.{name}" for name in store.columns])
            found = self.fetch(store, store.add(*_boxes(table, w, mean)), key, value)
        return f"COALESCE({found}, {self.written(-mean)})"

    def score(self, formula: sql.Formula) -> str:
        tables = sorted(formula.encoding.tables, key=lambda table: -table.size)
        self._largest, terms = {*map(id, tables[:_MOST_JOINED])}, [sql.base(formula, self)]
        for k, term in enumerate(formula.terms):
            if k and not k % _TABLES:
                terms = [self.names(total(terms))]
                self.names.start_afresh()
            terms.append(self.term(*term))
        return total([*terms, *dict.fromkeys(self.checks)])


def _constant(lists: Lists, values: Sequence[float] | Array) -> str:
    return lists.constant.format(items=",".join(repr(float(x)) for x in values))


def _item(lists: Lists, values: Sequence[float] | Array, k: str) -> str:
    return lists.item.format(list=_constant(lists, values), k=k)


def _hashed(key: str, keys: list[int], *corners: list[float]) -> str:
    """For Spark, the key's box from a constant. It searches a map in order, so each is short."""
    buckets: list[dict[int, Any]] = [{} for _ in range(len(keys) // 8 | 1)]
    for own, *box in zip(keys, *corners, strict=True):
        buckets[own % len(buckets)][own] = box
    text, kind = json.dumps(buckets, separators=(",", ":")), "ARRAY<MAP<STRING, ARRAY<DOUBLE>>>"
    return f"from_json('{text}', '{kind}')[INT({key} % {len(buckets)})][STRING({key})]"


def _boxes(table: Table, w: Array, mean: float) -> list[Any]:
    """Each box between knots that is not all zero: its key, and the terms at its corners."""
    inner = (slice(None), *[slice(-1)] * len(table.smooth))
    lowest = np.arange(table.size).reshape(table.shape)[inner].ravel()
    weights = w[lowest + np.array(corners(table))[:, None]]
    used = weights.any(axis=0)
    points = int(np.prod(table.shape[1:]))
    slices, within = np.divmod(lowest[used], points)
    keys = (slices if table.kept is None else table.kept[slices]) * points + within
    return [keys.tolist(), *(weights[:, used] - mean).tolist()]
