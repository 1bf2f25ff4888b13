"""--stall: what is ended, and what is left alone."""

import json
import signal
import subprocess
import time

import pytest
from harness import wait_until
from harness.launch import start_group, start_hold, start_job, start_step

LIMIT = 4
STALL = ["--stall", f"{LIMIT}s", "--grace", 1]
STALLED = f"it has stalled: no rank has printed.* for {LIMIT}"
UNTIL_TOLD = "echo up; until [ -e finish ]; do sleep .2; done"


@pytest.fixture(autouse=True)
def server(cluster):
    return cluster.server()


def exchanging(cluster, mpi, hosts, *arguments, flags=STALL):
    jobs = start_group(hosts, mpi.compile("exchange.c", "-g", "-O0", rdv=False), *arguments, flags=flags, env=mpi.env)
    jobs[0].wait_for("round 1")
    return jobs


def outlast_the_limit(cluster):
    """The watchdog is to do nothing, and only time can show that."""
    time.sleep(2 * LIMIT)
    assert cluster.group("g")["steps"][-1]["state"] == "running"


def finish(cluster, jobs):
    (cluster.folder / "finish").touch()
    for job in jobs:
        job.succeeds()


def test_a_deadlock_ends_the_run_and_why_names_the_rank_that_differed(cluster, mpi):
    for job in exchanging(cluster, mpi, cluster.hosts(3), "deadlock"):
        job.fails(STALLED, 124, timeout=90)
    why = cluster.rdv("why", "g").succeeds().stdout
    assert "Rank 2 on " in why and "differs from all others" in why and "wait_for_nobody" in why
    facts = json.loads(cluster.rdv("why", "g", "--json").succeeds().stdout)
    assert facts["kind"] == "stalled" and "MPI_Allreduce" in facts["stacks"]
    assert {member["state"] for member in cluster.group("g")["members"]} == {"running"}


def test_a_stopped_rank_is_a_stall_and_the_program_starts_again(cluster, mpi):
    hosts = cluster.hosts(3)
    jobs = exchanging(cluster, mpi, hosts, flags=[*STALL, "--max-restarts", 1, "--restart-on", "stall"])
    cluster.processes("exchange")[-1].signal(signal.SIGSTOP)
    jobs[0].wait_for("restart 1 of at most 1", 90)
    finish(cluster, jobs)
    assert ", stopped:" in cluster.rdv("why", "g", "--step", 1).succeeds().stdout


@pytest.mark.needs_hosts
def test_packets_that_are_dropped_between_two_ranks_are_a_stall(cluster, mpi):
    hosts = cluster.hosts(2)
    jobs = exchanging(cluster, mpi, hosts)
    rule = f"table inet t {{ chain in {{ type filter hook input priority 0; ip saddr {hosts[0].address} drop; }}; }}\n"
    hosts[1].run("nft", "-f", "-", stdin=rule).succeeds()
    for job in jobs:
        job.fails(STALLED, 124, timeout=90)
        assert "out of contact" not in job.stderr


def test_a_quiet_program_that_writes_a_file_on_one_host_is_left_alone(cluster):
    script = '[ "$RDV_RANK" = 1 ] || exec >/dev/null; until [ -e finish ]; do sleep .5; echo; done >>"log $RDV_RANK"'
    jobs = start_group(cluster.hosts(2), "sh", "-c", script, flags=[*STALL, "--progress", "log {1,9}*"])
    cluster.wait_for_jobs("g", 2)
    outlast_the_limit(cluster)
    finish(cluster, jobs)


def test_a_line_that_is_never_finished_or_shown_is_a_sign_of_life(cluster):
    script = 'until [ -e finish ]; do sleep .5; [ "$RDV_RANK" = 0 ] || printf .; done'
    jobs = start_group(cluster.hosts(2), "sh", "-c", script, flags=[*STALL, "--output-from", 0])
    cluster.wait_for_jobs("g", 2)
    outlast_the_limit(cluster)
    finish(cluster, jobs)


def test_a_host_whose_ranks_have_ended_does_not_hold_the_clock(cluster):
    flags = [*STALL, "--collect", "nothing"]
    for job in start_group(cluster.hosts(2), "sh", "-c", '[ "$RDV_RANK" = 0 ] || exec sleep 1000', flags=flags):
        job.fails(STALLED, 124)


@pytest.mark.ci
def test_without_the_flag_the_status_only_shows_the_silence(cluster):
    script = "until [ -e speak ]; do sleep .2; done; until [ -e finish ]; do echo; sleep .2; done"
    jobs = start_group(cluster.hosts(2), "sh", "-c", script)
    cluster.wait_for_jobs("g", 2)
    wait_until(lambda: any(step["silent_ms"] for step in cluster.group("g")["steps"]), "the silence to show")
    assert "the program has been silent for " in cluster.rdv("status").succeeds().stdout
    (cluster.folder / "speak").touch()
    wait_until(lambda: cluster.group("g")["steps"][0]["silent_ms"] is None, "the silence to end")
    finish(cluster, jobs)


@pytest.mark.ci
@pytest.mark.parametrize("reason", ["rdv signal", "scheduler", "debugger", "server"])
def test_the_clock_stands_still_for(cluster, server, reason):
    hosts = cluster.hosts(2)
    script = 'echo up; [ "$RDV_RANK" = 1 ] || until [ -e quiet ]; do sleep .2; echo; done; exec sleep 1000'
    jobs = start_group(hosts, "sh", "-c", script, flags=STALL)
    for job in jobs:
        job.wait_for("up")
    stopped = {"scheduler": [jobs[1]], "server": [server]}.get(reason, [])
    for process in stopped:
        process.signal(signal.SIGSTOP)
    if reason == "rdv signal":
        cluster.rdv("signal", "g", "STOP").succeeds()
    elif reason == "debugger":
        debugger = cluster.head.start("rdv", "attach", "g", 1, stdin=subprocess.PIPE)
        debugger.wait_for(r"\(gdb\)", 90)
    (cluster.folder / "quiet").touch()
    time.sleep(2 * LIMIT)
    for process in stopped:
        process.signal(signal.SIGCONT)
    assert cluster.group("g")["steps"][0]["state"] == "running"
    if reason == "rdv signal":
        cluster.rdv("signal", "g", "CONT").succeeds()
    elif reason == "debugger":
        debugger.close_stdin()
        debugger.wait()
    for job in jobs:
        job.fails(STALLED, 124, timeout=90)


def test_the_clock_stands_still_for_a_slow_reader(cluster):
    reader = "until [ -e finish ]; do sleep .2; done; wc -c"
    command = f"rdv run --group g --jobs 1 --stall {LIMIT}s -- head -c 5000000 /dev/zero | ({reader})"
    job = cluster.host().start("bash", "-o", "pipefail", "-c", command)
    cluster.wait_for_jobs("g", 1)
    outlast_the_limit(cluster)
    finish(cluster, [job])
    assert job.stdout == "5000000\n"


def test_one_step_of_a_held_group_stalls_and_why_tells_it_from_the_next(cluster):
    job = start_hold(cluster.host(), slots=2, flags=STALL)
    other = start_step(cluster.head, "-n", 1, "--stall", 0, "sh", "-c", UNTIL_TOLD)
    other.wait_for("up")
    start_step(cluster.head, "-n", 1, "sleep", 1000).fails(STALLED + ".*`rdv why g --step 2`", 124)
    finish(cluster, [other])
    start_step(cluster.head, "-n", 1, "false").fails("rdv why g --step 3", 1)
    assert "Where the ranks were" in cluster.rdv("why", "g", "--step", 2).succeeds().stdout
    assert "step 1 finished" in cluster.rdv("why", "g", "--step", 1).succeeds().stdout
    cluster.rdv("why", "g", "--step", 9).fails("knows no step 9 .* 1-3", 1)
    cluster.rdv("release", "g").succeeds()
    job.succeeds()


@pytest.mark.needs_hosts
@pytest.mark.parametrize("flags", [[], ["--keep-mpirun"]], ids=["rdv's mpirun", "the MPI's own"])
def test_a_scripts_mpirun_is_watched_and_its_quiet_rest_is_not(cluster, mpi, flags):
    program = mpi.compile("exchange.c", "-g", "-O0", rdv=False)
    script = f"""if [ $RDV_RESTART_COUNT = 0 ]; then mpirun -n 3 {program} deadlock | cat; else sleep {LIMIT + 2}; fi"""
    flags = [*STALL, *flags, "--max-restarts", 1, "--restart-on", "stall"]
    env = {**mpi.env, "OMPI_MCA_plm_rsh_agent": None}
    jobs = [start_hold(host, "sh", "-c", script, jobs=3, flags=flags, env=env) for host in cluster.hosts(3)]
    for job in jobs:
        job.succeeds(120)
    assert cluster.group("g")["restarts"] == 1
    assert "wait_for_nobody" in cluster.rdv("why", "g").succeeds().stdout


@pytest.mark.parametrize(("of_group", "of_step", "status"), [(STALL, "", 124), ([], f"--stall {LIMIT}s", 0)])
def test_a_script_can_pass_over_a_stall_only_if_it_has_asked_for_the_watch(cluster, of_group, of_step, status):
    job = start_hold(cluster.host(), "sh", "-c", f"rdv mpiexec {of_step} sleep 1000; true", flags=of_group)
    assert job.wait() == status


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--stall", 30], "a time with its unit, such as 30m or 30s"),
        (["--max-restarts", 1, "--restart-on", "stall"], "--restart-on stall needs --stall"),
    ],
)
def test_bad_options_are_refused_before_the_wait(cluster, flags, complaint):
    start_job(cluster.head, "true", jobs=2, flags=flags).fails(complaint, 2)
