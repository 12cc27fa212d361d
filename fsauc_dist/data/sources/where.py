"""A row filter in the `filters` form of pyarrow and Dask."""

import datetime
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from fsauc_dist.data.columns import Kind, kind_of
from fsauc_dist.data.sources.arrow_types import decoded
from fsauc_dist.data.sources.names import respelling_one
from fsauc_dist.errors import FsaucError, listing, suggestion

_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_SETS, _NULL_TESTS = ("in", "not in"), ("is", "is not")
_FORM = "Write where as [('age', '>=', 18), ('job', 'in', ['cook'])], or as a list of such lists."


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    values: tuple[Any, ...]  # one, except for `in` and `not in`

    @classmethod
    def parse(cls, given: Any) -> "Condition":
        if not _is_condition(given) or len(given) != 3:
            raise FsaucError(f"{given!r} is not a (column, operator, value). {_FORM}")
        column, operator, value = given
        operator = "==" if operator == "=" else operator
        if operator not in (known := [*_COMPARISONS, *_SETS, *_NULL_TESTS]):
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

    def test(self, array: Any) -> Any:
        """Whether each value passes. As in pyarrow, a missing one fails every comparison."""
        try:
            array = array.cast(decoded(array.type))
            if self.operator in _NULL_TESTS:
                found = pc.is_null(array, nan_is_null=True)
            elif self.operator in _SETS:
                found = pc.is_in(*self._comparable(array))
            else:
                array, values = self._comparable(array)
                found = pc.call_function(_COMPARISONS[self.operator], [array, values[0]])
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            raise FsaucError(
                f"In where, column {self.column!r} of type {array.type} cannot be compared with "
                f"{listing(self.values)} ({error}). Give a value of the column's type."
            ) from None
        return pc.invert(found) if "not" in self.operator else found.fill_null(False)

    def admits(self, known: pa.Array) -> bool:
        """Whether a row may pass, given the rows' one value, or their least and greatest."""
        if len(known) == 1:
            return self.test(known)[0].as_py()
        # Bounds leave out NaN and nulls, and those of text say nothing of the numbers it spells.
        if self.operator in ("!=", "not in", *_NULL_TESTS) or any(map(pd.isna, self.values)):
            return True
        if kind_of(known.type) is Kind.TEXT and not all(isinstance(v, str) for v in self.values):
            return True
        if self.operator not in ("==", "in"):
            return pc.any(self.test(known)).as_py()
        if not self.values:
            return False
        with suppress(pa.ArrowException, ValueError, TypeError):  # The rows' test will say why.
            (low, high), values = self._comparable(known)
            within = pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high))
            return pc.any(within).as_py()
        return True

    def _comparable(self, array: Any) -> tuple[Any, pa.Array]:
        """Text on either side is read as the other side's type."""
        dtype, given = array.type, list(self.values)
        if types.is_timestamp(dtype):
            given = [_as_time(value, dtype.tz) for value in given]
        elif types.is_decimal(dtype):
            given = [Decimal(str(v)) if isinstance(v, float) else v for v in given]
        values = pa.array(given, dtype if types.is_uint64(dtype) else None)
        kinds = kind_of(dtype), kind_of(values.type)
        if kinds[0] is Kind.EMPTY:
            return array.cast(values.type), values
        if kinds[1] in (Kind.TEXT, Kind.EMPTY) or types.is_boolean(dtype):
            return array, values.cast(dtype)
        if kinds[0] is Kind.TEXT:
            return pc.utf8_trim_whitespace(array).cast(values.type), values
        if types.is_timestamp(dtype) and dtype.tz:
            return array, values.cast(pa.timestamp(values.type.unit, dtype.tz))
        return array, values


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
        result = Filter(
            tuple(
                tuple(replace(c, column=spelled.get(c.column, c.column)) for c in part)
                for part in self.alternatives
            )
        )
        result.mask({name: pa.nulls(1, schema.field(name).type) for name in result.columns})
        return result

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
    if isinstance(value, pa.Scalar):
        return value.as_py()
    return value.item() if isinstance(value, np.generic) else value


def _as_time(value: Any, zone: str | None) -> Any:
    """A time with no zone is in the column's."""
    if not isinstance(value, str | datetime.date):
        return value
    time = pd.Timestamp(datetime.datetime.fromisoformat(value) if isinstance(value, str) else value)
    return time.tz_localize(zone) if zone and time.tz is None else time
