"""Memory, scheduling, row order and streams at scale, on synthetic data. Name the parts to run."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pyarrow.parquet as pq
from scipy.stats import norm

import fsauc_dist
from benchmarks import synthetic
from benchmarks.measure import in_fresh_process, peak_memory, print_row, timed
from fsauc_dist.engines.dask import embedded_dask
from fsauc_dist.engines.local import local_engine
from fsauc_dist.training.plan import deal, make_plan

ALONE = {"refine": 0, "passes": 1}


def fit_once(path: str, terms: str) -> None:
    options = ALONE if terms == "linear" else {"terms": terms}
    fsauc_dist.fit(synthetic.gaussian()(20_000, 0), **options)  # Loads the compiled code.
    print(json.dumps({"seconds": timed(lambda: fsauc_dist.fit(path, **options))[0]}))


def _one_row_group(rows: int) -> Path:
    path = synthetic.FOLDER / f"one-row-group-{rows}.parquet"
    if not path.exists():
        pq.write_table(synthetic.gaussian()(rows, 0), path, row_group_size=rows)
    return path


def growth() -> None:
    def files(rows: int, count: int) -> Path:
        return synthetic.write("dense", synthetic.gaussian(), rows * count, count)

    layouts = {
        "Files of 250,000 rows: 8, then 80": lambda k: files(250_000, 8 * k),
        "One row group: 1.5M rows, then 15M": lambda k: _one_row_group(k * 1_500_000),
        "Files of 400 rows: 1,000, then 10,000": lambda k: files(400, 1000 * k),
        "Files of 1,500 rows: 1,000, then 10,000": lambda k: files(1500, 1000 * k),
        "Tables, on files of 250,000 rows: 8, then 80": lambda k: files(250_000, 8 * k),
    }
    print_row("Ten times the rows", "Peak MB", "Seconds", header=True)
    for name, layout in layouts.items():
        terms = "tables" if name.startswith("Tables") else "linear"
        a, b = (in_fresh_process("benchmarks.scale", "--fit", layout(k), terms) for k in (1, 10))
        cells = (
            f"{a[k]:,.{digits}f} → {b[k]:,.{digits}f} (×{b[k] / a[k]:.2f})"
            for k, digits in (("peak_mb", 0), ("seconds", 1))
        )
        print_row(name, *cells)


def flights() -> None:
    """Tables on public data: on threads, and on workers of 1 GB. Each takes its best of three."""
    folder = Path(os.environ["FSAUC_DATA"], "flights")
    frame, test = dd.read_parquet(folder / "train.parquet"), folder / "test.parquet"
    print_row("flights", "Seconds", "AUC", "Largest process, MB", "Workers lost", header=True)
    for terms, workers in ("tables", 0), ("tables", 1), ("tables", 2), ("steps", 2):
        cluster = embedded_dask(workers, memory_limit="1GB") if workers else nullcontext()
        with cluster as client, peak_memory() as peak:
            first = set(client.nthreads()) if client else set()
            fits = [timed(partial(fsauc_dist.fit, frame, "late", terms=terms)) for _ in range(3)]
            lost = len(first - set(client.nthreads())) if client else ""
        auc = fsauc_dist.evaluate(fits[0][1], test).auc
        name = f"{terms}, {workers} Dask workers" if workers else f"{terms}, threads"
        seconds = min(seconds for seconds, _ in fits)
        print_row(name, f"{seconds:.1f}", f"{auc:.4f}", f"{peak['largest']:.0f}", lost)


def bytes_read() -> None:
    """As the kernel counts them for this process, and as a local S3 server sends them."""
    import psutil
    import s3fs
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    folder = synthetic.write("dense", synthetic.gaussian(), 4_000_000, 16)
    size, process = sum(path.stat().st_size for path in folder.iterdir()), psutil.Process()
    fsauc_dist.fit(synthetic.gaussian()(20_000, 0), refine=0)  # Loads the compiled code.
    before = process.io_counters().read_chars
    fsauc_dist.fit(folder, refine=0)
    print(
        f"Local files: {(process.io_counters().read_chars - before) / size:.3f} times their bytes"
    )

    backend, sent = DomainDispatcherApplication(create_backend_app), []

    def counting(environ, start_response):  # type: ignore[no-untyped-def]
        for part in backend(environ, start_response):
            sent.append(len(part))
            yield part

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, counting, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    options = {
        "endpoint_url": f"http://127.0.0.1:{server.port}",
        "key": "made-up",
        "secret": "made-up",
    }
    fs = s3fs.S3FileSystem(**options)
    fs.mkdir("lake")
    fs.put(f"{folder}/", "lake/train/", recursive=True)
    sent.clear()
    fsauc_dist.fit("s3://lake/train", refine=0, storage_options=options)
    print(f"S3: {sum(sent) / size:.3f} times their bytes")
    server.shutdown()


class _Nothing:
    def __init__(self, *arguments: object) -> None:
        pass

    def merge(self, other: "_Nothing") -> "_Nothing":
        return self


def planning() -> None:
    titles = "Plan, 1 stream", "Plan, 64 streams, sorted labels", "Scheduling empty tasks locally"
    print_row("Partitions", *titles, header=True)
    fixed = {"stages": 13, "passes": 1, "block_rows": 300_000, "drifting": False, "seed": 0}

    def plan(counts: np.ndarray, streams: int) -> None:
        deal(make_plan(counts, uneven=streams > 1, **fixed), 13, streams)

    for n in 10_000, 100_000:
        counts = np.tile([245_000, 5000], (n, 1))
        with local_engine() as engine:
            jobs = [partial(plan, counts, streams) for streams in (1, 64)]
            jobs.append(partial(engine.merged, (engine.submit(_Nothing) for _ in range(n)), n))
            print_row(f"{n:,}", *(f"{timed(job)[0]:.2f} s" for job in jobs))
    with embedded_dask(2):
        for n in 20, 200, 2000:  # The first warms the workers.
            frame = dd.from_map(lambda k: synthetic.gaussian(5, 0.2)(200, k).to_pandas(), range(n))
            seconds, _ = timed(partial(fsauc_dist.fit, frame, **ALONE))
            print(f"A whole fit of {n:,} tiny Dask partitions: {seconds / n * 1e3:.0f} ms each")


def order() -> None:
    make = synthetic.gaussian(20, 0.01)
    frame, test = make(2_000_000, 0).to_pandas(), synthetic.test_set("rare", make, 1_000_000)
    for name, rows in ("shuffled", frame), ("sorted by label", frame.sort_values("y")):
        with tempfile.TemporaryDirectory() as folder:
            for k in range(20):
                part = rows[k * 100_000 : (k + 1) * 100_000]
                part.to_parquet(f"{folder}/{k}.parquet", index=False)
            model = fsauc_dist.fit(folder, **ALONE)
        auc = fsauc_dist.evaluate(model, test).auc
        print(f"2M rows, 1% positive, {name}: AUC {auc:.5f}, {model.training.reads:.1f} reads")

    make = synthetic.gaussian(20, 0.1)
    train = synthetic.write("common", make, 4_000_000, 16)
    test = synthetic.test_set("common", make, 1_000_000)
    for streams in 1, 16:
        auc = fsauc_dist.evaluate(fsauc_dist.fit(train, streams=streams, **ALONE), test).auc
        print(f"4M rows, 10% positive, streams={streams}: AUC {auc:.5f}")


def auc() -> None:
    rng, n = da.random.default_rng(0), 200_000_000
    y = rng.random(n, chunks=2_000_000) < 0.5
    scores = rng.standard_normal(n, chunks=2_000_000) + y
    with embedded_dask(2, memory_limit="1GB"), peak_memory() as peak:
        seconds, found = timed(lambda: fsauc_dist.roc_auc_score(y, scores))
    print(
        f"{n:,} scores: AUC {found:.5f} (population {norm.cdf(2**-0.5):.5f}) in {seconds:.0f} s; "
        f"largest process {peak['largest']:.0f} MB"
    )


def sweep() -> None:
    """On public data. Its time includes starting Ray and the final fit."""
    folder = Path(os.environ["FSAUC_DATA"], "credit")
    train, test = folder / "train.parquet", folder / "test.parquet"
    default = fsauc_dist.evaluate(fsauc_dist.fit(train, "default"), test).auc
    seconds, result = timed(lambda: fsauc_dist.sweep(train, "default", num_samples=12))
    best = fsauc_dist.evaluate(result.best_model, test).auc
    print(
        f"12 trials on credit: {seconds:.0f} s, {sum(result.trials.status == 'stopped')} stopped "
        f"early; test AUC {best:.4f}, default {default:.4f}"
    )


PARTS = {part.__name__: part for part in (growth, flights, bytes_read, planning, order, auc, sweep)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--fit"]:
        fit_once(*sys.argv[2:])
    elif len(sys.argv) == 2:
        PARTS[sys.argv[1]]()
    else:  # A process for each part, so that none is charged for another's memory.
        for name in sys.argv[1:] or PARTS:
            subprocess.run([sys.executable, "-m", "benchmarks.scale", name], check=True)
