"""Flux with its simple scheduler. It has no caps, does not requeue, and gives no reason for closed hosts."""

import getopt
import json
import re
import time
from pathlib import Path
from signal import SIGALRM, SIGKILL, SIGTERM
from typing import ClassVar

from ..process import ProcessEntry
from .commands import Call, Refusal
from .jobs import Ending, Job, Request, State, Task
from .stand_in import StandIn

_DIGITS = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_SUBMIT_OPTIONS = "cc= job-name= ntasks= nodes= cores-per-task= output= setopt= time-limit= requires= exclusive"
_NO_LIMIT = 2**32 - 1
# How long a process that has survived the signals, and holds a task's descriptors, keeps its job from ending.
_SECONDS_FOR_SURVIVORS = 25


class Flux(StandIn):
    name = "flux"
    commands = ("flux",)
    end_signals: ClassVar = {Ending.LIMIT: [(0, SIGALRM), (5, SIGKILL)], Ending.CANCEL: [(0, SIGTERM), (5, SIGKILL)]}

    def _own_name(self, job: Job) -> str:
        return f"ƒ2sjk{_DIGITS[job.number // len(_DIGITS)]}{_DIGITS[job.number % len(_DIGITS)]}"

    def _receivers(self, task: Task) -> list[ProcessEntry]:
        """Once a task has died, the rest of its process group is left alone."""
        return task.process_group() if task.running else []

    def _launch(self, job: Job) -> list[Task]:
        request = job.request
        output = request.folder / request.output.replace("{{id}}", self._own_name(job))
        size = str(request.nodes)
        common = request.env | ({} if job.index is None else {"FLUX_JOB_CC": str(job.index)})
        common |= {"FLUX_JOB_ID": self._own_name(job), "FLUX_JOB_NNODES": size, "FLUX_JOB_SIZE": size}
        common |= {"FLUX_TASK_LOCAL_ID": "0", "PMI_SIZE": size, "CUDA_VISIBLE_DEVICES": "-1"}
        tasks = []
        for rank, host in enumerate(job.hosts):
            env = common | {"FLUX_TASK_RANK": str(rank), "PMI_RANK": str(rank)}
            tasks.append(
                Task(host, request.command, env, request.folder, output, relayed=True, socket_variable="PMI_FD")
            )
        return tasks

    def _is_over(self, job: Job) -> bool:
        if job.ending and time.time() >= job.told_to_end + _SECONDS_FOR_SURVIVORS:
            return True
        return not any(task.running or task.is_relaying for task in job.tasks)

    def _flux(self, call: Call) -> None:
        match call.words:
            case ["submit", *words]:
                self._submit(call, words)
            case ["jobs", *words]:
                self._list(call, words)
            case ["cancel", *names]:
                self._cancel(call, names)
            case ["getattr", "size"]:
                call.say(str(len(self.hosts) + 1))
            case ["job", "timeleft"]:
                left = self._named(call.env["FLUX_JOB_ID"]).seconds_left
                call.say(str(_NO_LIMIT if left is None else max(int(left), 0)))
            case ["job", "info", name, "jobspec"] if job := self._find(name):
                shell = {"options": {"output": {"stdout": {"type": "file", "path": job.request.output}}}}
                call.say(json.dumps({"attributes": {"system": {"environment": job.request.env, "shell": shell}}}))
            case _:
                raise AssertionError(call.words)

    def _find(self, name: str) -> Job | None:
        return next((job for job in self._jobs if self._own_name(job) == re.sub("^f", "ƒ", name)), None)

    def _submit(self, call: Call, words: list[str]) -> None:
        given, command = getopt.getopt(words, "t:", _SUBMIT_OPTIONS.split())
        options = dict(given)
        first, is_range, last = options.get("--cc", "").partition("-")
        if is_range and int(last) <= int(first):
            raise Refusal(f"flux-submit: ERROR: IDset(): Invalid argument: {options['--cc']}", 1)
        requirements = [text for flag, text in given if flag == "--requires"]
        excluded = [name for text in requirements for name in text.removeprefix("not host:").split(",")]
        for name in set(excluded) - {host.name for host in self.hosts}:
            raise Refusal(f"[Errno 1] host constraint contains invalid hosts: host '{name}' not found", 1)
        limit = options.get("-t", options.get("--time-limit", "0"))
        request = Request(
            name=options.get("--job-name", Path(command[0]).name),
            command=command,
            env=call.env,
            folder=Path(call.folder),
            output=options.get("--output", "/dev/null"),
            nodes=int(options.get("--nodes", 1)),
            seconds=int(limit.rstrip("smh")) * {"s": 1, "h": 3600}.get(limit[-1], 60) or None,
            excluded_hosts=excluded,
        )
        for index in range(int(first), int(last or first) + 1) if first else [None]:
            self._add(request, self._take_number(), [index])
            call.say(self._own_name(self._jobs[-1]))

    def _list(self, call: Call, words: list[str]) -> None:
        given, names = getopt.getopt(words, "", ["no-header", "count=", "name=", "filter=", "format="])
        options = dict(given)
        assert "--no-header" in options, words
        jobs = {None: self._active(), "running": self._in(State.RUNNING)}[options.get("--filter")]
        if names:
            jobs = [job for name in names if (job := self._find(name))]
        for job in jobs:
            if options.get("--name") in (None, job.request.name):
                call.say(self._formatted(job, options["--format"]))
        for name in names:
            if not self._find(name):
                call.complain(f"JobID {name} unknown", 0 if jobs else 1)

    def _formatted(self, job: Job, form: str) -> str:
        numbers = ",".join(host.name.removeprefix("node") for host in job.hosts)
        hosts = f"node[{numbers}]" if len(job.hosts) > 1 else "".join(host.name for host in job.hosts)
        fields = {"id": self._own_name(job), "name": job.request.name, "nodelist": hosts, "contextual_info": hosts}
        fields |= dict.fromkeys(["result", "returncode", "exception.type", "exception.note"], "")
        if job.state is State.QUEUED:
            fields["state"] = "SCHED"
            waits = [left for other in self._in(State.RUNNING) if (left := other.seconds_left)]
            if waits and job is self._in(State.QUEUED)[0]:
                fields["contextual_info"] = f"eta:{min(waits) / 60:.4g}m"
        elif job.state is State.RUNNING:
            fields["state"] = "CLEANUP" if job.ending else "RUN"
        else:
            status = max((task.shell_status for task in job.tasks), default=-128)
            fields |= {"state": "INACTIVE", "returncode": str(status), "result": "FAILED" if status else "COMPLETED"}
            if job.ending is Ending.CANCEL:
                fields |= {"result": "CANCELED", "exception.type": "cancel"}
            elif job.ending is Ending.LIMIT:
                fields |= {"result": "TIMEOUT", "exception.type": "timeout"}
                fields["exception.note"] = "resource allocation expired"
        return re.sub(r"\{(.*?)\}", lambda field: fields[field[1]], form)

    def _cancel(self, call: Call, names: list[str]) -> None:
        for name in names:
            job = self._find(name)
            if job and job.state is not State.ENDED:
                self._end(job, Ending.CANCEL)
            else:
                call.complain(f"flux-cancel: ERROR: {name}: {'job is inactive' if job else 'unknown job id'}", 1)
