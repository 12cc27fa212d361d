"""What the languages have in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partialmethod
from itertools import product
from typing import Any

import numpy as np

from fsauc_dist.errors import FsaucError
from fsauc_dist.terms.axis import Axis, Form, NotExportable
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.vector import Vector


@dataclass(frozen=True)
class Operand:
    """A value in some language. Arithmetic on it is written down, not done."""

    code: str
    write: Callable[[Any, str, Any], "Operand"]  # of the left side, the operator and the right

    def __str__(self) -> str:
        return self.code

    def _left(self, operator: str, other: Any) -> "Operand":
        return self.write(self, operator, other)

    def _right(self, operator: str, other: Any) -> "Operand":
        return self.write(other, operator, self)

    __add__, __radd__ = partialmethod(_left, "+"), partialmethod(_right, "+")
    __sub__, __rsub__ = partialmethod(_left, "-"), partialmethod(_right, "-")
    __mul__, __rmul__ = partialmethod(_left, "*"), partialmethod(_right, "*")
    __truediv__, __rtruediv__ = partialmethod(_left, "/"), partialmethod(_right, "/")


@contextmanager
def refusing(target: str, column: str) -> Iterator[None]:
    """Turn what an axis or a language cannot write into an error that names the column."""
    try:
        yield
    except NotExportable as refusal:
        reason, remedy, *_ = *refusal.args, "Train without it, or score with `fsauc predict`."
        raise FsaucError(
            f"This model cannot be written as {target}: column {column!r} {reason}. {remedy}"
        ) from None


def is_list(axis: Axis) -> bool:
    """Whether it is a list that can be exported: of listed tokens, or a dense vector."""
    return isinstance(axis, Vector) or (axis.form is Form.BAG and axis.listed)


def vector_lengths(encoding: Encoding) -> dict[str, int]:
    return {axis.column: axis.size for axis in encoding.axes if isinstance(axis, Vector)}


def corners(table: Table) -> list[int]:
    """The terms around a point, counted from the lowest. The last smooth axis varies fastest."""
    sizes = table.shape[1:]
    return [int(np.ravel_multi_index(at, sizes)) for at in product((0, 1), repeat=len(sizes))]


def blend(values: list[Any], fractions: list[Any], mix: Callable[[Any, Any, Any], Any]) -> Any:
    """Interpolate between the values at the `corners`, one axis at a time."""
    for fraction in reversed(fractions):
        values = [mix(a, b, fraction) for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0]
