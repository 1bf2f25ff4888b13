"""The server answers grpc.health.v1, as load balancers and Kubernetes ask it, and closes idle connections."""

import os
import signal
import socket

import pytest
from harness.health import SERVING, ask_health
from harness.process import PATIENCE


def test_check_knows_the_whole_server_and_nothing_else(cluster):
    server = cluster.server()
    for _ in range(2):
        answer = ask_health(cluster, server.addresses[0], "Check").succeeds().stdout
        assert SERVING in answer and "grpc-status: 0" in answer
    assert "grpc-status: 5" in ask_health(cluster, server.addresses[0], "Check", b"other").succeeds().stdout


def test_a_watch_stays_open_and_does_not_keep_the_server_from_ending(cluster):
    server = cluster.server()
    watch = ask_health(cluster, server.addresses[0], "Watch")
    watch.wait_for(SERVING)
    ask_health(cluster, server.addresses[0], "Check").succeeds()
    assert watch.running and "grpc-status" not in watch.stdout
    assert server.stop() == 0
    watch.wait()


@pytest.mark.ci
@pytest.mark.short_lease
def test_a_connection_without_a_stream_is_closed_and_a_waiter_keeps_its_own(cluster):
    server = cluster.server("--lease", 6)
    waiter = cluster.head.start("rdv", "lookup", "--wait", "late")
    cluster.wait_for_status(lambda status: status.get("leases") == 2, "the waiter")
    connections = ["ss", "-Htn", "state", "established", f"dport = :{server.port}"]
    before = cluster.head.run(*connections).stdout.split()[2::4]
    with socket.create_connection((cluster.head.address, server.port), timeout=60) as idle:
        empty_settings = b"\0\0\0\4\0\0\0\0\0"
        idle.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + empty_settings)
        while idle.recv(4096):
            pass
    after = cluster.head.run(*connections).stdout.split()[2::4]
    assert after and set(after) <= set(before)
    cluster.rdv("publish", "late", "here").succeeds()
    assert waiter.succeeds().stdout == "here\n"


def test_a_caller_that_hung_up_while_it_was_queued_gets_no_handshake(cluster):
    server = cluster.server()
    address = (cluster.head.address, server.port)
    server.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    with socket.create_connection(address, PATIENCE) as gone, socket.create_connection(address, PATIENCE) as present:
        present.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        gone.shutdown(socket.SHUT_WR)
        server.signal(signal.SIGCONT)
        assert present.recv(4096) != b""
        assert gone.recv(4096) == b""


def test_hundreds_of_stalled_handshakes_do_not_keep_a_client_out(cluster):
    server = cluster.server()
    crowd = [socket.create_connection((cluster.head.address, server.port), PATIENCE) for _ in range(600)]
    try:
        for connection in crowd:
            connection.sendall(b"\x16")
        cluster.rdv("publish", "port", "here").succeeds()
    finally:
        for connection in crowd:
            connection.close()


@pytest.mark.ci
def test_a_client_keeps_one_place_in_the_queue_of_a_busy_server(cluster):
    server = cluster.server("--listen", f"{cluster.head.address}:0")
    server.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    # It dials again after 2 and 4 seconds.
    client = cluster.head.start("rdv", "lookup", "--wait", "--timeout", 5, "port")
    client.fails("timed out")
    queued = cluster.head.run("ss", "-Hltn", f"sport = :{server.port}").stdout.split()[1]
    server.signal(signal.SIGCONT)
    assert queued == "1"
