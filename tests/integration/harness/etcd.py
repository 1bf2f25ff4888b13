"""A real etcd cluster, each member on a test host of its own."""

import json

import pytest

from .cluster import Cluster
from .hosts import require_hosts
from .paths import SERVERS
from .process import Process, wait_until

_PROGRAMS = SERVERS / "usr/bin"


class Etcd:
    def __init__(self, cluster: Cluster, size: int = 3, *flags: object, client_flags: tuple[str, ...] = ()) -> None:
        """With `client_flags` for etcdctl, clients speak TLS."""
        require_hosts()
        if not (_PROGRAMS / "etcdctl").exists():
            pytest.skip("etcd is not unpacked under RDV_TEST_MPI_DIR; docs/development/testing.md says how")
        self._cluster = cluster
        self._flags = flags
        self._client_flags = client_flags
        self._scheme = "https" if client_flags else "http"
        self.hosts = cluster.hosts(size)
        self.endpoints = ",".join(f"{host.address}:2379" for host in self.hosts)
        self.state = f"etcd://{self.endpoints}/rdv"
        self.members = [self._start(index) for index in range(size)]
        self.leader()

    def _start(self, index: int) -> Process:
        host = self.hosts[index]
        settings = {
            "name": host.name,
            "data-dir": "/tmp/etcd",
            "listen-client-urls": f"{self._scheme}://{host.address}:2379",
            "advertise-client-urls": f"{self._scheme}://{host.address}:2379",
            "listen-peer-urls": f"http://{host.address}:2380",
            "initial-advertise-peer-urls": f"http://{host.address}:2380",
            "initial-cluster": ",".join(f"{peer.name}=http://{peer.address}:2380" for peer in self.hosts),
            "logger": "zap",
            "log-level": "error",
        }
        return host.start(_PROGRAMS / "etcd", *(f"--{name}={value}" for name, value in settings.items()), *self._flags)

    def control(self, *arguments: object, endpoints: str | None = None, stdin: bytes | None = None) -> Process:
        urls = ",".join(f"{self._scheme}://{member}" for member in (endpoints or self.endpoints).split(","))
        command = [_PROGRAMS / "etcdctl", f"--endpoints={urls}", *self._client_flags, *arguments]
        return self._cluster.head.run(*command, stdin=stdin)

    def put(self, key: str, value: bytes) -> None:
        self.control("put", key, stdin=value).succeeds().take_stdout()

    def leader(self) -> int:
        """The index of the member that leads, once one does."""

        def find() -> list[int]:
            return [index for index, member in enumerate(self.members) if member.running and self._leads(index)]

        return wait_until(find, "a leader of etcd")[0]

    def _leads(self, index: int) -> bool:
        asked = self.control("endpoint", "status", "--write-out=json", endpoints=f"{self.hosts[index].address}:2379")
        if asked.returncode != 0:
            return False
        status = json.loads(asked.stdout)[0]["Status"]
        return bool(status.get("leader") == status["header"]["member_id"])

    def kill(self, index: int) -> None:
        self.members[index].kill()

    def restart(self, index: int) -> None:
        self.members[index] = self._start(index)

    def stop(self) -> None:
        for index, member in enumerate(self.members):
            if member.running:
                self.kill(index)
