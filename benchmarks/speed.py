"""The product beside its peers, in turn, on the same files and cores."""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks import synthetic
from benchmarks.measure import in_fresh_process, print_row, timed

ROOT = Path(__file__).parent.parent
ONE_CORE = ", one core"
DECODE, SGD, FRAME = "decode only", "scikit-learn SGD", "FSAUC on a Dask DataFrame"
DATA = {  # The maker's arguments, and the rows for testing
    "dense": (synthetic.gaussian, (50,), 1_000_000),
    "wide": (synthetic.gaussian, (1000,), 200_000),
    "sparse": (synthetic.clicks, (), 400_000),
}


@dataclass(frozen=True)
class Part:
    data: str
    rows: int
    ratios: list[tuple[str, str]]  # Each is one contender's seconds over another's.
    others: tuple[str, ...] = ()  # They run only with --all.


PARTS = {
    "dense": Part(
        "dense",
        16_000_000,
        [("FSAUC", DECODE), (SGD, "FSAUC")],
        (
            "exact solver",
            "default fit",
            "knots=16",
            "FSAUC, 2 streams",
            f"FSAUC, 2 streams{ONE_CORE}",
            "LightGBM",
        ),
    ),
    "dask": Part(
        "dense",
        16_000_000,
        [("dask-ml Incremental", FRAME)],
        ("FSAUC on Dask", "FSAUC on Ray", "dask-ml L-BFGS", "Spark MLlib"),
    ),
    "tables": Part("dense", 4_000_000, [("tables", DECODE)]),
    "wide": Part("wide", 1_000_000, [(SGD, "FSAUC")], (DECODE, "exact solver")),
    "passes": Part("wide", 480_000, [("default fit", DECODE)]),
    "sparse": Part("sparse", 4_000_000, [("Vowpal Wabbit", "FSAUC, hashed")], (DECODE,)),
}


def run(name: str, train: Path, test: Path) -> dict[str, float]:
    pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if ONE_CORE in name else []
    job = name.removesuffix(ONE_CORE), train, test
    return in_fresh_process("benchmarks.contenders", *job, prefix=pin)


def compare(title: str, part: Part, everyone: bool, rounds: int) -> list[tuple[str, ...]]:
    """Each round runs every contender once, so that a noisy minute cannot decide a ratio."""
    names = dict.fromkeys(
        [*(name for pair in part.ratios for name in pair), *part.others * everyone]
    )
    maker, arguments, test_rows = DATA[part.data]
    make = maker(*arguments)
    train = synthetic.write(part.data, make, part.rows, 16)
    test = synthetic.test_set(part.data, make, test_rows)
    print(f"\n{title}: {part.rows:,} synthetic {part.data} rows; rounds: {rounds}\n", flush=True)
    runs = [run(name, train, test) | {"name": name} for _ in range(rounds) for name in names]
    by_name = pd.DataFrame(runs).groupby("name", sort=False)
    medians, low, high = by_name.median(), by_name.seconds.min(), by_name.seconds.max()
    print_row("", "Seconds", "Range", "Test AUC", "Peak MB", "Start-up", "First run", header=True)
    for name, r in medians.iterrows():
        times = f"{r.seconds:.2f}", f"{low[name]:.1f}–{high[name]:.1f}"
        auc = "" if pd.isna(r.auc) else f"{r.auc:.4f}"
        print_row(name, *times, auc, f"{r.peak_mb:,.0f}", f"{r.start_up:.1f}", f"{r['first']:.1f}")
    seconds = medians.seconds
    return [(title, f"{a} / {b}", f"{seconds[a] / seconds[b]:.2f}") for a, b in part.ratios]


def first_fits(against: Path | None) -> list[tuple[str, ...]]:
    """The command on 20,000 rows, with an empty cache of compiled code and then a full one."""
    small, ratios = synthetic.write("dense", synthetic.gaussian(), 20_000, 1).resolve(), []

    def cold_and_warm(root: Path, terms: str) -> float:
        with tempfile.TemporaryDirectory() as cache:
            fit = "fit", small, "--terms", terms, "-o", f"{cache}/model.json"
            command = [sys.executable, "-m", "fsauc_dist", *fit]
            env = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(root)}
            options = {"check": True, "capture_output": True, "env": env, "cwd": root}
            cold, warm = (timed(lambda: subprocess.run(command, **options))[0] for _ in range(2))
        print_row(f"{terms}, {root.name}", f"{cold:.1f}", f"{warm:.1f}")
        return cold

    print()
    print_row("Seconds", "First fit", "Second", header=True)
    for terms in "linear", "tables":
        seconds = cold_and_warm(ROOT, terms)
        if against:
            ratio = seconds / cold_and_warm(against.resolve(), terms)
            ratios.append(("first", f"{terms} / the same in {against.name}", f"{ratio:.2f}"))
    return ratios


def main() -> None:
    every = [*PARTS, "first"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(every)}")
    parser.add_argument("--all", action="store_true", help="add the slower contenders")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--against", type=Path, help="another checkout, to compare first fits")
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(every):
        parser.error(f"there is no part {unknown.pop()!r}")
    ratios = []
    for name in flags.parts or every:
        if name == "first":
            ratios += first_fits(flags.against)
        else:
            ratios += compare(name, PARTS[name], flags.all, flags.rounds)
    print()
    print_row("Part", "Seconds over seconds", "Ratio", header=True)
    for row in ratios:
        print_row(*row)


if __name__ == "__main__":
    main()
