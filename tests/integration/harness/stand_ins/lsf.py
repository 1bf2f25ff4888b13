"""LSF, as its descendant volclava has it."""

import getopt
import re
import time
from collections import Counter
from pathlib import Path
from signal import SIGCONT, SIGINT, SIGKILL, SIGTERM, SIGUSR2
from typing import ClassVar

from ..hosts import Host
from ..process import ProcessEntry
from .commands import Call, Refusal, number_in
from .jobs import Ending, Job, Request, State, Task
from .stand_in import StandIn

_FAILURE = 255
_KILL = [(0, SIGCONT), (0, SIGINT), (10, SIGTERM), (20, SIGKILL)]
# LSF waits for ten minutes.
_SECONDS_AFTER_LIMIT = 90
_BSUB_LETTERS = "J:n:o:q:R:W:x"


class Lsf(StandIn):
    name = "lsf"
    commands = ("bsub", "bjobs", "bkill", "bparams", "bqueues", "busers")
    end_signals: ClassVar = {
        Ending.LIMIT: [(0, SIGUSR2), *((_SECONDS_AFTER_LIMIT + delay, number) for delay, number in _KILL)],
        Ending.CANCEL: _KILL,
        Ending.REQUEUE: _KILL,
    }
    seconds_to_requeue = 1.5

    largest_array = 1000
    _most_pending: int | None = None

    def cap_running_jobs(self, count: int) -> None:
        """LSF caps slots, so this suits jobs of one CPU."""
        self._most_running = count

    def cap_queued_jobs(self, count: int) -> None:
        """Running jobs do not count."""
        self._most_pending = count

    def install_blaunch(self) -> None:
        """Only IBM's LSF has it, so it follows IBM's manual and not a run."""
        self._server.add("blaunch")

    def _own_name(self, job: Job) -> str:
        return f"{job.number}.{job.index}" if job.index else str(job.number)

    def _receivers(self, task: Task) -> list[ProcessEntry]:
        return task.family()

    def _spool(self, job: Job) -> Path:
        return self.state / f"{self._own_name(job)}.out"

    def _launch(self, job: Job) -> list[Task]:
        request = job.request
        env = request.env | {
            "LSB_JOBID": str(job.number),
            "LSB_JOBINDEX": str(job.index or 0),
            "LSB_JOBNAME": _with_index(request.name, job),
            "LSB_HOSTS": " ".join(_slots(job)),
            "LSB_MCPU_HOSTS": "".join(f"{host.name} {request.cpus_per_node} " for host in job.hosts),
            "LSB_OUTPUTFILE": _output(job),
            "LSB_QUEUE": "normal",
            "LS_SUBCWD": str(request.folder),
        }
        # The script is the child of a shell that outlives the signals.
        command = ["/bin/sh", "-c", 'trap : HUP INT USR1 USR2 TERM; "$@"; exit $?', "sh", *request.command]
        return [Task(job.hosts[0], command, env, request.folder, self._spool(job))]

    def _clean_up(self, job: Job) -> None:
        status = job.tasks[0].shell_status
        report = (
            f"Sender: LSF System <root@{job.hosts[0].name}>\n"
            f"Subject: Job {_id(job)}: <{_with_index(job.request.name, job)}> {'Exited' if status else 'Done'}\n\n"
            f"Your job looked like:\n\n{'-' * 60}\n# LSBATCH: User input\n{_script(job)}\n{'-' * 60}\n\n"
            f"{f'Exited with exit code {status}' if status else 'Successfully completed'}.\n\n"
            "The output (if any) follows:\n\n"
        )
        with (job.request.folder / _output(job)).open("ab") as output:
            output.write(report.encode() + self._spool(job).read_bytes())
        self._spool(job).unlink()

    def _bsub(self, call: Call) -> None:
        given = [call.directives("#BSUB", _BSUB_LETTERS), getopt.getopt(call.words, _BSUB_LETTERS)[0]]
        if any([flag for flag, _ in some].count("-R") > 1 for some in given):
            raise Refusal("Invalid syntax; the -R option was used more than once.\n. Job not submitted.", _FAILURE)
        options = dict(given[0] + given[1])
        if options.get("-q", "normal") != "normal":
            raise Refusal(f"{options['-q']}: No such queue. Job not submitted.", _FAILURE)
        name, requirement, slots = options.get("-J", "job"), options.get("-R", ""), int(options.get("-n", 1))
        size = number_in(r"\[1-(\d+)\]$", name) or 0
        # An array that is too large silently becomes one plain job.
        size = size if size <= self.largest_array else 0
        number = self._take_number()
        while self._most_pending is not None and len(self._in(State.QUEUED)) + (size or 1) > self._most_pending:
            if "LSB_NTRIES" in call.env or not self._is_up:
                raise Refusal("User <root>: Pending job threshold reached. Job not submitted.", _FAILURE)
            call.complain("User <root>: Pending job threshold reached. Retrying in 60 seconds...", 0)
            self._lock.wait_for(lambda: not self._is_up, 60)
        (script := self.state / f"{number}.shell").write_text(call.stdin)
        per_node = number_in(r"span\[ptile=(\d+)\]", requirement) or slots
        hours, _, minutes = options.get("-W", "0").rpartition(":")
        request = Request(
            name=name.partition("[")[0] if size else name,
            command=["/bin/sh", str(script)],
            env=call.env,
            folder=Path(call.folder),
            output=options.get("-o", "/dev/null"),
            nodes=slots // per_node,
            cpus_per_node=per_node,
            seconds=(int(hours or 0) * 60 + int(minutes)) * 60 or None,
            excluded_hosts=re.findall(r"hname!=([\w.-]+)", requirement),
        )
        self._add(request, number, range(1, size + 1) or [None])
        call.say(f"Job <{number}> is submitted to default queue <normal>.")

    def _matching(self, name: str) -> list[Job]:
        return [job for job in self._jobs if name in (str(job.number), _id(job))]

    def _bjobs(self, call: Call) -> None:
        if "-noheader" in call.words:
            raise Refusal("bjobs: invalid option -- 'n'\nUsage: bjobs [-h] [-V] [-w |-l |-UF] [-a] [-d]", _FAILURE)
        if call.words == ["-r", "-w"]:
            self._list_running(call)
            return
        form, *names = call.words
        assert form == "-UF", call.words
        jobs = [job for name in names for job in self._matching(name)] if names else self._active()
        call.stdout = f"{'-' * 78}\n".join(map(self._record, jobs))
        for name in names:
            if not self._matching(name):
                call.complain(f"Job <{name}> is not found", _FAILURE)
        if not jobs and not names:
            raise Refusal("No unfinished job found", _FAILURE)

    def _list_running(self, call: Call) -> None:
        call.say("JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME")
        for job in self._in(State.RUNNING):
            hosts, name = ":".join(_slots(job)), _with_index(job.request.name, job)
            when = time.strftime("%b %e %H:%M", time.localtime(job.submitted))
            call.say(f"{job.number:<7} root    RUN   normal     head        {hosts:11} {name:10} {when}")

    def _record(self, job: Job) -> str:
        request = job.request
        status = job.tasks[0].popen.returncode if job.tasks else None
        state = {State.QUEUED: "PEND", State.RUNNING: "RUN", State.ENDED: "DONE" if status == 0 else "EXIT"}[job.state]
        command = _script(job).strip().replace("\n", ";")[:234]
        lines = [
            "",
            f"Job <{_id(job)}>, Job Name <{_with_index(request.name, job)}>, User <root>, Project <default>, "
            f"Status <{state}>, Queue <normal>, Command <{command}>",
            _event(job.submitted, f"Submitted from host <head>, CWD <{request.folder}>, ")
            + f"Output File <{request.output}>;",
        ]
        if job.hosts:
            slots, hosts = len(_slots(job)), " ".join(f"<{name}>" for name in _slots(job))
            lines.append(
                _event(job.started, f"[{job.index}] started" if job.index else "Started")
                + f" {slots} Task(s) on Host(s) {hosts}, Allocated {slots} Slot(s) on Host(s) {hosts}, "
                f"Execution Home </root>, Execution CWD <{request.folder}>;"
            )
        if job.state is State.QUEUED:
            reasons = Counter(filter(None, (self._obstacle(job, host) for host in self.hosts)))
            if self._is_at_cap():
                reasons = Counter(["The user has reached his/her job slot limit"])
            lines.append(" PENDING REASONS:")
            lines += [f" {reason}: {count} host{'s' * (count > 1)};" for reason, count in reasons.items()]
        elif job.state is State.ENDED:
            lines.append(_event(job.ended, f"{_outcome(status)}. The CPU time used is 0.0 seconds."))
        if request.seconds:
            lines += ["", f"{' RUNLIMIT':25}", f" {request.seconds / 60:.1f} min".ljust(25)]
        return "\n".join([*lines, "", " SCHEDULING PARAMETERS:", ""])

    def _obstacle(self, job: Job, host: Host) -> str | None:
        if host.name in self._closed:
            return "Closed by LSF administrator"
        if host.name in job.request.excluded_hosts:
            return "Job's resource requirements not satisfied"
        return "Job slot limit reached" if self._is_busy(host) else None

    def _bkill(self, call: Call) -> None:
        for name in call.words:
            jobs = [job for job in self._matching(name) if job in self._active()]
            for job in jobs:
                self._end(job, Ending.CANCEL)
            if not jobs:
                problem = "Job has already finished" if self._matching(name) else "No matching job found"
                call.complain(f"Job <{name}>: {problem}", _FAILURE)
            elif name != _id(jobs[0]):
                call.complain(f"Job <{name}>: Operation is in progress", _FAILURE)
            else:
                call.say(f"Job <{name}> is being terminated")

    def _bparams(self, call: Call) -> None:
        if call.words == ["-l"]:
            call.say("The maximum number of jobs in a job array.", f"    MAX_JOB_ARRAY_SIZE = {self.largest_array}")
        elif call.words:
            raise Refusal("Usage: bparams [-h] [-V] [-l]", _FAILURE)
        else:
            call.say("Default Queues:  normal", "Job Dispatch Interval:  1 seconds")

    def _bqueues(self, call: Call) -> None:
        if call.words == ["-l", "normal"]:
            call.say("", "QUEUE: normal", "  -- For normal jobs.  This is the default queue.")
            return
        assert call.words == ["-w", "normal"], call.words
        call.say(
            "QUEUE_NAME      PRIO STATUS          MAX JL/U JL/P JL/H NJOBS  PEND   RUN  SUSP ",
            "normal           30  Open:Active       -    -    -    -     0     0     0     0",
        )

    def _busers(self, call: Call) -> None:
        assert not call.words, call.words
        call.say(
            "USER/GROUP          JL/P    MAX  NJOBS   PEND    RUN  SSUSP  USUSP    RSV ",
            f"root                   - {self._most_running or '-':>6}      0      0      0      0      0      0",
        )

    def _blaunch(self, call: Call) -> None:
        assert call.words[:2] == ["-no-shell", "-z"], call.words
        job = self._named(f"{call.env['LSB_JOBID']}.{call.env['LSB_JOBINDEX']}".removesuffix(".0"))
        hosts = {host.name: host for host in job.hosts}
        tasks = []
        for number, name in enumerate(call.words[2].split(), 1):
            env = call.env | {"LSF_PM_TASKID": str(number)}
            tasks.append(Task(hosts[name], call.words[3:], env, Path(call.folder), self._spool(job), relayed=True))
        job.tasks += tasks
        self._wait_for(tasks)
        call.status = max(task.shell_status for task in tasks) if self._is_up else _FAILURE


def _with_index(text: str, job: Job) -> str:
    return f"{text}[{job.index}]" if job.index else text


def _id(job: Job) -> str:
    return _with_index(str(job.number), job)


def _slots(job: Job) -> list[str]:
    return [host.name for host in job.hosts for _ in range(job.request.cpus_per_node)]


def _script(job: Job) -> str:
    return Path(job.request.command[-1]).read_text()


def _output(job: Job) -> str:
    return job.request.output.replace("%J", str(job.number)).replace("%I", str(job.index or 0))


def _event(when: float, text: str) -> str:
    return f"{time.strftime('%a %b %e %H:%M:%S', time.localtime(when))}: {text}"


def _outcome(status: int | None) -> str:
    if status is None:
        return "Exited"
    if status < 0:
        return f"Exited by signal {-status}"
    return f"Exited with exit code {status}" if status else "Done successfully"
