"""The product beside its peers, in turn, on the same files and cores."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks import synthetic
from benchmarks.measure import in_fresh_process, print_row, timed

ONE_CORE = ", one core"
WORK = {
    "dense": (
        (synthetic.gaussian, (50,), 4_000_000, 1_000_000),
        [
            *("FSAUC", "decode only", "exact solver", "default fit", "knots=16"),
            *("scikit-learn SGD", "FSAUC, 2 streams", f"FSAUC, 2 streams{ONE_CORE}"),
            *("FSAUC on Dask", "FSAUC on a Dask DataFrame", "FSAUC on Ray"),
            *("dask-ml Incremental", "dask-ml L-BFGS", "Spark MLlib"),
        ],
    ),
    "wide": (
        (synthetic.gaussian, (1000,), 1_000_000, 200_000),
        ["FSAUC", "decode only", "default fit", "scikit-learn SGD", "dask-ml Incremental"],
    ),
    "sparse": (
        (synthetic.clicks, (), 4_000_000, 400_000),
        ["FSAUC, hashed", "decode only", "Vowpal Wabbit"],
    ),
}


def compare(work: str, only: list[str] | None, repeats: int) -> None:
    (maker, arguments, rows, test_rows), names = WORK[work]
    make = maker(*arguments)
    train, test = synthetic.write(work, make, rows, 16), synthetic.test_set(work, make, test_rows)
    print(f"\n{work}: {rows:,} synthetic rows; median of {repeats} warm runs\n")
    titles = "Seconds", "× first row", "Test AUC", "Peak MB", "Start-up", "First run"
    print_row("", *titles, header=True)
    reference = None
    for name in names if only is None else [name for name in names if name in only]:
        pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if ONE_CORE in name else []
        job = name.removesuffix(ONE_CORE), train, test, repeats
        r = in_fresh_process("benchmarks.contenders", *job, prefix=pin)
        reference = reference or r["seconds"]
        figures = f"{r['seconds']:.2f}", f"{r['seconds'] / reference:.2f}"
        auc = f"{r['auc']:.4f}" if r["auc"] else ""
        print_row(
            name, *figures, auc, f"{r['peak_mb']:,.0f}", f"{r['start_up']:.1f}", f"{r['first']:.1f}"
        )


def start_up() -> None:
    def run(*arguments: str, **env: str) -> float:
        command = [sys.executable, "-m", "fsauc_dist", *arguments]
        options = {"check": True, "capture_output": True, "env": os.environ | env}
        return timed(lambda: subprocess.run(command, **options))[0]

    print(f"\nfsauc --help: {statistics.median(run('--help') for _ in range(7)):.2f} s")
    small = synthetic.write("dense", synthetic.gaussian(), 20_000, 1)
    with tempfile.TemporaryDirectory() as cache:
        fit = "fit", str(small), "-o", f"{cache}/model.json"
        cold, warm = (run(*fit, NUMBA_CACHE_DIR=cache) for _ in range(2))
    print(f"First compilation, once for each installation: {cold - warm:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=list(WORK), default=list(WORK))
    parser.add_argument("--only", nargs="+", metavar="CONTENDER")
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    for work in flags.work:
        compare(work, flags.only, flags.repeats)
    if flags.only is None:
        start_up()
