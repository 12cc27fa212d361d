"""The axes that timestamps and dates offer, judged from a sample of the rows."""

from collections.abc import Sequence

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.zones import NO_ZONE
from fsauc_dist.terms.axis import Axis
from fsauc_dist.terms.calendar import CYCLES, BatchClock, Weekday, date_part
from fsauc_dist.terms.knots import Knots

DATE_PARTS = (*CYCLES, "age", "present")  # Each follows a column's name and a dot.
_SLOTS = 14  # in a cycle


def date_axes(columns: Sequence[str], batches: Sequence[Batch], time: str | None) -> list[Axis]:
    """`Weekday`s, and `Knots` that have no knots yet. The batches are a uniform sample."""
    if not columns or not sum(map(len, batches)):
        return []
    zones = {c: next(filter(None, (b.zone(c) for b in batches)), NO_ZONE) for c in columns}
    seconds = {c: np.concatenate([b.seconds(c, zones[c]) for b in batches]) for c in columns}
    at = time if time is not None and time in columns else _usually_latest(seconds)
    clock, axes = BatchClock(batches[0], {}), list[Axis]()
    for column, zone in zones.items():
        known, before = seconds[column][~np.isnan(seconds[column])], len(axes)
        for cycle, length in CYCLES.items():
            if _goes_round_twice(known, length) and _varies(date_part(cycle, known, clock)):
                curve = Knots(column, [], cycle=cycle, zone=zone)
                axes.append(Weekday(column, zone=zone) if cycle == "weekday" else curve)
        # The age of one fixed date would be the row's own date under another name.
        if _varies(seconds[at] - seconds[column], 0) and _varies(known, 0):
            # Between two moments, a change of the clocks adds no time.
            own, other = ("UTC", "UTC") if zone and zones[at] else (zone, zones[at])
            axes.append(Knots(column, [], cycle="age", zone=own, at=at, at_zone=other))
        if len(axes) == before and 0 < len(known) < len(seconds[column]):
            axes.append(Knots(column, [], cycle="present", zone=zone))
    return axes


def _usually_latest(seconds: dict[str, Array]) -> str:
    latest = np.fmax.reduce(list(seconds.values()))
    return max(seconds, key=lambda column: np.count_nonzero(seconds[column] == latest))


def _varies(values: Array, strays: float = 0.01) -> bool:
    """Whether more than this share of the known values differ from the commonest."""
    _, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return bool(counts.max(initial=0) < (1 - strays) * counts.sum())


def _goes_round_twice(seconds: Array, length: float) -> bool:
    """A cycle that the rows go round only once would stand for the date.

    Most rows must span two turns. Since a placeholder far away could give them that span, a
    good share must also fall where, in the cycle, another turn has as many.
    """
    if not len(seconds) or np.ptp(np.quantile(seconds, [0.05, 0.95])) < 0.9 * 1.85 * length:
        return False
    slots, rows = np.unique(seconds // (length / _SLOTS), return_counts=True)
    busiest = np.zeros(_SLOTS, np.int64)
    np.maximum.at(busiest, (slots % _SLOTS).astype(int), rows)
    return bool(busiest.sum() <= 0.75 * len(seconds))
