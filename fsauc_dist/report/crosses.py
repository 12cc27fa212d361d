"""Pictures of crosses: a heat map for a pair, a few for a triple, or the strongest cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.model.tables import Cells
from fsauc_dist.report.columns import Picture, strongest
from fsauc_dist.report.svg import WIDTH, Drawing, count, scaled, shortened, shown, tip
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.quantity import Quantity
from fsauc_dist.terms.steps import Steps

_ACROSS, _DOWN = 17, 12
_PANELS, _PANEL_DOWN = 3, 6
_LEFT = 96.0
_STRONGEST = 6


@dataclass(frozen=True)
class _Bands:
    """A few of an axis's levels, or runs of its knots or steps."""

    name: str
    labels: list[str]
    firsts: list[str]  # Shorter: a run's first knot stands for it.
    of: Array  # each cell's band, or −1

    @classmethod
    def choose(cls, axis: Axis, places: Array, weight: Array, most: int) -> "_Bands":
        mass = np.bincount(places, weight, axis.size)
        met, labels = np.flatnonzero(mass), axis.labels()
        groups: list[Any]
        if isinstance(axis, Quantity):
            apart, ordered = met[met < len(axis.apart)][: most // 2], met[met >= len(axis.apart)]
            runs = min(most - len(apart), len(ordered))
            groups = [*apart[:, None], *(np.array_split(ordered, runs) if runs else [])]
        else:
            groups = [[cell] for cell in np.sort(met[np.argsort(-mass[met], kind="stable")[:most]])]
        band, names, firsts = np.full(axis.size, -1), [], []
        for k, group in enumerate(groups):
            band[group] = k
            first, last = (shown(labels[cell]) for cell in (group[0], group[-1]))
            if not axis.listed:
                first = name = f"hash {group[0]}"
            elif isinstance(axis, Steps) and len(group) > 1:
                first = name = f"{first.split(', ')[0]}, {last.split(', ')[1]}"
            else:
                name = first if len(group) == 1 else f"{first} to {last}"
            names.append(name)
            firsts.append(first)
        return cls(axis.name, names, firsts, band[places])


def strongest_cells(cells: Cells) -> Picture:
    """For any number of columns, where a map would average most of them away."""
    chosen = strongest(cells, _STRONGEST)
    effects = cells.effect[chosen]
    labels = [
        [shown(own[k]) if axis.listed else f"hash {k}" for k in places[chosen].tolist()]
        for axis, places in zip(cells.axes, cells.places, strict=True)
        for own in [axis.labels()]
    ]
    ends = scaled(np.r_[effects, 0], effects.min(initial=0), effects.max(initial=0), 0, 252)
    drawing, room = Drawing(26 * len(chosen)), 62 // len(cells.axes)
    for k, (effect, rows, *own) in enumerate(
        zip(effects, cells.rows[chosen], *labels, strict=True)
    ):
        y, words = 26 * k + 10, tip(" × ".join(own), effect, rows)
        short = " × ".join(shortened(label, room) for label in own)
        drawing.add("text", words, short, x=0, y=y, class_="name")
        box = {"x": min(ends[k], ends[-1]), "width": abs(ends[k] - ends[-1])}
        drawing.add("rect", y=y + 4, height=7, class_="up" if effect > 0 else "down", **box)
        drawing.text(292, y + 11, f"{effect:+.2f}", "name end")
        drawing.text(WIDTH, y + 11, count(rows), "end")
    used = np.count_nonzero(cells.rows)
    return [drawing], f"Of {used:,} cells with rows, these move the scores most."


def heat_maps(cells: Cells) -> Picture:
    """For two or three columns."""
    weight = np.nan_to_num(cells.rows, nan=1.0)
    # A number reads best from left to right, and the axis of fewest levels makes the best panels.
    ranks = [(isinstance(axis, Quantity), axis.size) for axis in cells.axes]
    order = sorted(range(len(ranks)), key=ranks.__getitem__)

    def bands(k: int, weight: Array, most: int) -> _Bands:
        return _Bands.choose(cells.axes[order[k]], cells.places[order[k]], weight, most)

    panels = {"": weight}
    if len(order) == 3:
        split = bands(0, weight, _PANELS)
        panels = {
            f"{split.name}: {x}": weight * (split.of == k) for k, x in enumerate(split.labels)
        }
    maps: list[tuple[Any, ...]] = []
    covered = 0.0
    for title, own in panels.items():
        down = bands(-2, own, _PANEL_DOWN if title else _DOWN)
        across = bands(-1, own * (down.of >= 0), _ACROSS)
        inside = (down.of >= 0) & (across.of >= 0) & (own > 0)
        sums = np.zeros((2, len(down.labels), len(across.labels)))
        for total, values in zip(sums, (own, own * cells.effect), strict=True):
            np.add.at(total, (down.of[inside], across.of[inside]), values[inside])
        maps.append((title, down, across, sums[1] / np.maximum(sums[0], 1e-300), sums[0]))
        covered += sums[0].sum()
    if not covered:
        return [], "No training row fell in this table."
    # A few cells with hardly any rows should not wash out the rest.
    sizes, rows = (np.concatenate([np.abs(m[k]).ravel() for m in maps]) for k in (3, 4))
    strong = float(np.quantile(sizes, 0.98, weights=np.sqrt(rows), method="inverted_cdf")) or 1.0
    known = not np.isnan(cells.rows).any()
    drawings = [_heat_map(strong, rows.max(), known, *m) for m in maps]
    note = f"Full colour is ±{strong:.2g}."
    if known and covered < 0.995 * weight.sum():
        note += f" The commonest levels are shown: {covered / weight.sum():.0%} of the rows."
    return drawings, note


def _heat_map(
    strong: float,
    most: float,
    known: bool,
    title: str,
    down: _Bands,
    across: _Bands,
    effect: Array,
    rows: Array,
) -> Drawing:
    wide = min((WIDTH - _LEFT) / max(len(across.labels), 1), 40.0)
    tall = 14.0 if title or len(down.labels) > 7 else 20.0
    top = 30.0 if title else 16.0
    bottom = top + tall * len(down.labels)
    longest = min(max(map(len, across.firsts), default=0), 16)
    drawing = Drawing(bottom + 26 + 4 * longest)
    if title:
        drawing.text(0, 12, title, "name strong", most=50)
    drawing.text(0, top - 5, down.name, "name", most=40)
    drawing.text(WIDTH, drawing.height - 3, across.name, "name end", most=40)
    for i, label in enumerate(down.labels):
        drawing.text(_LEFT - 4, top + tall * (i + 0.5) + 3, label, "end", most=17)
    for j, label in enumerate(across.firsts):
        x, y = _LEFT + wide * (j + 0.5) + 3, bottom + 8
        drawing.text(x, y, label, "end", most=16, transform=f"rotate(-50 {x:.1f} {y:.1f})")
    for i, j in zip(*np.nonzero(rows), strict=True):
        size = 0.3 + 0.66 * (rows[i, j] / most) ** 0.25
        label = f"{down.labels[i]}, {across.labels[j]}"
        drawing.add(
            "rect",
            tip(label, effect[i, j], rows[i, j] if known else np.nan),
            x=_LEFT + wide * (j + (1 - size) / 2),
            y=top + tall * (i + (1 - size) / 2),
            width=wide * size,
            height=tall * size,
            fill=_colour(effect[i, j] / strong),
        )
    return drawing


def _colour(strength: float) -> str:
    """Pale grey, to blue above zero and to rust below it."""
    full, share = (31, 95, 168) if strength > 0 else (194, 87, 43), min(abs(strength), 1.0)
    return "#" + "".join(f"{round(232 + share * (value - 232)):02x}" for value in full)
