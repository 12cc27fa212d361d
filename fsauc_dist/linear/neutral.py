"""Making an unseen level, or a column's first missing value, score as the average row does."""

from dataclasses import replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.model.model import Model
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.number import Number
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.vector import Vector


def neutral(model: Model, means: Array) -> Model:
    """`means` are each term's over the rows. No row that has all of its terms changes score."""
    encoding, w, intercept, tables = model.encoding, model.w.copy(), model.intercept, []
    spans = list(encoding.spans())
    for table, span in spans:
        axis = table.axes[0]
        # Hashed columns share their cells, so they can only be centred together.
        together = [other.axes[0] for other, own in spans if axis.known is not None and own == span]
        if together and not table.shared and all(a.form is Form.POINT for a in together):
            mean = means[span] @ w[span] / means[span].sum()
            w[span] -= mean * (means[span] > 0)
            intercept += mean * len(together)
        elif axis.column in encoding.without_missing:
            table = Table((_filled(axis, means[span], w[span]),), table.shared)
        tables.append(table)
    return replace(
        model, encoding=replace(encoding, tables=tables), w=w, intercept=float(intercept)
    )


def _filled(axis: Axis, means: Array, w: Array) -> Axis:
    if isinstance(axis, Number):
        return replace(axis, fill=float(means[0]))
    if isinstance(axis, Vector):
        return replace(axis, fills=means.tolist())
    if isinstance(axis, Knots):  # Where the curve has its mean height, nearest to the mean value
        x, height = np.array(axis.knots), w - means @ w
        k = np.flatnonzero(height[:-1] * height[1:] < 0)
        crossings = x[k] + (x[k + 1] - x[k]) * height[k] / (height[k] - height[k + 1])
        fill = min(
            crossings, key=lambda at: abs(at - means @ x), default=x[np.abs(height).argmin()]
        )
        return replace(axis, fill=float(fill))
    return axis
