import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import dask.dataframe as dd
import psutil
import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

import fsauc_dist
from fsauc_dist.engines.ray import embedded_ray
from tests.helpers import ROOT, assert_identical, mixed, write


@pytest.fixture(scope="module")
def one_cpu():
    with embedded_ray(1):
        yield


class KillMidTrial(FIFOScheduler):
    """Kills this process and its Ray, between two checkpoints, after `ended` trials."""

    def __init__(self, ended):
        super().__init__()
        self.ended = ended

    def on_trial_result(self, tune_controller, trial, result):
        ended = sum(t.is_finished() or t.num_failures > 0 for t in tune_controller.get_trials())
        if (ended, result["progress"]) == (self.ended, 6):
            driver = psutil.Process()
            for process in [*driver.children(recursive=True), driver]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        return self.CONTINUE


def resumable_sweep(folder, searcher, scheduler):
    search = {
        "grid": {"space": {"l2": tune.grid_search([-1, 0.01, 0.1, 1])}, "num_samples": 1},
        "optuna": {"space": {"l2": tune.loguniform(0.01, 1)}, "num_samples": 4},
    }[searcher]
    # The trials run on Ray. With a local engine, no other Ray worker has to import the package.
    options = {"passes": 2, "engine": "local", **search}
    return fsauc_dist.sweep(
        f"{folder}/data", scheduler=scheduler, storage_path=f"{folder}/sweep", **options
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


def test_a_sweep_leaves_the_users_files_in_its_folder(one_cpu, tmp_path):
    data, notes = write(mixed(), tmp_path / "data"), tmp_path / "trials" / "notes.json"
    notes.parent.mkdir()
    notes.write_text("{}")
    options = {"space": {"l2": tune.grid_search([0.1])}, "num_samples": 1, "passes": 1}
    for _ in "new", "resumed":
        fsauc_dist.sweep(data, storage_path=tmp_path, **options)
        assert notes.read_text() == "{}"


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


@pytest.mark.filterwarnings("ignore:1 of 4 trials failed")
@pytest.mark.parametrize(("searcher", "failures"), [("grid", 1), ("optuna", 0)])
def test_a_killed_sweep_resumes_without_repeating_finished_trials(
    one_cpu, tmp_path, searcher, failures
):
    write(mixed(200_000), tmp_path / "data")
    experiment = tmp_path / "sweep" / "trials"

    def checkpoints():
        return {path: path.stat().st_mtime_ns for path in experiment.glob("*/*/journal.npz")}

    script = (
        "from tests.test_sweep import *\n"
        "with embedded_ray(1):\n"
        f"    resumable_sweep({str(tmp_path)!r}, {searcher!r}, KillMidTrial(ended=2))"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == -signal.SIGKILL
    # A kill can cut short any file that Tune was copying, even the first of a later run.
    state = [*experiment.glob("*state-*"), *experiment.glob("*/error.*")]
    for path in [*state, experiment / "experiment_state-2999-01-01_00-00-00.json"]:
        path.write_bytes(b"")
    before = checkpoints()
    cut_off, *whole = sorted(Counter(path.parents[1] for path in before).values())
    assert len(whole) == 2 - failures and cut_off < min(whole)

    result = resumable_sweep(tmp_path, searcher, FIFOScheduler())
    after = checkpoints()
    assert list(result.trials.status) == ["finished"] * (4 - failures) + ["failed"] * failures
    assert result.trials.error.dropna().str.contains("l2 must be").sum() == failures
    assert before.items() <= after.items()  # No stage that had been saved ran again.
    by_trial = Counter(path.parents[1] for path in after)
    assert len(by_trial) == 4 - failures and len(set(by_trial.values())) == 1

    again = resumable_sweep(tmp_path, searcher, FIFOScheduler())
    assert checkpoints() == after and again.best_options == result.best_options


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
        ({"space": {"l2": tune.choice([0.1, 1])}, "l2": 1}, "both fixed and in the space"),
        ({"checkpoint": "run"}, "storage_path"),
    ],
)
def test_mistakes_in_a_sweep_are_named_before_it_starts(options, message):
    with pytest.raises(fsauc_dist.FsaucError, match=message):
        fsauc_dist.sweep(mixed(), **options)


def test_a_sweep_with_max_fpr_searches_on_the_partial_auc_and_refits_with_its_group(one_cpu):
    class Recording(FIFOScheduler):
        def on_trial_result(self, tune_controller, trial, result):
            assert self.metric == "partial_auc" and result["partial_auc"] < result["auc"]
            return self.CONTINUE

    frame = mixed().assign(user=lambda f: f.index % 40)
    options = {"max_fpr": 0.1, "group": "user", "passes": 1, "engine": "local"}
    space = {"l2": tune.grid_search(["cv"])}
    result = fsauc_dist.sweep(frame, space=space, num_samples=1, scheduler=Recording(), **options)
    assert_identical(result.best_model, fsauc_dist.fit(frame, l2="cv", **options))
