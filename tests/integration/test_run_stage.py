"""`rdv run --stage`. Each test host has a /tmp of its own."""

import re
from pathlib import Path

import pytest
from harness import wait_until
from harness.launch import start_group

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
    for job in start_group(cluster.hosts(2), "echo", "started", flags=STAGE):
        assert job.fails('staging failed on node1.*"/tmp/case"', 1).stdout == ""


def test_no_rank_starts_if_one_job_cannot_write(cluster):
    cluster.server()
    hosts = cluster.hosts(2)
    make_case(hosts[0], 1)
    hosts[1].run("sh", "-c", "mkdir /tmp/case && mount -t tmpfs -o size=64k tmpfs /tmp/case").succeeds()
    for job in start_group(hosts, "echo", "started", flags=STAGE):
        assert job.fails("staging failed on node2.*mesh.*No space", 1).stdout == ""
    assert hosts[1].run("find", "/tmp/case", "-size", "+1", "-type", "f").succeeds().stdout == ""
