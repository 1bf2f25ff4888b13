"""The C examples do what their comments say."""

import re

from harness import OPEN_MPIS, SOURCE, on_mpis

EXAMPLES = SOURCE / "examples"


@on_mpis(*OPEN_MPIS, "mpich5")
def test_rolling_start(cluster, mpi):
    program = mpi.compile(EXAMPLES / "rolling_start.c", "-std=c99", "-pedantic")
    jobs = [mpi.start(cluster.host(), program, "ocean", 3, ranks=2) for _ in range(3)]
    cluster.server()
    output = "".join(job.succeeds().stdout for job in jobs)
    assert output == "6 ranks in 3 jobs found 78498 primes below 1000000: correct\n"


@on_mpis(*OPEN_MPIS, "mpich5")
def test_square_server_and_client(cluster, mpi):
    cluster.server()
    client = mpi.compile(EXAMPLES / "square_client.c")
    clients = [mpi.start(cluster.host(), client, "squares", number, ranks=2) for number in (2, 12)]
    server = mpi.start(cluster.host(), mpi.compile(EXAMPLES / "square_server.c"), "squares", 2)
    assert server.succeeds().stdout.count("served client") == 2
    squares = [sorted(re.findall(r"squared is (\d+)", job.succeeds().stdout)) for job in clients]
    assert squares == [["4", "9"], ["144", "169"]]
