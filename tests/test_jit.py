import os
import textwrap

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


def test_a_damaged_or_full_cache_costs_only_a_compilation(tmp_path):
    def run(before=""):
        code = f"{before}\nfrom fsauc_dist.core.jit import within\nprint(within(3.0, 2.0))"
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return python("-B", "-c", code, env=env).stdout.strip()

    assert run("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))") == "2.0"
    (cut_short,) = tmp_path.rglob("*.nbc")
    assert cut_short.stat().st_size == 200
    assert run() == "2.0" and cut_short.stat().st_size > 200


def test_a_process_that_outlives_an_upgrade_does_not_cache_old_code_as_new(tmp_path):
    def run(code):
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        return python("-B", "-c", f"import callee\n{code}", cwd=tmp_path, env=env).stdout.strip()

    (tmp_path / "callee.py").write_text(CALLEE.format(2))
    upgrade = f"open('callee.py', 'w').write({CALLEE.format(5)!r})\n"
    assert [run(upgrade + "print(callee.inner(1))"), run("print(callee.inner(1))")] == ["2", "5"]
