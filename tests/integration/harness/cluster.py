"""One test's hosts, servers and shared folder."""

import contextlib
import json
import os
import signal
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pytest

from . import hosts
from .hosts import Host, PrivateHost, Site, require_hosts
from .isolation import isolated
from .paths import BUILD, MPI_DIR, SOURCE
from .process import PATIENCE, Process, ProcessEntry, descendants, wait_until

Json = dict[str, Any]

_SECONDS_TO_LEAVE = 15

_ON_LOOPBACK = {"OMPI_MCA_btl_tcp_if_include": "lo", "OMPI_MCA_oob_tcp_if_include": "lo"}


class Server(Process):
    """A running rdv-server, with what its URI said when it began to serve."""

    def __init__(self, process: Process, host: Host, uri: str) -> None:
        super().__init__(process.label, process.popen, process.stdout_path)
        self.host = host
        self.uri = uri
        addresses, self.identity, self.secret = uri.removeprefix("rdv://").split("/")
        self.addresses = unquote(addresses).split(",")
        self.port = int(self.addresses[0].rpartition(":")[2])

    def uri_at(self, *addresses: str) -> str:
        """This server's URI with other addresses."""
        return f"rdv://{','.join(addresses)}/{self.identity}/{self.secret}"


class Cluster:
    def __init__(self, folder: Path, run_folder: Path) -> None:
        self.folder = folder
        self.uri_file = folder / "uri"
        self.env = self._clean_environment()
        self._site = Site(folder, self.env)
        self._visible = [run_folder, SOURCE, BUILD, MPI_DIR]
        self._hosts: list[PrivateHost] = []
        self._servers: list[Process] = []
        if isolated():
            hosts.add_bridge()
        self.head = Host(self._site, socket.gethostname(), hosts.HEAD_ADDRESS if isolated() else "127.0.0.1")

    def host(self, name: str | None = None, *, ipv4: bool = True, ipv6: bool = False) -> Host:
        """A new host: node1 at 10.77.1.1, node2 at 10.77.1.2, and so on."""
        if name or ipv6:
            require_hosts()
        if not isolated():
            return self.head
        if ipv6 and not Path("/proc/net/if_inet6").exists():
            pytest.skip("this kernel has no IPv6")
        number = len(self._hosts) + 1
        assert number <= hosts.MOST_HOSTS
        host = PrivateHost(self._site, number, name or f"node{number}", self._visible)
        self._hosts.append(host)
        host.plug_in(ipv4, ipv6)
        return host

    def hosts(self, count: int) -> list[Host]:
        return [self.host() for _ in range(count)]

    def server(self, *flags: object, host: Host | None = None, uri_file: Path | None = None, **options: Any) -> Server:
        """Starts rdv-server and returns once it serves. It is stopped when the test ends."""
        host = host or self.head
        uri_file = uri_file or self.uri_file
        if not isolated() and "--listen" not in flags:
            flags = (*flags, "--listen", "127.0.0.1:0")
        before = _version_of(uri_file)
        process = host.start("rdv-server", "--report-uri", uri_file, *flags, **options)
        self._servers.append(process)
        wait_until(lambda: _version_of(uri_file) not in (None, before) or not process.running, f"the URI of {process}")
        assert process.running, f"{process} exited with {process.returncode}:\n{process.stderr}"
        return Server(process, host, uri_file.read_text().strip())

    def rdv(self, *arguments: object, **options: Any) -> Process:
        """Runs one rdv command on the head, to its end."""
        return self.head.run("rdv", *arguments, **options)

    def status(self) -> Json:
        status: Json = json.loads(self.rdv("status", "--json").succeeds().take_stdout())
        return status

    def wait_for_status(self, condition: Callable[[Json], object], what: str, timeout: float = PATIENCE) -> Json:
        return wait_until(lambda: status if condition(status := self.status()) else None, what, timeout)

    def group(self, name: str) -> Json:
        """The group's entry in the status; empty if there is none."""
        return next((group for group in self.status().get("groups", []) if group["name"] == name), {})

    def wait_for_jobs(self, group: str, count: int, timeout: float = PATIENCE) -> None:
        """Waits until the group has exactly `count` members."""
        wait_until(lambda: len(self.group(group).get("members", [])) == count, f"{count} jobs in {group}", timeout)

    def wait_for_calls(self, count: int) -> None:
        """Waits until exactly `count` calls wait in the server."""
        self.wait_for_status(lambda status: status.get("waiting_calls", 0) == count, f"{count} waiting calls")

    def processes(self, name: str | None = None) -> list[ProcessEntry]:
        """All that this test has started, on any host, daemons included; with `name`, only that program."""
        own = {pid for host in self._hosts for pid in host.own_pids}
        return [entry for entry in descendants(os.getpid()) if entry.pid not in own and name in (None, entry.name)]

    def resident_supervisors(self) -> list[ProcessEntry]:
        return [entry for entry in self.processes("rdv") if "supervise --resident" in entry.command]

    def end_resident_supervisors(self) -> None:
        """As when a site ends the processes of users who have logged out."""
        for entry in self.resident_supervisors():
            entry.signal(signal.SIGTERM)
        wait_until(lambda: not self.resident_supervisors(), "the supervisors on the submit host to end")

    def report(self) -> str:
        noteworthy = [process for process in self._site.started if process.returncode != 0 or process.output]
        return "\n".join(f"--- {process.report()}" for process in noteworthy)

    def check_clean_end(self) -> None:
        """Everything but the servers must end by itself, and they on SIGTERM. So must the supervisor of a submission
        that the test has left open."""
        self.end_resident_supervisors()
        servers = [server for server in self._servers if server.running]

        def leftovers() -> list[ProcessEntry]:
            return [entry for entry in self.processes() if entry.pid not in {server.pid for server in servers}]

        with contextlib.suppress(AssertionError):
            wait_until(lambda: not leftovers(), "the last process to end", _SECONDS_TO_LEAVE)
        assert not (left := leftovers()), f"left behind: {[entry.command for entry in left]}"
        for server in servers:
            assert server.stop() == 0, f"{server} exited with {server.returncode} on SIGTERM"
        findings = [path.read_text(errors="replace") for path in self.folder.glob(".sanitizer.*")]
        assert not findings, "\n".join(findings)

    def close(self) -> None:
        def all_gone() -> bool:
            remaining = self.processes()
            for entry in remaining:
                entry.signal(signal.SIGKILL)
            return not remaining

        wait_until(all_gone, "killed processes to end")
        for process in self._site.started:
            process.popen.wait()
        for host in self._hosts:
            host.shut_down()
        wait_until(lambda: not descendants(os.getpid()), "the hosts to end")
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if isolated():
            hosts.remove_bridge()

    def _clean_environment(self) -> dict[str, object]:
        """Nothing of the user's own rdv, MPI, scheduler or proxy settings."""
        log = f"log_path={self.folder}/.sanitizer"
        return {
            "PATH": f"{BUILD}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": self.folder,
            "LANG": "C.UTF-8",
            "RDV_URI": self.uri_file,
            "ASAN_OPTIONS": log,
            "UBSAN_OPTIONS": log,
            "TSAN_OPTIONS": f"{log} atexit_sleep_ms=0 suppressions='{SOURCE}/tests/integration/tsan.supp'",
            **({} if isolated() else _ON_LOOPBACK),
        }


def _version_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns
