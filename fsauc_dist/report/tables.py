"""A panel for each of a model's tables: its picture, or its lines on the scorecard."""

from dataclasses import dataclass, field
from typing import Any

from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Effect
from fsauc_dist.model.scorecard import Scorecard
from fsauc_dist.model.tables import cross_cells
from fsauc_dist.report.columns import column_picture
from fsauc_dist.report.crosses import heat_maps, strongest_cells
from fsauc_dist.report.svg import Drawing, shortened, shown

# So that a model of any size has a small page. Crosses past the second are only named.
_MAPPED_CROSSES, _DRAWN_CROSSES = 18, 150
_MOST_STEPS = 100


@dataclass
class Panel:
    name: str
    rank: int
    spread: float
    axes: int
    drawings: list[Drawing] = field(default_factory=list)
    note: str = ""
    steps: list[dict[str, Any]] = field(default_factory=list)
    iv: float | None = None

    @property
    def drawn(self) -> bool:
        return bool(self.drawings or self.note or self.steps)


def panels(model: Model, card: Scorecard | None) -> list[Panel]:
    """The largest effect first."""
    purified, known = model.purified, {e.column: e for e in model.training.effects}
    effects = {
        name: known.get(name) or known.get(part.spans[0][0].name) or Effect(name, 0.0, None)
        for name, part in purified.parts.items()
    }
    found, crosses = [], 0
    for rank, name in enumerate(sorted(effects, key=lambda name: -effects[name].spread), 1):
        part = purified.parts[name]
        found.append(panel := Panel(name, rank, effects[name].spread, len(part.spans[0][0].axes)))
        if card is not None and _add_steps(panel, model.tables[name], card[name]):
            continue
        if panel.axes == 1:
            panel.drawings, panel.note = column_picture(purified, part, effects[name].range)
        elif (crosses := crosses + 1) <= _DRAWN_CROSSES:
            draw = heat_maps if panel.axes <= 3 and crosses <= _MAPPED_CROSSES else strongest_cells
            panel.drawings, panel.note = draw(cross_cells(purified, part))
    return found


def _add_steps(panel: Panel, table: Any, points: Any) -> bool:
    """Whether the table is one of steps, and short enough to print."""
    if "rate" not in table or len(table) > _MOST_STEPS:
        return False
    labels = table.iloc[:, : panel.axes].itertuples(index=False)
    lines = table[["rate", "woe"]].assign(
        label=[shortened(" × ".join(map(shown, own)), 400) for own in labels],
        points=points["points"],
        share=table["rows"] / table["rows"].sum(),
    )
    panel.steps, panel.iv = lines.to_dict("records"), table.attrs.get("iv")
    if "unseen" in points.attrs:
        panel.note = f"A level that is not listed has {points.attrs['unseen']:z.4g} points."
    return True
