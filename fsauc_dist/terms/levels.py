"""A category: a cell for each listed level or token. Any other adds nothing to the score."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, level_kind
from fsauc_dist.terms.axis import Axis, Form, Language, Marks, counted

_BOOLEANS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Levels(Axis):
    levels: list[str | None]  # None stands for a missing value
    kind: str  # of the column in training: text, number, boolean or tokens

    @property
    def form(self) -> Form:
        return Form.BAG if self.kind == "tokens" else Form.POINT

    @property
    def size(self) -> int:
        return len(self.levels)

    @property
    def known(self) -> Sequence[str | None]:
        return self.levels

    def labels(self) -> Sequence[Any]:
        return self.levels

    def term_name(self, label: Any) -> str:
        return super().term_name(label) if label is None else f"{self.name}={label}"

    @cached_property
    def _exact(self) -> pa.Array:
        return pa.array(self.levels, pa.large_string())

    def _find(self, text: pa.Array) -> Array:
        return _places(text, self._exact)

    def _find_by_value(self, text: pa.Array) -> Array:
        """For a column of another type than in training: a CSV's True, or a Hive key's 01."""
        coded = text.dictionary_encode(null_encoding="encode")
        places = _places(_by_value(coded.dictionary.to_pylist()), _by_value(self.levels))
        return places[coded.indices.to_numpy()]

    def _cells(self, batch: Batch, values: pa.Array) -> Array:
        same = level_kind(batch.table[self.column].type) == self.kind
        return batch.map_text(self.column, values, self._find if same else self._find_by_value)

    def positions(self, batch: Batch, marks: Marks) -> Array:
        return self._cells(batch, batch.table[self.column])

    def bags(self, batch: Batch, marks: Marks) -> sp.csr_array:
        indptr, flat = batch.flat(self.column)
        return counted(indptr, self._cells(batch, flat), self.size)

    def express(self, language: Language) -> Any:
        if self.form is Form.BAG:
            return super().express(language)
        return language.level(self.column, self.levels, self.kind)


def _places(text: pa.Array, levels: pa.Array) -> Array:
    found = pc.index_in(text, value_set=levels, skip_nulls=False)
    return np.asarray(found.fill_null(-1) if found.null_count else found)


def _by_value(levels: list[str | None]) -> pa.Array:
    def plain(level: str) -> str:
        whole = re.fullmatch(r"(-?)0*(\d+)(?:\.0*)?", level)
        return "".join(whole.groups()) if whole else _BOOLEANS.get(level.casefold(), level)

    return pa.array([level and plain(level) for level in levels], pa.large_string())
