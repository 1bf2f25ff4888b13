"""One started process, and waiting with a time limit."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

# Generous, for a loaded machine: only a failing test ever waits this long.
PATIENCE = 60.0

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Returns the first true value of `condition`, or fails the test with `what`."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s in vain for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


class Process:
    """Its output goes to files, so that it never blocks on a full pipe."""

    def __init__(self, label: str, popen: "subprocess.Popen[bytes]", output: Path) -> None:
        self.label = label
        self.popen = popen
        self.pid = popen.pid
        self.stdout_path = output.with_suffix(".out")
        self.stderr_path = output.with_suffix(".err")

    def __repr__(self) -> str:
        return f"<{self.label}>"

    @property
    def stdout(self) -> str:
        return self.stdout_path.read_bytes().decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_path.read_bytes().decode(errors="replace")

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def take_stdout(self) -> str:
        """Leaves it out of a failure's report, which polling would bury."""
        text = self.stdout
        self.stdout_path.write_text("")
        return text

    @property
    def returncode(self) -> int | None:
        """None while it runs; negative if a signal ended it."""
        return self.popen.poll()

    @property
    def running(self) -> bool:
        return self.returncode is None

    def wait(self, timeout: float = PATIENCE) -> int:
        wait_until(lambda: not self.running, f"the end of {self}", timeout)
        return self.popen.wait()

    def succeeds(self, timeout: float = PATIENCE) -> "Process":
        status = self.wait(timeout)
        assert status == 0, f"{self} exited with {status}:\n{self.stderr[-2000:]}"
        return self

    def fails(self, pattern: str, status: int | None = None, timeout: float = PATIENCE) -> "Process":
        """Expects a non-zero exit, or just `status`, and `pattern` on stderr.

        An MPI that notices a fault writes its own message in pieces, so a line of the job's may start in mid-line.
        """
        actual = self.wait(timeout)
        assert actual != 0 and status in (None, actual), f"{self} exited with {actual}:\n{self.stderr[-2000:]}"
        assert re.search(pattern, self.stderr, re.MULTILINE), f"{self} never said {pattern!r}:\n{self.stderr[-2000:]}"
        return self

    def wait_for(self, pattern: str, timeout: float = PATIENCE) -> re.Match[str]:
        """Waits for `pattern` on stdout or stderr. Fails at once if the process ends without it."""

        def search() -> re.Match[str] | None:
            ended = not self.running
            match = re.search(pattern, self.output, re.MULTILINE)
            assert match or not ended, f"{self} exited with {self.returncode} and never said {pattern!r}"
            return match

        return wait_until(search, f"{pattern!r} from {self}", timeout)

    def write(self, text: str) -> None:
        """For a process started with `stdin=subprocess.PIPE`."""
        assert self.popen.stdin
        self.popen.stdin.write(text.encode())
        self.popen.stdin.flush()

    def close_stdin(self) -> None:
        assert self.popen.stdin
        self.popen.stdin.close()

    def signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def stop(self) -> int:
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        """SIGKILL to this process alone."""
        self.signal(signal.SIGKILL)
        self.wait()

    def kill_tree(self) -> None:
        """SIGKILL to this process and all below it, as a scheduler ends a job."""
        doomed = descendants(self.pid)
        self.signal(signal.SIGKILL)
        kill_all(doomed)
        self.wait()

    def report(self) -> str:
        state = "still running" if self.running else f"exit status {self.returncode}"
        streams = (("stdout", self.stdout), ("stderr", self.stderr))
        return f"{self.label} ({state})\n" + "".join(f"[{name}]\n{text[-6000:]}" for name, text in streams if text)


@dataclass(frozen=True)
class ProcessEntry:
    """Any living process, as /proc showed it. Its ids are the test's view, not its host's."""

    pid: int
    parent: int
    name: str
    cpu_seconds: float
    command: str

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)

    @property
    def running(self) -> bool:
        return look_at(self.pid) is not None


def look_at(pid: int) -> ProcessEntry | None:
    """None if the process has ended. It holds its sockets until its last thread has."""
    try:
        head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")
        command = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ").strip()
    except (FileNotFoundError, ProcessLookupError):
        return None
    fields = tail.split()
    if not fields or (fields[0] in "ZX" and int(fields[17]) <= 1):
        return None
    cpu_seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return ProcessEntry(pid, int(fields[1]), head.partition("(")[2], cpu_seconds, command)


def kill_all(doomed: list[ProcessEntry]) -> None:
    """Returns once they have ended, which on a loaded machine is well after the signal."""
    for entry in doomed:
        entry.signal(signal.SIGKILL)
    wait_until(lambda: not any(entry.running for entry in doomed), "the killed processes to end")


def descendants(pid: int) -> list[ProcessEntry]:
    children: dict[int, list[ProcessEntry]] = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and (entry := look_at(int(name))):
            children.setdefault(entry.parent, []).append(entry)
    found = children.pop(pid, [])
    for entry in found:
        found.extend(children.pop(entry.pid, []))
    return found
