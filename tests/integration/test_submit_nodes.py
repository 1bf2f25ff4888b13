"""rdv submit --nodes chooses its jobs, under a real Slurm, a real Grid Engine, and stand-ins for the others."""

import re
import time

import pytest
from harness import wait_until
from harness.schedulers import GridEngine, Slurm, finish, job_output, on
from harness.stand_ins import Flux, Lsf, Pbs, StandIn

pytestmark = [pytest.mark.ci, pytest.mark.needs_hosts]

# Each start of each rank leaves a file with its host. It saves on the warning, and runs until the test ends it.
PROGRAM = [
    "sh",
    "-c",
    "trap 'touch saved.$RDV_RESTART_COUNT; exit 0' USR1; hostname >new.$RDV_RANK; "
    "mv new.$RDV_RANK up.$RDV_RESTART_COUNT.$RDV_RANK; until [ -e finish ]; do sleep .2 & wait || true; done",
]


@pytest.fixture
def scheduler(request, cluster):
    """It has four hosts."""
    kind = getattr(request, "param", Slurm)
    if not issubclass(kind, StandIn):
        request.getfixturevalue("scheduler_programs")
    made = kind(cluster, cluster.hosts(4))
    cluster.server()
    yield made
    # pytest shows this if the test has failed.
    print(cluster.rdv("why", "g").output, job_output(cluster), sep="\n")
    cluster.rdv("stop", "--force", "--timeout", 1)
    made.shut_down()


def submit(scheduler, *options, command=PROGRAM):
    whole_hosts = ["--exclusive"] if scheduler.name == "slurm" else []
    words = ["--scheduler", scheduler.name, "--group", "g", *whole_hosts, *options]
    return scheduler.cluster.head.start("rdv", "submit", *words, *(["--", *command] if command else []))


def hosts_at_start(cluster, restarts, ranks):
    files = [cluster.folder / f"up.{restarts}.{rank}" for rank in range(ranks)]
    wait_until(lambda: all(path.exists() for path in files), f"start {restarts} with {ranks} ranks", 90)
    assert cluster.group("g")["steps"][-1]["ranks"] == ranks
    return [path.read_text().strip() for path in files]


def jobs_of(cluster):
    """The scheduler's job for each host that has a place."""
    members = cluster.group("g")["members"]
    return {each["client"]["host"]: each["job"]["scheduler_job"] for each in members if each["state"] == "running"}


def set_partition(scheduler, setting):
    scheduler.ask("scontrol", "update", "PartitionName=all", setting)


def test_slurm_gets_one_job_or_the_fewest_that_fit_and_what_cannot_run_is_refused(scheduler, cluster):
    def dry_run(*options):
        return submit(scheduler, "--dry-run", *options)

    whole = dry_run("--nodes", 3, "--time", "4h").succeeds()
    assert "plan: 1 job of 3 hosts for 4h00m, because slurm reserves hosts" in whole.stderr
    assert "--nodes=3" in whole.stdout and "--time=240\n" in whole.stdout
    assert "--array=1-3" in dry_run("--nodes", 3, "--split", "always").succeeds().stdout
    assert "--nodes 3 would likely finish sooner" in dry_run("--jobs", 3).succeeds().stderr
    dry_run("--nodes", 5).fails("needs 5 nodes at once, but the size of the partition all")
    dry_run("--nodes", 4, "--spares", 1, "--max-restarts", 1).fails("needs 5 nodes at once")
    narrowed = dry_run("--nodes", "2:9").succeeds()
    assert "4 hosts at most, because of the size" in narrowed.stderr and "--jobs 2:4 " in narrowed.stdout
    words = ["submit", "--dry-run", "--scheduler=slurm", "--nodes", 2]
    cluster.rdv(*words, "-n", 3, "--", "true").fails("each host needs 3 CPUs, but the largest of this queue has 2")
    cluster.rdv(*words, "--", "mpirun", "-n", 2, "true").fails('rdv takes the place of "mpirun"', 2)
    dry_run("--nodes", 2, "--spares", 1).fails("add --max-restarts")
    dry_run("--nodes", 2, "--time", 90).fails("such as 90m or 90s")
    dry_run("--nodes", 2, "--time", "1h", "-o", "-t 5").fails("leave out one of them")
    dry_run("--nodes", 2, "-o", "-N 2").fails("use --jobs instead")

    set_partition(scheduler, "MaxNodes=2")
    set_partition(scheduler, "MaxTime=360")
    cut = dry_run("--nodes", 3, "--time", "4h").succeeds()
    assert "2 jobs of up to 2 hosts for 6h00m (2h00m of it to wait for the others), because MaxNodes" in cut.stderr
    assert re.findall(r"#SBATCH .*--nodes=(\d)", cut.stdout) == ["2", "1"]
    dry_run("--nodes", 3, "--split", "never").fails("MaxNodes of the partition all allows a job only 2 hosts")
    dry_run("--nodes", 2, "--time", "7h").fails("MaxTime of the partition all allows only 6h00m")
    assert not scheduler.queue()


@on(Lsf, Pbs, Flux, GridEngine)
def test_each_scheduler_gets_the_jobs_that_suit_it_with_their_limit(scheduler, cluster):
    if scheduler.name == "lsf":
        scheduler.install_blaunch()
    if scheduler.name == "sge":
        scheduler.limit_time(3 * 3600)
    jobs, hours = {"lsf": (3, 73), "pbs": (1, 1), "flux": (1, 1), "sge": (3, 3)}[scheduler.name]
    assert f"plan: {jobs} job" in submit(scheduler, "--nodes", 3, "--time", "1h").succeeds().stderr
    assert len(set(hosts_at_start(cluster, 0, 3))) == 3
    assert len(set(jobs_of(cluster).values())) == jobs
    for member in cluster.group("g")["members"]:
        assert (member["deadline_ms"] - member["arrived_ms"]) / 3_600_000 == pytest.approx(hours, abs=0.05)
    finish(scheduler)


@pytest.mark.long
def test_the_plan_and_the_expected_start_show_and_a_cap_that_comes_later_changes_the_plan(scheduler, cluster):
    scheduler.ask("sbatch", "--nodes=2", "--exclusive", "--time=30", "--job-name=other", "--wrap=sleep 200")
    submit(scheduler, "--nodes", 3, "--time", "10m").succeeds()
    wait_until(lambda: "expected to start in" in cluster.rdv("status").take_stdout(), "an estimate", 100)
    for command in (["status"], ["why", "g"]):
        shown = cluster.rdv(*command).succeeds().take_stdout()
        assert "plan: 1 job of 3 hosts" in shown and re.search(r"expected to start in 2\dm", shown), shown

    set_partition(scheduler, "MaxNodes=2")
    scheduler.ask("scancel", "--name=other")
    assert len(set(hosts_at_start(cluster, 0, 3))) == 3
    assert "because the scheduler takes no job of 3 hosts" in cluster.status()["submissions"][0]["plan"]
    assert len(scheduler.queue()) == 2
    finish(scheduler)
    assert re.search(r"\d+% idle", cluster.rdv("why", "g").take_stdout())


def test_jobs_that_are_refused_for_their_size_or_their_limit_are_cut_at_once(scheduler, cluster):
    (cluster.folder / "bin").mkdir()
    (cluster.folder / "bin/sbatch").write_text(
        """#!/bin/sh
for script; do :; done
grep -q '^#SBATCH.* --nodes=[34]' "$script" && echo 'sbatch: error: Node count specification invalid' >&2 && exit 1
grep -q '^#SBATCH --time=....' "$script" && echo 'sbatch: error: Requested time limit is invalid' >&2 && exit 1
exec /usr/bin/sbatch "$@"
"""
    )
    (cluster.folder / "bin/sbatch").chmod(0o755)
    cluster.env["PATH"] = f"{cluster.folder}/bin:{cluster.env['PATH']}"
    said = submit(scheduler, "--nodes", 4, "--time", "1h").succeeds().stderr
    assert "new plan: 2 jobs of 2 hosts for 13h00m" in said and "submitted 2 jobs" in said
    assert len(set(hosts_at_start(cluster, 0, 4))) == 4
    finish(scheduler)


def test_a_large_job_keeps_its_other_hosts_when_one_fails(scheduler, cluster):
    submit(scheduler, "--nodes", 3, "--time", "1h", "--max-restarts", 1, "--death-after", 3).succeeds()
    first = hosts_at_start(cluster, 0, 3)
    (job,) = set(jobs_of(cluster).values())
    next(host for host in scheduler.hosts if host.name == first[2]).crash()
    scheduler.ask("scontrol", "update", f"NodeName={first[2]}", "State=DOWN", "Reason=test")
    second = hosts_at_start(cluster, 1, 3)
    assert second[:2] == first[:2] and second[2] not in first
    assert [jobs_of(cluster)[host] == job for host in second] == [True, True, False]
    assert [batch["nodes"] for batch in cluster.status()["submissions"][0]["batches"]] == [3, 1]
    finish(scheduler)


def test_a_large_job_that_loses_its_first_host_is_replaced_whole(scheduler, cluster):
    submit(scheduler, "--nodes", 3, "--time", "1h", "--max-restarts", 2).succeeds()
    first = hosts_at_start(cluster, 0, 3)
    scheduler.ask("scontrol", "update", f"NodeName={first[0]}", "State=DOWN", "Reason=test")
    assert first[0] not in hosts_at_start(cluster, 1, 3)
    wait_until(lambda: len(scheduler.queue()) == 1, "one job to be left")
    finish(scheduler)


@on(Flux, long=[Slurm])
def test_a_successor_takes_over_as_soon_as_it_starts(scheduler, cluster):
    seconds = 60 if scheduler.name == "slurm" else 30
    submit(scheduler, "--nodes", 2, "--time", f"{seconds}s", "--warn", "USR1@2", "--max-restarts", 3).succeeds()
    first = hosts_at_start(cluster, 0, 2)
    assert not set(first) & set(hosts_at_start(cluster, 1, 2))
    wait_until(lambda: len(scheduler.queue()) == 1, "the first job to end")
    group = cluster.group("g")
    assert (cluster.folder / "saved.0").exists() and group["steps"][0]["activity"] == "handed over"
    assert "made way for the hosts that stood by" in group["steps"][0]["cause"]["text"]
    finish(scheduler)


@on(Flux, long=[Slurm, GridEngine])
@pytest.mark.parametrize("size", ["--nodes", "--jobs"])
def test_a_range_starts_on_what_has_come_and_grows_without_using_a_restart(scheduler, cluster, size):
    for host in scheduler.hosts[1:]:
        scheduler.close_host(host.name)
    growing = ["--max-restarts", 1, "--warn", "USR1@20", "--grow-every", 1, "--last-call", 0]
    submit(scheduler, size, "1:3", "--time", "1h", *growing).succeeds()
    for restarts in (0, 1, 2):
        hosts_at_start(cluster, restarts, restarts + 1)
        scheduler.open_host(f"node{restarts + 2}")
    assert cluster.group("g")["free_restarts"] == 2 and (cluster.folder / "saved.1").exists()
    finish(scheduler)


@on(Flux)
def test_a_range_shrinks_at_a_limit_instead_of_waiting(scheduler, cluster):
    scheduler.shorten_next_jobs(1, 12)
    submit(
        scheduler, "--nodes", "1:2", "--time", "1h", "--warn", "USR1@4", "--max-restarts", 1, "--last-call", 3
    ).succeeds()
    for host in scheduler.hosts:
        wait_until(lambda: (cluster.folder / "up.0.1").exists(), "the first start")
        scheduler.close_host(host.name)
    hosts_at_start(cluster, 1, 1)
    finish(scheduler)


@on(Lsf)
@pytest.mark.parametrize("kind", [[], ["--hold"]], ids=["program", "script"])
def test_time_ends_the_work_although_its_jobs_have_longer_and_that_is_no_success(scheduler, cluster, kind):
    began = time.time()
    command = ["sh", "-c", "trap 'exit 0' TERM; sleep 100 & wait"]
    submit(scheduler, "--nodes", 2, "--time", "3s", "--wait", *kind, command=command).fails(
        "the 3s that --time allows", 1
    )
    assert time.time() - began >= 3
    scheduler.wait_until_empty()


@on(Slurm, long=[GridEngine])
def test_a_script_spans_its_hosts(scheduler, cluster):
    script = ["sh", "-c", "mpirun hostname >hosts"]
    submit(scheduler, "--nodes", 3, "--time", "5m", "--hold", "--wait", command=script).succeeds(timeout=90)
    assert len(set((cluster.folder / "hosts").read_text().split())) == 3


@on(long=[Flux])
def test_a_held_range_runs_steps_on_what_has_come_and_a_held_job_hands_over(scheduler, cluster):
    def hosts_of_a_step():
        return set(cluster.rdv("mpiexec", "--group", "g", "hostname").succeeds().take_stdout().split())

    for host in scheduler.hosts[1:]:
        scheduler.close_host(host.name)
    scheduler.shorten_next_jobs(1, 48)
    submit(scheduler, "--nodes", "1:2", "--time", "1h", "--hold", "--last-call", 0, command=None).succeeds()
    assert hosts_of_a_step() == {"node1"}
    scheduler.open_host("node2")
    cluster.wait_for_jobs("g", 2)
    assert hosts_of_a_step() == {"node1", "node2"}
    scheduler.open_host("node3")
    wait_until(lambda: "node3" in jobs_of(cluster), "the successor", 60)
    assert hosts_of_a_step() == {"node2", "node3"}
    wait_until(lambda: "over to a successor" in job_output(cluster), "the first job to leave")
    cluster.rdv("release", "g").succeeds()
    scheduler.wait_until_empty()
