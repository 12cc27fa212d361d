"""Each option of a fit, declared once.

The signatures of `fit` and the estimator, the flags, what a sweep may search and a checkpoint's
identity all follow from these fields.
"""

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from fsauc_dist import option_values as plain
from fsauc_dist.errors import FsaucError, UnknownOption, suggestion
from fsauc_dist.option_values import MAX_ORDER

IN_CROSS = "\0"  # A recut keeps a cross's steps as `bins`, keyed by its name, this and an axis's.

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str = ""  # How its flag's value is shown. With none, the command supplies it.
    words: tuple[str | None, ...] = ()
    numbers: tuple[type, Callable[[Any], bool], str] | None = None  # type, test and description
    convert: Callable[[Any], Any] | None = None  # to the plain form that is stored
    searchable: bool = False
    shapes: bool = False  # Whether it decides the columns and tables, which an update keeps
    inherited: bool = True  # Whether an update takes it from the model

    def checked(self, name: str, value: Any) -> Any:
        """The value as a plain Python one, or an error that gives the option's range."""
        if getattr(value, "ndim", None) == 0 and value.dtype.kind != "m":
            value = value.item()
        value = self.convert(value) if self.convert and value is not None else value
        if not (self.words or self.numbers) or (
            isinstance(value, str | None) and value in self.words
        ):
            return value
        allowed = [repr(word) for word in self.words]
        if self.numbers:
            kind, test, description = self.numbers
            if isinstance(value, Real) and not isinstance(value, bool):
                number = int(value) if isinstance(value, Integral) else float(value)
                if math.isfinite(number) and kind(number) == number and test(number):
                    return kind(number)
            allowed.append(description)
        raise FsaucError(f"{name} must be {' or '.join(allowed)}, not {value!r}.")


def _option(default: Any, flag: str, help: str, words: str = "", *numbers: Any, **rest: Any) -> Any:
    """Options with words or numbers to choose from can be searched, unless `rest` says not."""
    rest.setdefault("searchable", bool(words or numbers))
    allowed = (*words.split(), *[None] * (default is None and bool(numbers)))
    return field(
        default=default, metadata={"option": Option(help, flag, allowed, *numbers, **rest)}
    )


def _whole(low: int, high: int) -> tuple[type, Callable[[Any], bool], str]:
    return int, lambda x: low <= x <= high, f"a whole number from {low:,} to {high:,}"


_POSITIVE = float, lambda x: x > 0, "a number above 0"
_RIDGE = float, lambda x: x >= 0, "a number of 0 or more"
_RATE = float, lambda x: 0 < x <= 1, "a number above 0 and at most 1"
_COUNT = int, lambda x: 0 <= x < 2**60, "a whole number of 0 or more"
_KNOTS = int, lambda x: x == 0 or 2 <= x <= 256, "0, or a whole number from 2 to 256"
HOLDOUT = Option("", numbers=(float, lambda x: 0 < x < 1, "data, or a fraction between 0 and 1"))
_SHARE = float, lambda x: 0 <= x <= 1, "a number from 0 to 1"
_HALF = float, lambda x: 0 <= x <= 0.5, "a number from 0 to 0.5"
Names = Sequence[str] | None


@dataclass(kw_only=True, eq=False, repr=False)
class ModelKeywords:
    """Those that decide the model."""

    positive: Any = _option(None, "VALUE", "The positive class. By default 1, true or yes.")
    features: Names = _option(
        None, "A,B", "Use only these columns.", convert=plain.columns, shapes=True
    )
    exclude: Names = _option(
        None, "A,B", "Do not use these columns.", convert=plain.columns, shapes=True
    )
    categorical: Names = _option(
        None, "A,B", "Treat these as categories.", convert=plain.columns, shapes=True
    )
    weight: Any = _option(None, "COLUMN", "A column of row weights.")
    group: Any = _option(None, "COLUMN", "Rows with one value here stay on one side of a split.")
    time: Any = _option(None, "COLUMN", "When each row happened: a timestamp, date or number.")
    label_delay: Any = _option(
        None, "DURATION", "How long a label takes to be known, such as 30D.", convert=plain.delay
    )
    offset: Any = _option(None, "COLUMN", "A column of log-odds to add to the score.", shapes=True)
    terms: str = _option(
        "linear",
        "NAME",
        "linear, steps, curves, pairs or tables.",
        "linear steps curves pairs tables",
        shapes=True,
    )
    crosses: Sequence[Sequence[str]] | None = _option(
        None, "A*B", "Tables to include.", convert=plain.crosses, shapes=True
    )
    monotone: Mapping[str, int | str] | None = _option(
        None,
        "A=1",
        "Columns with which the score never falls (1) or rises (-1). "
        "For steps, also auto, peak, valley or 0.",
        convert=plain.shapes,
        shapes=True,
    )
    special: Mapping[str, Sequence[float]] | None = _option(
        None, "COLUMN=CODES", "Codes that are not quantities.", convert=plain.special, shapes=True
    )
    max_order: int | str = _option(
        "auto", "N", "The most columns in a chosen table.", "auto", _whole(1, MAX_ORDER)
    )
    max_tables: int | None = _option(None, "N", "Keep this many tables.", "", _whole(1, 10**6))
    max_cells: int | None = _option(None, "N", "Keep this many cells.", "", _whole(2, 2**27))
    max_bins: int = _option(6, "N", "The most steps in a table.", "", _whole(2, 64), shapes=True)
    min_bin: float = _option(
        0.005, "SHARE", "The least share of the rows in a step.", "", _HALF, shapes=True
    )
    bins: Mapping[str, Sequence[Any]] | None = _option(
        None,
        "COLUMN=EDGES",
        "Your own edges, or groups of levels.",
        convert=plain.bins,
        shapes=True,
    )
    shard_rows: int | str = _option(
        "auto", "N", "Rows kept on the workers for growing tables.", "auto", _whole(100, 2**40)
    )
    max_levels: int | str = _option(
        "auto", "N", "The most levels listed for a column.", "auto", _whole(1, 2**22), shapes=True
    )
    knots: int = _option(0, "N", "Spline knots for each number column.", "", _KNOTS, shapes=True)
    max_fpr: float | None = _option(None, "RATE", "Refine for the AUC up to this rate.", "", _RATE)
    solver: str = _option(
        "fsauc", "NAME", "fsauc, or exact for narrow data.", "fsauc exact", inherited=False
    )
    refine: int | str = _option(
        "auto",
        "N",
        "auto, 0 for none, or evaluations on all the rows.",
        "auto",
        _COUNT,
        inherited=False,
    )
    l2: float | str = _option(
        "auto", "RIDGE", "The ridge: auto, cv or a number.", "auto cv", _RIDGE
    )
    radius: float | str = _option(
        "auto", "R", "An L1 bound on the coefficients.", "auto", _POSITIVE, inherited=False
    )
    step_size: float | str = _option(
        "auto", "STEP", "The first step, or paper.", "auto paper", _POSITIVE, inherited=False
    )
    precondition: str = _option(
        "auto", "NAME", "whiten, scale or none.", "auto whiten scale none", inherited=False
    )
    passes: int | str = _option("auto", "N", "Passes over the rows.", "auto", _whole(1, 10_000))
    stages: int | str = _option(
        "auto", "N", "FSAUC's stages.", "auto", _whole(1, 64), inherited=False
    )
    streams: int | str = _option(
        "auto", "N", "Parallel streams in a stage.", "auto", _whole(1, 4096), inherited=False
    )
    hash_bits: int | str = _option(
        "auto", "N", "log2 of a hashed table's size.", "auto", _whole(1, 24), shapes=True
    )
    decay: float = _option(
        1.0, "SHARE", "In an update, the weight left to the old rows.", "", _SHARE
    )
    frozen: Names = _option(
        None, "A,B", "In an update, tables that stay as they are.", convert=plain.columns
    )
    overlap: str = _option(
        "skip",
        "WORD",
        "In an update, skip or learn the rows of times that it has learnt.",
        "skip learn",
        searchable=False,
        inherited=False,
    )
    seed: int = _option(0, "N", "Fixes the model.", "", _COUNT, searchable=False)


@dataclass(kw_only=True, eq=False, repr=False)
class Keywords(ModelKeywords):
    """All the keywords of `fit`."""

    init: Any = _option(None, "MODEL", "A model, or its file, to update with these rows.")
    validation: Any = _option(None, "FRACTION|PATH", "A fraction to hold out, or data, to score.")
    refit: bool = _option(False, "", "After the validation, learn its rows too.")
    checkpoint: Location | None = _option(
        None, "PATH", "A folder from which the same call resumes."
    )
    progress: bool | None = _option(None, "", "Show a bar. By default, on a terminal or notebook.")
    engine: Any = _option("auto", "", "auto, local, dask, ray or a Dask Client.")
    storage_options: dict[str, Any] | None = _option(None, "", "For fsspec, such as credentials.")
    csv_options: dict[str, Any] | None = _option(None, "", "For CSV, such as its separator.")
    scratch: Location | None = _option(
        None, "", "A folder that workers share, for temporary files."
    )
    where: Any = _option(None, "", "A row filter, in the form of pyarrow's and Dask's `filters`.")


DECLARED: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Keywords)}
MODEL_DEFAULTS: dict[str, Any] = {f.name: f.default for f in fields(ModelKeywords)}
_FOR_TABLES = "crosses", "monotone", "special", "offset"
_NEEDS_TERMS = {
    "bins": ["steps"],
    "max_tables": ["tables", "steps", "curves", "pairs"],
    "max_cells": ["tables", "steps", "curves", "pairs"],
}


def check_names(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise UnknownOption(f"There is no option {name!r}.{suggestion(name, known)}")


@dataclass(kw_only=True)
class Options(ModelKeywords):
    """Checked, and as plain values."""

    label: str | None = None

    @classmethod
    def of(cls, label: str | None = None, **given: Any) -> "Options":
        check_names(given, MODEL_DEFAULTS)
        dropped = [k for k, v in given.items() if v is False and k != "positive"]
        given |= {k: None for k in dropped if MODEL_DEFAULTS[k] is None}
        options = cls(label=label, **{k: DECLARED[k].checked(k, v) for k, v in given.items()})
        options._check_together()
        return options

    @property
    def uses_tables(self) -> bool:
        """Whether the model is trained as a sum of tables, even if most of them are lines."""
        return self.terms != "linear" or any(getattr(self, name) for name in _FOR_TABLES)

    @property
    def cuts(self) -> list[tuple[str, Sequence[Any]]]:
        """Each of `bins`, with the name of the column, or part of a date, that it cuts."""
        pairs = (self.bins or {}).items()
        return [(key.partition(IN_CROSS)[2] or key, bins) for key, bins in pairs]

    @property
    def signs(self) -> dict[str, int]:
        """The columns with which the whole score never falls, or never rises."""
        return {name: int(x) for name, x in (self.monotone or {}).items() if x in (1, -1)}

    def check_for_tables(self, why: str) -> None:
        own = {"solver": "exact", "l2": "cv", "step_size": "paper"}
        clashes = [name for name, value in own.items() if getattr(self, name) == value]
        clashes += [name for name in ("radius", "precondition") if getattr(self, name) != "auto"]
        for name in clashes + ["knots"] * (self.terms != "linear" and self.knots > 0):
            raise FsaucError(
                f"{name}={getattr(self, name)!r} is for plain linear models, so it cannot go with "
                f"{why}. Leave one of them out."
            )

    def _check_together(self) -> None:
        if self.uses_tables:
            self.check_for_tables(
                f"terms={self.terms!r}"
                if self.terms != "linear"
                else next(name for name in _FOR_TABLES if getattr(self, name))
            )
        for name, shape in (self.monotone or {}).items():
            if isinstance(shape, str) and self.terms != "steps":
                raise FsaucError(
                    f"The shape {shape!r} of {name!r} in monotone needs terms='steps'."
                )
        if self.label_delay is not None and self.time is None:
            raise FsaucError("label_delay needs time, the column that says when each row happened.")
        for name, kinds in _NEEDS_TERMS.items():
            if getattr(self, name) != MODEL_DEFAULTS[name] and self.terms not in kinds:
                raise FsaucError(
                    f"{name} has no meaning with terms={self.terms!r}. Leave it out, or pass "
                    f"terms={kinds[0]!r}."
                )
        for name in {n for cross in self.crosses or () for n in cross} & set(self.signs):
            raise FsaucError(
                f"Column {name!r} is in monotone and in crosses. In a cross it could turn back: "
                "remove it from one of them."
            )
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
    def idle(self) -> list[str]:
        """The options that cannot change this kind of model."""
        idle = ["step_size", "stages", "streams", "refine"] if self.uses_tables else ["shard_rows"]
        idle += ["max_bins", "min_bin"] * (self.terms != "steps")
        idle += ["max_order"] * (self.terms not in ("pairs", "tables"))
        return idle + ["step_size", "stages", "streams", "passes"] * (self.solver == "exact")

    def idle_warnings(self, names: list[str], model: str) -> list[str]:
        """Of those of these options that were given, though they do not change such a model."""
        given = {name: getattr(self, name) for name in names if getattr(self, name) != "auto"}
        return [f"{name}={x!r} does not change {model}. Leave it out." for name, x in given.items()]

    @property
    def skips_learnt_rows(self) -> bool:
        """In an update. With no decay it forgets them, and so may learn them again."""
        return self.overlap == "skip" and self.decay > 0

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

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("label", *MODEL_DEFAULTS)}
