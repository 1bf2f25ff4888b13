"""`rdv run --stage`. Each test host has a /tmp of its own."""

import re
from pathlib import Path

import pytest
from harness import wait_until
from harness.launch import start_group, start_job

pytestmark = pytest.mark.needs_hosts

STAGE = ["--stage", "/tmp/case"]


def make_case(host, megabytes):
    script = f"""
        mkdir -p /tmp/case/sub/empty && cd /tmp/case
        head -c {megabytes}000000 /dev/urandom >mesh && : >'sub/no bytes' && ln -s ../mesh sub/link
        printf '#!/bin/sh\\ncd /tmp/case; find . -printf "%%p %%y %%m %%l\\\\n" | sort; cksum mesh\\n' >solver
        chmod 750 solver && ./solver"""
    return host.run("sh", "-ec", script).succeeds().stdout


@pytest.mark.parametrize("megabytes", [20, pytest.param(1000, marks=[pytest.mark.long, pytest.mark.timeout(900)])])
def test_a_case_folder_and_its_program_reach_the_other_hosts(cluster, megabytes):
    server = cluster.server()
    hosts = cluster.hosts(3)
    listing = make_case(hosts[0], megabytes)
    assert "./sub/link l 777 ../mesh" in listing
    for job in start_group(hosts, "/tmp/case/solver", flags=STAGE):
        assert job.succeeds(timeout=40 + megabytes / 2).stdout == listing
        assert f"staged {megabytes}.0 MB of {megabytes}.0 MB" in job.stderr
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{server.pid}/status").read_text())
    print(f"the server's peak memory was {peak[1]} kB")
    assert int(peak[1]) < 200_000


def test_staging_survives_a_restart_of_the_server(cluster):
    server = cluster.server()
    hosts = cluster.hosts(2)
    listing = make_case(hosts[0], 100)
    jobs = start_group(hosts, "/tmp/case/solver", flags=STAGE)
    wait_until(lambda: Path(f"/proc/{jobs[1].pid}/root/tmp/case").exists(), "the first chunk")
    server.kill()
    cluster.server()
    assert [job.succeeds().stdout for job in jobs] == [listing, listing]


def test_a_path_that_the_first_job_lacks_fails_every_job(cluster):
    cluster.server()
    for job in [start_job(host, "echo", "started", jobs=2, flags=STAGE) for host in cluster.hosts(2)]:
        assert job.fails('staging failed on node1.*"/tmp/case"', 1).stdout == ""


def test_no_rank_starts_if_one_job_cannot_write(cluster):
    cluster.server()
    hosts = cluster.hosts(2)
    make_case(hosts[0], 1)
    hosts[1].run("sh", "-c", "mkdir /tmp/case && mount -t tmpfs -o size=64k tmpfs /tmp/case").succeeds()
    for job in start_group(hosts, "echo", "started", flags=STAGE):
        assert job.fails("staging failed on node2.*mesh.*No space", 1).stdout == ""
    assert hosts[1].run("find", "/tmp/case", "-size", "+1", "-type", "f").succeeds().stdout == ""


def shell(host, script):
    return host.run("sh", "-ec", script).succeeds().stdout


def mount(host, folder, place):
    """Makes a folder of the test's shared file system appear at `place` on this host."""
    folder.mkdir(exist_ok=True)
    shell(host, f"mkdir -p {place} && mount --bind {folder} {place}")


def run_writing_to(hosts, folder, *flags):
    """Each job's output goes to a file in `folder`, as under a scheduler."""
    line = 'cd "$0" && exec rdv run --group g --jobs "$@" -- echo RESULT >"job$RDV_INDEX.out" 2>&1'
    jobs = [
        host.start("sh", "-c", line, folder, len(hosts), *flags, env={"RDV_INDEX": index})
        for index, host in enumerate(hosts)
    ]
    for job in jobs:
        job.succeeds()


def test_a_shared_folder_with_the_jobs_output_and_the_servers_state_is_left_alone(cluster):
    server = cluster.server()
    (cluster.folder / "mesh").write_bytes(bytes(20_000_000))
    (cluster.folder / "sub").mkdir()
    before = {path: path.stat().st_ino for path in cluster.folder.iterdir()}
    run_writing_to(cluster.hosts(3), cluster.folder, "--stage", ".")
    outputs = [(cluster.folder / f"job{index}.out").read_text() for index in range(3)]
    assert all(output.endswith("RESULT\n") and "staged" not in output for output in outputs), outputs
    assert {path: path.stat().st_ino for path in before} == before
    assert not list(cluster.folder.rglob(".rdv-*"))
    cluster.rdv("publish", "name", "value").succeeds()
    server.stop()
    cluster.server()
    assert cluster.rdv("lookup", "name").succeeds().stdout.strip() == "value"


def test_only_a_sub_folder_is_shared_and_another_is_a_mount_point(cluster):
    cluster.server()
    hosts = cluster.hosts(2)
    listing = make_case(hosts[0], 1)
    for host in hosts:
        mount(host, cluster.folder / "shared", "/tmp/case/logs")
    shell(hosts[1], "mkdir -m 755 /tmp/case/sub && mount -t tmpfs -o mode=755 tmpfs /tmp/case/sub")
    (cluster.folder / "shared/live").write_text("live")
    inode = (cluster.folder / "shared/live").stat().st_ino
    run_writing_to(hosts, "/tmp/case/logs", *STAGE)
    assert set(listing.splitlines()) < set(shell(hosts[1], "/tmp/case/solver").splitlines())
    assert (cluster.folder / "shared/live").stat().st_ino == inode
    assert sorted(path.name for path in (cluster.folder / "shared").iterdir()) == ["job0.out", "job1.out", "live"]
    assert all((cluster.folder / f"shared/job{index}.out").read_text().endswith("RESULT\n") for index in range(2))


def test_receivers_that_share_a_folder_keep_their_own_output(cluster):
    cluster.server()
    hosts = cluster.hosts(3)
    shell(hosts[0], "mkdir /tmp/case; cd /tmp/case; echo input >mesh; echo stale | tee job1.out >job2.out")
    for host in hosts[1:]:
        mount(host, cluster.folder / "shared", "/tmp/case")
    run_writing_to(hosts, "/tmp/case", "--stage", ".")
    files = {path.name: path.read_text() for path in (cluster.folder / "shared").iterdir()}
    assert sorted(files) == ["job1.out", "job2.out", "mesh"]
    assert files["mesh"] == "input\n"
    assert all(files[name].endswith("RESULT\n") for name in ("job1.out", "job2.out"))
    assert re.search('did not stage "job1.out" .and 1 other file', files["job1.out"] + files["job2.out"])


def test_a_killed_receiver_leaves_no_unfinished_file(cluster):
    cluster.server()
    hosts = cluster.hosts(2)
    make_case(hosts[0], 100)
    jobs = start_group(hosts, "true", flags=STAGE)
    case = Path(f"/proc/{hosts[1].init_pid}/root/tmp/case")
    wait_until(lambda: list(case.glob(".rdv-*/draft")), "the first chunk")
    jobs[1].kill()
    jobs[0].fails("node2")
    wait_until(lambda: not list(case.rglob(".rdv-*")), "the marks to go")
    assert ".rdv" not in shell(hosts[0], "find /tmp/case")


def test_a_job_that_knows_that_it_is_first_reports_a_missing_path_before_the_wait(cluster):
    cluster.server()
    host = cluster.host()
    array = {"SLURM_JOB_ID": 8, "SLURM_ARRAY_JOB_ID": 7, "SLURM_ARRAY_TASK_ID": 5, "SLURM_ARRAY_TASK_MIN": 5}
    for env in ({"RDV_INDEX": 0}, array):
        start_job(host, "true", jobs=2, flags=STAGE, env=env).fails('cannot stage.*"/tmp/case": No such file', 1)
    unsure = start_job(host, "true", jobs=2, flags=STAGE)
    unsure.wait_for('"/tmp/case".*unless this job is the first')
    cluster.wait_for_jobs("g", 1)
    unsure.stop()


def test_a_newcomer_gets_the_files_but_not_over_a_survivors_results(cluster):
    cluster.server()
    hosts = cluster.hosts(4)
    shell(hosts[0], "mkdir -p /tmp/case/state; echo input >/tmp/case/mesh; echo initial >/tmp/case/state/checkpoint")
    for host in (hosts[1], hosts[3]):
        mount(host, cluster.folder / "shared", "/tmp/case/state")
    script = """cd /tmp/case
        if [ $RDV_RESTART_COUNT = 1 ]; then exec cat mesh state/checkpoint; fi
        if [ $RDV_RANK = 1 ]; then echo saved >state/checkpoint; fi
        echo up; exec sleep 600"""
    flags = [*STAGE, "--max-restarts", 1]
    jobs = start_group(hosts[:3], "sh", "-c", script, flags=flags)
    for job in jobs:
        job.wait_for("up")
    jobs[2].stop()
    newcomer = start_job(hosts[3], "sh", "-c", script, jobs=3, flags=flags, env={"RDV_INDEX": 2})
    assert newcomer.succeeds().stdout == "input\nsaved\n"
    assert [job.succeeds().stdout for job in jobs[:2]] == ["up\ninput\ninitial\n", "up\ninput\nsaved\n"]
