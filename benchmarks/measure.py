"""Timing, peak memory and tables."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


@contextmanager
def peak_memory(pid: int | None = None) -> Iterator[dict[str, float]]:
    """Resident MB of a process and its children: the peak sum, largest and largest child."""
    peak, done, root = (
        {"total": 0.0, "largest": 0.0, "child": 0.0},
        threading.Event(),
        psutil.Process(pid),
    )

    def watch() -> None:
        while not done.wait(0.1):
            with suppress(psutil.Error):
                sizes = [p.memory_info().rss / 1e6 for p in (root, *root.children(recursive=True))]
                peak["total"] = max(peak["total"], sum(sizes))
                peak["child"] = max([peak["child"], *sizes[1:]])
                peak["largest"] = max(peak["largest"], *sizes)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def in_fresh_process(module: str, *arguments: object, prefix: Sequence[str] = ()) -> dict[str, Any]:
    """Run a module whose last line of output is JSON, and add its peak memory."""
    command = [*prefix, sys.executable, "-m", module, *map(str, arguments)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
        peak_memory(process.pid) as peak,
    ):
        output, _ = process.communicate()
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return json.loads(output.splitlines()[-1]) | {"peak_mb": peak["total"]}


def print_row(*cells: object, header: bool = False) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|" + "---|" * len(cells))
