"""Programs that connect and accept by themselves: between groups of `rdv run`, by `rdv exec`, and with hydra."""

import signal

import pytest
from harness import CONNECTING_MPIS, OPEN_MPIS, PROGRAMS, on_mpis, on_mpis_by_tier, wait_until
from harness.launch import start_group, start_job

long = pytest.mark.long


@pytest.fixture
def program(mpi):
    return mpi.compile("run_ports.c", rdv=False)


@pytest.fixture
def env(mpi):
    return {**mpi.env, **mpi.connect_env}


@on_mpis_by_tier(*CONNECTING_MPIS)
def test_groups_of_several_jobs_connect_and_merge(cluster, program, env):
    cluster.server()
    hosts = cluster.hosts(3)
    jobs = start_group(hosts[:2], program, "gather", 1, group="first", env=env)
    jobs[0].wait_for("published")
    jobs += start_group(hosts[1:], program, "join", 1, group="second", ranks=[1, 2], env=env)
    for job in jobs:
        assert "merged 5 ranks" in job.succeeds().stdout


@on_mpis_by_tier(*CONNECTING_MPIS)
def test_workers_come_one_after_the_other(cluster, program, env):
    cluster.server()
    master = start_job(cluster.host(), program, "master", 2, group="master", env=env)
    master.wait_for("published")
    for _ in range(2):
        start_job(cluster.host(), program, "worker", group="worker", env=env).succeeds()
    master.succeeds()


def test_the_status_counts_who_has_come_to_a_port(cluster, program, env):
    cluster.server()
    master = start_job(cluster.host(), program, "master", 3, group="master", env=env)
    master.wait_for("published")
    for count, host in enumerate(cluster.hosts(3)):
        cluster.wait_for_status(lambda status: [port["accepting"] for port in status["ports"]] == [1], "the accept")
        (port,) = cluster.status()["ports"]
        assert (port["connected"], len(port["last_connected"])) == (count, count)
        assert f"to accept; {count} connected so far" in cluster.rdv("status").succeeds().stdout
        start_job(host, program, "worker", group="worker", env=env).succeeds()
    master.succeeds()
    assert cluster.status()["ports"] == []


def test_an_accept_that_cannot_fail_ends_its_run_when_the_connector_dies_halfway(cluster, mpi, env):
    cluster.server()
    program = mpi.compile("run_ports.c", "-rdynamic", "-include", f"{PROGRAMS}/die_at_exchange.h", rdv=False)
    greeter = start_job(cluster.host(), program, "greet", group="greeter", flags=["-n", 2], env=env)
    greeter.wait_for("published")
    # Its first lookup is the one for the port.
    assert start_job(cluster.host(), program, "worker", group="doomed", env={**env, "DIE_AT_EXCHANGE": 3}).wait() != 0
    greeter.fails("MPI_Comm_accept or MPI_Comm_connect broke off .* exited", 1)


@on_mpis("openmpi4")
@pytest.mark.parametrize("way", ["rdv run", "rdv exec"])
def test_open_mpi_4_disconnects_although_the_other_launch_does_not(cluster, mpi, program, env, way):
    cluster.server()

    def start(role):
        if way == "rdv run":
            return start_job(cluster.host(), program, role, group=role, env=env)
        return cluster.host().start("rdv", "exec", "--", *mpi.launcher, "-n", 1, program, role, env=env)

    host = start("stay")
    host.wait_for("published")
    guest = start("visit")
    guest.wait_for("disconnected")
    (cluster.folder / "go").touch()
    host.succeeds()
    guest.succeeds()


@on_mpis_by_tier(*OPEN_MPIS)
@pytest.mark.parametrize("times", [1, pytest.param(10, marks=[long, pytest.mark.timeout(600)])])
def test_eight_connectors_at_once_merge(cluster, program, env, times):
    cluster.server()
    head, *hosts = cluster.hosts(9)
    for _ in range(times):
        jobs = [start_job(head, program, "gather", 8, group="head", env=env)]
        jobs[0].wait_for("published")
        jobs += [start_job(host, program, "join", 8, group=f"g{n}", env=env) for n, host in enumerate(hosts)]
        for job in jobs:
            assert "merged 9 ranks" in job.succeeds().stdout


@on_mpis_by_tier(*OPEN_MPIS)
@pytest.mark.parametrize("rounds", [3, pytest.param(50, marks=[long, pytest.mark.timeout(600)])])
def test_a_job_manager_leaves_no_growth_in_the_server(cluster, program, env, rounds):
    cluster.server()
    head, *hosts = cluster.hosts(4)
    master = start_job(head, program, "master", 3 * rounds + 1, group="master", env=env)
    master.wait_for("published")

    def at_rest():
        """What the server holds once the workers are gone."""
        return cluster.wait_for_status(lambda now: now["leases"] == 2 and not now["fences"], "rest")

    first = None
    for _ in range(rounds):
        for worker in [start_job(host, program, "worker", group=f"w{n}", env=env) for n, host in enumerate(hosts)]:
            worker.succeeds()
        first = first or at_rest()
        assert len(at_rest()["names"]) == len(first["names"])
        # The first count may have been taken just before the master's next accept.
        assert at_rest()["waiting_calls"] <= first["waiting_calls"] + 1
    start_job(hosts[0], program, "worker", env=env).succeeds()
    assert f"served {3 * rounds + 1}" in master.succeeds().stdout


@pytest.mark.short_lease
def test_a_connector_that_died_in_the_queue_is_skipped(cluster, program, env):
    # For as long as a lease lasts, a new server expects every client that it does not know.
    cluster.server("--lease", 3, "--resume-grace", 0.1)
    master = start_job(cluster.host(), program, "master", 1, group="master", env=env)
    master.wait_for("published")
    # Stopped, the master answers no roll call, and is paired with nobody.
    master.signal(signal.SIGSTOP)
    doomed_host = cluster.host()
    doomed = start_job(doomed_host, program, "worker", group="doomed", env=env)
    # A launcher announces its world just before it queues.
    cluster.wait_for_status(
        lambda now: any(name["publisher"]["host"] == doomed_host.name for name in now["names"]), "its connect"
    )
    doomed.kill()
    wait_until(lambda: cluster.group("doomed").get("failure"), "the server to notice")
    master.signal(signal.SIGCONT)
    start_job(cluster.host(), program, "worker", group="worker", env=env).succeeds()
    master.succeeds()


def test_a_dead_publishers_name_disappears(cluster, program, env):
    cluster.server("--resume-grace", 0.1)
    host = cluster.host()
    master = start_job(host, program, "master", 1, group="master", env=env)
    master.wait_for("published")
    assert start_job(host, program, "lookup", env=env).succeeds().stdout == cluster.rdv("lookup", "ocean").stdout
    master.kill()
    wait_until(lambda: cluster.rdv("lookup", "ocean").returncode == 1, "the name to go")
    assert start_job(host, program, "lookup", env=env).succeeds().stdout == "not found\n"


@on_mpis_by_tier(*OPEN_MPIS)
def test_exec_lets_stock_mpiruns_connect(cluster, mpi, program, env):
    def start(*arguments):
        command = ["rdv", "exec", "--uri", "uri", "--", *mpi.launcher, "-n", 2, program, *arguments]
        return cluster.host().start(*command, env={**env, "RDV_URI": None})

    cluster.server()
    first = start("gather", 1)
    first.wait_for("published")
    assert "merged 4 ranks" in start("join", 1).succeeds().stdout
    first.succeeds()


def test_exec_passes_on_the_status_and_reports_a_missing_program(cluster):
    assert cluster.rdv("exec", "--", "sh", "-c", "exit 9").returncode == 9
    cluster.rdv("exec", "--", "no-such-mpirun").fails("not on PATH", 127)


@pytest.fixture
def start_with_hydra(cluster, mpi, program, env):
    address = f"{cluster.head.address}:6392"
    cluster.server("--hydra-listen", address)
    return lambda *words: cluster.host().start(*mpi.launcher, "-nameserver", address, "-n", 1, program, *words, env=env)


@on_mpis("mpich4")
def test_stock_mpiexec_keeps_its_names_apart(cluster, start_with_hydra):
    start_with_hydra("advertise").succeeds()
    assert start_with_hydra("lookup").succeeds().stdout == "tag#0$made#up$\n"
    cluster.rdv("lookup", "ocean").fails("ocean", 1)


@on_mpis_by_tier("mpich5", "mvapich", "impi")
def test_stock_mpiexecs_connect_through_the_hydra_listener(cluster, start_with_hydra):
    master = start_with_hydra("master", 1)
    master.wait_for("published")
    start_with_hydra("worker").succeeds()
    master.succeeds()
