"""Test AUC, log loss and training time on public sets, beside the peers. Name the parts to run."""

import sys
import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.datasets import load_svmlight_files
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import fsauc_dist
from benchmarks import peers, synthetic
from benchmarks.measure import print_row, timed
from benchmarks.peers import DENSE, SETS

SMALL = SETS[:8]


def ours(name: str, **options: Any) -> peers.Score:
    path = peers.folder(name) / "train.parquet"
    return fsauc_dist.fit(path, **peers.labels(name), **options).decision_function


def theirs(name: str, peer: Any) -> peers.Score:
    return peer(*peers.read(name, "train"))


MODELS = {
    '`terms="tables"`': (partial(ours, terms="tables"), SETS),
    '`terms="pairs"`': (partial(ours, terms="pairs"), SETS),
    '`terms="curves"`': (partial(ours, terms="curves"), SETS),
    "`knots=16`": (partial(ours, knots=16), SMALL),
    "Linear, the default": (ours, SETS),
    "Linear, `refine=0`": (partial(ours, refine=0), SMALL),
    "Logistic regression": (partial(theirs, peer=peers.logistic), SMALL),
    "LightGBM": (partial(theirs, peer=peers.lightgbm), SETS),
    "LightGBM, long": (partial(theirs, peer=peers.lightgbm_long), SETS),
    "CatBoost": (partial(theirs, peer=peers.catboost), SMALL),
    "EBM": (partial(theirs, peer=peers.ebm), DENSE),
}


def public(models: dict[str, Any] = MODELS) -> None:
    """Times are from Parquet to a model, one after another in this process, after a warm-up."""
    for train, _ in models.values():
        train("higgs")
    found = []
    for name in SETS:
        x, y = peers.read(name, "test")
        for model, (train, sets) in models.items():
            if name in sets:
                seconds, score = timed(partial(train, name))
                scores = score(x)
                found.append(
                    (model, name, roc_auc_score(y, scores), log_loss(y, expit(scores)), seconds)
                )
    results = pd.DataFrame(found, columns=["model", "set", "Test AUC", "Log loss", "Seconds"])
    for measure, digits in ("Test AUC", 4), ("Log loss", 3), ("Seconds", 1):
        table = results.pivot(index="model", columns="set", values=measure).loc[list(models), SETS]
        total = "sum" if measure == "Seconds" else "mean"
        for title, sets in ("Seven", DENSE), ("All", SETS):
            table[title] = table[sets].agg(total, axis=1, skipna=False)
        print_row(measure, *table, header=True)
        for model, row in table.iterrows():
            print_row(model, *("" if np.isnan(value) else f"{value:.{digits}f}" for value in row))
        print()


def headline() -> None:
    public({name: MODELS[name] for name in ('`terms="tables"`', "LightGBM")})


def more() -> None:
    """Five more sets, and those in time order with their time too."""
    times = {"loans": "ApprovalDate", "hotel": "arrival_date", "flights": "departure"}
    print_row("Test AUC; seconds", "Tables", "With `time`", "LightGBM", header=True)
    for name in "forest", "distress", "heloc", *times:
        (x, y), cells = peers.read(name, "test"), []
        tables = partial(ours, name, terms="tables")
        timely = partial(tables, time=times[name]) if name in times else None
        for train in tables, timely, partial(theirs, name, peers.lightgbm):
            seconds, score = timed(train) if train else (0, None)
            cells.append(f"{roc_auc_score(y, score(x)):.4f}; {seconds:.1f}" if score else "")
        print_row(name, *cells)


def _auc(name: str, **options: Any) -> str:
    x, y = peers.read(name, "test")
    return f"{roc_auc_score(y, ours(name, terms='tables', **options)(x)):.4f}"


def sizes() -> None:
    print(f"flights with max_cells=100,000: {_auc('flights', max_cells=100_000)}")
    for name in "amazon", "loans":
        pooled, hashed = (_auc(name, max_levels=1000, hash_bits=bits) for bits in ("auto", 20))
        print(f"{name}, by default: {_auc(name)}; 1,000 levels pooled: {pooled}; hashed: {hashed}")


def backtest() -> None:
    train, options = peers.folder("loans") / "train.parquet", {"time": "ApprovalDate"}
    one, _ = timed(partial(ours, "loans", terms="tables", **options))
    four, table = timed(partial(fsauc_dist.backtest, train, "y", terms="tables", **options))
    frame, errors = pd.read_parquet(train), []
    period = np.searchsorted(table.start, frame.ApprovalDate, "right")
    for k, auc in table.auc.items():
        model = fsauc_dist.fit(frame[period < k], "y", terms="tables", **options)
        errors.append(abs(fsauc_dist.evaluate(model, frame[period == k]).auc - auc))
    print(f"Four periods of loans: {four / one:.1f} fits; separate fits within {max(errors):.5f}")


def sparse() -> None:
    paths = [peers.folder("text") / f"reuters-{part}.svm" for part in ("train", "test")]
    x, y, x_test, y_test = load_svmlight_files(paths)
    models = {"logistic": LogisticRegression().fit(x, y), "default": fsauc_dist.fit(x, y)}
    for name, model in (models | {"refine=0": fsauc_dist.fit(x, y, refine=0)}).items():
        print(f"Reuters, {name}: {roc_auc_score(y_test, model.decision_function(x_test)):.4f}")


def top() -> None:
    """The partial AUC to a false-positive rate of 0.1, as a mean over the dense sets."""
    for max_fpr in None, 0.1:
        found = []
        for name in DENSE:
            (x, y), score = peers.read(name, "test"), ours(name, max_fpr=max_fpr)
            found.append(roc_auc_score(y, score(x), max_fpr=0.1))
        print(f"Mean partial AUC of linear models, max_fpr={max_fpr}: {np.mean(found):.4f}")


def update() -> None:
    """flights: January to April and then May, against all five months at once. June is the test."""
    train, test = (peers.folder("flights") / f"{part}.parquet" for part in ("train", "test"))
    before, may = ([("departure", side, "2001-05-01")] for side in ("<", ">="))
    old = fsauc_dist.fit(train, "late", terms="tables", where=before)
    models = {
        "January to April": old,
        "updated with May": fsauc_dist.fit(train, init=old, where=may),
    }
    models["all at once"] = fsauc_dist.fit(train, "late", terms="tables")
    for name, model in models.items():
        print(f"flights, {name}: {fsauc_dist.evaluate(model, test).auc:.4f}")

    frame, test = (
        pd.read_parquet(peers.folder("amazon") / f"{p}.parquet") for p in ("train", "test")
    )
    print(f"amazon, all at once: {_auc('amazon')}")
    for share, first in ("half", len(frame) // 2), ("a fifteenth", len(frame) // 15):
        model = fsauc_dist.fit(frame[:first], "ACTION", terms="tables")
        for day in np.array_split(np.arange(first, len(frame)), 14):
            model = fsauc_dist.fit(frame.iloc[day], init=model)
        auc = fsauc_dist.evaluate(model, test).auc
        print(f"amazon, {share} and fourteen updates: {auc:.4f}")


def heavy_tails() -> None:
    make = synthetic.lognormal()
    train, test = (
        synthetic.write("lognormal", make, 5_000_000, 20),
        synthetic.test_set("lognormal", make, 10**6),
    )
    x, x_test = pd.read_parquet(train), pd.read_parquet(test)
    y, y_test = x.pop("y"), x_test.pop("y")
    scores = {"logistic": peers.logistic(x, y)}
    scores |= {
        f"refine={r}": fsauc_dist.fit(train, refine=r).decision_function for r in (0, "auto")
    }
    for name, score in scores.items():
        print(f"5M synthetic lognormal rows, {name}: {roc_auc_score(y_test, score(x_test)):.5f}")


PARTS = {
    part.__name__: part
    for part in (public, headline, more, sizes, backtest, sparse, top, update, heavy_tails)
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", fsauc_dist.FsaucWarning)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
