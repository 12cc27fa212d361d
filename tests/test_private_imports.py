"""If one of these fails, Dask or Ray has moved something: mend the module that the test names."""

import re

import dask.array as da
import dask.dataframe as dd
import ray
from scipy import sparse as sp

from tests.helpers import ROOT, numbers, write


def test_engines_dask_private(tmp_path):
    from fsauc_dist.engines import dask_private as private

    assert private.producer("key", abs, -1).data_producer
    assert private.blocks_are_sparse(da.eye(2).map_blocks(sp.csr_matrix))
    frame = dd.read_parquet(write(numbers(40), tmp_path), filters=[("y", "==", 1)])
    read = private.parquet_read(frame.drop(columns="x0")[["y"]])
    assert (len(read.paths), read.filters, read.whole) == (4, [("y", "==", 1)], False)
    assert private.parquet_read(frame.partitions[0]) is None


def test_engines_ray_private():
    from fsauc_dist.engines import ray_private as private

    with private.loopback_only(), private.without_api_server():
        assert "_deep_copy" in ray.data.Dataset.copy.__code__.co_varnames
    assert not private.in_worker()


def test_no_other_module_reaches_into_dask_or_ray():
    private = re.compile(r"\b(dask|distributed|ray)(\.\w+)*\._[a-z]")
    found = {p.name for p in ROOT.glob("fsauc_dist/**/*.py") if private.search(p.read_text())}
    assert found == {"dask_private.py", "ray_private.py"}
