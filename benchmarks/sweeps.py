"""A default linear sweep's cost, and its winner's AUC: `python -m benchmarks.sweeps SET...`

A set is a public one, or the folder of a click log as `benchmarks.learning` describes.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import fsauc_dist
from benchmarks import peers
from benchmarks.measure import print_row, timed

TRIALS = 16


def measure(name: str) -> None:
    if Path(name).is_dir():
        folder, train, label = Path(name), Path(name, "train"), {"label": "clicked"}
    else:
        folder, label = peers.folder(name), peers.labels(name)
        train = folder / "train.parquet"
    seconds, found = timed(partial(fsauc_dist.sweep, train, **label, num_samples=TRIALS))
    fits = []  # Each trial on all the rows, the winner first
    for options in found.trials[list(found.best_options)].to_dict("records"):
        own, model = timed(partial(fsauc_dist.fit, train, **label, **options))
        fits.append((own, fsauc_dist.evaluate(model, folder / "test.parquet").auc))
    (one, auc), best = fits[0], max(auc for _, auc in fits)
    print_row(folder.name, f"{seconds:.0f}", f"{one:.1f}", f"{best - auc:.4f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fsauc_dist.FsaucWarning)
    print_row("", "Seconds", "One fit of the winner", "AUC behind the best trial", header=True)
    for name in sys.argv[1:]:
        measure(name)
