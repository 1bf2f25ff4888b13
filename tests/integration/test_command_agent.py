"""The commands that order steps share an agent, and do without it when it is gone."""

import fcntl
import signal
import subprocess

import pytest
from harness import MPIS, wait_until
from harness.launch import start_hold, start_step

pytestmark = pytest.mark.needs_hosts

ONE_SESSION = {"own_session": False}


def hold(cluster, slots=3):
    server = cluster.server()
    job = start_hold(cluster.host(), slots=slots)
    cluster.wait_for_jobs("g", 1)
    return server, job


def release(cluster, job):
    cluster.rdv("release", "g").succeeds()
    job.succeeds()


def start_cat(cluster):
    step = start_step(cluster.head, "-n", 1, "cat", stdin=subprocess.PIPE, **ONE_SESSION)
    step.write("first\n")
    step.wait_for("first")
    return step


def test_callers_share_one_connection_and_their_agent_leaves_after_them(cluster):
    server, job = hold(cluster)
    steps = [start_cat(cluster) for _ in range(3)]
    [agent] = cluster.processes("command-agent")
    sockets = cluster.head.run("ss", "--no-header", "-t", "state", "established", f"dport = :{server.port}")
    assert len(sockets.succeeds().stdout.splitlines()) == 1
    for step in steps:
        step.close_stdin()
        step.succeeds()
    wait_until(lambda: not cluster.processes("command-agent"), f"the agent {agent.pid} to leave")
    release(cluster, job)


@pytest.mark.parametrize("victim", ["agent", "server"])
def test_a_step_loses_nothing_when_its_callers_agent_or_the_server_is_killed(cluster, victim):
    server, job = hold(cluster)
    step = start_cat(cluster)
    lines = "".join(f"{number}\n" for number in range(50_000))
    step.write(lines)
    if victim == "agent":
        [agent] = cluster.processes("command-agent")
        agent.signal(signal.SIGKILL)
    else:
        server.kill()
        cluster.server()
    step.write(lines)
    step.close_stdin()
    assert step.succeeds().stdout == "first\n" + 2 * lines
    release(cluster, job)


def test_a_killed_caller_ends_its_own_step_and_no_other(cluster):
    _, job = hold(cluster)
    killed, other = start_cat(cluster), start_cat(cluster)
    killed.kill()
    wait_until(lambda: len(cluster.processes("cat")) == 1, "the killed caller's rank to end")
    other.write("second\n")
    other.close_stdin()
    assert other.succeeds().stdout == "first\nsecond\n"
    release(cluster, job)


def test_a_caller_goes_to_the_server_that_the_file_names_now(cluster):
    _, job = hold(cluster)
    step = start_cat(cluster)
    first_uri = cluster.uri_file.read_text()
    second = cluster.server(uri_file=cluster.folder / "second")
    cluster.uri_file.write_text(second.uri + "\n")
    start_step(cluster.head, "--timeout=1", "-n", 1, "true", **ONE_SESSION).fails("timed out")
    cluster.uri_file.write_text(first_uri)
    step.close_stdin()
    step.succeeds()
    release(cluster, job)


def test_a_caller_finds_the_successor_of_a_stopped_server_although_the_old_agent_is_still_there(cluster):
    server, job = hold(cluster)
    start_step(cluster.head, "true", **ONE_SESSION).succeeds()
    # This caller keeps the agent alive, since it waits for the reader of its output.
    line = "rdv mpiexec --group g -n 1 sh -c 'head -c 300000 /dev/zero; touch written' | flock reader cat >/dev/null"
    with (cluster.folder / "reader").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        slow = cluster.head.start("sh", "-c", line, **ONE_SESSION)
        wait_until((cluster.folder / "written").exists, "the output")
        (cluster.folder / "secret").write_text(server.uri)
        (cluster.folder / "secret").chmod(0o600)
        cluster.rdv("stop", "--force").succeeds()
        server.wait()
        job.wait()
        assert cluster.server("--secret-file", "secret", "--listen", f":{server.port}").uri == server.uri
        job = start_hold(cluster.host())
        assert start_step(cluster.head, "echo", "again", **ONE_SESSION).succeeds().stdout == "again\n"
    slow.wait()
    release(cluster, job)


def test_the_agent_is_no_background_task_of_a_script(cluster):
    cluster.server()
    job = start_hold(cluster.host(), "sh", "-c", "rdv mpiexec -n 1 echo one && rdv mpiexec -n 1 echo two")
    assert job.succeeds().stdout == "one\ntwo\n"
    assert "background" not in job.stderr


@pytest.mark.ci
def test_the_pmix_server_for_open_mpi_5_is_started_ahead_only_after_a_step_that_needed_it(cluster):
    old, new = MPIS["openmpi4"], MPIS["openmpi5"]
    new.require()
    _, job = hold(cluster, slots=2)
    for mpi in (new, new, old, new, None):
        program = mpi.compile("plain_world.c", rdv=False) if mpi else "true"
        step = start_step(cluster.head, "-n", 2, program, env=mpi.env if mpi else {})
        assert step.succeeds().stdout.count("2 ranks") == (2 if mpi else 0)
        servers = 2 if mpi is new else 1
        wait_until(lambda count=servers: len(cluster.processes("pmix-server")) == count, f"{servers} PMIx servers")
    release(cluster, job)
