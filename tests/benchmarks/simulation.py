"""A server, and the processes in hosts/ that play its hosts."""

import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, Cluster, Process
from harness.paths import MPI_DIR
from setting import PATIENCE, cpu_seconds

_SERVERS = MPI_DIR / "servers/usr/bin"
_PORT = 7000


@dataclass(frozen=True)
class System:
    name: str
    server: Path
    # Returns once it serves, with the address to give to the hosts.
    serve: Callable[[Cluster, Path], tuple[Process, object]]

    @property
    def hosts_program(self) -> Path:
        return BUILD / "benchmarks" / f"{self.name.lower()}_hosts"

    @property
    def installed(self) -> bool:
        return self.server.exists() and self.hosts_program.exists()


def _serve_rdv(cluster: Cluster, _: Path) -> tuple[Process, object]:
    server = cluster.server()
    cluster.rdv("publish", "serving", "yes").succeeds()
    # Real hosts would not reach it at its loopback address too.
    return server, server.uri_at(server.addresses[0])


def _serve_redis(cluster: Cluster, program: Path) -> tuple[Process, object]:
    server = cluster.head.start(program, "--bind", "127.0.0.1", "--port", _PORT, "--save", "", "--tcp-backlog", 4096)
    server.wait_for("Ready to accept connections")
    return server, _PORT


def _serve_tcpstore(cluster: Cluster, program: Path) -> tuple[Process, object]:
    server = cluster.head.start(program, _PORT)
    server.wait_for("^serving")
    return server, _PORT


def _serve_etcd(cluster: Cluster, program: Path) -> tuple[Process, object]:
    url = f"http://127.0.0.1:{_PORT}"
    server = cluster.head.start(program, "--listen-client-urls", url, "--advertise-client-urls", url)
    server.wait_for("serving insecure client requests")
    return server, _PORT


RDV = System("rdv", BUILD / "bin/rdv-server", _serve_rdv)
LAUNCHERS = System("launcher", RDV.server, _serve_rdv)
REDIS = System("Redis", _SERVERS / "redis-server", _serve_redis)
TCPSTORE = System("TCPStore", BUILD / "benchmarks/tcpstore_hosts", _serve_tcpstore)
ETCD = System("etcd", _SERVERS / "etcd", _serve_etcd)


@dataclass(frozen=True)
class Cost:
    seconds: float
    server_seconds: float


class Simulation:
    """The hosts are spread over a process for each core."""

    def __init__(
        self,
        cluster: Cluster,
        system: System,
        hosts: int,
        endpoints: bytes,
        before_hosts: Callable[[], None] | None = None,
    ) -> None:
        file = cluster.folder / "endpoints"
        file.write_bytes(endpoints)
        self.cluster = cluster
        # All hosts dial from one address, and the kernel's search for a port is slow once half of these are taken.
        Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("7001 65535")
        self.server, address = system.serve(cluster, system.server)
        if before_hosts:
            before_hosts()
        share = -(-hosts // len(os.sched_getaffinity(0)))
        self._players = [
            cluster.head.start(
                system.hosts_program, address, file, first, min(share, hosts - first), stdin=subprocess.PIPE
            )
            for first in range(0, hosts, share)
        ]
        self._steps = 0
        for player in self._players:
            player.wait_for("^ready")

    def step(self, name: str, amount: int = 0) -> Cost:
        """Lasts until the last host has done it."""
        self._steps += 1
        used, began = cpu_seconds(self.server.pid), time.monotonic_ns()
        for player in self._players:
            player.write(f"{name} {amount}\n")
        while not all(f"step {self._steps} " in player.stdout for player in self._players):
            for process in (self.server, *self._players):
                assert process.running, f"{process} ended during the step {name}:\n{process.stderr[-2000:]}"
            assert time.monotonic_ns() - began < PATIENCE * 1e9, f"the step {name} took over {PATIENCE} s"
            time.sleep(0.02)
        ended = max(int(player.wait_for(rf"step {self._steps} ended at (\d+)\n")[1]) for player in self._players)
        return Cost((ended - began) / 1e9, cpu_seconds(self.server.pid) - used)
