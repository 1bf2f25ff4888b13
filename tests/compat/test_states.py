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
