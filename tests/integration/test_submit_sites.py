"""rdv submit under a real Slurm, at sites with prologs, preemption, read-only homes and rules for who may submit."""

import signal

import pytest
from harness import BUILD, wait_until
from harness.schedulers import Slurm, job_output
from harness.wrappers import in_front_of

pytestmark = pytest.mark.ci

UNTIL_TOLD = "touch up.$RDV_RESTART_COUNT.$RDV_RANK; until [ -e finish ]; do sleep .2 & wait || true; done"

PREEMPTION = [
    "PreemptType=preempt/partition_prio",
    "PreemptMode=CANCEL",
    "PartitionName=all Nodes=ALL Default=YES LLN=YES PriorityTier=1 GraceTime=60",
    "PartitionName=urgent Nodes=ALL PriorityTier=2",
]


def submit(cluster, *options, script=UNTIL_TOLD, env=None):
    """Each job takes whole hosts."""
    return cluster.head.start("rdv", "submit", "--group", "g", "-n", 2, *options, "--", "sh", "-c", script, env=env)


def wait_for_files(cluster, pattern, count):
    wait_until(lambda: len(list(cluster.folder.glob(pattern))) == count, f"{count} of {pattern}", 90)


def make_home_read_only(scheduler):
    cluster = scheduler.cluster
    (home := cluster.folder / "home").mkdir()
    cluster.env.update(HOME=home, RDV_URI=None)
    for host in scheduler.hosts:
        host.run("sh", "-c", f"mount --bind {home} {home} && mount -o remount,bind,ro {home}").succeeds()
        scheduler.close_host(host.name)


def with_a_prolog_that_fails_once(cluster):
    (prolog := cluster.folder / "prolog").write_text(f"#!/bin/sh\n! mkdir {cluster.folder}/failed\n")
    prolog.chmod(0o755)
    return Slurm(cluster, settings=[f"Prolog={prolog}"])


@pytest.mark.parametrize("scheduler", [with_a_prolog_that_fails_once], indirect=True)
def test_a_job_that_is_held_after_its_prolog_is_withdrawn_and_replaced(scheduler, cluster):
    submit(cluster, "--jobs", 1).succeeds()
    wait_for_files(cluster, "up.0.*", 2)
    assert (cluster.folder / "failed").exists()
    wait_until(lambda: len(scheduler.queue()) == 1, "the held job to be withdrawn")
    (cluster.folder / "finish").touch()
    scheduler.wait_until_empty()


def with_preemption(cluster):
    return Slurm(cluster, settings=PREEMPTION)


@pytest.mark.parametrize("scheduler", [with_preemption], indirect=True)
def test_at_a_preemption_the_ranks_of_all_jobs_get_its_grace_time_and_not_only_rdvs(scheduler, cluster):
    saves = "trap 'sleep 3 && touch saved.$RDV_RANK; exit 0' TERM; "
    submit(cluster, "--jobs", 2, "--max-restarts", 1, "--grace", 1, script=saves + UNTIL_TOLD).succeeds()
    wait_for_files(cluster, "up.0.*", 4)
    wait_until(lambda: scheduler.ask("squeue", "--steps", "-h", "-o", "%j").count("rdv-sentinel") == 2, "two steps")
    host = cluster.group("g")["members"][0]["client"]["host"]
    scheduler.ask("sbatch", "--partition=urgent", f"--nodelist={host}", "--exclusive", "--wrap", "true")
    wait_for_files(cluster, "up.1.*", 4)
    assert len(list(cluster.folder.glob("saved.*"))) == 4, job_output(cluster)
    assert "was preempted" in cluster.rdv("why", "g").succeeds().stdout
    (cluster.folder / "finish").touch()
    scheduler.wait_until_empty()


def test_signals_for_the_script_of_a_job_of_two_nodes_reach_its_ranks(scheduler, cluster):
    traps = "trap 'touch told.$RDV_RANK' USR1; trap 'sleep 1; touch saved.$RDV_RANK; exit 0' TERM; "
    waiting = submit(cluster, "--jobs", 1, "--nodes-per-job", 2, "--wait", script=traps + UNTIL_TOLD)
    wait_for_files(cluster, "up.0.*", 4)
    scheduler.ask("scancel", "--batch", "--signal=USR1", "--name=rdv-g")
    wait_for_files(cluster, "told.*", 4)
    scheduler.ask("scancel", "--batch", "--signal=TERM", "--name=rdv-g")
    waiting.fails("status 143", 143)
    assert len(list(cluster.folder.glob("saved.*"))) == 4


def test_the_submit_host_brings_back_a_server_that_the_jobs_cannot_start_and_stays_no_longer(scheduler, cluster):
    make_home_read_only(scheduler)
    submit(cluster, "--jobs", 2, script="touch ran").succeeds()
    wait_until(lambda: cluster.status()["submissions"][0]["supervisor"], "a supervisor")
    (server,) = cluster.processes("rdv-server")
    server.signal(signal.SIGTERM)
    for host in scheduler.hosts:
        scheduler.open_host(host.name)
    wait_for_files(cluster, "ran", 1)
    wait_until(lambda: not cluster.resident_supervisors(), "the supervisor to leave")
    assert not cluster.status()["submissions"]


@pytest.mark.long
@pytest.mark.timeout(300)
def test_jobs_that_can_reach_no_server_leave_with_the_cause(scheduler, cluster):
    make_home_read_only(scheduler)
    submit(cluster, "--jobs", 2).succeeds()
    cluster.end_resident_supervisors()
    cluster.processes("rdv-server")[0].signal(signal.SIGTERM)
    for host in scheduler.hosts:
        scheduler.open_host(host.name)
    wait_until(lambda: not scheduler.queue(), "the jobs to leave", 200)
    assert sum("gives up its host" in line and "Read-only" in line for line in job_output(cluster).splitlines()) == 2


def test_where_jobs_may_not_submit_the_submit_host_does_and_asks_only_about_the_users_jobs(scheduler, cluster):
    in_front_of(cluster, "sbatch", '[ "$(hostname)" = head ] && exec $real "$@"; echo Access denied >&2; exit 1')
    in_front_of(cluster, "squeue", f'echo "$*" >>{cluster.folder}/listings; exec $real "$@"')
    (cluster.folder / "trouble").touch()
    submit(cluster, "--jobs", 2, "--max-restarts", 1).succeeds()
    wait_for_files(cluster, "up.0.*", 4)
    scheduler.ask("scancel", "--name=rdv-g", "--nodelist=" + cluster.group("g")["members"][0]["client"]["host"])
    wait_for_files(cluster, "up.1.*", 4)
    listings = (cluster.folder / "listings").read_text().splitlines()
    assert listings and all("--user=" in line for line in listings)
    (cluster.folder / "finish").touch()
    scheduler.wait_until_empty()


def test_wait_quotes_the_last_words_of_jobs_that_never_came(scheduler, cluster):
    for host in scheduler.hosts:
        host.run("mount", "-t", "tmpfs", "tmpfs", BUILD / "bin").succeeds()
    submit(cluster, "--jobs", 1, "--wait").fails("the last line of rdv-g.1.out is: .*rdv: not found", 1)


def test_a_submission_from_inside_a_job_leaves_that_jobs_resources_behind(scheduler, cluster):
    outer = {"SLURM_JOB_ID": 99, "SLURM_MEM_PER_CPU": 1}
    submit(cluster, "--jobs", 1, "--nodes-per-job", 2, "-o", "--mem=1", "--wait", script="true", env=outer).succeeds()
