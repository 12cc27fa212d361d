"""One self-contained HTML page about a model and how it does on some data."""

from typing import Any

from fsauc_dist import storage
from fsauc_dist.errors import require
from fsauc_dist.model.model import as_served
from fsauc_dist.model.scorecard import Scorecard
from fsauc_dist.model.served import Served
from fsauc_dist.model.summary import model_facts
from fsauc_dist.report import data_sets
from fsauc_dist.scoring.results import shown_segments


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
    from fsauc_dist.report.tables import panels

    served = as_served(model, storage_options)
    sets = data_sets.measure(served, data, options | {"storage_options": storage_options})
    model, card = served.model, served if isinstance(served, Scorecard) else None
    if card is None and model.training.options.get("terms") == "steps":
        card = model.scorecard()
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
