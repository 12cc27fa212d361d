"""Linear fits of very much data or very many files, and a slow network. Name the parts to run.

The large inputs are links to a few synthetic files. Every byte is decoded, from the page cache.
"""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import psutil
from distributed import Client

import fsauc_dist
from benchmarks import bound, peers, synthetic
from benchmarks.measure import in_fresh_process, peak_memory, print_row, timed
from fsauc_dist.engines.dask import embedded_dask
from fsauc_dist.planning import plan_of


@contextmanager
def linked(rows_a_file: int, count: int) -> Iterator[tuple[str, float]]:
    """A folder of so many files, and its size in GB."""
    real = min(4_000_000 // rows_a_file, 160)
    files = sorted(
        synthetic.write("dense", synthetic.gaussian(), real * rows_a_file, real).glob("p*")
    )
    with tempfile.TemporaryDirectory(dir=synthetic.FOLDER) as folder:
        for k in range(count):
            Path(folder, f"{k:06}.parquet").hardlink_to(files[k % real])
        yield folder, count * files[0].stat().st_size / 1e9


def drive(folder: str, checkpoint: str) -> None:
    """The driver of `terabyte`, with its two workers. Its log goes to the standard output."""
    import logging

    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("fsauc_dist").setLevel(logging.INFO)
    with embedded_dask(2) as client:
        print("workers", *client.run(os.getpid).values(), flush=True)
        model = fsauc_dist.fit(folder, checkpoint=checkpoint)
        auc = fsauc_dist.evaluate(
            model, synthetic.test_set("dense", synthetic.gaussian(), 10**6)
        ).auc
    facts = {
        name: getattr(model.training, name) for name in ("rows", "streams", "reads", "seconds")
    }
    print(json.dumps(facts | {"auc": auc}), flush=True)


def _driven(folder: str, checkpoint: str, worker_at: float = 2, driver_at: float = 2) -> dict:
    """A worker, and then the driver, is killed at these shares of the training."""
    command = [sys.executable, "-u", "-m", "benchmarks.cluster", "--drive", folder, checkpoint]
    start = partial(subprocess.Popen, stdout=subprocess.PIPE, text=True)
    with start(command) as driver, peak_memory(driver.pid) as peak:
        for line in driver.stdout:
            print(" ", line.rstrip()[:400], flush=True)
            words = line.replace(",", "").split()
            if words[0] == "workers":
                worker = int(words[1])
            share = int(words[1]) / int(words[3]) if words[0] == "training:" else 0
            if share > worker_at:
                os.kill(worker, signal.SIGKILL)
                worker_at = 2
            if share > driver_at:
                for process in driver, *psutil.Process(driver.pid).children(recursive=True):
                    process.kill()
                break
    return dict(peak)


def terabyte() -> None:
    """On two Dask workers. FSAUC_GB sets another size."""
    per_file, gigabytes = 250_000, float(os.environ.get("FSAUC_GB", 1000))
    with linked(per_file, 1) as (_, one):
        pass
    for wanted, kills in (25, [()]), (gigabytes, [(0.2, 0.45), ()]):
        with (
            linked(per_file, round(wanted / one + 0.5)) as (folder, size),
            tempfile.TemporaryDirectory() as run,
        ):
            runs = [timed(partial(_driven, folder, run, *at)) for at in kills]
        seconds = sum(seconds for seconds, _ in runs)
        total, largest = (max(peak[key] for _, peak in runs) for key in ("total", "largest"))
        print(
            f"{size:,.0f} GB: {seconds:,.0f} s, {size * 1e3 / seconds:.0f} MB/s; "
            f"peak {total:,.0f} MB in all, and {largest:,.0f} MB in one process",
            flush=True,
        )


def small_files() -> None:
    """Of 400 rows each."""
    print_row("Files", "Seconds", "Peak MB", header=True)
    for count in 10_000, 100_000:
        with linked(400, count) as (folder, _):
            found = in_fresh_process("benchmarks.scale", "--fit", folder, "linear")
        print_row(f"{count:,}", f"{found['seconds']:.0f}", f"{found['peak_mb']:.0f}")


def shares() -> None:
    """The driver's and the scheduler's share of the CPU time, for 100M rows in 4,000 files."""
    print_row("", "CPU seconds", "Driver", "Scheduler", "Their share", "Bound", header=True)
    for engine in "dask", "ray":
        with bound.cluster(engine) as running:
            with linked(25_000, 400) as (folder, _):
                fsauc_dist.fit(folder, engine=running, streams=8)
            with linked(25_000, 4000) as (folder, _):
                f = bound.measured(partial(fsauc_dist.fit, folder, engine=running))
        share = (f["driver"] + f["scheduler"]) / f["cpu"]
        times = (f"{f[key]:.1f}" for key in ("cpu", "driver", "scheduler"))
        print_row(engine, *times, f"{share:.1%}", f"{1 / (share + f['busiest'] / f['cpu']):.1f}")


def streams() -> None:
    """Sixteen files of a million rows, each one row group."""
    folder = synthetic.write("dense", synthetic.gaussian(), 16_000_000, 16)
    for count in 1, 8, 1, 8:
        before = time.process_time()
        reads = fsauc_dist.fit(folder, streams=count, refine=0).training.reads
        print(f"streams={count}: {time.process_time() - before:.1f} CPU seconds, {reads:.2f} reads")


def plans() -> None:
    """`fsauc fit --plan` beside the fit, on two Dask workers. FSAUC_CLICKS names a click log."""
    clicks = sorted(Path(os.environ["FSAUC_CLICKS"], "train").iterdir())[:20]
    dense = synthetic.write("dense", synthetic.gaussian(), 4_000_000, 16)
    inputs = {"clicks": (clicks, "clicked"), "dense": (dense, "y")}
    inputs["flights"] = peers.folder("flights") / "train.parquet", "late"
    print_row("", "Planned reads", "Reads", "Planned memory", "Largest worker, GB", header=True)
    for (name, (data, label)), terms in product(inputs.items(), ("linear", "tables")):
        with embedded_dask(2), peak_memory() as peak:
            plan = plan_of(
                data, {"label": label, "terms": terms}, engine="dask", storage_options=None
            )
            reads = fsauc_dist.fit(data, label, terms=terms).training.reads
        planned = re.findall(r"about ([\d.]+)", str(plan))
        print_row(
            f"{name}, {terms}", planned[0], f"{reads:.2g}", planned[1], f"{peak['child'] / 1e3:.1f}"
        )


def _slow_link(port: int, seconds: float) -> int:
    """A port that leads to this one on loopback, with a delay each way."""
    loop = asyncio.new_event_loop()

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while content := await reader.read(2**22):
            loop.call_later(seconds, writer.write, content)
        loop.call_later(seconds, writer.close)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port, limit=2**22)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", limit=2**22))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return server.sockets[0].getsockname()[1]


def latency() -> None:
    """Tables on flights, with a delay on each message between the driver and Dask's scheduler."""
    fit = partial(fsauc_dist.fit, peers.folder("flights") / "train.parquet", "late", terms="tables")
    with bound.cluster("dask", 2) as near:
        fit(engine=near)
        port = int(near.scheduler.address.rpartition(":")[2])
        for delay in 0.0, 0.025, 0.05:
            with Client(f"tcp://127.0.0.1:{_slow_link(port, delay)}") as far:
                print(f"{1000 * delay:.0f} ms each way: {timed(partial(fit, engine=far))[0]:.1f} s")


PARTS = {part.__name__: part for part in (streams, shares, plans, latency, small_files, terabyte)}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--drive"]:
        drive(*sys.argv[2:])
    else:
        for name in sys.argv[1:] or PARTS:
            PARTS[name]()
