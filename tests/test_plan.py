from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fsauc_dist
from fsauc_dist.training.plan import BOTH, deal, make_plan
from fsauc_dist.training.windows import _ranks
from tests.helpers import assert_identical, numbers, write


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 90), st.integers(0, 12)), max_size=12),
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(1, 5),
    st.booleans(),
    st.booleans(),
)
def test_every_row_is_dealt_once_a_pass(counts, stages, passes, streams, uneven, drifting):
    counts = np.array([*counts, (19, 1)])
    windows = make_plan(
        counts,
        stages=stages,
        passes=passes,
        block_rows=50,
        uneven=uneven,
        drifting=drifting,
        seed=0,
    )
    pieces = [piece for window in windows for strand in window.strands for piece in strand]
    dealt = Counter((p.partition, p.cls, k) for p in pieces for k in range(p.start, p.stop))
    assert set(dealt.values()) == {passes}
    assert len(dealt) == counts.sum()
    for piece in pieces:
        own = counts[piece.partition]
        assert piece.stop <= piece.total == (own.sum() if piece.cls == BOTH else own[piece.cls])
    assert all(window.rows for window in windows)
    plan = deal(windows, stages, streams)
    spans = [span for step in plan for own in step for span in own]
    stepped = Counter((span.key, k) for span in spans for k in range(span.start, span.stop))
    assert stepped == Counter(
        (n, k) for n, window in enumerate(windows) for k in range(window.rows)
    )
    assert all(len(step) == streams and all(step) for step in plan)
    assert len(plan) == (stages if streams > 1 else min(stages, len(windows)))


@given(st.integers(1, 3000))
def test_ranks_are_a_permutation(total):
    ranks = np.r_[_ranks(0, total // 3, total), _ranks(total // 3, total, total)]
    np.testing.assert_array_equal(np.sort(ranks), np.arange(total))


def gap(data, **options):
    model = fsauc_dist.fit(data, refine=0, passes=1, **options)
    return model.history.gap.iloc[-1], model


@pytest.mark.parametrize("files", [1, 5, 40])
def test_label_order_does_not_matter(tmp_path, small_blocks, files):
    frame = numbers(120_000, rate=0.02)
    found, model = gap(write(frame.sort_values("y"), tmp_path, files))
    assert found < 0.003
    np.testing.assert_allclose(model.history.positives / model.history.rows, 0.02, rtol=0.15)


def drifting():
    frame, time = numbers(120_000), np.linspace(-1, 1, 120_000)
    return frame.assign(x0=frame.x0 + frame.y * time, x1=frame.x1 + time)


@pytest.mark.parametrize("files", [6, 60])
def test_drift_does_not_matter(tmp_path, small_blocks, files):
    assert gap(write(drifting(), tmp_path, files))[0] < 0.003


def test_drift_in_one_row_group_is_put_right_from_the_moments(tmp_path, small_blocks):
    """A row group can be read only from its start, so the stages meet its periods in order."""
    model = gap(write(drifting(), tmp_path, 1))[1]
    exact = fsauc_dist.fit(drifting(), solver="exact", refine=0)
    np.testing.assert_allclose(model.w / model.w[0], exact.w / exact.w[0], atol=1e-6)
    assert model.training.reads < 1.15 and "solved exactly" in str(model)


@pytest.mark.parametrize(("files", "most"), [(1, 1.15), (16, 1.15), (32, 1)])
def test_well_mixed_numbers_are_read_once(tmp_path, small_blocks, files, most):
    """The pilot reads the first rows of a partition that is too large to hold, and no others."""
    assert gap(write(numbers(100_000), tmp_path, files))[1].training.reads <= most


def test_decoding_ahead_does_not_change_the_model(tmp_path, small_blocks, monkeypatch):
    folder = write(numbers(30_000), tmp_path, 3)
    ahead = gap(folder)[1]
    monkeypatch.setattr("fsauc_dist.linear.stages._LARGEST_PREPARED", 0)
    assert_identical(ahead, gap(folder)[1])


def test_streams_share_the_rows_and_warn_when_starved(tmp_path, small_blocks):
    found, model = gap(write(numbers(200_000), tmp_path, 9), streams=4)
    assert found < 0.001
    assert model.history.rows.sum() == 200_000
    with pytest.warns(fsauc_dist.FsaucWarning, match="streams=8 leaves each stream about"):
        gap(numbers(5000, rate=0.02), streams=8)


def test_two_rows_are_enough():
    model = fsauc_dist.fit(pd.DataFrame({"x": [0.5, 1.5], "y": [0, 1]}))
    assert model.coefficients["x"] > 0
