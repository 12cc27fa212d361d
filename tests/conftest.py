import json
import os
import socket
from collections import Counter
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from hypothesis import settings

from fsauc_dist.engines.dask import embedded_dask
from fsauc_dist.engines.ray import embedded_ray
from tests.exporting import Database, postgres_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  Or other tests starve Ray's workers.


def pytest_collection_modifyitems(items):
    for item in items:
        engine = getattr(item, "callspec", None) and item.callspec.params.get("engine")
        if engine in ("dask", "ray") or {"s3", "one_cpu"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("cluster")
    # The longest modules start first, so that no core idles at the end.
    cost = Counter()
    for item in items:
        cost[item.path] += sum(
            {"cluster": 5, "slow": 1}.get(m.name, 0) for m in item.iter_markers()
        )
    items.sort(key=lambda item: -cost[item.path])


@pytest.fixture(scope="session")
def shared():
    if "FSAUC_DATA" not in os.environ:
        pytest.skip("FSAUC_DATA does not name the folder of real data sets")
    return Path(os.environ["FSAUC_DATA"]).resolve()


@pytest.fixture(scope="session")
def baselines(shared):
    return json.loads((shared / "baselines.json").read_text())


@pytest.fixture(scope="module", params=["local", "dask", "ray"])
def engine(request):
    """Two real workers. A missing engine fails at the imports above: it is never skipped."""
    with ExitStack() as stack:
        if request.param != "local":
            stack.enter_context({"dask": embedded_dask, "ray": embedded_ray}[request.param](2))
        yield request.param


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes small data take the paths of large data: many partitions, windows and blocks."""
    for module in "parquet", "memory":
        monkeypatch.setattr(f"fsauc_dist.data.sources.{module}.PARTITION_BYTES", 2**16)
    monkeypatch.setattr("fsauc_dist.linear.settings.BLOCK_BYTES", 2**17)
    monkeypatch.setattr("fsauc_dist.linear.holding.PILOT_BYTES", 2**19)


@pytest.fixture(scope="module")
def s3():
    import s3fs
    from moto.server import ThreadedMotoServer

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    options = {
        "endpoint_url": f"http://127.0.0.1:{port}",
        "key": "made-up-key",
        "secret": "made-up-secret",
    }
    fs = s3fs.S3FileSystem(**options, use_listings_cache=False)
    fs.mkdir("lake")
    yield fs, options
    # moto keeps its buckets in the process, where the next module's server would find them.
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/moto-api/reset")
        assert connection.getresponse().status == 200
    server.stop()


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as address:
        yield address


@pytest.fixture(params=["duckdb", "sqlite", pytest.param("postgres", marks=pytest.mark.cluster)])
def database(request):
    address = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with closing(Database(request.param, address)) as database:
        yield database
