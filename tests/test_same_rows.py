"""A call sees exactly the rows that the source's own reader would give, or it stops by name."""

import errno

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.local import LocalFileSystem

import fsauc_dist
from fsauc_dist import storage
from tests.helpers import assert_identical, numbers, write


def unseeded_sample(part):
    return part.sample(frac=1, random_state=np.random.default_rng())


@pytest.mark.parametrize("partitions", [3, 8])
def test_a_random_step_that_partitions_share_is_taken_once(engine, partitions, tmp_path):
    rows = numbers(2000).assign(id=range(2000))
    model = fsauc_dist.fit(rows, exclude=["id"], engine="local")
    frame = dd.from_pandas(rows, 2).map_partitions(unseeded_sample)
    frame = frame.repartition(npartitions=partitions)
    fsauc_dist.predict(model, frame, tmp_path / "out", keep=["id"], engine=engine)
    assert sorted(pd.read_parquet(tmp_path / "out").id) == list(range(2000))


def fail_listing(monkeypatch, error, times):
    plain, left = LocalFileSystem.ls, [times]

    def ls(self, path, **options):
        if str(path).endswith("day=2") and left[0]:
            left[0] -= 1
            raise error
        return plain(self, path, **options)

    monkeypatch.setattr(LocalFileSystem, "ls", ls)
    monkeypatch.setattr(storage, "_RETRY_PAUSES", (0, 0))


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/**/*.parquet"])
def test_a_folder_that_cannot_be_listed_is_retried_or_named(tmp_path, monkeypatch, pattern):
    for day in 1, 2, 3:
        write(numbers(400, seed=day), tmp_path / f"day={day}", 1)
    data = f"{tmp_path}{pattern}"
    whole = fsauc_dist.fit(data)
    with monkeypatch.context() as patch:
        fail_listing(patch, OSError(errno.ESTALE, "Stale file handle"), 1)
        assert_identical(fsauc_dist.fit(data), whole)
    fail_listing(monkeypatch, PermissionError(errno.EACCES, "Permission denied", "day=2"), 99)
    with pytest.raises(fsauc_dist.FsaucError, match=r"day=2"):
        fsauc_dist.fit(data)


def test_a_write_that_fails_once_is_retried(tmp_path, monkeypatch):
    plain, failed = storage._replace, set()

    def flaky(name, *rest, **options):
        if name not in failed:
            failed.add(name)
            raise OSError(errno.EIO, "Input/output error")
        plain(name, *rest, **options)

    monkeypatch.setattr(storage, "_replace", flaky)
    monkeypatch.setattr(storage, "_RETRY_PAUSES", (0,))
    model = fsauc_dist.fit(numbers(500), checkpoint=tmp_path / "run")
    model.save(tmp_path / "model.json")
    assert len(failed) >= 2
    assert_identical(fsauc_dist.load(tmp_path / "model.json"), model)


def test_an_error_in_the_users_own_function_keeps_its_type(engine, tmp_path):
    def look_up(part):
        return part.assign(x0={}["absent"])

    frame = dd.read_parquet(write(numbers(400), tmp_path))
    with pytest.raises(KeyError, match="absent"):
        fsauc_dist.fit(frame.map_partitions(look_up, meta=frame._meta), engine=engine)
