"""One suite for every engine. Each module that asks for an engine starts its own cluster."""

import os
import pickle
import signal
import time
from contextlib import ExitStack
from unittest import mock

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
import ray
from distributed import Event
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

import fsauc_dist
from fsauc_dist import FSAUCClassifier, FsaucError, FsaucWarning, backtest, drift, evaluate, fit
from fsauc_dist.data.sources.base import Expected
from fsauc_dist.data.sources.open import open_source
from fsauc_dist.engines.dask import embedded_dask
from fsauc_dist.engines.local import local_engine
from fsauc_dist.engines.session import active_client, open_session
from fsauc_dist.options import Options
from fsauc_dist.train import train
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.run import Run
from tests import interrupted
from tests.helpers import assert_identical, mixed, numbers, payments, shops, write
from tests.inputs import k_and_minus_k
from tests.table_models import journeys, odd_journeys, table_model

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.mark.parametrize(
    ("frame", "files", "options"),
    [
        (numbers(30_000), 1, {"refine": 0}),
        (numbers(150_000, 3), 80, {"solver": "exact"}),
        (mixed(20_000, users=3000).sort_values("y"), 6, {"refine": 2, "knots": 5}),
        (mixed(40_000), 5, {"streams": 3, "validation": 0.1, "l2": "cv", "max_fpr": 0.2}),
    ],
    ids=["one file", "a deep tree", "sorted, sparse and refined", "streams"],
)
@pytest.mark.slow
def test_the_model_is_identical(engine, tmp_path, frame, files, options):
    folder = write(frame, tmp_path, files)
    with local_engine(1) as one_thread:
        expected = fit(folder, passes=1, engine=one_thread, **options)
    assert_identical(fit(folder, passes=1, engine=engine, **options), expected)


@pytest.mark.parametrize("engine", ["dask"], indirect=True)
def test_tasks_do_not_follow_a_shared_value_to_one_worker(engine):
    def wait(shared, gate):
        gate.wait()

    def placed():
        return [len(keys) for keys in client.processing().values()]

    client, gate = active_client(), Event()
    stealing = client.cluster.scheduler.extensions["stealing"]  # It would mend a bad placement.
    with open_session(engine) as session, ExitStack() as stack:
        client.sync(stealing.stop)
        stack.callback(client.sync, stealing.start)
        stack.callback(gate.set)
        shared = session.engine.share(bytes(10**6))
        session.engine.result(shared)
        while any(placed()):
            time.sleep(0.01)
        handles = [session.engine.submit(wait, shared, gate) for _ in range(2)]
        while sum(placed()) < len(handles):
            time.sleep(0.01)
        assert placed() == [1, 1]


def test_a_frame_in_memory_is_sent_to_the_workers(engine):
    frame = mixed(10_000)
    assert_identical(fit(frame, passes=1, engine=engine), fit(frame, passes=1, engine="local"))


def test_a_filtered_dask_frame_with_empty_and_one_class_partitions(engine, tmp_path):
    frame = mixed(12_000).sort_values("y").assign(k=np.arange(12_000))
    lazy = dd.read_parquet(write(frame, tmp_path, 6))
    lazy = lazy.assign(x0=lazy.x0 * 2)[(lazy.k < 2000) | (lazy.k >= 4000)].drop(columns="k")
    model = fit(lazy, passes=1, engine=engine)
    assert_identical(model, fit(lazy, passes=1, engine="local"))
    assert model.training.rows == 10_000
    scores, whole = model.decision_function(lazy), lazy.compute()
    np.testing.assert_allclose(scores.compute(), model.decision_function(whole))
    expected = roc_auc_score(whole.y, scores.compute())
    assert fsauc_dist.evaluate(model, lazy, engine=engine).auc == pytest.approx(expected, abs=1e-12)
    found = fsauc_dist.roc_auc_score(lazy.y, scores, engine=engine)
    assert found == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    "change",
    [lambda f: f.shuffle("job"), lambda f: f.assign(x0=f.x0 - f.x0.mean()), lambda f: f.persist()],
    ids=["shuffled", "centred", "persisted"],
)
def test_dask_frames_whose_partitions_share_work(engine, tmp_path, change):
    frame = mixed(6000)
    lazy = change(dd.read_parquet(write(frame, tmp_path, 8)))
    assert fit(lazy, terms="curves").training.rows == 6000
    model = fit(lazy, solver="exact", refine=0)
    np.testing.assert_allclose(
        model.w, fit(frame, solver="exact", refine=0, engine="local").w, atol=1e-6
    )


def test_a_frame_that_differs_between_reads_is_refused(engine):
    lazy = dd.from_pandas(numbers(40_000), 8).map_partitions(
        lambda f: f.assign(x0=np.random.default_rng().random(len(f)))
    )
    with pytest.raises(FsaucError, match=r"partition \d of the Dask DataFrame changed"):
        fit(lazy, passes=1, refine=2, engine=engine)


def test_a_workers_error_arrives_plain(engine, tmp_path):
    write(numbers(), tmp_path)
    numbers().assign(x1=np.inf).to_parquet(tmp_path / "part-9.parquet")
    with pytest.raises(FsaucError, match=r"^Column 'x1' in .*part-9.parquet has infinite"):
        fit(tmp_path, engine=engine)


@pytest.mark.parametrize("engine", ["dask", "ray"], indirect=True)
def test_workers_with_another_version_are_refused(engine, monkeypatch):
    monkeypatch.setattr("fsauc_dist.engines.base.__version__", "99.0")
    message = f"has fsauc_dist {fsauc_dist.__version__}, but this process has 99.0"
    with pytest.raises(FsaucError, match=message):
        fit(numbers(), engine=engine)


@pytest.mark.parametrize("engine", ["dask"], indirect=True)
def test_workers_without_the_package_are_refused(engine):
    client, hide = active_client(), "sys.kept = fsauc_dist; sys.modules['fsauc_dist'] = None"
    client.run(exec, f"import sys, fsauc_dist; {hide}", {})
    try:
        with pytest.raises(FsaucError, match="does not have fsauc_dist"):
            fit(numbers(), engine=engine)
    finally:
        client.run(exec, "import sys; sys.modules['fsauc_dist'] = sys.kept", {})


def test_scores_are_written_by_the_workers(engine, tmp_path):
    frame = mixed(9000).assign(id=np.arange(9000) % 7)
    model = fit(frame, solver="exact", engine="local")
    assert (
        fsauc_dist.predict(
            model, write(frame, tmp_path / "in"), tmp_path / "out", ["id"], engine=engine
        )
        == 9000
    )
    expected = {
        "id": frame.id,
        "score": model.decision_function(frame),
        "probability": model.predict_proba(frame),
    }
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out"), pd.DataFrame(expected))


@pytest.mark.parametrize("engine", ["ray"], indirect=True)
def test_a_ray_dataset(engine, tmp_path):
    frame = mixed(6000)
    data = ray.data.read_parquet(str(write(frame, tmp_path)))
    model = fit(data, solver="exact")
    np.testing.assert_allclose(model.w, fit(frame, solver="exact", engine="local").w, atol=1e-5)
    scores = model.decision_function(data).to_pandas()["score"]
    np.testing.assert_allclose(scores, model.decision_function(frame))

    early, late = frame[:2000].assign(job=None), frame[2000:]
    assert "job=cook" in fit(ray.data.from_pandas([early, late]), solver="exact").coefficients
    with pytest.raises(FsaucError, match=r"job.*same columns"):
        fit(ray.data.from_pandas([late, early.drop(columns="job")]))


@pytest.fixture
def several_shards(monkeypatch):
    monkeypatch.setattr("fsauc_dist.tables.reading._VALUES_A_SHARD", 16_000)


@pytest.mark.parametrize(
    "options",
    [
        {"terms": "tables", "weight": "w", "validation": 0.1, "shard_rows": 12_000},
        {"terms": "tables", "exclude": ["w"], "shard_rows": 1200},
        {"terms": "steps", "time": "at", "exclude": ["w"], "max_tables": 3},
    ],
    ids=["tables, in stages", "a search on the streams", "steps"],
)
def test_a_table_model_is_identical(engine, several_shards, tmp_path, options):
    folder = write(shops(16_000).assign(w=lambda f: f.index % 3 + 1), tmp_path, 4)
    with local_engine(1 if engine != "local" else 3) as threads:
        expected = fit(folder, engine=threads, **options)
    assert_identical(fit(folder, engine=engine, **options), expected)


@pytest.mark.parametrize("engine", ["dask", "ray"], indirect=True)
@pytest.mark.parametrize("options", [{"terms": "curves"}, {"solver": "exact"}], ids=str)
def test_a_backtest_is_identical(engine, tmp_path, options):
    lazy = dd.read_parquet(write(payments(3000), tmp_path, 3))
    lazy = lazy.assign(x=lazy.x * 2)
    tables = (backtest(lazy, time="at", periods=2, engine=e, **options) for e in (engine, "local"))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
def test_checks_and_reasons_are_the_same(tmp_path, engine):
    model, frame = table_model(journeys()), odd_journeys()
    data, expected = write(frame, tmp_path / "data"), model.contributions(frame)
    found, local = (evaluate(model, data, by="origin", engine=e) for e in (engine, "local"))
    assert found.to_dict() == local.to_dict()
    assert_identical(*(model.calibrate(data, engine=e) for e in (engine, "local")))
    pd.testing.assert_frame_equal(*(drift(model, data, engine=e) for e in (engine, "local")))
    with pytest.warns(FsaucWarning, match="'origin'"):
        fsauc_dist.predict(model, data, tmp_path / "out", reasons=1, engine=engine)
    reasons = pd.read_parquet(tmp_path / "out").reason_1
    assert reasons[reasons.notna()].equals(
        expected.drop(columns="base").idxmax(axis=1)[reasons.notna()]
    )

    if engine == "ray":
        lazy = model.contributions(ray.data.from_pandas(frame)).to_pandas()
    else:
        with pytest.warns(FsaucWarning, match="'origin'") as caught:
            lazy = model.contributions(dd.from_pandas(frame, 1)).compute()
            for _ in range(100):  # A worker's warning comes by another route than its result.
                time.sleep(0.05 * (not caught))
    np.testing.assert_allclose(lazy[expected.columns].to_numpy(float), expected)


@pytest.mark.parametrize("engine", ["dask"], indirect=True)
def test_cross_validation_on_a_dask_client(engine):
    frame = numbers(2000)
    X, y = frame.drop(columns="y"), frame.y
    on_client, local = (
        cross_val_score(FSAUCClassifier(passes=1, engine=where), X, y, cv=2, scoring="roc_auc")
        for where in (active_client(), "local")
    )
    assert list(on_client) == list(local)
    for where in "auto", "dask", active_client():  # Each of the two fits fills a worker.
        with joblib.parallel_config(backend="dask"):
            estimator = FSAUCClassifier(passes=1, engine=where)
            nested = cross_val_score(estimator, X, y, cv=2, scoring="roc_auc", n_jobs=2)
        assert list(nested) == list(local)
    saved = pickle.dumps(estimator.fit(X, y))
    assert pickle.loads(saved).score(X, y) == estimator.score(X, y)


@pytest.mark.cluster
def test_an_adaptive_cluster_with_no_worker_starts_one():
    with embedded_dask(1, processes=False, protocol="tcp://") as client:
        client.cluster.scale(0)
        while client.nthreads():
            time.sleep(0.01)
        client.cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        with pytest.warns(FsaucWarning, match="no workers yet"):
            model = fit(numbers(500), passes=1, engine=client)
    assert_identical(model, fit(numbers(500), passes=1, engine="local"))


@pytest.mark.parametrize("engine", ["ray"], indirect=True)
def test_a_ray_dataset_is_filtered_and_left_as_it_was(engine):
    data = ray.data.from_arrow(pa.table({"K": range(9), "other": range(9)}))
    with open_session(engine, where=[("other", ">", 6)]) as session:
        source = open_source(data, session, Expected(needed=["k"]))
        mapped = source.map_rows(k_and_minus_k, ["k"], 99, ["a", "b"])
        assert mapped.to_pandas().b.tolist() == [-7, -8]
        assert k_and_minus_k(source.partitions(["k"])[0].batches(["k"], 9))[:, 0].tolist() == [7, 8]
    assert not data.context.execution_options.preserve_order


def worker_processes(engine):
    if engine == "dask":
        active_client().wait_for_workers(2)
        return list(active_client().run(os.getpid).values())
    return [
        p.pid
        for p in psutil.Process().children(recursive=True)
        if p.name().startswith("ray::") and "Agent" not in p.name()
    ]


@pytest.mark.parametrize("engine", ["dask"], indirect=True)
def test_what_a_lost_worker_held_in_its_lane_is_made_again(engine):
    def hold(k):
        return k, os.getpid()

    def visit(held):
        return *held, os.getpid()

    def visits():
        handles = [dask.submit(visit, own, lane=k) for k, own in enumerate(held)]
        return list(map(dask.result, handles))

    worker_processes(engine)
    with open_session(engine) as session:
        dask = session.engine
        held = [dask.submit(hold, k, lane=k) for k in range(2)]
        (_, lost, visitor), kept = visits()
        assert lost == visitor != kept[1] == kept[2]
        os.kill(lost, signal.SIGKILL)
        (k, maker, _), _ = visits()
        assert k == 0 and maker != lost
        worker_processes(engine)
        dask.share(None)  # The new worker takes the empty lane.
        assert visits()[1] == kept


@pytest.mark.parametrize("engine", ["dask", "ray"], indirect=True)
def test_killing_one_worker_and_then_all_changes_nothing(engine, tmp_path):
    folder, reads = write(numbers(90_000), tmp_path / "data", 30), tmp_path / "reads"

    def counted(part):
        with reads.open("a") as file:
            file.write(".")
        return part

    lazy = dd.read_parquet(folder)
    lazy, killed = lazy.map_partitions(counted, meta=lazy._meta), []
    expected = fit(lazy, passes=1, engine="local")
    reads.unlink()

    moments = [(10, 1), (22, None)]  # After so many reads, so many workers

    def kill(event, count):
        """Events are no clock: while a worker is missing, there is only one for each stage."""
        if event == "training" and moments and len(reads.read_text()) >= moments[0][0]:
            for pid in worker_processes(engine)[: moments.pop(0)[1]]:
                os.kill(pid, signal.SIGKILL)
                killed.append(pid)

    assert_identical(interrupted.fit_watched(lazy, kill, engine, passes=1), expected)
    assert not moments and len(killed) >= 2  # Ray may not yet have replaced the first.
    assert 30 <= len(reads.read_text()) <= 50  # Only the stages in flight are read again.


@pytest.mark.parametrize("engine", ["dask", "ray"], indirect=True)
def test_killing_a_worker_while_tables_grow_changes_nothing(engine, several_shards, tmp_path):
    folder, killed = write(shops(16_000), tmp_path, 4), []
    options = {"terms": "tables", "shard_rows": 12_000}

    def kill(*point):
        if point == ("growing tables", 1) or (point[0].startswith("stream") and len(killed) == 1):
            killed.append(worker_processes(engine)[0])
            os.kill(killed[-1], signal.SIGKILL)

    found = interrupted.fit_watched(folder, kill, engine, **options)
    assert len(killed) == 2
    assert_identical(found, fit(folder, engine="local", **options))


@pytest.mark.parametrize("engine", ["ray"], indirect=True)
def test_a_fit_inside_an_actor_that_holds_every_core(engine):
    @ray.remote(num_cpus=2)
    class Trainer:
        def fit(self, frame):
            return fsauc_dist.fit(frame)

    frame, actor = numbers(500), Trainer.remote()
    model = ray.get(actor.fit.remote(frame), timeout=120)
    ray.kill(actor)
    assert_identical(model, fsauc_dist.fit(frame, engine="local"))


@pytest.mark.parametrize("engine", ["ray"], indirect=True)
def test_a_shuffled_ray_dataset_is_computed_once(engine, tmp_path):
    rows = numbers(1000).assign(id=range(1000))
    model = fsauc_dist.fit(rows, exclude=["id"], engine="local")
    shuffled = ray.data.from_pandas(rows).repartition(4).random_shuffle()
    fsauc_dist.predict(model, shuffled, tmp_path / "out", keep=["id"])
    assert sorted(pd.read_parquet(tmp_path / "out").id) == list(range(1000))


@pytest.mark.parametrize(("terms", "most_tasks"), [("linear", 120), ("tables", 200)])
def test_more_workers_change_no_model_and_a_small_fit_takes_few_tasks(terms, most_tasks):
    frame, models = shops(6000), []
    for workers in 1, 7:
        with local_engine(workers) as engine, open_session("local") as session:
            options, calls = Options.of(terms=terms), mock.Mock(wraps=engine._submit)
            dataset = Dataset.open(frame, None, options, session)
            with mock.patch.object(engine, "_submit", calls):
                models.append(train(Run(dataset, options, engine)))
            assert calls.call_count < most_tasks
    assert_identical(*models)
