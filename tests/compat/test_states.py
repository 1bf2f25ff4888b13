"""Today's server opens, whole, what a release's server had stored when it was killed."""

import pytest
from harness import GROUP, wait_until
from harness.frozen import STORES
from harness.launch import start_job
from observations import stored
from releases import on_releases

pytestmark = [pytest.mark.ci, pytest.mark.parametrize("store", STORES)]

# The jobs of a frozen state never return, and must not count as gone while a test looks at them.
PATIENT = ("--lease", 600, "--resume-grace", 600)


@on_releases
def test_all_that_the_release_showed_is_there(cluster, start_on_frozen_state, release, store):
    server = start_on_frozen_state(release.number, store, *PATIENT)
    assert {"status.groups[launched].state = 'running'", "lookup[kept] = 'välue\\n'"} <= server.shown
    assert not sorted(server.shown - stored(cluster))
    # The second start reads what the first has made of the state.
    server.stop()
    cluster.server("--state", server.state, *PATIENT)
    assert not sorted(server.shown - stored(cluster))


def test_a_lost_name_is_noticed(cluster, start_on_frozen_state, store):
    server = start_on_frozen_state(1, store, *PATIENT)
    cluster.rdv("unpublish", "kept").succeeds()
    lost = server.shown - stored(cluster)
    assert lost and all("[kept]" in line for line in lost)


@on_releases
@pytest.mark.short_lease
def test_names_and_groups_go_on_to_their_right_ends(cluster, start_on_frozen_state, release, store):
    def states_of_members(name):
        return [member["state"] for member in cluster.group(name)["members"]]

    start_on_frozen_state(release.number, store, "--lease", 2, "--resume-grace", 0.2, "--death-after", 1)
    start_job(cluster.head, "true", group="failed", env={"RDV_SUBMISSION": "array"}).fails("too late")
    wait_until(lambda: cluster.rdv("lookup", "owned").returncode == 1, "the name to go with its owner")
    for name in (GROUP, "launched"):
        wait_until(lambda name=name: states_of_members(name) == ["unreachable"] * 2, f"the silence of {name}")
        cluster.rdv("cancel", name).succeeds()
        assert "cancelled" in cluster.group(name)["failure"]
        start_job(cluster.head, "true", group=name).succeeds()
    assert cluster.rdv("lookup", "kept").succeeds().stdout == "välue\n"


def scheduler_with_queue(cluster, *ids):
    """Stand-ins for a Slurm in which each of these arrays has one job queued."""
    rows = "".join(f"{each}|{each}_1|PENDING|N/A|0|N/A|1|None\\n" for each in ids)
    commands = {
        "squeue": f'printf "{rows}" | grep -vFf cancelled; true',
        "scancel": 'printf "%s\\n" "$@" >>cancelled',
        "sbatch": 'for last; do :; done; cp "$last" added.sh; echo 200',
    }
    (cluster.folder / "cancelled").touch()
    for name, text in commands.items():
        (cluster.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (cluster.folder / name).chmod(0o755)
    cluster.env["PATH"] = f"{cluster.folder}:{cluster.env['PATH']}"


def ids_of_submissions(cluster):
    submissions = cluster.status()["submissions"]
    return {each["group"]: [job for batch in each["batches"] for job in batch["ids"]] for each in submissions}


@on_releases
def test_the_queued_jobs_of_a_release_gather_and_run(cluster, start_on_frozen_state, release, store):
    start_on_frozen_state(release.number, store, *PATIENT)
    scheduler_with_queue(cluster)
    assert ids_of_submissions(cluster)["queued"] == ["101"]
    jobs = [host.start("sh", "queued/101.sh") for host in cluster.hosts(2)]
    assert sum(job.succeeds().stdout.count("two words") for job in jobs) == 6
    assert cluster.group("queued")["state"] == "finished"


@on_releases
def test_the_queued_jobs_of_a_release_are_withdrawn(cluster, start_on_frozen_state, release, store):
    start_on_frozen_state(release.number, store, *PATIENT)
    scheduler_with_queue(cluster, 101, 999)
    cluster.rdv("cancel", "queued").succeeds()
    assert (cluster.folder / "cancelled").read_text() == "101_1\n"
    assert "queued" not in ids_of_submissions(cluster)


def test_submissions_of_format_2_keep_their_batches_and_their_recipes(cluster, start_on_frozen_state, store):
    start_on_frozen_state(2, store, *PATIENT)
    scheduler_with_queue(cluster)
    assert ids_of_submissions(cluster) == {
        "queued": ["101"],
        "shaped": ["102", "103"],
        "queued-hold": ["104"],
        "batches": ["105", "106", "107"],
    }
    assert not [name for name in cluster.status()["names"] if name["name"].startswith(("rdv/sub", "rdv/rec"))]
    cluster.rdv("mpiexec", "--group", "queued-hold", "-n", 3, "true").fails("has only 2", 1)
    cluster.rdv("submit", "--add", 1, "--group", "shaped").succeeds()
    added = (cluster.folder / "added.sh").read_text()
    assert "RDV_ARRAY_OFFSET=4 RDV_SHAPE=2:2" in added and added.endswith("-- echo two\n")
