"""rdv status, ps, timing and events, on a real server with real jobs."""

import json
import re
import signal

import pytest
from harness import wait_until
from harness.launch import start_job

# Prints its process id, then waits for a file.
HELD = ["sh", "-c", "echo pid $$; until [ -e go ]; do sleep 0.02; done"]


def start_member(host, index, jobs, *command, ranks=1):
    command = command or ["true"]
    return start_job(host, *command, jobs=jobs, group="ocean", flags=["-n", ranks], env={"RDV_INDEX": index})


def json_lines(process):
    return [json.loads(line) for line in process.stdout.splitlines(keepends=True) if line.endswith("\n")]


def test_a_gathering_is_shown_with_its_absent_and_watched_to_its_end(cluster):
    cluster.server()
    watcher = cluster.head.start("rdv", "status", "--watch", "ocean")
    watcher.wait_for("no job has come yet")
    hosts = cluster.hosts(2)
    jobs = [start_member(hosts[0], 0, 5), start_member(hosts[1], 2, 5)]
    watcher.wait_for(r"\[#{8}\.{12}\] 2 of 5 jobs")

    text = cluster.rdv("status").succeeds().stdout
    assert "3 missing: index 1,3-4" in text
    assert re.search(rf"^  2 +{hosts[1].name} +1 +true +- +waiting +\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d$", text, re.M)
    group = cluster.group("ocean")
    assert (group["state"], group["missing_jobs"], group["missing"]) == ("gathering", 3, "1,3-4")

    jobs += [start_member(hosts[0], index, 5) for index in (1, 3, 4)]
    for job in jobs:
        job.succeeds()
    assert "with 5 jobs and 5 ranks" in watcher.succeeds().stdout
    assert "\x1b" not in watcher.stdout


def test_a_watch_repaints_a_terminal_and_fails_with_its_group(cluster):
    cluster.server()
    on_terminal = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
    watcher = cluster.head.start("/usr/bin/python3", "-c", on_terminal, "rdv", "status", "--watch", "ocean")
    watcher.wait_for("no job has come yet")
    assert start_member(cluster.head, 0, 1, "false").wait() == 1
    assert watcher.wait() == 1
    assert "Group ocean: failed" in watcher.stdout.split("\x1b[H")[-1]
    assert watcher.stdout.count("\x1b[H") >= 2


def test_ps_gives_the_process_id_of_every_rank(cluster):
    cluster.server()
    hosts = cluster.hosts(2)
    jobs = [start_member(host, index, 2, *HELD, ranks=2) for index, host in enumerate(hosts)]
    for job in jobs:
        job.wait_for(r"pid \d+\npid \d+\n")

    def reported():
        processes = json.loads(cluster.rdv("ps", "ocean", "--json").succeeds().stdout)["processes"]
        return all(process["client"] for process in processes) and processes

    processes = wait_until(reported, "the jobs to report their ranks")
    assert [process["rank"] for process in processes] == [0, 1, 2, 3]
    for host, job, own in zip(hosts, jobs, (processes[:2], processes[2:]), strict=True):
        expected = {(host.name, int(pid)) for pid in re.findall(r"pid (\d+)", job.stdout)}
        assert {(process["client"]["host"], process["client"]["pid"]) for process in own} == expected
    last = cluster.rdv("ps", "ocean").succeeds().stdout.splitlines()[-1].split()
    assert last[:3] == ["3", "1", hosts[1].name]
    # The shell is a wrapper whenever it has a child.
    assert str(processes[3]["client"]["pid"]) in (last[3], last[-1].strip("()"))
    (cluster.folder / "go").touch()
    for job in jobs:
        job.succeeds()


def test_timing_has_all_four_phases_of_an_mpi_run(cluster, mpi):
    program = mpi.compile("plain_world.c", rdv=False)
    cluster.env.update(mpi.env)
    cluster.server()
    early, late = cluster.hosts(2)
    first = start_member(early, 1, 2, program)
    cluster.wait_for_jobs("ocean", 1)
    start_member(late, 0, 2, program).succeeds()
    first.succeeds()

    phases = json.loads(cluster.rdv("timing", "ocean", "--json").succeeds().stdout)["phases"]
    assert [(phase["name"], phase["state"]) for phase in phases] == [
        (name, "done") for name in ("gathering", "wire-up", "running", "exit")
    ]
    group = cluster.group("ocean")
    assert sum(phase["duration_ms"] for phase in phases) == group["ended_ms"] - group["members"][1]["arrived_ms"]
    text = cluster.rdv("timing", "ocean").succeeds().stdout
    assert re.search(rf"^gathering +\S+ +done +{late.name} \(index 0\)$", text, re.M)


@pytest.mark.parametrize("command", ["status", "ps", "timing"])
def test_an_unknown_group_is_an_error(cluster, command):
    cluster.server()
    cluster.rdv(command, "oecan").fails('no group "oecan"', status=1)


@pytest.mark.short_lease
def test_events_misses_none_though_it_starts_late_and_stalls(cluster):
    cluster.server("--lease", 1)
    assert cluster.rdv("events", "--no-follow").succeeds().stdout == ""
    cluster.rdv("publish", "before", "x").succeeds()
    follower = cluster.head.start("rdv", "events", "--json")
    follower.wait_for("before")
    follower.signal(signal.SIGSTOP)
    cluster.wait_for_status(lambda status: status["leases"] == 1, "the follower's lease to end")
    for name in ("a", "b"):
        cluster.rdv("publish", name, "x").succeeds()
    follower.signal(signal.SIGCONT)
    cluster.rdv("unpublish", "a").succeeds()
    follower.wait_for("name_removed")

    assert [(event["revision"], event["kind"], event["subject"]) for event in json_lines(follower)] == [
        (1, "name_published", "before"),
        (2, "name_published", "a"),
        (3, "name_published", "b"),
        (4, "name_removed", "a"),
    ]
    [line] = cluster.rdv("events", "a", "--after", 2, "--no-follow").succeeds().stdout.splitlines()
    assert '"a"' in line and "was published" not in line
    cluster.rdv("stop").succeeds()
    assert "dropped" not in follower.succeeds().stderr


def test_events_notices_the_restart_of_a_server_that_counts_from_1_again(cluster):
    server = cluster.server("--state", "none")
    cluster.rdv("publish", "before", "x").succeeds()
    follower = cluster.head.start("rdv", "events", "--json")
    follower.wait_for("before")
    follower.signal(signal.SIGSTOP)
    server.kill()
    cluster.server("--state", "none")
    for name in ("first", "second"):
        cluster.rdv("publish", name, "x").succeeds()
    follower.signal(signal.SIGCONT)
    follower.wait_for('"subject":"second"')
    assert [event["subject"] or event["kind"] for event in json_lines(follower)] == [
        "before",
        "history_dropped",
        "first",
        "second",
    ]
    follower.stop()


def test_events_says_when_history_has_been_dropped_and_goes_on(cluster):
    server = cluster.server()
    cluster.rdv("publish", "before", "x").succeeds()
    follower = cluster.head.start("rdv", "events", "--json")
    follower.wait_for("before")
    follower.signal(signal.SIGSTOP)
    server.kill()
    cluster.server()
    assert "history has been dropped" in cluster.rdv("events", "--no-follow").succeeds().stderr
    cluster.rdv("publish", "after", "x").succeeds()
    follower.signal(signal.SIGCONT)
    follower.wait_for('"subject":"after"')
    assert [event["kind"] for event in json_lines(follower)] == ["name_published", "history_dropped", "name_published"]
    follower.stop()
