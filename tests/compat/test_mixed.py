"""Where releases meet, it works, or somebody is told why not instead of being left to wait."""

import re

import pytest
from harness import GROUP, wait_until
from harness.launch import start_job
from versions import AGAINST_RELEASES, TODAY

pytestmark = AGAINST_RELEASES

REFUSAL = re.compile(r"\brelease\b")


@pytest.fixture(params=["rdv run", "rdv_comm_join", "rdv_comm_accept", "MPI_Comm_accept", "MPI_Comm_accept in rdv run"])
def meeting(request, cluster, release, mpi):
    """Starts side 0 or 1 of a meeting of two jobs, with a version's commands and library."""
    hosts = cluster.hosts(2)

    def start(side, version):
        host, env = hosts[side], {**mpi.env, **version.env, "RDV_INDEX": side}
        if request.param == "rdv run":
            return start_job(host, release.compile(mpi, "join.c"), GROUP, 2, group=GROUP, jobs=2, env=env)
        if request.param == "rdv_comm_join":
            return mpi.start(host, release.compile(mpi, "join.c"), GROUP, 2, env=env)
        if request.param == "rdv_comm_accept":
            return mpi.start(host, release.compile(mpi, "pair.c"), ("accept", "connect")[side], "desk", 1, env=env)
        command = [release.compile(mpi, "run_ports.c"), ("gather", "join")[side], 1]
        if request.param == "MPI_Comm_accept":
            return mpi.start(host, *command, env=env)
        return start_job(host, *command, group=f"side{side}", env=env)

    return start


def waits(cluster):
    """Whether side 0 has a call in the server that its partner would end."""
    status = cluster.status()
    gathers = any(group["state"] == "gathering" and group["name"] == GROUP for group in status["groups"])
    return gathers or status["names"] or (status["waiting_calls"] and not status["groups"])


def was_refused(job):
    return job.returncode not in (None, 0) and REFUSAL.search(job.stderr)


@pytest.mark.parametrize("first_is_old", [True, False], ids=["old first", "new first"])
def test_two_releases_on_todays_server(cluster, release, meeting, first_is_old):
    cluster.server()
    versions = [release, TODAY] if first_is_old else [TODAY, release]
    first = meeting(0, versions[0])
    wait_until(lambda: waits(cluster), "the first job to wait")
    second = meeting(1, versions[1])
    if second.wait() == 0:
        first.succeeds()
        return
    assert was_refused(second)
    # The first is either told as well, or unharmed and meets a job of its own release.
    partner = meeting(1, versions[0])
    if first.wait() == 0:
        partner.succeeds()
    else:
        assert was_refused(first)
        partner.stop()


def test_todays_jobs_on_the_releases_server(cluster, release, meeting):
    cluster.env.update(release.env)
    cluster.server()
    first = meeting(0, TODAY)
    wait_until(lambda: not first.running or waits(cluster), "the first job to wait")
    second = meeting(1, TODAY) if first.running else first
    if first.wait() == 0:
        second.succeeds()
    else:
        assert was_refused(first)
        second.wait()


@pytest.mark.parametrize("flags", [[], ["--tls"]], ids=["plain", "tls"])
def test_todays_commands_on_the_releases_server(cluster, release, flags):
    cluster.server(*flags, env=release.env)
    cluster.rdv("publish", "port", "value", env=release.env).succeeds()
    for line, result in [
        ("lookup --wait port", "value"),
        ("fence gate --size 1 --data here", "here"),
        ("status", "port"),
    ]:
        command = cluster.rdv(*line.split())
        assert was_refused(command) or result in command.succeeds().stdout
