"""Pictures of one-column tables: a curve for a number, and bars for levels."""

from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.model.distributions import is_number
from fsauc_dist.model.purify import Part, Purified
from fsauc_dist.model.tables import Cells, column_cells, effect_if_missing
from fsauc_dist.report.svg import WIDTH, Drawing, count, scaled, shown, ticks, tip

_BARS = 12
_DOTS = 40
_LEFT, _TOP, _BOTTOM, _FLOOR = 34.0, 8.0, 128.0, 162.0

Picture = tuple[list[Drawing], str]  # and a note on it


def column_picture(purified: Purified, part: Part, limits: list[float] | None) -> Picture:
    """`limits` are the ends of a straight line."""
    cells, constant = column_cells(purified, part)
    curves = [c for c in cells if c.axes[0].smooth]
    slopes = [c for c in cells if is_number(c.axes[0]) and not c.axes[0].smooth]
    if not curves and not (slopes and limits):
        largest = max(cells, key=lambda c: len(c.effect))
        if largest.axes[0].known is not None and not largest.axes[0].listed:
            return [], f"Hashed into {len(largest.effect):,} cells, which have no names."
        return _bars(largest)

    x, y, rows = np.array(limits or [], float), np.full(2, constant), np.full(2, np.nan)
    if curves:
        x = curves[0].labels(0)
        x, y, rows = (values[~np.isnan(x)] for values in (x, curves[0].effect, curves[0].rows))
    note = ""
    for slope in slopes:
        y = y + slope.effect[0] * (x - (slope.axes[0].centre() or [0])[0])
        behind = f", from {count(slope.rows[0])} rows" if slope.rows[0] > 0 else ""
        note = f"{slope.effect[0]:+.4g} for each unit{behind}."
    gaps = [c.rows[0] for c in cells if c.axes[0].labels()[0] is None and c.rows[0] != 0]
    missing = (effect_if_missing(purified, part), gaps[-1]) if gaps else None
    # Where a long tail would squeeze most knots into a corner, space them evenly.
    even = len(x) > 8 and x[len(x) * 4 // 5] - x[len(x) // 10] < 0.2 * (x[-1] - x[0])
    note += " The knots are evenly spaced here, not to scale." * bool(even)
    return [_curve(x, y, rows, missing, even)], note


def _curve(x: Array, y: Array, rows: Array, missing: Any, even: bool) -> Drawing:
    drawing, right = Drawing(180), WIDTH - (58.0 if missing else 18.0)
    labels = [shown(value, 6) for value in x.tolist()]
    if even:
        across = np.linspace(_LEFT, right, len(x))
        marked = np.linspace(0, len(x) - 1, 5).round().astype(int)
        marks = zip(across[marked], x[marked], strict=True)
    else:
        across, round_values = scaled(x, x[0], x[-1], _LEFT, right), ticks(x[0], x[-1])
        marks = zip(scaled(round_values, x[0], x[-1], _LEFT, right), round_values, strict=True)
    for at, value in marks:
        drawing.text(at, _FLOOR + 13, shown(float(value), 4 if even else 6), "middle")
    knots = len(x)
    if missing:
        across, y, rows = np.r_[across, WIDTH - 22], np.r_[y, missing[0]], np.r_[rows, missing[1]]
        labels.append("missing")
        drawing.text(across[-1], _FLOOR + 13, "missing", "middle")

    low, high = min(y.min(), -0.01), max(y.max(), 0.01)
    up = scaled(y, low, high, _BOTTOM, _TOP)
    for value in ticks(low, high):
        level = float(scaled(value, low, high, _BOTTOM, _TOP))
        drawing.line([_LEFT, WIDTH], [level, level], "rule" if value else "rule zero")
        drawing.text(_LEFT - 6, level + 3, shown(float(value)), "end")
    drawing.line(across[:knots], up[:knots], "curve")
    if knots > 2 or not np.isnan(rows[0]):
        drawing.text(_LEFT - 6, _FLOOR - 2, "" if np.isnan(rows[0]) else "rows", "end")
    tall = np.nan_to_num(rows)
    tall = tall / (tall.max() or 1) * (_FLOOR - _BOTTOM - 8)
    for k, label in enumerate(labels):
        words = tip(label, y[k], rows[k])
        if knots <= _DOTS or k == knots:
            drawing.add("circle", words, cx=across[k], cy=up[k], r=2.5)
        if tall[k] and not np.isnan(rows[0]):
            box = {"x": across[k] - 1.5, "y": _FLOOR - tall[k], "width": 3, "height": tall[k]}
            drawing.add("rect", words, class_="rows", **box)
    return drawing


def _bars(cells: Cells) -> Picture:
    """Of many levels, those that move the scores most, counting their rows."""
    used = np.flatnonzero(cells.rows != 0)
    weight = np.nan_to_num(cells.rows[used], nan=1.0)
    order = np.argsort(-np.abs(weight) * cells.effect[used] ** 2, kind="stable")
    chosen = used[order[:_BARS]]
    chosen = chosen[np.argsort(-cells.effect[chosen], kind="stable")]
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
