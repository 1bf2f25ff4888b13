"""rdv why names the true cause in its first lines, under a real Slurm."""

import json
import re
import shutil

import pytest
from harness import wait_until

pytestmark = pytest.mark.ci

UNTIL_ENDED = ["sh", "-c", "echo step 1000; touch up.$RDV_RANK; exec sleep 1000"]


def submit(cluster, *options, command=UNTIL_ENDED, jobs=2):
    """Each job takes a whole host."""
    cluster.rdv("submit", "--group", "g", "--jobs", jobs, "-n", 2, *options, "--", *command).succeeds()


def wait_for_ranks(cluster, ranks=4):
    """Returns the last job."""
    wait_until(lambda: len(list(cluster.folder.glob("up.*"))) == ranks, "the ranks", 60)
    return cluster.group("g")["members"][-1]


def why(cluster):
    text = cluster.rdv("why", "g").succeeds().take_stdout()
    print(text)
    return text


def why_json(cluster):
    return json.loads(cluster.rdv("why", "g", "--json").succeeds().take_stdout())


def why_next_morning(scheduler):
    """The server has exited, the output files are gone, and Slurm has nothing to say."""
    cluster = scheduler.cluster
    wait_until(lambda: not scheduler.queue(), "an empty queue", 150)
    (server,) = cluster.processes("rdv-server")
    server.signal(15)
    wait_until(lambda: not server.running, "the server to exit")
    for path in cluster.folder.glob("rdv-g.*.out"):
        path.unlink()
    scheduler.ask("scontrol", "shutdown", "slurmctld")
    return why(cluster)


def test_a_segfault(scheduler, cluster, mpi):
    submit(cluster, command=[mpi.compile("run_bad_end.c", rdv=False), "segfault"])
    text = why_next_morning(scheduler)
    assert re.search(r"ago: rank 3 on node\d was killed by SIGSEGV", text.splitlines()[0])
    assert "| rank 3 reads its input\n" in text and "Segmentation fault" in text
    assert f"Files to read:\n  {cluster.folder}/rdv-g.1.2.out " in text


def test_an_input_error_that_another_rank_prints(scheduler, cluster, mpi):
    submit(cluster, command=[mpi.compile("run_bad_end.c", rdv=False), "input"])
    text = why_next_morning(scheduler)
    assert re.search(r"ago: rank 0 on node\d printed: ERROR: Unknown command: pair_stlye", text.splitlines()[0])
    assert re.match(r"  then rank 3 on node\d aborted", text.splitlines()[1])
    assert f"Files to read:\n  {cluster.folder}/rdv-g.1.1.out " in text


@pytest.mark.long
def test_an_input_error_of_lammps(scheduler, cluster):
    if not shutil.which("lmp"):
        pytest.skip("LAMMPS is not installed")
    (cluster.folder / "in.typo").write_text("units lj\npair_stlye lj/cut 2.5\n")
    submit(cluster, command=["lmp", "-in", "in.typo"])
    assert "printed: ERROR: Unknown command: pair_stlye" in why_next_morning(scheduler).splitlines()[0]


@pytest.mark.long
def test_a_time_limit(scheduler, cluster):
    submit(cluster, "-o", "--time=1")
    lines = why_next_morning(scheduler).splitlines()
    assert lines[0].endswith("reached its time limit") and lines[1].endswith("DUE TO TIME LIMIT")


def test_a_cancelled_job(scheduler, cluster):
    submit(cluster)
    job = wait_for_ranks(cluster)
    scheduler.cancel(job["job"]["scheduler_job"])
    text = why_next_morning(scheduler)
    lines = text.splitlines()
    assert f"the job on {job['client']['host']} (index 2, slurm job " in lines[0]
    assert lines[0].endswith("was cancelled in the scheduler") and "CANCELLED AT" in lines[1]
    assert "| step 1000\n" in text


@pytest.mark.long
def test_jobs_of_several_nodes(scheduler, cluster):
    submit(cluster, "--nodes-per-job", 2, "--max-replacements", 0)
    cluster.wait_for_jobs("g", 2)
    text = why(cluster)
    assert "(1_2) is queued" in text and "the group needs" not in text
    cluster.rdv("cancel", "g").succeeds()
    submit(cluster, "--nodes-per-job", 2, jobs=1)
    wait_for_ranks(cluster)
    scheduler.ask("scancel", "--name=rdv-g")
    scheduler.wait_until_empty()
    text = why(cluster)
    assert text.splitlines()[0].endswith("was cancelled in the scheduler") and f"{cluster.folder}/rdv-g." in text


@pytest.mark.parametrize("restarts", [0, pytest.param(1, marks=pytest.mark.long)])
def test_a_requeue(scheduler, cluster, restarts):
    scheduler.close_host("node3")
    submit(cluster, "--max-restarts", restarts, "--max-replacements", 0)
    job = wait_for_ranks(cluster)
    scheduler.requeue(job["job"]["scheduler_job"])
    wait_until(lambda: why_json(cluster)["kind"] == "requeued", "the requeue")
    assert re.search(rf"the job on {job['client']['host']} .* was requeued\n.*DUE TO JOB REQUEUE", why(cluster))
    cluster.rdv("cancel", "g").succeeds()
    scheduler.wait_until_empty()


@pytest.mark.long
def test_a_requeue_is_still_told_when_the_jobs_have_formed_their_group_again(scheduler, cluster):
    submit(cluster)
    wait_for_ranks(cluster)
    for path in cluster.folder.glob("up.*"):
        path.unlink()
    scheduler.ask("scontrol", "requeue", "1")
    wait_for_ranks(cluster)
    assert re.search(r"^Group g: running .*\n.*earlier run failed .* was requeued\n", why(cluster), re.DOTALL)
    cluster.rdv("cancel", "g").succeeds()


@pytest.mark.long
def test_a_host_cut_off(scheduler, cluster):
    submit(cluster, "--death-after", 15, jobs=3)
    name = wait_for_ranks(cluster, 6)["client"]["host"]
    host = next(host for host in scheduler.hosts if host.name == name)
    host.cut_off()
    wait_until(lambda: why_json(cluster)["kind"] == "out_of_contact", "the silence", 90)
    assert why(cluster).splitlines()[1] == f"  1 job is out of contact: {name}"
    # The host still sees the files. Once the group has failed it takes the server over, hears of that, and ends.
    wait_until(lambda: not host.processes("rdv"), "the failure", 90)
    lines = why(cluster).splitlines()
    assert name in lines[0] and "was silent" in lines[0] and "cut off" in lines[0]
    assert lines[1] == "  the scheduler says: RUNNING"
    host.reconnect()
    wait_until(lambda: not scheduler.queue(), "an empty queue", 120)


def test_jobs_that_cannot_be_scheduled_or_come_too_late(scheduler, cluster):
    for host in ("node1", "node2", "node3"):
        scheduler.close_host(host)
    submit(cluster, "-o", "--time=30")
    scheduler.ask("scontrol", "update", "PartitionName=all", "MaxTime=10")
    wait_until(lambda: why_json(cluster)["kind"] == "cannot_be_scheduled", "Slurm's reason")
    lines = why(cluster).splitlines()
    assert "submitted" in lines[0]
    assert "2 jobs (1_1, 1_2) cannot be scheduled; the scheduler says: PartitionTimeLimit" in lines[1]

    scheduler.ask("scontrol", "update", "JobId=1_1", "TimeLimit=10")
    scheduler.open_host("node1")
    cluster.wait_for_jobs("g", 1)
    lines = why(cluster).splitlines()
    assert lines[0].endswith("1 of 2 jobs; 1 missing: index 2") and "(1_2) cannot be scheduled" in lines[1]
    assert "time will not last" in lines[2]

    for begin, lasts in (("now+1hour", False), ("now+5minutes", True)):
        scheduler.ask("scontrol", "update", "JobId=1_2", "TimeLimit=10", f"StartTime={begin}")
        wait_until(lambda: why_json(cluster)["scheduler_says"] is None, "another reason")
        assert why_json(cluster)["time_will_last"] is lasts and "expected to start in" in why(cluster)
    cluster.rdv("cancel", "g").succeeds()
    assert "it was cancelled by rdv on head" in why(cluster).splitlines()[0]
