"""Turns the workers of a Dask cluster, which no mpirun started, into MPI ranks.

python3 dask_allreduce.py [SCHEDULER_ADDRESS]      # with RDV_URI set; by default, 3 local workers
"""

import os
import sys
import uuid
from collections.abc import Callable
from typing import Any

import rdv
from distributed import Client, get_worker


def become_rank(index: int, uri: str, group: str, workers: int) -> None:
    os.environ["RDV_URI"] = uri  # Before the first join, which initializes MPI.
    get_worker().mpi_comm = rdv.join(group, jobs=workers, index=index)


def sum_of_squares(index: int) -> int:
    total: int = get_worker().mpi_comm.allreduce(index * index)
    return total


def finalize(index: int) -> None:
    """Dask ends its workers without their exit handlers, which the others would take for a death."""
    from mpi4py import MPI

    MPI.Finalize()


def on_each_worker(client: Client, workers: list[str], task: Callable[..., Any], *arguments: object) -> list[Any]:
    futures = [
        client.submit(task, index, *arguments, workers=[worker], pure=False) for index, worker in enumerate(workers)
    ]
    return list(client.gather(futures))


def main() -> int:
    local = {"n_workers": 3, "threads_per_worker": 1, "dashboard_address": None}
    with Client(sys.argv[1]) if len(sys.argv) > 1 else Client(**local) as client:
        workers = sorted(client.nthreads())
        on_each_worker(client, workers, become_rank, os.environ["RDV_URI"], f"dask-{uuid.uuid4()}", len(workers))
        totals = on_each_worker(client, workers, sum_of_squares)
        on_each_worker(client, workers, finalize)
    correct = set(totals) == {sum(index * index for index in range(len(workers)))}
    print(f"{len(workers)} workers got {totals}: {'correct' if correct else 'WRONG'}")
    return 0 if correct else 1


if __name__ == "__main__":
    sys.exit(main())
