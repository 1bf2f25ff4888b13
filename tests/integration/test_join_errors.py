"""A job that cannot join gets a clear error on every rank, and harms no other job."""

import re

import pytest
from harness import GROUP, MPIS, OPEN_MPIS, expect_merged, on_mpis, start_join

TIMED_OUT, MISMATCH, GROUP_FULL, UNSUPPORTED, BAD_URI, DENIED = 4, 6, 7, 15, 16, 17


def expect_refusal(job, ranks, status, *patterns):
    job.fails("got status")
    errors = re.findall(r"^rank (\d+) got status (\d+): (.*)$", job.stderr, re.MULTILINE)
    assert sorted((int(rank), int(got)) for rank, got, _ in errors) == [(rank, status) for rank in range(ranks)]
    for _, _, message in errors:
        for pattern in patterns:
            assert re.search(pattern, message)


@on_mpis("openmpi4")
def test_bad_jobs_are_refused_and_the_others_merge(cluster, mpi):
    server = cluster.server()
    first = start_join(mpi, cluster.host(), 2, env={"RDV_INDEX": 1})
    cluster.wait_for_jobs(GROUP, 1)

    def bad_job(jobs=2, **env):
        return start_join(mpi, cluster.host(), jobs, ranks=2, env={"RDV_INDEX": 2, **env})

    refusals = [
        (bad_job(RDV_URI=None), BAD_URI, "RDV_URI"),
        (bad_job(RDV_URI="rdv://what?"), BAD_URI, "URI"),
        (bad_job(RDV_URI=server.uri.replace(server.secret, "0" * len(server.secret))), DENIED, "secret"),
        (bad_job(jobs=3), MISMATCH, r"\b3\b", r"\b2\b"),
        (bad_job(RDV_INDEX=1), MISMATCH, "index 1"),
    ]
    for job, status, *patterns in refusals:
        expect_refusal(job, 2, status, *patterns)
    expect_merged([first, start_join(mpi, cluster.host(), 2, env={"RDV_INDEX": 2})])


@on_mpis(*OPEN_MPIS, "mpich5")
def test_a_timeout_reaches_every_rank_and_says_who_came(cluster, mpi):
    cluster.server()
    host = cluster.host()
    start_join(mpi, host, 4)
    cluster.wait_for_jobs(GROUP, 1)
    impatient = start_join(mpi, cluster.host(), 4, ranks=3, env={"RDV_TIMEOUT": 2})
    expect_refusal(impatient, 3, TIMED_OUT, "2 of 4", host.name, r"2 (jobs )?(are )?missing|missing 2")
    cluster.wait_for_jobs(GROUP, 1)
    cluster.rdv("stop").succeeds()


def test_a_surplus_job_is_told_that_the_group_is_full(cluster, mpi):
    cluster.server()
    jobs = [start_join(mpi, cluster.host(), 2, "hold", env={"RDV_INDEX": i}) for i in range(2)]
    jobs[0].wait_for("^merged")
    expect_refusal(start_join(mpi, cluster.host(), 2, env={"RDV_INDEX": 2}), 1, GROUP_FULL, "full")
    (cluster.folder / "go").touch()
    expect_merged(jobs)


@on_mpis("openmpi5", "mpich5")
def test_a_job_on_another_mpi_is_refused(cluster, mpi):
    MPIS["openmpi4"].require()
    cluster.server()
    first = start_join(mpi, cluster.host(), 2)
    cluster.wait_for_jobs(GROUP, 1)
    expect_refusal(start_join(MPIS["openmpi4"], cluster.host(), 2), 1, MISMATCH, "Open MPI")
    expect_merged([first, start_join(mpi, cluster.host(), 2)])


@on_mpis("mpich4")
def test_an_mpi_that_cannot_connect_says_so_before_it_waits(cluster, mpi):
    cluster.server()
    expect_refusal(start_join(mpi, cluster.host(), 8, ranks=2), 2, UNSUPPORTED, "MPICH", "rdv run")
    assert not cluster.group(GROUP)


@on_mpis("mpich5", "mvapich")
def test_a_missing_setting_is_named_before_the_wait(cluster, mpi):
    cluster.server()
    job = start_join(mpi, cluster.host(), 8, ranks=2, env=dict.fromkeys(mpi.connect_env))
    expect_refusal(job, 2, UNSUPPORTED, "MPIR_CVAR_CH4_NETMOD=ofi")
    assert not cluster.group(GROUP)


@pytest.mark.parametrize(("name", "value"), [("RDV_INDEX", "first"), ("RDV_TIMEOUT", "soon")])
def test_a_bad_variable_is_named(cluster, mpi, name, value):
    cluster.server()
    start_join(mpi, cluster.host(), 2, env={name: value}).fails(f"got status .*{name}.*{value}")
