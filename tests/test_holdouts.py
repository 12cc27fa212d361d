"""A hold-out is what the summary says it is."""

import numpy as np
import pytest

import fsauc_dist
from tests.helpers import auc, numbers, payments


@pytest.mark.parametrize("terms", ["linear", "curves"])
def test_where_and_weight_do_not_bind_separate_validation_data(terms):
    training, held = (
        numbers(2000).assign(part="old", w=2.0),
        numbers(500, seed=1).assign(part="new"),
    )
    model = fsauc_dist.fit(
        training, validation=held, where=[("part", "==", "old")], weight="w", terms=terms
    )
    assert model.training.validation_auc == pytest.approx(auc(model, held), abs=1e-4)


def test_rows_with_no_group_are_held_out_one_by_one():
    frame = numbers(5000).assign(user=[f"u{k}" if k % 4 == 0 else None for k in range(5000)])
    for seed in range(4):
        model = fsauc_dist.fit(frame, group="user", validation=0.2, seed=seed)
        assert model.training.rows == pytest.approx(4000, abs=150)


def test_the_share_of_a_coarse_time_is_the_real_one():
    frame = payments(2000)
    frame["at"] = frame["at"].dt.to_period("Q").dt.start_time
    with pytest.warns(fsauc_dist.FsaucWarning, match="holds out"):
        model = fsauc_dist.fit(frame, time="at", validation=0.3)
    assert f"latest {1 - model.training.rows / 2000:.0%} of the rows" in str(model)


def test_groups_on_both_sides_of_a_cut_in_time_are_said_to_flatter():
    frame = payments(2000).assign(user=np.arange(2000) % 50)
    with pytest.warns(fsauc_dist.FsaucWarning, match="flatters"):
        model = fsauc_dist.fit(frame, time="at", group="user", validation=0.2)
    assert "flatters" in str(model)
