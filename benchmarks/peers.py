"""The public sets in FSAUC_DATA, and the models that fsauc_dist is compared with on them.

Each peer trains on a frame and its labels, and returns a function that scores a frame.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Score = Callable[[pd.DataFrame], np.ndarray]
DENSE = ["a9a", "adult", "bank", "credit", "magic", "higgs", "cover"]
SETS = [*DENSE, "amazon", "census", "flights", "storms"]


def folder(name: str) -> Path:
    return Path(os.environ["FSAUC_DATA"], name)


def labels(name: str) -> dict[str, Any]:
    """The keywords that tell `fit` of this set's label."""
    facts = json.loads(folder("peers.json").read_text())
    facts = facts.get(name, {"label": "y", "positive": 1})
    return {"label": facts["label"], "positive": facts["positive"]}


def read(name: str, part: str) -> tuple[pd.DataFrame, pd.Series]:
    frame, keywords = pd.read_parquet(folder(name) / f"{part}.parquet"), labels(name)
    y = frame.pop(keywords["label"]) == keywords["positive"]
    return frame, y


def read_set(name: str) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame, pd.Series]:
    return *read(name, "train"), *read(name, "test")


def _with_cycles(x: pd.DataFrame) -> pd.DataFrame:
    """The peers are given the time of day and the weekday in place of a timestamp."""
    for name in x.select_dtypes("datetime"):
        at = x[name].dt
        x = x.drop(columns=name).assign(hour=at.hour + at.minute / 60, weekday=at.weekday)
    return x


def _as_categories(x: pd.DataFrame) -> tuple[pd.DataFrame, Callable[[pd.DataFrame], pd.DataFrame]]:
    x = _with_cycles(x)
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))

    def convert(other: pd.DataFrame) -> pd.DataFrame:
        other = _with_cycles(other)
        known = {c: x[c].cat.categories for c in x.select_dtypes("category")}
        return other.assign(
            **{c: other[c].astype("category").cat.set_categories(k) for c, k in known.items()}
        )

    return x, convert


def logistic(x: pd.DataFrame, y: pd.Series) -> Score:
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    x = _with_cycles(x)
    text = list(x.select_dtypes(exclude="number"))
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), text),
        (StandardScaler(), list(x.drop(columns=text))),
    )
    model = make_pipeline(columns, LogisticRegression(max_iter=2000)).fit(x, y)
    return lambda other: model.decision_function(_with_cycles(other))


def lightgbm(x: pd.DataFrame, y: pd.Series) -> Score:
    from lightgbm import LGBMClassifier

    x, convert = _as_categories(x)
    model = LGBMClassifier(verbose=-1).fit(x, y)
    return lambda other: model.predict(convert(other), raw_score=True)


def lightgbm_long(x: pd.DataFrame, y: pd.Series) -> Score:
    """Up to 600 trees, stopped after 40 without gain on a random tenth of the rows."""
    import lightgbm

    (x, convert), large = _as_categories(x), len(x) > 10**6
    held = np.random.default_rng(0).random(len(x)) < 0.1
    settings = {"learning_rate": 0.1 if large else 0.05, "num_leaves": 127 if large else 31}
    rows = lightgbm.Dataset(x[~held], y[~held])
    model = lightgbm.train(
        settings | {"objective": "binary", "metric": "auc", "verbose": -1},
        rows,
        600,
        [rows.create_valid(x[held], y[held])],
        callbacks=[lightgbm.early_stopping(40, verbose=False)],
    )
    return lambda other: model.predict(convert(other), raw_score=True)


def ebm(x: pd.DataFrame, y: pd.Series) -> Score:
    from interpret.glassbox import ExplainableBoostingClassifier

    return ExplainableBoostingClassifier(outer_bags=1).fit(x, y).decision_function


def catboost(x: pd.DataFrame, y: pd.Series) -> Score:
    from catboost import CatBoostClassifier

    text = list(x.select_dtypes(exclude="number"))

    def convert(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**{name: frame[name].astype(object).map(str) for name in text})

    model = CatBoostClassifier(verbose=False, allow_writing_files=False)
    model.fit(convert(x), y, cat_features=text)
    return lambda other: model.predict(convert(other), "RawFormulaVal")
