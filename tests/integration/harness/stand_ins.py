"""Stand-ins for LSF and PBS, which cannot be run here. They show that rdv works with what it expects of those two,
and not that it expects the right thing. Their commands are in programs/stand_in_commands.py."""

import json
import signal
from collections.abc import Callable
from pathlib import Path

from .cluster import Cluster
from .hosts import Host
from .paths import PROGRAMS
from .process import Process, wait_until

_COMMANDS = {"lsf": "bsub bjobs bkill blaunch bparams", "pbs": "qsub qstat qdel pbsdsh"}


class StandIn:
    """Each host runs one job at a time. Jobs start and end only while the test is in `run_until`."""

    def __init__(self, cluster: Cluster, name: str, hosts: int) -> None:
        self.name = name
        self.free = cluster.hosts(hosts)
        self.state = cluster.folder / ".stand-in"
        self.running: dict[Path, tuple[list[Host], list[Process]]] = {}
        self.state.mkdir()
        for command in _COMMANDS[name].split():
            text = (PROGRAMS / "stand_in_commands.py").read_text()
            (self.state / command).write_text(f"#!/usr/bin/python3 -IS\n{text}")
            (self.state / command).chmod(0o755)
        cluster.env.update(STAND_IN_STATE=self.state, PATH=f"{self.state}:{cluster.env['PATH']}")

    def queue(self) -> list[Path]:
        """The folders of the jobs that are queued or run."""
        jobs = sorted(request.parent for request in self.state.glob("*/*/request"))
        return [job for job in jobs if not (job / "ended").exists()]

    def run_until(self, condition: Callable[[], object], what: str) -> None:
        def holds() -> object:
            for job in self.queue():
                self._tend(job) if job in self.running else self._start(job)
            return condition()

        wait_until(holds, what)

    def _start(self, job: Path) -> None:
        nodes = json.loads((job / "request").read_text())["nodes"]
        if nodes <= len(self.free):
            hosts, self.free = self.free[:nodes], self.free[nodes:]
            (job / "nodes").write_text("".join(f"{host.name}\n" for host in hosts))
            (job / "started").touch()
            self.running[job] = hosts, [hosts[0].start("sh", job / "script", env=self._variables(job, hosts, None))]

    def _tend(self, job: Path) -> None:
        hosts, processes = self.running[job]
        if (job / "tasks").exists() and len(processes) == 1:
            command = json.loads((job / "tasks").read_text())
            processes += [host.start(*command, env=self._variables(job, hosts, n)) for n, host in enumerate(hosts)]
        if len(processes) > 1 and not any(task.running for task in processes[1:]):
            (job / "tasks_ended").touch()
        if (job / "doomed").exists():
            (job / "doomed").unlink()
            for process in processes:
                process.popen.send_signal(signal.SIGTERM)
        if not any(process.running for process in processes):
            (job / "ended").touch()
            self.free += hosts

    def _variables(self, job: Path, hosts: list[Host], task: int | None) -> dict[str, object]:
        number, index = job.parent.name, int(job.name)
        common = {"RDV_URI": None, **json.loads((job / "request").read_text())["env"], "STAND_IN_JOB": job}
        if self.name == "lsf":
            return common | {
                "LSB_JOBID": number,
                "LSB_JOBINDEX": index,
                "LSB_MCPU_HOSTS": "".join(f"{host.name} 1 " for host in hosts),
                "LSF_PM_TASKID": None if task is None else task + 1,
            }
        return common | {
            "PBS_JOBID": f"{number}[{index}].head" if index else f"{number}.head",
            "PBS_ARRAY_INDEX": index or None,
            "PBS_NODEFILE": None if task else job / "nodes",
            "PBS_NODENUM": task or 0,
            "PBS_TASKNUM": 1 if task is None else task + 2,
        }
