"""Today's server takes over what a release's server stored, with that release's jobs running."""

import json
import signal
import subprocess

import pytest
from harness import GROUP, expect_merged, wait_until
from harness.etcd import Etcd
from harness.launch import start_group, start_job
from versions import AGAINST_RELEASES

pytestmark = AGAINST_RELEASES


@pytest.fixture(params=["sqlite", "etcd"])
def state(request, cluster):
    if request.param == "sqlite":
        yield cluster.folder / "state"
        return
    etcd = Etcd(cluster, 1)
    yield etcd.state
    etcd.stop()


def stored(cluster):
    """What the state holds, as the release's own `rdv` shows it."""
    status = cluster.status()
    groups = {group["name"]: group for group in status["groups"] if group["state"] != "gathering"}
    for name, group in groups.items():
        group["ps"] = json.loads(cluster.rdv("ps", name, "--json").succeeds().take_stdout())
    return groups, {name["name"]: name for name in status["names"] if not name["name"].startswith("rdv/")}


def replace_server(cluster, server, state, how, **options):
    server.signal(how)
    server.wait()
    successor = cluster.server("--state", state, **options)
    assert (successor.identity, successor.secret) == (server.identity, server.secret)
    return successor


def test_names_and_groups_go_on_to_their_right_ends(cluster, release, state, mpi):
    today = dict(cluster.env)
    cluster.env.update(release.env)
    server = cluster.server("--state", state)
    hosts = cluster.hosts(2)
    array = {"RDV_SUBMISSION": "array"}

    cluster.rdv("publish", "kept", "välue").succeeds()
    holder = hosts[0].start(release.compile(mpi, "plain_client.c"), "hold", "held", 5, stdin=subprocess.PIPE)
    start_job(hosts[0], "true", group="finished").succeeds()
    start_job(hosts[0], "false", group="failed", env=array).fails("status 1")
    join = release.compile(mpi, "join.c")
    merged = [mpi.start(host, join, GROUP, 2, "hold", env={"RDV_INDEX": i}) for i, host in enumerate(hosts)]
    launched = start_group(hosts, release.compile(mpi, "join.c"), "g", 2, "hold", env=mpi.env)
    script = "echo started; until [ -e go ]; do sleep 0.1; done; [ $RDV_RANK = 1 ] && exit 7; exec sleep 1000"
    doomed = start_group(hosts, "sh", "-c", script, group="doomed")
    early = start_job(hosts[0], "echo", "gathered", group="gathering", jobs=2)
    for process in (holder, *merged, launched[0], *doomed):
        process.wait_for("^(holding|merged|started)")
    cluster.wait_for_jobs("gathering", 1)

    def all_is_reported():
        groups, _ = found = stored(cluster)
        wired_up = all(member["wired_up_ms"] for name in (GROUP, "g") for member in groups[name]["members"])
        return wired_up and all(rank["client"] for rank in groups["doomed"]["ps"]["processes"]) and found

    before = wait_until(all_is_reported, "the members' reports")
    # Nobody is told before a change is stored, so this one is stored after all that the status showed.
    cluster.rdv("fence", "stored", "--size", 1).succeeds()
    # The second start reads what the first has made of the state.
    for how in (signal.SIGKILL if "etcd" not in str(state) else signal.SIGTERM, signal.SIGTERM):
        server = replace_server(cluster, server, state, how, env={**today, "LD_LIBRARY_PATH": None})
        assert stored(cluster) == before

    assert cluster.rdv("lookup", "kept").succeeds().stdout == "välue\n"
    start_job(hosts[1], "true", group="failed", env=array).fails("too late")
    start_job(hosts[1], "true", group="gathering", jobs=2).succeeds()
    assert early.succeeds().stdout == "gathered\n"
    (cluster.folder / "go").touch()
    expect_merged(merged)
    assert [job.succeeds().stdout for job in launched] == ["merged 0+2 of 2\n", ""]
    for job in doomed:
        job.fails(f"rank 1 on {hosts[1].name} exited with status 7", 7)
    holder.close_stdin()
    holder.succeeds()
    wait_until(lambda: cluster.rdv("lookup", "held").returncode == 1, "the name to go with its holder")
    ends = {GROUP: "finished", "g": "finished", "doomed": "failed"}
    wait_until(lambda: {name: cluster.group(name)["state"] for name in ends} == ends, f"the groups to be {ends}")


def test_a_member_that_dies_after_the_takeover_fails_its_group(cluster, release):
    server = cluster.server("--state", "state", env=release.env)
    hosts = cluster.hosts(2)
    survivor, victim = start_group(hosts, "sh", "-c", "echo started; exec sleep 1000", env=release.env)
    victim.wait_for("started")
    survivor.wait_for("started")
    server.kill()
    cluster.server("--state", "state", "--resume-grace", 0.2, "--lease", 2, "--death-after", 1)
    victim.kill()
    survivor.fails(f"failed: .*{hosts[1].name}")
