"""A number's codes, against NumPy's search."""

import numpy as np
import pyarrow as pa
import pytest

from fsauc_dist.data.columns import Batch
from fsauc_dist.terms.binning import NumberBinning
from fsauc_dist.terms.knots import Knots

COLUMNS = {
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(9 * z),
    "far from zero": lambda z: 1e12 + z,
    "very far": lambda z: 1e15 + np.round(900 * z),
    "tiny": lambda z: z * 1e-306,
    "huge": lambda z: z * 3e307,
    "two values": np.sign,
    "one value": np.zeros_like,
}


@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
def test_a_code_counts_the_edges_at_or_below_the_value(make):
    sample = make(np.random.default_rng(0).normal(size=5000))
    binning = NumberBinning.of(Knots("x", []), sample, np.arange(5000, dtype=np.uint64), 1000, [])
    edges = np.array(binning.axis.edges)
    beside = [np.nextafter(edges, side) for side in (-np.inf, np.inf)]
    x = np.concatenate([sample, edges, *beside, [-1.7e308, 1.7e308, np.nan]])
    binning.codes(Batch(pa.record_batch({"x": x}), ""), codes := np.empty(len(x), np.uint16))
    assert codes.tolist() == [*(1 + np.searchsorted(edges, x[:-1], "right")), 0]
