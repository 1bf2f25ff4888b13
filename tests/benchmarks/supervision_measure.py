"""What it costs to wait for a large submission, and to look after it."""

import signal

from endpoints import captured
from figures import heading, show_value
from harness import Cluster, Process, wait_until
from setting import Setting, cpu_seconds
from simulation import LAUNCHERS, Simulation

# The simulated hosts name their group after their second step.
_GROUP = "hosts2"


def _fake_slurm(cluster: Cluster, jobs: int) -> None:
    """It starts nothing, and lists every element of job array 1 as running. Simulated hosts play those."""
    folder = cluster.folder / "slurm"
    folder.mkdir()
    listing = folder / "listing"
    listing.write_text("".join(f"{1000 + n}|1_{n}|RUNNING|N/A|0|N/A|1|None|node{n}\n" for n in range(jobs)))
    for name, text in {"sbatch": "echo 1", "squeue": f"cat '{listing}'", "scancel": ""}.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    cluster.env["PATH"] = f"{folder}:{cluster.env['PATH']}"


def supervision(setting: Setting) -> None:
    jobs, ranks = setting.join_hosts // 128 * 2, 2 * setting.mean_ranks
    heading(f"supervision: `rdv submit --wait` with {jobs} jobs of {ranks} ranks, and ten events a second")
    endpoints = captured(setting, 1).for_hosts(jobs)
    with setting.cluster() as cluster:
        waiters: list[Process] = []

        def submit() -> None:
            _fake_slurm(cluster, jobs)
            words = ["--wait", "--scheduler=slurm", "--group", _GROUP, "--jobs", jobs, "-n", ranks, "--", "true"]
            waiters.append(cluster.head.start("rdv", "submit", *words))
            [submission] = wait_until(lambda: cluster.status().get("submissions"), "the submission")
            waiters[0].wait_for("have arrived")
            cluster.env["RDV_SUBMISSION"] = submission["id"]

        simulation = Simulation(cluster, LAUNCHERS, jobs, endpoints, before_hosts=submit)
        [waiter] = waiters
        simulation.step("connect", 16)
        simulation.step("start-on-demand", ranks)
        waiter.wait_for(f"runs with {jobs} jobs")
        names = 20 * setting.waiting_seconds

        used = cpu_seconds(waiter.pid)
        beside = simulation.step("publish", names)
        own = (cpu_seconds(waiter.pid) - used) / beside.seconds
        assert waiter.running, waiter.stderr
        waiter.signal(signal.SIGSTOP)
        alone = simulation.step("publish", names)
        floor = alone.server_seconds / alone.seconds
        servers = beside.server_seconds / beside.seconds - floor
        show_value("the share of a core that the command takes", 100 * own, "%")
        show_value("what it adds to the server's", 100 * servers, "%")
        show_value("both", 100 * (own + servers), "%")
        show_value("the server's share without it, for events and heartbeats", 100 * floor, "%")
