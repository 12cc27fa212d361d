"""Terms for the levels and gaps that the pilot lacked, fitted to their own rows at the end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse as sp
from scipy.optimize import minimize
from scipy.special import expit

from fsauc_dist.core.jit import Array
from fsauc_dist.data.privacy import storable_levels
from fsauc_dist.data.profile import profile_of
from fsauc_dist.data.reader import Chunk
from fsauc_dist.data.row_sample import RowSample, column
from fsauc_dist.model.model import Model
from fsauc_dist.model.record import Support
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.terms.reshape import term_places, with_levels
from fsauc_dist.training.dataset import Dataset


def support_of(encoding: Encoding, rows: Array, curvature: Array) -> Support:
    rungs = [[([None] * len(table.smooth), 1.0)] for table in encoding.tables]
    return Support(rows.astype("f4"), curvature.astype("f4"), rungs)


def with_late_terms(encoding: Encoding, chunks: Sequence[Chunk], dataset: Dataset) -> Encoding:
    selection = dataset.selection.among(encoding.columns)
    profile = profile_of(chunks, dataset.reader, selection, max_levels=10**6)
    counted = profile.categories.items()
    levels = {
        name: storable_levels(name, counts, chunks, dataset.reader) for name, counts in counted
    }
    return with_levels(encoding, levels, profile.gaps)


def fit_late_terms(model: Model, rows: RowSample, mean_weight: float, dataset: Dataset) -> Model:
    """By the logistic loss with a ridge of 1, while the other terms stay fixed."""
    wider = with_late_terms(model.encoding, rows.chunks, dataset) if rows else model.encoding
    if wider == model.encoding:
        return model
    old, support = term_places(model.encoding, wider), model.support
    assert support is not None
    w, mass, curvature = by_term = np.zeros((3, wider.terms))
    by_term[:, old] = model.w, support.rows, support.curvature
    new, d = np.setdiff1d(np.arange(wider.terms), old), wider.dense_terms
    parts = [wider.encode(chunk.batch) for chunk in rows.chunks]
    dense = np.hstack([part.dense[new[new < d]] for part in parts])
    sparse = sp.vstack([part.sparse[:, new[new >= d] - d] for part in parts])
    x = sp.hstack([sp.csr_array(dense.T), sparse], format="csr")
    fixed = np.concatenate([part.scores(w) for part in parts]) + model.intercept
    positive = column(rows.chunks, "positive")
    weight = column(rows.chunks, "weight") / mean_weight / rows.rate

    def loss(v: Array) -> tuple[float, Array]:
        s = fixed + x @ v
        value = weight @ (np.logaddexp(0, s) - positive * s) + v @ v / 2
        return value, (weight * (expit(s) - positive)) @ x + v

    w[new] = minimize(loss, w[new], jac=True, method="L-BFGS-B").x
    p = expit(fixed + x @ w[new])
    mass[new], curvature[new] = weight @ x, (weight * p * (1 - p)) @ x.power(2)
    return replace(model, encoding=wider, w=w, support=support_of(wider, mass, curvature))
