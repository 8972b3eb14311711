"""What the user sees while a command works: a progress bar, and the reason for a slow first run."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from metricfit._cli.output import tell
from metricfit._report.spelling import visible

COMPILING = "Compiling code that has not run on this machine before. Later runs reuse it."
_KERNELS = "metricfit._jit"


@contextmanager
def waiting(*, quiet: bool = False, bar: bool = True) -> Iterator[None]:
    """Show progress on a terminal. Elsewhere say only that compiling has begun, unless `quiet`."""
    terminal = sys.stderr.isatty()
    with ExitStack() as stack:
        if terminal or not quiet:
            stack.enter_context(_after_import(_KERNELS, lambda: stack.enter_context(_compile_notice())))
        if terminal and bar:
            stack.enter_context(_progress_bar())
        yield


@contextmanager
def _progress_bar() -> Iterator[None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    from metricfit._runtime import watching

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    console = Console(file=sys.stderr)
    bar = Progress(*columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False)
    bar.add_task("Starting", total=None)

    def show(stage: str, done: float, total: float | None) -> None:
        task = bar.tasks[0]
        task.description, task.completed, task.total = visible(stage[:1].upper() + stage[1:]), done, total

    with bar, watching(show):
        yield


@contextmanager
def _compile_notice() -> Iterator[None]:
    """Say so when the first of our kernels is compiled. Loading one from the cache raises no event."""
    from numba.core import event

    class Notice(event.Listener):
        told = False

        def on_start(self, started: Any) -> None:
            if not self.told and started.data["dispatcher"].py_func.__module__.startswith("metricfit."):
                self.told = True
                tell(COMPILING)

        def on_end(self, ended: Any) -> None:
            pass

    with event.install_listener("numba:compile", Notice()):
        yield


@contextmanager
def _after_import(name: str, action: Callable[[], object]) -> Iterator[None]:
    """Call `action` once the module is loaded, without loading it: some commands never need Numba."""
    if name in sys.modules:
        action()
        yield
        return

    class Finder:
        @staticmethod
        def find_spec(wanted: str, path: Any, target: Any = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(wanted, path) if wanted == name else None
            if spec is not None:
                loader: Any = spec.loader
                execute = loader.exec_module

                def execute_then_act(module: ModuleType) -> None:
                    execute(module)
                    action()

                loader.exec_module = execute_then_act
            return spec

    finder = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
