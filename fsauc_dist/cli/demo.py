"""A first run, on synthetic data."""

import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

import fsauc_dist


def demo(
    rows: Annotated[int, typer.Option(min=10_000, help="Training rows.", metavar="N")] = 500_000,
) -> None:
    """Train on synthetic Parquet with an embedded Dask cluster, and print the held-out AUC."""
    import dask.dataframe as dd

    from fsauc_dist.engines.dask import embedded_dask
    from fsauc_dist.engines.session import exit_on_sigterm

    with exit_on_sigterm(), tempfile.TemporaryDirectory(prefix="fsauc-demo-") as folder:
        train, test = Path(folder, "train"), Path(folder, "test")
        print(f"Writing {rows:,} synthetic payments as Parquet.", file=sys.stderr)
        _write_payments(train, rows, seed=0)
        _write_payments(test, rows // 4, seed=1)
        print("Training on two Dask workers. The first run also compiles.", file=sys.stderr)
        with embedded_dask(2):
            start = time.perf_counter()
            model = fsauc_dist.fit(dd.read_parquet(train), label="fraud", terms="tables")
            seconds = time.perf_counter() - start
            result = fsauc_dist.evaluate(model, test)
    low, high = result.auc_interval
    print(f"{model.summary()}\n\nTrained in {seconds:.1f} s, on synthetic data.")
    print(f"Held-out AUC: {result.auc:.4f} (95% interval {low:.4f} to {high:.4f})")


def _write_payments(folder: Path, rows: int, seed: int, files: int = 8) -> None:
    import numpy as np
    import pandas as pd

    folder.mkdir()
    for number in range(files):
        rng, n = np.random.default_rng([seed, number]), (rows + number) // files
        signals = rng.standard_normal((n, 12), np.float32)
        frame = pd.DataFrame(signals).add_prefix("signal_")
        frame["amount"] = rng.lognormal(3.5, 1.0, n).round(2)
        frame["account_days"] = np.where(rng.random(n) < 0.05, np.nan, rng.integers(0, 2000, n))
        frame["channel"] = rng.choice(["shop", "web", "app", "phone"], n)
        hour = rng.uniform(0, 24, n)
        since = pd.to_timedelta(rng.integers(0, 60, n) * 24 + hour, "h").round("s")
        frame["paid_at"] = pd.Timestamp("2025-01-01") + since
        risk = signals @ np.linspace(0.6, -0.4, 12) + 0.004 * frame["amount"]
        risk += (frame["channel"] == "web") - frame["account_days"].fillna(0) / 1000
        risk += 2 * ((frame["channel"] == "phone") & (hour < 5)) + np.abs(signals[:, 0]) - 0.8
        frame["fraud"] = risk + rng.logistic(size=n) > 4.5
        frame.to_parquet(folder / f"part-{number}.parquet")
