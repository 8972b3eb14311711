"""One Dask worker against two, each with one thread, and the bytes that a worker sends back.

python -m benchmarks.cluster
"""

import pickle
import time
from contextlib import ExitStack

import numpy as np
from distributed import Client, LocalCluster

import metricfit
from benchmarks.processes import parquet_file
from benchmarks.tables import header, row
from metricfit._execution.dataset import DataOptions, open_dataset
from metricfit._fit.config import FitConfig
from metricfit._fit.read import first_pass

ROWS, REPEATS, MEMORY = 20_000_000, 5, "20MB"


def seconds_to_fit(client: Client, rows: int) -> float:
    start = time.perf_counter()
    address = client.scheduler.address
    metricfit.fit(parquet_file(rows), target="y", solver="exact", memory=MEMORY, scheduler=address, threads=1)
    return time.perf_counter() - start


def summary_bytes(client: Client, rows: int) -> int:
    options = DataOptions.of(target="y", memory=MEMORY, scheduler=client.scheduler.address)
    asked = {**(metricfit.fit.__kwdefaults__ or {}), "model": "linear", "solver": "exact"}
    with open_dataset(parquet_file(rows), options) as dataset:
        summary = first_pass(dataset, FitConfig.of(options, asked), ExitStack())
    return len(pickle.dumps(summary))


def main() -> None:
    parquet_file(ROWS)
    with ExitStack() as stack:
        local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        clusters = [stack.enter_context(LocalCluster(n_workers=count, **local)) for count in (1, 2)]
        clients = [stack.enter_context(Client(cluster, set_as_default=False)) for cluster in clusters]
        for client in clients:
            seconds_to_fit(client, ROWS // 10)  # Start-up: imports and compiled code.
        times = np.array([[seconds_to_fit(client, ROWS) for client in clients] for _ in range(REPEATS)])
        ratios = times[:, 0] / times[:, 1]
        header(["Rows", "One worker, s", "Two workers, s", "Ratio", "Spread"])
        row(
            [
                f"{ROWS:,}",
                *np.median(times, axis=0),
                np.median(ratios),
                f"{ratios.min():.2f} to {ratios.max():.2f}",
            ],
            2,
        )
        header(["Rows", "Bytes sent back"])
        for rows in (ROWS // 100, ROWS // 10, ROWS):
            row([f"{rows:,}", f"{summary_bytes(clients[1], rows):,}"])


if __name__ == "__main__":
    main()
