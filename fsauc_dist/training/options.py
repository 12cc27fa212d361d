"""The options that decide the model, and their valid ranges."""

import math
from dataclasses import asdict, dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from fsauc_dist.errors import FsaucError, suggestion

_WORDS = {
    "solver": ("fsauc", "exact"),
    "precondition": ("auto", "whiten", "scale", "none"),
    "step_size": ("auto", "paper"),
    "l2": ("auto", "cv"),
    "radius": ("auto",),
    "passes": ("auto",),
    "streams": ("auto",),
    "refine": ("auto",),
    "hash_bits": ("auto",),
    "max_fpr": (None,),
}
# Each numeric option's type, its test, and the test in words.
_NUMBERS: dict[str, tuple[type, Any, str]] = {
    "step_size": (float, lambda x: x > 0, "a number above 0"),
    "l2": (float, lambda x: x >= 0, "a number of 0 or more"),
    "radius": (float, lambda x: x > 0, "a number above 0"),
    "passes": (int, lambda x: 1 <= x <= 10_000, "a whole number from 1 to 10,000"),
    "streams": (int, lambda x: 1 <= x <= 4096, "a whole number from 1 to 4,096"),
    "refine": (int, lambda x: x >= 0, "a whole number of 0 or more"),
    "knots": (int, lambda x: x == 0 or 2 <= x <= 256, "0, or a whole number from 2 to 256"),
    "hash_bits": (int, lambda x: 1 <= x <= 24, "a whole number from 1 to 24"),
    "max_fpr": (float, lambda x: 0 < x <= 1, "a number above 0 and at most 1"),
    "seed": (int, lambda x: 0 <= x < 2**60, "a whole number of 0 or more"),
    "validation": (float, lambda x: 0 < x < 1, "data, or a fraction between 0 and 1"),
}


def checked(name: str, value: Any) -> Any:
    """The value as a plain Python one, or an error that gives the option's range."""
    words = _WORDS.get(name, ())
    if isinstance(value, str | None) and value in words:
        return value
    allowed = [repr(word) for word in words]
    if name in _NUMBERS:
        kind, test, description = _NUMBERS[name]
        if isinstance(value, Real) and not isinstance(value, bool):
            number = int(value) if isinstance(value, Integral) else float(value)
            if math.isfinite(number) and kind(number) == number and test(number):
                return kind(number)
        allowed.append(description)
    raise FsaucError(f"{name} must be {' or '.join(allowed)}, not {value!r}.")


@dataclass(frozen=True)
class Options:
    """See `fit` for their meanings."""

    label: str | None = None
    positive: Any = None
    features: list[str] | None = None
    exclude: list[str] | None = None
    categorical: list[str] | None = None
    weight: str | None = None
    group: str | None = None
    solver: str = "fsauc"
    step_size: float | str = "auto"
    precondition: str = "auto"
    l2: float | str = "auto"
    radius: float | str = "auto"
    passes: int | str = "auto"
    streams: int | str = "auto"
    refine: int | str = "auto"
    knots: int = 0
    max_fpr: float | None = None
    hash_bits: int | str = "auto"
    seed: int = 0

    @classmethod
    def of(cls, **given: Any) -> "Options":
        names = [field.name for field in fields(cls)]
        plain = {}
        for name, value in given.items():
            value = value.item() if isinstance(value, np.generic) else value
            if name not in names:
                raise FsaucError(f"There is no option {name!r}.{suggestion(name, names)}")
            if name == "refine" and isinstance(value, bool):
                value = 20 * value
            if name in _WORDS or name in _NUMBERS:
                value = checked(name, value)
            elif name in ("features", "exclude", "categorical") and value is not None:
                value = [str(item) for item in ([value] if isinstance(value, str | int) else value)]
            plain[name] = value
        options = cls(**plain)
        options._check_together()
        return options

    def _check_together(self) -> None:
        if self.radius != "auto" and (self.solver == "exact" or self.precondition == "whiten"):
            raise FsaucError(
                "radius bounds FSAUC's standardised coefficients, so it cannot go with "
                "solver='exact' or precondition='whiten'. Leave one of them out."
            )
        whitens = self.radius == "auto" and self.precondition in ("auto", "whiten")
        if self.l2 == "cv" and self.knots and self.solver == "fsauc" and not whitens:
            raise FsaucError(
                "l2='cv' with knots needs whitening: leave out radius and precondition."
            )
        if self.max_fpr is not None and self.radius != "auto" and self.refine == "auto":
            raise FsaucError(
                "max_fpr works through refinement, which radius turns off. "
                "Pass refine=20 to refine anyway, or refine=0 only to report the partial AUC."
            )

    @property
    def partial(self) -> bool:
        return self.max_fpr is not None and self.max_fpr < 1

    @property
    def moments_needed_by(self) -> str | None:
        """The option, if any, that needs the covariance of every pair of terms."""
        for name, value in ("solver", "exact"), ("l2", "cv"), ("precondition", "whiten"):
            if getattr(self, name) == value:
                return f"{name}={value!r}"
        return None

    @property
    def statistics_key(self) -> tuple[Any, ...]:
        """Fits of one data set with the same key have the same statistics."""
        uses = self.l2 == "cv", self.refine == "auto", bool(self.moments_needed_by)
        return self.knots, self.hash_bits, self.seed, *uses

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
