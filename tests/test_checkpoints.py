import errno
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest

import fsauc_dist
from fsauc_dist import FsaucError, FsaucWarning, fit
from fsauc_dist.options import MODEL_DEFAULTS
from fsauc_dist.training.checkpoint import Store
from tests.helpers import ROOT, assert_identical, mixed, numbers, shops, write
from tests.interrupted import OPTIONS, fit_watched

pytestmark = pytest.mark.usefixtures("small_blocks")
FIXTURES = ROOT / "tests" / "fixtures"


def interrupt(data, folder, engine, name, phase, count):
    """Return the exit code, and the fit's child processes that are still alive after a while."""
    command = [
        sys.executable,
        "-m",
        "tests.interrupted",
        data,
        folder,
        engine,
        name,
        phase,
        str(count),
    ]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        children = []
        for pid in process.stdout.readline().split():
            with suppress(psutil.NoSuchProcess):
                children.append(psutil.Process(int(pid)))
        process.wait()
    alive = psutil.wait_procs(children, timeout=0 if name == "SIGKILL" else 10)[1]
    strays = []
    for child in alive:
        with suppress(psutil.NoSuchProcess):
            strays += [child.name()] * (child.status() != psutil.STATUS_ZOMBIE)
            child.kill()
    return process.returncode, strays


@pytest.mark.slow
def test_a_driver_killed_again_and_again_ends_with_the_same_model(tmp_path):
    data, folder = write(numbers(60_000), tmp_path / "data", 20), tmp_path / "run"
    for point in ("statistics", 2), ("training", 7), ("refining", 2):
        assert interrupt(data, folder, "local", "SIGKILL", *point)[0] == -signal.SIGKILL
    events = Counter()
    resumed = fit_watched(data, lambda event, _: events.update([event]), "local", folder, **OPTIONS)
    assert set(events) == {"refining"}
    assert_identical(resumed, fit(data, **OPTIONS))


@pytest.mark.parametrize(("name", "engine"), [("SIGINT", "dask"), ("SIGTERM", "ray")])
def test_a_polite_signal_leaves_a_checkpoint_and_no_process(tmp_path, name, engine):
    data, folder = write(numbers(60_000), tmp_path / "data", 20), tmp_path / "run"
    code, strays = interrupt(data, folder, engine, name, "training", 12)
    assert code != 0 and strays == []
    events = Counter()
    resumed = fit_watched(data, lambda event, _: events.update([event]), "local", folder, **OPTIONS)
    assert events["training"] == 12  # of 20: the stage in progress starts again.
    assert_identical(resumed, fit(data, **OPTIONS))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.slow
def test_streams_and_sparse_terms_resume_after_a_full_disk(tmp_path, monkeypatch, lazy):
    monkeypatch.setattr("fsauc_dist.training.checkpoint._WRITE_SHARE", 1)
    monkeypatch.setattr("fsauc_dist.linear.settings.refits", lambda problem: 1)
    frame, options = (
        mixed(20_000, users=1100),
        {"streams": 2, "passes": 1, "knots": 4, "hash_bits": 12},
    )
    data = dd.from_pandas(frame, 10) if lazy else frame

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(FsaucError, match=r"No space left.*intact"):
        fit_watched(
            data,
            lambda *at: at == ("training", 4) and patch.setattr(os, "fsync", full),
            checkpoint=tmp_path,
            **options,
        )
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"journal.npz": 0o600, "statistics.npz": 0o600}
    assert_identical(fit(data, checkpoint=tmp_path, **options), fit(data, **options))


def test_another_runs_checkpoint_is_refused(tmp_path):
    frame, folder = numbers(), tmp_path / "run"
    fit(frame, checkpoint=folder, passes=1)
    with pytest.raises(FsaucError, match="other options: passes=1 there, 2 here"):
        fit(frame, checkpoint=folder, passes=2)
    with pytest.raises(FsaucError, match="other data"):
        fit(frame.assign(y=frame.y.to_numpy()[::-1]), checkpoint=folder, passes=1)
    with pytest.raises(FsaucError, match="another validation set"):
        fit(frame, checkpoint=folder, passes=1, validation=0.1)
    (folder / "journal.npz").write_bytes((folder / "journal.npz").read_bytes()[:-50])
    with pytest.raises(FsaucError, match=r"journal.npz is damaged"):
        fit(frame, checkpoint=folder, passes=1)


def test_an_option_that_a_checkpoint_lacks_was_at_its_default(tmp_path):
    Store(tmp_path, None, {"data": "same"}).save("journal", [1])
    assert Store(tmp_path, None, MODEL_DEFAULTS | {"data": "same"}).load("journal") == [1]
    with pytest.raises(FsaucError, match="knots=0 there, 4 here"):
        Store(tmp_path, None, MODEL_DEFAULTS | {"data": "same", "knots": 4}).load("journal")


@pytest.mark.parametrize("options", [{"streams": 2}, {"validation": 0.1}])
@pytest.mark.slow
def test_a_fit_cut_off_in_its_first_pass_ends_with_the_same_model(tmp_path, monkeypatch, options):
    monkeypatch.setattr("fsauc_dist.training.checkpoint._WRITE_SHARE", 1)
    frame = shops(60_000)
    frame.loc[15_000:15_300, "shop"] = "late"
    data, options = write(frame, tmp_path / "data", 20), options | {"passes": 1}

    def stop(*point):
        if point == ("training", 4):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_watched(data, stop, checkpoint=tmp_path / "run", **options)
    resumed, expected = fit(data, checkpoint=tmp_path / "run", **options), fit(data, **options)
    assert_identical(resumed, expected)
    assert "shop=late" in resumed.coefficients and resumed.distributions == expected.distributions


def test_a_finished_checkpoint_holds_the_model_and_no_rows(tmp_path):
    frame = numbers(2000).assign(note=[f"secret {k}" for k in range(1999)] + ["secret 0"])
    with pytest.warns(FsaucWarning, match="looks like an id"):
        model = fit(frame, checkpoint=tmp_path, passes=1, hash_bits=6)
    (path,) = tmp_path.iterdir()
    assert b"secret" not in path.read_bytes() and path.stat().st_size < 20_000
    again = fit_watched(frame, pytest.fail, checkpoint=tmp_path, passes=1, hash_bits=6)
    assert_identical(again, model)
    assert str(again) == str(model)


def test_an_old_checkpoint_of_computed_rows_suits_a_plain_dask_read(tmp_path, monkeypatch):
    monkeypatch.undo()  # The checkpoint knows the rows as one partition.
    rows = pd.read_parquet(FIXTURES / "synthetic.parquet")[["x0", "x1", "x2", "job", "y"]]
    lazy = dd.read_parquet(write(rows, tmp_path / "data", 1))
    folder = shutil.copytree(FIXTURES / "checkpoint-1-finished", tmp_path / "run")
    scores = fit(lazy, checkpoint=folder, passes=4, refine=4).decision_function(rows)
    np.testing.assert_allclose(scores, np.load(FIXTURES / "scores-1-finished.npy"), atol=1e-6)


def test_a_checkpoint_knows_the_types_and_the_whole_of_init(tmp_path):
    frame = shops(1500)
    first = fsauc_dist.fit(frame, terms="curves", checkpoint=tmp_path / "fit")
    zoned = frame.assign(at=frame["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    with pytest.raises(fsauc_dist.FsaucError, match="checkpoint"):
        fsauc_dist.fit(zoned, terms="curves", checkpoint=tmp_path / "fit")
    later = {"data": shops(500, seed=1), "checkpoint": tmp_path / "update"}
    fsauc_dist.fit(init=first, **later)
    with pytest.raises(fsauc_dist.FsaucError, match="checkpoint"):
        fsauc_dist.fit(init=replace(first, intercept=first.intercept + 1), **later)
