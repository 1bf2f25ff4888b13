"""The first run and the recipes, typed as they stand in their pages. test_solvers.py has the solvers' recipes."""

import re

import pytest
from harness.pages import Page, Terminal
from harness.schedulers import Slurm


@pytest.fixture
def terminal(cluster, mpi):
    """Opens a terminal of a user who has rdv and an MPI on PATH, and has not yet named a server."""
    cluster.env |= mpi.env
    return lambda host=cluster.head, **env: Terminal(host, **{"RDV_URI": None, **env})


FIRST_RUN = "first-run.md"


@pytest.mark.needs_hosts
def test_the_first_run_on_one_machine(cluster, terminal):
    page, user = Page(FIRST_RUN, until="## On a cluster"), terminal()
    user.type(*page.before("rdv status"))
    user.type("until grep -qs 'have arrived' first.out; do sleep 0.1; done")
    *good, typo = page.before("rdv why")[len(page.before("rdv status")) :]
    assert "4 ranks agree that the sum is 6" in user.type(*good)
    user.type(typo, status=3)
    user.type(*page.starting_at("rdv why"))
    page.expect_shown_in(user.close())
    assert not (cluster.folder / "rdv.uri").exists()


@pytest.mark.ci
def test_the_first_run_on_a_cluster(scheduler, terminal):
    page, user = Page(FIRST_RUN, after="## On a cluster"), terminal()
    user.type(*Page(FIRST_RUN).before("rdv-server"))
    output = user.type(*page.commands, "rdv stop")
    assert len(set(re.findall(r"rank \d of 4 is on (node\d)", output))) == 2
    page.expect_shown_in(user.close())


@pytest.mark.ci
def test_a_job_script_runs_as_one_job_and_as_three(scheduler, terminal):
    page, user = Page("recipes/job-script.md"), terminal()
    output = user.type(*page.commands, "rdv stop")
    assert output.count("6 ranks find that pi is 3.141593") == 2
    page.expect_shown_in(user.close())


@pytest.mark.ci
def test_an_ensemble_shares_its_hosts_and_outlives_a_bad_case(scheduler, cluster, terminal):
    page, user = Page("recipes/ensemble.md"), terminal()
    user.type(*page.commands)
    scheduler.wait_until_empty()
    user.type("rdv stop")
    page.expect_shown_in(user.close())
    assert (cluster.folder / "failed").read_text() == "-1\n"
    for power in range(1, 7):
        assert f"{1 / (power + 1):.4f}" in (cluster.folder / f"case{power}.out").read_text()


@pytest.mark.ci
def test_two_batch_jobs_accept_and_connect(scheduler, cluster, terminal):
    page, user = Page("recipes/accept-connect.md"), terminal()
    user.type(*page.before("cat ask.out"))
    scheduler.wait_until_empty()
    assert "12 squared is 144" in user.type(*page.starting_at("cat ask.out"))
    page.expect_shown_in(user.close())


@pytest.mark.ci
@pytest.mark.parametrize("scheduler", [lambda cluster: Slurm(cluster, cluster.hosts(2))], indirect=True, ids=["slurm"])
def test_files_go_to_hosts_that_share_none_and_come_back(scheduler, cluster, terminal):
    # Each host has a /tmp of its own, so the jobs see neither the user's home nor the working folder.
    page, user = Page("recipes/no-shared-files.md"), terminal(cluster.host("login"), HOME="/tmp/home", USER="me")
    user.type("mkdir ~ && cd", *page.commands)
    page.expect_shown_in(user.close())
    scheduler.wait_until_empty()
    for host in scheduler.hosts:
        assert host.run("sh", "-c", "ls /tmp/me-squares/part.*").succeeds().stdout.count("part") == 2
