"""Each table's cells and lines, in the user's own values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.model.parts import Span, can_miss
from fsauc_dist.model.purify import Part, Purified
from fsauc_dist.model.reasons import BETWEEN, MISSING
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.number import Gap
from fsauc_dist.terms.numeric import shortest

EVERY_ROW = "every row"


@dataclass(frozen=True)
class Cells:
    """Some cells of a table. A row's contribution is the sum of those that apply to it."""

    axes: Sequence[Axis]
    places: Sequence[Array]  # on each axis
    effect: Array
    rows: Array  # NaN if the model does not know
    terms: Array

    def labels(self, k: int) -> Array:
        axis, places = self.axes[k], self.places[k]
        if not axis.listed:
            return places
        return np.array(axis.labels(), float if axis.smooth else object)[places]

    def shown(self, k: int) -> Array:
        """The labels, with a curve's special codes as text so that none is taken for a knot."""
        axis = self.axes[k]
        if not isinstance(axis, Knots) or not axis.special:
            return self.labels(k)
        apart = [None if code is None else f"special {code:.15g}" for code in axis.apart]
        return np.array([*apart, *axis.knots], object)[self.places[k]]


@dataclass(frozen=True)
class Lines:
    """A table as it is printed."""

    labels: list[Array]  # on each axis
    effect: Array
    rows: Array
    terms: Array  # −1 for the line of every row
    unseen: float | None  # What a row that is in no line gets, if there can be one


def lines_of(purified: Purified, part: Part) -> Lines:
    constant = carries_constant(part) and can_miss(part.spans[0][0])
    # After a cross's transfers, such a row's effect depends on its other columns.
    unseen = 0.0 - part.mean if constant and len(part.spans) == 1 and not part.moved else None
    if len(part.axes) == 1:
        labels, effect, rows, terms = _column_lines(purified, part)
        return Lines([labels], effect, rows, terms, unseen)
    cells = cross_cells(purified, part)
    shown = [cells.shown(k) for k in range(len(part.axes))]
    return Lines(shown, cells.effect, cells.rows, cells.terms, unseen)


def carries_constant(part: Part) -> bool:
    """Whether a row takes one line of the part's last table, whose lines can so hold its mean."""
    table = part.spans[-1][0]
    return table.form is Form.POINT and not table.shared


def _cells(purified: Purified, table_span: Span, constant: float) -> Cells:
    """Cells that have no names are listed only if they are in use."""
    table, span = table_span
    used = np.arange(table.size)
    if not table.listed:
        used = np.flatnonzero((purified.w[span] != 0) | (np.abs(purified.rows[span]) > 0))
    places = table.cells(used)
    if len(places) > 1:
        order = np.lexsort(places[::-1])
        places, used = [p[order] for p in places], used[order]
    terms = span.start + used
    effect = purified.w[terms] + constant
    if table.form is Form.POINT:  # Rounding would put a whole column into scientific notation.
        effect[np.abs(effect) < 1e-13] = 0
    return Cells(table.axes, places, effect, purified.rows[terms], terms)


def cross_cells(purified: Purified, part: Part) -> Cells:
    cells = _cells(purified, part.spans[0], -part.mean)
    for a, transfer in part.moved.items():
        cells.effect[:] -= transfer[cells.places[a]]
    return cells


def column_cells(purified: Purified, part: Part) -> tuple[list[Cells], float]:
    """The cells of each of a column's tables, and any constant that none of them can carry."""
    *first, last = [(table, span) for table, span in part.spans if not table.shared]
    constant = centres(part, purified.w) - part.mean
    if abs(constant) < 1e-12 * abs(part.mean):
        constant = 0.0
    carried = constant if carries_constant(part) else 0.0
    found = [*(_cells(purified, span, 0.0) for span in first), _cells(purified, last, carried)]
    return found, constant - carried


def centres(part: Part, w: Array) -> float:
    """What the part's straight lines come to at the values from which they are measured."""
    found = ((table.axes[0].centre(), span) for table, span in part.spans)
    return sum(float(w[span] @ np.array(centre)) for centre, span in found if centre is not None)


def _column_lines(purified: Purified, part: Part) -> list[Array]:
    """Labels, effects, rows and terms."""
    cells, constant = column_cells(purified, part)
    lines = [[c.shown(0), c.effect, c.rows, c.terms] for c in cells]
    for line, own in zip(lines, cells, strict=True):
        if isinstance(own.axes[0], Gap) and cells[-1].axes[0].smooth:
            # A missing value takes a point on the curve and the gap's own term: show their sum.
            line[:2] = np.array([np.nan]), np.array([effect_if_missing(purified, part)])
    if constant:
        numbers = (np.array([x]) for x in (constant, purified.total, -1))
        lines.append([np.array([EVERY_ROW], object), *numbers])
    return [
        np.concatenate([x for x in field if len(x)] or field) for field in zip(*lines, strict=True)
    ]


def effect_if_missing(purified: Purified, part: Part) -> float:
    tables, spans = zip(*part.spans, strict=True)
    encoding = Encoding(list(tables))
    nothing = pa.record_batch({name: pa.nulls(1, pa.float64()) for name in encoding.columns})
    w = np.concatenate([purified.w[span] for span in spans])
    return float(encoding.encode(Batch(nothing, "")).scores(w)[0] - part.mean)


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
