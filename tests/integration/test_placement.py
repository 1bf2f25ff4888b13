"""Which CPUs ranks get, on this machine's first two. Test hosts share them, as jobs on one host may."""

import os
import re

import pytest
from harness import on_mpis_by_tier
from harness.launch import start_step

CPUS = sorted(os.sched_getaffinity(0))[:2]
pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")

ONE, OTHER, BOTH = set(CPUS[:1]), set(CPUS[1:]), set(CPUS)
REPORT = ["sh", "-c", 'echo "rank $RDV_RANK $(grep Cpus_allowed: /proc/self/status) ${OMP_NUM_THREADS:-unset}"']


@pytest.fixture(autouse=True)
def server(cluster):
    return cluster.server()


def start(host, verb, *arguments, cpus=BOTH, jobs=1, **options):
    confined = ["taskset", "-c", ",".join(map(str, cpus))]
    return host.start(*confined, "rdv", verb, "--group", "g", "--jobs", jobs, *arguments, **options)


def reports(*jobs):
    return sorted(line.split() for job in jobs for line in job.stdout.splitlines() if line.startswith("rank"))


def cpus_of(*jobs):
    """For each rank in order, as the kernel has them."""
    masks = [int(report[3].replace(",", ""), 16) for report in reports(*jobs)]
    return [{cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1} for mask in masks]


def run(host, *flags, **options):
    return start(host, "run", *flags, "--", *REPORT, **options).succeeds()


def test_ranks_get_even_shares_unless_they_outnumber_the_cpus(cluster):
    host = cluster.host()
    assert cpus_of(run(host, "-n", 1)) == [BOTH]
    assert cpus_of(run(host, "-n", 2)) == [ONE, OTHER]
    assert cpus_of(run(host, "-n", 1, cpus=OTHER)) == [OTHER]
    assert cpus_of(run(host, "-n", 2, "--bind-to", "none")) == [BOTH, BOTH]
    assert cpus_of(crowded := run(host, "-n", 3)) == [BOTH] * 3
    assert "bound" not in crowded.stderr


def test_a_binding_is_reported_and_one_that_cannot_be_had_is_explained(cluster):
    host = cluster.host()
    assert f"rank 1 on {host.name} is bound to CPU {CPUS[1]}\n" in run(host, "-n", 2, "--report-bindings").stderr
    crowded = run(host, "-n", 2, "--cpus-per-rank", 2, "--report-bindings")
    assert cpus_of(crowded) == [BOTH, BOTH]
    assert crowded.stderr.count("are not bound: they need 4 CPUs, and their job may use only 2") == 1
    assert f"rank 0 on {host.name} is not bound" in crowded.stderr
    start(host, "run", "--bind-to", "cache", "--", "true").fails("--bind-to takes share, core, numa or none", 2)


def test_units_follow_the_topology(cluster):
    if CPUS != [0, 1]:
        pytest.skip("hwloc's made-up machines count their CPUs from 0")
    host = cluster.host()

    def on(machine, *flags):
        return cpus_of(run(host, *flags, env={"HWLOC_SYNTHETIC": machine}))

    assert on("package:1 core:2 pu:1", "--bind-to", "core") == [ONE]
    assert on("package:1 core:1 pu:2", "--bind-to", "core") == [BOTH]
    assert on("package:1 numa:1 core:2 pu:1", "-n", 2, "--bind-to", "numa") == [BOTH, BOTH]
    assert on("package:2 numa:1 core:1 pu:1", "-n", 2, "--bind-to", "numa") == [ONE, OTHER]


@on_mpis_by_tier("openmpi4", "openmpi5")
def test_open_mpi_knows_what_its_ranks_share(cluster, mpi):
    if CPUS != [0, 1]:
        pytest.skip("hwloc's made-up machines count their CPUs from 0")
    host, program = cluster.host(), mpi.compile("run_locality.c", rdv=False)
    for machine, shared in [("numa:1 core:2 pu:1", ["2", "1"]), ("numa:1 core:1 pu:2", ["2", "2"])]:
        env = {**mpi.env, "HWLOC_SYNTHETIC": f"package:1 {machine}"}
        job = start(host, "run", "-n", 2, "--", program, env=env).succeeds()
        assert [report[2:] for report in reports(job)] == [shared] * 2


def test_cpus_per_rank_sets_the_thread_count_unless_the_user_has(cluster):
    host = cluster.host()
    assert reports(run(host))[0][4] == "unset"
    assert reports(run(host, "--cpus-per-rank", 2))[0][4] == "2"
    assert reports(run(host, "--cpus-per-rank", 2, env={"OMP_NUM_THREADS": 5}))[0][4] == "5"


def test_ranks_divide_the_thread_count_that_a_scheduler_has_set_for_the_job(cluster):
    (cluster.folder / "job.ad").write_text("ClusterId = 7\nProcId = 0\n")
    (cluster.folder / "machine.ad").write_text("Cpus = 8\n")
    env = {"_CONDOR_JOB_AD": "job.ad", "_CONDOR_MACHINE_AD": "machine.ad"}
    host = cluster.host()
    assert reports(run(host, "-n", 2, env={**env, "OMP_NUM_THREADS": 8}))[0][4] == "4"
    assert reports(run(host, "-n", 2, env={**env, "OMP_NUM_THREADS": 3}))[0][4] == "3"


@pytest.mark.parametrize(
    ("allowed", "ranks", "expected"),
    [([BOTH, BOTH], 1, [ONE, OTHER]), ([BOTH, ONE], 1, [OTHER, ONE]), ([BOTH, BOTH], 2, [BOTH] * 4)],
    ids=["same", "overlapping", "oversubscribed"],
)
def test_jobs_on_one_machine_keep_apart(cluster, allowed, ranks, expected):
    jobs = [
        start(host, "run", "-n", ranks, "--", *REPORT, cpus=cpus, jobs=2, env={"RDV_INDEX": index})
        for index, (host, cpus) in enumerate(zip(cluster.hosts(2), allowed, strict=True))
    ]
    assert cpus_of(*(job.succeeds() for job in jobs)) == expected


def test_steps_side_by_side_keep_apart_and_give_their_cpus_back(cluster):
    host = cluster.host()
    job = start(host, "hold", "-n", 2)
    first = start_step(cluster.head, "-n", 1, "sh", "-c", REPORT[2] + "; rdv lookup --wait gate")
    first.wait_for("rank 0")
    assert cpus_of(first, start_step(cluster.head, "-n", 1, *REPORT).succeeds()) in ([ONE, OTHER], [OTHER, ONE])
    wide = ["-n", 1, "--map-by", "slot:PE=2", "--report-bindings", *REPORT]
    assert "other ranks on that machine leave too few" in start_step(cluster.head, *wide).succeeds().stderr
    cluster.rdv("publish", "gate", "open").succeeds()
    first.succeeds()
    assert re.search("rank 0 on .* is bound to CPUs", start_step(cluster.head, *wide).succeeds().stderr)
    assert cpus_of(start_step(cluster.head, "-bind-to", "none", *REPORT).succeeds()) == [BOTH, BOTH]
    cluster.rdv("release", "g").succeeds()
    job.succeeds()


def test_a_rank_sees_only_its_own_mig_instance(cluster):
    report = ["sh", "-c", "echo rank $RDV_RANK $CUDA_VISIBLE_DEVICES $RDV_DEVICE"]
    job = start(cluster.host(), "run", "-n", 2, "--", *report, env={"CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b"})
    assert reports(job.succeeds()) == [["rank", "0", "MIG-a", "0"], ["rank", "1", "MIG-b", "0"]]
