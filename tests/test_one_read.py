"""The pilot sees a few partitions. Nothing may be lost to that, and the rest are read once."""

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem
from sklearn.metrics import roc_auc_score

from fsauc_dist import evaluate, fit
from fsauc_dist.data.columns import Batch
from fsauc_dist.data.reader import fingerprint
from fsauc_dist.engines.session import open_session
from fsauc_dist.linear.fit import fit_linear
from fsauc_dist.options import Options
from fsauc_dist.training.dataset import Dataset
from fsauc_dist.training.run import Run
from tests.helpers import mixed, numbers, write

pytestmark = pytest.mark.usefixtures("small_blocks")
ALONE = {"refine": 0, "passes": 1}
ROWS, FILES = 80_000, 20


class Counting(AbstractFileSystem):
    """Local files, whose bytes are counted as they are fetched."""

    protocol, fetched = "counting", 0

    def ls(self, path, detail=True, **options):
        return LocalFileSystem().ls(self._strip_protocol(path), detail)

    def info(self, path, **options):
        return LocalFileSystem().info(self._strip_protocol(path))

    def cat_file(self, path, start=None, end=None, **options):
        content = LocalFileSystem().cat_file(self._strip_protocol(path), start, end)
        Counting.fetched += len(content)
        return content

    def _open(self, path, mode="rb", cache_type="none", **options):
        class File(AbstractBufferedFile):
            def _fetch_range(self, start, end):
                return self.fs.cat_file(self.path, start, end)

        return File(self, path, mode, cache_type=cache_type)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((200_000, 16), {"passes": 1, "refine": 0}),
        ((200_000, 16), {"passes": 1}),
        ((200_000, 16), {"solver": "exact"}),
        ((24_000, 260), {}),
    ],
)
def test_the_files_are_read_once_counted_at_the_source(tmp_path, monkeypatch, shape, options):
    """The limits are cut so that the wide rows, with default options, count as large data."""
    monkeypatch.setattr("fsauc_dist.linear.holding.PILOT_BYTES", 2**23)
    monkeypatch.setattr("fsauc_dist.linear.settings.BLOCK_BYTES", 2**22)
    monkeypatch.setattr("fsauc_dist.linear.settings._PASS_VALUES", 10**6)
    monkeypatch.setattr("fsauc_dist.linear.statistics.MAX_BYTES", 2**21)
    fsspec.register_implementation("counting", Counting, clobber=True)
    folder, Counting.fetched = write(numbers(*shape), tmp_path, 16), 0
    model = fit(f"counting://{folder}", **options)
    assert 1 <= Counting.fetched / sum(f.stat().st_size for f in folder.iterdir()) <= 1.15
    assert model.training.reads == 1


def test_the_final_statistics_and_gaps_are_exact(tmp_path):
    frame = numbers(ROWS)
    model = fit(write(frame, tmp_path, FILES), **ALONE)
    x, y = frame.drop(columns="y").to_numpy(), frame.y == 1
    S, q = sum(np.cov(x[c].T, ddof=0) for c in (y, ~y)), x[y].mean(0) - x[~y].mean(0)
    least = 1 - q @ np.linalg.solve(S + np.outer(q, q) + 10 / y.sum() * np.diag(np.diag(S)) / 2, q)
    np.testing.assert_allclose(model.history.loss - model.history.gap, least, rtol=1e-12)
    assert model.history.gap.iloc[-1] < 1e-3 and model.history.rows.sum() == ROWS
    assert (model.training.rows, model.training.positives) == (ROWS, y.sum())
    assert model.encoding.axes[0].fill == pytest.approx(frame.x0.mean())


@pytest.fixture
def one_refit(monkeypatch):
    """Wide rows are calibrated by up to five more fits, which only rescale the weights."""
    monkeypatch.setattr("fsauc_dist.linear.settings.refits", lambda problem: 1)
    monkeypatch.setattr("fsauc_dist.linear.settings.BLOCK_BYTES", 2**20)


def exact(frame):
    """The direction of the square loss's minimiser."""
    x, y = frame.drop(columns="y").to_numpy(), frame.y == 1
    return np.linalg.solve(np.cov(x[y].T) + np.cov(x[~y].T), x[y].mean(0) - x[~y].mean(0))


def in_one_file(number):
    frame = numbers(ROWS).assign(job=["a", "b"] * (ROWS // 2))
    late = (frame.index // (ROWS // FILES) == number) & (np.arange(ROWS) % 10 < 1 + 5 * frame.y)
    return frame, late


@pytest.mark.parametrize(
    ("number", "options", "column", "value"),
    [
        (5, ALONE, "job", "new"),
        (5, ALONE, "x1", np.nan),
        (FILES - 1, ALONE, "job", None),
        (5, {"solver": "exact"}, "job", None),
        (5, {"solver": "exact"}, "x1", np.nan),
        (5, {"terms": "curves"}, "job", "new"),
    ],
)
@pytest.mark.filterwarnings("ignore::fsauc_dist.FsaucWarning")
def test_a_level_or_gap_of_one_file_is_learnt(tmp_path, number, options, column, value):
    frame, late = in_one_file(number)
    frame.loc[late, column] = value
    model = fit(write(frame, tmp_path, FILES), **{"passes": 1} | options)
    # Unlearnt, it would be under 0.33. The square loss's own optimum gives about 0.5.
    assert 0.46 < model.predict_proba(frame[late]).mean() < frame.y[late].mean() + 0.04
    assert model.training.reads <= (1 if options == ALONE else 2)


def test_the_validation_auc_and_the_fingerprint_count_the_late_rows(tmp_path):
    frame, late = in_one_file(5)
    frame.loc[late, "x1"] = np.nan
    folder, held = write(frame, tmp_path, FILES), frame[15_000:30_000]
    model = fit(folder, validation=held, **ALONE)
    assert model.training.validation_auc == pytest.approx(evaluate(model, held).auc)
    assert model.training.validation_auc > model.history.validation_auc.iloc[-1] + 0.005

    options = Options.of(**ALONE)
    with open_session("local") as session:
        found = fit_linear(
            Run(Dataset.open(folder, 0.3, options, session), options, session.engine)
        )
    batch = Batch(pa.record_batch(frame), "")
    assert found.fingerprint == fingerprint(batch, frame.y.to_numpy(), frame.columns.drop("y"))


def test_a_column_that_is_empty_in_the_pilot_costs_more_reads_and_is_learnt(tmp_path, capsys):
    frame, late = in_one_file(5)
    model = fit(
        write(frame.assign(z=frame.x0.where(late)), tmp_path, FILES), progress=True, **ALONE
    )
    assert model.coefficients["z:missing"] < -1
    assert "no values in 'z', so the data is read again" in capsys.readouterr().err


def test_levels_that_change_with_time_are_all_learnt(tmp_path):
    frame = numbers(ROWS).assign(day=(np.arange(ROWS) // (ROWS // FILES)).astype(str))
    folder = write(frame, tmp_path, FILES)
    found, expected = fit(folder, **ALONE), fit(frame, solver="exact", refine=0)
    assert set(found.coefficients.index) == set(expected.coefficients.index)
    assert evaluate(found, frame).auc > evaluate(expected, frame).auc - 0.002


@pytest.mark.parametrize("columns", [5, 300])
@pytest.mark.slow
def test_huge_values_of_one_file_do_not_spoil_the_model(tmp_path, columns, one_refit):
    frame = numbers(20_000, columns)
    frame.iloc[:, 5:-1] -= np.outer(frame.y, np.linspace(0.8, -0.4, columns)[5:])
    frame.loc[5000:5999, "x1"] *= 1000
    found, expected = fit(write(frame, tmp_path, FILES), **ALONE), exact(frame)
    best = roc_auc_score(frame.y, frame.drop(columns="y") @ expected)
    assert evaluate(found, frame).auc > best - 0.005


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("terms", ["linear", "curves"])
@pytest.mark.slow
def test_rare_positives_in_two_files_are_found(tmp_path, lazy, terms):
    frame = numbers(ROWS, rate=0.01)
    order = np.where(frame.y, np.where(frame.index % 2, 5.5, 9.5) * ROWS / FILES, frame.index)
    folder = write(frame.iloc[np.argsort(order, kind="stable")], tmp_path, FILES)
    data = dd.read_parquet(folder).map_partitions(lambda part: part) if lazy else folder
    model = fit(data, terms=terms, passes=1)
    assert model.training.positives == frame.y.sum()
    assert evaluate(model, frame).auc > evaluate(fit(frame, solver="exact"), frame).auc - 0.005


@pytest.mark.parametrize("options", [{}, {"validation": 0.2}])
@pytest.mark.slow
def test_a_lazy_frame_of_unequal_partitions_is_computed_once(options):
    frame, computed = mixed(ROWS), []
    cuts = [
        0,
        *np.sort(np.random.default_rng(0).integers(4000, ROWS - 4000, 13)),
        ROWS - 4000,
        ROWS,
    ]

    def part(k):
        computed.append(k)
        return frame[cuts[k] : cuts[k + 1]]

    model = fit(dd.from_map(part, range(15), meta=frame[:0]), passes=1, **options)
    assert sorted(computed) == list(range(15))
    assert (
        model.training.rows
        == model.history.rows.sum()
        == pytest.approx(ROWS * (1 - options.get("validation", 0)), rel=0.01)
    )
    assert evaluate(model, frame).auc > evaluate(fit(frame, solver="exact"), frame).auc - 0.002


def test_tables_compute_a_lazy_frame_for_its_labels_and_once_more():
    frame, computed = mixed(6000), []
    lazy = dd.from_map(lambda k: computed.append(k) or frame[k::3], range(3), meta=frame[:0])
    assert fit(lazy, terms="pairs").training.rows == len(frame)
    assert sorted(computed) == [0, 0, 1, 1, 2, 2]


def test_a_lazy_frame_whose_middle_is_all_positive_is_read_again(tmp_path):
    frame = numbers(ROWS)
    middle = frame[4000:-4000].sort_values("y", kind="stable")
    parts = [
        frame[:4000],
        *(middle[k : k + 4000] for k in range(0, ROWS - 8000, 4000)),
        frame[-4000:],
    ]
    computed = []
    lazy = dd.from_map(lambda k: computed.append(k) or parts[k], range(FILES), meta=frame[:0])
    model = fit(lazy, **ALONE)
    assert FILES * 1.5 < len(computed) == pytest.approx(FILES * model.training.reads, abs=1)
    assert model.history.gap.iloc[-1] < 1e-3 and model.training.rows == ROWS


@pytest.mark.slow
def test_wide_rows_are_not_tied_to_the_pilots_means(tmp_path, monkeypatch, one_refit):
    monkeypatch.setattr("fsauc_dist.linear.holding.PILOT_BYTES", 2**23)
    frame = numbers(30_000, 300)
    frame.iloc[:, :-1] -= 0.85 * np.outer(frame.y, np.linspace(0.8, -0.4, 300))
    found, expected = fit(write(frame, tmp_path, FILES), **ALONE), exact(frame)
    assert found.training.reads == 1 and np.corrcoef(found.w, expected)[0, 1] > 0.97


@pytest.mark.slow
def test_wide_rows_read_once_are_nearly_as_good_as_the_exact_solution(
    tmp_path, monkeypatch, one_refit
):
    monkeypatch.setattr("fsauc_dist.linear.holding.PILOT_BYTES", 2**22)
    frame, truth = numbers(60_000, 260, rate=0.05), np.linspace(0.8, -0.4, 260)
    frame.iloc[:, :-1] -= 0.9 * np.outer(frame.y, truth)
    path, truth = write(frame, tmp_path, 20), truth / np.linalg.norm(truth)
    found = fit(path, **ALONE).w
    noise = [w @ w / (w @ truth) ** 2 - 1 for w in (found, exact(frame))]
    assert noise[0] < 1.3 * noise[1]


@pytest.mark.parametrize("options", [{"passes": 1}, {"passes": 3}, {"terms": "curves"}])
@pytest.mark.slow
def test_an_id_of_pure_noise_gives_no_confident_probabilities(options, one_refit):
    rng = np.random.default_rng(0)
    train, test = (
        pd.DataFrame(
            {"id": rng.integers(0, 6000, 30_000).astype(str), "y": rng.random(30_000) < 0.1}
        )
        for _ in range(2)
    )
    p = fit(train, **options).predict_proba(test)
    assert p.std() < 0.015 and p.mean() == pytest.approx(0.1, abs=0.012)
