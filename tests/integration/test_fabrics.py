"""What jobs are told so that they can talk over a fast network. No such network is here, so only the settings show."""

import re

import pytest
from harness import on_mpis, on_mpis_by_tier
from harness.launch import start_job

OPEN_MPI_KEY = "OMPI_MCA_orte_precondition_transports"
KEYS = [OPEN_MPI_KEY, "FI_OPX_UUID", "FI_PSM2_UUID", "FI_PSM3_UUID"]
COLLECTIVES = ["OMPI_MCA_coll_hcoll_enable", "OMPI_MCA_coll_ucc_enable"]


def variables(job):
    return dict(re.findall(r"^(\w+)=(.*)$", job.succeeds().stdout, re.MULTILINE))


def keys_under_rdv_run(cluster, group, **env):
    seen = variables(start_job(cluster.host(), "env", group=group, env=env))
    return {name: seen[name] for name in KEYS}


def test_groups_of_different_batch_jobs_have_one_key_unless_the_user_chooses(cluster):
    cluster.server()
    keys = keys_under_rdv_run(cluster, "a", SLURM_JOB_ID=1)
    assert re.fullmatch("[0-9a-f]{16}-[0-9a-f]{16}", keys[OPEN_MPI_KEY])
    assert re.fullmatch("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", keys["FI_PSM3_UUID"])
    assert keys_under_rdv_run(cluster, "b", SLURM_JOB_ID=2) == keys
    own = {OPEN_MPI_KEY: "mine", "FI_OPX_UUID": "17"}
    assert keys_under_rdv_run(cluster, "c", **own) == {**keys, **own}
    assert keys_under_rdv_run(cluster, "d", **{OPEN_MPI_KEY: "drawn", "PMIX_RANK": 0}) == keys
    assert not set(keys_under_rdv_run(cluster, "e", RDV_FABRIC_KEY="other").values()) & set(keys.values())


@pytest.mark.needs_hosts
@on_mpis_by_tier("openmpi4", "openmpi5", "mpich5")
def test_merged_launches_have_one_key_and_no_collectives_that_confuse_their_ranks(cluster, mpi):
    cluster.server()
    program = mpi.compile("print_variables.c")
    own = {COLLECTIVES[0]: "1"}
    jobs = [mpi.start(cluster.host(), program, *KEYS, *COLLECTIVES, env=env) for env in ({}, own)]
    expected = {**keys_under_rdv_run(cluster, "other"), **dict.fromkeys(COLLECTIVES, "0")}
    assert [variables(job) for job in jobs] == [expected, {**expected, **own}]


@on_mpis("openmpi4")
def test_a_launch_of_several_programs_keeps_mpiruns_key(cluster, mpi):
    cluster.server()
    program = mpi.compile("print_variables.c")
    job = mpi.start(cluster.head, program, OPEN_MPI_KEY, ":", "-n", 1, program, OPEN_MPI_KEY)
    job.wait_for(OPEN_MPI_KEY)
    assert keys_under_rdv_run(cluster, "other")[OPEN_MPI_KEY] not in job.stdout
    job.kill_tree()


def test_slingshots_virtual_networks_are_named_before_the_wait(cluster, mpi):
    cluster.server()
    env = {"SLINGSHOT_VNIS": "4021"}
    jobs = [start_job(cluster.host(), "true", group="run", jobs=2, env=env)]
    jobs.append(mpi.start(cluster.host(), mpi.compile("print_variables.c"), env=env))
    for job in jobs:
        job.wait_for('Slingshot virtual networks "4021"')
        job.kill_tree()
