"""Today's commands have a release's flags, results, exit statuses and variables."""

import observations
import pytest
from observations import flags_in
from releases import RELEASES, on_releases

pytestmark = pytest.mark.ci


@on_releases
def test_every_command_has_its_flags(cluster, release):
    assert {"rdv run -n VALUE", "rdv run --label", "rdv-server --lease VALUE"} <= release.lines("flags.txt")
    assert not release.lacking("flags.txt", observations.flags(cluster))


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [("--label ", "--tag ", "--label"), ("--label ", "--label TEXT", "--label"), ("-n,", "", "-n VALUE")],
)
def test_a_changed_flag_is_noticed(cluster, old, new, lost):
    text = cluster.rdv("run", "--help").succeeds().stdout
    assert flags_in(text) - flags_in(text.replace(old, new)) == {lost}


@on_releases
def test_commands_print_and_return_the_same(cluster, release):
    assert observations.session(cluster, release.number) == release.lines("session.txt")


@on_releases
@pytest.mark.needs_hosts
def test_ranks_get_their_variables(cluster, release):
    assert {"[1] RDV_LOCAL_SIZE=2", "[2] GROUP_RANK=1"} <= release.lines("variables_of_ranks.txt")
    assert not release.lacking("variables_of_ranks.txt", observations.variables_of_ranks(cluster, cluster.hosts(2)))


@on_releases
def test_the_variables_of_the_manual_are_known(cluster, release):
    assert not release.lacking("variables.txt", observations.known_variables(cluster, release.lines("variables.txt")))


def test_an_unknown_variable_is_noticed(cluster):
    assert "RDV_INDEX" in RELEASES[0].lines("variables.txt")
    assert observations.known_variables(cluster, ["RDV_INDEX", "RDV_GONE"]) == {"RDV_INDEX"}
