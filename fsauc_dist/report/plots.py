"""The report's charts, as data URLs. The page has their legends, since those hold users' text."""

import base64
import io
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from fsauc_dist.scoring.drift import PSI_LIMIT
from fsauc_dist.scoring.results import Evaluation

COLOURS = "#1f5fa8 #c2572b #2e8b57 #8a4fa8 #b8860b #1b9aaa #c23b7a #566170 #7a9a01 #7b4a2d".split()  # noqa: SIM905
_FAINT = "#9aa4b1"
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _FAINT,
    "font.size": 10,
    "lines.markersize": 3.5,
    "svg.hashsalt": "fsauc",
}
_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:g}%")
_FLAGGED = "Share of the rows flagged"
_LEAST_ROWS = 10  # at the top of the lift chart

Draw = Callable[[Any, Any, str], object]  # on the axes, one item in its colour


def _picture(
    draw: Draw, items: Iterable[Any], x: str, y: str, size: tuple[float, float] = (3.1, 2.8)
) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(size, layout="constrained")
        axes = figure.subplots()
        for item, colour in zip(items, cycle(COLOURS)):
            draw(axes, item, colour)
        axes.set(xlabel=x, ylabel=y)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def curves(results: Sequence[Evaluation]) -> dict[str, str]:
    def roc(axes: Any, result: Evaluation, colour: str) -> None:
        axes.plot([0, 1], [0, 1], ":", color=_FAINT)
        axes.plot([0, *result.roc_curve["fpr"]], [0, *result.roc_curve["tpr"]], color=colour)

    def precision(axes: Any, result: Evaluation, colour: str) -> None:
        axes.axhline(result.positive_rate, linestyle=":", color=_FAINT)
        axes.plot(result.pr_curve["recall"], result.pr_curve["precision"], color=colour)
        axes.set_ylim(0, 1.02)

    def calibration(axes: Any, result: Evaluation, colour: str) -> None:
        axes.axline((0, 0), slope=1, linestyle=":", color=_FAINT)
        axes.plot(result.calibration["predicted"], result.calibration["observed"], "o-", c=colour)

    def by_share(measure: str, axes: Any, result: Evaluation, colour: str) -> None:
        cuts = result.cutoffs(np.geomspace(np.clip(_LEAST_ROWS / result.rows, 1e-4, 0.01), 1, 60))
        axes.plot(cuts["flagged"], cuts["flagged"] ** (measure == "recall"), ":", color=_FAINT)
        axes.semilogx(cuts["flagged"], cuts[measure], color=colour)
        axes.xaxis.set_major_formatter(_PERCENT)

    return {
        "ROC": _picture(roc, results, "False-positive rate", "True-positive rate"),
        "Precision and recall": _picture(precision, results, "Recall", "Precision"),
        "Calibration": _picture(calibration, results, "Predicted probability", "Observed rate"),
        "Lift": _picture(partial(by_share, "lift"), results, _FLAGGED, "Precision over chance"),
        "Recall": _picture(partial(by_share, "recall"), results, _FLAGGED, "Positives caught"),
    }


def over_time(lines: Sequence[pd.DataFrame], drifts: Sequence[pd.Series]) -> dict[str, str]:
    """Each is indexed by the starts of its periods."""

    def plot(axes: Any, values: pd.Series, style: str, colour: str) -> None:
        axes.plot(values.index, values, "o" * (len(values) < 40) + style, color=colour)
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))

    def auc(axes: Any, line: pd.DataFrame, colour: str) -> None:
        axes.fill_between(line.index, line["auc_low"], line["auc_high"], fc=colour, alpha=0.15)
        plot(axes, line["auc"], "-", colour)

    def rates(axes: Any, line: pd.DataFrame, colour: str) -> None:
        plot(axes, line["observed"], "-", colour)
        axes.plot(line.index, line["predicted"], "--" if len(line) > 1 else "_", color=colour)
        axes.yaxis.set_major_formatter(_PERCENT)

    def psi(axes: Any, values: pd.Series, colour: str) -> None:
        axes.axhline(PSI_LIMIT, linestyle=":", color=_FAINT)
        # Unless there is a line for each data set, these are not the legend's lines.
        plot(axes, values, "-", colour if len(drifts) == len(lines) else _FAINT)

    charts: list[tuple[str, Draw, Sequence[Any], str]] = [
        ("AUC, with its 95% interval", auc, lines, "AUC"),
        ("Observed, and predicted (dashed)", rates, lines, "Positive rate"),
        ("Drift of the score", psi, drifts, "PSI"),
    ]
    return {
        title: _picture(draw, items, "", y, (4.0, 2.6)) for title, draw, items, y in charts if items
    }


def convergence(history: pd.DataFrame) -> dict[str, str]:
    """Whichever measures the training has. Wide data has no gap."""

    def draw(axes: Any, values: pd.Series, colour: str) -> None:
        axes.plot(values.index, values, "o-", color=colour)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.set_yscale("linear" if values.name == "validation_auc" else "log")

    titles = {"gap": "Optimality gap", "validation_auc": "Validation AUC", "step_size": "Step size"}
    return {
        title: _picture(draw, [history[column]], history.index.name.title(), title, (3.7, 2.3))
        for column, title in titles.items()
        if len(history) > 1 and column in history and (history[column] > 0).any()
    }
