"""Arrow types: without views, and wide enough for every file."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_LIST_VIEWS = {pa.list_view(pa.null()).id, pa.large_list_view(pa.null()).id}
_DICTIONARY = pa.dictionary(pa.int8(), pa.string()).id


def decoded(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if types.is_dictionary(dtype) else dtype


def with_leaves(dtype: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The type with each innermost type changed. A list view becomes a list."""

    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(with_leaves(field.type, change))

    if types.is_dictionary(dtype):
        return pa.dictionary(dtype.index_type, change(dtype.value_type), dtype.ordered)
    if types.is_struct(dtype):
        return pa.struct(map(inner, dtype))
    if types.is_map(dtype):
        return pa.map_(inner(dtype.key_field), inner(dtype.item_field), dtype.keys_sorted)
    if types.is_list(dtype) or types.is_fixed_size_list(dtype):
        return pa.list_(inner(dtype.value_field), getattr(dtype, "list_size", -1))
    if types.is_large_list(dtype) or dtype.id in _LIST_VIEWS:
        return pa.large_list(inner(dtype.value_field))
    return change(dtype)


def plain_type(dtype: pa.DataType) -> pa.DataType:
    """Many of Arrow's kernels, such as `take`, refuse views or mistake their nulls."""
    return with_leaves(dtype, lambda leaf: _VIEWS.get(leaf.id, leaf))


def view_columns(schema: pa.Schema) -> list[int]:
    return [
        k
        for k, dtype in enumerate(schema.types)
        if dtype.id in _VIEWS
        or ((dtype.num_fields or dtype.id == _DICTIONARY) and plain_type(dtype) != dtype)
    ]


def without_views(table: Any, columns: list[int] | None = None) -> Any:
    """A table or batch with plain types in these columns, by default all that need it."""
    for k in view_columns(table.schema) if columns is None else columns:
        column, name = table.column(k), table.field(k).name
        if isinstance(column, pa.ChunkedArray):
            column = pa.chunked_array(map(_plain, column.chunks), plain_type(column.type))
        else:
            column = _plain(column)
        table = table.set_column(k, name, column)
    return table


def _plain(array: pa.Array) -> pa.Array:
    dtype = plain_type(array.type)
    if array.type.id not in _LIST_VIEWS:
        return array.cast(dtype)
    # Arrow's own cast from a list view gives invalid offsets.
    ends = pc.cumulative_sum(pc.list_value_length(array).fill_null(0).cast(pa.int64()))
    offsets = pa.concat_arrays([pa.array([0]), ends])
    return pa.LargeListArray.from_arrays(
        offsets, _plain(array.flatten()), dtype, mask=array.is_null()
    )


def widened(first: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    """A type for the values of both, if there is one. The first decides on a dictionary.

    >>> print(widened(pa.int16(), pa.int64()), widened(pa.date32(), pa.timestamp("ms")))
    int64 timestamp[ms]
    """
    one, two = decoded(first), decoded(other)
    if one == two:
        return first
    if types.is_floating(one) or types.is_floating(two):
        return pa.float64()
    for narrow, wide in (one, two), (two, one):
        if types.is_boolean(narrow) or (types.is_date(narrow) and types.is_timestamp(wide)):
            return wide
        if types.is_uint64(narrow) and types.is_signed_integer(wide):
            return pa.decimal128(20)
    if types.is_timestamp(one) and types.is_timestamp(two) and one.tz and two.tz:
        two = pa.timestamp(two.unit, one.tz)
    try:
        schemas = [pa.schema({"": one}), pa.schema({"": two})]
        both = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None
    return pa.dictionary(pa.int32(), both, first.ordered) if types.is_dictionary(first) else both
