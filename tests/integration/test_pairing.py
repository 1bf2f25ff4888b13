"""Accept and connect find each other in the same way, whichever way in the two sides take."""

import itertools
import signal
import sys

import pytest
from harness import OPEN_MPIS, on_mpis_by_tier, wait_until
from harness.launch import start_job

ROUTES = [("run", "exec"), ("exec", "run")]


@pytest.fixture
def start(cluster, mpi):
    """Starts one side of a pair, through the library's calls or MPI's own."""
    numbers = itertools.count()

    def start_side(calls, route, accepts, host=None, timeout=None):
        if calls == "library":
            command = [mpi.compile("pair.c"), "accept" if accepts else "connect", "desk", 1]
        else:
            command = [mpi.compile("run_ports.c", rdv=False), *(["master", 1] if accepts else ["worker"])]
        prefix = {
            "run": ["rdv", "run", "--group", f"g{next(numbers)}", "--jobs", 1, "--"],
            "exec": ["rdv", "exec", "--"],
        }
        return (host or cluster.host()).start(*prefix[route], *command, env={**mpi.env, "RDV_TIMEOUT": timeout})

    return start_side


@pytest.mark.needs_hosts
@pytest.mark.short_lease
def test_a_connector_that_was_paused_for_longer_than_its_lease_still_meets_the_acceptor(cluster, start):
    cluster.server("--lease", 2)
    host = cluster.host()
    connector = start("library", "exec", False, host)
    connector.wait_for("waiting for a job to accept")
    paused = [process for name in ("pair", "rdv") for process in host.processes(name)]
    for process in paused:
        process.signal(signal.SIGSTOP)
    acceptor = start("library", "exec", True)
    acceptor.wait_for("waiting for a job to connect")
    wait_until(lambda: cluster.status()["leases"] == 2, "only the acceptor's lease and the asker's to be left")
    for process in paused:
        process.signal(signal.SIGCONT)
    connector.succeeds()
    assert "served 1" in acceptor.succeeds().stdout


@pytest.mark.parametrize("calls", ["library", "mpi"])
@pytest.mark.parametrize(("route", "other_route"), ROUTES)
def test_a_connector_that_came_another_way_is_told_so_and_the_acceptor_serves_the_next(
    cluster, start, calls, route, other_route
):
    cluster.server()
    acceptor = start(calls, route, True)
    acceptor.wait_for("published|waiting for a job")
    start(calls, other_route, False).fails("rdv run.*started in the same way")
    acceptor.wait_for("waiting for the next")
    start(calls, route, False).succeeds()
    assert "served 1" in acceptor.succeeds().stdout


@pytest.mark.ci
@pytest.mark.parametrize("calls", ["library", "mpi"])
@pytest.mark.parametrize(("route", "other_route"), ROUTES)
def test_unfit_connectors_do_not_restart_an_acceptors_timeout(cluster, start, calls, route, other_route):
    cluster.server()
    host = cluster.host()
    acceptor = start(calls, route, True, timeout=5)
    acceptor.wait_for("published|waiting for a job")
    for _ in range(100):
        start(calls, other_route, False, host, timeout=3).wait()
        if not acceptor.running:
            break
    assert not acceptor.running, "it went on for as long as connectors came"
    assert "waiting for the next" in acceptor.fails("timed out").stderr


@pytest.mark.parametrize("route", ["run", "exec"])
def test_a_connect_fails_when_the_ports_publisher_has_died(cluster, mpi, route):
    cluster.server("--resume-grace", 0.1)
    publisher = start_job(cluster.host(), mpi.compile("bridged_ports.c", rdv=False), "host", 1, "never", env=mpi.env)
    publisher.wait_for("published")
    flags = ["--group", "guest", "--jobs", 1] if route == "run" else []
    guest = cluster.host().start(
        "rdv", route, *flags, "--", mpi.compile("bridged_ports.c", rdv=False), "guest", env=mpi.env
    )
    guest.wait_for("connecting")
    publisher.kill_tree()
    guest.fails("rdv: could not connect")


@pytest.mark.parametrize(
    ("mpi", "way_in"),
    [
        ("openmpi4", "run"),
        ("openmpi4", "exec"),
        ("mpich4", "run"),
        pytest.param("openmpi5", "run", marks=pytest.mark.ci),
    ],
    indirect=["mpi"],
)
def test_no_rank_publishes_a_reserved_name(cluster, mpi, way_in):
    cluster.server()
    flags = ["--group", "g", "--jobs", 1] if way_in == "run" else []
    job = cluster.host().run("rdv", way_in, *flags, "--", mpi.compile("run_ports.c", rdv=False), "intrude", env=mpi.env)
    assert job.succeeds().stderr.count('begins with "rdv/"') == 2


@on_mpis_by_tier(*OPEN_MPIS)
def test_a_program_that_frees_nothing_ends_cleanly_behind_a_wrapper(cluster, mpi):
    cluster.server()
    program = mpi.compile("run_ports.c", rdv=False)
    script = 'test -z "$LD_PRELOAD" && "$0" "$@"'
    jobs = []
    for number, role in enumerate(["gather", "join", "join", "join"]):
        jobs.append(start_job(cluster.host(), "sh", "-c", script, program, role, 3, group=f"g{number}", env=mpi.env))
        jobs[0].wait_for("published")
    for job in jobs:
        assert "merged 4 ranks" in job.succeeds().stdout


def test_so_does_one_that_loads_mpi_late(cluster, mpi):
    pytest.importorskip("mpi4py")
    code = """if True:
        import ctypes, sys
        from mpi4py import MPI

        if sys.argv[1] == "accept":
            port = MPI.Open_port()
            MPI.Publish_name("ocean", port)
            print("published", flush=True)
            inter = MPI.COMM_WORLD.Accept(port)
        else:
            inter = MPI.COMM_WORLD.Connect(MPI.Lookup_name("ocean"))
        inter.Merge().Barrier()
        count = ctypes.c_int.in_dll(ctypes.CDLL("libmpi.so.40"), "ompi_comm_num_dyncomm")
        assert count.value > 1
        MPI.Finalize()
        assert count.value <= 0
    """
    cluster.server()
    acceptor = start_job(cluster.host(), sys.executable, "-c", code, "accept", group="a", env=mpi.env)
    acceptor.wait_for("published")
    start_job(cluster.host(), sys.executable, "-c", code, "connect", group="c", env=mpi.env).succeeds()
    acceptor.succeeds()


@pytest.mark.ci
def test_a_connecting_program_may_be_built_with_address_sanitizer(cluster, mpi):
    cluster.server()
    program = mpi.compile("run_ports.c", "-fsanitize=address", rdv=False)
    env = {**mpi.env, "ASAN_OPTIONS": "detect_leaks=0"}
    first = start_job(cluster.host(), program, "gather", 1, group="a", env=env)
    first.wait_for("published")
    for job in (start_job(cluster.host(), program, "join", 1, group="b", env=env), first):
        assert "merged 2 ranks" in job.succeeds().stdout
