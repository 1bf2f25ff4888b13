"""What works in an MPI without the library works with it, and on a merged communicator."""

from pathlib import Path

import pytest
from harness import OPEN_MPIS, on_mpis, on_mpis_by_tier


@on_mpis("openmpi5")
def test_ranks_survive_a_death_under_open_mpis_fault_tolerance(cluster, mpi):
    program = mpi.compile("survive.c", rdv=False)
    job = cluster.host().start("rdv", "exec", "--", *mpi.launcher, "--with-ft", "ulfm", "-n", 3, program, env=mpi.env)
    job.wait()
    assert job.stdout.count("one of 2 survivors") == 2


@on_mpis_by_tier(*OPEN_MPIS)
@pytest.mark.parametrize("way", ["linked", "preloaded"])
def test_a_singleton_spawns(cluster, mpi, way):
    cluster.server()
    program = mpi.compile("bridged_ports.c", "-Wl,--no-as-needed", rdv=way == "linked")
    env = {
        "OMPI_MCA_rmaps_base_oversubscribe": 1,
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "PATH": f"{Path(mpi.launcher[0]).parent}:{cluster.env['PATH']}",
        "PRTE_ALLOW_RUN_AS_ROOT": 1,
        "PRTE_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    }
    prefix = ["rdv", "exec", "--"] if way == "preloaded" else []
    assert (
        "rank 0 of 3"
        in mpi.start(cluster.host(), *prefix, program, "parent", program, ranks=None, env=env).succeeds().stdout
    )


# On the device that can connect, MVAPICH 4.1 hangs in this call under its own mpiexec too.
@on_mpis_by_tier(*OPEN_MPIS, "mpich5", "impi")
@pytest.mark.parametrize("ranks", [(2, 2, 1), (1, 2)], ids=["3 jobs", "2 jobs"])
def test_a_graph_is_reordered_on_a_merged_communicator(cluster, member, ranks):
    cluster.server()
    hosts = cluster.hosts(2)
    for job in [member(f"join {len(ranks)} graph", count, hosts[place % 2]) for place, count in enumerate(ranks)]:
        job.succeeds()


@on_mpis_by_tier(*OPEN_MPIS)
def test_a_graph_is_reordered_among_singletons(cluster, member):
    cluster.server()
    for job in [member("join 2 graph", None) for _ in range(2)]:
        job.succeeds()


def test_the_manuals_setting_allows_windows_across_jobs_and_shared_ones_within(cluster, member):
    cluster.server()
    for job in [member("join 2 windows", 2, OMPI_MCA_osc="sm,pt2pt") for _ in range(2)]:
        job.succeeds()
