"""Unchanged MPI programs as one world under `rdv run`."""

import pytest
from harness import ALL_MPIS, MPIS, OPEN_MPIS, on_mpis, on_mpis_by_tier, wait_until
from harness.launch import start_group, start_job

ci = pytest.mark.ci


def check_world(cluster, mpi, hosts, ranks):
    program = mpi.compile("run_world.c", rdv=False)
    cluster.server()
    counts = [ranks[index % len(ranks)] for index in range(len(hosts))]
    first = 0
    jobs = start_group(hosts, program, ranks=ranks, env=mpi.env)
    for host, count, job in zip(hosts, counts, jobs, strict=True):
        expected = {f"{first + rank} of {sum(counts)} on {host.name} with {count}" for rank in range(count)}
        wait_until(lambda job=job, count=count: job.stdout.count("\n") >= count or not job.running, "output", 150)
        assert set(job.stdout.splitlines()) == expected
        first += count
    mpi.expect_end(jobs, hosts)


@on_mpis_by_tier(*ALL_MPIS)
@pytest.mark.parametrize(("hosts", "ranks"), [(2, [2]), (4, [1, 3, 2]), pytest.param(16, [1], marks=ci)])
def test_hosts_form_one_world(cluster, mpi, hosts, ranks):
    check_world(cluster, mpi, cluster.hosts(hosts), ranks)


@on_mpis_by_tier(*ALL_MPIS)
def test_two_launchers_share_a_host(cluster, mpi):
    shared, other = cluster.hosts(2)
    check_world(cluster, mpi, mpi.where_it_can_end([shared, other, shared]), [2, 1])


@on_mpis_by_tier(*OPEN_MPIS)
@pytest.mark.parametrize(("ways", "published"), [("all all", 0), ("on-demand on-demand", 2), ("all on-demand", 2)])
def test_endpoints_come_with_the_fence_or_on_demand(cluster, mpi, ways, published):
    program = mpi.compile("run_world.c", rdv=False)
    cluster.server()
    script = '"$0" graph && until [ -e go ]; do sleep 0.1; done'
    jobs = [
        start_job(
            cluster.host(), "sh", "-c", script, program, jobs=2, flags=["-n", 2], env={**mpi.env, "RDV_ENDPOINTS": way}
        )
        for way in ways.split()
    ]
    wait_until(lambda: all(job.stdout.count(" of 4 ") == 2 for job in jobs), "all ranks to have talked")
    cluster.wait_for_status(lambda status: str(status.get("names")).count("/endpoints/") == published, "the names")
    (cluster.folder / "go").touch()
    for job in jobs:
        assert not job.succeeds().stderr.count("ERROR")


@pytest.mark.parametrize("command", ["run --jobs 2 --", "mpiexec"])
def test_an_unknown_way_for_endpoints_is_refused_before_the_wait(cluster, command):
    name, *rest = command.split()
    cluster.rdv(name, "--group", "g", *rest, "true", env={"RDV_ENDPOINTS": "some"}).fails("all or on-demand")


@ci
@pytest.mark.needs_hosts
def test_64_hosts_form_one_world(cluster, mpi):
    check_world(cluster, mpi, cluster.hosts(64), [1])


@on_mpis("openmpi4", "mpich4")
def test_an_outer_launcher_does_not_confuse_the_ranks(cluster, mpi):
    program = mpi.compile("run_world.c", rdv=False)
    cluster.server()
    command = ["rdv", "run", "--group", "g", "--jobs", 2, "--", program]
    lines = mpi.start(cluster.host(), *command, ranks=2).succeeds().stdout.splitlines()
    assert sorted(line.split(" on ")[0] for line in lines) == ["0 of 2", "1 of 2"]


@on_mpis_by_tier(*ALL_MPIS)
@pytest.mark.parametrize(
    ("how", "what", "status"),
    [
        ("abort", "aborted with status 7", 7),
        ("crash", "was killed by SIGKILL", 137),
        ("exit", "exited without calling MPI_Finalize", 1),
    ],
)
def test_a_failed_rank_ends_the_group_and_is_named(cluster, mpi, how, what, status):
    program = mpi.compile("run_mishap.c", rdv=False)
    cluster.server()
    hosts = cluster.hosts(2)
    for job in start_group(hosts, program, how, ranks=[1, 2], env=mpi.env):
        job.fails(f"rank 2 on {hosts[1].name} {what}", status)
    if hosts[1] is not cluster.head:
        assert hosts[1].run("ls", "-A", "/dev/shm").succeeds().stdout == ""


@pytest.mark.needs_hosts
def test_programs_of_two_mpis_are_told_apart(cluster, mpi):
    cluster.server()
    mpis = [mpi, MPIS["mpich4"]]
    jobs = [start_job(cluster.host(), m.compile("run_world.c", rdv=False), jobs=2, env=m.env) for m in mpis]
    for job in jobs:
        job.fails("build all programs of a group with one MPI", 1)


@pytest.mark.parametrize("ranks", [[2], [1, 1]])
def test_nobody_waits_for_a_rank_that_never_used_mpi(cluster, mpi, ranks):
    script = f"[ $RDV_RANK = 0 ] || exec {mpi.compile('run_world.c', rdv=False)}"
    cluster.server()
    jobs = start_group(cluster.hosts(len(ranks)), "sh", "-c", script, ranks=ranks, env=mpi.env)
    jobs[-1].fails("MPI_Init", 1)
    jobs[0].wait()


@pytest.mark.parametrize("server_then", ["returns", "returns without its state", "is stopped"])
def test_a_run_outlives_its_server(cluster, mpi, server_then):
    program = mpi.compile("run_mishap.c", rdv=False)
    flags = ["--state", "none"] if server_then == "returns without its state" else []
    server = cluster.server(*flags)
    jobs = start_group(cluster.hosts(2), program, "pause", env=mpi.env)
    jobs[1].wait_for("paused")
    if server_then == "is stopped":
        cluster.rdv("stop").succeeds()
        server.wait()
    else:
        server.kill()
        cluster.server(*flags)
    (cluster.folder / "go").touch()
    for job in jobs:
        job.succeeds()


def test_a_program_that_calls_rdv_comm_join_gets_the_world(cluster, mpi):
    program = mpi.compile("join.c")
    cluster.server()
    jobs = start_group(cluster.hosts(2), program, "g", 2, ranks=[2, 1], env=mpi.env)
    assert [job.succeeds().stdout for job in jobs] == ["merged 0+3 of 3\n", ""]


def test_a_program_that_joins_another_group_than_its_own_says_why_it_waits(cluster, mpi):
    cluster.server()
    command = ["env", "RDV_TIMEOUT=0.1", mpi.compile("join.c"), "other", 2]
    first, second = start_group(cluster.hosts(2), *command, env=mpi.env)
    first.fails('join "other" as one job')
    second.fails("timed out")


def test_mpi4py_ringtest(cluster, mpi):
    cluster.server()
    jobs = start_group(cluster.hosts(3), "/usr/bin/python3", "-m", "mpi4py.bench", "ringtest", env=mpi.env)
    assert "(3 processes" in "".join(job.succeeds().stdout for job in jobs)


@on_mpis_by_tier("impi")
def test_intel_mpi_benchmarks(cluster, mpi):
    cluster.server()
    benchmarks = ["PingPong", "Allreduce", "Alltoall"]
    command = [mpi.prefix / "bin/IMB-MPI1", "-npmin", 3, "-iter", 2, "-msglog", "2:4", *benchmarks]
    report = "".join(job.succeeds().stdout for job in start_group(cluster.hosts(3), *command, env=mpi.env))
    assert all(f"# Benchmarking {name}" in report for name in benchmarks)
    assert "#processes = 3" in report
    assert "All processes entering MPI_Finalize" in report
