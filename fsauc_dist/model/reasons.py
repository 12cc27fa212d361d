"""Why a row scored as it did: the rule that `predict` applies, and that exports follow.

What a row *loses* by a table is its contribution less the average row's in a model, where high
log-odds are adverse, and minus that in a card, where few points are. Tables with one code give all
their losses to the one that has the largest. The reasons are the tables by which a row loses more
than `LEAST`, the largest loss first. Of equal losses, the earlier table's comes first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.core.rows import Rows
from fsauc_dist.data.columns import Batch
from fsauc_dist.errors import FsaucError
from fsauc_dist.model.purify import Purified, Splitter
from fsauc_dist.model.scorer import Scale
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.groups import OTHER
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.steps import Steps

MISSING = "(missing)"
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


def checked_count(reasons: int | None) -> int:
    count = 0 if reasons is None else reasons
    if isinstance(count, bool) or not isinstance(count, Integral) or not 0 <= count <= MAX_REASONS:
        raise FsaucError(
            f"reasons must be a whole number from 0 to {MAX_REASONS:,}, not {reasons!r}."
        )
    return int(count)


@dataclass(frozen=True, eq=False)
class Reasons:
    """Each sequence is by table."""

    splitter: Splitter
    steps: Sequence[Sequence[tuple[Axis, Sequence[str]]]]  # its axes, and their `step_names`
    columns: Sequence[Sequence[str]]  # those of its value
    usual: Sequence[float]  # the average row's contribution
    adverse: int  # The sign of a contribution that is a loss
    words: dict[str, list[str | None]]  # By a column's suffix: its name, and any code and text
    groups: list[list[int]]  # The tables that share each code, where several do

    @classmethod
    def of(cls, purified: Purified, scale: Scale) -> "Reasons":
        parts = purified.parts.values()
        axes = {id(axis): axis for part in parts for axis in part.step_axes}
        names = {key: step_names(axis) for key, axis in axes.items()}
        steps = [[(axis, names[id(axis)]) for axis in part.step_axes] for part in parts]
        usual = [float(round(part.usual) if scale.whole else part.usual) for part in parts]
        words: dict[str, list[str | None]] = {"": [*purified.parts]}
        if scale.codes:
            pairs = [scale.codes.get(name, (None, None)) for name in purified.parts]
            words["_code"], words["_text"] = map(list, zip(*pairs, strict=True))
        codes = words.get("_code", [])
        groups = [
            [k for k, own in enumerate(codes) if own == code]
            for code in dict.fromkeys(filter(None, codes))
        ]
        columns = [part.value_columns for part in parts]
        return cls(
            purified.splitter,
            steps,
            columns,
            usual,
            scale.adverse,
            words,
            [x for x in groups if x[1:]],
        )

    def names(self, rank: int) -> list[str]:
        """Of one reason's columns: its `words`, the row's step and value, and the loss."""
        name, *coded = (f"reason_{rank}{suffix}" for suffix in self.words)
        return [name, *coded, f"{name}_step", f"{name}_value", f"{name}_lost"]

    def fields(self, count: int) -> list[tuple[str, pa.DataType]]:
        names = (name for k in range(count) for name in self.names(k + 1))
        return [(n, pa.float64() if n.endswith("_lost") else pa.string()) for n in names]

    def losses(self, contributions: Array) -> Array:
        """Both are (rows, tables)."""
        losses = self.adverse * (contributions - self.usual)
        for group in self.groups:
            own, losses[:, group] = losses[:, group], 0
            losses[np.arange(len(own)), np.take(group, own.argmax(axis=1))] = own.sum(axis=1)
        return losses

    def arrays(self, batch: Batch, rows: Rows, count: int) -> list[pa.Array]:
        """The values of `fields`: null once no other table is a loss."""
        losses, each = self.losses(self.splitter(rows)), np.arange(len(batch))
        tables, lost = np.empty((count, len(batch)), int), np.empty((count, len(batch)))
        for k in range(count):
            tables[k] = losses.argmax(axis=1)
            lost[k], losses[each, tables[k]] = losses[each, tables[k]], -np.inf
        tables[none := lost <= LEAST] = -1
        chosen = pa.array(tables.ravel(), mask=none.ravel())
        columns = [pa.array(words, pa.string()).take(chosen) for words in self.words.values()]
        columns += [*self._of_rows(batch, tables), pa.array(lost.ravel(), mask=none.ravel())]
        return [x[k * len(batch) : (k + 1) * len(batch)] for k in range(count) for x in columns]

    def _of_rows(self, batch: Batch, tables: Array) -> list[pa.Array]:
        """Each row's step in its table, and its value, for (reasons, rows) tables, flattened."""
        order = np.argsort(tables, axis=None, kind="stable")
        met, starts = np.unique(tables.flat[order], return_index=True)
        found: dict[int, pa.DictionaryArray] = {}  # each row's step on an axis
        pieces = [[pa.nulls(0, pa.string())] * 2]
        for table, places in zip(met, np.split(order, starts[1:]), strict=False):
            rows, steps = places % len(batch), []
            for axis, names in self.steps[table] if table >= 0 else ():
                if id(axis) not in found:
                    cells = axis.positions(batch, {}).astype(int) % len(names)
                    found[id(axis)] = pa.DictionaryArray.from_arrays(cells, pa.array(names))
                steps.append(found[id(axis)].take(rows).dictionary_decode())
            values = [
                batch.text(column, batch.table[column].take(rows))
                .cast(pa.string())
                .fill_null(MISSING)
                for column in (self.columns[table] if table >= 0 else ())
            ]
            none = pa.nulls(len(rows), pa.string())
            pieces.append(
                [pc.binary_join_element_wise(*x, BETWEEN) if x else none for x in (steps, values)]
            )
        return [pa.concat_arrays(own).take(np.argsort(order)) for own in zip(*pieces, strict=True)]
