"""OpenPBS."""

import getopt
import re
import time
from collections.abc import Mapping
from pathlib import Path
from signal import SIGKILL, SIGTERM
from typing import ClassVar

from ..cluster import Cluster
from ..hosts import Host
from ..process import ProcessEntry
from .commands import Call, Refusal, number_in
from .jobs import Ending, Job, Request, State, Task, Variables
from .stand_in import StandIn

_QSUB_LETTERS = "J:j:l:N:o:r:S:V"
_RESOURCES_OF_A_HOST = ("mem", "vmem", "ncpus", "host", "arch")
_FINISHED, _UNKNOWN = 35, 153

Record = dict[str, object]


class Pbs(StandIn):
    """As by default, it keeps no history: a job is forgotten when it ends, and an element when its whole array has."""

    name = "pbs"
    commands = ("qsub", "qstat", "qselect", "qdel", "pbsdsh", "pbs_rstat")
    end_signals: ClassVar = {ending: [(0, SIGTERM), (10, SIGKILL)] for ending in Ending}
    first_number = 0

    largest_array = 10000
    keeps_history = False
    _most_queued: int | None = None

    def __init__(self, cluster: Cluster, hosts: list[Host] | None = None) -> None:
        super().__init__(cluster, hosts)
        # Jobs start in the home folder, which must then differ from the one that they were submitted in.
        self._home = cluster.env["HOME"] = self.state / "home"
        self._home.mkdir()

    def cap_running_jobs(self, count: int) -> None:
        self._most_running = count

    def cap_queued_jobs(self, count: int) -> None:
        """Running jobs count too."""
        self._most_queued = count

    def _own_name(self, job: Job) -> str:
        return f"{job.number}[{job.index}].head" if job.index else f"{job.number}.head"

    def _receivers(self, task: Task) -> list[ProcessEntry]:
        return task.session()

    def _spool(self, job: Job) -> Path:
        return self.state / f"{self._own_name(job)}.OU"

    def _node_file(self, job: Job, node: int) -> Path:
        """It exists only on the first host."""
        return self.state / f"{self._own_name(job)}.{job.hosts[node].name}"

    def _variables(self, job: Job, node: int, task: str) -> Variables:
        request = job.request
        return request.env | {
            "HOME": str(self._home),
            "NCPUS": str(request.cpus_per_node),
            "OMP_NUM_THREADS": str(_in_select(request, "ompthreads") or request.cpus_per_node),
            "PBS_ENVIRONMENT": "PBS_BATCH",
            "PBS_JOBID": self._own_name(job),
            "PBS_JOBNAME": request.name,
            "PBS_NODEFILE": str(self._node_file(job, node)),
            "PBS_NODENUM": str(node),
            "PBS_QUEUE": "workq",
            "PBS_TASKNUM": task,
        }

    def _launch(self, job: Job) -> list[Task]:
        self._node_file(job, 0).write_text("".join(f"{job.hosts[node].name}\n" for node in _node_lines(job)))
        # The script is the child of a login shell, whose profile replaces PATH and which SIGTERM kills.
        env = self._variables(job, 0, "1") | {"PATH": f"/usr/local/bin:/usr/bin:/bin:{self._server.folder}"}
        if job.index:
            env |= {"PBS_ARRAY_ID": _submitted_id(job), "PBS_ARRAY_INDEX": str(job.index)}
        command = ["/bin/sh", "-c", '"$@"; exit $?', "sh", *job.request.command]
        return [Task(job.hosts[0], command, env, self._home, self._spool(job))]

    def _announce_limit(self, job: Job) -> None:
        with self._spool(job).open("a") as spool:
            spool.write(f"=>> PBS: job killed: walltime {job.seconds_used:.0f} exceeded limit {job.request.seconds}\n")

    def _is_over(self, job: Job) -> bool:
        """A job that is told to end has its delay for all its processes. Any other ends with its script."""
        return not job.tasks[0].running and not (job.ending and any(task.session() for task in job.tasks))

    def _clean_up(self, job: Job) -> None:
        self._signal(job, SIGKILL)
        self._node_file(job, 0).unlink()
        if job.ending is not Ending.REQUEUE:
            _output(job, job.index).write_bytes(self._spool(job).read_bytes())
        # Only a job outside an array takes its output along to the next run.
        if job.ending is not Ending.REQUEUE or job.index:
            self._spool(job).unlink()

    def _qsub(self, call: Call) -> None:
        given = call.directives("#PBS", _QSUB_LETTERS) + getopt.getopt(call.words, _QSUB_LETTERS)[0]
        options = dict(given)
        resources = dict(item.split("=", 1) for flag, text in given if flag == "-l" for item in text.split(","))
        size = number_in(r"^1-(\d+)$", options.get("-J", "")) or 0
        if size == 1:
            raise Refusal("qsub: illegal -J value", 2)
        if size and options.get("-r") == "n":
            raise Refusal("qsub:  cannot submit non-rerunable Array Job", 2)
        if size > self.largest_array:
            raise Refusal("qsub: Array job exceeds server or queue size limit", 1)
        for name in _RESOURCES_OF_A_HOST:
            if name in resources and resources.keys() & {"select", "place"}:
                raise Refusal(f'qsub: "-lresource=" cannot be used with "select" or "place", resource is: {name}', 5)
        select = resources.setdefault("select", "1:ncpus=1")
        if "!=" in select:
            raise Refusal("qsub: Illegal attribute or resource value Resource_List.select", 166)
        number = self._take_number()
        if self._most_queued is not None and len(self._active()) + (size or 1) > self._most_queued:
            raise Refusal("qsub: would exceed queue generic's per-user limit", 38)
        (script := self.state / f"{number}.SC").write_text(call.stdin)
        name = options.get("-N", "STDIN")
        walltime = reversed(resources.pop("walltime", "0").split(":"))
        origin = {"PBS_O_PATH": call.env["PATH"], "PBS_O_WORKDIR": call.folder, "PBS_O_HOST": "head"}
        request = Request(
            name=name,
            command=["/bin/sh", str(script)],
            env=(call.env if "-V" in options else {}) | origin,
            folder=Path(call.folder),
            output=options.get("-o", f"{name}.o{number}{'.^array_index^' if size else ''}"),
            nodes=number_in(r"^(\d+)", select) or 1,
            cpus_per_node=number_in(r"ncpus=(\d+)", select) or 1,
            seconds=sum(int(part) * 60**place for place, part in enumerate(walltime)) or None,
            resources=resources,
        )
        self._add(request, number, range(1, size + 1) or [None])
        call.say(_submitted_id(self._jobs[-1]))

    def _siblings(self, job: Job) -> list[Job]:
        return [other for other in self._jobs if other.number == job.number]

    def _has_finished(self, job: Job) -> bool:
        return all(other.state is State.ENDED for other in self._siblings(job))

    def _matching(self, call: Call, name: str, with_history: bool = False) -> list[Job]:
        """Complains if there is none."""
        name = name.removesuffix(".head") + ".head"
        jobs = [job for job in self._jobs if name in (self._own_name(job), _submitted_id(job))]
        if jobs and (with_history or not self._has_finished(jobs[0])):
            return jobs
        if not jobs or not self.keeps_history:
            call.complain(f"{call.name}: Unknown Job Id {name}", _UNKNOWN)
        elif call.name == "qdel":
            call.complain(f"qdel: Job has finished {name}", _FINISHED)
        else:
            advice = "use -x or -H to obtain historical job information"
            call.complain(f"qstat: {name} Job has finished, {advice}", _FINISHED)
        return []

    def _qstat(self, call: Call) -> None:
        given, names = getopt.getopt(call.words, "BQftx")
        flags = dict(given)
        assert "-f" in flags, call.words
        if "-B" in flags:
            server = {"server_state": "Active", "max_run": _for_each_user(self._most_running), "default_queue": "workq"}
            call.stdout = _printed("Server: head", {**server, "max_array_size": self.largest_array})
            return
        if "-Q" in flags:
            queue = {"queue_type": "Execution", "max_queued": _for_each_user(self._most_queued)}
            call.stdout = _printed("Queue: workq", queue)
            return
        for name in names:
            if "-x" in flags and not self.keeps_history:
                call.complain(f"qstat: PBS is not configured to maintain job history {name}", 0)
                continue
            jobs = self._matching(call, name, "-x" in flags)
            if jobs and "[]" in name:
                call.stdout += _printed(f"Job Id: {_submitted_id(jobs[0])}", self._shared_record(jobs[0]))
            if "-t" in flags or "[]" not in name:
                call.stdout += "".join(_printed(f"Job Id: {self._own_name(job)}", self._record(job)) for job in jobs)

    def _shared_record(self, job: Job) -> Record:
        """An array's record. A job that does not run shows it too, so no element says why it waits once one has run."""
        request = job.request
        began = [other.started for other in self._siblings(job) if other.runs and other.index]
        reason = "User has reached server running job limit." if self._is_at_cap() else None
        return {
            "Job_Name": request.name,
            "Job_Owner": "root@head",
            "job_state": "F" if self._has_finished(job) else "B" if began else "Q",
            "queue": "workq",
            "Hold_Types": "n",
            "Output_Path": f"head:{_output(job, None)}",
            **{f"Resource_List.{name}": value for name, value in request.resources.items()},
            "Resource_List.walltime": request.seconds and _clock(request.seconds),
            "Variable_List": ",".join(f"{name}={value}" for name, value in request.env.items()).replace("\n", " "),
            "comment": f"Job Array Began at {_date(min(began))}"
            if began
            else f"Not Running: {reason or 'Not enough free nodes available'}",
        }

    def _record(self, job: Job) -> Record:
        record = self._shared_record(job)
        if not self._has_finished(job):
            record["job_state"] = {State.QUEUED: "Q", State.RUNNING: "R", State.ENDED: "X"}[job.state]
        if not job.hosts:
            return record | ({"comment": "Subjob finished" if job.index else None} if job.ended else {})
        cpus = job.request.cpus_per_node
        status = job.tasks[0].popen.returncode if job.state is State.ENDED else None
        if job.ending is Ending.CANCEL:
            outcome = " and terminated by root@head"
        elif status is None:
            outcome = ""
        elif job.ending is Ending.LIMIT:
            outcome = " and exceeded resource walltime"
        else:
            outcome = " and failed" if status else " and finished"
        if status is not None:
            record["Exit_status"] = -29 if job.ending is Ending.LIMIT else status if status >= 0 else 256 - status
        chunks = "+".join(f"({host.name}:ncpus={cpus})" for host in job.hosts)
        return record | {
            "resources_used.walltime": _clock(job.seconds_used),
            "exec_host": "+".join(f"{host.name}/0{f'*{cpus}' if cpus > 1 else ''}" for host in job.hosts),
            "Output_Path": f"head:{_output(job, job.index)}",
            "comment": f"Job run at {_date(job.started)} on {chunks}{outcome}",
            "run_count": job.runs,
        }

    def _qselect(self, call: Call) -> None:
        options = dict(getopt.getopt(call.words, "Ts:u:")[0])
        jobs = {None: self._active(), "R": self._in(State.RUNNING)}[options.get("-s")]
        call.say(*dict.fromkeys(map(self._own_name if "-T" in options else _submitted_id, jobs)))

    def _qdel(self, call: Call) -> None:
        for name in call.words:
            for job in self._matching(call, name):
                if job.state is not State.ENDED:
                    self._end(job, Ending.CANCEL)

    def _pbsdsh(self, call: Call) -> None:
        """Its tasks get the variables of the submission, and none of the script's. It succeeds whatever they do."""
        options, command = getopt.getopt(call.words, "n:")
        job = self._named(call.env["PBS_JOBID"])
        lines = _node_lines(job)
        tasks = []
        for node in [lines[int(options[0][1]) % len(lines)]] if options else lines:
            env = self._variables(job, node, f"{node << 29 | len(job.tasks) + 1:08X}")
            tasks.append(Task(job.hosts[node], command, env, self._home, self._spool(job), relayed=True))
            job.tasks.append(tasks[-1])
        self._wait_for(tasks)

    def _pbs_rstat(self, call: Call) -> None:
        """There are no reservations. rdv tells PBS from Torque by this command's presence."""


def _submitted_id(job: Job) -> str:
    return f"{job.number}{'[]' if job.index else ''}.head"


def _in_select(request: Request, name: str) -> int | None:
    return number_in(rf"{name}=(\d+)", request.resources["select"])


def _node_lines(job: Job) -> list[int]:
    """For each line of the node file, its host's position in the job."""
    return [node for node in range(len(job.hosts)) for _ in range(_in_select(job.request, "mpiprocs") or 1)]


def _output(job: Job, index: int | None) -> Path:
    return job.request.folder / job.request.output.replace("^array_index^", str(index or "^array_index^"))


def _for_each_user(most: int | None) -> str | None:
    return None if most is None else f"[u:PBS_GENERIC={most}]"


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 3600:02}:{int(seconds) // 60 % 60:02}:{int(seconds) % 60:02}"


def _date(when: float) -> str:
    return time.strftime("%a %b %d at %H:%M", time.localtime(when))


def _printed(title: str, record: Mapping[str, object]) -> str:
    """A long line is folded, even within a word."""
    lines = [f"    {name} = {value}" for name, value in record.items() if value is not None]
    folded = ["\n\t".join([line[:79], *re.findall(".{1,70}", line[79:])]) for line in lines]
    return "\n".join([title, *folded, "", ""])
