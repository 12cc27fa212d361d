"""What each Arrow type is good for, and its values as arrays."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from fsauc_dist.core.jit import Array
from fsauc_dist.data.matching import TRUTH, plain_decimal
from fsauc_dist.data.vectors import Vectors
from fsauc_dist.data.zones import NO_ZONE, Zone, on_clock
from fsauc_dist.errors import FsaucError

DAY = 86_400.0  # seconds
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # in a second
_TEXT = {pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()}
_FLOATS = pa.float32(), pa.float64()
_TENSOR_TYPES = {
    *(pa.int8(), pa.int16(), pa.int32(), pa.int64()),
    *(pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()),
    *(pa.float32(), pa.float64()),
}


class Kind(Enum):
    NUMBER = "a number"
    TEXT = "text"
    VECTOR = "a list of numbers"
    TOKENS = "a list of text"
    TIME = "a timestamp"
    EMPTY = "empty"
    OTHER = "of another type"


def kind_of(dtype: pa.DataType) -> Kind:
    """A dictionary has the kind of its values."""
    if dtype in _TEXT:
        return Kind.TEXT
    if types.is_integer(dtype) or types.is_floating(dtype):
        return Kind.NUMBER
    if types.is_decimal(dtype) or number_kind(dtype) != "number":
        return Kind.NUMBER
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return Kind.TIME
    if types.is_null(dtype):
        return Kind.EMPTY
    if types.is_dictionary(dtype):
        return kind_of(dtype.value_type)
    if is_list(dtype):
        kinds = {Kind.NUMBER: Kind.VECTOR, Kind.TEXT: Kind.TOKENS, Kind.EMPTY: Kind.EMPTY}
        return kinds.get(kind_of(dtype.value_type), Kind.OTHER)
    if types.is_struct(dtype) and set(dtype.names) == {"type", "size", "indices", "values"}:
        return Kind.VECTOR  # Spark ML's
    return Kind.OTHER


def number_kind(dtype: pa.DataType) -> str:
    """What a database would not compare with a number: a boolean or a duration."""
    if types.is_duration(dtype) or types.is_interval(dtype):
        return "duration"
    return "boolean" if types.is_boolean(dtype) else "number"


def level_kind(dtype: pa.DataType) -> str:
    """As a category, whether a column holds text, numbers, booleans or tokens."""
    values = dtype.value_type if types.is_dictionary(dtype) else dtype
    return "boolean" if types.is_boolean(values) else kind_of(dtype).name.lower()


def is_list(dtype: pa.DataType) -> bool:
    return types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype)


def conflict(name: str, one: pa.DataType, here: str, other: pa.DataType, there: str) -> str | None:
    """The message for two parts of a data set that disagree about a column."""
    kinds = kind_of(one), kind_of(other)
    if kinds[0] is kinds[1] or Kind.EMPTY in kinds:
        return None
    return (
        f"Column {name!r} is {kinds[0].value} in {here} but {kinds[1].value} in {there}. "
        f"Cast it, or pass exclude=[{name!r}]."
    )


_plain_schemas: deque[pa.Schema] = deque(maxlen=2)


def is_plain(schema: pa.Schema) -> bool:
    """Comparing with a recent schema is far quicker than visiting a thousand fields in Python."""
    if any(schema.equals(known) for known in tuple(_plain_schemas)):
        return True
    if plain := _TENSOR_TYPES.issuperset(schema.types):
        _plain_schemas.append(schema)
    return plain


class ColumnError(FsaucError):
    """A column whose values cannot be used."""


@dataclass(frozen=True)
class Batch:
    """Some rows, and where they came from."""

    table: pa.RecordBatch
    place: str
    # Shared by a partition's batches: see `map_text`.
    memo: dict[int, tuple[pa.Array, pa.Array]] | None = None

    def __len__(self) -> int:
        return self.table.num_rows

    def __reduce__(self) -> tuple[Callable[..., "Batch"], tuple[pa.Buffer, str]]:
        # Pickling a slice would copy all that it is a slice of. Arrow's own format does not.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_batch(self.table)
        return Batch._unpacked, (sink.getvalue(), self.place)

    @staticmethod
    def _unpacked(packed: pa.Buffer, place: str) -> "Batch":
        return Batch(pa.ipc.open_stream(packed).read_next_batch(), place)

    def error(self, name: str, problem: str, remedy: str) -> ColumnError:
        return ColumnError(f"Column {name!r} in {self.place} {problem}. {remedy}")

    def numbers(self, names: Sequence[str]) -> Array:
        """(columns, rows), with NaN for missing, and durations in days. float32 only if exact."""
        if (
            len(names) == 1
            and (array := self.table[names[0]]).type in _FLOATS
            and not array.null_count
        ):
            return array.to_numpy()[None]
        table = self.table.select(list(names))
        if not is_plain(table.schema):
            arrays = [self._numeric(name, table[name]) for name in names]
            table = pa.record_batch(arrays, list(names))
        return table.to_tensor(null_to_nan=True, row_major=False).to_numpy().T

    def _numeric(self, name: str, array: pa.Array) -> pa.Array:
        array = without_dictionary(array)
        if array.type in _TENSOR_TYPES:
            return array
        if array.null_count == len(array):
            return pa.nulls(len(array), pa.float32())
        if number_kind(array.type) == "duration":
            return pa.array(_days(array), mask=is_missing(array))
        if kind_of(array.type) is Kind.NUMBER and not types.is_decimal(array.type):
            return array.cast(pa.float32())
        if kind_of(array.type) not in (Kind.NUMBER, Kind.TEXT):
            raise self.error(name, f"should be a number but is {array.type}", "Cast it.")
        # Arrow rounds a decimal correctly only from its text. In a CSV file, so are booleans.
        text = _trimmed(array.cast(pa.large_string()))
        said = pc.index_in(pc.utf8_lower(text), value_set=pa.array(list(TRUTH), text.type))
        digits = pa.array([str(int(value)) for value in TRUTH.values()], text.type).take(said)
        return self._parsed(name, pc.coalesce(digits, text), pa.float64(), "a number")

    def _parsed(self, name: str, text: pa.Array, dtype: pa.DataType, what: str) -> pa.Array:
        try:
            return text.cast(dtype)
        except pa.ArrowInvalid as error:  # Its message shows the cell.
            remedy = "Correct the value, or leave it blank if it is missing."
            raise self.error(name, f"should be {what} ({error})", remedy) from None

    def zone(self, name: str) -> str:
        """The time zone that a column of timestamps carries, or NO_ZONE."""
        return Zone(zone) if (zone := self._timestamps(name).type.tz) else NO_ZONE

    def seconds(self, name: str, zone: str | None = None) -> Array:
        """Whole seconds since 1970 on the clocks of `zone`, with NaN for a missing value.

        The column must have some zone, unless `zone` is NO_ZONE: then it must have none. With
        None, either will do, and one with a zone is read in UTC.
        """
        array = self._timestamps(name)
        missing, found = is_missing(array), array.type.tz
        if zone is not None and bool(zone) != bool(found) and not missing.all():
            if found:
                problem = f"has the time zone {found}, but had no zone in training"
                remedy = "Give the local times that training had, as .dt.tz_localize(None) does."
            else:
                problem = f"has no time zone, but had the zone {zone} in training"
                remedy = "Say which zone its times are in, as .dt.tz_localize(zone) does."
            raise self.error(name, problem, remedy)
        seconds = (_items(array, np.int64) // _TICKS[array.type.unit]).astype(float)
        seconds[missing] = np.nan
        return on_clock(seconds, zone) if zone else seconds

    def _timestamps(self, name: str) -> pa.Array:
        array = without_dictionary(self.table[name])
        if is_missing(array).all():
            return pa.nulls(len(array), pa.timestamp("s"))
        if kind_of(array.type) is Kind.TEXT:
            text = _trimmed(array.cast(pa.large_string()))
            # A month stands for its first day.
            text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d)$", r"\1-01")
            zoned = pc.any(pc.match_substring_regex(text, r":.*[Z+-]")).as_py()
            dtype = pa.timestamp("us", "UTC" if zoned else None)
            array = self._parsed(name, text, dtype, "a timestamp such as 2024-05-31 14:00:00")
        if kind_of(array.type) is not Kind.TIME:
            raise self.error(name, f"should be a timestamp but is {array.type}", "Cast it.")
        return array.cast(pa.timestamp("s")) if types.is_date(array.type) else array

    def check_finite(self, names: Sequence[str], values: Array) -> None:
        """`values` has a row for each name."""
        infinite = np.flatnonzero(np.isinf(values).any(axis=1))
        if len(infinite):
            name = names[infinite[0]]
            remedy = f"Replace them with missing values, or pass exclude=[{name!r}]."
            raise self.error(name, "has infinite values", remedy)

    def flat(self, name: str) -> tuple[Array | None, pa.Array]:
        """A column's values and, for lists, where each row's begin. A missing list is empty."""
        array = self.table[name]
        if not is_list(array.type):
            return None, array
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), array.flatten()

    def text(self, name: str, array: pa.Array) -> pa.Array:
        """Categories as text, spelled alike whatever the type: 3, 3.0 and '3' are one level."""
        array = without_dictionary(array)
        if array.type in (pa.string(), pa.large_string()):
            return array
        if types.is_decimal(array.type):
            plain = [x if x is None else plain_decimal(x) for x in pc.unique(array).to_pylist()]
            return pa.array(plain, pa.string()).take(pc.index_in(array, pc.unique(array)))
        if types.is_floating(array.type):
            x = array.cast(pa.float64())
            x = pc.if_else(pc.is_nan(x), None, x)
            whole = pc.and_(pc.equal(pc.floor(x), x), pc.less(pc.abs(x), 2.0**63))
            integers = pc.if_else(whole, x, None).cast(pa.int64(), safe=False)
            fractions = x.cast(pa.float32()) if types.is_float32(array.type) else x
            return pc.coalesce(integers.cast(pa.string()), fractions.cast(pa.string()))
        try:
            return array.cast(pa.large_string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            problem = f"holds {array.type} values that are not text"
            raise self.error(name, problem, f"Cast it, or pass exclude=[{name!r}].") from None

    def map_text(
        self,
        name: str,
        array: pa.Array,
        function: Callable[[pa.Array], Array],
        owner: object = None,
    ) -> Array:
        """Apply a function of text to each value, visiting a dictionary's values only once.

        The results for a dictionary are remembered for later batches, if they have an `owner`.
        """
        memo, most = {}, len(array)
        if self.memo is not None and owner is not None:
            memo, most = self.memo, 8 * most
        if not types.is_dictionary(array.type) or len(array.dictionary) >= most:
            return function(self.text(name, array))
        key = id(owner)
        if key not in memo or not memo[key][0].equals(array.dictionary):
            values = self.text(name, array.dictionary)
            values = pa.concat_arrays([values, pa.nulls(1, values.type)])
            memo[key] = array.dictionary, pa.array(function(values))
        codes = array.indices
        if codes.null_count:
            codes = codes.cast(pa.int32()).fill_null(len(array.dictionary))
        return memo[key][1].take(codes).to_numpy()  # Faster than NumPy's

    def vectors(self, name: str) -> "Vectors":
        """Lists of numbers, or Spark ML vectors, in which dense and sparse rows may mix."""
        array = self.table[name]
        absent = array.is_null().to_numpy(zero_copy_only=False)
        if absent.all():
            nothing = np.zeros(len(array) + 1, np.int64)
            return Vectors(nothing, None, np.empty(0, np.float32), nothing[1:], absent)
        if kind_of(array.type) is not Kind.VECTOR:
            raise self.error(name, f"should be a list of numbers, not {array.type}", "Cast it.")
        parts = self
        if types.is_struct(array.type):
            parts = Batch(pa.RecordBatch.from_struct_array(array), self.place)
        indptr, flat = parts.flat(name if parts is self else "values")
        assert indptr is not None
        values = self._numeric(name, flat).to_numpy(zero_copy_only=False)
        values = values.astype(np.float32 if values.dtype == np.float32 else float, copy=False)
        self.check_finite([name], values[None])
        lengths = np.diff(indptr)
        if parts is self:
            return Vectors(indptr, None, values, lengths, absent)

        is_sparse = parts.table["type"].fill_null(1).to_numpy() == 0
        sizes = np.where(is_sparse, parts.table["size"].fill_null(0).to_numpy(), lengths)
        indices = np.arange(len(values)) - np.repeat(indptr[:-1], lengths)
        listed = parts.table["indices"].filter(is_sparse).flatten().to_numpy(zero_copy_only=False)
        intact = len(listed) == lengths[is_sparse].sum()
        if intact:
            indices[np.repeat(is_sparse, lengths)] = listed
        if not intact or np.any((indices < 0) | (indices >= np.repeat(sizes, lengths))):
            raise self.error(name, "has indices that do not fit its vectors", "Write it again.")
        return Vectors(indptr, indices, values, sizes, absent)


def is_missing(array: pa.Array) -> Array:
    if not array.null_count and not types.is_floating(array.type):
        return np.zeros(len(array), bool)
    return array.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)


def _items(array: pa.Array, dtype: Any) -> Array:
    """What is stored for each value, missing or not."""
    offset = np.dtype(dtype).itemsize * array.offset
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), offset)


def _days(durations: pa.Array) -> Array:
    if types.is_duration(durations.type):
        return _items(durations, np.int64) / (DAY * _TICKS[durations.type.unit])
    parts = _items(durations, [("months", "i4"), ("days", "i4"), ("ns", "i8")])  # An SQL interval
    return ((30.0 * parts["months"] + parts["days"]) * DAY + parts["ns"] / 1e9) / DAY


def _trimmed(text: pa.Array) -> pa.Array:
    """Without surrounding spaces, and missing if there is nothing else."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)


def bytes_as_text(array: pa.Array) -> pa.Array:
    """For hashing alone: they need not be UTF-8."""
    if types.is_dictionary(array.type):
        values = bytes_as_text(array.dictionary)
        return pa.DictionaryArray.from_arrays(array.indices, values, safe=False)
    array = getattr(array, "storage", array)  # A UUID is 16 bytes.
    is_bytes = array.type in (pa.binary(), pa.large_binary()) or types.is_fixed_size_binary(
        array.type
    )
    return array.cast(pa.large_binary()).view(pa.large_string()) if is_bytes else array


def without_dictionary(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if types.is_dictionary(array.type) else array
