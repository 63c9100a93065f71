"""What a chunk costs on a Dask cluster and in a checkpoint, beside the work that it holds.

python benchmarks/overhead.py
"""

import os
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from distributed import Client, LocalCluster

import glmjax as gj
from glmjax.fitting import Solution, Status
from glmjax.runtime.schedule import Schedule

MEMBERS = 8192  # in a full chunk of von Mises fits
N_CHUNKS = 400


def timed(call, repeats=5):
    """The median wall and CPU seconds of this process, after a first call to warm up."""
    call()
    times = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return [statistics.median(column) for column in zip(*times, strict=True)]


def empty_chunks(n_chunks=N_CHUNKS, **options):
    """Chunks that do no work but return as much as a real one."""

    def work(members, _):
        return Solution.empty(members, 4, Status.CONVERGED)

    for _ in Schedule(False, **options).map(work, MEMBERS, range(n_chunks)):
        pass


def saved_chunks():
    with tempfile.TemporaryDirectory() as folder:
        empty_chunks(checkpoint=folder)


def tuning_fit(executor):
    rng = np.random.default_rng(0)
    angle = np.repeat(np.arange(16) * np.pi / 8, 12)
    rate = 2 + 8 * np.exp(2 * (np.cos(angle[:, None] - rng.uniform(0, 2 * np.pi, 8 * MEMBERS)) - 1))
    counts = rng.poisson(rate)
    options = {"family": "poisson", "executor": executor, "progress": False}
    return lambda: gj.fit(gj.models.von_mises, angle, counts, **options)


def main():
    warnings.simplefilter("ignore", gj.FitWarning)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; milliseconds for each chunk\n")
    print("| Chunk | Wall | CPU of the calling process |\n|---|---|---|")

    def report(name, call, n_chunks):
        wall, cpu = (1e3 * seconds / n_chunks for seconds in timed(call))
        print(f"| {name} | {wall:.2f} | {cpu:.2f} |")
        return cpu

    report("Empty, on threads", empty_chunks, N_CHUNKS)
    report("Empty, with a checkpoint", saved_chunks, N_CHUNKS)
    with ThreadPoolExecutor(1) as thread:
        work = report("8,192 von Mises fits, on one thread", tuning_fit(thread), 8)
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        report("Empty, on Dask, in a job of 8", lambda: empty_chunks(8, executor=client), 8)
        serial = report(
            "Empty, on Dask, in a job of 400", lambda: empty_chunks(executor=client), N_CHUNKS
        )
        report("8,192 von Mises fits, on two Dask workers", tuning_fit(client), 8)
    # The client and the scheduler share this process, and every chunk passes through both.
    print(f"\nAt most {1e3 / serial:.0f} chunks a second.")
    print(f"100 workers stay busy if a chunk lasts {serial / 10:.2f} s or more.")
    print(f"These von Mises chunks keep {work / serial:.0f} workers busy.")


if __name__ == "__main__":
    main()
