"""rdv submit, rdv cancel and hand-written job scripts under a real Slurm and a real Grid Engine."""

import shutil

import pytest
from harness import SOURCE, wait_until
from harness.schedulers import GridEngine, Slurm, job_output

pytestmark = pytest.mark.ci

on_both = pytest.mark.parametrize("scheduler", [Slurm, GridEngine], indirect=True, ids=["slurm", "sge"])

AWKWARD = ["", "it's $HOME `id` \\", "a\r\n#$ -l none\n#SBATCH --none", "ƒ\t*", "--", "{name}", "back\\\nslash"]


def members(cluster, group):
    return cluster.group(group).get("members", [])


def submit_with_one_host_closed(scheduler, *arguments):
    scheduler.close_host("node3")
    options = ["--scheduler", scheduler.name, "--jobs", 3, "-n", 2, "--wait"]
    submit = scheduler.cluster.head.start("rdv", "submit", *options, *arguments)
    submit.wait_for("2 of 3 jobs have arrived")
    return submit


def a_late_host_and_a_requeue(scheduler, cluster, mpi):
    script = 'printf "%s\\0" "$@" >"arguments.$(hostname)"; exec "$0"'
    program = mpi.compile("plain_world.c", rdv=False)
    submit = submit_with_one_host_closed(scheduler, "--group", "ocean", "--", "sh", "-c", script, program, *AWKWARD)
    first = members(cluster, "ocean")[0]
    scheduler.requeue(first["job"]["scheduler_job"])
    wait_until(lambda: first not in members(cluster, "ocean"), "the requeued job to leave")
    scheduler.open_host("node3")
    submit.succeeds(timeout=120)

    assert job_output(cluster).count("6 ranks\n") == 6
    again = members(cluster, "ocean")[0]
    assert (again["job"]["scheduler_job"], again["job"]["restarts"]) == (first["job"]["scheduler_job"], 1)
    for host in scheduler.hosts:
        assert (cluster.folder / f"arguments.{host.name}").read_bytes().decode().split("\0")[:-1] == AWKWARD
    assert not scheduler.queue()


def cancelling(scheduler, cluster):
    submit = submit_with_one_host_closed(scheduler, "--", "true")
    cluster.rdv("submit", "--jobs", 1, "--group", "true", "--", "true").fails("is queued or runs already", 1)
    assert "released 2 jobs" in cluster.rdv("cancel", "true").succeeds().stderr
    submit.fails("was cancelled", 1)
    scheduler.wait_until_empty()
    scheduler.open_host("node3")


def a_hand_written_array(scheduler, cluster, mpi):
    shutil.copy(mpi.compile(SOURCE / "examples/rolling_start.c"), cluster.folder)
    (cluster.folder / "mpirun").write_text(f'#!/bin/sh\nexec {" ".join(mpi.launcher)} "$@"\n')
    (cluster.folder / "mpirun").chmod(0o755)
    cluster.env["PATH"] = f"{cluster.folder}:{cluster.env['PATH']}"
    command, ranks = {
        "slurm": (["sbatch", "--array=1-3", "--ntasks=2"], 6),
        "sge": (["qsub", "-t", "1-3", "-v", f"PATH={cluster.env['PATH']}"], 3),
    }[scheduler.name]
    scheduler.ask(*command, SOURCE / f"deploy/jobs/{scheduler.name}.sh")
    scheduler.wait_until_empty()
    assert f"{ranks} ranks in 3 jobs found 78498 primes below 1000000: correct" in job_output(cluster)


@on_both
def test_submitting_waiting_and_cancelling(scheduler, cluster, mpi):
    """One test, because Grid Engine is slow to start."""
    a_late_host_and_a_requeue(scheduler, cluster, mpi)
    cancelling(scheduler, cluster)
    a_hand_written_array(scheduler, cluster, mpi)


@pytest.mark.parametrize("request_", ["--gpus-per-task=1", "--gpus-per-node=2", "--gres=gpu:2"])
def test_ranks_on_a_host_get_distinct_gpus(scheduler, cluster, request_):
    report = 'echo "$(hostname) has $(echo "$CUDA_VISIBLE_DEVICES" | cut -d, -f$((RDV_DEVICE + 1)))"'
    cluster.rdv("submit", "--jobs", 2, "-n", 2, "-o", request_, "--wait", "--", "sh", "-c", report).succeeds()
    seen = [line.split(" has ") for line in job_output(cluster).splitlines() if " has " in line]
    assert len(seen) == 4
    assert sorted(seen) == [[host, device] for host in sorted(dict(seen)) for device in "01"]


def test_wait_ends_when_jobs_fail_before_they_gather(scheduler, cluster):
    cluster.rdv("submit", "--jobs", 2, "--wait", "--", "./missing").fails("needs 2 jobs, but .* left.*rdv-missing", 1)
    assert "missing" in job_output(cluster)
    cluster.rdv("submit", "--jobs", 2, "-o", "-p none", "--", "true").fails("cannot submit: .*invalid partition", 1)


def test_surplus_jobs_are_withdrawn_and_the_status_is_the_programs(scheduler, cluster):
    options = ["--jobs", "3:5", "--last-call", 0, "-n", 2, "--wait"]
    cluster.rdv("submit", *options, "--", "sh", "-c", "exit 7").fails("status 7", 7)
    scheduler.wait_until_empty()
