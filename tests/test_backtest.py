import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from fsauc_dist import FsaucError, backtest, drift, fit
from tests.helpers import payments, run_command, write


@pytest.mark.parametrize(
    "options",
    [{"terms": "tables"}, {"terms": "steps", "weight": "w"}, {"solver": "exact"}, {"passes": 2}],
    ids=str,
)
def test_each_period_is_scored_by_a_fit_to_the_rows_before_it(tmp_path, small_blocks, options):
    frame = payments(6000).assign(w=lambda f: 0.5 + f.index % 4)
    table = backtest(write(frame, tmp_path), time="at", periods=3, **options)
    starts = pd.to_datetime(["2024-01-26", "2024-02-20", "2024-03-16", "2025-01-01"])
    assert table.start.tolist() == starts[:3].tolist()
    for k, found in enumerate(table.itertuples()):
        model = fit(frame[frame["at"] < starts[k]], time="at", **options)
        rows = frame[frame["at"].between(starts[k], starts[k + 1], "left")]
        p, weight = model.predict_proba(rows), rows.w if "weight" in options else None
        assert (found.rows, found.positives) == (len(rows), rows.y.sum())
        assert found.observed == pytest.approx(np.average(rows.y, weights=weight))
        assert found.auc == pytest.approx(roc_auc_score(rows.y, p, sample_weight=weight), abs=0.001)
        assert found.predicted == pytest.approx(np.average(p, weights=weight), abs=0.003)
        assert found.psi == pytest.approx(drift(model, rows).psi["score"], abs=0.02)


def test_small_data_is_read_once_for_all_the_tables():
    reads = []

    def counted(part):
        reads.append(len(part))
        return part

    lazy = dd.from_pandas(payments(2000), 4)
    lazy = lazy.map_partitions(counted, meta=lazy._meta)
    totals = []
    for periods in 1, 4:
        reads.clear()
        backtest(lazy, time="at", periods=periods, terms="curves", engine="local")
        totals.append(sum(reads))
    assert 2000 <= totals[0] == totals[1] <= 2 * 2000 + 500


def test_labels_as_an_array_a_filter_and_a_period_of_one_class():
    frame = payments(3000).assign(at=lambda f: (f["at"] - f["at"].min()).dt.days)
    labels = np.where(frame.pop("y") * (frame["at"] < 60), "bad", "good")
    options = {"terms": "curves", "positive": "bad", "where": [("at", "<", 90)]}
    table = backtest(frame, labels, time="at", periods=2, **options)
    assert table.start.tolist() == [30, 60] and table.rows.tolist() == [900, 900]
    assert table.auc[1] > 0.65 and np.isnan(table.auc[2]) and table.observed[2] == 0


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"periods": 0}, "periods must be a whole number"),
        (None, {"periods": 2.5}, "periods must be a whole number"),
        (None, {"time": None}, "needs time="),
        (None, {"time": "att"}, "no column 'att'.*'at'"),
        (None, {"validation": 0.2}, "Leave validation out"),
        (None, {"term": "steps"}, "no option 'term'.*'terms'"),
        (lambda f: f.assign(at=f.index % 3), {}, "too few different times for 4 periods"),
        (
            lambda f: f.assign(y=f.y * (f["at"] > "2024-02-01")),
            {},
            "before 2024-01-21 cannot train",
        ),
        (lambda f: f[:0], {}, "no rows"),
    ],
)
def test_mistakes_are_named(change, options, message):
    frame = change(payments(500)) if change else payments(500)
    with pytest.raises(FsaucError, match=message):
        backtest(frame, **{"time": "at", "terms": "curves"} | options)


def test_the_command(tmp_path, monkeypatch, capsys):
    def command(*words):
        return run_command(monkeypatch, capsys, "backtest", folder, "--terms", "steps", *words)

    folder = write(payments(2000), tmp_path)
    expected = backtest(folder, time="at", periods=2, terms="steps")
    code, out, _ = command("--time", "at", "--periods", 2, "--json")
    found = pd.DataFrame(json.loads(out))
    assert code == 0 and pd.to_datetime(found.pop("start")).tolist() == expected.start.tolist()
    np.testing.assert_allclose(found, expected.drop(columns="start"), atol=1e-9)
    assert f"{expected.auc[2]:.4f}" in command("--time", "at", "--periods", 2)[1]
    assert "--time" in command()[0]
