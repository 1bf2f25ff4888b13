"""A stand-in's jobs, and their processes on the test hosts."""

import enum
import os
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..hosts import Host, PrivateHost
from ..isolation import join_namespace
from ..process import ProcessEntry, descendants

Variables = dict[str, str]


class State(enum.Enum):
    QUEUED = enum.auto()
    RUNNING = enum.auto()
    ENDED = enum.auto()


class Ending(enum.Enum):
    LIMIT = enum.auto()
    CANCEL = enum.auto()
    REQUEUE = enum.auto()


@dataclass(frozen=True)
class Request:
    name: str
    command: Sequence[str]
    env: Variables
    folder: Path
    output: str
    nodes: int = 1
    cpus_per_node: int = 1
    seconds: int | None = None
    excluded_hosts: Sequence[str] = ()
    resources: Variables = field(default_factory=dict)


class Task:
    """A process that the scheduler has started, in a session of its own.

    A relayed task gets a socket for its output, so it cannot find the file. `socket_variable` names a further
    descriptor of that socket.
    """

    def __init__(
        self,
        host: Host,
        command: Sequence[str],
        env: Variables,
        folder: Path,
        output: Path,
        *,
        relayed: bool = False,
        socket_variable: str | None = None,
    ) -> None:
        assert isinstance(host, PrivateHost)
        self.host = host
        self._relay: threading.Thread | None = None
        if relayed:
            ours, theirs = socket.socketpair()
            self._relay = threading.Thread(target=_relay, args=(ours, output), daemon=True)
            self._relay.start()
            stream = theirs.detach()
        else:
            stream = os.open(output, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        # Host.start is not for threads. As there, no process stands between this one and the command.
        enter = ["/usr/bin/nsenter", f"--target={host.init_pid}", "--net", "--uts", "--ipc", "--mount"]
        join_namespace(host.init_pid, "pid")
        try:
            self.popen = subprocess.Popen(
                [*enter, "/usr/bin/env", "--default-signal", f"--chdir={folder}", *command],
                env=env | ({socket_variable: str(stream)} if socket_variable else {}),
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                pass_fds=[stream] if socket_variable else [],
                start_new_session=True,
            )
        finally:
            join_namespace(os.getpid(), "pid")
            os.close(stream)

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    @property
    def is_relaying(self) -> bool:
        """True for as long as any process holds the socket."""
        return self._relay is not None and self._relay.is_alive()

    @property
    def shell_status(self) -> int:
        status = self.popen.wait()
        return status if status >= 0 else 128 - status

    def process_group(self) -> list[ProcessEntry]:
        return [entry for entry in self.host.processes() if _group_and_session(entry)[0] == self.popen.pid]

    def session(self) -> list[ProcessEntry]:
        return [entry for entry in self.host.processes() if _group_and_session(entry)[1] == self.popen.pid]

    def family(self) -> list[ProcessEntry]:
        """The process group, and the descendants that have left it."""
        return list({entry.pid: entry for entry in self.process_group() + descendants(self.popen.pid)}.values())


@dataclass
class Job:
    """A job, or one element of an array."""

    request: Request
    number: int
    index: int | None
    state: State = State.QUEUED
    hosts: list[Host] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    ending: Ending | None = None
    # Each signal that is yet to be sent, after its time.
    signals: list[tuple[float, int]] = field(default_factory=list)
    runs: int = 0
    submitted: float = field(default_factory=time.time)
    started: float = 0
    told_to_end: float = 0
    ended: float = 0

    @property
    def seconds_used(self) -> float:
        return (self.ended if self.state is State.ENDED else time.time()) - self.started

    @property
    def seconds_left(self) -> float | None:
        return None if self.request.seconds is None else self.request.seconds - self.seconds_used


def _relay(source: socket.socket, output: Path) -> None:
    with source, output.open("ab", buffering=0) as file:
        while data := source.recv(1 << 16):
            file.write(data)


def _group_and_session(entry: ProcessEntry) -> tuple[int, int]:
    try:
        return os.getpgid(entry.pid), os.getsid(entry.pid)
    except ProcessLookupError:
        return 0, 0
