"""A table fit that is cut off resumes to the same model."""

from collections import Counter
from contextlib import suppress

import pytest

from fsauc_dist import fit
from tests.helpers import assert_identical, shops, write
from tests.interrupted import fit_watched

pytestmark = pytest.mark.usefixtures("small_blocks")
GROWING, STREAMING = "growing tables", "streaming all the rows"


@pytest.mark.parametrize(
    "options",
    [
        {"terms": "tables", "time": "at", "validation": 0.1, "max_cells": 300},
        {"terms": "pairs", "monotone": {"u": 1}, "crosses": [("x", "shop")], "passes": 2},
        {"terms": "steps", "max_tables": 3},
        {"crosses": [("x", "u")], "l2": 0.01},
        {"init": "pairs"},
        {"terms": "pairs", "shard_rows": 700},
    ],
    ids=["tables", "pairs", "steps", "lines", "update", "a search on the streams"],
)
def test_a_fit_cut_off_after_every_round_and_stage(tmp_path, monkeypatch, options):
    monkeypatch.setattr("fsauc_dist.training.checkpoint._WRITE_SHARE", 1)
    data, options = write(shops(9000), tmp_path / "data", 3), {"shard_rows": 2000} | options
    if "init" in options:
        options["init"] = fit(shops(2000, seed=1), terms=options["init"])
    expected, cuts, resumed = fit(data, **options), Counter(), None

    def stop(phase, _):
        if phase in (GROWING, STREAMING, "streaming the new rows"):
            cuts[phase] += 1
            raise KeyboardInterrupt

    while resumed is None:
        assert cuts.total() <= len(expected.history) + 1 + 8 * ("init" in options)
        with suppress(KeyboardInterrupt):
            resumed = fit_watched(data, stop, checkpoint=tmp_path / "run", **options)
    if "init" in options:
        assert cuts["streaming the new rows"]
    else:
        assert cuts[GROWING] and cuts[STREAMING] == expected.history["round"].isna().sum() > 1
    assert_identical(resumed, expected)
    assert resumed.history.drop(columns="seconds").equals(expected.history.drop(columns="seconds"))
    for name, table in expected.tables.items():
        assert resumed.tables[name].equals(table)
