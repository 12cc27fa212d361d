"""A row filter in the `filters` form of pyarrow and Dask."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from fsauc_dist.data.sources.arrow_types import decoded
from fsauc_dist.data.sources.comparing import ColumnTest
from fsauc_dist.data.sources.names import respelling_one
from fsauc_dist.errors import FsaucError, listing, suggestion

_ORDERS = ("<", "<=", ">", ">=")
_SETS, _NULL_TESTS = ("in", "not in"), ("is", "is not")
_NEGATIONS = ("!=", "not in", "is not")
_FORM = "Write where as [('age', '>=', 18), ('job', 'in', ['cook'])], or as a list of such lists."


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    values: tuple[Any, ...]  # one, except for `in` and `not in`
    declared: pa.DataType | None = None  # the column's type, where files may store another
    _comparisons: dict[pa.DataType, ColumnTest] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @classmethod
    def parse(cls, given: Any) -> "Condition":
        if not _is_condition(given) or len(given) != 3:
            raise FsaucError(f"{given!r} is not a (column, operator, value). {_FORM}")
        column, operator, value = given
        operator = "==" if operator == "=" else operator
        if operator not in (known := ["==", "!=", *_ORDERS, *_SETS, *_NULL_TESTS]):
            raise FsaucError(f"In where, {operator!r} is no operator. Use {listing(known, 10)}.")
        if pd.api.types.is_list_like(value) != (operator in _SETS):
            needs = "a list of values" if operator in _SETS else "one value, or use 'in'"
            raise FsaucError(f"In where, {given!r} cannot be tested. Give it {needs}.")
        if operator not in _SETS and pd.isna(value) != (operator in _NULL_TESTS):
            raise FsaucError(
                f"In where, {given!r} cannot be tested. Use 'is' or 'is not' with None, for "
                "missing values, and with nothing else."
            )
        values = map(_as_python, value if operator in _SETS else [value])
        return cls(column, operator, tuple(sorted(values, key=repr)))

    def test(self, cells: Any) -> Any:
        """Whether each cell passes. Null and NaN are missing, and fail every comparison."""
        with self._explained(cells.type):
            cells = self._as_declared(cells)
            if self.operator in _NULL_TESTS:
                found = pc.is_null(cells, nan_is_null=True)
            else:
                found = self._comparison(cells.type)(cells)
        if self.operator in _SETS:
            found = found.fill_null(self._lists_missing)
        return (pc.invert(found) if self.operator in _NEGATIONS else found).fill_null(False)

    def admits(self, known: pa.Array) -> bool:
        """Whether a row may pass, given the rows' one value, or their least and greatest."""
        if len(known) == 1:
            return self.test(known)[0].as_py()
        if self.operator in _NEGATIONS or self._lists_missing:  # Bounds leave out missing cells.
            return True
        with self._explained(known.type):
            bounds = self._as_declared(known)
            return self._comparison(bounds.type).may_pass(bounds)

    @cached_property
    def _lists_missing(self) -> bool:
        return any(map(pd.isna, self.values))

    def _comparison(self, dtype: pa.DataType) -> ColumnTest:
        if dtype not in self._comparisons:
            relation = self.operator if self.operator in _ORDERS else "in"
            values = [value for value in self.values if not pd.isna(value)]
            self._comparisons[dtype] = ColumnTest(dtype, relation, values)
        return self._comparisons[dtype]

    def _as_declared(self, cells: Any) -> Any:
        dtype = decoded(self.declared or cells.type)
        cells = cells.cast(decoded(cells.type))
        if types.is_timestamp(dtype):  # In a finer unit, distant times would overflow.
            dtype = pa.timestamp(getattr(cells.type, "unit", "s"), dtype.tz)
        return cells.cast(dtype, safe=False)

    @contextmanager
    def _explained(self, dtype: pa.DataType) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            raise FsaucError(
                f"In where, column {self.column!r} of type {decoded(self.declared or dtype)} "
                f"cannot be compared with {listing(self.values)} ({error}). Give a value of the "
                "column's type."
            ) from None


@dataclass(frozen=True)
class Filter:
    """A row passes if it meets every condition of any one alternative."""

    alternatives: tuple[tuple[Condition, ...], ...]

    @classmethod
    def parse(cls, where: Any) -> "Filter | None":
        if where is None or (isinstance(where, list | tuple) and not where):
            return None
        if not isinstance(where, list | tuple) or _is_condition(where):
            raise FsaucError(f"Cannot use {str(where)[:200]!r} as a filter. {_FORM}")
        lists = [where] if _is_condition(where[0]) else where
        if not all(isinstance(part, list | tuple) and part for part in lists):
            raise FsaucError(f"Cannot use {str(where)[:200]} as a filter. {_FORM}")
        return cls(tuple(tuple(map(Condition.parse, part)) for part in lists))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(c.column for part in self.alternatives for c in part))

    def checked(self, schema: pa.Schema, flaws: Mapping[str, str], place: str) -> "Filter":
        """With the schema's spellings. A filter that cannot work fails here, before any read."""
        spelled = {v: k for k, v in respelling_one(schema.names, self.columns).items()}
        for name in (spelled.get(name, name) for name in self.columns):
            if name not in schema.names:
                hint = suggestion(name, schema.names) or f" It has {listing(schema.names, 20)}."
                raise FsaucError(f"There is no column {name!r} for where in {place}.{hint}")
            if name in flaws:
                raise FsaucError(flaws[name])
        result = self.changed(lambda c: replace(c, column=spelled.get(c.column, c.column)))
        result.mask({name: pa.nulls(1, schema.field(name).type) for name in result.columns})
        return result

    def declared(self, schema: pa.Schema) -> "Filter":
        """Testing cells as this schema's types, however each file stores them."""
        return self.changed(lambda c: replace(c, declared=schema.field(c.column).type))

    def changed(self, change: Callable[[Condition], Condition]) -> "Filter":
        return Filter(tuple(tuple(map(change, part)) for part in self.alternatives))

    def mask(self, table: Any) -> Any:
        tests = ([c.test(table[c.column]) for c in part] for part in self.alternatives)
        return reduce(pc.or_, (reduce(pc.and_, part) for part in tests))

    def admits(self, known: Mapping[str, pa.Array]) -> bool:
        """Whether any row may pass, given what is known of some columns."""
        return any(
            all(c.column not in known or c.admits(known[c.column]) for c in part)
            for part in self.alternatives
        )


def both(one: Filter | None, other: Filter | None) -> Filter | None:
    if one is None or other is None:
        return one or other
    return Filter(tuple(a + b for a in one.alternatives for b in other.alternatives))


def with_tested(columns: list[str], where: Filter | None) -> list[str]:
    """The columns to read, so that the rows can be filtered too."""
    return list(dict.fromkeys([*columns, *where.columns])) if where else columns


def stamped(stamp: str, where: Filter | None) -> str:
    if where is None:
        return stamp
    parts = [[(c.column, c.operator, c.values) for c in part] for part in where.alternatives]
    return f"{stamp}:{parts}"


def _is_condition(given: Any) -> bool:
    return isinstance(given, list | tuple) and len(given) > 0 and isinstance(given[0], str)


def _as_python(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, np.timedelta64):
        return pd.Timedelta(value)
    if isinstance(value, pa.Scalar):
        return value.as_py()
    return value.item() if isinstance(value, np.generic) else value
