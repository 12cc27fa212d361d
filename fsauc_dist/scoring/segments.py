"""An exact AUC for each value of a column, from the same sorted scores as the overall one.

Going down the scores, a group needs only a few running sums. So memory grows with the groups, and
not with their rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array, jit
from fsauc_dist.core.roc import RECORD
from fsauc_dist.data.columns import Batch, Kind, is_missing, kind_of
from fsauc_dist.data.sources.base import Source
from fsauc_dist.errors import FsaucError

GROUPED_RECORD = np.dtype([*RECORD.descr, ("group", "i4")])
_SUMS = _SCORE, _TIED_UP, _TIED_DOWN, _UP, _DOWN, _AREA, _ROWS, _POSITIVES = tuple(range(8))


@dataclass(frozen=True)
class Grouping:
    name: str
    column: str  # which holds the values as they were written
    dtype: pa.DataType

    @classmethod
    def of(cls, source: Source, name: str) -> "Grouping":
        column = source.copies.get(name, name)
        dtype = source.schema.field(column).type
        dtype = dtype.value_type if pa.types.is_dictionary(dtype) else dtype
        if pa.types.is_nested(dtype):
            raise FsaucError(
                f"Column {name!r} in {source.place} is {dtype}, which cannot name segments. "
                "Use a column with one value a row."
            )
        if kind_of(dtype) is Kind.EMPTY or dtype in (pa.string(), pa.string_view()):
            dtype = pa.large_string()
        return cls(name, column, pa.float32() if pa.types.is_float16(dtype) else dtype)

    def read(self, batch: Batch) -> pa.Array:
        try:
            values = batch.table[self.column].cast(self.dtype)
        except pa.ArrowException as error:
            problem = f"does not fit the type {self.dtype} that it has elsewhere ({error})"
            raise batch.error(self.name, problem, "Give it one type in every file.") from None
        if pa.types.is_floating(self.dtype):  # NaN is missing, and −0 is 0.
            plain = values.to_numpy(zero_copy_only=False) + 0.0
            return pa.array(plain, self.dtype, mask=is_missing(values))
        return values

    def encode(self, parts: list[pa.Array]) -> tuple[pa.Array, Array]:
        """The distinct values in the order met, and each row's place among them."""
        values = pa.concat_arrays([pa.array([], self.dtype), *parts])
        encoded = values.dictionary_encode(null_encoding="encode")
        return encoded.dictionary, encoded.indices.to_numpy()


class Segments:
    """Numbers the groups as they are met, and then takes their records by descending score."""

    def __init__(self, grouping: Grouping) -> None:
        self._grouping, self._values = grouping, pa.array([], grouping.dtype)
        self._waiting: list[tuple[Array, pa.Array, Array]] = []
        self._sums = np.zeros((0, len(_SUMS)))

    def offer(self, scored: Array, distinct: pa.Array, places: Array) -> Iterator[Array]:
        """Records with their groups' numbers, once enough wait to repay hashing every group."""
        self._waiting.append((scored, distinct, places))
        if sum(len(scored) for scored, *_ in self._waiting) >= len(self._values):
            yield from self.flush()

    def flush(self) -> Iterator[Array]:
        waiting, self._waiting = self._waiting, []
        start, values = len(self._values), [self._values, *(own for _, own, _ in waiting)]
        self._values, numbers = self._grouping.encode(values)
        for scored, distinct, places in waiting:
            grouped = np.empty(len(scored), GROUPED_RECORD)
            grouped["score"], grouped["weight"] = scored["score"], scored["weight"]
            grouped["group"] = numbers[start:][places]
            start += len(distinct)
            yield grouped

    def add(self, scored: Array) -> None:
        if not len(self._sums):
            self._sums = np.zeros((len(self._values), len(_SUMS)))
        _descend(
            scored["group"].copy(), scored["score"].copy(), scored["weight"].copy(), self._sums
        )

    def finish(self) -> pd.DataFrame:
        """A group with one class has no AUC."""
        order = pc.sort_indices(self._values)
        values, sums = self._values.take(order), self._sums[order.to_numpy()].T
        pairs = sums[_UP] * sums[_DOWN]
        area = sums[_AREA] - sums[_TIED_UP] * sums[_TIED_DOWN] / 2
        auc = np.divide(area, pairs, out=np.full(len(pairs), np.nan), where=pairs > 0)
        counts = {"rows": sums[_ROWS].astype(int), "positives": sums[_POSITIVES].astype(int)}
        index = pd.Index(values.to_pandas(integer_object_nulls=True), name=self._grouping.name)
        return pd.DataFrame(counts | {"auc": auc.clip(0, 1)}, index)


@jit
def _descend(group: Array, score: Array, weight: Array, sums: Array) -> None:
    """A negative row is beaten by the positives so far. A run of ties is settled as it ends."""
    for i in range(len(group)):
        own = sums[group[i]]
        if score[i] != own[_SCORE]:
            own[_AREA] -= own[_TIED_UP] * own[_TIED_DOWN] / 2
            own[_SCORE], own[_TIED_UP], own[_TIED_DOWN] = score[i], 0.0, 0.0
        own[_ROWS] += 1
        if weight[i] > 0:
            own[_AREA] += weight[i] * own[_TIED_DOWN]
            own[_TIED_UP] += weight[i]
            own[_UP] += weight[i]
            own[_POSITIVES] += 1
        else:
            own[_AREA] -= weight[i] * own[_UP]
            own[_TIED_DOWN] -= weight[i]
            own[_DOWN] -= weight[i]
