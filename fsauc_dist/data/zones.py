"""A time zone as the moments at which its clocks change, which any language can look up."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from fsauc_dist.core.jit import Array
from fsauc_dist.errors import FsaucError

NO_ZONE = ""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# From 1800 to 2100. No zone has changed its clocks and changed them back within one step.
_PROBES = range(-5_364_662_400, 4_102_444_800, 4 * 86_400)

# These are links in the IANA's database. Its older releases gave them rules of their own.
_LINKS = {"CET": "Europe/Brussels", "MET": "Europe/Brussels", "EET": "Europe/Athens"}
_LINKS |= {"WET": "Europe/Lisbon", "EST": "America/Panama", "MST": "America/Phoenix"}
_LINKS |= {"HST": "Pacific/Honolulu"}


class Zone(str):
    """A zone's name that takes the driver's rules to the workers, whose own may be older."""

    rules: tuple[Array, Array]

    def __reduce__(self) -> tuple[Any, ...]:
        return Zone, (str(self),), {"rules": transitions(self)}


def transitions(zone: str) -> tuple[Array, Array]:
    """Seconds since 1970 at each change, and the offsets before, between and after them.

    >>> transitions("-03:30")[1]
    array([-12600.])
    """
    return getattr(zone, "rules", None) or _transitions(str(zone))


@cache
def _transitions(zone: str) -> tuple[Array, Array]:
    zone = _LINKS.get(zone, zone)
    try:
        clock = datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
    except (ValueError, ZoneInfoNotFoundError):
        raise FsaucError(
            f"The time zone {zone!r} is unknown here. Use a name such as 'Europe/Paris' or an "
            "offset such as '+01:00', or update the package tzdata."
        ) from None

    def offset(second: int) -> float:
        shift = (_EPOCH + timedelta(seconds=second)).astimezone(clock).utcoffset()
        return (shift or timedelta()).total_seconds()

    changes, offsets = [], [offset(_PROBES[0])]
    for start, stop in pairwise(_PROBES):
        if (after := offset(stop)) != offsets[-1]:
            seconds = range(start, stop)
            changes.append(start + bisect_left(seconds, True, key=lambda s: offset(s) == after))
            offsets.append(after)
    return np.array(changes, float), np.array(offsets)


def on_clock(seconds: Array | float, zone: str) -> Array:
    """Seconds since 1970 in UTC, as the zone's clocks count them."""
    changes, offsets = transitions(zone)
    return seconds + offsets[changes.searchsorted(seconds, "right")]
