"""Cards of ten tables of six steps, in whole points, beside optbinning's."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import fsauc_dist
from benchmarks import peers
from benchmarks.measure import print_row, timed

SETS = ["adult", "bank", "credit", "heloc", "distress", "hotel"]
TABLES, STEPS = 10, 6


def signs(x: pd.DataFrame, y: pd.Series) -> dict[str, int]:
    """Each number's direction, by its rank correlation with the label."""
    numbers = x.select_dtypes("number").rank().corrwith(y).dropna()
    return {name: 1 if value > 0 else -1 for name, value in numbers.items()}


def ours(x: pd.DataFrame, y: pd.Series, monotone: dict[str, int] | None) -> peers.Score:
    options = {"terms": "steps", "max_tables": TABLES, "max_bins": STEPS, "monotone": monotone}
    card = fsauc_dist.fit(x, y.to_numpy(), **options).scorecard(whole=True)
    return lambda other: -card.score(other)


def optbinning(x: pd.DataFrame, y: pd.Series, monotone: dict[str, int] | None) -> peers.Score:
    """Weights of evidence, and logistic regression with recursive elimination."""
    from optbinning import BinningProcess
    from sklearn.feature_selection import RFE
    from sklearn.linear_model import LogisticRegression

    text = list(x.select_dtypes(exclude="number"))
    trends = {1: "ascending", -1: "descending", None: None}
    process = BinningProcess(
        list(x),
        max_n_prebins=30,
        min_prebin_size=0.01,
        max_n_bins=STEPS,
        categorical_variables=text,
        binning_fit_params={n: {"monotonic_trend": trends[(monotone or {}).get(n)]} for n in x},
    )

    def evidence(frame: pd.DataFrame) -> pd.DataFrame:
        return process.transform(_plain(frame, text), metric_missing="empirical")

    process.fit(_plain(x, text), y.astype(int))
    model = RFE(LogisticRegression(max_iter=1000), n_features_to_select=TABLES).fit(evidence(x), y)
    return lambda other: model.decision_function(evidence(other))


def _plain(frame: pd.DataFrame, text: list[str]) -> pd.DataFrame:
    return frame.assign(**{n: frame[n].to_numpy(object, na_value=np.nan) for n in text}).astype(
        dict.fromkeys(text, object)
    )


def flips(train: Any, x: pd.DataFrame, y: pd.Series, x_test: pd.DataFrame) -> float:
    """The share of decisions at the median score that change when 1% of the rows are dropped."""
    kept = np.random.default_rng(0).random(len(x)) > 0.01
    one, other = train(x, y, None)(x_test), train(x[kept], y[kept], None)(x_test)
    return float(np.mean((one > np.median(one)) != (other > np.median(other))))


def main() -> None:
    """Both get the same frames, in memory, without timestamps."""
    data = {name: peers.read_set(name) for name in SETS}
    for train in ours, optbinning:
        train(*(part[:2000] for part in data["heloc"][:2]), None)
    print_row("Test AUC", *SETS, "Mean", "Seconds", header=True)
    for held in False, True:
        for title, train in ('`terms="steps"`', ours), ("optbinning", optbinning):
            aucs, total = [], 0.0
            for x, y, x_test, y_test in data.values():
                x = x.select_dtypes(exclude="datetime")
                seconds, score = timed(partial(train, x, y, signs(x, y) if held else None))
                aucs.append(roc_auc_score(y_test, score(x_test[list(x)])))
                total += seconds
            cells = (f"{auc:.4f}" for auc in (*aucs, np.mean(aucs)))
            print_row(title + ", monotone" * held, *cells, f"{total:.1f}")
    for title, train in ('`terms="steps"`', ours), ("optbinning", optbinning):
        frames = ((x.select_dtypes(exclude="datetime"), y, z) for x, y, z, _ in data.values())
        shares = [flips(train, x, y, z[list(x)]) for x, y, z in frames]
        print_row(f"{title}, flips", *(f"{x:.1%}" for x in (*shares, np.mean(shares))), "")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
