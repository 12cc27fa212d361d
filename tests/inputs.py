"""Shared by the tests of inputs."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fsauc_dist import fit, predict
from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.open import open_source
from fsauc_dist.engines.session import open_session


def exact(data, label="y", **options):
    return fit(data, label, solver="exact", refine=0, **options)


def same_terms(one, other):
    pd.testing.assert_series_equal(
        one.coefficients.sort_index(), other.coefficients.sort_index(), atol=1e-6
    )


def batches(data, columns, rows=1000, **options):
    with open_session("local", **options) as session:
        parts = open_source(data, session, Expected()).partitions(columns)
        return [batch.table for part in parts for batch in part.batches(columns, rows)]


def values(data, column, **options):
    return [v for table in batches(data, [column], **options) for v in table[column].to_pylist()]


def kept(model, data, folder, keep, **options) -> pa.Table:
    predict(model, data, folder / "_scores", keep, overwrite=True, **options)
    return pq.read_table(folder / "_scores")


def k_and_minus_k(batches):
    k = np.concatenate([np.empty(0), *(batch.table["k"].to_numpy() for batch in batches)])
    return np.column_stack([k, -k])
