"""A source's columns as the caller spells them, and its rows that pass the caller's filter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fsauc_dist.data.sources.base import Expected, Source
from fsauc_dist.data.sources.names import respelling_one
from fsauc_dist.data.sources.where import Filter, with_tested


@dataclass(frozen=True)
class View:
    """For frames and Datasets. Files must also be matched among themselves, so they differ."""

    spelled: dict[str, str]  # The caller's name for a column, where that differs from the source's
    where: Filter | None

    @classmethod
    def onto(cls, source: Source, expected: Expected, where: Filter | None) -> "View":
        """Give the source's schema the caller's names, and check the filter against it."""
        spelled = respelling_one(source.schema.names, expected.names)
        if spelled:
            source.schema = pa.schema(
                f.with_name(spelled.get(f.name, f.name)) for f in source.schema
            )
            source.flaws, source.notes, source.optional = (
                {spelled.get(name, name): text for name, text in by_column.items()}
                for by_column in (source.flaws, source.notes, source.optional)
            )
        return cls(spelled, where and where.checked(source.schema, source.flaws, source.place))

    def stored(self, columns: list[str]) -> list[str]:
        """The source's names of these columns, and of those that the filter tests."""
        stored = {new: name for name, new in self.spelled.items()}
        return [stored.get(name, name) for name in with_tested(columns, self.where)]

    def renamed(self, table: pa.Table) -> pa.Table:
        if not self.spelled:
            return table
        return table.rename_columns([self.spelled.get(name, name) for name in table.schema.names])

    def filtered(self, table: pa.Table, index: pd.Index | None = None) -> tuple[pa.Table, Any]:
        """The rows of a renamed table that pass, and their part of its index."""
        if self.where is None:
            return table, index
        mask = self.where.mask(table)
        return table.filter(mask), None if index is None else index[np.asarray(mask, bool)]
