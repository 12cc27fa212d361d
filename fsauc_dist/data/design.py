"""From a profile of the columns to their encoding."""

import math

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.core.precondition import WHITEN_LIMIT
from fsauc_dist.data.encoding import MAX_TERMS, Encoding
from fsauc_dist.data.features import (
    DenseFeature,
    Gaps,
    Hashed,
    Levels,
    Numbers,
    SparseFeature,
    SparseVector,
    Splines,
    Vector,
)
from fsauc_dist.data.profile import Profile
from fsauc_dist.data.selection import Selection, leave_out
from fsauc_dist.errors import FsaucError


def design(selection: Selection, profile: Profile, knots: int, hash_bits: int | None) -> Encoding:
    """Columns that turn out to be unusable are added to `selection.left_out`."""
    dense: list[DenseFeature] = []
    sparse: list[SparseFeature] = []
    gaps: list[str] = []
    entries = 0.0

    if profile.numbers:
        fills = dict(zip(selection.numbers, profile.numbers.values().tolist(), strict=True))
        for name, count in zip(selection.numbers, profile.numbers.counts, strict=True):
            if count == 0:
                leave_out(selection, name, "it has no values")
                del fills[name]
            elif count < profile.rows:
                gaps.append(name)
        curves = {}
        if knots:
            sample = profile.sample.finish().rows.dense
            for name, values in zip(selection.numbers, sample, strict=True):
                if name in fills and len(found := place_knots(values, knots)) > 1:
                    curves[name] = found
        if plain := [name for name in fills if name not in curves]:
            dense.append(Numbers(plain, [fills[name] for name in plain]))
        if curves:
            sparse.append(Splines([*curves], [fills[name] for name in curves], [*curves.values()]))
            entries += 2 * len(curves)

    for name, vector in profile.vectors.items():
        if len(vector.sizes) != 1 or vector.sizes == (0,):
            varies = "its lists vary in length, from {} to {}".format
            reason = varies(*vector.sizes) if len(vector.sizes) > 1 else "it has no values"
            leave_out(selection, name, reason)
            continue
        (size,) = vector.sizes
        check_vector_size(name, size)
        if vector.means and (size <= WHITEN_LIMIT or vector.entries > profile.rows * size / 4):
            dense.append(Vector(name, vector.means.values().tolist()))
        else:
            sparse.append(SparseVector(name, size))
            entries += vector.entries / profile.rows
        if vector.gaps:
            gaps.append(name)

    hashed = {}
    for name, category in profile.categories.items():
        if category.flaw or (category.levels is not None and category.levels <= {None}):
            leave_out(selection, name, category.flaw or "it has no values")
            continue
        entries += category.entries / profile.rows
        if category.levels is None:
            hashed[name] = category.entries
        else:
            levels = sorted(category.levels, key=lambda level: (level is None, level))
            sparse.append(Levels(name, levels, selection.categories[name]))
    if hashed:
        # Only terms that occur cost time, so the table can be roomy.
        roomy = min(max(math.ceil(math.log2(sum(hashed.values()))) + 2, 18), 22)
        sparse.append(Hashed(list(hashed), hash_bits or roomy))
    if gaps:
        dense.append(Gaps(gaps))
    return Encoding(dense, sparse, entries)


def check_vector_size(name: str, size: int) -> None:
    if size > MAX_TERMS:
        raise FsaucError(
            f"Column {name!r} has vectors of {size:,} elements, and the limit is {MAX_TERMS:,}. "
            "Hash them to fewer."
        )


def place_knots(values: Array, count: int) -> list[float]:
    """At most `count` knots at quantiles, or none for a column of two values.

    A value that fills much of the column takes one knot, and the rest go to the other values.
    """
    values = np.sort(values[~np.isnan(values)]).astype(float)
    distinct, repeats = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        return []
    if len(distinct) <= count:
        return distinct.tolist()
    modes = []
    if count > 2 and repeats.max() > 2 * len(values) / count:
        modes = [distinct[repeats.argmax()]]
        values = values[values != modes[0]]
    # The outermost knots stop short of the extremes, so that an outlier cannot stretch a segment.
    shares = np.linspace(0, 1, count - len(modes)).clip(0.001, 0.999)
    return np.unique([*values[np.round(shares * (len(values) - 1)).astype(int)], *modes]).tolist()
