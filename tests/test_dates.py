"""What timestamps, dates and durations offer, and how they are read."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fsauc_dist import FsaucError
from fsauc_dist.data.columns import Batch
from fsauc_dist.terms.calendar import Weekday
from fsauc_dist.terms.dates import date_axes
from fsauc_dist.terms.knots import Knots

START = pd.Timestamp("2024-01-01")


def batch(**columns):
    return Batch(pa.RecordBatch.from_pandas(pd.DataFrame(columns)), "the rows")


def spread(days, rows=3000):
    offsets = np.random.default_rng(days).integers(0, days * 86_400, rows)
    return pd.Series(START + pd.to_timedelta(offsets, "s"))


def offered(time=None, **columns):
    return {axis.name: axis for axis in date_axes(list(columns), [batch(**columns)], time)}


@pytest.mark.parametrize("strays", [0, 2, 600])
@pytest.mark.parametrize(
    ("days", "cycles"),
    [
        (1, ""),
        (8, "hour"),
        (14, "hour weekday"),
        (400, "hour weekday monthday"),
        (730, "hour weekday monthday yearday"),
    ],
)
def test_a_cycle_needs_two_turns_whatever_the_placeholders(days, cycles, strays):
    t = spread(days)
    t[:strays] = pd.Timestamp("1970-01-01")
    assert list(offered(t=t)) == [f"t.{cycle}" for cycle in cycles.split()]


def test_a_part_that_never_varies_is_not_offered():
    midnights = spread(100).dt.floor("D").dt.tz_localize("America/New_York")
    assert list(offered(t=midnights)) == ["t.weekday", "t.monthday"]


def test_other_dates_are_ages_at_the_time_or_else_at_the_latest():
    applied = spread(1)
    opened, closed = applied - (spread(900) - START), spread(2).where(applied.index % 9 == 0)
    columns = {"opened": opened, "applied": applied, "closed": closed + timedelta(5)}
    age = offered(**columns)["opened.age"]
    assert age.columns == ("opened", "applied")
    np.testing.assert_array_equal(age.read(batch(**columns)), (applied - opened) / timedelta(1))
    assert age.as_steps([30]).as_knots([]) == age
    timed = offered("opened", **columns)
    assert "opened.age" not in timed
    assert timed["applied.age"].at == timed["closed.age"].at == "opened"
    assert not offered("applied", applied=applied, exported=START + timedelta(9))


def test_a_date_with_nothing_else_offers_its_presence():
    closed = spread(1).where(np.arange(3000) % 3 == 0)
    (axis,) = offered(closed=closed).values()
    np.testing.assert_array_equal(axis.read(batch(closed=closed)), closed.notna())


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "UTC", "-03:30"])
def test_parts_are_those_of_the_zone_in_training(zone):
    t = pd.Series(pd.date_range("1899-12-25", "2099-01-01", freq="100003s", tz="UTC", unit="s"))
    change = pd.Timestamp("2024-03-10 07:00", tz="UTC")
    t = pd.concat([t, pd.Series([change - timedelta(seconds=1), change])], ignore_index=True)
    local, elsewhere = t.dt.tz_convert(zone).dt, batch(t=t.dt.tz_convert("Asia/Tokyo"))
    axes = offered(t=t.dt.tz_convert(zone))
    hours = local.hour + local.minute / 60 + local.second / 3600
    np.testing.assert_allclose(axes["t.hour"].read(elsewhere), hours, atol=1e-9)
    np.testing.assert_array_equal(axes["t.monthday"].read(elsewhere), local.day)
    np.testing.assert_array_equal(axes["t.weekday"].positions(elsewhere, {}), local.day_of_week)


@pytest.mark.parametrize("form", [lambda t: t, lambda t: t.astype(str)])
def test_a_zone_that_comes_or_goes_is_refused(form):
    naive = spread(30, 5)
    zoned = naive.dt.tz_localize("America/Chicago")
    with pytest.raises(FsaucError, match=r"'t' .* has the time zone .* no zone in training"):
        Weekday("t", zone="").positions(batch(t=form(zoned)), {})
    with pytest.raises(FsaucError, match=r"'t' .* no time zone, .* America/Chicago"):
        Weekday("t", zone="America/Chicago").positions(batch(t=form(naive)), {})
    stored = Knots("t", [], cycle="hour")
    assert (stored.read(batch(t=form(zoned))) // 1 == zoned.dt.tz_convert("UTC").dt.hour).all()
    assert (stored.read(batch(t=form(naive))) // 1 == naive.dt.hour).all()


def test_durations_are_days():
    values = [timedelta(9), timedelta(hours=-36), None, timedelta(31)]
    arrays = {unit: pa.array(values, pa.duration(unit)) for unit in ("s", "ms", "us", "ns")}
    intervals = [(0, 9, 0), (0, -1, -43_200 * 10**9), None, (1, 1, 0)]
    arrays["interval"] = pa.array(intervals, pa.month_day_nano_interval())
    found = Batch(pa.record_batch(arrays)[1:], "the rows").numbers(list(arrays))
    np.testing.assert_array_equal(found, [[-1.5, np.nan, 31]] * 5)
