"""One self-contained HTML page about a model and how it does on some data."""

from typing import Any

from fsauc_dist import storage
from fsauc_dist.errors import require
from fsauc_dist.model.model import Model, as_model
from fsauc_dist.model.summary import model_facts
from fsauc_dist.report import data_sets
from fsauc_dist.scoring.results import shown_segments


def write_report(
    model: Model | storage.Location,
    data: Any,
    out: storage.Location,
    *,
    storage_options: storage.StorageOptions = None,
    **options: Any,
) -> None:
    """Evaluate the model on the data and write the page. `options` are those of `evaluate`.

    `data` may be a dict of data sets by name, which are set side by side.
    """
    require("report", "The report", "matplotlib", "jinja2")
    import jinja2

    from fsauc_dist.report import plots
    from fsauc_dist.report.tables import panels

    model = as_model(model, storage_options)
    card = model.scorecard() if model.training.options.get("terms") == "steps" else None
    sets = data_sets.measure(model, data, options | {"storage_options": storage_options})
    lines = data_sets.over_time(sets)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fsauc_dist.report", "."), autoescape=True
    )
    environment.filters["as"] = _formatted
    environment.globals |= {"shown_segments": shown_segments, "colours": plots.COLOURS}
    page = environment.get_template("page.html").render(
        model=model,
        card=card,
        sets=sets,
        curves=plots.curves([own.result for own in sets]),
        lines=list(lines),
        over_time=plots.over_time(list(lines.values()), data_sets.score_drift(sets)),
        drift=data_sets.drift_grid(sets),
        tables=panels(model, card),
        convergence=plots.convergence(model.history),
        facts=model_facts(model.encoding, model.labels, model.training),
    )
    storage.write_bytes(out, page.encode(), storage_options)


def _formatted(number: float, style: str) -> str:
    """
    >>> _formatted(0.25, ".0%"), _formatted(float("nan"), ".0%")
    ('25%', '–')
    """
    return format(number, style) if number == number else "–"
