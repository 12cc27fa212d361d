"""Synthetic data sets, written once into the folder that FSAUC_BENCH names."""

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

FOLDER = Path(os.environ.get("FSAUC_BENCH", Path(tempfile.gettempdir(), "fsauc-bench")))
Maker = Callable[[int, int], pa.Table]  # from rows and a seed


def _table(x: np.ndarray, y: np.ndarray) -> pa.Table:
    return pa.table({**{f"x{j}": column for j, column in enumerate(x)}, "y": y.astype(np.int8)})


def gaussian(columns: int = 50, rate: float = 0.02) -> Maker:
    """Unit-scale float32 columns, correlated through five common factors."""
    fixed = np.random.default_rng(0)
    loadings = (fixed.standard_normal((columns, 5)) * 0.3).astype(np.float32)
    shift = (fixed.standard_normal(columns) * 1.4 / np.sqrt(columns)).astype(np.float32)

    def make(rows: int, seed: int) -> pa.Table:
        rng = np.random.default_rng([1, seed])
        y = rng.random(rows) < rate
        x = rng.standard_normal((columns, rows), np.float32)
        x += loadings @ rng.standard_normal((5, rows), np.float32)
        x[:, y] += shift[:, None]
        return _table(x, y)

    return make


def lognormal(columns: int = 20, sigma: float = 1.5, bias: float = -5.0) -> Maker:
    """Heavy-tailed columns, with labels from a logistic model: logistic regression is exact."""
    w = np.random.default_rng(0).standard_normal(columns) * 0.08

    def make(rows: int, seed: int) -> pa.Table:
        rng = np.random.default_rng([2, seed])
        x = rng.lognormal(0, sigma, (columns, rows)).astype(np.float32)
        return _table(x, rng.random(rows) < expit(w @ x + bias))

    return make


def clicks() -> Maker:
    """26 text columns of 10 to a million levels, with Zipf frequencies. About 5% are clicks."""
    fixed = np.random.default_rng(0)
    sizes = np.geomspace(10, 10**6, 26).astype(int)
    effects = [fixed.standard_normal(size) * 0.25 for size in sizes]
    names = pa.array([f"{k:08x}" for k in fixed.integers(2**32, size=10**6)])

    def make(rows: int, seed: int) -> pa.Table:
        rng = np.random.default_rng([3, seed])
        levels = [(size ** rng.random(rows)).astype(int) - 1 for size in sizes]
        risk = sum(effect[level] for effect, level in zip(effects, levels, strict=True))
        y = rng.random(rows) < expit(risk - risk.mean() - 3.5)
        columns = {f"c{j}": names.take(level) for j, level in enumerate(levels)}
        return pa.table({**columns, "y": y.astype(np.int8)})

    return make


def write(name: str, make: Maker, rows: int, files: int, first_seed: int = 0) -> Path:
    """Parquet with pyarrow's defaults."""
    folder = FOLDER / f"{name}-{rows}-{files}-{first_seed}"
    if not (folder / "_SUCCESS").exists():
        folder.mkdir(parents=True, exist_ok=True)

        def one(k: int) -> None:
            pq.write_table(make(rows // files, first_seed + k), folder / f"part-{k:05}.parquet")

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(one, range(files)))
        (folder / "_SUCCESS").touch()
    return folder


def test_set(name: str, make: Maker, rows: int) -> Path:
    return write(name, make, rows, 4, first_seed=10**6)
