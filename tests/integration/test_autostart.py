"""With RDV_AUTOSTART=1 the jobs run the server themselves."""

import signal

import pytest
from harness import GROUP, expect_merged, start_join, wait_until
from harness.process import kill_all

AUTOSTART = {"RDV_AUTOSTART": 1}

# A server that starts by itself listens on every interface.
pytestmark = pytest.mark.needs_hosts


def the_only_server(cluster):
    return wait_until(lambda: found[0] if len(found := cluster.processes("rdv-server")) == 1 else None, "one server")


def test_exactly_one_of_32_racers_starts_the_server(cluster):
    hosts = cluster.hosts(32)
    command = "while [ ! -e go ]; do sleep 0.05; done; exec rdv fence gate --size 32"
    racers = [host.start("sh", "-c", command, env=AUTOSTART) for host in hosts]
    (cluster.folder / "go").touch()
    for racer in racers:
        racer.succeeds()
    the_only_server(cluster)
    assert (cluster.folder / "uri.log").read_text().count("serves at") == 1
    cluster.rdv("stop").succeeds()


def test_another_job_takes_over_when_the_one_that_started_the_server_is_killed(cluster, mpi):
    starter, *hosts = cluster.hosts(4)
    start_join(mpi, starter, 3, env=AUTOSTART)
    cluster.wait_for_jobs(GROUP, 1)
    cluster.rdv("publish", "port", "kept").succeeds()
    first = start_join(mpi, hosts[0], 3, env=AUTOSTART)
    cluster.wait_for_jobs(GROUP, 2)
    assert starter.processes("rdv-server")

    starter.crash()
    wait_until(lambda: hosts[0].processes("rdv-server"), "the second job to start a server")
    assert cluster.rdv("lookup", "port").stdout == "kept\n"
    cluster.wait_for_jobs(GROUP, 1)
    expect_merged([first, *(start_join(mpi, host, 3, env=AUTOSTART) for host in hosts[1:])])
    cluster.rdv("stop").succeeds()


def test_why_answers_after_the_server_that_a_job_started_has_exited(cluster):
    job = cluster.rdv("run", "--group", "g", "--jobs", 1, "--", "sh", "-c", "echo bad mesh; exit 3", env=AUTOSTART)
    job.fails("rdv why g", 3)
    the_only_server(cluster).signal(signal.SIGTERM)
    wait_until(lambda: not cluster.processes("rdv-server"), "the server to exit")
    cluster.rdv("why", "g", "--timeout", 0.2, env={"RDV_AUTOSTART": 0}).fails("timed out", 1)
    assert "bad mesh" in cluster.rdv("why", "g").stdout
    cluster.rdv("stop").succeeds()


def test_a_command_with_a_misspelt_variable_still_waits_for_a_server_that_its_owner_restarts(cluster):
    cluster.server().kill()
    cluster.rdv("status", "--timeout", 3, env={"RDV_TIMEOTU": 5}).fails("timed out", 1)
    assert not cluster.processes("rdv-server")


@pytest.mark.ci
def test_a_command_that_cannot_reach_the_server_takes_it_over_only_when_nobody_waits_there(cluster):
    starter, outsider = cluster.hosts(2)
    job = starter.start("rdv", "run", "--group", "g", "--jobs", 2, "--", "true", env=AUTOSTART)
    wait_until(cluster.uri_file.exists, "the server")
    cluster.wait_for_jobs("g", 1)
    uri = cluster.uri_file.read_text()
    outsider.cut_off()
    outsider.run("rdv", "status", "--timeout", 8).fails("timed out", 1)
    assert cluster.uri_file.read_text() == uri
    job.signal(signal.SIGTERM)
    job.wait()
    assert "gave up" in outsider.run("rdv", "why", "g", "--timeout", 30).stdout
    outsider.run("rdv", "stop").succeeds()


def test_a_server_that_finds_a_successor_acknowledges_nothing_and_exits(cluster):
    old_host, new_host = cluster.hosts(2)
    old_host.run("rdv", "publish", "before", "kept", env=AUTOSTART).succeeds()
    old, old_uri = the_only_server(cluster), cluster.uri_file.read_text().strip()
    old.signal(signal.SIGSTOP)
    assert new_host.run("rdv", "lookup", "before", env=AUTOSTART).succeeds().stdout == "kept\n"

    stale = old_host.start("rdv", "publish", "stale", "lost", "--uri", old_uri, "--timeout", 2)
    old.signal(signal.SIGCONT)
    wait_until(lambda: not old.running, "the old server to exit")
    stale.fails(r"\S", status=1)
    assert [entry["name"] for entry in cluster.status()["names"]] == ["before"]
    cluster.rdv("stop").succeeds()


@pytest.mark.long
def test_a_host_that_is_cut_off_leaves_the_server_to_the_group_that_it_runs(cluster):
    server = cluster.server()
    member, outsider = cluster.hosts(2)
    job = member.start("rdv", "run", "--group", GROUP, "--jobs", 1, "--", "sh", "-c", "echo up; exec sleep 1000")
    job.wait_for("up")
    outsider.cut_off()
    waiter = outsider.start("rdv", "publish", "port", "x", env=AUTOSTART)
    wait_until((cluster.folder / "uri.state.servers/1.answer").exists, "the server to answer a ping")
    assert server.running and cluster.group(GROUP)["state"] == "running"
    job.stop()
    waiter.succeeds()
    assert "has taken over" in server.succeeds().stderr
    outsider.run("rdv", "stop").succeeds()


def test_a_warning_from_the_server_is_not_taken_for_its_failure(cluster):
    # The command outlasts the start, and says a warning of its own.
    waiter = cluster.rdv("lookup", "--wait", "port", "--timeout", 2, env={**AUTOSTART, "RDV_COLOUR": 1})
    assert waiter.fails('"port"').stderr.count("RDV_COLOUR") == 1
    cluster.rdv("stop").succeeds()


def test_a_server_that_cannot_start_is_explained(cluster):
    (cluster.folder / "uri.state").write_text("These are someone's notes.\n")
    cluster.rdv("publish", "port", "x", "--timeout", 1, env=AUTOSTART).fails("could not start a server.*is damaged")


@pytest.mark.parametrize("no", ["0", "False", " OFF\r"])
def test_no_server_starts_when_the_variable_says_no(cluster, no):
    cluster.rdv("publish", "port", "x", "--timeout", 0.5, env={"RDV_AUTOSTART": no}).fails("timed out")
    assert not list(cluster.folder.glob("uri*"))


@pytest.mark.long
def test_a_server_that_started_by_itself_ends_when_idle_and_keeps_its_names(cluster):
    cluster.rdv("publish", "port", "kept", env=AUTOSTART).succeeds()
    server = the_only_server(cluster)
    wait_until(lambda: not server.running, "the idle server to end", timeout=120)
    assert cluster.rdv("lookup", "port", env=AUTOSTART).stdout == "kept\n"
    cluster.rdv("stop").succeeds()


@pytest.mark.ci
def test_a_group_ends_soon_when_a_member_is_killed_with_the_server_that_it_started(cluster):
    starter, other = cluster.hosts(2)
    run = ["rdv", "run", "--group", GROUP, "--jobs", 2, "--", "sh", "-c", "echo running; exec sleep 1000"]
    starter.start(*run, env=AUTOSTART)
    cluster.wait_for_jobs(GROUP, 1)
    survivor = other.start(*run, env=AUTOSTART)
    survivor.wait_for("running")
    kill_all(starter.processes("rdv-server") + starter.processes("rdv") + starter.processes("sleep"))
    survivor.fails(starter.name)
    cluster.rdv("stop").succeeds()
