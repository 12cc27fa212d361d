"""The product and its peers. Each starts up, then gives a function that trains once.

That function returns another, which scores a pandas DataFrame. Run as a module, this times one.
"""

import json
import math
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import roc_auc_score

import fsauc_dist
from benchmarks import peers
from benchmarks.measure import timed

Train = Callable[[], Any]
CORES = len(os.sched_getaffinity(0))


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def decode(folder: Path, stack: ExitStack) -> Train:
    """The floor: every file decoded once, on every core, and thrown away."""

    def one(path: Path) -> int:
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=2**18)
        return sum(map(len, file.iter_batches(use_threads=False)))

    pool = stack.enter_context(ThreadPoolExecutor(CORES))
    return lambda: sum(pool.map(one, _files(folder))) and None


def _client(stack: ExitStack) -> Any:
    from fsauc_dist.engines.dask import embedded_dask

    return stack.enter_context(embedded_dask(CORES))


def product(
    folder: Path, stack: ExitStack, engine: str, frame: bool = False, **options: Any
) -> Train:
    import dask.dataframe as dd

    if engine == "dask":
        _client(stack)
    if engine == "ray":
        from fsauc_dist.engines.ray import embedded_ray

        stack.enter_context(embedded_ray(CORES))

    def train() -> Any:
        data = dd.read_parquet(folder) if frame else folder
        return fsauc_dist.fit(data, "y", engine=engine, **options).decision_function

    return train


def _averaged_sgd(columns: int) -> SGDClassifier:
    # At both widths, 1.5 is within 0.0001 of the best test AUC among 0.005, 0.05, 0.5, 1.5 and 5.
    step = 1.5 / columns
    return SGDClassifier("log_loss", average=True, alpha=1e-6, learning_rate="constant", eta0=step)


def _linear(w: np.ndarray) -> Any:
    return lambda frame: frame.to_numpy() @ w


def scikit_learn(folder: Path, stack: ExitStack) -> Train:
    """One pass, with pyarrow decoding on every core. The columns need no scaling."""

    def train() -> Any:
        model = _averaged_sgd(len(pq.read_schema(_files(folder)[0])) - 1)
        for path in _files(folder):
            frame = pq.read_table(path).to_pandas()
            y = frame.pop("y").to_numpy()
            model.partial_fit(frame.to_numpy(), y, classes=[0, 1])
        return _linear(model.coef_[0])

    return train


def dask_ml(folder: Path, stack: ExitStack, incremental: bool) -> Train:
    import dask.dataframe as dd
    from dask_ml.linear_model import LogisticRegression
    from dask_ml.wrappers import Incremental

    _client(stack)

    def train() -> Any:
        both = dd.read_parquet(folder).astype("float32").to_dask_array()
        if incremental:
            model = Incremental(_averaged_sgd(both.shape[1] - 1))
            return _linear(model.fit(both[:, :-1], both[:, -1], classes=[0, 1]).coef_[0])
        both = both.persist().compute_chunk_sizes()
        model = LogisticRegression(solver="lbfgs", max_iter=30, tol=1e-4)
        return _linear(model.fit(both[:, :-1], both[:, -1]).coef_)

    return train


def spark(folder: Path, stack: ExitStack) -> Train:
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.feature import VectorAssembler
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.memory": "12g",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.log.level": "ERROR",
    }
    builder = SparkSession.builder.master(f"local[{CORES}]").config(map=settings)
    session = stack.enter_context(builder.getOrCreate())

    def train() -> Any:
        frame = session.read.parquet(str(folder))
        rows = VectorAssembler(inputCols=frame.columns[:-1], outputCol="features").transform(frame)
        model = LogisticRegression(labelCol="y", maxIter=30, tol=1e-4).fit(rows)
        return _linear(model.coefficients.toArray())

    return train


def lightgbm(folder: Path, stack: ExitStack) -> Train:
    def train() -> Any:
        frame = pd.read_parquet(folder)
        y = frame.pop("y")
        return peers.lightgbm(frame, y)

    return train


def _vw_lines(table: pa.Table) -> Iterator[str]:
    names = [name for name in table.column_names if name != "y"]
    label = pc.if_else(pc.equal(table["y"], 1), "1 |", "-1 |") if "y" in table.column_names else "|"
    cells = [
        pc.binary_join_element_wise(name, table[name].cast(pa.string()), "_") for name in names
    ]
    yield from pc.binary_join_element_wise(label, *cells, " ").to_pylist()


def vowpal_wabbit(folder: Path, stack: ExitStack) -> Train:
    """One pass from its own cache file. Making that file is not timed."""
    from vowpalwabbit import Workspace

    text, cache = folder / "_rows.vw", folder / "_rows.cache"
    # The best test AUC among rates of 0.05, 0.1, 0.2 and 0.5.
    common = "--quiet -b 20 --loss_function logistic -l 0.2"
    if not cache.exists():
        with text.open("w") as file:
            for path in _files(folder):
                file.write("\n".join(_vw_lines(pq.read_table(path))) + "\n")
        Workspace(f"{common} -d {text} --cache_file {cache}").finish()
        text.unlink()

    def train() -> Any:
        workspace = Workspace(f"{common} --cache_file {cache} -d {os.devnull}")
        return lambda frame: [workspace.predict(x) for x in _vw_lines(pa.table(frame))]

    return train


CONTENDERS: dict[str, Callable[[Path, ExitStack], Train]] = {
    "decode only": decode,
    "FSAUC": partial(product, engine="local", refine=0),
    "exact solver": partial(product, engine="local", refine=0, solver="exact"),
    "default fit": partial(product, engine="local"),
    "knots=16": partial(product, engine="local", knots=16),
    "tables": partial(product, engine="local", terms="tables"),
    "LightGBM": lightgbm,
    "FSAUC, 2 streams": partial(product, engine="local", refine=0, streams=2),
    "FSAUC on Dask": partial(product, engine="dask", refine=0),
    "FSAUC on a Dask DataFrame": partial(product, engine="dask", frame=True, refine=0),
    "FSAUC on Ray": partial(product, engine="ray", refine=0),
    "FSAUC, hashed": partial(product, engine="local", refine=0, hash_bits=20),
    "scikit-learn SGD": scikit_learn,
    "dask-ml Incremental": partial(dask_ml, incremental=True),
    "dask-ml L-BFGS": partial(dask_ml, incremental=False),
    "Spark MLlib": spark,
    "Vowpal Wabbit": vowpal_wabbit,
}


def main(name: str, folder: str, test: str) -> None:
    with ExitStack() as stack:
        start_up, train = timed(lambda: CONTENDERS[name](Path(folder), stack))
        first, score = timed(train)
        times: list[float] = []
        while len(times) < 3 and sum(times) < 6:
            times.append(timed(train)[0])
        seconds, auc = statistics.median(times), math.nan
        if score:
            y, scores = [], []
            for frame in map(pd.read_parquet, _files(Path(test))):
                y.append(frame.pop("y"))
                scores.append(score(frame))
            auc = roc_auc_score(np.concatenate(y), np.concatenate(scores))
    print(json.dumps({"start_up": start_up, "first": first, "seconds": seconds, "auc": auc}))


if __name__ == "__main__":
    main(*sys.argv[1:])
