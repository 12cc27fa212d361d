import re
import signal
import stat
from collections import Counter
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import BasicVariantGenerator

import fsauc_dist
from fsauc_dist.cli.app import app
from fsauc_dist.cli.space import space_of
from fsauc_dist.engines.ray import embedded_ray
from fsauc_dist.engines.session import open_session
from fsauc_dist.options import Options
from fsauc_dist.train import trained_by
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.finish import validated
from fsauc_dist.training.run import Run
from fsauc_dist.tuning.datasets import Datasets, Sizes
from fsauc_dist.tuning.proposals import Proposals, default_searcher, drawn
from fsauc_dist.tuning.space import FitKey, default_space
from tests.helpers import assert_identical, mixed, numbers, python, shops, write

# The trials run on Ray. With a local engine, no other Ray worker has to import the package.
LOCAL = {"engine": "local"}


@pytest.fixture(scope="module")
def one_cpu():
    with embedded_ray(1):
        yield


class Watching(FIFOScheduler):
    def __init__(self, watch=lambda trial, result: None):
        super().__init__()
        self.watch, self.results, self.errors = watch, [], 0

    def on_trial_result(self, tune_controller, trial, result):
        if not result["done"]:  # Tune then repeats the last one.
            self.results.append(result)
            self.watch(trial, result)
        return self.CONTINUE

    def on_trial_error(self, tune_controller, trial):
        self.errors += 1


@pytest.fixture
def small_shares(monkeypatch):
    monkeypatch.setattr("fsauc_dist.tuning.shares.LEAST_ROWS", 100)
    monkeypatch.setattr("fsauc_dist.tuning.shares.LEAST_RARE_ROWS", 10)


def test_the_default_sweep_on_a_dask_frame(one_cpu, small_shares, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(mixed(3000).assign(user=lambda f: f.index % 300), tmp_path / "data")
    frame = dd.read_parquet("data").map_partitions(lambda part: part)  # Trials need a copy of it.
    result = fsauc_dist.sweep(frame, num_samples=7, group="user", passes=1, scratch="tmp", **LOCAL)
    trials = result.trials
    assert len(trials) == 7 and set(trials.status) == {"finished", "stopped"}
    assert set(trials.share[trials.status == "finished"]) == {1} and trials.share.min() == 1 / 16
    assert result.best_options == trials.iloc[0][["l2", "knots"]].to_dict()
    assert trials.validation_auc[0] == trials.validation_auc[trials.status == "finished"].max()
    assert result.best_model.training.rows == 3000
    assert "user" not in result.best_model.encoding.columns
    assert not list((tmp_path / "tmp").iterdir())


def test_a_sweep_over_terms_gives_what_fit_gives_and_runs_no_fit_twice(one_cpu):
    frame, scheduler = shops(2500), Watching()
    scheduler.set_search_properties("auc", "max")  # Tune then refuses to be given a goal.
    space = {"terms": tune.choice(["linear", "curves", "pairs"]), "max_order": tune.choice([1, 2])}
    options = {"time": "at", "passes": 1, **LOCAL}
    result = fsauc_dist.sweep(frame, space=space, scheduler=scheduler, **options)
    assert [r["progress"] for r in scheduler.results] == [*range(1, 11)] * 3
    for trial in result.trials.itertuples():
        point = {"terms": trial.terms, "max_order": trial.max_order}
        model = fsauc_dist.fit(frame, validation=0.2, **point, **options)
        assert trial.validation_auc == model.training.validation_auc
        assert (trial.left_out == "at") == (trial.terms == "linear")
    assert result.best_options == {"terms": "pairs", "max_order": 2}
    assert "at" in result.best_model.encoding.columns
    assert_identical(result.best_model, fsauc_dist.fit(frame, **result.best_options, **options))


def test_a_lost_trial_is_retried_and_a_wrong_one_only_by_the_next_call(
    one_cpu, tmp_path, monkeypatch
):
    def lose_a_worker(trial, result):
        if len(lost) < 2 and result["progress"] == 2 + 4 * len(lost):
            lost.append(result["progress"])
            ray.kill(trial.temporary_state.ray_actor)

    monkeypatch.chdir(tmp_path)
    write(mixed(1000), tmp_path / "data")
    (notes := tmp_path / "sweep" / "trials" / "notes.json").parent.mkdir(parents=True)
    notes.write_text("{}")
    lost, scheduler, space = [], Watching(lose_a_worker), {"l2": tune.grid_search([0.01, -1])}
    scheduler.set_search_properties("auc", "max")  # As above, but with a grid in place of Optuna
    options = {"space": space, "passes": 2, "storage_path": "sweep", **LOCAL}
    for calls in 1, 2:  # The second tries the failed trial again, as its cause may have gone.
        with pytest.warns(fsauc_dist.FsaucWarning, match="1 of 2 trials failed.*l2 must be"):
            result = fsauc_dist.sweep("data", scheduler=scheduler, **options)
        assert result.trials.status.tolist() == ["finished", "failed"]
        assert scheduler.errors == 2 and sum("error" in r for r in scheduler.results) == calls
        assert notes.read_text() == "{}"
    assert_identical(result.best_model, fsauc_dist.fit("data", l2=0.01, passes=2, **LOCAL))
    with pytest.raises(fsauc_dist.FsaucError, match="other options: seed"):
        fsauc_dist.sweep("data", seed=1, **options)


class Logger(tune.Callback):
    def __init__(self):
        self.results = []

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.results.append(result)


def test_the_users_tuner_logs_and_gives_its_best_model(one_cpu, small_shares, tmp_path):
    frame, logger = mixed(4000), Logger()
    results = tune.Tuner(
        fsauc_dist.trainable(frame, "y", passes=1, **LOCAL),
        param_space={"l2": tune.grid_search([100.0, 0.001])},
        tune_config=tune.TuneConfig(metric="log_loss", mode="min", reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(tmp_path), callbacks=[logger], verbose=0),
    ).fit()
    best = results.get_best_result()
    expected = fsauc_dist.fit(frame, passes=1, validation=0.2, **best.config, **LOCAL)
    assert_identical(fsauc_dist.load(best.checkpoint), expected)
    assert [r["share"] for r in logger.results[:10]] == [1 / 16] * 3 + [1 / 4] * 6 + [1]
    first = fsauc_dist.load(best.best_checkpoints[0][0]).training
    assert first.rows == pytest.approx(200, rel=0.25) and first.l2 == 16 * best.config["l2"]


def test_a_scheduler_that_ends_early_and_tunes_settings(one_cpu, small_shares, tmp_path):
    frame, logger, space = mixed(4000), Logger(), {"features": tune.grid_search([["x2"], None])}
    options = {"space": space, "num_samples": 1, "passes": 1, "max_concurrent_trials": 1, **LOCAL}
    callbacks, scheduler = [logger, tune.logger.CSVLoggerCallback()], ASHAScheduler(max_t=5)
    result = fsauc_dist.sweep(
        frame,
        scheduler=scheduler,
        metric="log_loss",
        callbacks=callbacks,
        storage_path=tmp_path,
        **options,
    )
    assert result.best_options == {"features": None} and scheduler._mode == "min"
    assert result.trials.share.max() == 1 / 4 and result.trials.status[0] == "finished"
    assert len(logger.results) == 10 and len(list(tmp_path.rglob("progress.csv"))) == 2
    with pytest.raises(fsauc_dist.FsaucError, match="time_budget_s"):
        fsauc_dist.sweep(frame, time_budget_s=0.001, **options)


def test_the_log_loss_of_a_trial_stands_for_all_the_validation_rows(one_cpu, monkeypatch):
    monkeypatch.setattr("fsauc_dist.linear.statistics.MAX_ROWS", 2000)
    monkeypatch.setattr("fsauc_dist.tables.reading._VALIDATION_ROWS", 2000)
    frame, held = numbers(5000, rate=0.05), numbers(40_000, rate=0.05)
    for terms in "linear", "curves":
        with open_session("local") as session:
            options = Options.of(terms=terms)
            trained = trained_by(
                Run(Dataset.open(frame, held, options, session), options, session.engine)
            )
        assert sum(map(len, trained.validation)) < 5000
        exact = fsauc_dist.evaluate(fsauc_dist.fit(frame, terms=terms, **LOCAL), held, **LOCAL)
        assert validated(trained, 1)["log_loss"] == pytest.approx(exact.log_loss, rel=0.05)


def test_a_trainable_in_the_users_tuner(one_cpu, tmp_path):
    frame, crosses = shops(1500), tune.grid_search([None, [("shop", "at.hour")]])
    results = tune.Tuner(
        fsauc_dist.trainable(frame, "y", space={"crosses": crosses}, passes=2, **LOCAL),
        param_space={"crosses": crosses},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert len(results) == 2 and not list(tmp_path.rglob("*.npz"))
    for result in results:
        model = fsauc_dist.fit(frame, passes=2, validation=0.2, **LOCAL, **result.config)
        assert result.metrics["auc"] == model.training.validation_auc
        assert result.metrics_dataframe.progress.tolist() == list(range(1, 11))


def resumable_sweep(folder, watch):
    options = {"terms": "tables", "num_samples": 4, "storage_path": f"{folder}/sweep", **LOCAL}
    scheduler = Watching(watch)
    return fsauc_dist.sweep(f"{folder}/data", scheduler=scheduler, **options), scheduler.results


KILLED = """
import os, sys, ray
from tests.test_sweep import resumable_sweep

def kill(trial, result):
    if trial.config["l2"] != "auto" and result["progress"] == 3:
        os.kill(os.getpid(), 9)

ray.init(address=sys.argv[1], log_to_driver=False)
resumable_sweep(sys.argv[2], kill)
"""


def test_a_killed_sweep_of_tables_resumes_without_repeating_its_work(one_cpu, tmp_path):
    write(shops(2000), tmp_path / "data")
    killed = python("-c", KILLED, ray.get_runtime_context().gcs_address, tmp_path)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    work = tmp_path / "sweep" / "fsauc-trials"
    assert stat.S_IMODE(work.stat().st_mode) == 0o700 and not list(work.rglob("*.npz"))
    for path in work.glob("tune/*state-*"):  # A kill can cut short any file of Tune's.
        path.write_bytes(b"")

    result, reported = resumable_sweep(tmp_path, lambda *_: None)
    trials = result.trials
    assert list(Counter(r["trial_id"] for r in reported).values()) == [10, 10]
    assert list(trials.status) == ["finished"] * 4
    assert not trials.duplicated(["max_order", "l2"]).any() and trials.l2.eq("auto").sum() >= 2
    assert [path.name for path in (tmp_path / "sweep").iterdir()] == ["ledger.npz"]

    again, reported = resumable_sweep(tmp_path, lambda *_: None)
    assert not reported and again.best_options == result.best_options
    pd.testing.assert_frame_equal(again.trials, trials)


def test_the_users_own_scheduler_and_generator_with_max_fpr(one_cpu):
    frame = mixed(1500).assign(user=lambda f: f.index % 40)
    options = {"max_fpr": 0.1, "group": "user", "passes": 1, **LOCAL}
    space, scheduler = {"l2": tune.choice(["cv"])}, Watching()
    searcher = BasicVariantGenerator(points_to_evaluate=[{"l2": "cv"}], max_concurrent=1)
    result = fsauc_dist.sweep(frame, space=space, searcher=searcher, scheduler=scheduler, **options)
    assert scheduler.metric == "partial_auc" and len(result.trials) == 1
    assert all(r["partial_auc"] < r["auc"] for r in scheduler.results)
    assert_identical(result.best_model, fsauc_dist.fit(frame, l2="cv", **options))


def test_the_refit_has_the_separate_validation_rows_and_their_times():
    frame = shops(3000).sort_values("at")
    options = Options.of(terms="curves", time="at")
    with open_session("local") as session:
        opened = Datasets.open(frame[:2000], frame[2000:], [options], session).of(options)
        whole = opened.with_held_out(session.engine)
        assert whole.timeline.rows.sum() == 3000 and whole.timeline.ends[1] == frame["at"].max()
        assert len(whole.training.partitions) == 2 and not whole.reader.holdout
        with pytest.warns(fsauc_dist.FsaucWarning, match="no column 'user'"):
            grouped = replace(opened, reader=replace(opened.reader, group="user"), timeline=None)
            assert len(grouped.with_held_out(session.engine).training.partitions) == 1


@pytest.mark.parametrize(
    ("fixed", "axes"),
    [
        ({"terms": "tables"}, ["max_order", "l2", "max_levels"]),
        ({"terms": "pairs", "l2": 0.1, "exclude": ["user"]}, ["max_order"]),
        ({"terms": "steps"}, ["max_bins", "min_bin"]),
        ({"refine": 0}, ["l2", "knots", "step_size", "passes"]),
    ],
)
def test_the_default_space_starts_from_the_defaults(fixed, axes):
    frame, options = mixed(users=100).assign(w=2.0), Options.of(weight="w", **fixed)
    with open_session("local") as session:
        dataset = Datasets.open(frame, frame, [options], session).of(options)
        sizes = Sizes.of([dataset], session.engine)
    assert sizes == Sizes(frame.y.sum(), 4 if "exclude" in fixed else 100, len(frame))
    space, first = default_space(dataset, sizes, options, fixed)
    assert list(space) == axes and Options.of(weight="w", **fixed, **first[0]) == options


@pytest.mark.parametrize(
    ("terms", "name", "values", "fits"),
    [
        ("tables", "max_order", ["auto", 5, 2, 2.0], 2),
        ("curves", "max_order", [1, 2], 1),
        ("pairs", "step_size", [1, 2], 1),
        ("pairs", "max_levels", ["auto", 5, 8, 500], 2),
        ("linear", "max_bins", [4, 8], 1),
        ("steps", "max_bins", range(2, 12), 10),
    ],
)
def test_a_searcher_gives_each_distinct_fit_once(terms, name, values, fits):
    frame, space = shops(600), {name: tune.choice(list(values))}
    key = FitKey({"terms": terms}, Sizes(levels=8))
    points, adviser = drawn(space, [], 20, 0, key), default_searcher(space, 0, "auc")
    adviser.set_search_properties("auc", "max", space)
    searcher, tried = Proposals(space, adviser, [], points, key), []
    for trial in map(str, range(fits)):
        tried.append(key(searcher.suggest(trial)))
        searcher.on_trial_complete(trial, {"auc": 0.5 + int(trial) / 100})
    assert len(points) == len(set(tried)) == fits and searcher.suggest("more") == "FINISHED"
    if fits < len(values):
        weights = {}
        for value in values:
            w = fsauc_dist.fit(frame, terms=terms, passes=1, **{name: value}, **LOCAL).w
            np.testing.assert_array_equal(weights.setdefault(key({name: value}), w), w)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"l2": [0.1, 1]}}, "tune.choice"),
        ({"space": {"l2": tune.choice([0.1, 1])}, "l2": 1}, "both fixed and in the space"),
        ({"space": {"terms": tune.choice(["curve"])}}, "terms must be"),
        ({"checkpoint": "run"}, "storage_path"),
        ({"callbacks": [tune.logger.CSVLoggerCallback()]}, "CSVLoggerCallback .* storage_path"),
        ({"metric": "accuracy"}, "metric must be one of"),
        ({"scheduler": ASHAScheduler(metric="auc", mode="min")}, "AsyncHyperBand.*mode='min'"),
        ({"scheduler": ASHAScheduler("epoch")}, "counts 'epoch'"),
        ({"scheduler": tune.schedulers.ResourceChangingScheduler()}, "ResourceChangingScheduler"),
        ({"frozen": ["x0"]}, "Pass that model as init"),
        ({"space": {"decay": tune.choice([0, 1])}}, "'decay' without init"),
        ({"space": {"knots": tune.choice([0, 8])}, "init": "old.json"}, "'knots' with init"),
    ],
)
def test_mistakes_in_a_sweep_are_named_before_it_starts(options, message):
    with pytest.raises(fsauc_dist.FsaucError, match=message):
        fsauc_dist.sweep(mixed(), **options)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (["l2"], "an option and its values"),
        (["max_ordre=2"], "Did you mean 'max_order'"),
        (["max_order=2,9"], "from 1 to 5, not 9"),
        (["l2=1,"], "empty"),
        (["l2=1..0.1"], "the lower first"),
        (["l2=auto,0.1..1"], "two numbers alone"),
        (["terms=pairs..tables"], "two numbers alone"),
        (["l2=1", "l2=2"], "twice"),
    ],
)
def test_mistakes_in_the_commands_space(items, message):
    with pytest.raises(fsauc_dist.FsaucError, match=f"In --space .*{message}"):
        space_of(items)


def test_a_sweep_of_updates_forgets_old_rows_that_mislead(one_cpu):
    frame = numbers(3000)
    old = fsauc_dist.fit(frame[:2000].assign(y=lambda f: 1 - f.y), terms="curves")
    new, fixed = frame[2000:], {"init": old, "frozen": ["x0"], "l2": "auto"}
    result = fsauc_dist.sweep(new, scheduler=FIFOScheduler(), **fixed, **LOCAL)
    assert sorted(result.trials.decay) == [0, 0.1, 0.3, 1]
    assert result.best_options["decay"] <= 0.1
    assert_identical(result.best_model, fsauc_dist.fit(new, **fixed, **result.best_options))
    assert list(result.best_model.lineage.action) == ["fit", "update"]


def test_the_command_takes_a_space_beside_the_options_of_a_card(one_cpu, tmp_path, capsys):
    frame, path = shops(1000).assign(prior=lambda f: f.u / 4), tmp_path / "model.json"
    frame.loc[::9, "x"] = -9
    data = write(frame, tmp_path / "data")
    words = (
        "--terms steps --max-tables 4 --special x=-9 --offset prior --bins u=-1,0,1 --time at "
        "--engine local --space crosses=none,x*u --space max-order=1..3"
    )
    app(["sweep", str(data), "-o", str(path), *words.split()], standalone_mode=False)
    assert len(re.findall("finished|stopped", capsys.readouterr().out)) == 2
    options = {"max_tables": 4, "special": {"x": [-9]}, "offset": "prior", "time": "at", **LOCAL}
    expected = fsauc_dist.fit(
        data, terms="steps", bins={"u": [-1, 0, 1]}, crosses=[("x", "u")], **options
    )
    assert_identical(fsauc_dist.load(path), expected)


@pytest.mark.parametrize(
    "given",
    [
        {"scheduler": "pbt"},
        {"searcher": "optunaa"},
        {"callbacks": [len]},
        {"time_budget_s": "60"},
        {"max_concurrent_trials": -1},
    ],
)
def test_what_tune_cannot_take_is_refused_by_name(given):
    with pytest.raises(fsauc_dist.FsaucError, match=next(iter(given))):
        fsauc_dist.sweep(numbers(), **given)


@pytest.mark.parametrize("given", [{"mode": "max"}, {"metric": "auc"}], ids=str)
def test_a_scheduler_may_name_half_of_the_goal(one_cpu, given):
    options = {"space": {"l2": tune.choice([0.1])}, "passes": 1, **LOCAL}
    result = fsauc_dist.sweep(mixed(1500), scheduler=ASHAScheduler(**given), **options)
    assert result.best_options == {"l2": 0.1}
