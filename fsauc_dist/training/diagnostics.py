"""Signs that a column will mislead the model."""

import re

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.roc import roc_in_memory
from fsauc_dist.core.sample import Sample
from fsauc_dist.data.profile import Profile
from fsauc_dist.data.selection import Selection
from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.terms.axis import Form
from fsauc_dist.terms.encoding import Encoding

_LEAK_AUC = 0.99
_ID_NAME = re.compile(r"(^|[^A-Za-z])(?i:id|key|index)$|[a-z]I[dD]$")
_DECIMAL = re.compile(r"\s*[+-]?\d*[.,]\d+\s*")


def check_range(problem: Problem, encoding: Encoding) -> None:
    overflowed = np.flatnonzero(~np.isfinite(problem.variances).all(axis=0))
    if len(overflowed):
        term = problem.terms[overflowed[0]]
        name = next(table.name for table, span in encoding.spans() if term < span.stop)
        raise FsaucError(f"Column {name!r} has values too large to square. Rescale or exclude it.")


def suspicious_columns(
    encoding: Encoding,
    problem: Problem,
    samples: list[Sample],
    profile: Profile | None,
    selection: Selection,
) -> list[str]:
    ids, misread = [], []
    leaks: dict[str, float] = {}
    for name, category in profile.categories.items() if profile else ():
        if category.distinct and name in encoding.columns:
            ids.append(name)
        examples = [level for level in category.examples if level is not None]
        decimals = [level for level in examples if _DECIMAL.fullmatch(level)]
        is_text = selection.categories[name] == "text" and name not in selection.named
        if is_text and len(decimals) > max(len(examples) / 2, 20):
            misread.append(
                f"Column {name!r} is text, so it is used as categories, but it holds numbers "
                f"such as {listing(decimals[:3])}. Cast it to a number if it is one."
            )

    few = [sample.thinned(1000) for sample in samples]
    positive = np.repeat([False, True], [len(sample) for sample in few])
    weight = np.concatenate([sample.weight for sample in few])
    dense = np.concatenate([sample.rows.dense for sample in few], axis=1)
    whole = (dense == np.round(dense)).all(axis=1)
    # An AUC near 1 needs nearly all of one class on one side of the other's median.
    side = np.sign(dense[:, positive] - np.median(dense[:, ~positive], axis=1)[:, None])
    for table, span in encoding.spans():
        name, k = table.name, span.start
        if table.form is Form.DENSE and table.size == 1:
            if abs(side[k].mean()) > 0.9:
                auc = _auc(dense[k], positive, weight)
                leaks[name] = max(leaks.get(name, 0), auc, 1 - auc)
            if whole[k] and _counts_rows(name, dense[k], problem.rows):
                ids.append(name)
        elif table.form is Form.POINT and table.listed and table.size < problem.rows / 20:
            own = slice(*np.searchsorted(problem.terms, [span.start, span.stop]))
            leaks[name] = _level_auc(problem.means[:, own])

    return [
        *(f"Column {name!r} looks like an id: no value repeats. Exclude it." for name in ids),
        *(
            f"Column {name!r} alone gives an AUC of {auc:.3f}. If it is known only after the "
            "outcome, it leaks the label: exclude it."
            for name, auc in leaks.items()
            if auc >= _LEAK_AUC and min(problem.negative.rows, problem.positive.rows) >= 20
        ),
        *misread,
    ]


def _auc(scores: Array, positive: Array, weight: Array) -> float:
    return roc_in_memory(scores, positive, weight).auc


def _counts_rows(name: str, values: Array, rows: int) -> bool:
    """Whole numbers that never repeat, and are either named as ids or packed as a counter is."""
    if len(values) < 200 or len(np.unique(values)) < len(values):
        return False
    return bool(_ID_NAME.search(name)) or np.ptp(values) <= 2 * rows < len(values) ** 2 / 10


def _level_auc(shares: Array) -> float:
    """The AUC of ranking levels by their positive rate, from each class's share of each level."""
    rate = shares[1] / np.maximum(shares.sum(axis=0), 1e-300)
    return _auc(np.tile(rate, 2), np.repeat([False, True], len(rate)), shares.ravel())
