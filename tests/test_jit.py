import os
import textwrap
from typing import NamedTuple

import numpy as np

from fsauc_dist.core.jit import jit, on_compiling
from tests.helpers import ROOT, python

CALLER = """
    from fsauc_dist.core.jit import jit, on_compiling
    from callee import inner

    @jit
    def outer(x):
        return inner(x) + 1

    told = []
    with on_compiling(told.append):
        print(outer(1), told)
"""
CALLEE = "from fsauc_dist.core.jit import jit\n@jit\ndef inner(x):\n    return {} * x\n"


def test_the_cache_follows_the_source_of_a_callee_and_not_its_date(tmp_path):
    def run(factor):
        (tmp_path / "callee.py").write_text(CALLEE.format(factor))
        (tmp_path / "caller.py").write_text(textwrap.dedent(CALLER))
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        return python("-B", "caller.py", cwd=tmp_path, env=env).stdout.strip()

    assert [run(2), run(2), run(5)] == ["3 [True, False]", "3 []", "6 [True, False]"]


class Pair(NamedTuple):
    x: np.ndarray
    y: float


@jit
def _first(x):
    return x[0]


@jit
def _total(x, pair, more=1.0):
    return _first(x) + _first(pair.x) + pair.y + more


def test_read_only_arrays_need_no_second_compilation():
    x, frozen, told = np.ones(2), np.frombuffer(np.full(2, 5.0).tobytes()), []
    assert _total(x, Pair(x, 2.0)) == 5
    with on_compiling(told.append):
        assert _total(frozen, Pair(x, 2.0)) == 9
        assert _total(frozen, Pair(frozen, 2.0)) == 13
    assert not told
