"""A model's tables as DataFrames, and what a changed DataFrame asks for."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.model.editing import Edit
from fsauc_dist.model.parts import BASE, total_of, unlike
from fsauc_dist.model.reasons import OTHER
from fsauc_dist.model.record import read_only
from fsauc_dist.model.scorer import Scale
from fsauc_dist.model.tables import Lines, carries_constant, lines_of, step_texts

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model


def evidence(
    rows: Array, positives: Array, all_rows: float, all_positives: float
) -> tuple[dict[str, Array], float]:
    """Each step's `positives`, `rate` and `woe`, and their information value.

    The weight of evidence is ln(share of negatives / share of positives). A step that lacks a class
    counts half a row more of each. The rows that are in no step count as one more.

    >>> columns, iv = evidence(np.array([50.0, 50, 0]), np.array([10.0, 30, 0]), 100, 40)
    >>> columns["woe"].round(3).tolist(), round(iv, 3)
    ([0.981, -0.811, 0.0], 0.747)
    """
    counts = np.array([rows - positives, positives])
    totals = np.array([[all_rows - all_positives], [all_positives]])
    rest = totals - counts.sum(axis=1, keepdims=True)
    counts = np.maximum(np.hstack([counts, rest * (rest > 0.25)]), 0)
    met = counts.any(axis=0)
    smoothed = (counts + 0.5 * ~counts.all(axis=0)) / totals
    woe = np.where(met, np.log(smoothed[0] / smoothed[1]), 0.0)
    rate = np.divide(positives, rows, out=np.full(len(rows), np.nan), where=rows > 0)
    columns = {"positives": positives, "rate": rate, "woe": woe[:-1]}
    return columns, float((smoothed[0] - smoothed[1]) @ woe)


class Tables(Mapping[str, pd.DataFrame]):
    """Name to DataFrame. Each is built when it is asked for, and is read-only until copied."""

    unit: ClassVar[str] = "effect"  # The column of amounts

    def __init__(self, scaled: Model, scale: Scale) -> None:
        self._scaled, self.scale = scaled, scale

    @property
    def scaled(self) -> Model:
        """The model whose score is in the tables' unit."""
        return self._scaled

    @property
    def base(self) -> float:
        """What the tables are added to."""
        return self.scale.dtype(self.scaled.purified.splitter.base)

    def __iter__(self) -> Iterator[str]:
        return iter(self.scaled.purified.parts)

    def __len__(self) -> int:
        return len(self.scaled.purified.parts)

    def __contains__(self, name: object) -> bool:
        return name in self.scaled.purified.parts

    def __repr__(self) -> str:
        return f"{len(self):,} tables: {listing(self, 30)}"

    def lines(self, name: str) -> Lines:
        if name not in self:
            raise KeyError(self._no_table(name))
        return lines_of(self.scaled.purified, self.scaled.purified.parts[name])

    def __getitem__(self, name: str) -> pd.DataFrame:
        lines = self.lines(name)
        numbers, attrs = self._numbers(name, lines)
        axes = self.scaled.purified.parts[name].axes
        columns: dict[str, Array] = {}
        for axis, labels in zip(axes, lines.labels, strict=True):
            columns[unlike(name if len(axes) == 1 else axis.name, [*columns, *numbers])] = labels
        frame = pd.DataFrame(columns | {k: read_only(v) for k, v in numbers.items()}, copy=False)
        frame.attrs = attrs
        return frame

    def _numbers(self, name: str, lines: Lines) -> tuple[dict[str, Array], dict[str, float]]:
        """A table's columns of numbers, and its `attrs`."""
        model, support = self.scaled, self.scaled.support
        columns = {self.unit: lines.effect.astype(self.scale.dtype), "rows": lines.rows}
        attrs = {} if lines.unseen is None else {"unseen": self.scale.dtype(lines.unseen)}
        part = model.purified.parts[name]
        if (other := self._other_line(name)) >= 0:
            attrs["unseen"] = self.scale.dtype(lines.effect[other])
        if support and support.positives is not None and carries_constant(part):
            positives = support.positives[lines.terms].astype(float)
            in_all = total_of(support.positives, model.encoding, model.training.positives)
            more, attrs["iv"] = evidence(lines.rows, positives, model.purified.total, in_all)
            columns |= more
            if errors := model.training.errors.get(name):
                columns["stderr"] = np.array(errors)[lines.terms - part.spans[0][1].start]
                columns["stderr"][lines.rows == 0] = np.nan
        return columns, attrs

    def _other_line(self, name: str) -> int:
        """That of the levels that are not listed, or −1 if it is only in the `attrs`."""
        axis, *others = self.scaled.purified.parts[name].axes
        return -1 if others else axis.unlisted

    def to_frame(self) -> pd.DataFrame:
        """The base and every table's lines, with their `table`, and their `step` as text.

        The step `(other)` is what a row gets that is in no other line of its table.
        """
        pieces: list[dict[str, Any]] = [{"table": BASE, "step": [""], self.unit: [self.base]}]
        for name in self:
            lines = self.lines(name)
            numbers, attrs = self._numbers(name, lines)
            pieces.append({"table": name, "step": step_texts(lines.labels), **numbers})
            if lines.unseen is not None:
                pieces.append({"table": name, "step": [OTHER], self.unit: [attrs["unseen"]]})
        return pd.concat(map(pd.DataFrame, pieces), ignore_index=True)

    def edit_of(self, frames: Mapping[str, pd.DataFrame | None]) -> Edit:
        """What these frames change, in the tables' unit."""
        if not isinstance(frames, Mapping):
            raise FsaucError("Give edit a dict, as in {'age': frame, 'sex': None}.")
        for name, frame in frames.items():
            if name not in self and (frame is not None or name not in self.scaled.encoding.columns):
                raise FsaucError(self._no_table(name))
        changed = {name: self._changes(name, x) for name, x in frames.items() if x is not None}
        return Edit(changed, [name for name in frames if name not in changed])

    def _changes(self, name: str, frame: pd.DataFrame) -> Array:
        """Lines are found by their labels, so the frame may be in any order."""
        lines = self.lines(name)
        needed = [*self[name].columns[: len(lines.labels)], self.unit]
        remedy = f"Start from a copy of the table, and change only its {self.unit!r}."
        if not isinstance(frame, pd.DataFrame):
            raise FsaucError(f"Table {name!r} must be a DataFrame, or None to drop it. {remedy}")
        if lacking := [column for column in needed if [*frame].count(column) != 1]:
            raise FsaucError(f"Table {name!r} must have one column {lacking[0]!r}. {remedy}")

        places: dict[str, list[int]] = defaultdict(list)
        for k, step in enumerate(step_texts(lines.labels)):
            places[step].append(k)
        amounts = np.full(len(lines.effect) + 1, np.nan)
        steps = step_texts([frame[column].to_numpy(object) for column in needed[:-1]])
        for index, step, amount in zip(frame.index, steps, frame[self.unit], strict=True):
            place = f"Line {index!r} of table {name!r}, {step!r},"
            if not places.get(step):
                problem = "repeats another" if step in places else "is not one of its lines"
                raise FsaucError(f"{place} {problem}. {remedy}")
            amounts[places[step].pop(0)] = self.checked(amount, place)
        if absent := [step for step, left in places.items() if left]:
            raise FsaucError(f"Table {name!r} lacks its line {listing(absent)}. {remedy}")
        if (old := self[name].attrs.get("unseen")) not in (
            None,
            new := frame.attrs.get("unseen", old),
        ):
            amounts[self._other_line(name)] = self.checked(
                new, f"attrs['unseen'] of table {name!r}"
            )
        return np.where(amounts == np.append(lines.effect, lines.unseen or 0), np.nan, amounts)

    def checked(self, amount: Any, place: str) -> float:
        number = isinstance(amount, Real | Decimal) and math.isfinite(amount)
        if not number or self.scale.dtype(amount) != float(amount):
            wanted = "a whole number" if self.scale.dtype is int else "a finite number"
            raise FsaucError(f"{place} has {amount!r} for its {self.unit}. Give it {wanted}.")
        return float(amount)

    def _no_table(self, name: str) -> str:
        hint = suggestion(str(name), self) or f" It has {listing(self, 20)}."
        return f"The model has no table {name!r}.{hint}"
