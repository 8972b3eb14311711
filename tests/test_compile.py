"""Compiling ahead: the list of kernels, the processes that share the work, and a cache that is read-only."""

import json
import os
import subprocess
import sys

import pytest

from metricfit import _compile
from metricfit._cli.output import COMPILING
from scripts.kernel_list import LIST, cached_kernels, listed

# The real command, on the last and quickest kernels of those that most fits need.
SHORT_LIST = """
import sys
from metricfit import _compile
from metricfit._cli import main
usual = list(_compile._kernels(every=False))[-3:]
_compile._kernels = lambda every: iter(usual)
sys.exit(main(["compile", "--threads", "1"]))
"""


def python(script, cache):
    env = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)


def test_the_list_has_every_kernel_with_types_that_it_takes():
    lines = [json.loads(line) for line in LIST.read_text().splitlines()]
    assert {name for _, name, *_ in lines} == set(cached_kernels()), "run python -m scripts.kernel_list"
    for (_, _, *arguments), (kernel, signature) in zip(lines, _compile._kernels(every=True), strict=True):
        assert list(map(listed, signature)) == arguments
        assert len(signature) == kernel.py_func.__code__.co_argcount


def test_what_was_compiled_is_used_from_a_folder_that_cannot_be_written(tmp_path):
    first = python(SHORT_LIST, tmp_path)
    assert first.returncode == 0 and COMPILING in first.stderr and str(tmp_path) in first.stdout
    # Permissions would not stop root, so Numba's own test of the folder is made to fail.
    again = python(f"import tempfile; tempfile.TemporaryFile = None\n{SHORT_LIST}", tmp_path)
    assert (again.returncode, again.stderr) == (0, "")


def test_compiling_with_nowhere_to_save_is_an_error(tmp_path):
    full_disk = "import numba.core.caching as c; c.Cache.save_overload = lambda *_: 1 / 0"
    result = python(f"{full_disk}\n{SHORT_LIST}", tmp_path)
    assert result.returncode == 2 and "NUMBA_CACHE_DIR" in result.stderr


def test_a_first_fit_shares_out_its_kernels_and_scores_as_a_later_one(tmp_path):
    script = """
import numpy as np, psutil, metricfit
from metricfit import _compile
X = np.random.default_rng(0).normal(size=(3000, 3))
rows = {"a": X[:, 0], "b": X[:, 1], "y": X[:, 0] + X[:, 1] ** 2 + X[:, 2] > 2}
print(metricfit.fit(rows, target="y", threads=2).decision_function(rows).tolist())
assert not psutil.Process().children()
print(sum(bool(kernel.stats.cache_misses) for kernel, _ in _compile._kernels(every=False)))
"""
    (scores, own), (later, again) = (python(script, tmp_path).stdout.splitlines() for _ in range(2))
    assert scores == later
    assert int(again) == 0 < int(own) < len(list(_compile._kernels(every=False)))


@pytest.mark.parametrize("inner", ["max(x, 2)", "np.zeros(x).sum() + x"])
def test_the_users_own_numba_code_still_compiles_after_a_kernel(tmp_path, inner):
    (tmp_path / "own.py").write_text(f"""
import gc, numba, numpy as np
from metricfit._jit import kernel
def plain(x):
    return {inner}
assert kernel(plain)(5) == numba.njit(nogil=True, error_model="numpy")(plain)(5) == 5 and gc.isenabled()
""")
    subprocess.run([sys.executable, tmp_path / "own.py"], check=True)
