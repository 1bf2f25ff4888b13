"""What all stand-ins share: a queue, and a thread that starts, signals and ends its jobs."""

import os
import signal
import threading
import time
import traceback
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar

from ..cluster import Cluster
from ..hosts import Host
from ..process import ProcessEntry
from ..schedulers import Scheduler
from .commands import Call, CommandServer, Refusal
from .jobs import Ending, Job, Request, State, Task

_SECONDS_PER_CYCLE = 0.05


class StandIn(Scheduler):
    """A job gets the first hosts that are free, open and not excluded.

    A subclass has a method `_NAME` for each of its commands. Those and its other private methods run under the lock.
    """

    commands: ClassVar[Sequence[str]]
    # The signals that end a job, each after its delay in seconds.
    end_signals: ClassVar[Mapping[Ending, Sequence[tuple[float, signal.Signals]]]]
    first_number: ClassVar[int] = 1
    # How long a job that is being requeued shows as ended.
    seconds_to_requeue: ClassVar[float] = 0

    def __init__(self, cluster: Cluster, hosts: list[Host] | None = None) -> None:
        super().__init__(cluster, hosts)
        self.calls: list[Call] = []
        self._jobs: list[Job] = []
        self._closed: set[str] = set()
        self._most_running: int | None = None
        self._next_number = self.first_number
        self._times_left: list[float] = []
        self._faults: list[str] = []
        self._is_up = True
        self._lock = threading.Condition()
        self._server = CommandServer(self.state / "bin", self.commands, self._answer)
        cluster.env["PATH"] = f"{self._server.folder}:{cluster.env['PATH']}"
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def queue(self) -> list[str]:
        with self._lock:
            return [f"{self._own_name(job)} {job.state.name}" for job in self._active()]

    def close_host(self, host: str) -> None:
        with self._lock:
            self._closed.add(host)

    def open_host(self, host: str) -> None:
        with self._lock:
            self._closed.remove(host)

    def requeue(self, scheduler_job: str) -> None:
        with self._lock:
            self._end(self._named(scheduler_job), Ending.REQUEUE)

    def cancel(self, scheduler_job: str) -> None:
        with self._lock:
            self._end(self._named(scheduler_job), Ending.CANCEL)

    def cancel_all(self) -> None:
        with self._lock:
            for job in self._active():
                self._end(job, Ending.CANCEL)

    def reach_limits(self) -> None:
        """The running jobs have used up their time, although they were told of more when they started."""
        with self._lock:
            for job in self._in(State.RUNNING):
                assert job.request.seconds is not None
                job.started = time.time() - job.request.seconds

    def shorten_next_jobs(self, count: int, seconds: float) -> None:
        """The next jobs to start count as having run for so long that only `seconds` of their limit are left."""
        with self._lock:
            self._times_left = [seconds] * count

    def shut_down(self) -> None:
        with self._lock:
            self._is_up = False
            self._lock.notify_all()
        self._thread.join()
        self._server.close()
        # A host cannot end while a task of a failed test has not been waited for.
        for task in [task for job in self._jobs for task in job.tasks]:
            task.popen.kill()
            task.popen.wait()
        assert not self._faults, "\n".join(self._faults)

    @abstractmethod
    def _own_name(self, job: Job) -> str:
        """The job's `scheduler_job` in rdv's status."""

    @abstractmethod
    def _launch(self, job: Job) -> list[Task]: ...

    @abstractmethod
    def _receivers(self, task: Task) -> list[ProcessEntry]:
        """The processes that the scheduler's signals reach."""

    def _is_over(self, job: Job) -> bool:
        return not any(task.running for task in job.tasks)

    def _announce_limit(self, job: Job) -> None:
        """Runs just before the first signal."""

    def _clean_up(self, job: Job) -> None:
        """Runs after each run of a job."""

    def _in(self, state: State) -> list[Job]:
        return [job for job in self._jobs if job.state is state]

    def _active(self) -> list[Job]:
        return [job for job in self._jobs if job.state is not State.ENDED or job.ending is Ending.REQUEUE]

    def _named(self, own_name: str) -> Job:
        return next(job for job in self._jobs if self._own_name(job) == own_name)

    def _take_number(self) -> int:
        self._next_number += 1
        return self._next_number - 1

    def _add(self, request: Request, number: int, indices: Iterable[int | None]) -> None:
        self._jobs += [Job(request, number, index) for index in indices]

    def _is_at_cap(self) -> bool:
        return self._most_running is not None and len(self._in(State.RUNNING)) >= self._most_running

    def _is_busy(self, host: Host) -> bool:
        return any(host in job.hosts for job in self._in(State.RUNNING))

    def _wait_for(self, tasks: Sequence[Task]) -> None:
        self._lock.wait_for(lambda: not self._is_up or not any(task.running for task in tasks))

    def _end(self, job: Job, ending: Ending) -> None:
        if job.state is State.RUNNING and job.ending is None:
            job.told_to_end = time.time()
            job.signals = [(job.told_to_end + delay, number) for delay, number in self.end_signals[ending]]
        elif job.state is State.QUEUED:
            job.state, job.ended = State.ENDED, time.time()
        job.ending = ending

    def _signal(self, job: Job, number: int) -> None:
        for entry in [entry for task in job.tasks for entry in self._receivers(task)]:
            entry.signal(number)

    def _start(self, job: Job) -> None:
        barred = self._closed.union(job.request.excluded_hosts)
        free = [host for host in self.hosts if host.name not in barred and not self._is_busy(host)]
        if len(free) < job.request.nodes or self._is_at_cap():
            return
        job.state, job.hosts, job.started = State.RUNNING, free[: job.request.nodes], time.time()
        if self._times_left and job.request.seconds:
            job.started -= job.request.seconds - self._times_left.pop()
        job.runs += 1
        job.tasks = self._launch(job)

    def _take_due_signals(self, job: Job) -> list[tuple[ProcessEntry, int]]:
        if job.ending is None and job.seconds_left is not None and job.seconds_left <= 0:
            self._announce_limit(job)
            self._end(job, Ending.LIMIT)
        due = []
        while job.signals and job.signals[0][0] <= time.time():
            number = job.signals.pop(0)[1]
            due += [(entry, number) for task in job.tasks for entry in self._receivers(task)]
        return due

    def _cycle(self) -> None:
        # Finding a job's processes is slow. All are found first, so that jobs that end together get their signals
        # together, as they do from the daemons of separate hosts.
        for entry, number in [due for job in self._in(State.RUNNING) for due in self._take_due_signals(job)]:
            entry.signal(number)
        for job in self._in(State.RUNNING):
            if self._is_over(job):
                job.state, job.ended, job.signals = State.ENDED, time.time(), []
                self._clean_up(job)
        for job in self._in(State.ENDED):
            if job.ending is Ending.REQUEUE and time.time() >= job.ended + self.seconds_to_requeue:
                job.state, job.ending, job.hosts, job.tasks = State.QUEUED, None, [], []
        for job in self._in(State.QUEUED):
            self._start(job)

    def _run(self) -> None:
        with self._lock:
            while self._is_up and self._goes_well(self._cycle):
                self._lock.notify_all()
                self._lock.wait(_SECONDS_PER_CYCLE)

    def _answer(self, call: Call) -> None:
        def run() -> None:
            try:
                getattr(self, f"_{call.name}")(call)
            except Refusal as refusal:
                call.complain(str(refusal), refusal.status)

        with self._lock:
            self.calls.append(call)
            if not self._goes_well(run):
                call.complain(f"the stand-in cannot answer {call.name} {call.words}", os.EX_SOFTWARE)

    def _goes_well(self, action: Callable[[], None]) -> bool:
        """rdv gets over many a failed command, so one that a stand-in does not know must fail the test by itself."""
        try:
            action()
        except Exception:
            self._faults.append(traceback.format_exc())
            return False
        return True
