"""An axis turns one column into cells. Each kind is a subclass, whose fields models store."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy import sparse as sp

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.zones import Zone

# What encoding met: by column and "missing" or "unseen", a mask of the rows.
Marks = dict[tuple[str, str], Array]


class Form(Enum):
    DENSE = "a value in every cell"
    POINT = "one position: a cell, or for a smooth axis a point between two"
    BAG = "values in any number of cells"


class Clock(Protocol):
    """What the parts of a date are computed with. Numbers in it support + - * / and are doubles."""

    def seconds(self, column: str, zone: str | None) -> Any:
        """What `Batch.seconds` gives. It may be missing."""

    def floor(self, x: Any) -> Any: ...

    def remainder(self, x: Any, length: float) -> Any:
        """Of whole numbers. It is never negative."""

    def if_missing(self, x: Any, then: Any, otherwise: Any) -> Any:
        """Either result may be a Python float."""


class Language(Clock, Protocol):
    """Something that a score is exported to."""

    def number(self, column: str, kind: str) -> Any:
        """The column's value, which may be missing."""

    def if_among(self, x: Any, results: Mapping[float, float], otherwise: Any) -> Any:
        """The result that is listed for x, if one is."""

    def required(self, column: str, x: Any) -> Any:
        """x, without which there is no score."""

    def rank(self, x: Any, edges: Sequence[float]) -> Any:
        """How many of the ascending edges are at most x."""

    def interpolate(self, x: Any, knots: Sequence[float]) -> Any:
        """x's position among the knots, from 0 to the last one's number."""

    def level(self, column: str, levels: Sequence[str | None], kind: str, cells: list[int]) -> Any:
        """The cell of the column's level. One that is not listed, at place −1, has the last."""


class NotExportable(Exception):
    """Completes the sentence "Column 'x' …". A second argument is the remedy."""


@dataclass(frozen=True)
class Axis:
    column: str

    KINDS: ClassVar[dict[str, type["Axis"]]] = {}
    smooth: ClassVar[bool] = False  # Whether a row is shared between two neighbouring cells
    measured: ClassVar[bool] = False  # Whether values have a scale of their own
    fixed: ClassVar[bool] = False  # Whether its weight is 1, and is never learnt or edited
    listed: ClassVar[bool] = True  # Whether the cells have names, and are few enough to show

    def __init_subclass__(cls) -> None:
        Axis.KINDS[cls.__name__] = cls

    def to_dict(self) -> dict[str, Any]:
        return {"type": type(self).__name__} | self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}  # without cached values

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Axis":
        kind = "Knots" if stored["type"] == "Clock" else stored["type"]  # Its name in version 2
        zones = {name: Zone(stored[name]) for name in ("zone", "at_zone") if stored.get(name)}
        return Axis.KINDS[kind](**{k: v for k, v in stored.items() if k != "type"} | zones)

    @property
    def name(self) -> str:
        return self.column

    @property
    def columns(self) -> tuple[str, ...]:
        """All that it reads."""
        return (self.column,)

    @property
    def form(self) -> Form:
        return Form.POINT

    @property
    def size(self) -> int:
        raise NotImplementedError

    @property
    def known(self) -> Sequence[str | None] | None:
        """For a category, the levels that are known by name."""
        return None

    @property
    def unlisted(self) -> int:
        """The cell of the levels that are not listed, or −1 if they have none."""
        return -1

    def labels(self) -> Sequence[Any]:
        """Each cell in the user's own values, with None for missing."""
        return range(self.size)

    def term_name(self, label: Any) -> str:
        return f"{self.name}:missing" if label is None else f"{self.name}[{label}]"

    @property
    def holds_missing(self) -> bool:
        """Whether missing values have a cell, or a share of one."""
        return self.listed and self.form is not Form.DENSE and None in self.labels()

    def with_levels(self, levels: Iterable[str | None]) -> "Axis":
        """The axis with cells added at its end for any of these levels that it can list."""
        return self

    def typed(self, kind: str) -> "Axis":
        """The axis with its column's kind of number, if it reads one."""
        return self

    def chained(self) -> Array:
        """The cells that have a next one along a curve."""
        return np.empty(0, np.int64)

    def centre(self) -> Sequence[float] | None:
        """Each cell's mean value, if the axis measures."""
        return None

    @classmethod
    def values(cls, axes: Sequence[Any], batch: Batch, marks: Marks) -> Array:
        """(cells, rows) for dense axes of this kind. They are read together, for speed."""
        raise NotImplementedError

    def positions(self, batch: Batch, marks: Marks) -> Array:
        """For a point axis. A row that has no cell is at −1."""
        raise NotImplementedError

    def bags(self, batch: Batch, marks: Marks) -> sp.csr_array:
        raise NotImplementedError

    def express(self, language: Language) -> Any:
        """A point axis's position, or the value of a dense axis's only cell."""
        raise NotExportable("holds sparse vectors")


def mark(marks: Marks, column: str, what: str, rows: Array, indptr: Array | None = None) -> None:
    """`rows` is a mask: of rows or, with `indptr`, of the items in their lists."""
    if rows.any():
        marks[column, what] = (
            rows if indptr is None else np.diff(np.r_[0, np.cumsum(rows)][indptr]) > 0
        )


def counted(indptr: Array | None, cells: Array, size: int) -> sp.csr_array:
    """Repeated tokens become one non-zero, so that a row's norm is right. −1 counts nowhere."""
    indptr = np.arange(len(cells) + 1) if indptr is None else indptr
    parts = (cells >= 0).astype(float), np.maximum(cells, 0), indptr
    bags = sp.csr_array(parts, shape=(len(indptr) - 1, size))
    bags.sum_duplicates()
    return bags
