"""A category: a cell for each listed level or token. Any other adds nothing to the score."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, is_missing
from fsauc_dist.data.matching import Matcher
from fsauc_dist.terms.axis import Axis, Form, Language, Marks, counted, mark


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
    def cells(self) -> list[int]:
        """Each level's, and then −1 for any other."""
        return [*range(len(self.levels)), -1]

    @property
    def known(self) -> Sequence[str | None]:
        return self.levels

    def labels(self) -> Sequence[Any]:
        return self.levels

    def term_name(self, label: Any) -> str:
        return super().term_name(label) if label is None else f"{self.name}={label}"

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.levels)

    def with_levels(self, levels: Iterable[str | None]) -> Axis:
        text = pa.array(levels, pa.large_string())
        fresh = text.filter(self._matcher.places(text) < 0).sort().to_pylist()
        return replace(self, levels=self.levels + fresh) if fresh else self

    def _cells(self, batch: Batch, marks: Marks) -> tuple[Array | None, Array]:
        indptr, values = batch.flat(self.column)
        if indptr is not None and self.form is not Form.BAG:
            raise batch.error(
                self.column, "holds lists", "Give each row one value, as in training."
            )
        cells = batch.map_text(self.column, values, self._matcher.places, self)
        missing = is_missing(values)
        mark(marks, self.column, "missing", missing, indptr)
        mark(marks, self.column, "unseen", (cells < 0) & ~missing, indptr)
        return indptr, cells

    def positions(self, batch: Batch, marks: Marks) -> Array:
        return self._cells(batch, marks)[1]

    def bags(self, batch: Batch, marks: Marks) -> sp.csr_array:
        indptr, cells = self._cells(batch, marks)
        if indptr is None:  # A column of nothing but missing lists has no type.
            cells = np.where(is_missing(batch.table[self.column]), -1, cells)
        return counted(indptr, cells, self.size)

    def express(self, language: Language) -> Any:
        if self.form is Form.BAG:
            return super().express(language)
        return language.level(self.column, self.levels, self.kind, self.cells)


def in_order(levels: Iterable[str | None]) -> list[str | None]:
    """Ascending, with missing last."""
    return pa.array(list(levels), pa.large_string()).sort().to_pylist()
