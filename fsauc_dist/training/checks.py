"""Signs that a column will mislead the model, from a sample of each class's rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsauc_dist.core.jit import Array
from fsauc_dist.core.roc import roc_in_memory
from fsauc_dist.data.columns import Batch, bytes_as_text, is_missing
from fsauc_dist.data.levels import MOST_COPIES
from fsauc_dist.data.matching import hash_text
from fsauc_dist.data.privacy import is_shared
from fsauc_dist.data.reader import Chunk, times_of
from fsauc_dist.data.row_sample import column
from fsauc_dist.data.selection import Selection
from fsauc_dist.errors import listing
from fsauc_dist.options import Options

SAMPLE_ROWS = 10_000  # of each class are plenty
_MUCH = 0.3  # of the rarer class. A good column has some extreme values or levels by right.
_LEAK_AUC = 0.99
_LEAKS = "If it is known only after the outcome, it leaks the label: exclude it."
_ID_NAME = re.compile(r"(^|[^A-Za-z])(?i:id|key|index)$|[a-z]I[dD]$")
_CODE_NAME = re.compile(r"(^|[^A-Za-z])(?i:id|code|zip|zipcode|postcode)$|[a-z](I[dD]|Code)$")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"\s*(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}"
    rf"|\d\d?[ -]{_MONTH}[ ,-]+(\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})([T ,].*)?",
    re.IGNORECASE,
)
_DECIMAL = re.compile(r"\s*[+-]?\d*[.,]\d+\s*")


@dataclass
class Findings:
    warnings: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)  # The columns that look like ids


def inspect_columns(
    chunks: Sequence[Chunk], counts: Array, selection: Selection, options: Options
) -> Findings:
    """`counts` are the rows of each class in all the data."""
    found, batches = Findings(), [chunk.batch for chunk in chunks]
    positive, owners = column(chunks, "positive"), column(chunks, "split_key")
    weight = (counts / np.maximum(np.bincount(positive, minlength=2), 1))[positive * 1]
    few = np.concatenate([_spread(np.flatnonzero(positive == k), 1000) for k in (0, 1)])

    rare = positive if counts[1] < counts[0] else ~positive
    if options.time is not None and options.time in batches[0].table.schema.names:
        times = np.concatenate([times_of(batch, options.time) for batch in batches])
        found.warnings += [*_late_labels(times, rare, weight, options)][:1]

    def check(name: str, is_id: bool, ranking: Array | None, missing: Array, levels: Array) -> None:
        if is_id:
            found.ids.append(name)
            found.warnings.append(
                f"Column {name!r} looks like an id: no value repeats. Exclude it."
            )
        if counts.min() >= 20:
            x = ranking if name in selection.numbers else None
            found.warnings += [*_leaks(name, ranking, few, missing, levels, rare, weight, x)][:1]

    for name in selection.columns:
        if name in selection.left_out or name in selection.vectors:
            continue
        if name in selection.numbers:
            x = np.concatenate([batch.numbers([name])[0] for batch in batches])
            whole = np.array_equal(x[few], np.round(x[few]))
            is_id = whole and _counts_rows(name, x[few], int(counts.sum()))
            check(name, is_id, x, np.isnan(x), x if whole else x != np.median(x[few][~rare[few]]))
            if sign := options.signs.get(name):
                found.warnings += _contradicted(name, sign, x[few], positive[few], options)
            found.warnings += (
                [] if is_id else _odd_numbers(name, x, owners, whole, selection, options)
            )
        elif name in selection.times:
            x = np.concatenate([batch.seconds(name) for batch in batches])
            check(name, False, x, np.isnan(x), np.isnan(x))
        elif selection.categories[name] == "tokens":
            check(name, False, None, *_telling_token(name, batches, rare, weight))
        else:
            hashes = [batch.map_text(name, batch.table[name], hash_text) for batch in batches]
            levels = pd.factorize(np.concatenate(hashes))[0]
            missing = np.concatenate([is_missing(batch.table[name]) for batch in batches])
            rows, present = np.bincount(levels), int(np.count_nonzero(~missing))
            rates = (np.bincount(levels, positive) / rows)[levels]
            is_id = present >= 200 and len(rows) - bool(missing.any()) >= 0.999 * present
            check(name, is_id, rates if len(rows) < len(levels) / 20 else None, missing, levels)
            found.warnings += _odd_levels(name, batches, owners, selection)
    return found


def _spread(places: Array, most: int) -> Array:
    return places[:: len(places) // most + 1]


def _late_labels(times: Array, rare: Array, weight: Array, options: Options) -> Iterator[str]:
    """Each last stretch of the rows that has under a quarter of its share of the rarer class."""
    shares = [0.75, 0.9, 0.95, 0.98]
    for start in np.quantile(times, shares, weights=weight, method="inverted_cdf"):
        share, met = np.average(late := times >= start, weights=weight), np.sum(late & rare)
        if max(4 * met, 20) < share * rare.sum():
            yield (
                f"The latest {share:.0%} of the rows by {options.time!r} hold only "
                f"{met / rare.sum():.1%} of the rarer class. If labels take time to arrive, pass "
                "label_delay with that time, or those rows will teach too low a rate."
            )


def _leaks(
    name: str,
    ranking: Array | None,
    few: Array,
    missing: Array,
    values: Array,
    rare: Array,
    weight: Array,
    numbers: Array | None,
) -> Iterator[str]:
    """A column leaks if it ranks nearly perfectly, or if some of its `values` give a class away."""
    if ranking is not None:
        x, y = np.nan_to_num(ranking[few].astype(float), nan=-np.inf), rare[few]
        # An AUC near 1 needs nearly all of one class on one side of the other's median.
        if y.any() and not y.all() and abs(np.sign(_ranks(x, np.median(x[~y]))[y]).mean()) > 0.9:
            auc = roc_in_memory(x, y, np.ones(len(x))).auc
            if (auc := max(auc, 1 - auc)) >= _LEAK_AUC:
                yield f"Column {name!r} alone gives an AUC of {auc:.3f}. {_LEAKS}"
    usual = weight @ rare / weight.sum()
    bar, least = min(0.75 + usual, 0.98), max(20, 0.05 * rare.sum())
    levels = pd.factorize(values, use_na_sentinel=False)[0]
    sizes, caught = np.bincount(levels, weight), np.bincount(levels, rare)
    weights = np.bincount(levels, weight * rare)
    purest = np.argmax(caught * (weights >= bar * sizes))
    # The sample may have missed a small level's common rows, so each is given one more.
    pure = (caught >= 5) & (weights >= bar * (sizes + weight[~rare].sum() / max((~rare).sum(), 1)))
    beyond = np.zeros(len(rare), bool)
    if numbers is not None and len(common := numbers[~rare & ~missing]):
        beyond = (numbers < common.min()) | (numbers > common.max())
    for rows, state in (
        (~missing, "has a value"),
        (missing, "is missing"),
        (levels != sizes.argmax(), "lacks its usual value"),
        (levels == purest, "has one of its values"),
        (pure[levels] & (pure @ caught > _MUCH * rare.sum()), "has some of its values"),
        (beyond & (beyond.sum() > _MUCH * rare.sum()), "is very high or low"),
    ):
        if (
            np.count_nonzero(rows & rare) >= least
            and (share := weight @ (rows & rare) / (weight @ rows)) >= bar
        ):
            yield (
                f"Where column {name!r} {state}, {share:.0%} of the rows are of the rarer "
                f"class, against {usual:.1%} of all. {_LEAKS}"
            )


def _telling_token(
    name: str, batches: list[Batch], rare: Array, weight: Array
) -> tuple[Array, Array]:
    """Whether each row's list is empty, and whether it has the token most like the rarer class."""
    flat = [batch.flat(name) for batch in batches]
    lengths = np.concatenate([np.diff(np.asarray(starts)) for starts, _ in flat])
    hashes = (batches[0].map_text(name, bytes_as_text(items), hash_text) for _, items in flat)
    tokens, rows = pd.factorize(np.concatenate([*hashes]))[0], np.arange(len(rare)).repeat(lengths)
    best = np.bincount(tokens, np.where(rare, weight, -weight)[rows], 1).argmax()
    return lengths == 0, np.bincount(rows[tokens == best], minlength=len(rare)) > 0


def _contradicted(name: str, sign: int, x: Array, y: Array, options: Options) -> Iterator[str]:
    ordinary = ~np.isnan(x) & ~np.isin(x, (options.special or {}).get(name, []))
    x, y = x[ordinary].astype(float), y[ordinary]
    if (fewer := min(y.sum(), (~y).sum())) >= 20:
        auc = roc_in_memory(sign * x, y, np.ones(len(x))).auc
        if auc < 0.5 - max(0.05, 1.6 / fewer**0.5):  # Four standard errors
            yield (
                f"Column {name!r} is monotone {sign}, but the positive class gets "
                f"{'rarer' if sign > 0 else 'commoner'} as it rises, with an AUC of {1 - auc:.2f}. "
                f"The sign is that of the log-odds, and not of the points: check if it is {-sign}."
            )


def _ranks(x: Array, middle: float) -> Array:
    return (x > middle).astype(int) - (x < middle)


def _counts_rows(name: str, values: Array, rows: int) -> bool:
    """Whole numbers that never repeat, and are either named as ids or packed as a counter is."""
    if len(values) < 200 or len(np.unique(values)) < len(values):
        return False
    return bool(_ID_NAME.search(name)) or np.ptp(values) <= 2 * rows < len(values) ** 2 / 10


def far_codes(values: Array, rows: Array) -> list[float]:
    """Frequent values that stand well apart at an end of these, which are distinct and ascending.

    >>> far_codes(np.r_[-9, -8, 0:50, 999], np.full(53, 20))
    [-9.0, -8.0, 999.0]
    """
    frequent = max(rows.sum() / 1000, 10)
    if len(values) < 8:
        return []
    codes: list[float] = []
    low, high = values[[min(3, len(values) // 4), -1 - min(3, len(values) // 4)]]
    for ends, counts in (values, rows), (values[::-1], rows[::-1]):
        gaps = np.abs(np.diff(ends[:10]))
        for k in 3, 2, 1:
            apart = gaps[k - 1] > max(5 * gaps[k : k + 3].max(), (high - low) / 20)
            if apart and counts[:k].sum() >= frequent:
                codes += ends[:k][counts[:k] >= min(frequent, 3)].tolist()
                break
    return sorted(map(float, codes))


def shared_far_codes(x: Array, owners: Array, known: Sequence[float]) -> list[float]:
    """A sample's `far_codes` beyond the `known` ones. None is one owner's: a model stores them."""
    ordinary = x[np.isfinite(x) & ~np.isin(x, np.array(known, x.dtype))]
    codes = far_codes(*np.unique(ordinary, return_counts=True))
    return [code for code in codes if is_shared(x == code, owners)]


def _odd_numbers(
    name: str, x: Array, owners: Array, whole: bool, selection: Selection, options: Options
) -> Iterator[str]:
    undeclared = options.terms == "steps" and name not in (options.special or ())
    named_as_code = whole and _CODE_NAME.search(name) and name not in selection.named
    if named_as_code and len(np.unique(x)) > 2:
        yield (
            f"Column {name!r} is named like an id or a code, but is used as a quantity. "
            f"If it is not one, pass categorical=[{name!r}]."
        )
    elif name in options.signs or undeclared or (options.terms == "linear" and not options.knots):
        known = (options.special or {}).get(name, [])
        if codes := [f"{code:g}" for code in shared_far_codes(x, owners, known)]:
            every = ", ".join([*(f"{code:g}" for code in known), *codes])
            yield (
                f"Column {name!r} often holds {' or '.join(codes)}, far from its other values. "
                f"If that is a code and not a quantity, pass special={{{name!r}: [{every}]}}."
            )


def _odd_levels(
    name: str, batches: list[Batch], owners: Array, selection: Selection
) -> Iterator[str]:
    found = (batch.text(name, batch.table[name].unique()[:1000]) for batch in batches[:8])
    levels = pa.concat_arrays([text.cast(pa.large_string()) for text in found]).drop_null().unique()

    def such_as(examples: list[str]) -> str:
        """A model keeps its warnings, so they quote no value that could be one person's."""
        texts = (batch.text(name, batch.table[name]).to_pylist() for batch in batches)
        cells = np.array([*chain.from_iterable(texts)], object)
        masks = {level: cells == level for level in examples}
        common = [
            x for x, rows in masks.items() if rows.sum() > MOST_COPIES and is_shared(rows, owners)
        ]
        return f", such as {listing(common)}" if common else ""

    if selection.categories[name] == "text" and name not in selection.named | selection.announced:
        for pattern, least, what, kind in (
            (_DECIMAL, 20, "numbers", "a number"),
            (_DATE, 0, "dates", "a timestamp"),
        ):
            odd = [level for level in levels[:100].to_pylist() if pattern.fullmatch(level)]
            if len(odd) > max(len(levels[:100]) / 2, least):
                yield (
                    f"Column {name!r} is text, so it is used as categories, but it holds {what}"
                    f"{such_as(odd[:3])}. Cast it to {kind} if it is one, or else name it in "
                    "categorical."
                )
    levels = levels.filter(pc.not_equal(levels, "")).sort()
    spaced = pc.replace_substring_regex(pc.utf8_normalize(levels, "NFKC"), r"[\s\pZ]+", " ")
    codes = pc.utf8_lower(pc.utf8_trim_whitespace(spaced)).dictionary_encode().indices.to_numpy()
    for k in np.flatnonzero(codes != np.arange(len(codes)))[:1]:  # The first to repeat a spelling
        yield (
            f"Column {name!r} has levels that differ only in case or spaces"
            f"{such_as(levels.take([codes[k], k]).to_pylist())}. They are kept apart: clean them "
            "if they are one."
        )
