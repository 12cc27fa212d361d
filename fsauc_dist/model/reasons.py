"""Why a row scored as it did: the rule that `predict` applies, and that exports follow.

What a row *loses* by a table is its contribution in a model, where high log-odds are adverse, and
minus its contribution in a card, where few points are. The reasons are the tables by which it loses
more than `LEAST`, the largest loss first. Of equal losses, the earlier table's comes first.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.columns import Batch
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.purify import Part, Purified, Splitter
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.steps import Steps

MISSING, OTHER = "(missing)", "(other)"
MAX_REASONS = 1000
LEAST = 1e-9  # A smaller loss is rounding, and no reason.
BETWEEN = " × "  # the steps on a cross's axes


def step_names(axis: Axis) -> list[str]:
    """The name of each position on the axis, rounded down. The last is that of position −1.

    >>> step_names(Knots("age", [20.0, 30.0, 50.0]))
    ['(missing)', '[-inf, 30)', '[30, 50)', '[50, inf)', '(other)']
    """
    labels = axis.labels()
    if isinstance(axis, Knots):
        labels = Steps(axis.column, axis.knots[1:], special=axis.special).labels()[-axis.size :]
    return [*(MISSING if label is None else label for label in labels), OTHER]


def names_by_axis(parts: Iterable[Part]) -> dict[int, list[str]]:
    """The `step_names` of every axis that names a step, by the axis's `id`."""
    axes = {id(axis): axis for part in parts for axis in part.step_axes}
    return {key: step_names(axis) for key, axis in axes.items()}


def checked_count(reasons: int | None) -> int:
    count = 0 if reasons is None else reasons
    if isinstance(count, bool) or not isinstance(count, Integral) or not 0 <= count <= MAX_REASONS:
        raise FsaucError(
            f"reasons must be a whole number from 0 to {MAX_REASONS:,}, not {reasons!r}."
        )
    return int(count)


def reason_columns(rank: int) -> tuple[str, str, str]:
    """Those of the table's name, the row's step in it, and the loss.

    >>> reason_columns(1)
    ('reason_1', 'reason_1_step', 'reason_1_lost')
    """
    return f"reason_{rank}", f"reason_{rank}_step", f"reason_{rank}_lost"


@dataclass(frozen=True, eq=False)
class Reasons:
    splitter: Splitter
    steps: Sequence[
        Sequence[tuple[Axis, Sequence[str]]]
    ]  # by table: its axes, and their `step_names`
    adverse: int  # The sign of a contribution that is a loss

    @classmethod
    def of(cls, purified: Purified, adverse: int) -> "Reasons":
        names = names_by_axis(parts := purified.parts.values())
        steps = [[(axis, names[id(axis)]) for axis in part.step_axes] for part in parts]
        return cls(purified.splitter, steps, adverse)

    @staticmethod
    def fields(count: int) -> list[tuple[str, pa.DataType]]:
        types = pa.string(), pa.string(), pa.float64()
        return [f for k in range(count) for f in zip(reason_columns(k + 1), types, strict=True)]

    def arrays(self, batch: Batch, rows: Rows, count: int) -> list[pa.Array]:
        """The values of `fields`: null once no other table is a loss."""
        losses, each = self.adverse * self.splitter(rows), np.arange(len(batch))
        tables, lost = np.empty((count, len(batch)), int), np.empty((count, len(batch)))
        for k in range(count):
            tables[k] = losses.argmax(axis=1)
            lost[k], losses[each, tables[k]] = losses[each, tables[k]], -np.inf
        none = lost <= LEAST
        tables[none] = -1
        names, steps = pa.array(self.splitter.names, pa.string()), self._steps(batch, tables)
        return [
            array
            for k in range(count)
            for array in (
                names.take(pa.array(tables[k], mask=none[k])),
                steps[k * len(batch) : (k + 1) * len(batch)],
                pa.array(lost[k], mask=none[k]),
            )
        ]

    def _steps(self, batch: Batch, tables: Array) -> pa.Array:
        """Each row's step in its table, for (reasons, rows) tables, flattened."""
        order = np.argsort(tables, axis=None, kind="stable")
        met, starts = np.unique(tables.flat[order], return_index=True)
        found: dict[int, pa.DictionaryArray] = {}  # each row's step on an axis
        pieces = [pa.nulls(0, pa.string())]
        for table, places in zip(met, np.split(order, starts[1:]), strict=False):
            if table < 0 or not self.steps[table]:
                pieces.append(pa.nulls(len(places), pa.string()))
                continue
            words = []
            for axis, names in self.steps[table]:
                if id(axis) not in found:
                    cells = axis.positions(batch, {}).astype(int) % len(names)
                    found[id(axis)] = pa.DictionaryArray.from_arrays(cells, pa.array(names))
                words.append(found[id(axis)].take(places % len(batch)).dictionary_decode())
            pieces.append(pc.binary_join_element_wise(*words, BETWEEN))
        return pa.concat_arrays(pieces).take(np.argsort(order))
