import subprocess
import sys
import time
from contextlib import suppress

import dask.dataframe as dd
import psutil
import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

import fsauc_dist
from fsauc_dist.engines.ray import embedded_ray
from tests.helpers import ROOT, assert_identical, mixed, write

SPACE = {"l2": tune.grid_search([0.001, 0.01, 0.1, 1.0])}


@pytest.fixture(scope="module")
def one_cpu():
    with embedded_ray(1):
        yield


def resumable_sweep(folder):
    return fsauc_dist.sweep(
        f"{folder}/data",
        space=SPACE,
        num_samples=1,
        scheduler=FIFOScheduler(),
        storage_path=f"{folder}/sweep",
        passes=2,
    )


def test_the_default_sweep_on_a_dask_frame(one_cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(mixed(8000).assign(user=lambda f: f.index % 300), tmp_path / "data")
    result = fsauc_dist.sweep(dd.read_parquet("data"), num_samples=8, group="user", passes=2)
    trials = result.trials
    assert len(trials) == 8 and set(trials.status) == {"finished", "stopped"}
    assert result.best_options == trials.iloc[0][["l2", "knots"]].to_dict()
    assert trials.validation_auc[0] == trials.validation_auc[trials.status == "finished"].max()
    assert result.best_model.training.rows == 8000
    assert "user" not in result.best_model.encoding.columns


def test_a_failing_trial_does_not_end_a_sweep(one_cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(mixed(), tmp_path / "data")
    options = {"space": {"l2": tune.grid_search([0.01, -1])}, "num_samples": 1, "passes": 2}
    with pytest.warns(fsauc_dist.FsaucWarning, match="1 of 2 trials failed.*l2 must be"):
        result = fsauc_dist.sweep("data", storage_path="sweep", **options)
    assert_identical(result.best_model, fsauc_dist.fit("data", l2=0.01, passes=2, engine="local"))
    with pytest.raises(fsauc_dist.FsaucError, match="other options: seed"):
        fsauc_dist.sweep("data", storage_path="sweep", seed=1, **options)


def test_a_trainable_in_the_users_tuner(one_cpu, tmp_path):
    frame = mixed()
    results = tune.Tuner(
        fsauc_dist.trainable(frame, "y", passes=2, engine="local"),
        param_space={"knots": tune.grid_search([0, 4])},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    for result in results:
        model = fsauc_dist.fit(frame, passes=2, validation=0.2, engine="local", **result.config)
        assert result.metrics["auc"] == model.training.validation_auc
        assert result.metrics_dataframe.progress.tolist() == list(range(1, 11))


def test_a_killed_sweep_resumes_without_repeating_finished_trials(one_cpu, tmp_path):
    write(mixed(200_000), tmp_path / "data")

    def checkpoints():
        trials = sorted((tmp_path / "sweep" / "trials").glob("fsauc_trial*"))
        return {t.name: {p: p.stat().st_mtime_ns for p in t.glob("*/journal.npz")} for t in trials}

    script = (
        "from tests.test_sweep import *\n"
        f"with embedded_ray(1):\n    resumable_sweep({str(tmp_path)!r})"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as driver:
        while [len(found) >= 2 for found in checkpoints().values()].count(True) < 3:
            assert driver.poll() is None
            time.sleep(0.02)
        for process in [driver, *psutil.Process(driver.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    before = list(checkpoints().items())

    result = resumable_sweep(tmp_path)
    after = checkpoints()
    assert list(result.trials.status) == ["finished"] * 4
    assert all(after[name] == files for name, files in before[:2])
    name, files = before[2]
    first = min(files)
    assert len(after[name]) == len(before[0][1]) > len(files)
    assert after[name][first] == files[first]  # It went on, and did not start again.


@pytest.mark.parametrize("axis", [tune.uniform(0.01, 0.1), tune.grid_search([0.1])])
def test_a_scheduler_that_names_its_own_metric(one_cpu, axis):
    scheduler = ASHAScheduler(metric="auc", mode="max")
    result = fsauc_dist.sweep(
        mixed(), space={"l2": axis}, num_samples=1, scheduler=scheduler, passes=1
    )
    assert list(result.trials.status) == ["finished"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"l2": [0.1, 1]}}, "tune.choice"),
        ({"space": SPACE, "l2": 1}, "both fixed and in the space"),
        ({"checkpoint": "run"}, "storage_path"),
    ],
)
def test_mistakes_in_a_sweep_are_named_before_it_starts(options, message):
    with pytest.raises(fsauc_dist.FsaucError, match=message):
        fsauc_dist.sweep(mixed(), **options)
