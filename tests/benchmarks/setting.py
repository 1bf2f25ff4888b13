"""What every measure is given: its sizes, fresh clusters, and meters for their processes."""

import contextlib
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Cluster, Host, wait_until
from harness.process import look_at

HERE = Path(__file__).resolve().parent
# Seconds that any one step may take.
PATIENCE = 900

# Waiting ranks yield the processor, which Linux honours only within a session. In sessions of their own, 64 ranks
# on a few cores would each spin away whole time slices, which measures only the crowding.
CROWDED: dict[str, Any] = {"own_session": False}


@dataclass(frozen=True)
class Setting:
    folder: Path
    runs: int
    start_hosts: int
    busy_seconds: int
    waiting_seconds: int
    lookups: int
    wire_up_hosts: tuple[int, ...]
    ranks_per_host: int
    join_hosts: int
    names: int
    restart_hosts: tuple[int, int]
    held_hosts: int
    steps: int
    output_bytes: int
    staged_bytes: int
    staged_files: int
    mean_ranks: int
    exchange_hosts: tuple[int, ...]
    without: tuple[str, ...]
    plot: Path | None

    @property
    def quick_runs(self) -> int:
        """For measures that take little time and vary much."""
        return 3 * self.runs - 2

    def has(self, peer: str, program: Path) -> bool:
        return program.exists() and peer not in self.without

    @contextlib.contextmanager
    def cluster(self) -> Iterator[Cluster]:
        """Whatever still runs at its end is killed."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            cluster = Cluster(Path(folder), self.folder)
            try:
                yield cluster
            except AssertionError:
                print(cluster.report()[-4000:], file=sys.stderr)
                raise
            finally:
                _kill_and_reap(cluster)
                cluster.close()


def _kill_and_reap(cluster: Cluster) -> None:
    """A host cannot end while an orphan that entered it from outside, as mpirun's daemons do, is not reaped."""

    def all_gone() -> bool:
        remaining = cluster.processes()
        for entry in remaining:
            entry.signal(signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        return not remaining

    wait_until(all_gone, "killed processes to end")


def remote_shell(cluster: Cluster, hosts: list[Host]) -> Path:
    """In the place of ssh, and without its cost."""
    shell = cluster.folder / "enter-host"
    cases = "".join(f"{host.name}) pid={_first_process(host)};; " for host in hosts)
    shell.write_text(
        f'#!/bin/sh\ncase $1 in {cases}esac\nshift\nexec nsenter -t "$pid" -n -m -u -i -p --wdns="$PWD" sh -c "$*"\n'
    )
    shell.chmod(0o755)
    return shell


def _first_process(host: Host) -> int:
    pids: set[int] = vars(host)["own_pids"]
    return next(pid for pid in pids if (entry := look_at(pid)) and entry.parent in pids)


def cpu_seconds(pid: int) -> float:
    """Of all threads, to the nanosecond. The clock's id is what clock_getcpuclockid gives."""
    return time.clock_gettime(~pid << 3 | 2)


def status_number(pid: int, name: str) -> int:
    match = re.search(rf"^{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    assert match
    return int(match[1])
