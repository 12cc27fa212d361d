"""Signs that a column will mislead the model."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.outliers import swamped
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.roc import roc_in_memory
from fsauc_dist.core.sample import Sample
from fsauc_dist.data.profile import CategoryProfile, Profile
from fsauc_dist.data.reader import Reader
from fsauc_dist.data.selection import Selection
from fsauc_dist.errors import FsaucError, listing
from fsauc_dist.terms.axis import Form
from fsauc_dist.terms.encoding import Encoding
from fsauc_dist.training.statistics import Measures, StatisticsBuilder

_LEAK_AUC = 0.99
_ID_NAME = re.compile(r"(^|[^A-Za-z])(?i:id|key|index)$|[a-z]I[dD]$")
_CODE_NAME = re.compile(r"(^|[^A-Za-z])(?i:id|code|zip|zipcode|postcode)$|[a-z](I[dD]|Code)$")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"\s*(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}"
    rf"|\d\d?[ -]{_MONTH}[ ,-]+(\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})([T ,].*)?",
    re.IGNORECASE,
)
_DECIMAL = re.compile(r"\s*[+-]?\d*[.,]\d+\s*")


def check_range(problem: Problem, encoding: Encoding) -> None:
    for term in problem.terms[~np.isfinite(problem.variances).all(axis=0)]:
        name = encoding.owner(term)
        raise FsaucError(f"Column {name!r} has values too large to square. Rescale or exclude it.")
    for term in np.flatnonzero(problem.unit[: problem.numbers] < 1e-150).tolist():
        name = encoding.owner(term)
        raise FsaucError(f"Column {name!r} has values too small to square. Rescale or exclude it.")


def outliers(encoding: Encoding, problem: Problem, samples: list[Sample]) -> list[str]:
    return [
        f"Column {name!r} has a few values so far from the rest that they may weaken its line. "
        "Clip them, or use terms='curves'."
        for name in dict.fromkeys(map(encoding.owner, swamped(problem, samples)[0].tolist()))
    ]


def of_sample(
    encoding: Encoding, profile: Profile, selection: Selection, reader: Reader, counts: Array
) -> list[str]:
    """`suspicious_columns`, where only raw rows are at hand."""
    measures = Measures(encoding, sample_share=0.02, reference_rate=0.0)
    builder = StatisticsBuilder(reader, measures, {})
    for sample in profile.samples:
        for chunk in replace(sample, limit=5000).finish().chunks:
            builder.add(chunk)
    statistics = builder.finish()
    problem = statistics.problem(measures)
    check_range(problem, encoding)
    samples = statistics.class_samples(False)
    return suspicious_columns(encoding, problem, samples, profile, selection, int(counts.sum()))


def _odd_levels(name: str, category: CategoryProfile, selection: Selection) -> Iterator[str]:
    examples = [level for level in category.examples if level is not None]
    if selection.categories[name] == "text" and name not in selection.named | selection.announced:
        for pattern, least, what, kind in (
            (_DECIMAL, 20, "numbers", "a number"),
            (_DATE, 0, "dates", "a timestamp"),
        ):
            found = [level for level in examples if pattern.fullmatch(level)]
            if len(found) > max(len(examples) / 2, least):
                yield (
                    f"Column {name!r} is text, so it is used as categories, but it holds {what} "
                    f"such as {listing(found[:3])}. Cast it to {kind} if it is one, or else name "
                    "it in categorical."
                )
    spellings: dict[str, str] = {}
    for level in sorted(filter(None, category.levels or examples)):
        other = spellings.setdefault(
            unicodedata.normalize("NFKC", " ".join(level.split()).casefold()), level
        )
        if other != level:
            yield (
                f"Column {name!r} has levels that differ only in case or spaces, such as "
                f"{listing([other, level])}. Each has an effect of its own: "
                "clean them if they are one."
            )
            return


def suspicious_columns(
    encoding: Encoding,
    problem: Problem,
    samples: list[Sample],
    profile: Profile | None,
    selection: Selection,
    rows: int,
) -> list[str]:
    ids, misread = [], list[str]()
    leaks: dict[str, float] = {}
    for name, category in profile.categories.items() if profile else ():
        if category.distinct and name in encoding.columns:
            ids.append(name)
        misread += _odd_levels(name, category, selection) if name in encoding.columns else []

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
            if whole[k] and _counts_rows(name, dense[k], rows):
                ids.append(name)
            elif (
                whole[k]
                and _CODE_NAME.search(name)
                and len(np.unique(dense[k])) > 2
                and name not in selection.named
            ):
                misread.append(
                    f"Column {name!r} is named like an id or a code, but is used as a quantity. "
                    f"If it is not one, pass categorical=[{name!r}]."
                )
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
