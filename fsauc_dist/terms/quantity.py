"""What axes of ordered values share: how a row gives its number, and the cells set apart."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.terms.axis import Axis, Language, Marks, mark
from fsauc_dist.terms.calendar import phase


@dataclass(frozen=True, kw_only=True)
class Quantity(Axis):
    """The cells are missing, then each special code, then those of the ordinary values."""

    cycle: str | None = None  # The part of a timestamp that is the number, such as its hour
    special: list[float] = field(default_factory=list)  # Codes that are not quantities

    @property
    def name(self) -> str:
        return f"{self.column}.{self.cycle}" if self.cycle else self.column

    @property
    def apart(self) -> Sequence[float | None]:
        """The values of the cells that come before the ordinary ones."""
        return [None, *self.special]

    def chained(self) -> Array:
        return np.arange(len(self.apart), self.size - 1)

    def read(self, batch: Batch) -> Array:
        """Each row's number, or NaN."""
        if self.cycle:
            return phase(self.cycle, batch.seconds(self.column), np.floor)
        return batch.numbers([self.column])[0]

    def express_value(self, language: Language) -> Any:
        if self.cycle:
            return phase(self.cycle, language.seconds(self.column), language.floor)
        return language.number(self.column)

    def positions(self, batch: Batch, marks: Marks) -> Array:
        x = self.read(batch)
        if not np.isfinite(x).all():
            batch.check_finite([self.column], x[None])
            mark(marks, self.column, "missing", np.isnan(x))
        return self.place(x)

    def place(self, x: Array) -> Array:
        """The positions of any numbers."""
        positions = self._among_ordinary(x) + len(self.apart)
        for cell, code in enumerate(self.apart):
            positions[np.isnan(x) if code is None else x == code] = cell
        return positions

    def _among_ordinary(self, x: Array) -> Array:
        raise NotImplementedError
