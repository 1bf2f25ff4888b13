"""rdv submit against stand-ins for LSF and PBS."""

import time

import pytest
from harness.stand_ins import StandIn

pytestmark = [pytest.mark.ci, pytest.mark.needs_hosts]

# Each start of each rank leaves a file with its host and deadline, and runs until the test ends it.
WAITS = 'echo "$(hostname) $RDV_DEADLINE" >new.$RDV_RANK; mv new.$RDV_RANK up.$RDV_RESTART_COUNT.$RDV_RANK; '
WAITS += "until [ -e finish ]; do sleep .2 & wait; done"


@pytest.fixture(params=["lsf", "pbs"])
def stand_in(request, cluster):
    cluster.server()
    return StandIn(cluster, request.param, hosts=4)


def submit(cluster, stand_in, *options):
    words = ["--scheduler", stand_in.name, "--group", "g", "--wait", *options, "--", "sh", "-c", WAITS]
    return cluster.head.start("rdv", "submit", *words)


def started(cluster, stand_in, restarts, ranks):
    files = [cluster.folder / f"up.{restarts}.{rank}" for rank in range(ranks)]
    stand_in.run_until(lambda: all(path.exists() for path in files), f"start {restarts}")
    return [path.read_text().split() for path in files]


def test_split_arrays_form_a_group_that_knows_its_deadline_and_replaces_a_removed_job(cluster, stand_in):
    limit, remove, second = {
        "lsf": ("-W 50", "bkill", "101[2]"),
        "pbs": ("-l walltime=0:50:00", "qdel", "101[2].head"),
    }[stand_in.name]
    waiter = submit(cluster, stand_in, "--jobs", 3, "--max-restarts", 1, "-o", limit)
    before = started(cluster, stand_in, 0, 3)
    assert [host for host, _ in before] == ["node1", "node2", "node3"]
    assert 48 * 60 < int(before[0][1]) - time.time() <= 50 * 60
    cluster.head.run(remove, second).succeeds()
    assert [host for host, _ in started(cluster, stand_in, 1, 3)] == ["node1", "node4", "node3"]
    (cluster.folder / "finish").touch()
    stand_in.run_until(lambda: not waiter.running, "the end of the wait")
    waiter.succeeds()
    assert not stand_in.queue()


def test_jobs_of_two_nodes_run_and_are_cancelled_with_their_queued_spare(cluster, stand_in):
    waiter = submit(cluster, stand_in, "--jobs", 2, "--nodes-per-job", 2, "--spares", 1, "--max-restarts", 1)
    assert started(cluster, stand_in, 0, 4) == [["node1"], ["node2"], ["node3"], ["node4"]]
    assert len(stand_in.queue()) == 3
    cancel = cluster.head.start("rdv", "cancel", "g")
    stand_in.run_until(lambda: not cancel.running and not waiter.running, "the end of the cancelling")
    cancel.succeeds()
    waiter.fails("was cancelled", 1)
    assert not stand_in.queue()
