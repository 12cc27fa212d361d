"""What the axes that read a number share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fsauc_dist.terms.axis import Axis, Language


@dataclass(frozen=True, kw_only=True)
class Numeric(Axis):
    kind: str = "number"  # of the column in training: number, boolean or duration. SQL needs it.

    def typed(self, kind: str) -> Axis:
        return replace(self, kind=kind)

    def express_value(self, language: Language) -> Any:
        return language.number(self.column, self.kind)


def code_places(codes: Sequence[float]) -> dict[float, int]:
    """The values that are special codes: each code, and what a float32 column makes of it.

    >>> code_places([-9.0, 99.9])
    {-9.0: 0, 99.9: 1, 99.9000015258789: 1}
    """
    places = {float(code): k for k, code in enumerate(codes)}
    for k, code in enumerate(codes):
        if abs(code) <= float(np.finfo(np.float32).max):
            places.setdefault(float(np.float32(code)), k)
    return places


def shortest(x: float) -> str:
    return repr(float(x)).removesuffix(".0")
