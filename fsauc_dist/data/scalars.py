"""One Python value, read as a batch reads its column.

The usual types take a short cut. Any other goes through a batch of one row, as do all errors.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fsauc_dist.data.columns import DAY, Batch, is_list
from fsauc_dist.data.zones import on_clock
from fsauc_dist.errors import FsaucError

_REAL = (float, int, np.floating, np.integer, np.bool_, Decimal)
_DIGITS = re.compile(r"-?\d{1,20}(\.\d+)?", re.ASCII)
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII
)
_DAY = timedelta(1)
_EPOCH, _ZONED_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)


def batch_of(row: dict[str, Any]) -> Batch:
    arrays = []
    for column, value in row.items():
        try:
            if np.ndim(value) == 0 and pd.isna(value):
                value = None
            elif isinstance(value, np.datetime64):  # Arrow lacks most of NumPy's units.
                value = pd.Timestamp(value)
            arrays.append(pa.array([value], from_pandas=True))
        except (pa.ArrowException, OverflowError, ValueError, TypeError):
            raise FsaucError(
                f"Column {column!r} has the unusable value {value!r:.80}. "
                "Pass a number, text, a timestamp, a list or None."
            ) from None
    return Batch(pa.record_batch(arrays, list(row)), "the row")


def number(column: str, value: Any) -> float:
    if isinstance(value, np.timedelta64):  # NumPy counts it among the integers.
        return number(column, pd.Timedelta(value))
    if isinstance(value, _REAL) or (type(value) is str and _DIGITS.fullmatch(value)):
        if not math.isinf(x := float(value)):
            return x
    elif value is None or value is pd.NA:
        return math.nan
    elif isinstance(value, timedelta):
        return value / _DAY
    batch = batch_of({column: value})
    values = batch.numbers([column])
    batch.check_finite([column], values)
    return float(values[0, 0])


def seconds(column: str, value: Any, zone: str | None) -> float:
    if value is None or value is pd.NaT:
        return math.nan
    if type(value) is str and _ISO.fullmatch(value):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    zoned = isinstance(value, datetime) and value.utcoffset() is not None
    if not isinstance(value, date) or (zone is not None and bool(zone) != zoned):
        return float(batch_of({column: value}).seconds(column, zone)[0])
    if isinstance(value, pd.Timestamp):
        found = float(value.to_datetime64().astype("M8[s]").astype(np.int64))
    elif isinstance(value, datetime):
        since = value - (_ZONED_EPOCH if zoned else _EPOCH)
        found = since.days * DAY + since.seconds
    else:
        found = (value - _EPOCH.date()).days * DAY
    return float(on_clock(found, zone)) if zone else found


def text(column: str, value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer):
        return str(int(value))
    if isinstance(value, _REAL):
        return _remembered(column, value) if value == value else None
    if isinstance(value, pd.Interval):  # From pd.cut
        return str(value)
    return _spelled(column, value)


def _spelled(column: str, value: Any) -> str | None:
    batch = batch_of({column: value})
    if is_list(batch.table[column].type):
        raise batch.error(column, "holds lists", "Give each row one value, as in training.")
    return batch.text(column, batch.table[column])[0].as_py()


_remembered = lru_cache(2**16, typed=True)(_spelled)
