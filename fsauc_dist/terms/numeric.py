"""What the axes that read a number share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.terms.axis import Axis, Language


@dataclass(frozen=True, kw_only=True)
class Numeric(Axis):
    kind: str = "number"  # of the column in training: number, boolean or duration. SQL needs it.
    # The type at which edges and special codes are settled: that column's. None, in models from
    # before format 4, leaves edges as they are and lets every code match its float32 too.
    precision: str | None = None

    def typed(self, kind: str) -> Axis:
        return replace(self, kind=kind)

    def code_places(self, codes: Sequence[float]) -> dict[float, int]:
        """The values that are these special codes, each with its code's place among them.

        A code also matches what the column's type makes of it, and a float32 that prints as it.

        >>> Numeric("x", precision="float64").code_places([99.9, 99_999_999.0])
        {99.9: 0, 99999999.0: 1, 99.9000015258789: 0}
        """
        places = {float(code): k for k, code in enumerate(codes)}
        for k, code in enumerate(codes):
            places.setdefault(float(at_precision([code], self.precision or "float32")[0]), k)
            if as_printed(single := at_precision([code], "float32"), "float32") == code:
                places.setdefault(float(single[0]), k)
        return places

    def express_value(self, language: Language) -> Any:
        return language.number(self.column, self.kind)


def at_precision(values: Sequence[float] | Array, precision: str) -> Array:
    """What a column of this type makes of each value. One beyond its range stays as it is."""
    with np.errstate(over="ignore"):
        stored = np.array(values, precision).astype(float)
    return np.where(np.isfinite(stored), stored, values)


def as_printed(values: Array, precision: str | None) -> Array:
    """The double that each value of such a column prints as: 0.7, and not 0.699999988."""
    narrow = precision in ("float16", "float32")
    with np.errstate(over="ignore"):
        return values.astype(precision).astype(str).astype(float) if narrow else values


def shortest(x: float) -> str:
    return repr(float(x)).removesuffix(".0")
