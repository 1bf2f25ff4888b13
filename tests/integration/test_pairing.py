"""Accept and connect find each other in the same way, whichever way in the two sides take."""

import signal

import pytest
from harness import wait_until


@pytest.fixture
def start(cluster, mpi):
    """Starts one side of a pair, through the library's calls or MPI's own."""

    def start_side(calls, route, accepts, host=None, timeout=None):
        if calls == "library":
            command = [mpi.compile("pair.c"), "accept" if accepts else "connect", "desk", 1]
        else:
            command = [mpi.compile("run_ports.c", rdv=False), *(["master", 1] if accepts else ["worker"])]
        prefix = {"run": ["rdv", "run", "--group", f"g{accepts}", "--jobs", 1, "--"], "exec": ["rdv", "exec", "--"]}
        return (host or cluster.host()).start(*prefix[route], *command, env={**mpi.env, "RDV_TIMEOUT": timeout})

    return start_side


@pytest.mark.needs_hosts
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
