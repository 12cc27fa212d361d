"""`evaluate(by=)` with a million groups, on two Dask workers of 1 GB.

python -m benchmarks.segments [ROWS] [GROUPS]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import fsauc_dist
from benchmarks.measure import peak_memory, print_row, timed
from fsauc_dist.engines.dask import embedded_dask

FILE_ROWS = 500_000
CHECKED = 200


def part(number: int, groups: int) -> pd.DataFrame:
    """Every group is spread over all the files."""
    rng = np.random.default_rng(number)
    x = rng.standard_normal((FILE_ROWS, 5), np.float32)
    y = rng.logistic(size=FILE_ROWS) < x @ np.linspace(1, 0.2, 5) - 1
    users = pd.Series(rng.integers(0, groups, FILE_ROWS)).astype(str)
    return pd.DataFrame(x).add_prefix("x").assign(y=y, user="user-" + users)


def main(rows: int = 20_000_000, groups: int = 1_000_000) -> None:
    model = fsauc_dist.fit(part(0, groups), "y", exclude=["user"], solver="exact", refine=0)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(rows // FILE_ROWS):
            part(number, groups).to_parquet(Path(folder) / f"{number:04}.parquet")
        with embedded_dask(2, memory_limit="1GB") as client, peak_memory() as peak:
            seconds, result = timed(
                lambda: fsauc_dist.evaluate(model, folder, by="user", engine=client)
            )
        chosen = result.segments.dropna().sample(CHECKED, random_state=0)
        frame = pd.read_parquet(folder, filters=[("user", "in", list(chosen.index))])
    error = max(
        abs(roc_auc_score(own.y, model.decision_function(own)) - chosen.auc[user])
        for user, own in frame.groupby("user")
    )
    names = "Rows", "Groups", "Seconds", "Largest process, MB", f"Worst error in {CHECKED} groups"
    print_row(*names, header=True)
    sizes = f"{result.rows:,}", f"{len(result.segments):,}"
    print_row(*sizes, f"{seconds:.1f}", f"{peak['largest']:.0f}", f"{error:.0e}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
