"""Held hosts run one step after another, for as long as they are held, and nothing grows."""

import itertools
import os
import random
import re
from pathlib import Path

import pytest
from harness import MPIS, wait_until
from harness.launch import start_hold, start_step

pytestmark = pytest.mark.needs_hosts


def resident_kb(pid):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def footprint(cluster, hosts):
    """The resident memory of each lasting process, and all that must not change."""

    def at_rest():
        names = sorted(entry.name for host in hosts for entry in host.processes())
        return names == sorted(["rdv", "rank-keeper", "step-keeper", "pmix-server"] * len(hosts))

    wait_until(at_rest, "the hosts to come to rest")
    lasting = [entry for name in ("rdv", "rank-keeper", "rdv-server") for entry in cluster.processes(name)]
    status = cluster.status()
    return {entry.pid: resident_kb(entry.pid) for entry in lasting}, {
        "descriptors": [len(os.listdir(f"/proc/{entry.pid}/fd")) for entry in lasting if entry.name != "rdv-server"],
        "folders": [len(host.run("find", "/tmp", "/dev/shm", "-maxdepth", 2).stdout.split()) for host in hosts],
        "names": status["names"],
        "fences": status["fences"],
    }


def expect_no_growth(cluster, hosts, before, most_kb):
    memory, rest = before
    wait_until(lambda: footprint(cluster, hosts)[1] == rest, f"all to be as it was: {rest}")
    growth = {pid: kb - memory[pid] for pid, kb in footprint(cluster, hosts)[0].items() if pid in memory}
    print("growth in kB:", sorted(growth.values()))
    assert max(growth.values()) < most_kb


@pytest.mark.ci
def test_200_steps_of_different_programs_and_mpis_leave_nothing(cluster, mpi):
    cluster.server()
    hosts = cluster.hosts(2)
    jobs = [start_hold(host, jobs=2, slots=2) for host in hosts]
    mpich = MPIS["mpich4"]
    plain = [(["true"], {}, 0), (["sh", "-c", "exit 3"], {}, 3), (["./typo"], {}, 127), (["seq", 20000], {}, 0)]
    kinds = [
        ([mpi.compile("run_world.c", rdv=False)], mpi.env, 0),
        *plain,
        (["-n", 2, mpich.compile("run_world.c", rdv=False)], mpich.env, 0),
        *plain,
        ([mpi.compile("run_mishap.c", rdv=False), "crash"], mpi.env, 137),
        (["sh", "-c", "setsid sleep 1000 >/dev/null 2>&1 & kill -SEGV $$"], {}, 139),
    ]

    def run(count):
        for words, env, status in itertools.islice(itertools.cycle(kinds), count):
            assert start_step(cluster.head, *words, env=env).wait() == status

    run(40)
    before = footprint(cluster, hosts)
    run(200)
    expect_no_growth(cluster, hosts, before, most_kb=2000)
    cluster.rdv("release", "g").succeeds()
    for job in jobs:
        job.succeeds()


# A rank takes one of its host's two locks, so a third rank on that host finds none.
TAKES_A_SLOT = """
exec 8>/tmp/slot0 9>/tmp/slot1
flock -n 8 || flock -n 9 || exit 99
sleep 0.02
[ "$RDV_RANK" != 0 ] || exit "$0"
"""


@pytest.mark.long
@pytest.mark.timeout(1500)
def test_a_job_managers_1000_steps_on_hosts_that_come_and_go(cluster):
    cluster.server("--resume-grace", 0.2)
    hosts = cluster.hosts(8)
    jobs = {host: start_hold(host, jobs=8, slots=2) for host in hosts}
    dice = random.Random(1)
    lost = []

    def run(count, churn):
        running = []
        for number in range(count):
            status = dice.choice([0, 0, 0, 3, 7])
            ranks = dice.choice([1, 1, 2, 3, 5, 8])
            running.append((start_step(cluster.head, "-n", ranks, "sh", "-c", TAKES_A_SLOT, status), status))
            if churn and number % 50 == 25:
                host = dice.choice(hosts[1:])
                jobs[host].kill() if dice.random() < 0.5 else jobs[host].stop()
                wait_until(lambda host=host: not host.processes(), "the job's processes to end")
                jobs[host] = start_hold(host, jobs=8, slots=2)
                lost.append(host.name)
            while running and (len(running) > 8 or number == count - 1):
                step, expected = running.pop(0)
                if step.wait() != expected:
                    # Only the loss of a host that it ran on may change a step's status.
                    assert step.returncode in (1, 143)
                    assert any(f"on {name}" in step.stderr for name in lost[-2:])

    run(100, churn=False)
    before = footprint(cluster, hosts)
    run(1000, churn=True)
    cluster.wait_for_jobs("g", 8)
    expect_no_growth(cluster, hosts, before, most_kb=8000)
    cluster.rdv("release", "g").succeeds()
    for job in jobs.values():
        job.succeeds()
