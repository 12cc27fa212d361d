"""Bytes held and bytes read."""

import io
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fsauc_dist.data.columns import Batch
from fsauc_dist.data.sources import base, footer, parquet_file
from tests.helpers import ROOT, numbers, write
from tests.inputs import batches


def test_a_batch_is_sent_or_spilled_without_the_table_that_it_was_cut_from():
    codes = pa.array(["a", "b", None, "c"] * 25_000)
    table = pa.record_batch({"x": np.arange(100_000), "t": codes, "d": codes.dictionary_encode()})
    sent = pickle.dumps(Batch(table.slice(1001, 1000), "there"))
    assert len(sent) < table.nbytes / 50
    assert pickle.loads(sent) == Batch(table.slice(1001, 1000), "there")


@pytest.mark.parametrize("form", ["memory", "dictionary", "plain"])
def test_long_text_comes_in_batches_of_bounded_bytes(tmp_path, monkeypatch, form):
    for module in base, parquet_file:
        monkeypatch.setattr(module, "BATCH_BYTES", 2**20)
    monkeypatch.setattr(parquet_file, "_SMALL_BYTES", 2**20)
    texts = [str(k % 5) * 10_000 for k in range(2000)]
    data = pa.table({"t": texts})
    if form != "memory":
        pq.write_table(data, data := tmp_path / "a.parquet", use_dictionary=form != "plain")
    found = batches(data, ["t"])
    assert [text for table in found for text in table["t"].to_pylist()] == texts
    assert max(map(len, found)) * 10_000 <= 2**20
    if form != "memory":  # Nor is a batch a slice of something larger.
        assert max(table.get_total_buffer_size() for table in found) <= 2**21


@pytest.mark.parametrize("whole", [True, False])
def test_short_text_does_not_cut_batches_at_row_groups(tmp_path, monkeypatch, whole):
    monkeypatch.setattr(parquet_file, "_fits_whole", lambda _: whole)
    texts = [f"user {k}" for k in range(2500)]
    pq.write_table(pa.table({"t": texts}), tmp_path / "a.parquet", row_group_size=700)
    found = batches(tmp_path, ["t"])
    assert list(map(len, found)) == [1000, 1000, 500]
    assert [text for table in found for text in table["t"].to_pylist()] == texts


def test_reading_the_label_and_then_all_rows_costs_little_more_than_the_files(
    tmp_path, monkeypatch
):
    counts, frame = [], numbers(8000)

    class Counted(io.FileIO):
        def read(self, size=-1):
            counts.append(len(content := super().read(size)))
            return content

    folder = write(frame, tmp_path)
    monkeypatch.setattr(footer.pa, "OSFile", Counted)
    for columns in ["y"], list(frame):
        assert sum(map(len, batches(folder, columns))) == 8000
    assert 1 <= sum(counts) / sum(path.stat().st_size for path in folder.iterdir()) < 1.1


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
@pytest.mark.slow
def test_an_interrupt_during_a_csv_read_ends_cleanly(tmp_path, monkeypatch, number, status):
    rows = "".join(f"{x},{x > 0:d}\n" for x in np.linspace(-1, 1, 1000))
    (tmp_path / "a.csv").write_text("x,y\n" + rows * 1500)
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    command = [sys.executable, "-m", "fsauc_dist", "fit", tmp_path / "a.csv", "-o", tmp_path / "m"]
    process = subprocess.Popen(
        command,
        cwd=ROOT,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and not list(temporary.glob("*/*.parquet")):
        time.sleep(0.005)
    process.send_signal(number)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == status and not list(temporary.iterdir())
