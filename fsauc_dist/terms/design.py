"""From a profile of the columns to their encoding."""

from collections.abc import Callable

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.levels import LevelCounts
from fsauc_dist.data.privacy import storable_points
from fsauc_dist.data.profile import Profile
from fsauc_dist.data.row_sample import column
from fsauc_dist.data.selection import (
    NO_VALUES,
    NOT_TEXT,
    PRIVATE,
    Selection,
    leave_out,
    why_no_levels,
)
from fsauc_dist.errors import FsaucError
from fsauc_dist.terms.axis import Axis, Form
from fsauc_dist.terms.encoding import MAX_TERMS, Encoding
from fsauc_dist.terms.hashed import Hashed
from fsauc_dist.terms.knots import Knots
from fsauc_dist.terms.levels import Levels, in_order
from fsauc_dist.terms.number import Gap, Number
from fsauc_dist.terms.table import Table
from fsauc_dist.terms.vector import SparseVector, Vector

_SHORT_VECTOR = 256


def design(
    selection: Selection,
    profile: Profile,
    knots: int,
    hash_bits: Callable[[int], int],
    storable: Callable[[str, LevelCounts], LevelCounts],
) -> Encoding:
    """Columns that turn out to be unusable are added to `selection.left_out`.

    `hash_bits` sizes the hashed table, given how many values its columns had in the profile.
    `storable` gives the levels of a column that the model may list.
    """
    axes: list[Axis] = []
    gaps: list[Axis] = []
    nonzeros = 0.0

    if profile.numbers:
        chunks = profile.sample.finish().chunks if knots else []
        parts = [chunk.batch.numbers(selection.numbers) for chunk in chunks]
        sample = np.concatenate(parts, axis=1) if parts else None
        for k, (name, mean) in enumerate(
            zip(selection.numbers, profile.numbers.values().tolist(), strict=True)
        ):
            if not profile.numbers.shared[k]:
                leave_out(selection, name, PRIVATE if profile.numbers.counts[k] else NO_VALUES)
                continue
            found = (
                [] if sample is None else place_knots(sample[k], column(chunks, "split_key"), knots)
            )
            axes.append(Knots(name, found, mean) if len(found) > 1 else Number(name, mean))
            nonzeros += 2 * axes[-1].smooth
            if name in profile.gaps:
                gaps.append(Gap(name))

    for name, vector in profile.vectors.items():
        if len(vector.sizes) != 1 or vector.sizes == (0,):
            varies = "its lists vary in length, from {} to {}".format
            reason = varies(*vector.sizes) if len(vector.sizes) > 1 else NO_VALUES
            leave_out(selection, name, reason)
            continue
        (size,) = vector.sizes
        check_vector_size(name, size)
        if vector.means and not vector.means.shared.any():
            leave_out(selection, name, PRIVATE)
            continue
        if vector.means and (size <= _SHORT_VECTOR or vector.nonzeros > profile.rows * size / 4):
            axes.append(Vector(name, vector.means.values().tolist()))
        else:
            axes.append(SparseVector(name, size))
            nonzeros += vector.nonzeros / profile.rows
        if vector.gaps:
            gaps.append(Gap(name))

    hashed = {}
    for name, counts in profile.categories.items():
        if name in profile.unlisted and counts.readable:
            hashed[name] = counts.values
        elif (why := why_no_levels(counts)) not in (NO_VALUES, NOT_TEXT) and (
            levels := storable(name, counts)
        ):
            axes.append(Levels(name, in_order(levels), selection.categories[name]))
        else:
            leave_out(selection, name, why)
            continue
        nonzeros += counts.values / profile.rows
    tables = [Table((a,)) for a in sorted(axes + gaps, key=lambda a: a.form is not Form.DENSE)]
    for k, name in enumerate(hashed):
        lists, spelling = selection.categories[name] == "tokens", profile.categories[name].spelling
        axis = Hashed(name, hash_bits(sum(hashed.values())), lists, spelling)
        tables.append(Table((axis,), shared=k > 0))
    return Encoding(tables, nonzeros)


def check_vector_size(name: str, size: int) -> None:
    if size > MAX_TERMS:
        raise FsaucError(
            f"Column {name!r} has vectors of {size:,} elements, and the limit is {MAX_TERMS:,}. "
            "Hash them to fewer."
        )


def place_knots(x: Array, owners: Array, count: int) -> list[float]:
    """At most `count` knots near the quantiles of a sample, or none for a column of two values.

    A value that fills much of the column takes one knot, and the rest go to the other values.
    """
    values = np.sort(x[~np.isnan(x)]).astype(float)
    knots, repeats = np.unique(values, return_counts=True)
    if len(knots) <= 2:
        return []
    if len(knots) > count:
        modes = []
        if count > 2 and repeats.max() > 2 * len(values) / count:
            modes = [knots[repeats.argmax()]]
            values = values[values != modes[0]]
        # The outermost knots stop short of the extremes, or an outlier could stretch a segment.
        shares = np.linspace(0, 1, count - len(modes)).clip(0.001, 0.999)
        knots = np.unique([*values[np.round(shares * (len(values) - 1)).astype(int)], *modes])
    return storable_points(knots, x, owners).tolist()
