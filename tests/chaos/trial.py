"""Carries out a plan: starts the jobs, lets the faults strike, and does what a scheduler and a user would."""

import json
import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import MPIS, Cluster, Host, Process
from harness.cluster import Json
from harness.hosts import PrivateHost
from harness.process import PATIENCE, ProcessEntry
from plan import DEATH_AFTER, LEASE, RESUME_GRACE, Fault, Plan, Way

WORKER = Path(__file__).with_name("worker.c")
CASE = "/tmp/case"

_TICK = 0.01
_CLOCKS = ("--lease", LEASE, "--resume-grace", RESUME_GRACE, "--death-after", DEATH_AFTER)
# How long a fault waits for its process to appear.
_AIMING = 1.0
_MOST_REPLACEMENTS = 8


class Note(NamedTuple):
    """A line of worker.c's journal."""

    what: str
    job: int
    attempt: int
    numbers: tuple[int, ...]


@dataclass
class Job:
    index: int
    process: Process
    # The journal's length when it started.
    first_note: int


class Trial:
    def __init__(self, cluster: Cluster, plan: Plan, wrapper: tuple[str, ...] = ()) -> None:
        """`wrapper` goes before the worker on its command line."""
        self.cluster = cluster
        self.plan = plan
        self.jobs: list[Job] = []
        self.struck: list[Fault] = []
        self.log: list[str] = []
        # With restarts: the server died before the next attempt was through MPI_Init.
        self.killed_in_restart = False
        self._wrapper = wrapper
        self._mpi = MPIS[plan.mpi]
        self._mpi.require()
        with_library = plan.way in (Way.JOIN, Way.GROW)
        self._worker = self._mpi.compile(WORKER, *["-DWITH_LIBRARY"] * with_library, rdv=with_library)
        self._server_host, *self.hosts = (_private(host) for host in cluster.hosts(1 + len(plan.ranks)))
        self._server = cluster.server(*_CLOCKS, host=self._server_host)
        # What is yet to happen: each entry is tried from its time on, until it returns anything but False.
        self._agenda: list[tuple[float, Callable[[], object]]] = []
        self._hold = cluster.folder / f"hold.{plan.moment}.{plan.moment_job}"
        self._began = time.monotonic()
        self._next_look = 0.0
        self.data = random.Random(plan.seed).randbytes(3 << 20) if plan.way is Way.STAGE else b""

    def run(self, patience: float = PATIENCE) -> bool:
        """False if jobs are still running `patience` seconds after the last fault has healed."""
        if self.data:
            self.path_on(self.hosts[0], CASE).mkdir()
            self.path_on(self.hosts[0], f"{CASE}/data").write_bytes(self.data)
        self._hold.touch()
        for index, start in enumerate(self.plan.starts):
            self._later(start, partial(self._start, index))
        moment_has_come = False
        last_event = time.monotonic()
        while self._agenda or any(job.process.running for job in self.jobs):
            if not moment_has_come and self._is_at_moment():
                moment_has_come = True
                self._say(f"job {self.plan.moment_job} is at '{self.plan.moment}'")
                self._arm(0)
                self._later(0, self._hold.unlink)
            for entry in [entry for entry in self._agenda if entry[0] <= time.monotonic()]:
                if entry[1]() is not False:
                    self._agenda.remove(entry)
                    last_event = time.monotonic()
            self._look_after_jobs()
            if time.monotonic() > last_event + patience:
                return False
            time.sleep(_TICK)
        return True

    def journal(self) -> list[Note]:
        path = self.cluster.folder / "journal"
        lines = [line.split() for line in (path.read_text() if path.exists() else "").split("\n")[:-1]]
        return [Note(what, int(job), int(attempt), tuple(map(int, rest))) for what, job, attempt, *rest in lines]

    @staticmethod
    def path_on(host: PrivateHost, path: str) -> Path:
        return Path(f"/proc/{host.init_pid}/root{path}")

    def _say(self, text: str) -> None:
        self.log.append(f"{time.monotonic() - self._began:7.3f} s  {text}")

    def _later(self, delay: float, action: Callable[[], object]) -> None:
        self._agenda.append((time.monotonic() + delay, action))

    # ---- The jobs

    def _start(self, index: int) -> bool:
        plan, host = self.plan, self.hosts[index]
        # A spare that overtook the first job would take its place, without having its files.
        if index >= plan.jobs and not self.journal():
            return False
        how = {Way.JOIN: "join", Way.GROW: "grow"}.get(
            plan.way, ("accept", "connect")[index > 0] if plan.way.is_pair else "world"
        )
        program = [*self._wrapper, self._worker, how, plan.jobs, *[f"{CASE}/data"] * bool(self.data)]
        env = {**self._mpi.env, "RDV_INDEX": index, "WORKER_RESTARTS": plan.max_restarts}
        if not plan.way.is_pair:
            env["RDV_SUBMISSION"] = "chaos"
        self._say(f"job {index} starts on {host.name}")
        first_note = len(self.journal())
        self.jobs.append(Job(index, host.start(*self._launcher(index), *program, env=env), first_note))
        return True

    def _launcher(self, index: int) -> list[object]:
        plan = self.plan
        ranks = ["-n", plan.ranks[index]]
        if plan.way is Way.RUN_PAIR:
            return ["rdv", "run", "--group", f"side{len(self.jobs)}", "--jobs", 1, *ranks, "--"]
        if plan.way is Way.HOLD:
            # The first step needs only one host, so it may run before the others have come.
            script = ["sh", "-ec", 'rdv mpiexec -n 1 true; rdv mpiexec --grace 1 "$@"', "sh"]
            return ["rdv", "hold", "--group", "g", "--jobs", plan.jobs, *ranks, "--", *script]
        if not plan.way.is_launched_by_rdv:
            return [*["rdv", "exec", "--"] * plan.way.is_pair, *self._mpi.launcher, *ranks]
        flags: list[object] = ["--stage", CASE] if self.data else []
        if plan.max_restarts:
            flags += ["--max-restarts", plan.max_restarts, "--spares", plan.spares, "--grace", 1]
        return ["rdv", "run", "--group", "g", "--jobs", plan.jobs, *ranks, *flags, "--"]

    def _latest(self) -> dict[int, Job]:
        return {job.index: job for job in self.jobs}

    def _look_after_jobs(self) -> None:
        """The others rightly wait for a job that failed before they met it, so that one is submitted again."""
        latest = self._latest().values()
        failed = [job for job in latest if job.process.returncode not in (None, 0)]
        running = [job for job in latest if job.process.running]
        if not failed or not running or self._agenda or time.monotonic() < self._next_look or self.plan.max_restarts:
            return
        self._next_look = time.monotonic() + 1
        if self.plan.way.is_pair and self._has_met(running[0]):
            # rdv has no part in what two connected programs do, and Open MPI waits for ever for a dead peer.
            self._say(f"job {running[0].index} is cancelled, since its partner has failed")
            running[0].process.signal(signal.SIGTERM)
            self._next_look += PATIENCE
            return
        groups = [] if self.plan.way.is_pair else self._groups()
        if groups is None:
            return
        # A job that was submitted again may have formed a held group anew, beside the one that has ended.
        groups = [group for group in groups if group["held"] and group["state"] == "running"] or groups
        if any(group["state"] in ("failed", "finished") for group in groups):
            return
        # A held group takes a job in the place of a lost one at any time.
        closed = [group for group in groups if group["sealed_ms"] and not group["held"]]
        seated = {member["job"]["index"] for group in closed for member in group["members"]}
        for job in failed:
            # The ranks of an mpirun that was killed live on for a while, and may yet do the job's work.
            if self.hosts[job.index].processes("worker"):
                continue
            if job.index not in seated and len(self.jobs) < len(self.hosts) + _MOST_REPLACEMENTS:
                self._start(job.index)

    def _has_met(self, job: Job) -> bool:
        return any(note.what == "work" and note.job == job.index for note in self.journal()[job.first_note :])

    def _groups(self) -> list[Json] | None:
        asked = self.cluster.rdv("status", "--json")
        groups: list[Json] | None = json.loads(asked.take_stdout())["groups"] if asked.returncode == 0 else None
        return groups

    # ---- The faults

    def _is_at_moment(self) -> bool:
        moment, index = self.plan.moment, self.plan.moment_job
        if moment == "start":
            return index in self._latest()
        if moment == "staging":
            return self.path_on(self.hosts[index], CASE).exists()
        return any(note.what == moment and note.job == index for note in self.journal())

    def _arm(self, position: int) -> None:
        if position < len(self.plan.faults):
            delay = self.plan.faults[position].delay
            self._later(delay, partial(self._aim, position, time.monotonic() + delay + _AIMING))

    def _aim(self, position: int, deadline: float) -> bool:
        fault = self.plan.faults[position]
        if self._strike(fault, position):
            self._say(f"struck: {fault}")
            self.struck.append(fault)
        elif time.monotonic() < deadline:
            return False
        else:
            self._say(f"found no process for: {fault}")
        if self.plan.max_restarts:
            self._later(0, partial(self._arm_at_restart, position + 1))
        else:
            self._arm(position + 1)
        return True

    def _arm_at_restart(self, position: int) -> bool:
        has_begun = (self.cluster.folder / "ending").exists() or any(note.attempt for note in self.journal())
        if has_begun:
            self._arm(position)
        return has_begun or not any(job.process.running for job in self.jobs)

    def _strike(self, fault: Fault, position: int) -> bool:
        host = self._server_host if fault.target == "server" else self.hosts[fault.job]
        if fault.action == "partition":
            self._partition(host, fault, f"fault{position}")
            return True
        victims = self._victims(host, fault)
        if not victims:
            return False
        if fault.action == "stop":
            _signal_all(victims, signal.SIGSTOP)
            self._later(fault.duration, partial(_signal_all, victims, signal.SIGCONT))
        elif fault.target == "server":
            self._server.kill()
            self.killed_in_restart = not any(note.attempt and note.what == "work" for note in self.journal())
            self._later(fault.duration, self._restart_server)
        elif fault.target == "host":
            host.crash()
        else:
            _signal_all(victims, signal.SIGKILL)
        return True

    def _victims(self, host: Host, fault: Fault) -> list[ProcessEntry]:
        if fault.target == "caller":
            return [entry for entry in self.cluster.processes("rdv") if entry.command.startswith("rdv mpiexec")]
        entries = host.processes()
        if fault.target == "launcher":
            return [entry for entry in entries if entry.pid in {job.process.pid for job in self.jobs}]
        if fault.target == "agent":
            return [entry for entry in entries if entry.name == "rdv" and " agent" in entry.command]
        if fault.target in ("keeper", "rank"):
            named = [
                entry for entry in entries if entry.name == {"keeper": "rank-keeper", "rank": "worker"}[fault.target]
            ]
            return [named[self.plan.seed % len(named)]] if named else []
        return entries

    def _restart_server(self) -> None:
        self._say("the server starts again")
        self._server = self.cluster.server(*_CLOCKS, host=self._server_host)

    def _partition(self, host: Host, fault: Fault, table: str) -> None:
        server = self._server_host.address
        peers = {"agent": server, "launcher": server, "rank": f"!= {server}"}.get(fault.target, "0.0.0.0/0")
        chains = {
            "in": f'chain in {{ type filter hook input priority 0; iifname "eth0" ip saddr {peers} drop; }}',
            "out": f'chain out {{ type filter hook postrouting priority 0; oifname "eth0" ip daddr {peers} drop; }}',
        }
        rules = "\n".join(chain for direction, chain in chains.items() if fault.direction in (direction, "both"))
        host.run("nft", "-f", "-", stdin=f"table inet {table} {{\n{rules}\n}}\n").succeeds()
        self._later(fault.duration, lambda: host.run("nft", "delete", "table", "inet", table).succeeds())


def _private(host: Host) -> PrivateHost:
    assert isinstance(host, PrivateHost)
    return host


def _signal_all(entries: list[ProcessEntry], number: int) -> None:
    for entry in entries:
        entry.signal(number)
