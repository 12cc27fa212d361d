"""All that is used of Dask beyond its public interface. tests/test_private_imports.py checks it."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import walk_tb
from typing import Any

from dask._task_spec import DataNode, Task, convert_legacy_graph, parse_input
from distributed.shuffle._core import P2PBarrierTask

__all__ = ["DataNode", "P2PBarrierTask", "Task", "convert_legacy_graph", "parse_input"]
_SOON = 1.0  # seconds. Beside a longer task, one more trip hardly matters.


def producer(key: str, function: Callable[..., Any], *args: Any) -> Task:
    """A task that the scheduler places as it does Dask's own reads."""
    return Task(key, function, *args, _data_producer=True)


def place_stranded(dask_scheduler: Any) -> None:
    """Run on the scheduler, this starts our tasks that are waiting for a worker that has gone.

    `allow_other_workers` is ignored for a task that was ready while no worker was running.
    """
    tasks = dask_scheduler.unrunnable if dask_scheduler.running else ()
    ours = [t.key for t in tasks if t.loose_restrictions and str(t.key).startswith("fsauc_")]
    dask_scheduler.transitions(dict.fromkeys(ours, "processing"), "fsauc-stranded")


def serve_gathering(dask_scheduler: Any) -> None:
    """Run on the scheduler, this lets `gathered` ask for values that are not yet ready."""

    async def gather_soon(keys: list[str]) -> dict[str, Any]:
        tasks, end = dask_scheduler.tasks, time.monotonic() + _SOON
        while not all(key in tasks and tasks[key].state == "memory" for key in keys):
            if time.monotonic() > end:
                return {}
            await asyncio.sleep(0.002)
        return await dask_scheduler.gather(keys)

    dask_scheduler.handlers["fsauc_gather_soon"] = gather_soon


async def gathered(client: Any, futures: list[Any]) -> list[Any] | None:
    """Their values, if they come soon. Dask's own `gather` would take a second round trip."""
    keys = [future.key for future in futures]
    found = await client.scheduler.fsauc_gather_soon(keys=keys)
    return [found["data"][key] for key in keys] if "data" in found else None


@contextmanager
def sending_at_once(client: Any) -> Iterator[None]:
    """A client leaves 10 ms between its messages, which is as long as a short task's round trip."""
    stream = client.scheduler_comm
    usual, stream.interval = stream.interval, 0
    try:
        yield
    finally:
        stream.interval = usual or stream.interval  # Calls may overlap, in threads.


def raised_by_parquet_reader(error: Exception) -> bool:
    """Dask fuses a read with the user's functions, so only the traceback tells them apart."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return any(re.match(r"dask\.dataframe\.(dask_expr\.)?io\.parquet", name) for name in modules)


def meta_of(collection: Any) -> Any:
    """An empty partition or block."""
    return collection._meta


def blocks_are_sparse(array: Any) -> bool:
    return type(meta_of(array)).__module__.startswith("scipy.sparse")


@dataclass(frozen=True)
class ParquetRead:
    fs: Any  # of fsspec
    paths: list[str]
    filters: Any
    columns: list[str]  # all that Dask found, the index included
    whole: bool  # Whether no columns were selected
    listed: bool  # Whether the user gave a list, rather than a folder or a glob


def parquet_read(frame: Any) -> ParquetRead | None:
    """What a DataFrame reads, if it is `read_parquet` and at most a choice of columns."""
    from dask.dataframe.dask_expr._expr import Drop, Projection
    from dask.dataframe.dask_expr.io.parquet import ReadParquetFSSpec
    from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine

    read, whole = frame.expr, True
    while type(read) in (Projection, Drop):
        read, whole = read.frame, whole and type(read) is Drop
    if type(read) is not ReadParquetFSSpec or read.engine is not ArrowDatasetEngine:
        return None
    # Other keywords go to pyarrow, and can change what is read.
    if read.operand("_partitions") is not None or set(read.kwargs or ()) - {"dtype_backend"}:
        return None
    info, whole = read._dataset_info, whole and read.operand("columns") is None
    found = info["fs"], info["ds"].files, read.filters, info["schema"].names
    return ParquetRead(*found, whole, listed=not isinstance(read.path, str))
