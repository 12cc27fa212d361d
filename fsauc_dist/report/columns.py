"""Pictures of one-column tables: a curve for a number, and bars for levels or a few steps."""

from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.model.distributions import is_number
from fsauc_dist.model.purify import Part, Purified
from fsauc_dist.model.tables import Cells, column_cells, effect_if_missing
from fsauc_dist.report.svg import WIDTH, Drawing, count, scaled, shown, ticks, tip
from fsauc_dist.terms.quantity import Quantity
from fsauc_dist.terms.steps import Steps

_BARS = 12
_DOTS = 40
_LEFT, _TOP, _BOTTOM, _FLOOR = 34.0, 8.0, 128.0, 162.0

Picture = tuple[list[Drawing], str]  # and a note on it
Mark = tuple[str, float, float]  # a cell's label, effect and rows


def column_picture(purified: Purified, part: Part, limits: list[float] | None) -> Picture:
    """`limits` are the ends of a straight line."""
    cells, constant = column_cells(purified, part)
    curves = [c for c in cells if c.axes[0].smooth]
    slopes = [c for c in cells if is_number(c.axes[0]) and not c.axes[0].smooth]
    if not curves and not (slopes and limits):
        largest = max(cells, key=lambda c: len(c.effect))
        axis = largest.axes[0]
        if axis.known is not None and not axis.listed:
            return [], f"Hashed into {len(largest.effect):,} cells, which have no names."
        if isinstance(axis, Steps) and len(axis.edges) >= _BARS:
            return _staircase(largest, axis)
        return _bars(largest)

    x, y, rows = np.array(limits or [], float), np.full(2, constant), np.full(2, np.nan)
    if curves:
        axis = curves[0].axes[0]
        assert isinstance(axis, Quantity)
        labels = np.array(axis.labels(), float)
        x, y, rows = (v[len(axis.apart) :] for v in (labels, curves[0].effect, curves[0].rows))
    note = ""
    for slope in slopes:
        y = y + slope.effect[0] * (x - (slope.axes[0].centre() or [0])[0])
        behind = f", from {count(slope.rows[0])} rows" if slope.rows[0] > 0 else ""
        note = f"{slope.effect[0]:+.4g} for each unit{behind}."
    gaps = [c.rows[0] for c in cells if c.axes[0].labels()[0] is None and c.rows[0] != 0]
    apart = [("missing", effect_if_missing(purified, part), gaps[-1])] if gaps else []
    apart += [mark for curve in curves for mark in _apart(curve) if mark[0] != "missing"]
    # Where a long tail would squeeze most knots into a corner, space them evenly.
    even = len(x) > 8 and x[len(x) * 4 // 5] - x[len(x) // 10] < 0.2 * (x[-1] - x[0])
    note += " The knots are evenly spaced here, not to scale." * bool(even)
    chart = _Chart([*zip((shown(v, 6) for v in x.tolist()), y, rows, strict=True)], apart)
    if even:
        across = np.linspace(_LEFT, chart.right, len(x))
        chart.mark_some(across, x)
    else:
        across = scaled(x, x[0], x[-1], _LEFT, chart.right)
        for value in ticks(x[0], x[-1]).tolist():
            chart.mark(float(scaled(value, x[0], x[-1], _LEFT, chart.right)), shown(value, 6))
    return [chart.drawn(across, across, y)], note


def _marks(cells: Cells) -> list[Mark]:
    return [*zip(map(shown, cells.labels(0).tolist()), cells.effect, cells.rows, strict=True)]


def _apart(cells: Cells) -> list[Mark]:
    """Missing and the special codes, if any row had them."""
    axis: Any = cells.axes[0]
    return [mark for mark in _marks(cells)[: len(axis.apart)] if mark[2] != 0]


def _staircase(cells: Cells, axis: Steps) -> Picture:
    chart = _Chart(_marks(cells)[len(axis.apart) :], _apart(cells))
    ends = np.linspace(_LEFT, chart.right, len(axis.edges) + 2)
    chart.mark_some(ends[1:-1], np.array(axis.edges))
    heights = cells.effect[len(axis.apart) :].repeat(2)
    drawing = chart.drawn((ends[1:] + ends[:-1]) / 2, ends.repeat(2)[1:-1], heights)
    return [drawing], "The steps are evenly spaced here, not to scale."


class _Chart:
    """A line through ordered cells, with dots on its right for the cells that are apart."""

    def __init__(self, ordered: list[Mark], apart: list[Mark]) -> None:
        self._drawing, self._ordered, self._apart = Drawing(180), ordered, apart
        self._gap = min(38.0, 150 / max(len(apart), 1))
        self.right = WIDTH - 18 - self._gap * len(apart)

    def mark(self, at: float, label: str) -> None:
        self._drawing.text(at, _FLOOR + 13, label, "middle")

    def mark_some(self, across: Array, values: Array) -> None:
        for k in (
            np.linspace(0, len(values) - 1, 5 if len(self._apart) < 2 else 3).round().astype(int)
        ):
            self.mark(float(across[k]), shown(float(values[k])))

    def drawn(self, across: Array, line_x: Array, line_y: Array) -> Drawing:
        """`across` has the place of each ordered cell."""
        drawing, marks = self._drawing, [*self._ordered, *self._apart]
        aside = self.right + self._gap * np.arange(1, len(self._apart) + 1)
        for at, (label, *_) in list(zip(aside, self._apart, strict=True))[:: len(aside) // 6 + 1]:
            self.mark(at, label)
        across, (y, rows) = np.r_[across, aside], np.array([mark[1:] for mark in marks]).T
        low, high = min(y.min(), -0.01), max(y.max(), 0.01)
        for value in ticks(low, high):
            level = float(scaled(value, low, high, _BOTTOM, _TOP))
            drawing.line([_LEFT, WIDTH], [level, level], "rule" if value else "rule zero")
            drawing.text(_LEFT - 6, level + 3, shown(float(value)), "end")
        drawing.line(line_x, scaled(line_y, low, high, _BOTTOM, _TOP), "curve")
        if not np.isnan(rows).any():
            drawing.text(_LEFT - 6, _FLOOR - 2, "rows", "end")
            tall = rows / (rows.max() or 1) * (_FLOOR - _BOTTOM - 8)
            bars = (f"M{x:.0f} {_FLOOR:g}v-{h:.1f}" for x, h in zip(across, tall, strict=True) if h)
            drawing.add("path", class_="rows", d="".join(bars))
        up, stride = scaled(y, low, high, _BOTTOM, _TOP), -(-len(self._ordered) // _DOTS)
        for k, mark in enumerate(marks):
            if (alone := k >= len(self._ordered)) or k % stride == 0:
                look = {} if alone or stride == 1 else {"class_": "clear"}
                drawing.add("circle", tip(*mark), cx=across[k], cy=up[k], r=2.5, **look)
        return drawing


def strongest(cells: Cells, most: int) -> Array:
    """The cells that move the scores most, counting their rows, by descending effect."""
    used = np.flatnonzero(cells.rows != 0)
    weight = np.nan_to_num(cells.rows[used], nan=1.0)
    chosen = used[np.argsort(-np.abs(weight) * cells.effect[used] ** 2, kind="stable")[:most]]
    return chosen[np.argsort(-cells.effect[chosen], kind="stable")]


def _bars(cells: Cells) -> Picture:
    """Steps keep their order."""
    used = np.flatnonzero(cells.rows != 0)
    chosen = used if isinstance(cells.axes[0], Steps) else strongest(cells, _BARS)
    effects, labels = cells.effect[chosen], cells.labels(0)[chosen].tolist()
    ends = scaled(np.r_[effects, 0], effects.min(initial=0), effects.max(initial=0), 138, 252)
    drawing = Drawing(16 * len(chosen) + 16)
    drawing.text(292, 10, "effect", "end")
    drawing.text(WIDTH, 10, "" if np.isnan(cells.rows).all() else "rows", "end")
    for k, (label, effect, rows) in enumerate(
        zip(labels, effects, cells.rows[chosen], strict=True)
    ):
        y, side = 16 * k + 16, "up" if effect > 0 else "down"
        box = {"x": min(ends[k], ends[-1]), "width": abs(ends[k] - ends[-1])}
        drawing.add("rect", tip(shown(label), effect, rows), y=y, height=11, class_=side, **box)
        drawing.text(0, y + 9, shown(label), "name", most=23)
        drawing.text(292, y + 9, f"{effect:+.2f}", "name end")
        drawing.text(WIDTH, y + 9, count(rows), "end")
    others = len(used) - len(chosen)
    return [drawing], f"And {others:,} that move the scores less." if others else ""
