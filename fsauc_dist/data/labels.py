"""Labels as people write them, and which of the two is positive."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch, Kind, kind_of
from fsauc_dist.data.matching import TRUTH, truth
from fsauc_dist.errors import FsaucError, listing

Label = bool | int | float | str


def key_of(value: Any) -> str | None:
    """What labels are matched by, or None for a missing one.

    >>> key_of(" Yes"), key_of(True), key_of("1.0"), key_of("")
    ('yes', '1', '1', None)
    """
    text = str(value).strip().casefold()
    if value is None or not text or (isinstance(value, float) and math.isnan(value)):
        return None
    text = {"true": "1", "false": "0"}.get(text, text)
    number = _number(text)
    return text if number is None or text.lstrip("-").isdigit() else f"{number:.17g}"


def _number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def _plain(value: Any) -> Label:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        return value.strip()
    return value if isinstance(value, bool | int) else float(value)


def read_labels(batch: Batch, column: str) -> tuple[dict[str, Label], Array]:
    """The labels met, by key, and each row's place among them."""
    array = batch.table[column]
    if kind_of(array.type) not in (Kind.NUMBER, Kind.TEXT, Kind.EMPTY):
        problem = f"is {array.type}, which cannot be a label"
        raise batch.error(column, problem, "Use a column of numbers, booleans or text.")
    whole = pa.types.is_integer(array.type) or pa.types.is_boolean(array.type)
    if whole and not array.null_count:  # The usual cases, made quick
        numbers = array.to_numpy(zero_copy_only=False)
        low, high = numbers.min().item(), numbers.max().item()
        if high - low <= 1:
            return {f"{v:d}": v for v in (low, high)}, (numbers != low).view(np.int8)
    if pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    encoded = array.dictionary_encode()
    values = encoded.dictionary
    codes = encoded.indices.cast(pa.int32()).fill_null(len(values)).to_numpy()
    places = np.full(len(values) + 1, -1, np.int8)
    labels: dict[str, Label] = {}
    for code in np.flatnonzero(np.bincount(codes, minlength=len(values))[: len(values)]):
        value = values[code].as_py()
        if value is not None and (key := key_of(_plain(value))) is not None:
            labels.setdefault(key, _plain(value))
            places[code] = list(labels).index(key)
        if len(labels) > 8:
            break
    check_two(labels.values(), column, batch.place)
    places = places.take(codes)
    if unlabelled := np.count_nonzero(places < 0):
        raise FsaucError(
            f"Label column {column!r} is missing in {unlabelled:,} rows of {batch.place}, and "
            "perhaps in more. Filter those rows out, or fill in their labels."
        )
    return labels, places


def check_two(values: Iterable[Label], column: str, place: str) -> None:
    values = list(values)
    if len(values) > 2:
        raise FsaucError(
            f"Label column {column!r} in {place} has more than two classes, among them "
            f"{listing(values[:8])}. Choose another label, or map the values to two classes."
        )


@dataclass(frozen=True)
class Labels:
    column: str
    negative: Label
    positive: Label

    @classmethod
    def choose(cls, column: str, met: dict[str, Label], positive: Any, place: str) -> "Labels":
        if not met:
            raise FsaucError(
                f"There are no rows in {place}, or all weights are zero. Check the path and filter."
            )
        check_two(met.values(), column, place)
        shown = listing(met.values())
        if len(met) == 1:
            raise FsaucError(
                f"Label column {column!r} in {place} has only one class, {shown}. "
                "AUC needs rows of both classes: check the label and any filter."
            )
        if positive is not None:
            chosen = key_of(positive)
            if chosen not in met:
                raise FsaucError(
                    f"positive={positive!r} is not in label column {column!r}. Pass one of {shown}."
                )
        elif all(_number(key) is not None for key in met):
            chosen = max(met, key=float)
        elif _opposites(met):
            chosen = next(filter(truth, met))
        elif len(agreeing := [key for key, v in met.items() if _says_yes(v)]) == 1:
            chosen = agreeing[0]
        else:
            raise FsaucError(
                f"Label column {column!r} holds {shown}. Say which is the positive class, "
                f"as in positive={next(iter(met.values()))!r} when fitting, or map them to 0 and 1."
            )
        (other,) = met.keys() - {chosen}
        return cls(column, met[other], met[chosen])

    @property
    def sides(self) -> dict[str | None, bool]:
        """By key, whether a label is the positive one."""
        known = {key_of(self.negative): False, key_of(self.positive): True}
        if _opposites(known):  # Then any spelling of true and false will do.
            known |= {key: truth(key) == truth(key_of(self.positive)) for key in TRUTH}
        return known

    def is_positive(self, batch: Batch) -> Array:
        (met, codes), known = read_labels(batch, self.column), self.sides
        if strangers := [value for key, value in met.items() if key not in known]:
            raise FsaucError(
                f"Label column {self.column!r} in {batch.place} holds {listing(strangers)}, but "
                f"the classes are {self.negative!r} and {self.positive!r}. Map it to those."
            )
        return np.array([known[key] for key in met], bool).take(codes)


def _opposites(keys: Iterable[str | None]) -> bool:
    return set(map(truth, keys)) == {True, False}


def _says_yes(value: Label) -> bool:
    return str(value).casefold() in ("yes", "true")
