import dask.dataframe as dd
import fsspec
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import fsauc_dist
from fsauc_dist import FsaucError, fit
from fsauc_dist.engines.dask import embedded_dask
from tests.helpers import assert_identical, mixed, numbers, write


def test_data_checkpoints_models_and_scores_on_s3(tmp_path, s3, small_blocks, capfd):
    (fs, options), frame = s3, mixed(9000)
    fs.put(f"{write(frame, tmp_path)}/", "lake/train/", recursive=True)
    access = {"storage_options": options}
    with embedded_dask(1):
        model = fit("s3://lake/train", passes=1, checkpoint="s3://lake/run", **access)
        model.save("s3://lake/run/model.json", **access)
        for _ in range(2):
            fsauc_dist.predict(
                "s3://lake/run/model.json",
                "s3://lake/train/*.parquet",
                "s3://lake/out",
                overwrite=True,
                **access,
            )
    assert_identical(model, fit(tmp_path, passes=1))
    assert_identical(model, fit("s3://lake/train", passes=1, checkpoint="s3://lake/run", **access))
    assert fs.find("lake/run") == ["lake/run/journal.npz", "lake/run/model.json"]
    assert all(b"made-up" not in fs.cat(path) for path in fs.find("lake/run"))
    assert "made-up-secret" not in "".join(capfd.readouterr())
    assert len(fs.find("lake/out")) == 5 and fs.exists("lake/out/_SUCCESS")
    scores = pd.read_parquet("s3://lake/out", **access).score
    assert scores.tolist() == pytest.approx(model.decision_function(frame))


def test_csv_and_scratch_on_s3(s3):
    (fs, options), frame = s3, numbers(500)
    fs.pipe("lake/a.csv", frame.to_csv(index=False).encode())
    model = fit("s3://lake/a.csv", passes=1, scratch="s3://lake/scratch", storage_options=options)
    assert_identical(model, fit(frame, passes=1))
    assert not fs.find("lake/scratch")
    with pytest.raises(FsaucError, match=r"No such file or folder: s3://lake/b.csv"):
        fit("s3://lake/b.csv", storage_options=options)


class Flaky(MemoryFileSystem):
    protocol = "flaky"
    script = iter(())

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("flaky://"))

    def cat_file(self, path, start=None, end=None, **options):
        return self._open(path).getvalue()[start:end]

    def _open(self, path, mode="rb", **options):
        if next(Flaky.script, False):
            raise ConnectionResetError("reset by https://ann:hunter2@store/bucket")
        return super()._open(path, mode, **options)


def test_passing_read_errors_are_retried(monkeypatch):
    monkeypatch.setattr("fsauc_dist.storage._RETRY_PAUSES", (0, 0))
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    Flaky().pipe("data/a.parquet", numbers().to_parquet())
    Flaky.script = iter([True, True, False, False, True])
    assert_identical(fit("flaky://data", passes=1), fit(numbers(), passes=1))
    Flaky.script = iter([True] * 3)
    with pytest.raises(FsaucError, match=r"Cannot read .*a.parquet: reset by https://store/"):
        fit("flaky://data")


def test_a_mistyped_bucket_is_not_created(s3):
    (fs, options), frame = s3, numbers(500)
    with pytest.raises(FsaucError, match="typo"):
        fsauc_dist.predict(fit(frame, passes=1), frame, "s3://typo/out", storage_options=options)
    assert not fs.exists("typo")


def test_paths_are_literal_and_folder_markers_are_not_files(s3):
    (fs, options), frame = s3, numbers(500)
    for marker in "lake/in[1]", "lake/in[1]/", "lake/in[1]/day=1", "lake/out[1]/":
        fs.call_s3("put_object", Bucket="lake", Key=marker.removeprefix("lake/"))
    fs.pipe_file("lake/in[1]/day=1/a.csv", frame.to_csv(index=False).encode())
    fs.pipe_file("lake/in1/a.csv", b"x0\n1\n")
    fs.pipe_file("lake/out1/scores-000000.parquet", b"mine")
    model, access = fit(frame, solver="exact"), {"storage_options": options}
    for data, overwrite in ("s3://lake/in[1]", False), ("s3://lake/in[1]/*/*.csv", True):
        assert (
            fsauc_dist.predict(model, data, "s3://lake/out[1]", overwrite=overwrite, **access)
            == 500
        )
    names = {name.removeprefix("lake/out[1]/") for name in fs.find("lake/out[1]")} - {""}
    assert names == {"_SUCCESS", "scores-000000.parquet"}
    assert fs.cat_file("lake/out1/scores-000000.parquet") == b"mine"


def test_a_dask_read_from_s3_is_its_files(s3, tmp_path):
    fs, options = s3
    fs.put(f"{write(mixed(), tmp_path)}/", "lake/frame/", recursive=True)
    frame = dd.read_parquet("s3://lake/frame", storage_options=options)
    assert_identical(fit(frame, passes=1), fit(tmp_path, passes=1))


@pytest.mark.parametrize("terms", ["linear", "curves"])
def test_a_file_costs_few_requests(tmp_path, s3, monkeypatch, terms):
    (fs, options), requests = s3, []
    fs.put(f"{write(mixed(40_000), tmp_path, 8)}/", "lake/train/", recursive=True)
    call = type(fs)._call_s3

    def counted(self, method, *args, **keywords):
        requests.append(method)
        return call(self, method, *args, **keywords)

    monkeypatch.setattr(type(fs), "_call_s3", counted)
    model = fit("s3://lake/train", terms=terms, passes=1, storage_options=options)
    assert 8 <= len(requests) <= 5 * 8 * (model.training.reads + 1)  # The labels are one read.
