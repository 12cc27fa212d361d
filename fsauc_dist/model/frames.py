"""A model's tables as DataFrames."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import listing, suggestion
from fsauc_dist.export.parts import BETWEEN
from fsauc_dist.model.additive import Additive
from fsauc_dist.model.evidence import evidence
from fsauc_dist.model.parts import BASE, unlike
from fsauc_dist.model.reasons import MISSING, OTHER
from fsauc_dist.model.record import read_only
from fsauc_dist.model.support import total_of
from fsauc_dist.model.tables import Lines, carries_constant, lines_of
from fsauc_dist.terms.numeric import shortest


class Tables(Mapping[str, pd.DataFrame]):
    """Name to DataFrame. Each is built when it is asked for, and is read-only until copied."""

    unit: ClassVar[str] = "effect"  # The column of amounts
    dtype: type = float

    def __init__(self, additive: Additive) -> None:
        self.additive = additive  # whose score is in the tables' unit

    @property
    def base(self) -> float:
        """What the tables are added to."""
        return self.dtype(self.additive.purified.splitter.base)

    def __iter__(self) -> Iterator[str]:
        return iter(self.additive.purified.parts)

    def __len__(self) -> int:
        return len(self.additive.purified.parts)

    def __contains__(self, name: object) -> bool:
        return name in self.additive.purified.parts

    def __repr__(self) -> str:
        return f"{len(self):,} tables: {listing(self, 30)}"

    def lines(self, name: str) -> Lines:
        if name not in self:
            hint = suggestion(str(name), self) or f" It has {listing(self, 20)}."
            raise KeyError(f"The model has no table {name!r}.{hint}")
        return lines_of(self.additive.purified, self.additive.purified.parts[name])

    def __getitem__(self, name: str) -> pd.DataFrame:
        lines = self.lines(name)
        numbers, attrs = self._numbers(name, lines)
        axes = self.additive.purified.parts[name].axes
        columns: dict[str, Array] = {}
        for axis, labels in zip(axes, lines.labels, strict=True):
            columns[unlike(name if len(axes) == 1 else axis.name, [*columns, *numbers])] = labels
        frame = pd.DataFrame(columns | {k: read_only(v) for k, v in numbers.items()}, copy=False)
        frame.attrs = attrs
        return frame

    def _numbers(self, name: str, lines: Lines) -> tuple[dict[str, Array], dict[str, float]]:
        """A table's columns of numbers, and its `attrs`."""
        model, support = self.additive, self.additive.support
        columns = {self.unit: lines.effect.astype(self.dtype), "rows": lines.rows}
        attrs = {} if lines.unseen is None else {"unseen": self.dtype(lines.unseen)}
        part = model.purified.parts[name]
        if support and support.positives is not None and carries_constant(part):
            positives = support.positives[lines.terms].astype(float)
            in_all = total_of(support.positives, model.encoding, model.training.positives)
            more, attrs["iv"] = evidence(lines.rows, positives, model.purified.total, in_all)
            columns |= more
        return columns, attrs

    def to_frame(self) -> pd.DataFrame:
        """The base and every table's lines, with their `table`, and their `step` as text.

        The step `(other)` is what a row gets that is in no other line of its table.
        """
        pieces: list[dict[str, Any]] = [{"table": BASE, "step": [""], self.unit: [self.base]}]
        for name in self:
            lines = self.lines(name)
            numbers, attrs = self._numbers(name, lines)
            pieces.append({"table": name, "step": step_texts(lines.labels), **numbers})
            if "unseen" in attrs:
                pieces.append({"table": name, "step": [OTHER], self.unit: [attrs["unseen"]]})
        return pd.concat(map(pd.DataFrame, pieces), ignore_index=True)


def step_texts(labels: list[Array]) -> list[str]:
    """Each line's labels on its axes, as one text.

    >>> step_texts([np.array([np.nan, 2.0]), np.array(["a", None])])
    ['(missing) × a', '2 × (missing)']
    """
    texts = []
    for values in labels:
        codes, distinct = pd.factorize(values)
        words = [shortest(x) if isinstance(x, float) else str(x) for x in distinct.tolist()]
        texts.append(np.array([*words, MISSING], object)[codes])
    return [*map(BETWEEN.join, zip(*texts, strict=True))]
