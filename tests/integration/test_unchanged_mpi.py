"""What works in an MPI without the library works with it, and on a merged communicator."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from harness import CONNECTING_MPIS, OPEN_MPIS, expect_merged, on_mpis, on_mpis_by_tier, start_join, wait_until
from harness.launch import start_group, start_job
from harness.mpis import GRAPH_MPIS


@on_mpis("openmpi5")
def test_ranks_survive_a_death_under_open_mpis_fault_tolerance(cluster, mpi):
    program = mpi.compile("survive.c", rdv=False)
    job = cluster.host().start("rdv", "exec", "--", *mpi.launcher, "--with-ft", "ulfm", "-n", 3, program, env=mpi.env)
    wait_until(lambda: job.stdout.count("one of 2 survivors") == 2, "both survivors")
    mpi.end_after_death(job)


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


@on_mpis_by_tier(*GRAPH_MPIS)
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


@on_mpis("openmpi4")
def test_the_manuals_setting_allows_windows_across_jobs_and_shared_ones_within(cluster, member):
    cluster.server()
    for job in [member("join 2 windows", 2, OMPI_MCA_osc="sm,pt2pt") for _ in range(2)]:
        job.succeeds()


@on_mpis_by_tier(*CONNECTING_MPIS)
@pytest.mark.needs_hosts
def test_ranks_are_split_by_host_and_share_memory_only_within_their_launch(cluster, mpi, member):
    cluster.server()
    shared, other = cluster.hosts(2)
    places = [(shared, 1), (other, 2), (shared, 1)]
    jobs = [member("join 3 hosts", ranks, host, RDV_INDEX=str(index)) for index, (host, ranks) in enumerate(places)]
    found = sorted(
        re.findall(
            r"rank (\d) is (\d of \d) on its host; MPI counts (\d)", "".join(job.succeeds().stdout for job in jobs)
        )
    )
    assert [place for _, place, _ in found] == ["0 of 2", "0 of 2", "1 of 2", "1 of 2"]
    assert [int(count) for _, _, count in found] == [1, 2, 2, 1]


@on_mpis_by_tier("mpich5")
@pytest.mark.parametrize("binding", ["now", "lazy"])
def test_hosts_are_kept_apart_although_the_mpi_is_linked_before_the_library(cluster, mpi, binding):
    cluster.server()
    program = mpi.compile("member_script.c", f"-Wl,--no-as-needed,-z,{binding},{mpi.prefix}/lib/libmpi.so")
    for job in [mpi.start(host, program, "join", 2, "hosts") for host in cluster.hosts(2)]:
        assert "MPI counts 1" in job.succeeds().stdout


@on_mpis("mpich5")
def test_the_library_works_under_the_standard_abi(cluster, mpi):
    cluster.server()
    with_abi = replace(mpi, compiler=[f"{mpi.prefix}/bin/mpicc_abi"])
    expect_merged([start_join(with_abi, host, 2, env={"RDV_INDEX": n}) for n, host in enumerate(cluster.hosts(2))])


@on_mpis_by_tier(*CONNECTING_MPIS)
@pytest.mark.needs_hosts
def test_jobs_keep_off_a_bridge_that_has_one_address_on_every_host(cluster, member):
    cluster.server()
    hosts = cluster.hosts(2)
    for host in hosts:
        host.add_docker_bridge()
    for job in [member("join 2 hosts", 1, host) for host in hosts]:
        assert "docker0" not in job.succeeds().stderr


@pytest.mark.needs_hosts
def test_an_interface_with_one_address_on_all_hosts_is_named_unless_the_user_has_chosen(cluster, member):
    cluster.server()
    hosts = cluster.hosts(2)
    for host in hosts:
        script = (
            "ip link add box0 type veth peer name box1 && ip addr add 172.17.0.1/16 dev box0 && ip link set box1 up"
        )
        host.run("sh", "-ec", f"{script}; ip link set box0 up", env={"PATH": "/usr/sbin:/usr/bin"}).succeeds()
    for job in [member("join 2", 1, host, OMPI_MCA_btl_tcp_if_exclude="lo,box0") for host in hosts]:
        assert "box0" not in job.succeeds().stderr
    wait_until(lambda: cluster.group("g")["state"] == "finished", "the group to finish")
    jobs = [member("join 2", 1, host) for host in hosts]
    for job, host in zip(jobs, hosts, strict=True):
        job.wait_for(f"rdv: the interface box0 on {host.name} has the address 172.17.0.1")
    for job in jobs:
        job.kill_tree()


@on_mpis_by_tier(*OPEN_MPIS)
def test_a_graph_is_reordered_across_groups_of_rdv_run(cluster, mpi):
    cluster.server()
    program = mpi.compile("member_script.c")
    roles = {"accept": 1, "connect": 2}
    for job in [
        start_job(cluster.host(), program, role, "graph", group=role, flags=["-n", ranks], env=mpi.env)
        for role, ranks in roles.items()
    ]:
        job.succeeds(20)


@on_mpis_by_tier(*OPEN_MPIS)
def test_a_graph_is_reordered_in_one_world_of_several_hosts(cluster, mpi):
    cluster.server()
    program = mpi.compile("run_world.c", rdv=False)
    for job in start_group(cluster.hosts(2), program, "graph", ranks=[1, 2], env=mpi.env):
        job.succeeds(20)


@on_mpis(*OPEN_MPIS)
def test_open_mpi_loads_the_launchers_plug_in_without_a_word(cluster, mpi):
    cluster.server()
    command = [mpi.compile("member_script.c"), "show"]
    assert start_job(cluster.host(), *command, env=mpi.env).succeeds().stderr == ""
    verbose = start_job(cluster.host(), *command, group="h", env={**mpi.env, "OMPI_MCA_hook_base_verbose": 100})
    assert "found loaded component rdv" in verbose.succeeds().stderr
