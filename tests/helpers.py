import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp
from sklearn.metrics import roc_auc_score

from fsauc_dist.core.rows import Rows
from fsauc_dist.linear.moments import MomentsBuilder
from fsauc_dist.linear.problem import Problem
from fsauc_dist.linear.statistics import Sample

ROOT = Path(__file__).parent.parent


def numbers(rows=4000, columns=5, rate=0.2, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < rate
    x = rng.standard_normal((rows, columns)) + np.outer(y, np.linspace(0.8, -0.4, columns))
    return pd.DataFrame(x).add_prefix("x").assign(y=y.astype(int))


def mixed(rows=4000, seed=0, users=0):
    frame, rng = numbers(rows, 3, seed=seed), np.random.default_rng(seed + 100)
    frame.loc[rng.random(rows) < 0.1 + 0.2 * frame.y, "x1"] = np.nan
    frame["job"] = np.array(["nurse", "cook", "pilot", None])[rng.integers(0, 3, rows) + frame.y]
    if users:
        frame["user"] = [f"u{k}" for k in rng.integers(0, users, rows)]
    return frame


def shops(rows, seed=0, truth=False):
    """A curve in x, a product of x and u, and a daily cycle that differs between shops."""
    rng = np.random.default_rng(seed)
    (x, u), shop = rng.standard_normal((2, rows)), rng.integers(0, 8, rows)
    seconds = rng.integers(0, 60 * 86_400, rows)
    odds = np.minimum(x**2, 3) * 0.8 + x * u * 0.8 + shop % 3 * 0.4 - 2.5
    odds += np.sin(2 * np.pi * (seconds / 86_400 + shop / 8))
    frame = pd.DataFrame({"x": x, "u": u, "shop": [f"s{k}" for k in shop]})
    frame["at"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, "s")
    return odds if truth else frame.assign(y=(rng.logistic(size=rows) < odds).astype(int))


def write(frame, folder, files=4):
    folder.mkdir(parents=True, exist_ok=True)
    for k, index in enumerate(np.array_split(np.arange(len(frame)), files)):
        frame.iloc[index].to_parquet(folder / f"part-{k}.parquet", index=False)
    return folder


def assert_identical(one, other):
    np.testing.assert_array_equal(one.w, other.w)
    assert one.intercept == other.intercept
    assert one.encoding == other.encoding


def as_rows(x, sparse=False):
    if sparse:
        return Rows(np.empty((0, len(x))), sp.csr_array(x))
    return Rows(np.ascontiguousarray(x.T), sp.csr_array((len(x), 0)))


def moments_of(x, weight=None, sparse=False, full=True):
    builder = MomentsBuilder(x.shape[1] * sparse, full)
    builder.add(
        as_rows(x, sparse), np.arange(len(x)), np.ones(len(x)) if weight is None else weight
    )
    return builder.finish()


def problem_of(x, y, sparse=False, full=True):
    classes = (moments_of(x[y == k], sparse=sparse, full=full) for k in (0, 1))
    return Problem(*classes, x.shape[1] * (not sparse), x.shape[1] * sparse, np.empty(0, int))


def samples_of(x, y):
    parts = x[~y], x[y]
    return [Sample(as_rows(part), *[np.linspace(0.5, 1, len(part))] * 4) for part in parts]


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **{"cwd": ROOT} | options)


def auc(model, frame):
    return roc_auc_score(frame.y, model.decision_function(frame))


def labelled(frame, odds, seed=0):
    """With a label drawn from these log-odds."""
    noise = np.random.default_rng([seed, 1]).logistic(size=len(frame))
    return frame.assign(y=(noise < np.asarray(odds)).astype(int))


def crosses_of(model):
    return [table for table in model.encoding.tables if len(table.axes) > 1]


def run_command(monkeypatch, capsys, *words):
    """Its exit code, output and errors."""
    from fsauc_dist.cli.app import main

    monkeypatch.setattr(sys, "argv", ["fsauc", *map(str, words)])
    with pytest.raises(SystemExit) as stopped, warnings.catch_warnings():
        main()
    return stopped.value.code, *capsys.readouterr()


def payments(rows=5000, seed=0):
    """As many on each of 100 days, in no order. The amounts drift upwards."""
    rng = np.random.default_rng(seed)
    day, shop = rng.permutation(rows) * 100 // rows, rng.integers(0, 6, rows)
    x, u = rng.standard_normal((2, rows))
    frame = pd.DataFrame({"x": x + day / 60, "u": u, "shop": [f"s{k}" for k in shop]})
    frame["at"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D")
    return labelled(frame, frame.x + 0.7 * x * u + 0.4 * (shop % 3) - 2.5, seed)
