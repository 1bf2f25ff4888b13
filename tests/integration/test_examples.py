"""The first example. The others are run beside the features that they show."""

from harness import OPEN_MPIS, SOURCE, on_mpis


@on_mpis(*OPEN_MPIS, "mpich5")
def test_rolling_start(cluster, mpi):
    program = mpi.compile(SOURCE / "examples/rolling_start.c", "-std=c99", "-pedantic")
    jobs = [mpi.start(cluster.host(), program, "ocean", 3, ranks=2) for _ in range(3)]
    cluster.server()
    output = "".join(job.succeeds().stdout for job in jobs)
    assert output == "6 ranks in 3 jobs found 78498 primes below 1000000: correct\n"
