"""Groups that know how much time they have left, let jobs go, and grow again."""

import time

from harness import CONNECTING_MPIS, SOURCE, on_mpis, on_mpis_by_tier, wait_until
from harness.launch import start_job

on_connecting_mpis = on_mpis_by_tier(*CONNECTING_MPIS)
JOIN = "min 3 growable join 4"


def lines_of(job):
    return job.succeeds().stdout.splitlines()


@on_connecting_mpis
def test_the_rest_of_a_group_closes_ranks_and_grows_again(cluster, member):
    cluster.server()
    # Rank 1 takes its whole job with it, which is the first.
    first = member(f"{JOIN} shrink 2", ranks=2, RDV_INDEX="0")
    second = member(f"{JOIN} shrink 2 grow 2 shrink 0 shrink 9", RDV_INDEX="1")
    third = member(f"{JOIN} shrink 2 grow 2 shrink 0 shrink 9 grow 1", RDV_INDEX="2")
    second.wait_for("shrink: rank 0 of 2")
    wait_until(lambda: len(cluster.group("g")["members"]) == 2, "the first job's place to be free")
    fourth = member(f"{JOIN} shrink 0 shrink 9 grow 1", RDV_INDEX="3")
    fifth = member(f"{JOIN} shrink 0 shrink 9", RDV_INDEX="4")
    third.wait_for("shrink: rank 0 of 2")
    assert sorted(lines_of(member(JOIN, ranks=2, RDV_INDEX="5"))) == ["join: rank 2 of 4", "join: rank 3 of 4"]
    assert lines_of(first).count("left") == 2
    assert lines_of(second)[-2:] == ["shrink: rank 0 of 4", "left"]
    assert lines_of(fifth)[-2:] == ["shrink: rank 3 of 4", "left"]
    assert lines_of(third)[-2:] == ["shrink: rank 0 of 2", "grow: rank 0 of 4"]
    assert lines_of(fourth)[-2:] == ["shrink: rank 1 of 2", "grow: rank 1 of 4"]
    wait_until(lambda: cluster.group("g")["state"] == "finished", "the group to finish")


@on_mpis("openmpi4")
def test_a_job_that_has_left_may_die_and_one_that_stayed_may_not(cluster, member):
    cluster.server("--resume-grace", 0.1)
    endings = ["until never", "until go show await-death", "until go show until never"]
    leaver, watcher, victim = (
        member(f"join 3 shrink 1 {ending}", None, RDV_INDEX=str(index), RDV_ON_DEATH="notify")
        for index, ending in enumerate(endings)
    )
    leaver.wait_for("left")
    leaver.kill_tree()
    (cluster.folder / "go").touch()
    watcher.wait_for("show: rank 0 of 2")
    victim.wait_for("show: rank 1 of 2")
    assert cluster.group("g")["state"] == "running"
    victim.kill_tree()
    watcher.wait_for("rank 0 heard: .*rank 1")
    watcher.kill_tree()


def test_a_group_cannot_let_all_its_jobs_go(cluster, member):
    cluster.server()
    for job in [member("join 2 shrink 5", 2) for _ in range(2)]:
        job.fails("INVALID: no job would stay")


def test_the_time_left_is_that_of_the_job_that_ends_first(cluster, member):
    cluster.server()
    join = "min 2 growable join 3"
    first = member(f"{join} time-left shrink 1", RDV_INDEX="0", RDV_TIME_LEFT="1h")
    second = member(f"{join} time-left shrink 1 time-left grow 1 time-left", 2, RDV_INDEX="1")
    second.wait_for("hours left: inf")
    slurm = {"SLURM_JOB_ID": "7", "SLURM_JOB_END_TIME": str(int(time.time()) + 7200)}
    assert lines_of(member(f"{join} time-left", RDV_INDEX="2", **slurm))[-1] == "hours left: 2.0, own 2.0"
    assert "hours left: 1.0, own 1.0" in lines_of(first)
    for hours in ("1.0", "inf", "2.0"):
        assert lines_of(second).count(f"hours left: {hours}, own inf") == 2


def test_a_time_left_that_is_no_time_is_refused_before_the_wait(cluster, member):
    member("join 2", 2, RDV_TIME_LEFT="soon").fails("INVALID: .*RDV_TIME_LEFT")


def test_under_rdv_run_the_time_left_is_known_and_no_job_can_go(cluster, mpi):
    cluster.server()
    commands = "join 1 time-left shrink 0 shrink 1".split()
    job = start_job(
        cluster.host(), mpi.compile("member_script.c"), *commands, flags=["-n", 2, "--time-left", "3h"], env=mpi.env
    )
    job.fails("UNSUPPORTED: no job can leave")
    assert "hours left: 3.0, own 3.0" in job.stdout and "shrink: rank 0 of 2" in job.stdout


@on_mpis_by_tier("openmpi4", "openmpi5", "mpich5")
def test_the_example_ends_on_other_jobs_than_it_began_on(cluster, mpi):
    def start(time_left, ranks=1):
        return mpi.start(cluster.host(), program, "ring", ranks=ranks, env={"RDV_TIME_LEFT": time_left})

    program = mpi.compile(SOURCE / "examples/handover.c")
    cluster.server()
    founders = [start("2m", 2), start("3m")]
    founders[0].wait_for("at work from round 0")
    successor = start("4h", 2)
    assert lines_of(successor).count("the ring after 200 rounds is correct") == 2
    assert "at work from round 1" in successor.stdout
    for job in founders:
        assert "handed over after round 2" in lines_of(job)
