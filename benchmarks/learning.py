"""Test AUC against the rows trained on: `python -m benchmarks.learning FOLDER MILLIONS...`

FOLDER has a click log in `train`, in files of 500,000 rows, and `test.parquet`. The label is
`clicked`. Each contender trains on the first files, in a fresh process.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

import fsauc_dist
from benchmarks import peers
from benchmarks.measure import in_fresh_process, print_row, timed

# Each of the advertiser's side with each of the visitor's and the page's
SIDES = {"a": ["ad", "advertiser", "kind"], "u": ["user", "geo", "device"]}
SIDES["p"] = ["site", "publisher", "query", "topic"]


def tables(files: list[Path], test: pd.DataFrame) -> tuple[float, np.ndarray]:
    seconds, model = timed(lambda: fsauc_dist.fit(files, "clicked", terms="tables"))
    return seconds, model.decision_function(test)


def lightgbm(files: list[Path], test: pd.DataFrame) -> tuple[float, np.ndarray]:
    def train() -> peers.Score:
        frame = pq.read_table(files).to_pandas(strings_to_categorical=True)
        return peers.lightgbm(frame, frame.pop("clicked"))

    seconds, score = timed(train)
    return seconds, score(test)


def _as_text(table: pa.Table, label: pa.Array) -> str:
    """Vowpal Wabbit's lines. A number is a level too: its rounded logarithm."""
    others = [name for name in table.column_names if not any(name in s for s in SIDES.values())]
    words: list[object] = [pc.if_else(label, "1", "-1")]
    for side, names in (SIDES | {"o": others}).items():
        words.append(f"|{side}")
        for name in names:
            values = table[name]
            if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
                values = pa.array((4 * np.log1p(values.to_numpy())).astype(int))
            words.append(pc.binary_join_element_wise(name, values.cast(pa.string()), "_"))
    return "\n".join(pc.binary_join_element_wise(*words, " ").to_pylist()) + "\n"


def vowpal_wabbit(files: list[Path], test: pd.DataFrame) -> tuple[float, np.ndarray]:
    """One pass over its own text. Writing that is not timed."""
    from vowpalwabbit import Workspace

    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/rows", "w") as text:
            for table in map(pq.read_table, files):
                text.write(_as_text(table.drop_columns("clicked"), table["clicked"]))
        # The best test AUC at 5M rows, among rates of 0.05, 0.1, 0.2 and 0.4
        options = "--quiet -b 26 --loss_function logistic -l 0.2 -q au -q ap"
        seconds, workspace = timed(lambda: Workspace(f"{options} -d {folder}/rows"))
    lines = _as_text(pa.table(test), pa.repeat(True, len(test))).splitlines()
    return seconds, np.array([workspace.predict(line) for line in lines])


# Each with the most millions of rows that it is given
CONTENDERS = {"tables": (tables, np.inf), "vw": (vowpal_wabbit, 40), "lightgbm": (lightgbm, 10)}


def one(folder: Path, millions: float, name: str) -> None:
    files = sorted((folder / "train").glob("*.parquet"))[: round(2 * millions)]
    test = pd.read_parquet(folder / "test.parquet")
    y, before = test.clicked, time.process_time()
    columns = [column for column in pq.read_schema(files[0]).names if column != "clicked"]
    seconds, scores = CONTENDERS[name][0](files, test[columns])
    cpu = time.process_time() - before
    print(json.dumps({"auc": roc_auc_score(y, scores), "seconds": seconds, "cpu": cpu}))


if __name__ == "__main__":
    folder, *sizes = sys.argv[1:]
    if sizes[-1] in CONTENDERS:
        one(Path(folder), float(sizes[0]), sizes[1])
        sys.exit()
    print_row("Millions of rows", "Contender", "Test AUC", "Seconds", "Peak MB", header=True)
    for size in sizes:
        for name, (_, most) in CONTENDERS.items():
            if float(size) <= most:
                found = in_fresh_process("benchmarks.learning", folder, size, name)
                figures = f"{found['auc']:.4f} {found['seconds']:.0f} {found['peak_mb']:,.0f}"
                print_row(size, name, *figures.split())
