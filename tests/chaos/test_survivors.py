"""Two hosts are killed or cut off under examples/surviving.c, which shrinks and respawns. A seed decides which, how
and when. The run must end with the right result, or with a failure that names its cause."""

import random
import re
import time

import pytest
from harness import MPIS, SOURCE, wait_until
from harness.launch import start_job
from plan import DEATH_AFTER, DURATIONS, LEASE, RESUME_GRACE, seeds

pytestmark = [pytest.mark.ci, pytest.mark.needs_hosts, pytest.mark.short_lease, pytest.mark.timeout(400)]

JOBS = 4
SPARES = 2


def strike(chance, victims):
    """Returns the hosts that have crashed, once the others are back."""
    crashed, returns = [], []
    for host in victims:
        time.sleep(chance.choice((0, 0, 0.1, 1, LEASE + DEATH_AFTER + 1)) * chance.random())
        if chance.random() < 0.5:
            print(f"{host.name} crashes")
            host.crash()
            crashed.append(host)
        else:
            length = chance.choice((DURATIONS[0], *[2 * DURATIONS[-1]] * 3))
            print(f"{host.name} is cut off for {length} s")
            host.cut_off()
            returns.append((time.monotonic() + length, host))
    for moment, host in sorted(returns, key=lambda entry: entry[0]):
        time.sleep(max(moment - time.monotonic(), 0))
        host.reconnect()
    return crashed


@pytest.mark.parametrize("seed", seeds("0-1"))
def test_survivors(cluster, record_property, seed):
    chance = random.Random(f"survivors {seed}")
    mpi = MPIS["openmpi5"]
    mpi.require()
    program = mpi.compile(SOURCE / "examples/surviving.c", rdv=False)
    cluster.server("--lease", LEASE, "--resume-grace", RESUME_GRACE, "--death-after", DEATH_AFTER)
    flags = ["--spares", SPARES, "--tolerate", "ranks", "--grace", 1]
    hosts = cluster.hosts(JOBS + SPARES)

    def start(index):
        # Ranks that wait for a dead peer spin, and must leave the cores to the launchers.
        command = ["nice", "-n", 19, program, JOBS, 100]
        return start_job(hosts[index], *command, jobs=JOBS, flags=flags, env={**mpi.env, "RDV_INDEX": index})

    jobs = [start(index) for index in range(JOBS)]
    cluster.wait_for_jobs("g", JOBS)
    jobs += [start(index) for index in range(JOBS, JOBS + SPARES)]
    jobs[0].wait_for(f"round {chance.choice((0, 0, 5, 10, 19))} ", 120)
    victims = chance.sample(hosts[:JOBS], 2)
    crashed = strike(chance, victims)
    wait_until(lambda: not any(job.running for job in jobs), "all jobs to end", 120)

    group = cluster.group("g")
    results = set(re.findall(r"found (\d+) primes", "".join(job.stdout for job in jobs)))
    assert results <= {"9592"}, "wrong result"
    others = [job for job, host in zip(jobs, hosts, strict=True) if host not in victims]
    if group["state"] == "finished":
        assert results, "false success"
        assert [job.returncode for job in others] == [0] * len(others)
    else:
        assert group["state"] == "failed" and re.search(r"node\d", group["failure"]), group["summary"]
        assert all(job.returncode != 0 for job in others[:2]), "false exit 0"
    assert not [entry.command for host in hosts if host not in crashed for entry in host.processes("surviving")]
    record_property("outcome", re.sub(r"\d+", "N", group["failure"] or "the right result"))
    for loss in group["steps"][0]["losses"]:
        record_property("outlived", re.sub(r"\d+(\.\d+)?", "N", loss))
