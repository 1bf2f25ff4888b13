"""Jobs of several nodes, and of different shapes, under a real Slurm."""

import re
import signal

import pytest
from harness import wait_until
from harness.schedulers import job_output

# Each start of each rank leaves a file with its launcher's job and its $0, and runs until the test ends it.
WAITS = 'echo "$SLURM_JOB_ID $0" >new.$RDV_RANK; mv new.$RDV_RANK up.$RDV_RESTART_COUNT.$RDV_RANK; '
WAITS += "until [ -e finish ]; do sleep .2 & wait; done"


def started(cluster, restarts, ranks):
    """Each rank's job and program, once all are up."""
    files = [cluster.folder / f"up.{restarts}.{rank}" for rank in range(ranks)]
    wait_until(lambda: all(path.exists() for path in files), f"start {restarts}", 90)
    return [path.read_text().split() for path in files]


@pytest.mark.ci
def test_two_jobs_of_two_nodes_form_one_world(scheduler, cluster, mpi):
    program = mpi.compile("run_world.c", rdv=False)
    submit = cluster.rdv("submit", "--jobs", 2, "--nodes-per-job", 2, "--wait", "--", program).succeeds()
    ranks = [
        re.findall(r"^(\d) of 4 on (\w+)", path.read_text(), re.M) for path in sorted(cluster.folder.glob("*.out"))
    ]
    assert [sorted(dict(job)) for job in ranks] == [["0", "1"], ["2", "3"]]
    assert [len(set(dict(job).values())) for job in ranks] == [2, 2]
    # Four members on three hosts.
    for output in (submit.stderr, job_output(cluster)):
        assert len(re.findall("2 jobs share host node", output)) == 1
    assert "starts ranks on only" not in job_output(cluster)


@pytest.mark.ci
def test_each_nodes_launcher_has_the_gpus_and_cpus_of_all_its_ranks(scheduler, cluster):
    report = 'echo "rank $(hostname) $RDV_DEVICE $CUDA_VISIBLE_DEVICES $SLURM_CPUS_ON_NODE ${OMP_NUM_THREADS:-none}"'

    def seen(*options):
        cluster.rdv(
            "submit", "--jobs", 1, "--nodes-per-job", 2, *options, "--wait", "--", "sh", "-c", report
        ).succeeds()
        lines = re.findall(r"^rank \w+ (.*)", job_output(cluster), re.M)
        next(cluster.folder.glob("*.out")).unlink()
        return sorted(lines)

    assert seen("-n", 2, "-o", "--gpus-per-task=1") == ["0 0,1 2 none"] * 2 + ["1 0,1 2 none"] * 2
    assert seen("--cpus-per-rank", 2) == ["  2 2"] * 2


@pytest.mark.ci
def test_srun_starts_a_launcher_on_each_node_of_an_array_and_unused_nodes_are_named(scheduler, cluster):
    cluster.head.run("rdv-server", "--report-uri", cluster.uri_file, "--daemonize").succeeds()
    line = "srun rdv run --group g --jobs 4 -- sh -c 'echo rank $RDV_RANK of $SLURM_ARRAY_TASK_ID.$SLURM_PROCID'"
    scheduler.ask("sbatch", "--array=1-2", "-N2", "--ntasks-per-node=1", "--output=array.%a.out", "--wrap", line)
    scheduler.wait_until_empty()
    assert sorted(re.findall("rank (.*)", job_output(cluster))) == ["0 of 1.0", "1 of 1.1", "2 of 2.0", "3 of 2.1"]
    submit = cluster.rdv("submit", "--jobs", 1, "-n", 2, "-o", "-N2", "--wait", "--", "true").succeeds()
    assert "use --nodes-per-job 2" in submit.stderr
    assert "this job has 2 nodes, but this command starts ranks on only 1" in job_output(cluster)


@pytest.mark.ci
def test_a_job_of_two_nodes_is_replaced_when_it_loses_one_and_when_it_is_cancelled(scheduler, cluster):
    scheduler.close_host("node3")
    options = ["--group", "g", "--jobs", 1, "--nodes-per-job", 2, "--max-restarts", 2, "--wait"]
    submit = cluster.head.start("rdv", "submit", *options, "--", "sh", "-c", WAITS)
    (first, _), _ = started(cluster, 0, 2)
    launchers = [entry for entry in scheduler.hosts[1].processes("rdv") if " run " in entry.command]
    assert len(launchers) == 1
    launchers[0].signal(signal.SIGTERM)
    (kept, _), (second, _) = started(cluster, 1, 2)
    assert kept == first != second
    scheduler.cancel(first)
    assert [job for job, _ in started(cluster, 2, 2)] == [second, second]
    (cluster.folder / "finish").touch()
    submit.succeeds()
    scheduler.wait_until_empty()


@pytest.mark.ci
def test_a_lost_master_is_replaced_by_a_master(scheduler, cluster):
    (cluster.folder / "script").write_text(WAITS)
    shapes = ["--shape", "--jobs 1 -o --comment=large -- sh -c '. ./script' master", "--shape", "--jobs 2 -n 2"]
    options = ["--group", "g", "--exclusive", "--max-restarts", 1, "--wait"]
    submit = cluster.head.start("rdv", "submit", *options, *shapes, "--", "sh", "-c", WAITS, "worker")
    before = started(cluster, 0, 5)
    assert [program for _, program in before] == ["master"] + ["worker"] * 4
    assert sorted(scheduler.ask("squeue", "-h", "-o", "%k %C").splitlines()) == ["(null) 2", "(null) 2", "large 2"]
    scheduler.cancel(before[0][0])
    after = started(cluster, 1, 5)
    assert after[0][1] == "master" and after[0] != before[0] and after[1:] == before[1:]
    (cluster.folder / "finish").touch()
    assert "share host" not in submit.succeeds().stderr
    scheduler.wait_until_empty()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--jobs", 2, "--shape", "--jobs 1"], "--jobs goes inside each --shape"),
        (["--shape", "--jobs 1 --label"], 'not "--label"'),
        (["--shape", "--jobs 1 -n 9999"], "-n takes a whole number from 1 to 2048"),
        (["--shape", "--jobs 1", "--hold"], "does not go with --hold"),
        (["--jobs", 60000, "--nodes-per-job", 4000], "with each node of a job counted"),
        (["--jobs", 2, "--nodes-per-job", 2, "--scheduler", "sge"], "cannot start a job on several nodes under sge"),
    ],
)
def test_what_cannot_be_submitted_is_refused(cluster, words, complaint):
    cluster.rdv("submit", *words, "--dry-run", "--", "true").fails(complaint, 2)


@pytest.mark.ci
def test_more_jobs_than_an_array_may_have_are_split_whatever_sbatchs_variables_say(scheduler, cluster):
    with (scheduler.state / "slurm.conf").open("a") as settings:
        settings.write("MaxArraySize=3\n")
    scheduler.ask("scontrol", "reconfigure")
    env = {"SBATCH_ARRAY_INX": "0-0", "SBATCH_WAIT": 1, "SBATCH_EXPORT": "PATH,SLURM_CONF"}
    submit = cluster.rdv("submit", "--jobs", 5, "--wait", "--", "sh", "-c", "echo rank $RDV_RANK", env=env).succeeds()
    assert "as slurm jobs 1 to" in submit.stderr
    assert "SBATCH_ARRAY_INX is not used" in submit.stderr and "do not get your environment" in submit.stderr
    assert re.findall(r"^rank (\d)", job_output(cluster), re.M) == list("01234")


def test_jobs_on_another_cluster_are_listed_and_cancelled_there(cluster):
    """Slurm's -M needs its accounting database, so these commands only answer as sbatch(1) and squeue(1) say."""
    commands = {
        "sbatch": "cat >/dev/null; echo '12;far'",
        "squeue": 'case "$SLURM_CLUSTERS $*" in " "*--clusters=far*) ;; *) exit 1;; esac; [ -e cancelled ] || '
        'printf "CLUSTER: far\\n12|12_1|PENDING|N/A|0|N/A|1|None\\n12|12_2|PENDING|N/A|0|N/A|1|None\\n"',
        "scancel": 'echo "$SLURM_CLUSTERS$*" >>cancelled',
    }
    for name, text in commands.items():
        (cluster.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (cluster.folder / name).chmod(0o755)
    cluster.env["PATH"] = f"{cluster.folder}:{cluster.env['PATH']}"
    cluster.server()
    cluster.rdv("submit", "--group", "g", "--jobs", 2, "-o", "-M far", "--", "true").succeeds()
    cluster.rdv("cancel", "g", env={"SLURM_CLUSTERS": "near"}).succeeds()
    assert (cluster.folder / "cancelled").read_text() == "--clusters=far 12_1 12_2\n"
