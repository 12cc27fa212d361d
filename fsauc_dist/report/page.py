"""One self-contained HTML page about a model and how it does on some data."""

from typing import Any

from fsauc_dist import storage
from fsauc_dist.errors import require
from fsauc_dist.model.model import Model, as_model
from fsauc_dist.model.record import Effect
from fsauc_dist.model.summary import model_facts
from fsauc_dist.model.tables import cross_cells
from fsauc_dist.scoring.evaluate import evaluate
from fsauc_dist.scoring.results import Evaluation

_SEGMENTS = 30


def write_report(
    model: Model | storage.Location,
    data: Any,
    out: storage.Location,
    *,
    storage_options: storage.StorageOptions = None,
    **options: Any,
) -> None:
    """Evaluate the model on the data and write the page. `options` are those of `evaluate`."""
    require("report", "The report", "matplotlib", "jinja2")
    import jinja2

    from fsauc_dist.report import plots

    model = as_model(model, storage_options)
    result = evaluate(model, data, storage_options=storage_options, **options)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fsauc_dist.report", "."), autoescape=True
    )
    page = environment.get_template("page.html").render(
        model=model,
        result=result,
        curves=plots.curves(result),
        convergence=plots.convergence(model.history),
        tables=_tables(model),
        segments=_segments(result),
        facts=model_facts(model.encoding, model.labels, model.training),
    )
    storage.write_bytes(out, page.encode(), storage_options)


def _segments(result: Evaluation) -> list[tuple[Any, ...]]:
    from fsauc_dist.report.svg import shown

    if result.segments is None:
        return []
    largest = result.segments.nlargest(_SEGMENTS, "rows")[["rows", "positives", "auc"]]
    return [(shown(value, 15), *numbers) for value, *numbers in largest.itertuples()]


def _tables(model: Model) -> list[dict[str, Any]]:
    """A card for each table, largest effect first."""
    from fsauc_dist.report.columns import column_picture
    from fsauc_dist.report.crosses import cross_picture

    purified, effects = model.purified, {e.column: e for e in model.training.effects}
    cards: list[dict[str, Any]] = []
    for name, part in purified.parts.items():
        table = part.spans[0][0]
        effect = effects.get(name) or effects.get(table.name) or Effect(name, 0.0, None)
        if len(table.axes) > 1:
            drawings, note = cross_picture(cross_cells(purified, part))
        else:
            drawings, note = column_picture(purified, part, effect.range)
        card = {"name": name, "spread": effect.spread, "drawings": drawings, "note": note}
        cards.append(card | {"axes": len(table.axes)})
    cards.sort(key=lambda card: -card["spread"])
    return [card | {"rank": rank} for rank, card in enumerate(cards, 1)]
