"""The jobs of a cluster's other users: from a log in the Standard Workload Format, or from a seed."""

import gzip
import math
import random
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

HOUR = 3600
DAY = 24 * HOUR


class Job(NamedTuple):
    submitted: int
    run_time: int
    limit: int
    hosts: int


@dataclass(frozen=True)
class Workload:
    name: str
    hosts: int
    jobs: list[Job]

    def moments(self, count: int) -> list[int]:
        """Evenly spread. They leave the queue time to fill before the first, and jobs to compete after the last."""
        first, last = self.jobs[0].submitted, self.jobs[-1].submitted
        begin, end = first + min(20 * DAY, (last - first) // 10), last - min(31 * DAY, (last - first) // 5)
        return [begin + (end - begin) * index // count for index in range(count)]


def read_log(path: Path) -> Workload:
    """Each of the log's processors is a host. Raises ValueError, with the line's number, for a file of another kind."""
    jobs = []
    sizes: dict[str, int] = {}
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if size := re.match(r"\s*;\s*Max(Procs|Nodes):\s*(\d+)", line):
                sizes[size[1]] = int(size[2])
            elif fields := line.partition(";")[0].split():
                try:
                    _, submitted, _, run_time, used, _, _, asked, limit = (int(float(field)) for field in fields[:9])
                except (ValueError, OverflowError):
                    raise ValueError(f"line {number} is no job in the Standard Workload Format") from None
                limit = limit if limit > 0 else run_time
                jobs.append(Job(submitted, min(run_time, limit), limit, asked if asked > 0 else used))
    hosts = sizes.get("Procs") or sizes.get("Nodes") or max((job.hosts for job in jobs), default=0)
    jobs = [job for job in jobs if job.submitted >= 0 and job.run_time > 0 and 0 < job.hosts <= hosts]
    if not jobs:
        raise ValueError("it has no job that has run")
    return Workload(path.name, hosts, sorted(jobs, key=lambda job: job.submitted))


def seeded(seed: int, days: int, hosts: int = 100, load: float = 0.7) -> Workload:
    """Most jobs are small and short, most come by day, and they ask for about twice the time that they take."""
    chance = random.Random(seed)
    jobs = []
    host_seconds = 0
    while host_seconds < load * hosts * days * DAY:
        size = min(round(2 ** (chance.random() ** 1.5 * math.log2(hosts * 0.7))), hosts)
        run_time = round(min(chance.lognormvariate(math.log(HOUR / 2), 1.8) + 10, 2 * DAY))
        limit = HOUR // 4 * math.ceil(run_time * chance.uniform(1, 3) / (HOUR // 4))
        submitted = chance.randrange(days) * DAY + round(chance.gauss(14 * HOUR, 5 * HOUR)) % DAY
        jobs.append(Job(submitted, run_time, limit, size))
        host_seconds += size * run_time
    return Workload(f"a workload from seed {seed}", hosts, sorted(jobs))
