"""Plain MPI programs with ports and service names, under Open MPI's own mpirun and through the bridge."""

import re
import subprocess

import pytest
from harness import BUILD, OPEN_MPIS, PROGRAMS, on_mpis_by_tier, wait_until

on_open_mpis = on_mpis_by_tier(*OPEN_MPIS)


@pytest.fixture
def plain(request, cluster, mpi):
    """Starts bridged_ports.c: linked with the library, unless the test asks for "preloaded"."""
    preloaded = getattr(request, "param", None) == "preloaded"
    program = mpi.compile("bridged_ports.c", "-Wl,--no-as-needed", rdv=not preloaded)
    prefix = ["rdv", "exec", "--"] if preloaded else []

    def start(*arguments, ranks=1, host=None, **env):
        command = [*prefix, *mpi.launcher, "-n", ranks, program, *arguments]
        return (host or cluster.host()).start(*command, env={**mpi.env, **env})

    start.program = program
    return start


def ranks_of(*jobs):
    lines = "".join(job.succeeds().stdout for job in jobs)
    return sorted((int(rank), int(size)) for rank, size in re.findall(r"rank (\d+) of (\d+)", lines))


def world_of(size):
    return [(rank, size) for rank in range(size)]


@on_open_mpis
@pytest.mark.parametrize("plain", ["linked", "preloaded"], indirect=True)
@pytest.mark.parametrize("repeats", [1, pytest.param(10, marks=pytest.mark.long)])
def test_eight_simultaneous_connectors_on_one_port_merge(cluster, plain, repeats):
    cluster.server()
    hosts = cluster.hosts(3)
    for repeat in range(repeats):
        host = plain("host", 8, f"go{repeat}", ranks=2, host=hosts[0])
        host.wait_for("published")
        guests = [plain("guest", ranks=2 if count == 0 else 1, host=hosts[count % 3]) for count in range(8)]
        cluster.wait_for_status(lambda status: status["waiting_calls"] == 8, "all connectors to queue")
        (cluster.folder / f"go{repeat}").touch()
        assert ranks_of(host, *guests) == world_of(11)


@on_open_mpis
@pytest.mark.parametrize("rounds", [3, pytest.param(50, marks=[pytest.mark.long, pytest.mark.timeout(900)])])
def test_a_master_serves_round_after_round_of_workers_and_the_server_does_not_grow(cluster, plain, rounds):
    def load_between_rounds():
        status = cluster.status()
        idle = status["leases"] == 2 and status["waiting_calls"] == 1  # The master's lease, and the asker's.
        return idle and (len(status["names"]), len(status["fences"]), int(status["held_bytes"]))

    def is_back_to_first_load():
        load = load_between_rounds()
        # The number of the master's waiting call takes another byte as it grows. Anything left behind takes hundreds.
        return load and load[:2] <= first_load[:2] and load[2] <= first_load[2] + 8

    cluster.server()
    hosts = cluster.hosts(3)
    master = plain("master", rounds)
    master.wait_for("published")
    first_load = None
    for done in range(1, rounds + 1):
        for worker in [plain("worker", host=host) for host in hosts]:
            worker.succeeds()
        master.wait_for(f"round {done} done")
        if done < rounds:
            first_load = first_load or wait_until(load_between_rounds, "the workers' leases to end")
            wait_until(is_back_to_first_load, "the first load")
    master.succeeds()


@on_open_mpis
def test_a_connector_that_died_in_the_queue_is_skipped(cluster, plain):
    cluster.server()
    host = plain("host", 1, "go")
    host.wait_for("published")
    victim = plain("guest")
    cluster.wait_for_status(lambda status: status["waiting_calls"] == 1, "the connector to queue")
    victim.kill_tree()
    (cluster.folder / "go").touch()
    assert ranks_of(host, plain("guest", ranks=2)) == world_of(3)


@on_open_mpis
def test_ranks_that_first_meet_in_intercomm_create_reach_each_other(cluster, plain):
    cluster.server()
    inviter = plain("inviter", ranks=2)
    inviter.wait_for("published")
    assert ranks_of(inviter, plain("invited", ranks=2)) == world_of(4)


@on_open_mpis
def test_a_dead_publishers_name_disappears(cluster, plain):
    cluster.server()
    publisher = plain("names", "range", "session", "never")
    port = publisher.wait_for("published (.*)\n")[1]
    assert cluster.rdv("lookup", "service").succeeds().stdout == port + "\n"
    publisher.kill_tree()
    wait_until(lambda: cluster.rdv("lookup", "service").returncode == 1, "the name to go")


@on_open_mpis
def test_the_info_keys_range_and_persistence_are_honoured(cluster, plain):
    cluster.server()
    private = plain("names", "range", "nspace", "go")
    private.wait_for("published")
    port = plain("names", "persistence", "indef", ".").succeeds().stdout.split()[1]
    (cluster.folder / "go").touch()
    private.succeeds()
    assert cluster.rdv("lookup", "service").succeeds().stdout == port + "\n"


def test_rdv_timeout_bounds_an_accept(cluster, plain):
    cluster.server()
    plain("host", 1, ".", ranks=2, RDV_TIMEOUT="1").fails("rdv: .*timed out")


@on_open_mpis
def test_two_jobs_with_one_job_id_get_an_error(cluster, mpi, plain):
    shim = mpi.compile("same_job_id.c", "-shared", "-fPIC", rdv=False)
    cluster.server()
    host = plain("host", 1, ".", LD_PRELOAD=shim)
    cluster.wait_for_status(lambda status: status["waiting_calls"] == 1, "the accept")
    plain("guest", LD_PRELOAD=shim).fails("same Open MPI job id")
    assert ranks_of(host, plain("guest")) == world_of(2)


@on_open_mpis
@pytest.mark.parametrize("child_is_linked", [True, False])
def test_spawning_still_works(cluster, mpi, plain, child_is_linked):
    cluster.server()
    child = plain.program if child_is_linked else mpi.compile("bridged_ports.c", rdv=False)
    assert ranks_of(plain("parent", child)) == world_of(3)


def test_without_rdv_uri_the_bridge_stays_out_of_the_way(plain):
    assert ranks_of(plain("parent", plain.program, RDV_URI="")) == world_of(3)


CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(plain C)
find_package(rdv REQUIRED)
add_executable(plain "{source}")
target_link_libraries(plain PRIVATE rdv::rdvclient)
"""


def test_pkg_config_and_cmake_keep_the_library_in_a_program_that_never_calls_it(cluster, mpi):
    def run(*command, **env):
        return cluster.head.run(*command, env=env).succeeds().stdout

    subprocess.run(["cmake", "--install", BUILD / "client-lib", "--prefix", cluster.folder / "first"], check=True)
    prefix = (cluster.folder / "first").rename(cluster.folder / "moved")
    source = PROGRAMS / "bridged_ports.c"
    flags = run("pkg-config", "--cflags", "--libs", "rdvclient", PKG_CONFIG_PATH=prefix / "lib/pkgconfig").split()
    run(*mpi.compiler, "-Wl,--as-needed", source, *flags, "-o", "plain")
    (cluster.folder / "CMakeLists.txt").write_text(CMAKE_PROJECT.format(source=source))
    run("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", CC=mpi.compiler[0], LDFLAGS="-Wl,--as-needed")
    run("cmake", "--build", "build")
    for program in ("./plain", "build/plain"):
        assert re.search(f"librdvclient.so.0 => {re.escape(str(prefix))}/", run("ldd", program))
