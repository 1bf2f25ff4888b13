"""What a run of the chaos suite does. A seed decides all of it."""

import os
import random
from dataclasses import dataclass
from enum import StrEnum

# The server's clocks, in seconds.
LEASE = 2
RESUME_GRACE = 1
DEATH_AFTER = 2
# How long a fault lasts: no clock runs out, the lease does, or a member counts as dead.
DURATIONS = (0.3, 0.3, LEASE + 0.5, LEASE + DEATH_AFTER + 1.5)


def seeds(default: str) -> range:
    first, _, last = (os.environ.get("RDV_TEST_SEEDS") or default).partition("-")
    return range(int(first), int(last or first) + 1)


class Way(StrEnum):
    RUN = "rdv run"
    STAGE = "rdv run --stage"
    JOIN = "rdv_comm_join"
    GROW = "rdv_comm_grow"
    EXEC_PAIR = "accept and connect under rdv exec"
    RUN_PAIR = "accept and connect under rdv run"
    HOLD = "rdv hold with a script"

    @property
    def is_pair(self) -> bool:
        return self in (Way.EXEC_PAIR, Way.RUN_PAIR)

    @property
    def is_launched_by_rdv(self) -> bool:
        return self in (Way.RUN, Way.STAGE, Way.RUN_PAIR, Way.HOLD)


@dataclass(frozen=True)
class Fault:
    # "kill", "stop" or "partition".
    action: str
    # "server"; the "caller" of a step; or, of a job, its "agent", "launcher", "keeper", a "rank", or its whole
    # "host". A partition cuts an agent or launcher off from the server, a rank from the other jobs, and a server or
    # host from everything.
    target: str
    job: int
    # After the moment, or for the second fault after the first.
    delay: float
    # Until a killed server is started again, a stopped process goes on, or a partition heals.
    duration: float
    # The packets that a partition drops: "in", "out" or "both".
    direction: str = "both"

    def __str__(self) -> str:
        whose = f"the {self.target}" if self.target in ("server", "caller") else f"job {self.job}'s {self.target}"
        direction = f" ({self.direction})" if self.action == "partition" else ""
        lasting = f" for {self.duration:g} s" if self.action != "kill" or self.target == "server" else ""
        return f"after {self.delay:g} s, {self.action}{direction} {whose}{lasting}"


@dataclass(frozen=True)
class Plan:
    seed: int
    way: Way
    mpi: str
    # For each job, spares included.
    ranks: tuple[int, ...]
    starts: tuple[float, ...]
    # "start", "staging", or a place in worker.c. The faults strike when `moment_job` has come there.
    moment: str
    moment_job: int
    faults: tuple[Fault, ...]
    # Not 0: the second fault strikes once the first has made ranks end, and so in the middle of a restart.
    max_restarts: int = 0
    spares: int = 0

    @property
    def jobs(self) -> int:
        return len(self.ranks) - self.spares

    def __str__(self) -> str:
        restarts = f", {self.max_restarts} restarts, {self.spares} spares" if self.max_restarts else ""
        return (
            f"seed {self.seed}: {self.way} on {self.mpi}{restarts}; "
            f"jobs of {self.ranks} ranks start at {self.starts} s; "
            f"when job {self.moment_job} is at '{self.moment}': " + "; then ".join(map(str, self.faults))
        )


_MOMENTS = {
    Way.RUN: ("start", "start", "init", "init", "work", "finalize"),
    Way.STAGE: ("start", "staging", "staging", "staging", "init"),
    Way.JOIN: ("start", "meet", "meet", "meet", "work", "finalize"),
    Way.GROW: ("meet", "grow", "grow", "work", "finalize"),
    Way.EXEC_PAIR: ("init", "meet", "meet", "meet", "work", "finalize"),
    Way.RUN_PAIR: ("start", "init", "meet", "meet", "work", "finalize"),
    Way.HOLD: ("start", "start", "init", "init", "work", "finalize"),
}


def _seconds(chance: random.Random, *scales: float) -> float:
    return round(chance.choice(scales) * chance.random(), 3)


def _fault(chance: random.Random, way: Way, jobs: int, delay: float) -> Fault:
    action = chance.choice(("kill", "stop", "partition"))
    link = "launcher" if way.is_launched_by_rdv else "agent"
    targets = ["server", "server", link, "rank", "host"]
    if action != "partition":
        targets.append("keeper" if way.is_launched_by_rdv else "launcher")
        targets += ["caller"] * (way is Way.HOLD)
    direction = chance.choice(("in", "out", "both"))
    return Fault(action, chance.choice(targets), chance.randrange(jobs), delay, chance.choice(DURATIONS), direction)


def plan_of_faults(seed: int) -> Plan:
    """Any two faults. Seeds take the ways in in turn."""
    chance = random.Random(seed)
    way = list(Way)[seed % len(Way)]
    is_one_world = way.is_launched_by_rdv and not way.is_pair
    mpi = chance.choice(("openmpi4",) * 6 + ("openmpi5",) + ("mpich5",) * is_one_world)
    jobs = 2 if way.is_pair else 3 if way is Way.GROW else chance.choice((2, 2, 3))
    # In MPI's own accept and connect, all ranks but the first spin.
    ranks = tuple(1 if way.is_pair else chance.choice((1, 1, 1, 2)) for _ in range(jobs))
    starts = [_seconds(chance, 0, 0.5) for _ in range(jobs)]
    moment = chance.choice(_MOMENTS[way])
    moment_job = chance.randrange(jobs)
    if way is Way.GROW:
        starts[-1] += 1
    if moment == "grow":
        moment_job = chance.randrange(jobs - 1)
    if moment == "staging":
        moment_job = chance.randrange(1, jobs)
    delays = (_seconds(chance, 0, 0.03, 0.1, 0.3), _seconds(chance, 0, 0.03, 0.1, 0.3, 1))
    faults = tuple(_fault(chance, way, jobs, delay) for delay in delays)
    return Plan(seed, way, mpi, ranks, tuple(round(start, 3) for start in starts), moment, moment_job, faults)


def plan_of_restart(seed: int) -> Plan:
    """A fault that costs an attempt, and the server killed while the group restarts."""
    chance = random.Random(f"restart {seed}")
    way = (Way.RUN, Way.STAGE)[seed % 2]
    jobs = chance.choice((2, 3))
    ranks = (chance.choice((1, 1, 2)),) * (jobs + 1)
    action, target = chance.choice(
        [("kill", target) for target in ("rank", "rank", "keeper", "launcher", "host")]
        + [("partition", "host"), ("stop", "host")]
    )
    cause = Fault(action, target, chance.randrange(jobs), 0, 2 * DURATIONS[-1], chance.choice(("in", "out", "both")))
    crash = Fault("kill", "server", 0, _seconds(chance, 0.1, 0.3, 0.5, 1.3), _seconds(chance, 0.3, 3))
    # The spare comes last, sometimes only after it is needed.
    starts = (*(_seconds(chance, 0, 0.2) for _ in range(jobs)), _seconds(chance, 0.5, 3))
    mpi = chance.choice(("openmpi4",) * 4 + ("openmpi5", "mpich5"))
    return Plan(seed, way, mpi, ranks, starts, chance.choice(("init", "work")), cause.job, (cause, crash), 3, 1)
