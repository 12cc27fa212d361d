"""Test AUC on the public sets in FSAUC_DATA, beside logistic regression and LightGBM."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy import sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_svmlight_files
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fsauc_dist
from benchmarks import synthetic
from benchmarks.measure import print_row, timed
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources.memory import frame_to_table

MODES: dict[str, dict[str, Any]] = {
    "`refine=0`": {"refine": 0},
    "Default": {},
    "`refine=20`": {"refine": 20},
    '`l2="cv"`': {"l2": "cv"},
    "`max_fpr=0.1`": {"max_fpr": 0.1},
    "`knots=16`": {"knots": 16},
}


def logistic(x: pd.DataFrame) -> Any:
    text = list(x.select_dtypes(exclude="number"))
    columns = (
        (OneHotEncoder(handle_unknown="ignore"), text),
        (StandardScaler(), list(x.drop(columns=text))),
    )
    return make_pipeline(make_column_transformer(*columns), LogisticRegression(max_iter=2000))


def terms(model: Any, x: pd.DataFrame) -> sp.csr_array:
    rows = model.encoding.encode(
        Batch(frame_to_table(x, "")[0].combine_chunks().to_batches()[0], "")
    )
    return sp.hstack([sp.csr_array(rows.dense.T), rows.sparse], format="csr")[:, model.w != 0]


def scores(folder: Path, label: str, positive: Any) -> tuple[pd.Series, dict[str, Any]]:
    x, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    y, y_test = x.pop(label) == positive, test.pop(label) == positive
    found = {"Logistic": logistic(x).fit(x, y).decision_function(test)}
    for name, options in MODES.items():
        try:
            model = fsauc_dist.fit(folder / "train.parquet", label, positive=positive, **options)
            found[name] = model.decision_function(test)
        except fsauc_dist.FsaucError:  # Too wide for second moments
            found[name] = None
    on_splines = LogisticRegression(max_iter=2000).fit(terms(model, x), y)
    found["Logistic, same splines"] = on_splines.decision_function(terms(model, test))
    kinds = {
        c: pd.CategoricalDtype(x[c].dropna().unique()) for c in x.select_dtypes(exclude="number")
    }
    known = test.assign(**{c: test[c].where(test[c].isin(k.categories)) for c, k in kinds.items()})
    trees = LGBMClassifier(verbose=-1).fit(x.astype(kinds), y)
    found["LightGBM"] = trees.predict_proba(known.astype(kinds))[:, 1]
    return y_test, found


def public_sets(data: Path) -> None:
    full, partial = {}, {}
    for name, facts in json.loads((data / "baselines.json").read_text()).items():
        y, found = scores(data / name, facts["label"], facts["positive"])
        for table, limit in (full, None), (partial, 0.1):
            table[name] = {
                k: np.nan if s is None else roc_auc_score(y, s, max_fpr=limit)
                for k, s in found.items()
            }
    table = pd.DataFrame(full)
    dense = [name for name in table if name != "amazon"]
    table = table[dense].assign(
        **{
            "Mean": table[dense].mean(axis=1),
            "Mean partial": pd.DataFrame(partial)[dense].mean(axis=1),
        },
        amazon=table["amazon"],
    )
    print_row("", *table, header=True)
    for name, row in table.iterrows():
        print_row(name, *("refused" if np.isnan(auc) else f"{auc:.4f}" for auc in row))

    x, y, x_test, y_test = load_svmlight_files(
        [data / "text" / f"reuters-{p}.svm" for p in ("train", "test")]
    )
    models = {"logistic": LogisticRegression().fit(x, y), "default": fsauc_dist.fit(x, y)}
    for name, model in (models | {"refine=0": fsauc_dist.fit(x, y, refine=0)}).items():
        print(f"Reuters, {name}: {roc_auc_score(y_test, model.decision_function(x_test)):.4f}")


def one_row(data: Path) -> None:
    x = pd.read_parquet(data / "adult" / "train.parquet")
    y = x.pop("income") == ">50K"
    for name, model in (
        ("fsauc_dist", fsauc_dist.fit(x, y)),
        ("scikit-learn", logistic(x).fit(x, y)),
    ):
        seconds = np.median(
            [timed(lambda m=model: m.decision_function(x[:1]))[0] for _ in range(300)]
        )
        print(f"One row of adult, {name}: {seconds * 1e3:.1f} ms")


def five_million_rows() -> None:
    print_row("5M synthetic rows", "Logistic on all rows", "`refine=0`", "Default", header=True)
    for name, make in ("lognormal", synthetic.lognormal()), ("Gaussian", synthetic.gaussian(20)):
        train, test = (
            synthetic.write(name, make, 5_000_000, 20),
            synthetic.test_set(name, make, 1_000_000),
        )
        x, x_test = pd.read_parquet(train), pd.read_parquet(test)
        y, y_test = x.pop("y"), x_test.pop("y")
        models = logistic(x).fit(x, y), fsauc_dist.fit(train, refine=0), fsauc_dist.fit(train)
        print_row(
            name, *(f"{roc_auc_score(y_test, m.decision_function(x_test)):.5f}" for m in models)
        )


if __name__ == "__main__":
    public_sets(Path(os.environ["FSAUC_DATA"]))
    one_row(Path(os.environ["FSAUC_DATA"]))
    five_million_rows()
