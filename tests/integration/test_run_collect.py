"""`--collect`, of `rdv run` and of `rdv mpiexec`. Each test host has a /tmp of its own."""

import signal
from pathlib import Path

import pytest
from harness import wait_until
from harness.launch import start_group, start_hold, start_job, start_step

pytestmark = pytest.mark.needs_hosts


def files_on(host):
    folder = Path(f"/proc/{host.init_pid}/root/tmp/out")
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()}


def run_in_out(hosts, script, pattern):
    return start_group(hosts, "sh", "-ec", f"mkdir -p /tmp/out; cd /tmp/out; {script}", flags=["--collect", pattern])


def test_results_come_to_the_first_job_also_across_a_restart_of_the_server(cluster):
    server = cluster.server()
    hosts = cluster.hosts(3)
    script = "mkdir part$RDV_RANK; seq $((RDV_RANK * 3000000)) >part$RDV_RANK/U; echo same >part.txt; hostname >log"
    jobs = run_in_out(hosts, script, "/tmp/out/part*")
    wait_until(Path(f"/proc/{hosts[0].init_pid}/root/tmp/out/part2").exists, "the first chunk")
    server.kill()
    cluster.server()
    for job in jobs:
        job.succeeds()
    assert "collected 4 files" in jobs[0].stderr
    assert files_on(hosts[0]) == {**files_on(hosts[1]), **files_on(hosts[2]), "part0/U": b"", "log": b"node1\n"}


def test_different_files_of_one_name_fail_every_job_and_are_all_kept(cluster):
    cluster.server()
    hosts = cluster.hosts(3)
    for job in run_in_out(hosts, "hostname >log", "/tmp/out"):
        job.fails('node1 and node. have different files named "/tmp/out/log"', 1)
    assert files_on(hosts[0]) == {"log": b"node1\n", "log.from-node2": b"node2\n", "log.from-node3": b"node3\n"}


def test_a_shared_file_system_is_left_alone(cluster):
    cluster.server()
    script = "mkdir -p out; hostname >>out/log; hostname >out/$RDV_RANK"
    jobs = start_group(cluster.hosts(3), "sh", "-ec", script, flags=["--collect", "out"])
    assert not any("collect" in job.succeeds().stderr for job in jobs)
    assert sorted(path.name for path in (cluster.folder / "out").iterdir()) == ["0", "1", "2", "log"]
    assert sorted((cluster.folder / "out/log").read_text().split()) == ["node1", "node2", "node3"]


def test_a_pattern_without_matches_is_pointed_out(cluster):
    cluster.server()
    jobs = [job.succeeds() for job in start_group(cluster.hosts(2), "true", flags=["--collect", "typo*"])]
    assert "no file on any host matches" in jobs[0].stderr


def test_a_late_failure_ends_the_jobs_that_wait_to_collect(cluster):
    cluster.server()
    script = "if [ $RDV_RANK = 2 ]; then rdv lookup --wait go >/dev/null; exit 7; fi; echo done"
    jobs = start_group(cluster.hosts(3), "sh", "-c", script, flags=["--collect", "out"])
    for job in jobs[:2]:
        job.wait_for("done")
    cluster.rdv("publish", "go", "yes").succeeds()
    for job in jobs:
        job.fails("exited with status 7", 7)


def test_only_the_first_job_needs_the_option(cluster):
    cluster.server()
    hosts = cluster.hosts(2)
    command = ["sh", "-c", "mkdir -p /tmp/out; : >/tmp/out/$RDV_RANK"]
    flags = ["--collect", "/tmp/out"]
    for job in [start_job(hosts[0], *command, jobs=2, flags=flags), start_job(hosts[1], *command, jobs=2)]:
        job.succeeds()
    assert sorted(files_on(hosts[0])) == ["0", "1"]
    options = {"jobs": 2, "group": "h"}
    for job in [start_job(hosts[0], *command, **options), start_job(hosts[1], *command, flags=flags, **options)]:
        job.fails("has --collect and the first job", 1)


def test_a_caller_stages_a_case_and_gets_back_what_the_ranks_have_made_of_it(cluster):
    cluster.server()
    caller, *hosts = cluster.hosts(3)
    holders = [host.start("rdv", "hold", "--group", "g", "--jobs", 2) for host in hosts]

    def mpiexec(script):
        line = 'cd /tmp/out && exec rdv mpiexec --group g --stage . --collect "part*" sh -ec "$0"'
        return caller.run("sh", "-c", line, script)

    caller.run("sh", "-ec", "mkdir /tmp/out; cd /tmp/out; mkdir part0 part1; echo 0 | tee part0/U >part1/U").succeeds()
    assert "has replaced an older file" in mpiexec("cd part$RDV_RANK; echo 1 >U; echo $RDV_RANK >p").succeeds().stderr
    expected = {f"part{n}/{name}": text for n in (0, 1) for name, text in [("U", b"1\n"), ("U.~1~", b"0\n")]}
    assert files_on(caller) == {**expected, "part0/p": b"0\n", "part1/p": b"1\n"}
    mpiexec("hostname >part0/log").fails("different files named.*part0/log", 1)
    mpiexec("exit $((RDV_RANK * 7))").fails("exited with status 7", 7)
    cluster.rdv("release", "g").succeeds()
    for holder in holders:
        holder.succeeds()


@pytest.mark.parametrize("end", ["failure", "cancellation", "time limit"])
def test_what_ranks_save_at_a_bad_end_comes_home(cluster, end):
    cluster.server()
    hosts = cluster.hosts(3)
    save = "trap 'echo saved >state$RDV_RANK; exit 0' TERM; echo ready; while :; do sleep 1 & wait; done"
    fail = '[ $RDV_RANK != 2 ] || { trap "echo saved >state2; exit 7" USR1; }; '
    jobs = run_in_out(hosts, fail + save, "/tmp/out/state*")
    for job in jobs:
        job.wait_for("ready")
    if end == "cancellation":
        cluster.rdv("cancel", "g").succeeds()
    for job in {"failure": jobs[2:], "time limit": jobs}.get(end, []):
        job.signal(signal.SIGUSR1 if end == "failure" else signal.SIGTERM)
    assert [job.wait() for job in jobs] == [{"failure": 7, "cancellation": 1, "time limit": 143}[end]] * 3
    assert files_on(hosts[0]) == {f"state{rank}": b"saved\n" for rank in range(3)}


def test_half_a_file_from_a_crash_replaces_nothing_and_the_next_attempts_file_does(cluster):
    cluster.server()
    hosts = cluster.hosts(2)
    hosts[0].run("sh", "-ec", "mkdir /tmp/out; echo good >/tmp/out/state").succeeds()
    # A first job whose ranks have not started when the attempt fails receives nothing.
    script = """up=$PWD/up; mkdir -p /tmp/out; cd /tmp/out
        case $RDV_RANK.$RDV_RESTART_COUNT in
        0.0) touch "$up";;
        1.0) until [ -e "$up" ]; do sleep .05; done; echo half >state; kill -KILL $$;;
        0.1) cat state state.partial-*;;
        1.1) echo better >state;;
        esac"""
    jobs = start_group(hosts, "sh", "-ec", script, flags=["--collect", "/tmp/out", "--max-restarts", 1])
    assert [job.succeeds().stdout for job in jobs] == ["good\nhalf\n", ""]
    assert files_on(hosts[0]) == {"state": b"better\n", "state.~1~": b"good\n", "state.partial-node2": b"half\n"}


def test_a_file_that_cannot_be_read_fails_the_run_but_stops_no_other(cluster):
    cluster.server()
    hosts = cluster.hosts(2)
    for job in run_in_out(hosts, "[ $RDV_RANK = 0 ] || { mkfifo a; echo kept >b; }", "/tmp/out"):
        job.fails('"/tmp/out/a" is not a file', 1)
    assert files_on(hosts[0]) == {"b": b"kept\n"}


def test_steps_collect_one_after_the_other_and_side_by_side(cluster):
    cluster.server()
    caller, host = cluster.hosts(2)
    holder = start_hold(host, slots=2)

    def start(script):
        return start_step(caller, "-n", 1, "--collect", "/tmp/out", "sh", "-ec", f"mkdir -p /tmp/out; {script}")

    for text in ("one", "two"):
        start(f"echo {text} >/tmp/out/log").succeeds()
    for step in [start(f"seq 300000 >/tmp/out/{name}; rdv fence both --size 2") for name in "ab"]:
        step.succeeds()
    assert files_on(caller) == {**files_on(host), "log.~1~": b"one\n"}
    cluster.rdv("release", "g").succeeds()
    holder.succeeds()
