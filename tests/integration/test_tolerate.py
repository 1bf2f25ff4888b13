"""--tolerate: programs that outlive a spawned world, a rank or a host. chaos/test_survivors.py loses two at once."""

import signal

import pytest
from harness import SOURCE, on_mpis, on_mpis_by_tier, wait_until
from harness.launch import start_group, start_hold, start_job, start_step

RANKS = ["--tolerate", "ranks", "--grace", 1]
RESULT = "ranks found 9592 primes"
on_open_mpi_5 = on_mpis("openmpi5")


@pytest.fixture
def server(cluster):
    return cluster.server("--resume-grace", 0.5, "--state", cluster.folder / "state")


def losses(cluster):
    return next(iter(cluster.group("g").get("steps", [])), {}).get("losses", [])


def manage(cluster, mpi, *tasks, flags=(), env=None):
    program = mpi.compile("task_manager.c", rdv=False)
    hosts = mpi.where_it_can_end(cluster.hosts(2))
    return [
        start_job(host, program, *tasks, jobs=2, flags=[*size, *flags], env={**mpi.env, **(env or {})})
        for host, size in zip(hosts, (["-n", 1], ["-n", 0, "--slots", 4]), strict=True)
    ]


@on_mpis_by_tier("openmpi4", "openmpi5", "mpich5")
def test_children_that_have_disconnected_fail_alone_and_are_recorded(cluster, server, mpi):
    jobs = manage(cluster, mpi, "status", "crash", "abort", "fine", flags=["--tolerate", "children"])
    wait_until(lambda: len(losses(cluster)) == 3, "three failures")
    (cluster.folder / "finish").touch()
    assert "outlived them" in jobs[0].succeeds().stdout
    assert jobs[1].succeeds().stderr.count("goes on without it") == 3
    assert [step["state"] for step in cluster.group("g")["steps"]] == ["finished", *["failed"] * 3, "finished"]
    assert "the program went on after 3 failures" in cluster.rdv("why", "g").succeeds().stdout


def test_open_mpis_own_setting_means_the_same(cluster, server, mpi):
    jobs = manage(cluster, mpi, "crash", env={"OMPI_MCA_orte_enable_recovery": 1})
    wait_until(lambda: losses(cluster), "the failure")
    (cluster.folder / "finish").touch()
    for job in jobs:
        job.succeeds()


@pytest.mark.parametrize(("task", "flags"), [("connected", ["--tolerate", "children"]), ("crash", [])])
def test_other_children_fail_the_run(cluster, server, mpi, task, flags):
    for job in manage(cluster, mpi, task, flags=[*flags, "--grace", 1]):
        job.fails('rank 0 of the spawned "task_manager" .* was killed', 137)


def surviving(mpi, ranks):
    return [
        "nice",
        "-n",
        19,
        mpi.compile(SOURCE / "examples/surviving.c", "-std=c99", "-pedantic", rdv=False),
        ranks,
        200,
    ]


def running(cluster, mpi, hosts, each=1, flags=RANKS):
    jobs = start_group(hosts, *surviving(mpi, each * len(hosts)), ranks=[each], flags=flags, env=mpi.env)
    jobs[0].wait_for("round 0")
    return jobs


def output_of(jobs):
    return "".join(job.succeeds(120).stdout for job in jobs)


@on_open_mpi_5
def test_a_rank_dies_beside_another_and_its_replacement_dies_too_after_a_restart_of_the_server(cluster, server, mpi):
    hosts = cluster.hosts(2)
    jobs = running(cluster, mpi, hosts, each=2)
    first = {entry.pid for entry in cluster.processes("surviving")}
    hosts[1].processes("surviving")[0].signal(signal.SIGKILL)
    wait_until(lambda: len(cluster.group("g")["steps"]) == 2, "the spawn")
    rounds = jobs[0].stdout.count("round")
    wait_until(lambda: jobs[0].stdout.count("round") > rounds + 1, "further rounds")
    server.kill()
    cluster.server("--resume-grace", 0.5, "--state", cluster.folder / "state")
    (replacement,) = (entry for entry in hosts[1].processes("surviving") if entry.pid not in first)
    replacement.signal(signal.SIGKILL)
    assert f"4 {RESULT}" in output_of(jobs)
    assert len(losses(cluster)) == 2 and 'of the spawned "' in losses(cluster)[1]


@on_open_mpi_5
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "preempted"])
def test_the_first_job_goes_and_a_spare_takes_its_ranks(cluster, server, mpi, how):
    flags = [*RANKS, "--spares", 1]
    lost, *jobs = running(cluster, mpi, cluster.hosts(3), flags=flags)
    jobs.append(start_job(cluster.host(), *surviving(mpi, 3), jobs=3, flags=flags, env=mpi.env))
    wait_until(lambda: cluster.group("g")["spares"] == 1, "the spare")
    lost.signal(how)
    assert f"3 {RESULT}" in output_of(jobs)
    assert lost.wait() != 0
    group = cluster.group("g")
    assert group["restarts"] == 0 and "surviving" not in [entry.name for entry in cluster.processes()]
    assert group["members"][0]["seated_ms"] > group["sealed_ms"]


@on_open_mpi_5
@pytest.mark.short_lease
def test_a_host_that_was_given_up_ends_its_ranks_when_it_is_back(cluster, mpi):
    cluster.server("--lease", 2, "--death-after", 1)
    hosts = cluster.hosts(3)
    *jobs, lost = running(cluster, mpi, hosts, flags=[*RANKS, "--collect", "nothing"])
    hosts[2].cut_off()
    wait_until(lambda: losses(cluster), "the loss")
    hosts[2].reconnect()
    lost.fails("has lost its place")
    assert hosts[2].processes("surviving") == []
    assert f"3 {RESULT}" in output_of(jobs)


@on_open_mpi_5
def test_a_run_that_loses_every_rank_has_failed_and_starts_again(cluster, server, mpi):
    jobs = running(cluster, mpi, cluster.hosts(2), flags=[*RANKS, "--max-restarts", 1])
    cluster.rdv("signal", "g", "KILL").succeeds()
    assert f"2 {RESULT}" in output_of(jobs)
    assert cluster.group("g")["restarts"] == 1


@on_open_mpi_5
def test_a_program_that_knows_no_ulfm_fails_as_usual(cluster, server, mpi):
    program = mpi.compile("exchange.c", rdv=False)
    jobs = start_group(cluster.hosts(2), program, flags=RANKS, env=mpi.env)
    jobs[0].wait_for("round 1")
    cluster.processes("exchange")[0].signal(signal.SIGKILL)
    for job in jobs:
        job.fails("failed: rank . on .* (aborted|exited)")


@on_open_mpi_5
def test_a_death_before_mpi_init_fails_the_run(cluster, server, mpi):
    script = '[ "$RDV_RANK" = 0 ] || exit 5; exec "$@"'
    for job in start_group(cluster.hosts(2), "sh", "-c", script, "sh", *surviving(mpi, 2), flags=RANKS, env=mpi.env):
        job.fails("rank 1 on .* exited with status 5", 5)


@on_open_mpi_5
def test_a_step_of_a_held_group_takes_mpiruns_own_option(cluster, server, mpi):
    jobs = [start_hold(host, jobs=2) for host in cluster.hosts(2)]
    step = start_step(cluster.head, "--with-ft", "ulfm", *surviving(mpi, 2), env=mpi.env)
    step.wait_for("round 0")
    cluster.processes("surviving")[0].signal(signal.SIGKILL)
    assert f"2 {RESULT}" in output_of([step])
    cluster.rdv("release", "g").succeeds()
    output_of(jobs)


@on_open_mpi_5
@pytest.mark.ci
def test_a_spawn_waits_for_the_job_that_rdv_submits_in_a_lost_ones_place(scheduler, cluster, mpi):
    words = ["submit", "--wait", "--group", "g", "--jobs", 2, "-o", "--exclusive", *RANKS, "--", *surviving(mpi, 2)]
    submit = cluster.head.start("rdv", *words)
    wait_until(lambda: any("round 0" in path.read_text() for path in cluster.folder.glob("rdv-g.*.out")), "a round", 90)
    before = [member["job"]["scheduler_job"] for member in cluster.group("g")["members"]]
    scheduler.cancel(before[1])
    submit.succeeds(150)
    group = cluster.group("g")
    assert group["restarts"] == 0 and group["members"][1]["job"]["scheduler_job"] not in before
    assert [step["state"] for step in group["steps"]] == ["finished"] * 2


@on_mpis_by_tier("openmpi4", "mpich4")
def test_other_mpis_are_refused_before_any_rank_computes(cluster, server, mpi):
    program = mpi.compile("exchange.c", rdv=False)
    (cluster.folder / "wrapper").write_text(f"#!/bin/sh\nexec {program}\n")
    (cluster.folder / "wrapper").chmod(0o755)
    for job in start_group(cluster.hosts(2), "./wrapper", flags=[*RANKS, "--max-restarts", 3], env=mpi.env):
        job.fails("--tolerate ranks needs Open MPI 5", 126)
        assert job.stdout == ""
    # Where the program is in plain sight, no job waits for the others first.
    start_job(cluster.host(), program, jobs=2, group="h", flags=RANKS).fails("--tolerate ranks needs Open MPI 5", 126)
