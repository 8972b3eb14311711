"""Whatever state the cache on disk is in, a kernel gives the right answer."""

import importlib.util
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from metricfit import _kernel_cache
from metricfit._runtime import on_first_compile

SOURCE = """
from metricfit._jit import kernel

@kernel
def scaled(x):
    return x * {}
"""
FACTOR = 0x1234567


class Module:
    """A file with one kernel. Each call imports it afresh, as a new process would."""

    def __init__(self, folder, monkeypatch):
        self.path, self.cache, self.monkeypatch = folder / "one_kernel.py", folder / "cache", monkeypatch
        self.path.write_text(SOURCE.format(FACTOR))
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(self.cache))
        monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def kernel(self):
        _kernel_cache._source_digest.cache_clear()
        spec = importlib.util.spec_from_file_location("one_kernel", self.path)
        module = importlib.util.module_from_spec(spec)
        self.monkeypatch.setitem(sys.modules, "one_kernel", module)
        spec.loader.exec_module(module)
        return module.scaled

    def __call__(self, x):
        """The result, and whether its code came from the cache."""
        kernel = self.kernel()
        return kernel(x), bool(kernel.stats.cache_hits)

    def files(self, suffix):
        return sorted(self.cache.rglob(f"*.{suffix}"))


@pytest.fixture
def module(tmp_path, monkeypatch):
    module = Module(tmp_path, monkeypatch)
    assert module(2) == (2 * FACTOR, False)
    return module


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "hole": lambda data: data[:200] + bytes(64) + data[264:],
    "one bit": lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:],
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_replaced(module, suffix, damage):
    (file,) = module.files(suffix)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [module(2), module(2)] == [(2 * FACTOR, False), (2 * FACTOR, True)]


def test_code_that_was_saved_for_other_arguments_is_not_run(module):
    assert module(0.5) == (FACTOR / 2, False)
    for_integers, for_floats = module.files("nbc")
    shutil.copy(for_integers, for_floats)
    assert module(0.5) == (FACTOR / 2, False)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_file_that_can_be_neither_read_nor_replaced(module, suffix):
    (file,) = module.files(suffix)
    file.unlink()
    file.mkdir()  # This stops root too, which permissions would not.
    assert module(2) == (2 * FACTOR, False)


def test_a_folder_that_is_lost_after_the_import(module):
    kernel = module.kernel()
    shutil.rmtree(module.cache)
    module.cache.touch()
    assert kernel(2) == 2 * FACTOR


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_neither_stops_a_kernel_nor_revives_its_earlier_code(module):
    import resource

    (index,), (code,) = module.files("nbi"), module.files("nbc")
    earlier = index.read_bytes(), code.read_bytes()
    module.path.write_text(SOURCE.format(3))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(earlier[0]) + 100, limits[1]))
    try:
        result = module(2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == (6, False)
    assert index.read_bytes() != earlier[0] and code.read_bytes() == earlier[1]
    assert [module(2), module(2)] == [(6, False), (6, True)]


def test_an_edit_to_a_kernel_of_another_file_is_noticed(module, monkeypatch):
    lender = module.path.with_name("lender.py")
    module.path.write_text(
        "from metricfit._lender import scaled as lent" + SOURCE.replace("x * {}", "lent(x)")
    )

    def with_factor(factor):
        lender.write_text(SOURCE.format(factor))
        _kernel_cache._source_digest.cache_clear()
        spec = importlib.util.spec_from_file_location("metricfit._lender", lender)
        monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules[spec.name])
        return module(2)

    assert [with_factor(3), with_factor(3), with_factor(50)] == [(6, False), (6, True), (100, False)]


@pytest.mark.parametrize(
    ("use", "made"), [("GIVEN", int), ("GIVEN[1]", lambda x: (0, x)), ("GIVEN[0]", lambda x: np.array([x]))]
)
def test_a_change_of_an_imported_constant_is_noticed(module, monkeypatch, use, made):
    module.path.write_text("from settings import GIVEN" + SOURCE.format(use))

    def with_factor(factor):
        monkeypatch.setitem(sys.modules, "settings", SimpleNamespace(GIVEN=made(factor)))
        return module(2)

    assert [with_factor(3), with_factor(3), with_factor(50)] == [(6, False), (6, True), (100, False)]


def test_kernels_are_compiled_when_the_user_has_switched_numba_off(module, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    module.path.write_text(SOURCE.format("max(x, 4)"))
    assert module(2**62) == (0, False)  # Python's own integers would not overflow.
    assert numba.config.DISABLE_JIT == 1


def test_compiling_on_other_threads_is_reported_once_and_loading_never(module):
    def reports(*arguments):
        kernel, told = module.kernel(), []
        kernel.py_func.__module__ = "metricfit.one_kernel"
        with on_first_compile(lambda: told.append(True)), ThreadPoolExecutor(2) as pool:
            list(pool.map(kernel, arguments))
        return len(told)

    assert [reports(2), reports(0.5, 1j)] == [0, 1]
