"""How long a table model takes to score one row, and a batch beside LightGBM."""

import argparse
import statistics
from functools import partial

import fsauc_dist
from benchmarks.measure import print_row, timed
from benchmarks.peers import lightgbm_long, read_set

ROWS, REPEATS = 5000, 5


def one_row(name: str, model: fsauc_dist.Model, rows: list[dict]) -> None:
    first, _ = timed(partial(model.score_one, rows[0]))
    seconds = [timed(partial(model.score_one, row))[0] for row in rows]
    percentiles = statistics.quantiles(seconds, n=100)
    times = (f"{1e3 * x:.3f}" for x in (percentiles[49], percentiles[98], first))
    print_row(name, len(model.encoding.tables), f"{len(model.w):,}", *times)


def batch(model: fsauc_dist.Model, x, y, x_test) -> None:
    """The two take turns, so that a change in the machine's load falls on both."""
    scorers = {"fsauc_dist": model.decision_function, "lightgbm_long": lightgbm_long(x, y)}
    turns = [[timed(partial(f, x_test))[0] for f in scorers.values()] for _ in range(REPEATS)]
    medians = [statistics.median(seconds) for seconds in zip(*turns, strict=True)]
    print_row(f"{len(x_test):,} flights", "Seconds", "Times as fast as LightGBM", header=True)
    for name, seconds in zip(scorers, medians, strict=True):
        print_row(name, f"{seconds:.3f}", f"{medians[-1] / seconds:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["amazon", "census", "flights"])
    print_row("score_one", "Tables", "Terms", "Median ms", "99% ms", "First call ms", header=True)
    for name in sorted(parser.parse_args().sets, key=lambda name: name == "flights"):
        x, y, x_test, _ = read_set(name)
        model = fsauc_dist.fit(x, y, terms="tables")
        one_row(name, model, x_test[:ROWS].to_dict("records"))
        if name == "flights":
            print()
            batch(model, x, y, x_test)


if __name__ == "__main__":
    main()
