"""A table format's schema, and how the fields that its files store are matched to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
from pyarrow import types

FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class Declared:
    schema: pa.Schema  # A field at any depth may have a FIELD_ID.
    stored_names: dict[int, list[str]]  # by id. A field with no id is stored under its own name.
    by_id: bool  # Whether a stored field's id, if it has one, counts instead of its name
    defaults: dict[str, pa.Scalar] = field(default_factory=dict)  # for files that lack a column
    unstored: frozenset[str] = frozenset()  # Columns that are never to be read from a file

    def columns_in(self, stored: pa.Schema) -> dict[str, pa.Field]:
        return self._matched(stored, (f for f in self.schema if f.name not in self.unstored))

    def _matched(
        self, stored: Iterable[pa.Field], wanted: Iterable[pa.Field]
    ) -> dict[str, pa.Field]:
        """For each wanted field that is there, the stored one that holds it."""
        stored = list(stored)
        numbered = {_id(f): f for f in stored if self.by_id and _id(f) is not None}
        unnumbered = [f for f in stored if _id(f) not in numbered]
        named = {f.name.casefold(): f for f in unnumbered} | {f.name: f for f in unnumbered}
        found = {}
        for own in wanted:
            number = _id(own)
            names = [own.name] if number is None else self.stored_names.get(number, [])
            keys = [*names, *map(str.casefold, names)]
            if match := numbered.get(number) or next((named[k] for k in keys if k in named), None):
                found[own.name] = match
        return found

    def conformed(self, table: pa.RecordBatch) -> pa.RecordBatch:
        """Rows that have the declared columns' names, with their inner fields matched too."""
        for name, dtype in self._nested.items():
            if (k := table.schema.get_field_index(name)) >= 0:
                table = table.set_column(k, name, self._conformed(table[k], dtype))
        return table

    @cached_property
    def _nested(self) -> dict[str, pa.DataType]:
        return {own.name: own.type for own in self.schema if own.type.num_fields}

    def _conformed(self, array: pa.Array, dtype: pa.DataType) -> pa.Array:
        if types.is_struct(dtype) and types.is_struct(array.type):
            found = self._matched(array.type, dtype)
            children = [
                self._conformed(array.field(found[own.name].name), own.type)
                if own.name in found
                else pa.nulls(len(array), own.type)
                for own in dtype
            ]
            fields = [own.with_type(child.type) for own, child in zip(dtype, children, strict=True)]
            return pa.StructArray.from_arrays(children, fields=fields, mask=array.is_null())
        if types.is_map(dtype) and types.is_map(array.type):
            keys, items = array.values.flatten()
            pair = self._conformed(keys, dtype.key_type), self._conformed(items, dtype.item_type)
            outer = pa.map_(pair[0].type, pair[1].type)
            inner = pa.StructArray.from_arrays(pair, fields=[outer.key_field, outer.item_field])
        elif dtype.num_fields and (types.is_list(array.type) or types.is_large_list(array.type)):
            inner = self._conformed(array.values, dtype.field(0).type)
            outer = (pa.list_ if types.is_list(array.type) else pa.large_list)(inner.type)
        else:
            return array
        bounds = array.buffers()[:2]
        return pa.Array.from_buffers(outer, len(array), bounds, -1, array.offset, [inner])


def _id(own: pa.Field) -> int | None:
    number = (own.metadata or {}).get(FIELD_ID)
    return None if number is None else int(number)
