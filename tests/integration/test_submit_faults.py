"""No job of `rdv submit` is lost or left behind, whatever a real scheduler or the user does."""

import signal

import pytest
from harness import wait_until
from harness.schedulers import GridEngine, Slurm, job_output
from harness.wrappers import in_front_of

pytestmark = pytest.mark.ci

TIMES_OUT = 'echo "error: Socket timed out on send/recv operation" >&2; exit 1'
IS_DOWN = 'echo "error: Unable to contact the controller" >&2; exit 1'


def close_hosts(scheduler, *numbers):
    for number in numbers:
        scheduler.close_host(f"node{number}")


def submit(scheduler, *options, group="g"):
    return scheduler.cluster.head.start("rdv", "submit", "--scheduler", scheduler.name, "--group", group, *options)


def submissions(cluster):
    return cluster.status()["submissions"]


@pytest.mark.parametrize("scheduler", [Slurm, GridEngine], indirect=True)
def test_jobs_whose_submitter_was_killed_before_it_had_their_ids_are_found_by_their_tag(scheduler, cluster):
    command = {"slurm": "sbatch", "sge": "qsub"}[scheduler.name]
    in_front_of(cluster, command, '$real "$@" >/dev/null; touch taken; exec sleep 600')
    close_hosts(scheduler, 1, 2, 3)
    submit(scheduler, "--jobs", 1, "--", "true", group="other").succeeds()
    (cluster.folder / "trouble").touch()
    submitter = submit(scheduler, "--jobs", 2, "--", "true")
    wait_until((cluster.folder / "taken").exists, "the scheduler to take the jobs")
    submitter.kill()
    assert "has not confirmed all its jobs" in cluster.rdv("status", "g").succeeds().stdout
    assert "withdrew" in cluster.rdv("cancel", "g").succeeds().stderr
    assert len(scheduler.queue()) == 1
    assert [each["group"] for each in submissions(cluster)] == ["other"]


@pytest.mark.parametrize("fault", ["interrupt", "time-out"])
def test_a_submission_that_fails_takes_back_what_the_scheduler_has_taken(scheduler, cluster, fault):
    ending = "exec sleep 600" if fault == "interrupt" else TIMES_OUT
    in_front_of(cluster, "sbatch", f'$real "$@" >/dev/null; touch taken; {ending}')
    close_hosts(scheduler, 1, 2, 3)
    (cluster.folder / "trouble").touch()
    submitter = submit(scheduler, "--jobs", 2, "-o", "--comment=mine --job-name=mine", "--", "true")
    if fault == "interrupt":
        wait_until((cluster.folder / "taken").exists, "the scheduler to take the jobs")
        submitter.signal(signal.SIGTERM)
    submitter.fails("interrupted by SIGTERM" if fault == "interrupt" else "cannot submit.*Socket timed out")
    assert not scheduler.queue() and not submissions(cluster)


def test_a_replacement_that_was_taken_despite_a_time_out_counts_and_is_withdrawn(scheduler, cluster):
    in_front_of(cluster, "sbatch", f'$real "$@" >>taken; {TIMES_OUT}')
    close_hosts(scheduler, 2, 3)
    submit(scheduler, "--jobs", 2, "-n", 2, "--max-replacements", 1, "--", "true").succeeds()
    cluster.wait_for_jobs("g", 1)
    (cluster.folder / "trouble").touch()
    scheduler.ask("scancel", "--state=pending", "--name=rdv-g")

    def found_ids():
        return [job for batch in submissions(cluster)[0]["batches"][1:] if batch["confirmed"] for job in batch["ids"]]

    assert wait_until(found_ids, "the replacement to be found") == (cluster.folder / "taken").read_text().split()
    scheduler.ask("scancel", "--state=pending", "--name=rdv-g")
    scheduler.wait_until_empty()
    assert "--max-replacements allows only 1" in cluster.group("g")["failure"]
    assert len((cluster.folder / "taken").read_text().split()) == 1


@pytest.mark.parametrize("script", [IS_DOWN, "exec sleep 600"], ids=["down", "hung"])
def test_a_cancellation_outlasts_an_outage_of_the_scheduler_and_a_restart_of_the_server(scheduler, cluster, script):
    for command in ("squeue", "scancel"):
        in_front_of(cluster, command, script)
    close_hosts(scheduler, 1, 2, 3)
    submit(scheduler, "--jobs", 3, "--", "true").succeeds()
    (cluster.folder / "trouble").touch()
    cluster.rdv("cancel", "g", "--timeout", 1).fails("cannot withdraw slurm job 1.*repeat `rdv cancel`", 1)
    cluster.rdv("stop", "--timeout", 1).fails("the server still runs", 1)
    cluster.processes("rdv-server")[0].signal(signal.SIGKILL)
    assert "may still be queued" in cluster.rdv("status").succeeds().stdout
    (cluster.folder / "trouble").unlink()
    cluster.rdv("cancel", "g").succeeds()
    assert not scheduler.queue()


def test_cancel_does_not_wait_for_ever_for_jobs_that_the_scheduler_keeps(scheduler, cluster):
    in_front_of(cluster, "scancel", "true")
    close_hosts(scheduler, 1, 2, 3)
    submit(scheduler, "--jobs", 2, "--", "true").succeeds()
    (cluster.folder / "trouble").touch()
    cluster.rdv("cancel", "g", "--timeout", 1).fails("goes on listing it as queued", 1)


def test_wait_withdraws_its_jobs_at_its_timeout_although_the_scheduler_cannot_list(scheduler, cluster):
    in_front_of(cluster, "squeue", IS_DOWN)
    close_hosts(scheduler, 1, 2, 3)
    (cluster.folder / "trouble").touch()
    submit(scheduler, "--jobs", 2, "--wait", "--timeout", 3, "--", "true").fails("has not started", 1)
    (cluster.folder / "trouble").unlink()
    assert not scheduler.queue()


def test_the_first_job_to_start_carries_out_an_end_that_nobody_else_could(scheduler, cluster):
    for command in ("squeue", "scancel"):
        in_front_of(cluster, command, IS_DOWN)
    close_hosts(scheduler, 1, 2, 3)
    submit(scheduler, "--jobs", 3, "-n", 2, "--", "true").succeeds()
    cluster.end_resident_supervisors()
    (cluster.folder / "trouble").touch()
    cluster.rdv("cancel", "g", "--timeout", 1).fails("cannot withdraw", 1)
    (cluster.folder / "trouble").unlink()
    scheduler.open_host("node1")
    scheduler.wait_until_empty()
    assert job_output(cluster).count("comes too late") == 1


def test_a_job_that_is_lost_in_an_outage_is_replaced_when_that_is_over(scheduler, cluster):
    in_front_of(cluster, "squeue", IS_DOWN)
    (cluster.folder / "trouble").touch()
    script = "touch up.$RDV_RESTART_COUNT.$RDV_RANK; [ $RDV_RESTART_COUNT = 1 ] || exec sleep 600"
    submit(scheduler, "--jobs", 2, "-n", 2, "--max-restarts", 1, "--", "sh", "-c", script).succeeds()
    wait_until(lambda: len(list(cluster.folder.glob("up.0.*"))) == 4, "the start")
    scheduler.ask("scancel", "1_1")
    wait_until(lambda: "does not answer this host" in job_output(cluster), "a supervisor to pass its turn on")
    (cluster.folder / "trouble").unlink()
    wait_until(lambda: cluster.group("g")["state"] == "finished", "the second attempt", 90)
    scheduler.wait_until_empty()


def test_stop_withdraws_the_queued_jobs_and_lets_a_running_program_go_on(scheduler, cluster):
    close_hosts(scheduler, 2, 3)
    script = "touch up.$RDV_RANK; until [ -e finish ]; do sleep .2; done; touch done.$RDV_RANK"
    submit(scheduler, "--jobs", 1, "-n", 2, "--spares", 1, "--max-restarts", 1, "--", "sh", "-c", script).succeeds()
    wait_until((cluster.folder / "up.1").exists, "the start")
    submit(scheduler, "--jobs", 2, "--", "true", group="queued").succeeds()
    cluster.rdv("stop").succeeds()
    assert len(scheduler.queue()) == 1
    (cluster.folder / "finish").touch()
    scheduler.wait_until_empty()
    assert len(list(cluster.folder.glob("done.*"))) == 2


def test_a_step_fails_when_no_job_can_ever_serve_it(scheduler, cluster):
    close_hosts(scheduler, 2, 3)
    submit(scheduler, "--hold", "--jobs", 2, "-n", 2).succeeds()
    cluster.rdv("mpiexec", "--group", "g", "-n", 5, "true").fails("needs 5 slots.*has only 4", 1)
    cluster.rdv("mpiexec", "--group", "g", "-n", 2, "true").succeeds()
    step = cluster.head.start("rdv", "mpiexec", "--group", "g", "-n", 4, "true")
    wait_until(lambda: "1 queued" in cluster.rdv("status", "g").stdout, "the step to be queued")
    scheduler.ask("scancel", "--name=rdv-g")
    step.fails("the scheduler has none left", 1)
