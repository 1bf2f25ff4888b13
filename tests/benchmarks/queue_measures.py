"""How long a program waits for most of a busy cluster, on a real Slurm with backfill and on a real Grid Engine."""

import functools
import random
import time
from collections.abc import Callable

from figures import Figure, heading, show_ratio
from harness import Cluster
from harness.paths import SERVERS
from harness.schedulers import GridEngine, Scheduler, Slurm, schedulers_mounted
from setting import PATIENCE, Setting

HOSTS = 8
NODES = 6
LOAD = 0.8
SHORTEST_JOB, LONGEST_JOB = 4, 16
PROGRAM = ["sh", "-c", "date +%s.%N >>started"]
BACKFILL = "SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1,bf_resolution=1,bf_window=60"


def _slurm(cluster: Cluster) -> Scheduler:
    return Slurm(cluster, cluster.hosts(HOSTS), [BACKFILL])


def _grid_engine(cluster: Cluster) -> Scheduler:
    scheduler = GridEngine(cluster, cluster.hosts(HOSTS))
    scheduler.add_parallel_environment("hosts")
    return scheduler


def _submit_plain(scheduler: Scheduler, hosts: int, command: list[str]) -> None:
    script = f"#!/bin/sh\n{command[-1]}\n"
    if scheduler.name == "slurm":
        scheduler.ask("sbatch", f"--nodes={hosts}", "--exclusive", "--time=1", "--output=/dev/null", stdin=script)
    else:
        size = ["-pe", "hosts", hosts] if hosts > 1 else []
        scheduler.ask("qsub", "-cwd", "-S", "/bin/sh", "-j", "y", "-o", "/dev/null", *size, stdin=script)


def _submit_with_rdv(scheduler: Scheduler) -> None:
    whole_hosts = ["--exclusive"] if scheduler.name == "slurm" else []
    options = ["--scheduler", scheduler.name, "--nodes", NODES, "--time", "1m", *whole_hosts]
    said = scheduler.cluster.rdv("submit", *options, "--", *PROGRAM).succeeds()
    _show_plan(said.stderr.splitlines()[0])


@functools.cache
def _show_plan(line: str) -> None:
    print(f"  {line}", flush=True)


def _time_wait(setting: Setting, scheduler: Scheduler, seed: int, submit: Callable[[Scheduler], None]) -> float:
    """The other jobs take one host each. They fill the cluster first, and then come at random for a fixed time."""
    chance = random.Random(seed)
    started = scheduler.cluster.folder / "started"

    def submit_another() -> None:
        _submit_plain(scheduler, 1, [f"sleep {chance.uniform(SHORTEST_JOB, LONGEST_JOB):.1f}"])

    for _ in range(HOSTS):
        submit_another()
    began = next_job = time.time()
    submit(scheduler)
    while not (started.exists() and started.read_text()):
        assert time.time() - began < PATIENCE
        if next_job <= min(time.time(), began + setting.busy_seconds):
            submit_another()
            next_job += chance.expovariate(LOAD * HOSTS * 2 / (SHORTEST_JOB + LONGEST_JOB))
        else:
            time.sleep(0.05)
    return float(started.read_text().split()[0]) - began


def queues(setting: Setting) -> None:
    heading(f"queues: until a program starts on {NODES} of {HOSTS} hosts, kept busy for {setting.busy_seconds} s")
    ways = {"one plain job": lambda scheduler: _submit_plain(scheduler, NODES, PROGRAM), "rdv": _submit_with_rdv}
    for name, start in (("Slurm", _slurm), ("Grid Engine", _grid_engine)):
        plain, own = figures = [Figure(f"{name}, {way}", "s") for way in ways]
        for seed in range(setting.runs if (SERVERS / ".complete").exists() else 0):
            for figure, submit in zip(figures, ways.values(), strict=True):
                with schedulers_mounted(), setting.cluster() as cluster:
                    figure.samples.append(_time_wait(setting, start(cluster), seed, submit))
        plain.show()
        if own.show().samples:
            show_ratio(f"{name}, rdv / plain", own, [plain])
