"""The report's pictures, as data URLs."""

import base64
import io
from collections.abc import Callable
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from fsauc_dist.scoring.results import Evaluation

_INK, _FAINT = "#1f5fa8", "#9aa4b1"
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _FAINT,
    "font.size": 10,
    "svg.hashsalt": "fsauc",
}


def _picture(draw: Callable[[Any], object], x: str, y: str, height: float = 2.9) -> str:
    """No user text is drawn here: names and levels stay in the page, which escapes them."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure((3.7, height), layout="constrained")
        axes = figure.subplots()
        draw(axes)
        axes.set(xlabel=x, ylabel=y)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def curves(result: Evaluation) -> dict[str, str]:
    def roc(axes: Any) -> None:
        axes.plot([0, 1], [0, 1], ":", color=_FAINT)
        axes.plot([0, *result.roc_curve["fpr"]], [0, *result.roc_curve["tpr"]], color=_INK)

    def precision(axes: Any) -> None:
        axes.axhline(result.positive_rate, linestyle=":", color=_FAINT)
        axes.plot(result.pr_curve["recall"], result.pr_curve["precision"], color=_INK)
        axes.set_ylim(0, 1.02)

    def calibration(axes: Any) -> None:
        table = result.calibration
        top = max(table["predicted"].max(), table["observed"].max())
        axes.plot([0, top], [0, top], ":", color=_FAINT)
        axes.plot(table["predicted"], table["observed"], "o-", markersize=4, color=_INK)

    return {
        "ROC": _picture(roc, "False-positive rate", "True-positive rate"),
        "Precision and recall": _picture(precision, "Recall", "Precision"),
        "Calibration": _picture(calibration, "Predicted probability", "Observed rate"),
    }


def convergence(history: pd.DataFrame) -> dict[str, str]:
    """Whichever measures the training has. Wide data has no gap."""
    pictures = {}
    titles = {"gap": "Optimality gap", "validation_auc": "Validation AUC", "step_size": "Step size"}
    for column, title in titles.items():
        if len(history) > 1 and (history[column] > 0).any():

            def draw(axes: Any, column: str = column) -> None:
                axes.plot(history.index, history[column], "o-", markersize=4, color=_INK)
                axes.set_xticks(history.index)
                axes.set_yscale("linear" if column == "validation_auc" else "log")

            pictures[title] = _picture(draw, "Stage", title, height=2.3)
    return pictures
