"""Past a limit the refusal is quick and clear, and one client's trouble stays its own."""

import signal
import socket
import subprocess

import pytest
from harness import compile_c, wait_until

MIB = 1 << 20


@pytest.fixture
def client():
    return compile_c("plain_client.c")


def test_a_name_may_be_as_long_as_the_limit_and_no_longer(cluster):
    cluster.server()
    cluster.rdv("publish", "n" * 2048, "value").succeeds()
    cluster.rdv("publish", "n" * 2049, "value").fails("2049.*2048")


def test_a_value_may_be_as_large_as_the_limit_and_no_larger(cluster, client):
    cluster.server()
    cluster.head.run(client, "publish", "largest", 16 * MIB).succeeds()
    assert cluster.head.run(client, "lookup", "largest", 1).succeeds().stdout == f"{16 * MIB}\n"
    cluster.head.run(client, "publish", "larger", 16 * MIB + 1).fails(f"LIMIT: .*{16 * MIB + 1}.*{16 * MIB}")


def test_a_fence_or_a_group_may_not_be_larger_than_the_limit(cluster, client):
    cluster.server()
    cluster.rdv("fence", "gate", "--size", 5_000_000).fails("4194304")
    cluster.head.run(client, "member", "ocean", 2_000_000).fails("LIMIT: .*2000000.*1048576")


def test_a_server_at_its_memory_limit_refuses_more_and_recovers(cluster, client):
    cluster.server("--max-memory", 4)
    cluster.head.run(client, "publish", "first", 3 * MIB).succeeds()
    cluster.head.run(client, "publish", "second", 3 * MIB).fails("LIMIT: .*--max-memory")
    assert len(cluster.rdv("lookup", "first").succeeds().stdout) == 3 * MIB + 1
    cluster.rdv("unpublish", "first").succeeds()
    cluster.head.run(client, "publish", "second", 3 * MIB).succeeds()


def test_a_server_outlasts_running_out_of_descriptors(cluster):
    server = cluster.server(open_files=128)
    waiter = cluster.head.start("rdv", "lookup", "--wait", "port")
    cluster.wait_for_calls(1)
    crowd = [socket.create_connection((cluster.head.address, server.port), timeout=30) for _ in range(150)]
    try:
        server.wait_for("descriptor|connections")
    finally:
        for connection in crowd:
            connection.close()
    cluster.rdv("publish", "port", "still here").succeeds()
    assert waiter.succeeds().stdout == "still here\n"


@pytest.mark.parametrize("stopped", ["client", "agent"])
def test_one_that_stops_reading_holds_up_nobody_and_loses_nothing(cluster, client, stopped):
    cluster.server()
    host = cluster.host()
    # The same scheduler job, so that both clients on the host share an agent.
    job = {"SLURM_JOB_ID": 7}
    reader = host.start(client, "lookup", "large", 8, env=job)
    cluster.wait_for_calls(8)
    [agent] = host.processes("rdv")
    victim = reader if stopped == "client" else agent
    victim.signal(signal.SIGSTOP)

    cluster.head.run(client, "publish", "large", 2 * MIB).succeeds()
    neighbour = host.run(client, "lookup", "large", 1, env=job if stopped == "client" else {"SLURM_JOB_ID": 8})
    assert neighbour.succeeds().stdout == f"{2 * MIB}\n"
    victim.signal(signal.SIGCONT)
    assert reader.succeeds().stdout.split() == [str(2 * MIB)] * 8


def test_a_dead_publishers_name_goes_with_all_its_memory(cluster, client):
    cluster.server()
    before = cluster.status()["held_bytes"]
    holder = cluster.host().start(client, "hold", "port", 1000, stdin=subprocess.PIPE)
    holder.wait_for("holding")
    cluster.rdv("lookup", "port").succeeds()
    holder.kill()
    wait_until(lambda: cluster.rdv("lookup", "port").returncode == 1, "the name to go")
    cluster.wait_for_status(lambda status: status["held_bytes"] == before, "the memory to be released")
