"""Comparing a column with a value by what each means, whatever their types.

The column is never converted to the value's type, nor the value cut to the column's. The value is
placed between its two neighbours in that type: 1.5 lies between the integers 1 and 2.
"""

import datetime
import decimal
import math
import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from fsauc_dist.data.columns import Kind, kind_of
from fsauc_dist.data.matching import TRUTH

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_KERNELS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH = datetime.datetime(1970, 1, 1)
_UNROUNDED = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)


class ColumnTest:
    """A test of the cells of one type: an order, with one value, or "in", with any number.

    A missing cell gives null. Values that mean nothing in this type raise ValueError or TypeError.
    """

    def __init__(self, dtype: pa.DataType, relation: str, values: Sequence[Any]) -> None:
        self._relation, self._dtype = relation, _computable(dtype)
        self._meanings: dict[Callable[[Any], Any], set[Any]] = {}  # for text, by how it is read
        pairs = []
        for value in () if types.is_null(dtype) else values:
            if kind_of(dtype) is Kind.TEXT and not isinstance(value, str | bytes):
                read = _instant if isinstance(value, datetime.date) else _number
                self._meanings.setdefault(read, set()).add(read(value))
            else:
                pairs.append(_neighbours(value, dtype))
        if relation == "in":
            points = [below for below, above in pairs if below == above]
        else:  # x < 1.5 is x < 2, and x ≤ 1.5 is x ≤ 1.
            points = [pair[relation in ("<", ">=")] for pair in pairs]
        self._points = pa.array(points, self._dtype)

    def __call__(self, cells: Any) -> Any:
        cells = cells.cast(self._dtype)
        if types.is_floating(cells.type):  # Adding zero makes −0 a plain 0, which `is_in` needs.
            cells = pc.if_else(pc.is_nan(cells), None, pc.add(cells, 0.0))
        if self._meanings:
            distinct = pc.unique(cells)
            passes = [self._text_passes(text) for text in distinct.cast(pa.string()).to_pylist()]
            found = pa.array(passes, pa.bool_()).take(pc.index_in(cells, distinct))
            return pc.or_kleene(found, pc.is_in(cells, self._points))
        if types.is_null(cells.type):
            return cells.cast(pa.bool_())
        if self._relation == "in":
            found = pc.is_in(cells, self._points)
        elif self._points[0].is_valid:
            return pc.call_function(_KERNELS[self._relation], [cells, self._points[0]])
        else:  # The value is beyond all that the type can hold.
            found = self._relation in ("<", ">")
        return pc.if_else(pc.is_valid(cells), found, None)

    def may_pass(self, bounds: pa.Array) -> bool:
        """Whether a cell between these two may pass."""
        if self._meanings:  # The order of text says nothing of the numbers that it spells.
            return True
        if self._relation != "in":
            return pc.any(self(bounds)).as_py()
        low, high = bounds.cast(self._dtype)
        within = pc.and_(pc.greater_equal(self._points, low), pc.less_equal(self._points, high))
        return bool(pc.any(within).as_py())

    def _text_passes(self, text: str | None) -> bool | None:
        """Text that spells no number or time equals none, but has no place in their order."""
        if text is None or text.strip().lower() in ("", "nan"):
            return None
        if self._relation != "in":
            ((read, (meaning,)),) = self._meanings.items()
            return _ORDERS[self._relation](read(text), meaning)
        for read, meanings in self._meanings.items():
            with suppress(ValueError):
                if read(text) in meanings:
                    return True
        return False


def _computable(dtype: pa.DataType) -> pa.DataType:
    """A type for the same values, which Arrow's comparisons accept."""
    if types.is_floating(dtype):
        return pa.float64()
    if types.is_boolean(dtype):
        return pa.int8()
    if types.is_decimal(dtype) and dtype.bit_width < 128:
        return pa.decimal128(dtype.precision, dtype.scale)
    return pa.date32() if types.is_date(dtype) else dtype


def _neighbours(value: Any, dtype: pa.DataType) -> tuple[Any, Any]:
    """The type's nearest values at or below this one, and at or above it. None if there is none."""
    if types.is_floating(dtype):  # Written in the column, 0.1 would have been rounded too.
        exact = float(_number(value))
        with np.errstate(over="ignore"):
            rounded = float(dtype.to_pandas_dtype()(exact))
        nearest = (rounded if 0 < abs(rounded) < math.inf else exact) + 0.0
        return nearest, nearest
    dtype = _computable(dtype)
    if types.is_decimal(dtype):
        most = 10**dtype.precision - 1
        pair = _whole_neighbours(_number(value).scaleb(dtype.scale, _UNROUNDED), -most, most)
        below, above = (n if n is None else Decimal(f"{n}e{-dtype.scale}") for n in pair)
        return below, above
    if types.is_integer(dtype):
        limits = np.iinfo(dtype.to_pandas_dtype())
        return _whole_neighbours(_number(value), limits.min, limits.max)
    if types.is_timestamp(dtype) or types.is_date(dtype):
        nanoseconds = _instant(value, getattr(dtype, "tz", None))
    elif types.is_time(dtype):
        nanoseconds = _span(datetime.time.fromisoformat(str(value)))
    elif types.is_duration(dtype):
        nanoseconds = _span(value)
    else:
        return value, value
    tick = 86_400 * 10**9 if types.is_date(dtype) else _NANOSECONDS[dtype.unit]
    half = 2 ** (dtype.bit_width - 1)
    return _whole_neighbours(Fraction(nanoseconds, tick), -half, half - 1)


def _whole_neighbours(value: Decimal | Fraction, least: int, most: int) -> tuple[Any, Any]:
    if value < least:
        return None, least
    return (most, None) if value > most else (math.floor(value), math.ceil(value))


def _number(value: Any) -> Decimal:
    """A float with a fraction means the digits that it prints as.

    >>> _number(0.1) == _number(" 0.10") != _number("yes") == 1
    True
    """
    if isinstance(value, str):
        value = TRUTH.get(value.strip().lower(), value)
    elif isinstance(value, float) and not value.is_integer():
        value = str(value)
    with suppress(decimal.InvalidOperation, TypeError):
        if not (number := Decimal(value)).is_nan():
            return number
    raise ValueError(f"{value!r} is not a number")


def _instant(value: Any, zone: str | None = "UTC") -> int:
    """Nanoseconds since 1970. A time with no zone is in the column's, which may be none."""
    finer = getattr(value, "nanosecond", 0)
    if not isinstance(value, str | datetime.date):
        raise ValueError(f"{value!r} is not a date or a time")
    if isinstance(value, str) and (digits := re.search(r"[.,]\d{6}(\d{1,3})", value)):
        finer = int(digits[1].ljust(3, "0"))
    time = datetime.datetime.fromisoformat(str(value).strip())
    since, offset = time.replace(tzinfo=None) - _EPOCH, time.utcoffset()
    if offset is not None and zone is None:
        raise ValueError("the value has a time zone, and the column has none")
    microseconds = (since - (offset or datetime.timedelta())) // datetime.timedelta(microseconds=1)
    if offset is None and zone not in (None, "UTC"):
        local = pa.scalar(microseconds, pa.timestamp("us"))
        microseconds = pc.assume_timezone(
            local, zone, ambiguous="earliest", nonexistent="latest"
        ).value
    return 1000 * microseconds + finer


def _span(value: Any) -> int:
    """Nanoseconds in a duration, or since midnight."""
    if isinstance(value, datetime.timedelta):
        microseconds = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
        return 1000 * microseconds + getattr(value, "nanoseconds", 0)
    if not re.search("[:a-zA-Z]", str(value)):
        raise ValueError(f"{value!r} has no unit, as '90s' and '01:30:00' have")
    return pd.Timedelta(str(value)).value
