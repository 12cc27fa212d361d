"""How much eight workers could gain: `python -m benchmarks.bound ENGINE FOLDER JOB...`

Few cores cannot show a speed-up, so this measures CPU time by process, after start-up. The *bound*
is all of that time, over the time that cannot overlap: the driver's, the scheduler's (on Ray, its
head processes'), and the busiest worker's between each two barriers. A barrier is a moment at which
no task is waiting or running. FOLDER is a click log, as `benchmarks.learning` describes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

import fsauc_dist
from benchmarks.measure import peak_memory, print_row
from fsauc_dist.engines.base import Engine

WORKERS = int(os.environ.get("FSAUC_WORKERS", 8))


@dataclass
class _Timed:
    function: Callable[..., Any]
    log: str
    submitted: float

    def __call__(self, *args: Any) -> Any:
        before = time.thread_time()
        result = self.function(*args)
        name = getattr(self.function, "__name__", type(self.function).__name__)
        with open(self.log, "a") as log:
            line = self.submitted, time.time(), os.getpid(), time.thread_time() - before, name
            log.write(json.dumps(line) + "\n")
        return result


@contextmanager
def cluster(engine: str, workers: int = WORKERS) -> Iterator[Any]:
    """On loopback. A Dask scheduler has a process of its own, as on a real cluster."""
    if engine == "local":
        yield engine
    elif engine == "ray":
        from fsauc_dist.engines.ray import embedded_ray

        with embedded_ray(workers):
            yield engine
    else:
        from distributed import Client

        with tempfile.TemporaryDirectory() as folder:
            shared = ["--scheduler-file", f"{folder}/address", "--host", "127.0.0.1"]
            shared += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            worker = ["worker", "--nthreads", "1", "--memory-limit", "4GB", "--no-nanny"]
            start = partial(subprocess.Popen, stderr=subprocess.DEVNULL)
            commands = [["scheduler", "--port", "0"], *[worker] * workers]
            processes = [start([sys.executable, "-m", "dask", *c, *shared]) for c in commands]
            try:
                with Client(scheduler_file=shared[1], direct_to_workers=True) as client:
                    client.wait_for_workers(workers)
                    yield client
            finally:
                for process in processes:
                    process.kill()


def _cpu_by_process() -> Counter[int]:
    processes = psutil.Process(), *psutil.Process().children(recursive=True)
    return Counter({p.pid: sum(p.cpu_times()[:2]) for p in processes if p.is_running()})


def measured(job: Callable[[], Any]) -> dict[str, Any]:
    """CPU seconds in all, on the driver, on the scheduler, and on the busiest workers."""
    submit = Engine.submit
    with tempfile.NamedTemporaryFile("r") as log:

        def timed(self: Engine, function: Any, *args: Any, **placing: Any) -> Any:
            return submit(self, _Timed(function, log.name, time.time()), *args, **placing)

        with mock.patch.object(Engine, "submit", timed):
            before, start = _cpu_by_process(), time.perf_counter()
            job()
            cpu, seconds = _cpu_by_process() - before, time.perf_counter() - start
        tasks = sorted(map(json.loads, log))
    in_tasks, by_name, spans, end = Counter[int](), Counter[str](), list[Counter[int]](), 0.0
    for submitted, ended, pid, own, name in tasks:
        spans += [Counter()] * (submitted > end)
        end = max(end, ended)
        for counter, key in (spans[-1], pid), (in_tasks, pid), (by_name, name):
            counter[key] += own
    # A worker's time outside its tasks, as for pickling, is shared among them.
    busiest = sum(max(own * cpu[p] / in_tasks[p] for p, own in span.items()) for span in spans)
    others = sum(own for pid, own in cpu.items() if pid not in {os.getpid(), *in_tasks})
    facts = {"seconds": seconds, "cpu": cpu.total(), "driver": cpu[os.getpid()]}
    facts |= {"scheduler": others, "busiest": busiest, "barriers": len(spans)}
    return facts | {"tasks": len(tasks), "by task": by_name}


def jobs(files: list[Path], model: Path) -> dict[str, Callable[..., Any]]:
    return {
        "tables": partial(fsauc_dist.fit, files, "clicked", terms="tables"),
        "linear": partial(fsauc_dist.fit, files, "clicked", streams=8),
        "default": partial(fsauc_dist.fit, files, "clicked"),
        "evaluate": partial(fsauc_dist.evaluate, model, files),
    }


def main(engine: str, folder: str, *names: str) -> None:
    files, model = sorted(Path(folder, "train").iterdir())[:20], Path(folder, "linear.json")
    if not model.exists():
        fsauc_dist.fit(files, "clicked").save(model)
    titles = "CPU seconds", "Driver", "Scheduler", "Busiest", "Barriers", "Tasks", "Bound"
    print_row(engine, *titles, "Largest worker, MB", header=True)
    with cluster(engine) as running:
        for name in names or ("evaluate", "linear", "tables"):
            job = partial(jobs(files, model)[name], engine=running)
            with peak_memory() as peak:
                job()  # Every worker loads the package and its compiled code.
            f = measured(job)
            serial = [f[key] for key in ("driver", "scheduler", "busiest")]
            times = (f"{x:.1f}" for x in (f["cpu"], *serial))
            bound = f"{f['cpu'] / sum(serial):.1f}" * (engine != "local")
            print_row(name, *times, f["barriers"], f["tasks"], bound, f"{peak['child']:.0f}")
            if os.environ.get("FSAUC_BY_TASK"):
                print({task: round(own, 1) for task, own in f["by task"].most_common(8)})


if __name__ == "__main__":
    main(*sys.argv[1:])
