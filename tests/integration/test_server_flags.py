"""How rdv-server starts, reports its URI, refuses to start, and ends."""

import os
import re
import signal
import stat
import time

import pytest
from harness import wait_until
from harness.process import PATIENCE

ON_LOOPBACK = ("--listen", "127.0.0.1:0")


def test_the_uri_is_one_shell_safe_line_in_a_private_file(cluster):
    cluster.server()
    assert re.fullmatch(r"rdv://[\w.,:/%-]+\n", cluster.uri_file.read_text())
    files = list(cluster.folder.glob("uri*"))
    assert len(files) > 1, "the state is beside the URI file"
    assert all(stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600) for path in files)


@pytest.mark.parametrize(("target", "stream"), [("-", "stdout"), ("+", "stderr")])
def test_the_uri_can_go_to_a_stream(cluster, target, stream):
    server = cluster.head.start("rdv-server", "-r", target, "--no-daemonize", "-d", *ON_LOOPBACK)
    uri = server.wait_for(r"^(rdv://\S+)\n")[1]
    assert uri in getattr(server, stream)
    cluster.rdv("stop", "--uri", uri).succeeds()
    server.succeeds()
    assert not list(cluster.folder.glob("[!.]*")), "without a URI file there is no state"


def test_a_daemon_serves_when_the_command_returns(cluster):
    # The pipe closes only if the daemon lets go of it.
    command = "rdv-server --daemonize --report-uri file:uri --listen 127.0.0.1:0 2>&1 | cat"
    cluster.head.run("bash", "-o", "pipefail", "-c", command).succeeds()
    assert cluster.uri_file.exists()
    [daemon] = cluster.processes("rdv-server")
    cluster.rdv("stop").succeeds()
    wait_until(lambda: not daemon.running, "the daemon to end")


@pytest.mark.parametrize("closing", ["<&-", "<&- >&- 2>&-"])
def test_a_daemon_that_was_started_with_closed_streams_serves(cluster, closing):
    cluster.head.run("sh", "-c", f"rdv-server --daemonize -r uri --listen 127.0.0.1:0 {closing}").succeeds()
    cluster.rdv("publish", "port", "value", "--timeout", 10).succeeds()
    cluster.rdv("stop").succeeds()


def test_a_daemon_that_is_killed_before_it_serves_is_reported(cluster):
    os.mkfifo(cluster.folder / "unread")
    parent = cluster.head.start("rdv-server", "--daemonize", "-r", "unread", *ON_LOOPBACK)
    [child] = wait_until(lambda: [e for e in cluster.processes("rdv-server") if e.parent == parent.pid], "the fork")
    child.signal(signal.SIGKILL)
    parent.fails("killed by signal 9 before it served", status=1)


@pytest.mark.parametrize("flags", [[], ["--daemonize"]], ids=["foreground", "daemon"])
def test_a_uri_file_that_cannot_be_written_is_reported(cluster, flags):
    cluster.head.run("rdv-server", "-r", "absent/uri", *ON_LOOPBACK, *flags).fails("absent", status=1)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_a_server_without_state_answers_its_waiters_when_it_ends(cluster, how):
    server = cluster.server("--state", "none")
    waiter = cluster.host().start("rdv", "lookup", "--wait", "port")
    cluster.wait_for_calls(1)
    server.signal(how)
    server.succeeds()
    waiter.fails("stopped", status=1)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_further_signals_do_not_kill_a_server_that_is_ending(cluster, how):
    server = cluster.server()
    deadline = time.monotonic() + PATIENCE
    while server.running and time.monotonic() < deadline:
        server.signal(how)
    server.succeeds()


def test_a_secret_can_be_supplied(cluster):
    (cluster.folder / "secret").write_text("correct horse battery staple\n")
    first, second = (cluster.server("--secret-file", "secret", uri_file=cluster.folder / name) for name in "ab")
    assert first.secret == second.secret != cluster.server().secret
    cluster.rdv("status", "--uri", "a").succeeds()


def test_a_missing_or_empty_secret_file_is_refused(cluster):
    (cluster.folder / "empty").touch()
    for name in ("absent", "empty"):
        cluster.head.run("rdv-server", "-r", "uri", *ON_LOOPBACK, "--secret-file", name).fails(name)
    assert not cluster.uri_file.exists()


def test_wrong_usage_exits_with_2(cluster):
    for flag, value in (
        ("--listen", "127.0.0.1:99999"),
        ("--lease", "soon"),
        ("--lease", "0"),
        ("--max-memory", "-1"),
        ("--state", ""),
        ("--advertise", ",".join(f"127.0.0.{number}" for number in range(1, 66))),
        ("--bogus", "1"),
    ):
        listen = () if flag == "--listen" else ON_LOOPBACK
        cluster.head.run("rdv-server", "-r", "uri", *listen, flag, value, timeout=10).fails(flag, status=2)


@pytest.mark.parametrize("shared", ["port", "uri file", "state"])
def test_a_second_server_refuses_to_start_and_names_the_first(cluster, shared):
    host = cluster.host()
    first = cluster.server("--state", "state", "--listen", f"{host.address}:0", host=host)
    cluster.rdv("publish", "port", "kept").succeeds()
    other = host if shared == "port" else cluster.host()
    second = other.run(
        "rdv-server",
        *("--listen", f"{other.address}:{first.port if shared == 'port' else 0}"),
        *("--report-uri", "uri" if shared == "uri file" else "uri2"),
        *("--state", "state" if shared == "state" else "state2"),
    )
    second.fails(rf"{host.name}\b", status=1).fails(r"pid \d+")
    assert cluster.uri_file.read_text().strip() == first.uri
    assert cluster.rdv("lookup", "port").stdout == "kept\n"


def test_an_idle_server_ends_but_not_while_someone_waits(cluster):
    waiter = cluster.head.start("rdv", "lookup", "--wait", "port", "--timeout", 5)
    waiter.wait_for("waiting for .*uri")
    server = cluster.server("--idle-exit", 2)
    waiter.fails('timed out.*"port"|"port".*timed out')
    assert server.running
    server.succeeds()
