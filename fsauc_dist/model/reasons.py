"""Why a row scored as it did: the rule that `predict` applies, and that exports follow.

What a row *loses* by a table is its contribution in a model, where high log-odds are adverse, and
minus its contribution in a card, where few points are. The reasons are the tables by which it loses
more than `LEAST`, the largest loss first. Of equal losses, the earlier table's comes first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.columns import Batch
from fsauc_dist.export.parts import BETWEEN, LEAST, NamedTable, reason_columns
from fsauc_dist.model.purify import Part, Purified, Splitter
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.steps import Steps

MISSING, OTHER = "(missing)", "(other)"


def step_names(axis: Axis) -> list[str]:
    """The name of each position on the axis, rounded down. The last is that of position −1.

    >>> step_names(Knots("age", [20.0, 30.0, 50.0]))
    ['(missing)', '[-inf, 30)', '[30, 50)', '[50, inf)', '(other)']
    """
    labels = axis.labels()
    if isinstance(axis, Knots):
        labels = Steps(axis.column, axis.knots[1:], special=axis.special).labels()[-axis.size :]
    return [*(MISSING if label is None else label for label in labels), OTHER]


def named_tables(purified: Purified) -> dict[str, NamedTable]:
    """Lines, lists and hashed columns have no steps."""
    axes = {name: _step_axes(part) for name, part in purified.parts.items()}
    distinct = {id(axis): axis for own in axes.values() for axis in own}
    names = {key: step_names(axis) for key, axis in distinct.items()}
    return {
        name: NamedTable(
            [(table, purified.w[span]) for table, span in part.spans]
            + [(host, -gift) for (host, _), gift in part.taken.values()],
            part.mean,
            [(axis, names[id(axis)]) for axis in axes[name]],
        )
        for name, part in purified.parts.items()
    }


def _step_axes(part: Part) -> Sequence[Axis]:
    table = part.spans[-1][0]
    return table.axes if table.form is Form.POINT and table.listed else ()


@dataclass(frozen=True, eq=False)
class Reasons:
    splitter: Splitter
    steps: list[Sequence[tuple[Axis, Sequence[str]]]]  # by table, as a `NamedTable` has them
    adverse: int  # The sign of a contribution that is a loss

    @classmethod
    def of(cls, splitter: Splitter, parts: Mapping[str, NamedTable], adverse: int) -> "Reasons":
        return cls(splitter, [part.steps for part in parts.values()], adverse)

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
