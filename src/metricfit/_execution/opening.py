"""Opening a command's data, and choosing where it is read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from metricfit._execution.options import DataOptions
from metricfit._execution.scan import Dataset, Executor
from metricfit._io.table import open_table
from metricfit._threads import limit_threads


@contextmanager
def open_dataset(
    data: Any, options: DataOptions, extra: Mapping[str, Any] | None = None
) -> Iterator[Dataset]:
    """Open the data, set the thread limit, and join the cluster if the options or the data call for one.

    `extra` puts more columns, such as the labels, beside one frame or matrix.
    """
    with limit_threads(options.threads):
        block_bytes = min(max(options.memory // 32, 2**20), 2**23)
        table = open_table(data, options.read, block_bytes=block_bytes, extra=extra)
        if options.scheduler is None and not type(data).__module__.startswith("dask"):
            yield Dataset(table, options, Executor())
            return
        from metricfit._execution.cluster import connected

        with connected(table, options) as executor:
            yield Dataset(table, options, executor)
