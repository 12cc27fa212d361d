"""One self-contained HTML page about a model and how it does on some data."""

from dataclasses import dataclass, field
from typing import Any

from fsauc_dist import storage
from fsauc_dist.errors import require
from fsauc_dist.model.lineage import edits_in_force
from fsauc_dist.model.model import Model, as_served
from fsauc_dist.model.record import Effect
from fsauc_dist.model.scorecard import Scorecard
from fsauc_dist.model.served import Served
from fsauc_dist.model.summary import model_facts
from fsauc_dist.model.tables import cross_cells, step_texts
from fsauc_dist.report import data_sets
from fsauc_dist.report.columns import column_picture
from fsauc_dist.report.crosses import heat_maps, strongest_cells
from fsauc_dist.report.svg import Drawing, shortened
from fsauc_dist.scoring.results import shown_segments

# So that a model of any size has a small page. Crosses past the second are only named.
_MAPPED_CROSSES, _DRAWN_CROSSES = 18, 150
_MOST_STEPS, _MOST_COLUMNS = 100, 48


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
        found.append(panel := Panel(name, rank, effects[name].spread, len(part.axes)))
        if card is not None and _add_steps(panel, card):
            continue
        if panel.axes == 1:
            panel.drawings, panel.note = column_picture(purified, part, effects[name].range)
        elif (crosses := crosses + 1) <= _DRAWN_CROSSES:
            draw = heat_maps if panel.axes <= 3 and crosses <= _MAPPED_CROSSES else strongest_cells
            panel.drawings, panel.note = draw(cross_cells(purified, part))
    return found


def _add_steps(panel: Panel, card: Scorecard) -> bool:
    """Whether the table is one of steps, and short enough to print."""
    table = card[panel.name]
    if "iv" not in table.attrs or len(table) > _MOST_STEPS:
        return False
    above = table["points"] - card.scaled.purified.parts[panel.name].usual
    lines = table.reindex(columns=["points", "stderr", "rows", "positives", "rate", "woe"]).assign(
        opposed=(above * table["woe"] < 0) & (above.abs() >= 0.5) & (table["woe"].abs() >= 0.005),
        label=[shortened(text, 400) for text in step_texts(card.lines(panel.name).labels)],
        share=table["rows"] / card.model.purified.total,
    )
    panel.steps, panel.iv = lines.to_dict("records"), table.attrs["iv"]
    if card.lines(panel.name).unseen is not None and card.scale.unseen != "error":
        panel.note = f"A row that is in no step gets {round(table.attrs['unseen'], 1):zg} points."
    return True


def write_report(
    model: Served | storage.Location,
    data: Any,
    out: storage.Location,
    *,
    storage_options: storage.StorageOptions = None,
    **options: Any,
) -> None:
    """Evaluate a model or a scorecard on the data, and write the page.

    `data` may be a dict of data sets by name, to set side by side. `options` are `evaluate`'s.
    """
    require("report", "The report", "matplotlib", "jinja2")
    import jinja2

    from fsauc_dist.report import plots

    served = as_served(model, storage_options)
    model, card = served.model, served if isinstance(served, Scorecard) else None
    if card is None and model.training.options.get("terms") == "steps":
        card = model.scorecard()
    sets = data_sets.measure(
        served if card is None else card, data, options | {"storage_options": storage_options}
    )
    lines = data_sets.over_time(sets)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fsauc_dist.report", "."), autoescape=True
    )
    environment.filters |= {"as": _formatted, "edits_in_force": edits_in_force}
    environment.globals |= {"shown_segments": shown_segments, "colours": plots.COLOURS}
    page = environment.get_template("page.html").render(
        model=model,
        card=card,
        importances=model.importances[:_MOST_COLUMNS],
        selection=model.selection[: 4 * _MOST_COLUMNS].astype({"entered": float}),
        sets=sets,
        curves=plots.curves([own.result for own in sets]),
        lines=list(lines),
        over_time=plots.over_time(list(lines.values()), data_sets.score_drift(sets)),
        drift=data_sets.drift_grid(sets),
        tables=panels(model, card),
        convergence=plots.convergence(model.history),
        facts=model_facts(model.encoding, model.labels, model.training, model.distributions),
    )
    storage.write_bytes(out, page.encode(), storage_options)


def _formatted(number: float, style: str) -> str:
    """
    >>> _formatted(0.25, ".0%"), _formatted(float("nan"), ".0%")
    ('25%', '–')
    """
    return format(number, style) if number == number else "–"
