"""A model's tables in the user's own values: in log-odds, or as a scorecard."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.errors import FsaucError, listing, suggestion
from fsauc_dist.model.purify import Part, Purified, unlike
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import Encoding

if TYPE_CHECKING:
    from fsauc_dist.model.model import Model

EVERY_ROW = "every row"
_WHOLE_CELLS = 2**16  # A cross with more lists only the cells that training touched.


@dataclass(frozen=True)
class Cells:
    """Some cells of a table. A row's contribution is the sum of those that apply to it."""

    axes: Sequence[Axis]
    places: Sequence[Array]  # on each axis
    effect: Array
    rows: Array  # NaN if the model does not know

    def labels(self, k: int) -> Array:
        axis, places = self.axes[k], self.places[k]
        if not axis.listed:
            return places
        return np.array(axis.labels(), float if axis.smooth else object)[places]


class Tables(Mapping[str, pd.DataFrame]):
    """Name to DataFrame. Each is built when it is asked for, and is read-only."""

    _unit = "effect"

    def __init__(self, model: "Model") -> None:
        self.model = model  # whose score is in the tables' unit

    @property
    def base(self) -> float:
        """What the tables are added to."""
        return self.model.purified.splitter.base

    def __iter__(self) -> Iterator[str]:
        return iter(self.model.purified.parts)

    def __len__(self) -> int:
        return len(self.model.purified.parts)

    def __contains__(self, name: object) -> bool:
        return name in self.model.purified.parts

    def __repr__(self) -> str:
        return f"{len(self):,} tables: {listing(self, 30)}"

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self:
            hint = suggestion(str(name), self) or f" It has {listing(self, 20)}."
            raise KeyError(f"The model has no table {name!r}.{hint}")
        purified = self.model.purified
        part = purified.parts[name]
        if len(part.spans[0][0].axes) > 1:
            cells = cross_cells(purified, part)
            labels = {axis.name: cells.labels(k) for k, axis in enumerate(cells.axes)}
            effect, rows = cells.effect, cells.rows
        else:
            values, effect, rows = column_lines(purified, part)
            labels = {name: values}
        columns = {unlike(k, [self._unit, "rows"]): v for k, v in labels.items()}
        columns |= {self._unit: read_only(effect), "rows": read_only(rows)}
        frame = pd.DataFrame(columns, copy=False)
        first = part.spans[0][0]
        if len(part.spans) == len(labels) == 1 and first.axes[0].known and first.form is Form.POINT:
            frame.attrs["unseen"] = -part.mean
        return frame


class Scorecard(Tables):
    """The tables in points. More points mean that the positive class is less likely."""

    _unit = "points"

    def __init__(self, model: "Model", points: float, odds: float, pdo: float) -> None:
        for name, value in ("points", points), ("odds", odds), ("pdo", pdo):
            least = -math.inf if name == "points" else 0
            if not isinstance(value, Real) or not least < float(value) < math.inf:
                wanted = "a number above 0" if least == 0 else "a finite number"
                raise FsaucError(f"{name} must be {wanted}, not {value!r}.")
        slope = -pdo / math.log(2)
        intercept = points + slope * (model.intercept + math.log(odds))
        super().__init__(replace(model, w=slope * model.w, intercept=intercept))

    def contributions(self, data: Any, **access: Any) -> Any:
        """Each row's points from each table, and `base`, as `Model.contributions` gives them."""
        return self.model.contributions(data, **access)

    def score(self, data: Any, **access: Any) -> Any:
        """Each row's total points, in the forms of `Model.decision_function`."""
        return self.model.decision_function(data, **access)


def read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view


def _rows(purified: Purified, terms: Array) -> Array:
    if purified.rows is None:
        return np.full(len(terms), np.nan)
    return purified.rows[terms].astype(float)


def _touched(purified: Purified, span: slice) -> Array:
    rows = 0 if purified.rows is None else purified.rows[span]
    return np.flatnonzero((purified.w[span] != 0) | (rows != 0))


def cross_cells(purified: Purified, part: Part) -> Cells:
    table, span = part.spans[0]
    used = _touched(purified, span)
    places, terms = table.cells(used), span.start + used
    effect, rows = purified.w[terms], _rows(purified, terms)
    shape = [axis.size for axis in table.axes]
    if table.listed and math.prod(shape) <= _WHOLE_CELLS:
        whole = np.zeros((2, math.prod(shape)))
        whole[1] = np.nan if purified.rows is None else 0
        whole[:, np.ravel_multi_index(places, shape)] = effect, rows
        effect, rows = whole
        places = list(np.indices(shape).reshape(len(shape), -1))
    else:
        order = np.lexsort(places[::-1])
        places, effect, rows = [p[order] for p in places], effect[order], rows[order]
    effect = effect - part.mean - sum(gift[places[a]] for a, gift in part.moved.items())
    return Cells(table.axes, places, effect, rows)


def column_cells(purified: Purified, part: Part) -> tuple[list[Cells], float]:
    """The cells of each of a column's tables, and any constant that none of them can carry."""
    found, constant = [], -part.mean
    spans = [(table, span) for table, span in part.spans if not table.shared]
    for table, span in spans:
        if (centre := table.axes[0].centre()) is not None:
            constant += float(purified.w[span] @ np.array(centre))
    for table, span in spans:
        used = np.arange(table.size) if table.listed else _touched(purified, span)
        effect = purified.w[span][used]
        if table.form is Form.POINT and len(spans) == len(part.spans):
            effect, constant = effect + constant, 0.0
        rows = _rows(purified, span.start + used)
        found.append(Cells(table.axes, table.cells(used), effect, rows))
    return found, constant


def column_lines(purified: Purified, part: Part) -> tuple[Array, Array, Array]:
    """Labels, effects and rows."""
    cells, constant = column_cells(purified, part)
    lines = [(c.labels(0), c.effect, c.rows) for c in cells]
    curved = any(c.axes[0].smooth for c in cells)
    if curved and len(lines) > 1:
        # A missing value takes a point on the curve and the gap's own term: show their sum.
        gaps = [pd.isna(labels) for labels, *_ in lines]
        counts = np.concatenate([line[2][gap] for line, gap in zip(lines, gaps, strict=True)])
        lines = [(a[~g], b[~g], c[~g]) for (a, b, c), g in zip(lines, gaps, strict=True)]
        if len(counts):
            effect = np.array([effect_if_missing(purified, part)])
            lines.insert(0, (np.array([np.nan]), effect, counts[-1:]))
    if constant:
        rows = np.array([np.nan if purified.rows is None else purified.total])
        lines.append((np.array([EVERY_ROW], object), np.array([constant]), rows))
    labels, effects, rows = (
        np.concatenate([x for x in field if len(x)] or field) for field in zip(*lines, strict=True)
    )
    return labels, effects, rows


def effect_if_missing(purified: Purified, part: Part) -> float:
    tables, spans = zip(*part.spans, strict=True)
    encoding = Encoding(list(tables))
    nothing = pa.record_batch({name: pa.nulls(1, pa.float64()) for name in encoding.columns})
    w = np.concatenate([purified.w[span] for span in spans])
    return float(encoding.encode(Batch(nothing, "")).scores(w)[0] - part.mean)
