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

from harness import Cluster, wait_until

HERE = Path(__file__).resolve().parent
# Seconds that any one step may take.
PATIENCE = 150


@dataclass(frozen=True)
class Setting:
    folder: Path
    runs: int
    start_hosts: int
    waiting_seconds: int
    lookups: int
    wire_up_hosts: tuple[int, ...]
    ranks_per_host: int
    join_hosts: int
    names: int
    without: tuple[str, ...]
    plot: Path | None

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


def cpu_seconds(pid: int) -> float:
    """Of all threads, to the nanosecond. The clock's id is what clock_getcpuclockid gives."""
    return time.clock_gettime(~pid << 3 | 2)


def status_number(pid: int, name: str) -> int:
    match = re.search(rf"^{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    assert match
    return int(match[1])
