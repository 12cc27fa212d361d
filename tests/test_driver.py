"""What passes through the driver must grow with the model and the stages, and not with the rows."""

import json
import logging
import pickle
import re
from collections import Counter

import numpy as np
import pytest

import fsauc_dist
from fsauc_dist.engines.local import LocalEngine, local_engine
from fsauc_dist.scoring.sorting import Runs
from tests.helpers import assert_identical, mixed, numbers, payments, run_command, write

pytestmark = pytest.mark.usefixtures("small_blocks")


class Counting(LocalEngine):
    """Each fetch is a barrier."""

    barriers = received = shared = 0

    def _share(self, value):
        self.shared += len(pickle.dumps(value))
        return value

    def _fetch(self, handles):
        values = super()._fetch(handles)
        self.barriers += 1
        self.received += len(pickle.dumps(values))
        return values


@pytest.fixture
def small_samples(monkeypatch):
    for name, size in {
        "linear.statistics.MAX_ROWS": 500,
        "linear.statistics.REFERENCE_ROWS": 200,
        "linear.settings.REFERENCE_ROWS": 200,
        "linear.stages.JUDGING_ROWS": 200,
        "tables.reading._REFERENCE_ROWS": 200,
        "tables.reading._SHOWN_VALUES": 2000,
        "scoring.ranking._ROWS_IN_MEMORY": 0,
        "core.roc._RESOLUTION": 256,
    }.items():
        monkeypatch.setattr(f"fsauc_dist.{name}", size)


JOBS = {
    "one stream": lambda data, engine: fsauc_dist.fit(data, engine=engine, **HASHED),
    "streams": lambda data, engine: fsauc_dist.fit(data, engine=engine, streams=3, **HASHED),
    "tables": lambda data, engine: fsauc_dist.fit(
        data, engine=engine, terms="curves", shard_rows=4000
    ),
}
HASHED = {"passes": 1, "stages": 4, "max_levels": 10, "hash_bits": 14, "refine": 0}


@pytest.mark.parametrize("job", JOBS)
def test_a_fits_barriers_and_bytes_at_two_sizes(tmp_path, small_samples, job):
    found = []
    for times in 1, 4:
        frame = mixed(60_000 * times, users=500)
        JOBS[job](write(frame, tmp_path / str(times), 40 * times), engine := Counting(2))
        found.append(np.array([engine.barriers, engine.received + engine.shared]))
        engine.close()
    assert (found[1] < 1.5 * found[0]).all() and found[1][0] < 100


def test_an_evaluation_sorts_on_the_workers_and_keeps_its_runs(tmp_path, small_samples):
    model, frame = fsauc_dist.fit(numbers()), numbers(200_000)
    data, scratch, engine = write(frame, tmp_path / "data", 4), tmp_path / "scratch", Counting(2)
    result = fsauc_dist.evaluate(model, data, engine=engine, scratch=scratch)
    engine.close()
    assert engine.received < len(frame) and list(scratch.rglob("*/*"))
    top = np.sort(model.decision_function(frame))[-2000]
    assert result.cutoffs(0.01).threshold.item() == top
    copy = pickle.loads(pickle.dumps(result))
    del result
    assert not list(scratch.iterdir()) and copy.cutoffs(0.01).threshold.item() == top


def test_an_evaluation_where_the_workers_cannot_see_the_folder(small_samples, monkeypatch):
    model, frame = fsauc_dist.fit(numbers()), numbers(20_000)
    monkeypatch.setattr("fsauc_dist.scoring.sorting._RANGE_ROWS", 3000)
    monkeypatch.setattr("fsauc_dist.scoring.ranking.TASK_ROWS", 500)
    monkeypatch.setattr("fsauc_dist.terms.encoding.batch_rows", lambda width: 300)
    expected = fsauc_dist.evaluate(model, frame)
    monkeypatch.setattr(Runs, "is_in_sight", False)
    found = fsauc_dist.evaluate(model, frame)
    assert (found.rows, found.auc) == (len(frame), pytest.approx(expected.auc, abs=1e-12))
    assert found.cutoffs().threshold.tolist() == expected.cutoffs().threshold.tolist()


def test_streams_decode_a_row_group_once_and_alike_on_any_workers(tmp_path, monkeypatch):
    folder, models = write(numbers(60_000), tmp_path, 6), []
    monkeypatch.setattr("fsauc_dist.linear.holding.PILOT_BYTES", 2**16)
    for workers in 1, 4, 9:
        with local_engine(workers) as engine:
            models.append(fsauc_dist.fit(folder, streams=4, passes=1, refine=0, engine=engine))
    monkeypatch.setattr("fsauc_dist.linear.stages._LARGEST_PREPARED", 0)
    again = fsauc_dist.fit(folder, streams=4, passes=1, refine=0)
    assert max(model.training.reads for model in models) < 1.3 < 3 < again.training.reads
    for model in models:
        assert_identical(model, again)


def test_streams_learn_rare_levels_about_as_well_as_one():
    rng, effects = np.random.default_rng(0), np.random.default_rng(1).normal(size=20_000)
    ids = rng.integers(20_000, size=300_000)
    frame = numbers(len(ids))[["x0"]].assign(user=ids.astype(str))
    frame["y"] = effects[ids] + frame.x0 + rng.logistic(size=len(ids)) > 1
    fits = (fsauc_dist.fit(frame[50_000:], streams=k, passes=1, refine=0) for k in (1, 8))
    one, eight = (fsauc_dist.evaluate(model, frame[:50_000]).auc for model in fits)
    assert eight > one - 0.004


def test_a_backtest_skips_files_by_their_times(tmp_path, monkeypatch):
    from fsauc_dist.data.sources.parquet_file import RowGroups

    reads, batches = Counter(), RowGroups.batches

    def counted(self, columns, rows):
        reads[self.file.path] += len(columns) > 2
        return batches(self, columns, rows)

    monkeypatch.setattr(RowGroups, "batches", counted)
    monkeypatch.setattr("fsauc_dist.data.sources.parquet.PARTITION_BYTES", 1)
    folder = write(payments(5000).sort_values("at"), tmp_path, 5)
    fsauc_dist.backtest(folder, "y", time="at", periods=4, passes=1)
    assert [reads[path] for path in sorted(reads)] == [4, 4, 3, 2, 1]


def test_the_log_and_the_summary_say_where_the_time_goes(tmp_path, caplog):
    data = write(numbers(60_000), tmp_path / "data", 20)
    with caplog.at_level(logging.INFO, "fsauc_dist"):
        model = fsauc_dist.fit(data, passes=1, checkpoint=tmp_path / "run")
        assert "Resuming" not in caplog.text
        fsauc_dist.fit(data, passes=1, checkpoint=tmp_path / "run")
    assert re.search(r"training: 60,000 of 60,000 rows, [\d,]+ rows/s, 0:00:00 left", caplog.text)
    assert "Resuming from the checkpoint" in caplog.text and re.search(r"Time .* s: ", str(model))
    assert model.training.seconds["training"] >= 0.9 * model.history.seconds.sum()


def test_the_plan_reads_a_sample_and_foresees_the_stages(tmp_path, monkeypatch, capsys):
    data = write(numbers(400_000), tmp_path / "data", 200)
    monkeypatch.setattr("fsauc_dist.planning.PILOT_BYTES", 2**19)
    monkeypatch.chdir(tmp_path)
    training = fsauc_dist.fit(data, passes=2).training
    code, out, _ = run_command(monkeypatch, capsys, "fit", data, "--passes", 2, "--plan")
    assert code == 0 and not list(tmp_path.glob("*.json")) and "400,000" in out
    assert f"{len(training.stages)} stages" in out and "about 2, and" in out

    def plan(*flags):
        return json.loads(
            run_command(monkeypatch, capsys, "fit", data, *flags, "--plan", "--json")[1]
        )

    assert "Memory a worker" in plan("--terms", "tables")
    assert (
        plan("--solver", "exact", "--refine", 0)["Phases"]
        == "pilot, the exact solution, calibration"
    )
    assert plan("--passes", 1, "--refine", 2)["Reads of the data"].startswith("about 4.9,")
