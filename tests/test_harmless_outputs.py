"""What a call leaves behind it."""

import os
import threading

import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fsauc_dist import FsaucError, load, predict, storage
from fsauc_dist.engines.base import one_blas_thread
from tests.helpers import numbers, python
from tests.inputs import exact

FRAME = numbers(300)


@pytest.fixture(scope="module")
def model():
    return exact(FRAME)


def test_links_are_followed_and_modes_kept(tmp_path, model):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "folder").mkdir(0o700)
    inode = (tmp_path / "folder").stat().st_ino  # A mount point could not be replaced.
    for name in "file", "folder":
        (tmp_path / f"{name}-link").symlink_to(name)
    model.save(tmp_path / "file-link")
    for rows in 10, 20:
        predict(model, FRAME[:rows], tmp_path / "folder-link", overwrite=True)
    assert load(tmp_path / "file").intercept == model.intercept
    assert len(pd.read_parquet(tmp_path / "folder")) == 20
    assert [(tmp_path / n).stat().st_mode & 0o777 for n in ("file", "folder")] == [0o600, 0o700]
    assert (tmp_path / "folder").stat().st_ino == inode and len(os.listdir(tmp_path)) == 4


@pytest.mark.parametrize("failing", range(4))
def test_a_failed_move_leaves_the_earlier_scores(tmp_path, model, monkeypatch, failing):
    predict(model, FRAME[:10], tmp_path)
    move, count = storage.move_file, iter(range(99))

    def flaky(*args):
        if next(count) == failing:
            raise OSError("no space")
        move(*args)

    monkeypatch.setattr(storage, "move_file", flaky)
    with pytest.raises(FsaucError, match="no space"):
        predict(model, FRAME, tmp_path, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["_SUCCESS", "scores-000000.parquet"]
    assert len(pd.read_parquet(tmp_path)) == 10


def test_blas_threads_come_back_when_another_thread_leaves_last():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        (limit := one_blas_thread()).__enter__()
        assert threads() == {1}
        (other := threading.Thread(target=limit.__exit__, args=(None,) * 3)).start()
        other.join()
        assert threads() == {2}


@pytest.mark.slow
def test_the_command_on_a_narrow_terminal(tmp_path):
    FRAME.assign(**{"日本": FRAME.x0**2}).to_parquet(tmp_path / "a.parquet")
    narrow = {"env": os.environ | {"PYTHONIOENCODING": "ascii"}}
    exact(tmp_path / "a.parquet").save(tmp_path / "m.json")
    result = python("-m", "fsauc_dist", "export", tmp_path / "m.json", **narrow)
    assert result.returncode == 0, result.stderr
    result = python("-m", "fsauc_dist", "fit", tmp_path / "\x1b[2J", **narrow)
    assert "\\x1b[2J" in result.stderr and "\x1b" not in result.stderr
