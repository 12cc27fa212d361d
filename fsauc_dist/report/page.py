"""One self-contained HTML page about a model and how it does on some data."""

from typing import Any

import numpy as np

from fsauc_dist import storage
from fsauc_dist.errors import require
from fsauc_dist.model.model import Model, as_model
from fsauc_dist.model.record import Effect
from fsauc_dist.model.summary import model_facts
from fsauc_dist.scoring.evaluate import evaluate

_COLUMNS = 12
_BARS = 10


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
        columns=[_column(model, effect) for effect in model.training.effects[:_COLUMNS]],
        facts=model_facts(model.encoding, model.labels, model.training),
    )
    storage.write_bytes(out, page.encode(), storage_options)


def _column(model: Model, effect: Effect) -> dict[str, Any]:
    """A curve for a number, and bars for levels and elements. Hashed levels have no names."""
    from fsauc_dist.report import plots

    name = effect.column
    shown: dict[str, Any] = {"name": name, "spread": effect.spread}
    table, span = max(
        (p for p in model.encoding.spans() if p[0].name == name), key=lambda p: p[0].size
    )
    w, axis = model.w[span], table.axes[0]
    if effect.range and (centre := axis.centre()):
        shown["picture"] = plots.effect(
            effect.range, [w[0] * (x - centre[0]) for x in effect.range]
        )
    elif axis.smooth:
        shown["picture"] = plots.effect(axis.labels(), w)
    elif axis.known != ():
        largest = sorted(np.argsort(-np.abs(w))[:_BARS], key=lambda term: -w[term])
        shown["bars"] = [(axis.labels()[t], w[t], w[t] / (np.abs(w).max() or 1)) for t in largest]
        shown["others"] = len(w) - len(largest)
    return shown
