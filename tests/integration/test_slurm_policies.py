"""rdv submit and rdv why under a site's caps and preemption, with two releases of a real Slurm and its accounting."""

import re

import pytest
from harness import wait_until
from harness.accounting import RELEASES, AccountingSlurm, release_mounted
from harness.schedulers import job_output

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

UNTIL_ENDED = "touch up.$RDV_RANK; while :; do sleep .2 & wait; done"

PREEMPTION = [
    "PreemptType=preempt/partition_prio",
    "PreemptMode=CANCEL",
    "KillWait=1",
    "PartitionName=all Nodes=ALL Default=YES LLN=YES PriorityTier=1 GraceTime=25",
    "PartitionName=urgent Nodes=ALL PriorityTier=2",
]


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    with release_mounted(request.param):
        yield request.param


@pytest.fixture
def slurm(request, release, cluster):
    """The test's parameter, if it has one, holds further lines for slurm.conf."""
    made = AccountingSlurm(cluster, getattr(request, "param", ()))
    assert f" {release}." in made.ask("sbatch", "--version")
    yield made
    made.shut_down()
    cluster.rdv("stop", "--force", "--timeout", 1)


def with_settings(*lines):
    return pytest.mark.parametrize("slurm", [lines], indirect=True, ids=["site"])


def submit(cluster, *options, script="true", env=None):
    """Each job takes whole hosts."""
    return cluster.head.start("rdv", "submit", "--group", "g", "-n", 2, *options, "--", "sh", "-c", script, env=env)


def count(cluster, pattern):
    return len(list(cluster.folder.glob(pattern)))


def why(cluster):
    return cluster.rdv("why", "g").succeeds().stdout


def known_jobs(slurm):
    """Those that have ended count too, until the controller forgets them."""
    return slurm.ask("squeue", "--noheader", "--states=all").splitlines()


@pytest.mark.parametrize(
    "cap", [("qos", "normal", "MaxJobsPerUser=2"), ("user", "root", "MaxJobs=2")], ids=["qos", "association"]
)
def test_a_group_above_the_cap_on_running_jobs_is_refused(slurm, cluster, cap):
    slurm.cap(*cap)
    submit(cluster, "--jobs", 3).fails("MaxJobs").fails(r"\b2\b")
    assert not known_jobs(slurm)
    submit(cluster, "--jobs", 2, "--wait").succeeds()
    slurm.wait_until_empty()


def test_a_cap_that_comes_after_the_submission_ends_it(slurm, cluster):
    for host in slurm.hosts:
        slurm.close_host(host.name)
    waiting = submit(cluster, "--jobs", 3, "--wait")
    wait_until(lambda: len(slurm.queue()) == 3, "the queued jobs")
    slurm.cap("qos", "normal", "MaxJobsPerUser=2")
    for host in slurm.hosts:
        slurm.open_host(host.name)
    waiting.fails("QOSMaxJobsPerUserLimit", timeout=180)
    slurm.wait_until_empty()


@pytest.mark.parametrize("cap", [3, 2])
def test_a_group_outlasts_its_time_limit_under_a_cap_on_queued_jobs(slurm, cluster, cap):
    slurm.cap("qos", "normal", f"MaxSubmitJobsPerUser={cap}")
    script = f"if [ $RDV_RESTART_COUNT = 0 ]; then {UNTIL_ENDED}; fi; touch restarted.$RDV_RANK"
    options = ["--jobs", 2, "--max-restarts", 3, "--warn", "TERM@5s"]
    submit(cluster, *options, script=script, env={"RDV_TIME_LEFT": "40s"}).succeeds()
    wait_until(lambda: count(cluster, "up.*") == 4, "the ranks")
    wait_until(lambda: cluster.group("g")["state"] in ("finished", "failed"), "the group's end", 180)
    assert cluster.group("g")["state"] == "finished", job_output(cluster)
    assert count(cluster, "restarted.*") == 4
    slurm.wait_until_empty()


@with_settings(*PREEMPTION)
@pytest.mark.parametrize("nodes", [1, 2])
def test_preempted_ranks_get_the_grace_time_to_save(slurm, cluster, nodes):
    # Slurm and rdv may each send SIGTERM, and a second one must not cut the saving short.
    saves = """trap 'trap "" TERM; sleep 6 && touch saved.$RDV_RANK; exit' TERM; """
    submit(cluster, "--jobs", 1, "--nodes-per-job", nodes, script=saves + UNTIL_ENDED).succeeds()
    wait_until(lambda: count(cluster, "up.*") == 2 * nodes, "the ranks")
    slurm.ask("sbatch", "--partition=urgent", "--nodes=3", "--exclusive", "--wrap", "true")
    wait_until(lambda: not slurm.queue(), "an empty queue", 150)
    assert count(cluster, "saved.*") == 2 * nodes, job_output(cluster)
    assert "was preempted" in why(cluster)


@with_settings("MinJobAge=2")
@pytest.mark.parametrize(("event", "words"), [("scancel", "cancelled in the scheduler"), ("crash", "a host failed")])
def test_why_finds_the_cause_in_the_accounts(slurm, cluster, event, words):
    # Without an output file, Slurm's notice of the cause reaches nobody.
    submit(
        cluster, "--jobs", 1, "-o", "--output=/dev/null --no-requeue --nodelist=node1", script=UNTIL_ENDED
    ).succeeds()
    wait_until(lambda: count(cluster, "up.*") == 2, "the ranks")
    if event == "scancel":
        slurm.ask("scancel", "--name=rdv-g")
    else:
        slurm.hosts[0].crash()
        slurm.ask("scontrol", "update", "NodeName=node1", "State=DOWN", "Reason=test")
    wait_until(lambda: not known_jobs(slurm), "the controller to forget the job", 150)
    wait_until(lambda: cluster.group("g")["state"] == "failed", "the group's end", 120)
    assert words in why(cluster)


def test_the_ranks_of_a_node_share_out_its_gpus(slurm, cluster):
    report = 'echo "rank $(hostname) $RDV_DEVICE $CUDA_VISIBLE_DEVICES"'
    submit(cluster, "--jobs", 1, "--nodes-per-job", 2, "-o", "--gpus-per-task=1", "--wait", script=report).succeeds()
    slurm.wait_until_empty()
    gpus = {}
    for host, device, visible in re.findall(r"^rank (\w+) (\d+) (\S+)$", job_output(cluster), re.MULTILINE):
        gpus.setdefault(host, []).append(visible.split(",")[int(device)])
    assert [sorted(each) for each in gpus.values()] == [["0", "1"]] * 2, job_output(cluster)
