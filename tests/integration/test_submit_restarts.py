"""rdv submit keeps a group full, under a real Slurm and a real Grid Engine."""

import signal
from pathlib import Path

import pytest
from harness import wait_until
from harness.schedulers import GridEngine, finish, job_output

pytestmark = pytest.mark.ci

# Each start of each rank leaves a file, and runs until the test ends it. A trapped signal makes `wait` fail.
UNTIL_TOLD = "touch up.$RDV_RESTART_COUNT.$RDV_RANK; until [ -e finish ]; do sleep .2 & wait || true; done"


def submit(scheduler, *options, script=UNTIL_TOLD):
    """Each job takes a whole host."""
    words = ["submit", "--scheduler", scheduler.name, "--group", "g", "-n", 2, *options, "--", "sh", "-c", script]
    return scheduler.cluster.head.start("rdv", *words)


def jobs_of(cluster, count):
    """The scheduler's ids of the group's members, once there are that many."""

    def ids():
        members = cluster.group("g").get("members", [])
        return [each["job"]["scheduler_job"] for each in members if each["state"] in ("waiting", "running")]

    wait_until(lambda: len(ids()) == count, f"{count} members", 60)
    return ids()


def wait_for_start(cluster, restarts, ranks=4):
    wait_until(lambda: len(list(cluster.folder.glob(f"up.{restarts}.*"))) == ranks, f"start {restarts}", 90)


def test_a_cancelled_waiter_and_a_cancelled_member_are_replaced_with_nothing_on_the_submit_host(scheduler, cluster):
    for host in ("node2", "node3"):
        scheduler.close_host(host)
    submit(scheduler, "--jobs", 2, "--spares", 1, "--max-restarts", 1).succeeds()
    cluster.end_resident_supervisors()
    jobs_of(cluster, 1)
    scheduler.ask("scancel", "--state=pending", "--name=rdv-g")
    wait_until(lambda: "submitted 2 more" in job_output(cluster), "two replacements")
    scheduler.open_host("node2")
    wait_for_start(cluster, 0)
    scheduler.cancel(jobs_of(cluster, 2)[0])
    wait_for_start(cluster, 1)
    finish(scheduler)


def test_only_the_job_whose_turn_it_is_runs_a_supervisor(scheduler, cluster):
    def supervisors():
        return [entry for entry in cluster.processes("rdv") if " supervise " in entry.command]

    submit(scheduler, "--jobs", 3).succeeds()
    wait_for_start(cluster, 0, ranks=6)
    assert len(supervisors()) == 1
    cluster.end_resident_supervisors()
    [first] = wait_until(supervisors, "a job's supervisor")
    wait_until(lambda: cluster.status()["submissions"][0].get("supervisor", {}).get("host") != "head", "its turn")
    assert Path(f"/proc/{first.pid}/fd/2").is_file(), "it must write to the job's file, which outlasts a step's pipes"
    first.signal(signal.SIGKILL)
    wait_until(lambda: [entry for entry in supervisors() if entry.pid != first.pid], "the next job's supervisor")
    assert len(supervisors()) == 1
    finish(scheduler)


def test_the_queued_surplus_goes_and_a_signal_for_the_batch_script_reaches_the_ranks(scheduler, cluster):
    scheduler.close_host("node3")
    submit(scheduler, "--jobs", 2, "--spares", 2, script="trap 'touch told.$RDV_RANK' USR1; " + UNTIL_TOLD).succeeds()
    wait_for_start(cluster, 0)
    wait_until(lambda: len(scheduler.queue()) == 2, "the spares to be withdrawn")
    scheduler.ask("scancel", "--batch", "--signal=USR1", "--name=rdv-g")
    wait_until(lambda: len(list(cluster.folder.glob("told.*"))) == 4, "the signal")
    finish(scheduler)


def test_a_group_that_can_never_gather_releases_its_hosts_and_says_why(scheduler, cluster):
    scheduler.close_host("node3")
    submit(scheduler, "--jobs", 3, "--max-replacements", 0).succeeds()
    scheduler.cancel(jobs_of(cluster, 2)[1])
    scheduler.wait_until_empty()
    assert "needs 3 jobs" in cluster.group("g")["failure"]
    assert "needs 3 jobs" in job_output(cluster)


def test_jobs_that_are_all_cancelled_stay_so_and_free_their_name(scheduler, cluster):
    submit(scheduler, "--jobs", 2, "--max-restarts", 5).succeeds()
    wait_for_start(cluster, 0)
    scheduler.ask("scancel", "--name=rdv-g")
    scheduler.wait_until_empty()
    submit(scheduler, "--jobs", 1, "--wait", script="exit 7").fails("status 7", 7)


@pytest.mark.long
@pytest.mark.parametrize("requeued", [1, 2])
def test_requeued_jobs_form_their_group_again_without_restarts(scheduler, cluster, requeued):
    submit(scheduler, "--jobs", 2).succeeds()
    wait_for_start(cluster, 0)
    first = jobs_of(cluster, 2)
    for path in cluster.folder.glob("up.*"):
        path.unlink()
    scheduler.ask("scontrol", "requeue", "1_1" if requeued == 1 else "1")
    wait_for_start(cluster, 0)
    assert len(set(first) & set(jobs_of(cluster, 2))) == requeued
    finish(scheduler)


def test_cancel_leaves_the_ranks_their_grace_and_withdraws_the_rest(scheduler, cluster):
    # The scheduler's own SIGTERM would be a second one, which this program does not survive.
    save = "touch saving.$RDV_RANK; until [ -e go ]; do sleep .2 & wait; done; touch saved"
    saves = f"trap 'trap - TERM; {save}; exit' TERM; "
    for host in ("node2", "node3"):
        scheduler.close_host(host)
    submit(scheduler, "--jobs", 1, "--spares", 1, "--max-restarts", 1, script=saves + UNTIL_TOLD).succeeds()
    wait_for_start(cluster, 0, ranks=2)
    cancel = cluster.head.start("rdv", "cancel", "g")
    wait_until(lambda: len(list(cluster.folder.glob("saving.*"))) == 2, "both ranks to begin saving")
    wait_until(lambda: len(scheduler.queue()) == 1, "the spare to be withdrawn")
    assert scheduler.ask("squeue", "-h", "-o", "%T") == "RUNNING\n"
    submit(scheduler, "--jobs", 1).fails("is queued or runs already", 1)
    (cluster.folder / "go").touch()
    cancel.succeeds()
    assert (cluster.folder / "saved").exists() and not scheduler.queue()


def test_jobs_learn_their_limit_and_their_throttle_from_slurm(scheduler, cluster):
    scheduler.ask("scontrol", "update", "PartitionName=all", "MaxTime=10")
    submit(scheduler, "--jobs", 1, "--need", "15m").fails("limit is 10m", 2)
    submit(scheduler, "--jobs", 1, "--wait", script="echo left $((RDV_DEADLINE - $(date +%s)))").succeeds()
    assert 500 < int(job_output(cluster).split("left ")[1].split()[0]) <= 600
    scheduler.ask("sbatch", "--array=1-2%1", "--wrap", "exec rdv run --group own --jobs 2 -- true")
    scheduler.wait_until_empty()
    assert job_output(cluster).count("this array may run only 1") == 2


def test_a_held_group_gets_a_lost_job_back_and_is_found_without_a_uri(scheduler, cluster):
    cluster.env["RDV_URI"] = None
    cluster.rdv("submit", "--hold", "--group", "g", "--jobs", 2, "-n", 2).succeeds()
    assert len(set(cluster.rdv("mpiexec", "--group", "g", "hostname").succeeds().stdout.split())) == 2
    lost = jobs_of(cluster, 2)[1]
    scheduler.cancel(lost)
    wait_until(lambda: lost not in jobs_of(cluster, 2), "the replacement")
    assert len(cluster.rdv("mpiexec", "--group", "g", "hostname").succeeds().stdout.split()) == 4
    cluster.rdv("release", "g").succeeds()
    scheduler.wait_until_empty()


def test_wait_gives_the_status_of_a_held_groups_script(scheduler, cluster):
    submit(scheduler, "--hold", "--jobs", 2, "--wait", script="mpirun -np 4 echo hello; exit 4").fails("status 4", 4)
    assert job_output(cluster).count("hello\n") == 4


@pytest.mark.long
@pytest.mark.short_lease
def test_a_job_whose_host_falls_silent_is_replaced(scheduler, cluster):
    server = cluster.server("--lease", 3)
    submit(scheduler, "--jobs", 2, "--max-restarts", 1, "--death-after", 1).succeeds()
    wait_for_start(cluster, 0)
    # The launcher and the supervisor. The scheduler goes on counting their job as running.
    stopped = next(found for host in scheduler.hosts if (found := host.processes("rdv")))
    for process in stopped:
        process.signal(signal.SIGSTOP)
    wait_for_start(cluster, 1)
    for process in stopped:
        process.signal(signal.SIGCONT)
    finish(scheduler)
    cluster.rdv("stop").succeeds()
    server.succeeds()


@pytest.mark.long
@pytest.mark.parametrize("scheduler", [GridEngine], indirect=True)
def test_a_program_survives_a_rescheduled_and_a_deleted_job_of_grid_engine(scheduler, cluster, mpi):
    program = mpi.compile("plain_world.c", rdv=False)
    script = f"{program} && echo left $((RDV_DEADLINE - $(date +%s))) && {UNTIL_TOLD}"
    submit(scheduler, "--jobs", 2, "-o", "-l h_rt=1:00:00", "--max-restarts", 2, script=script).succeeds()
    wait_for_start(cluster, 0)
    assert 3400 < int(job_output(cluster).split("left ")[1].split()[0]) <= 3600
    first = jobs_of(cluster, 2)
    scheduler.requeue(first[0])
    wait_for_start(cluster, 1)
    assert jobs_of(cluster, 2) == first
    scheduler.cancel(first[1])
    wait_for_start(cluster, 2)
    assert first[1] not in jobs_of(cluster, 2)
    finish(scheduler)
    assert job_output(cluster).count("4 ranks\n") == 12


@pytest.mark.long
@pytest.mark.parametrize("scheduler", [GridEngine], indirect=True)
def test_ranks_can_save_ahead_of_a_hard_limit_that_the_queue_sets_for_their_host(scheduler, cluster):
    scheduler.ask("qconf", "-mattr", "queue", "h_rt", "0:0:30", "all.q@node1")
    for host in ("node2", "node3"):
        scheduler.close_host(host)
    script = "trap 'touch saved.$RDV_RANK; exit 0' TERM; " + UNTIL_TOLD
    submit(scheduler, "--jobs", 1, "--wait", script=script).fails("reached its time limit", 143)
    assert len(list(cluster.folder.glob("saved.*"))) == 2
