"""The product's own clusters keep to loopback. Only the protected start is ever run."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.helpers import numbers, write

SCRIPT = """
import os, sys, dask.dataframe as dd, fsauc_dist

def check(part, home=os.environ["HOME"]):
    assert (os.environ["HOME"], os.environ["MADE_UP_CREDENTIAL"]) == (home, "kept")
    return part

if __name__ == "__main__":
    data, engine = sys.argv[1:]
    fsauc_dist.fit(dd.read_parquet(data).map_partitions(check), engine=engine, passes=1)
    if engine == "ray":
        fsauc_dist.sweep(data, num_samples=1, passes=1, knots=0)
"""


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("engine", ["dask", "ray"])
def test_an_embedded_cluster_keeps_to_loopback_and_shuts_down(tmp_path, monkeypatch, engine):
    for name in "RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER":
        monkeypatch.delenv(name, raising=False)  # The product must protect itself.
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MADE_UP_CREDENTIAL", "kept")
    (tmp_path / "run.py").write_text(SCRIPT)
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "connect,bind,sendto,sendmmsg",
        "-s0",
        "-o",
        tmp_path / "trace",
    ]
    # Where it is allowed, a network of its own makes even a failure of this test harmless.
    alone = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*alone, "true"], capture_output=True).returncode
    ):
        alone = []
    command = [sys.executable, tmp_path / "run.py", write(numbers(), tmp_path / "data"), engine]
    # strace ends only when every process that it follows has ended.
    subprocess.run([*alone, *trace, *command], check=True, timeout=240)

    calls = re.findall(
        r'(\w+)\(.*?htons\((\d+)\).*?"([0-9a-f.:]+)"', (tmp_path / "trace").read_text()
    )
    assert {"bind", "connect"} <= {call for call, _, _ in calls}
    outside = {call for call in calls if call[2] not in ("127.0.0.1", "::1", "::ffff:127.0.0.1")}
    assert not outside
