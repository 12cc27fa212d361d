"""What a validator asks of a card: each line's standard error, and each column's record."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy.special import expit

from fsauc_dist.core.jit import Array
from fsauc_dist.data.row_sample import in_pieces
from fsauc_dist.model.model import Model
from fsauc_dist.tables.reading import Reading

_MOST_TERMS = 4000  # Their Hessian is inverted whole.


def with_record(
    model: Model, reading: Reading, ridge: float, selection: list[dict[str, Any]]
) -> Model:
    """With its errors, and the `iv` and `vif` of each column that entered, by this `selection`.

    With X the rows' steps, H = Xᵀ diag(weight · p(1 − p)) X + ridge. A line's effect is its weight
    less its table's mean, cᵀw, so its variance is cᵀH⁻¹c. Weights that are no counts make that a
    sandwich, with the gradients' squares between two H⁻¹. The VIFs are the diagonal of the inverse
    of the correlations of the columns' weights of evidence.
    """
    parts = {
        name: part
        for name, part in model.purified.parts.items()
        if part.step_axes and not part.spans[1:]
    }
    spans = [part.spans[0][1] for part in parts.values()]
    errors, found = {}, {}
    if 0 < sum(span.stop - span.start for span in spans) <= _MOST_TERMS:
        terms, sandwich = np.r_[tuple(spans)], bool(reading.reader.weight) and not reading.counted
        hessian, products, *noise = _moments(model, reading, terms, sandwich)
        covariance = np.linalg.inv(hessian + np.diag(np.r_[0, np.full(len(terms), ridge)]))
        if sandwich:
            covariance = covariance @ noise[0] @ covariance
        ends = np.cumsum([1, *(span.stop - span.start for span in spans)])
        means, woes = products[0] / products[0, 0], {}
        for (name, part), first, stop in zip(parts.items(), ends, ends[1:], strict=False):
            shares, own = means[first:stop], covariance[first:stop, first:stop]
            variance = np.diag(own) - 2 * own @ shares + shares @ own @ shares
            errors[name] = (np.sqrt(variance.clip(0)) * (shares > 0)).tolist()
            if len(part.axes) == 1:
                woes[name], table = np.zeros(len(means)), model.tables[name]
                woes[name][first:stop], found[name] = table["woe"], {"iv": table.attrs["iv"]}
        if woes:
            by_term = np.array([*woes.values()])
            spread = by_term @ (products / products[0, 0] - np.outer(means, means)) @ by_term.T
            vifs = np.diag(spread) * np.diag(np.linalg.inv(spread + 1e-12 * np.eye(len(spread))))
            for name, vif in zip(woes, vifs.tolist(), strict=True):
                found[name]["vif"] = max(vif, 1.0)
    rows = [row | found.get(row["column"], {}) for row in selection]
    listed, left_out = {row["column"] for row in rows}, model.training.left_out
    rows += [
        {"column": n, "reason": why}
        for n, why in left_out.items()
        if n not in listed and n not in reading.run.dataset.selection.times
    ]
    return replace(model, training=replace(model.training, errors=errors, selection=rows))


def _moments(model: Model, reading: Reading, terms: Array, sandwich: bool) -> Array:
    """Σ xxᵀ times u·p(1 − p), u and, for a `sandwich`, u²(y − p)².

    u is a row's weight, and x is 1 and these terms.
    """
    sums = np.zeros((2 + sandwich, *[len(terms) + 1] * 2))
    sparse = terms - model.encoding.dense_terms
    for chunk in in_pieces(reading.sample, model.encoding.batch_rows):
        rows = model.encoding.encode(chunk.batch)
        x = sp.hstack([np.ones((len(chunk), 1)), rows.sparse[:, sparse]], "csr")
        p = expit(model.scorer.scores(rows))
        weight = chunk.weight / reading.sampling.shown[chunk.positive * 1]
        factors = p * (1 - p), 1, chunk.weight * reading.weight_scale * (chunk.positive - p) ** 2
        sums += [(x.T @ x.multiply((weight * u)[:, None])).toarray() for u in factors[: len(sums)]]
    return sums * model.purified.total / sums[1, 0, 0]
