"""The product beside its peers, in turn, on the same files and cores."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks import synthetic
from benchmarks.measure import in_fresh_process, print_row, timed

ONE_CORE = ", one core"
WORK = {
    "dense": (
        (synthetic.gaussian, (50,), 4_000_000, 1_000_000),
        [
            *("FSAUC", "decode only", "exact solver", "default fit", "knots=16"),
            *("tables", "LightGBM"),
            *("scikit-learn SGD", "FSAUC, 2 streams", f"FSAUC, 2 streams{ONE_CORE}"),
            *("FSAUC on Dask", "FSAUC on a Dask DataFrame", "FSAUC on Ray"),
            *("dask-ml Incremental", "dask-ml L-BFGS", "Spark MLlib"),
        ],
    ),
    "wide": (
        (synthetic.gaussian, (1000,), 1_000_000, 200_000),
        ["FSAUC", "decode only", "exact solver", "scikit-learn SGD"],
    ),
    "sparse": (
        (synthetic.clicks, (), 4_000_000, 400_000),
        ["FSAUC, hashed", "decode only", "Vowpal Wabbit"],
    ),
}


def run(name: str, train: Path, test: Path) -> dict[str, float]:
    pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if ONE_CORE in name else []
    job = name.removesuffix(ONE_CORE), train, test
    return in_fresh_process("benchmarks.contenders", *job, prefix=pin)


def compare(work: str, only: list[str] | None, rounds: int) -> None:
    """Each round runs every contender once, so that a noisy minute cannot decide a ratio."""
    (maker, arguments, rows, test_rows), names = WORK[work]
    names = [name for name in names if name in (only or names)]
    make = maker(*arguments)
    train, test = synthetic.write(work, make, rows, 16), synthetic.test_set(work, make, test_rows)
    print(f"\n{work}: {rows:,} synthetic rows; medians of {rounds} rounds\n", flush=True)
    runs = [run(name, train, test) | {"name": name} for _ in range(rounds) for name in names]
    by_name = pd.DataFrame(runs).groupby("name", sort=False)
    medians, low, high = by_name.median(), by_name.seconds.min(), by_name.seconds.max()
    titles = "Seconds", "Range", "× first row", "Test AUC", "Peak MB", "Start-up", "First run"
    print_row("", *titles, header=True)
    for name, r in medians.iterrows():
        times = f"{r.seconds:.2f}", f"{low[name]:.1f}–{high[name]:.1f}"
        ratio = f"{r.seconds / medians.seconds.iloc[0]:.2f}"
        auc = "" if pd.isna(r.auc) else f"{r.auc:.4f}"
        print_row(
            name, *times, ratio, auc, f"{r.peak_mb:,.0f}", f"{r.start_up:.1f}", f"{r['first']:.1f}"
        )


def start_up() -> None:
    def fsauc(*arguments: str, **env: str) -> float:
        command = [sys.executable, "-m", "fsauc_dist", *arguments]
        options = {"check": True, "capture_output": True, "env": os.environ | env}
        return timed(lambda: subprocess.run(command, **options))[0]

    print(f"\nfsauc --help: {statistics.median(fsauc('--help') for _ in range(7)):.2f} s")
    small = synthetic.write("dense", synthetic.gaussian(), 20_000, 1)
    with tempfile.TemporaryDirectory() as cache:
        fit = "fit", str(small), "-o", f"{cache}/model.json"
        cold, warm = (fsauc(*fit, NUMBA_CACHE_DIR=cache) for _ in range(2))
    print(f"First compilation, once for each installation: {cold - warm:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=list(WORK), default=list(WORK))
    parser.add_argument("--only", nargs="+", metavar="CONTENDER")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    for work in flags.work:
        compare(work, flags.only, flags.rounds)
    if flags.only is None:
        start_up()
