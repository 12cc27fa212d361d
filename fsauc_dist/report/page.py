"""One self-contained HTML page about a model and how it does on some data."""

from typing import Any

import numpy as np

from fsauc_dist import storage
from fsauc_dist.data.features import Levels, Numbers, SparseVector, Splines, Vector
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
    for feature, span in model.encoding.spans():
        if name not in feature.columns:
            continue
        w, k = model.w[span], feature.columns.index(name)
        if isinstance(feature, Numbers) and effect.range and feature.fills:
            heights = [w[k] * (x - feature.fills[k]) for x in effect.range]
            shown["picture"] = plots.effect(effect.range, heights)
        elif isinstance(feature, Splines):
            first = sum(map(len, feature.knots[:k]))
            shown["picture"] = plots.effect(feature.knots[k], w[first:][: len(feature.knots[k])])
        elif isinstance(feature, Levels | Vector | SparseVector):
            largest = sorted(np.argsort(-np.abs(w))[:_BARS], key=lambda term: -w[term])
            scale = np.abs(w).max() or 1.0
            levels = feature.levels if isinstance(feature, Levels) else None
            shown["bars"] = [
                (levels[t] if levels else f"[{t}]", w[t], w[t] / scale) for t in largest
            ]
            shown["others"] = len(w) - len(largest)
    return shown
