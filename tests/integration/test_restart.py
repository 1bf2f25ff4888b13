"""The server dies, returns or moves, and nobody loses anything."""

import random
import shlex
import signal
import time

import pytest
from harness import GROUP, expect_merged, start_join, wait_until


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_names_waiters_and_a_literal_uri_survive_a_restart(cluster, how):
    server = cluster.server()
    cluster.env["RDV_URI"] = server.uri
    cluster.rdv("publish", "early", "kept").succeeds()
    waiter = cluster.host().start("rdv", "lookup", "--wait", "late")
    entrant = cluster.host().start("rdv", "fence", "gate", "--size", 2, "--data", "before")
    cluster.wait_for_calls(2)

    server.signal(how)
    server.wait()
    assert cluster.server().uri == server.uri

    assert cluster.rdv("lookup", "early").stdout == "kept\n"
    cluster.rdv("publish", "late", "found").succeeds()
    assert waiter.succeeds().stdout == "found\n"
    assert sorted(cluster.rdv("fence", "gate", "--size", 2, "--data", "after").stdout.split()) == ["after", "before"]
    entrant.succeeds()


def test_a_stopped_server_is_retired(cluster):
    first = cluster.server()
    cluster.rdv("publish", "port", "old").succeeds()
    cluster.rdv("stop").succeeds()
    first.succeeds()
    second = cluster.server()
    assert second.identity != first.identity and second.secret != first.secret
    cluster.rdv("lookup", "port").fails('"port"')


@pytest.mark.needs_hosts
def test_a_gathering_of_mpi_jobs_follows_the_server_to_another_host(cluster, mpi):
    old, new, *hosts = cluster.hosts(5)
    server = cluster.server(host=old)
    cluster.rdv("publish", "port", "kept").succeeds()
    jobs = [start_join(mpi, host, 3) for host in hosts[:2]]
    cluster.wait_for_jobs(GROUP, 2)

    server.kill()
    assert new.address in cluster.server(host=new).uri
    assert cluster.rdv("lookup", "port").stdout == "kept\n"
    expect_merged([*jobs, start_join(mpi, hosts[2], 3)])


@pytest.mark.parametrize("returns", ["never", "with its state", "without its state"])
def test_a_running_mpi_program_outlives_the_server(cluster, mpi, returns):
    server = cluster.server(*(["--state", "none"] if returns == "without its state" else []))
    jobs = [start_join(mpi, cluster.host(), 2, "hold", env={"RDV_INDEX": i}) for i in range(2)]
    for job in jobs:
        job.wait_for("^merged")
    server.kill()
    if returns != "never":
        cluster.server()
        cluster.wait_for_status(lambda status: status["leases"] >= 3, "the jobs to attach again")
    (cluster.folder / "go").touch()
    expect_merged(jobs)
    if returns == "with its state":
        wait_until(lambda: cluster.group(GROUP)["state"] == "finished", "the group to finish")


def test_no_acknowledged_name_is_lost_under_a_stream_of_publishes(cluster):
    chance = random.Random(1)
    server = cluster.server()
    stream = 'for i in $(seq 5000); do test -e enough && break; rdv publish "$0$i" "$i" || exit; echo "$0$i"; done'
    publishers = [cluster.host().start("sh", "-c", stream, letter) for letter in "abc"]

    def acknowledged():
        return {name for publisher in publishers for name in publisher.stdout.split()}

    for _ in range(8):
        goal = len(acknowledged()) + chance.randint(1, 15)
        wait_until(lambda goal=goal: len(acknowledged()) >= goal, "further publishes")
        server.kill()
        server = cluster.server()
    (cluster.folder / "enough").touch()
    for publisher in publishers:
        publisher.succeeds()
    assert {entry["name"] for entry in cluster.status()["names"]} == acknowledged()


SEEDS = [pytest.param(n, marks=[] if n < 2 else pytest.mark.ci) for n in range(10)]


@pytest.mark.parametrize("seed", SEEDS)
def test_mpi_jobs_gather_fence_and_merge_while_the_server_is_killed(cluster, mpi, seed):
    merge_under_fire(cluster, mpi, cluster.hosts(8), seed)


@pytest.mark.long
@pytest.mark.timeout(3000)
def test_mpi_jobs_merge_100_times_of_100_while_the_server_is_killed(cluster, mpi):
    hosts = cluster.hosts(8)
    for seed in range(100):
        merge_under_fire(cluster, mpi, hosts, seed)


def merge_under_fire(cluster, mpi, hosts, seed):
    """Kills the server again and again, from the first job's start to the last one's end."""
    print("seed", seed)
    chance = random.Random(seed)
    server = cluster.server()
    fence = "rdv fence gate --size 8 --data $RDV_INDEX"
    join = shlex.join([*mpi.launcher, "-n", "1", str(mpi.compile("join.c")), GROUP, "8"])
    script = f"{fence} && {join} && {fence}"
    jobs = [host.start("sh", "-c", script, env={**mpi.env, "RDV_INDEX": i}) for i, host in enumerate(hosts)]
    for _ in range(30):
        time.sleep(chance.uniform(0, 0.4))  # The moment of the next kill.
        server.kill()
        server = cluster.server()
        if not any(job.running for job in jobs):
            break
    expect_merged(jobs)
    for job in jobs:
        assert sorted(line for line in job.stdout.splitlines() if line.isdigit()) == sorted("01234567" * 2)
    cluster.rdv("stop").succeeds()
    server.succeeds()
