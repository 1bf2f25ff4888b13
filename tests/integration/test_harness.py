"""The harness itself: what the other tests take for granted."""

import signal
import socket

import pytest
from harness import ALL_MPIS, on_mpis, wait_until


@pytest.mark.needs_hosts
def test_hosts_share_only_the_test_folder(cluster):
    first, second = cluster.hosts(2)
    first.run("touch", "/tmp/mine", "/dev/shm/mine", "ours").succeeds()
    second.run("sh", "-c", "test -e ours -a ! -e /tmp/mine -a ! -e /dev/shm/mine").succeeds()
    assert [host.run("hostname").stdout for host in (first, second)] == ["node1\n", "node2\n"]


def test_two_hosts_can_have_one_name_and_the_same_pids(cluster):
    said = {cluster.host("twin").run("sh", "-c", "echo $(hostname) $$").stdout for _ in range(2)}
    assert len(said) == 1 and said.pop().startswith("twin ")


@pytest.mark.needs_hosts
def test_a_host_that_is_cut_off_is_silent_until_it_is_reconnected(cluster):
    host = cluster.host()
    host.cut_off()
    with pytest.raises(TimeoutError):
        socket.create_connection((host.address, 7000), timeout=0.2)
    host.reconnect()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host.address, 7000), timeout=30)


def test_a_daemon_that_stays_is_noticed(cluster, monkeypatch):
    monkeypatch.setattr("harness.cluster._SECONDS_TO_LEAVE", 0.1)
    host = cluster.host()
    host.run("setsid", "--fork", "sleep", "600").succeeds()
    [daemon] = wait_until(lambda: host.processes("sleep"), "the daemon")
    with pytest.raises(AssertionError, match=r"left behind.*sleep 600"):
        cluster.check_clean_end()
    daemon.signal(signal.SIGKILL)
    monkeypatch.undo()


@on_mpis(*ALL_MPIS)
def test_each_mpi_runs_a_plain_program(cluster, mpi):
    job = mpi.start(cluster.host(), mpi.compile("plain_world.c", rdv=False), ranks=2)
    assert job.succeeds().stdout.count("2 ranks") == 2
