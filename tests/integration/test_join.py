"""Separately launched MPI jobs merge into one communicator."""

import random
import re
import time

import pytest
from harness import GROUP, OPEN_MPIS, expect_merged, on_mpis, start_join, wait_until

on_open_mpi = on_mpis(*OPEN_MPIS)


def sizes(tier_of_largest):
    return [1, 2, 3, 5, 8, pytest.param(64, marks=[tier_of_largest, pytest.mark.timeout(400)])]


@on_open_mpi
@pytest.mark.needs_hosts
@pytest.mark.parametrize("count", sizes(pytest.mark.long))
def test_jobs_that_arrive_shuffled_are_ranked_by_host(cluster, mpi, count):
    cluster.server()
    hosts = cluster.hosts(count)
    jobs = {}
    for host in random.Random(count).sample(hosts, count):
        cluster.wait_for_jobs(GROUP, len(jobs))
        jobs[host] = start_join(mpi, host, count)
    expect_merged([jobs[host] for host in hosts], timeout=300)


@on_open_mpi
@pytest.mark.parametrize("count", sizes(pytest.mark.ci))
def test_jobs_that_arrive_at_once_are_ranked_by_index(cluster, mpi, count):
    cluster.server()
    hosts = reversed(cluster.hosts(count))
    jobs = [start_join(mpi, host, count, env={"RDV_INDEX": 10 * index + 5}) for index, host in enumerate(hosts)]
    expect_merged(jobs, timeout=300)


@on_open_mpi
@pytest.mark.long
@pytest.mark.needs_hosts
@pytest.mark.timeout(1200)
def test_256_jobs_merge(cluster, mpi):
    cluster.server()
    hosts = cluster.hosts(64)
    # Linux shares the cores among sessions first, so only within one can spinning ranks yield to each other.
    jobs = [
        start_join(mpi, hosts[i % 64], 256, "allreduce-only", env={"RDV_INDEX": i}, own_session=False)
        for i in range(256)
    ]
    expect_merged(jobs, timeout=1000)


@on_open_mpi
@pytest.mark.parametrize("ending", ["neither", "free", "disconnect"])
def test_jobs_of_3_1_and_2_ranks_merge_and_end_cleanly(cluster, mpi, ending):
    cluster.server()
    ranks = [3, 1, 2]
    jobs = [start_join(mpi, cluster.host(), 3, ending, ranks=n, env={"RDV_INDEX": i}) for i, n in enumerate(ranks)]
    expect_merged(jobs, ranks)
    wait_until(lambda: cluster.group(GROUP)["state"] == "finished", "the group to finish")


@pytest.mark.parametrize("hindrance", ["scattered", "busy-thread"])
@on_mpis("openmpi4")
def test_jobs_of_open_mpi_4_merge_in_one_step(cluster, mpi, hindrance):
    cluster.server()
    ranks = [2, 1, 3, 1]
    jobs = [
        start_join(mpi, cluster.host(), 4, "no-rounds", hindrance, "disconnect", ranks=n, env={"RDV_INDEX": i})
        for i, n in enumerate(ranks)
    ]
    expect_merged(jobs, ranks)


@on_mpis("openmpi4")
def test_a_switch_forces_the_tree_and_all_jobs_must_agree_on_it(cluster, mpi):
    def start(index, *options, **env):
        return start_join(mpi, cluster.host(), 3, *options, env={"RDV_INDEX": index, "RDV_MERGE": "tree", **env})

    cluster.server()
    jobs = [start(0), start(1)]
    cluster.wait_for_jobs(GROUP, 2)
    start(2, RDV_MERGE="auto").fails("RDV_MERGE=tree")
    start(2, RDV_MERGE="bush").fails('RDV_MERGE is "bush"')
    expect_merged([*jobs, start(2)])
    wait_until(lambda: cluster.group(GROUP)["state"] == "finished", "the group to finish")
    # Only the tree calls MPI_Intercomm_merge.
    failing, *others = start(0, "fail-in-merge"), start(1), start(2)
    failing.wait_for("merge fails")
    assert all(job.wait() != 0 for job in (failing, *others))


TRANSPORTS = {
    "ucx": {"UCX_TLS": "tcp,self", "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"},
    "cm": {"OMPI_MCA_mtl": "ofi", "OMPI_MCA_mtl_ofi_provider_include": "tcp;ofi_rxm"},
}


@pytest.mark.needs_hosts
@pytest.mark.parametrize("pml", TRANSPORTS)
@on_mpis("openmpi4")
def test_the_one_step_merge_works_over_ucx_and_libfabric(cluster, mpi, pml):
    cluster.server()
    ranks = [2, 1, 1]
    env = {"OMPI_MCA_pml": pml, **TRANSPORTS[pml]}
    expect_merged([start_join(mpi, cluster.host(), 3, "no-rounds", ranks=n, env=env) for n in ranks], ranks)


def test_a_merged_communicator_joins_another_group_as_one_job(cluster, mpi):
    cluster.server()
    program = mpi.compile("member_script.c")
    scripts = [["join", 3, "join-outer", 3]] * 3 + [["join-outer", 3]] * 2
    jobs = [mpi.start(cluster.host(), program, *script, env={"RDV_INDEX": i}) for i, script in enumerate(scripts)]
    for rank, job in enumerate(jobs):
        assert f"join-outer: rank {rank} of 5" in job.succeeds().stdout


@on_mpis(*OPEN_MPIS, "mvapich")
def test_singletons_merge_with_a_launched_job(cluster, mpi):
    cluster.server()
    ranks = [None, None, 2]
    jobs = [start_join(mpi, cluster.host(), 3, ranks=n, env={"RDV_INDEX": i}) for i, n in enumerate(ranks)]
    expect_merged(jobs, [1, 1, 2])


@on_open_mpi
def test_two_jobs_on_one_host_are_ranked_by_arrival(cluster, mpi):
    cluster.server()
    host = cluster.host()
    first = start_join(mpi, host, 2, ranks=2)
    cluster.wait_for_jobs(GROUP, 1)
    expect_merged([first, start_join(mpi, host, 2, ranks=3)], [2, 3])


@on_open_mpi
@pytest.mark.parametrize("ranks", [2, None], ids=["mpirun", "singleton"])
def test_two_jobs_with_the_same_host_name_and_pid_merge(cluster, mpi, ranks):
    cluster.server()
    hosts = [cluster.host("container") for _ in range(2)]
    assert len({host.run("sh", "-c", "echo $$").stdout for host in hosts}) == 1
    jobs = [start_join(mpi, host, 2, ranks=ranks, env={"RDV_INDEX": i}) for i, host in enumerate(hosts)]
    expect_merged(jobs, [ranks or 1] * 2)


@on_mpis("mpich5", "mvapich", "impi")
def test_the_same_library_merges_8_jobs_of_the_mpich_family(cluster, mpi):
    cluster.server()
    ranks = [2, 1, 1, 1, 1, 1, 1, 1]
    expect_merged([start_join(mpi, cluster.host(), 8, ranks=n) for n in ranks], ranks, timeout=150)


@on_open_mpi
def test_jobs_may_start_before_the_server(cluster, mpi):
    jobs = [start_join(mpi, cluster.host(), 2, env={"RDV_INDEX": i}) for i in range(2)]
    for job in jobs:
        job.wait_for(r"waiting for .*uri")
    cluster.server()
    expect_merged(jobs)
    assert [len(re.findall(r"waiting for .*uri", job.stderr)) for job in jobs] == [1, 1]


@on_mpis(*OPEN_MPIS, "mpich5")
def test_a_waiting_job_sleeps_and_says_little(cluster, mpi):
    cluster.server()
    host = cluster.host()
    first = start_join(mpi, host, 2, ranks=3, env={"RDV_INDEX": 0})
    first.wait_for(r"1 of 2")
    assert len(host.processes("join")) == 3

    def cpu_seconds():
        return sum(entry.cpu_seconds for entry in host.processes())

    before = cpu_seconds()
    time.sleep(2)  # The length of the measurement.
    assert cpu_seconds() - before < 0.15
    assert first.stderr.count("1 of 2") == 1
    expect_merged([first, start_join(mpi, cluster.host(), 2, env={"RDV_INDEX": 1})], [3, 1])


def test_a_finished_groups_name_can_be_used_again(cluster, mpi):
    cluster.server()
    hosts = cluster.hosts(3)
    for count in (2, 3):
        expect_merged([start_join(mpi, hosts[i], count, env={"RDV_INDEX": i}) for i in range(count)])
        wait_until(lambda: cluster.group(GROUP)["state"] == "finished", "the group to finish")


@on_mpis(*OPEN_MPIS, "mpich5", "mvapich", "impi")
def test_eight_connectors_on_one_name_are_served_in_turn(cluster, mpi):
    cluster.server()
    program = mpi.compile("pair.c")
    hosts = cluster.hosts(9)

    def connect(numbers):
        return [mpi.start(hosts[n], program, "connect", "desk", n, ranks=2 if n == 3 else 1) for n in numbers]

    early = connect(range(1, 5))
    cluster.wait_for_calls(4)
    acceptor = mpi.start(hosts[0], program, "accept", "desk", 8, ranks=2)
    for job in [*early, *connect(range(5, 9)), acceptor]:
        job.succeeds(timeout=150)
    assert sorted(re.findall(r"^served (\d+)$", acceptor.stdout, re.MULTILINE)) == list("12345678")
