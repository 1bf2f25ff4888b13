"""Test hosts, and starting processes on them."""

import os
import resource
import shlex
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from .isolation import UNSHARE, isolated, join_namespace
from .process import PATIENCE, Process, ProcessEntry, descendants, kill_all

MOST_HOSTS = 128
HEAD_ADDRESS = "10.77.0.1"

Environment = Mapping[str, object]


def require_hosts() -> None:
    if not isolated():
        pytest.skip("needs test hosts, and this system allows no namespaces")


def require_real_root() -> None:
    require_hosts()
    if Path("/proc/self/setgroups").read_text().strip() != "allow":
        pytest.skip("needs the real root, not that of a user namespace")


@dataclass
class Site:
    """What the hosts of one test share."""

    folder: Path
    env: dict[str, object]
    started: list[Process] = field(default_factory=list)


class Host:
    """Where the test itself runs. Without namespaces it stands in for every host."""

    def __init__(self, site: Site, name: str, address: str) -> None:
        self.site = site
        self.name = name
        self.address = address

    def start(
        self,
        *command: object,
        env: Environment | None = None,
        stdin: str | bytes | int | None = None,
        open_files: int | None = None,
        own_session: bool = True,
    ) -> Process:
        """Starts `command` in the shared folder and, by default, in a session of its own.

        `env` is laid over the cluster's, and None unsets a variable. `stdin` is the input, or subprocess.PIPE.
        """
        words = [str(word) for word in command]
        output = self.site.folder / ".output" / str(len(self.site.started))
        output.parent.mkdir(exist_ok=True)
        given = stdin.encode() if isinstance(stdin, str) else stdin
        output.with_suffix(".in").write_bytes(given if isinstance(given, bytes) else b"")
        variables = {**self.site.env, **(env or {})}

        def prepare() -> None:
            self._move_in()
            os.chdir(self.site.folder)
            if open_files:
                resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))

        with (
            output.with_suffix(".in").open("rb") as stdin_file,
            output.with_suffix(".out").open("ab") as stdout,
            output.with_suffix(".err").open("ab") as stderr,
        ):
            popen = self._spawn(
                words,
                env={name: str(value) for name, value in variables.items() if value is not None},
                stdin=given if isinstance(given, int) else stdin_file,
                stdout=stdout,
                stderr=stderr,
                start_new_session=own_session,
                preexec_fn=prepare,
            )
        process = Process(f"{self.name}: {shlex.join(words)[:300]}", popen, output)
        self.site.started.append(process)
        return process

    def run(self, *command: object, timeout: float = PATIENCE, **options: Any) -> Process:
        """Like start, and waits for the end, whatever the exit status."""
        process = self.start(*command, **options)
        process.wait(timeout)
        return process

    def processes(self, name: str | None = None) -> list[ProcessEntry]:
        """What runs on this host, daemons included; with `name`, only that program."""
        return [entry for entry in descendants(os.getpid()) if name in (None, entry.name) and self._holds(entry)]

    def cut_off(self) -> None:
        """Drops every packet to and from this host, without a word to either side."""
        require_hosts()
        rules = """table inet cut {
            chain in { type filter hook input priority 0; iifname "eth0" drop; }
            chain out { type filter hook postrouting priority 0; oifname "eth0" drop; }
        }\n"""
        self.run("nft", "-f", "-", stdin=rules).succeeds()

    def reconnect(self) -> None:
        self.run("nft", "delete", "table", "inet", "cut").succeeds()

    def _holds(self, entry: ProcessEntry) -> bool:
        return _pid_namespace(entry.pid) == _pid_namespace(os.getpid())

    def _move_in(self) -> None:
        pass

    def _spawn(self, words: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(words, **options)


# Arguments: the host name, the file for /etc/hosts, and the folders in /tmp that stay visible.
# With SIGCHLD ignored, process 1 leaves no zombies.
_BOOT = """
    set -e
    hostname "$1"
    mount --bind "$2" /etc/hosts
    shift 2
    exec 9</tmp
    mount -t tmpfs tmpfs /tmp
    mount -t tmpfs tmpfs /dev/shm
    for name; do mount --no-canonicalize --rbind -o X-mount.mkdir "/proc/self/fd/9/$name" "/tmp/$name"; done
    echo up
    exec env --ignore-signal=CHLD sleep infinity 9<&-
"""


class PrivateHost(Host):
    """Has its own addresses, host name, process ids, /tmp and /dev/shm."""

    def __init__(self, site: Site, number: int, name: str, visible: list[Path]) -> None:
        super().__init__(site, name, _address(number))
        self.address6 = f"fd77::1:{number}"
        self.number = number
        self.etc_hosts = site.folder / f".hosts{number}"
        self.etc_hosts.write_text(f"{self.address} {name}\n{_known_names()}")
        in_tmp = {path.parts[2] for path in visible if path.is_relative_to("/tmp")}
        self._keeper = subprocess.Popen(
            [*UNSHARE, "sh", "-c", _BOOT, "sh", name, self.etc_hosts, *in_tmp],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        assert self._keeper.stdout
        with self._keeper.stdout as said:
            assert said.readline() == b"up\n", f"host {name} did not come up"
        self.init_pid = next(entry.pid for entry in descendants(self._keeper.pid))
        self.own_pids = {self._keeper.pid, self.init_pid}

    def plug_in(self, ipv4: bool, ipv6: bool) -> None:
        _ip(f"link add master eth0 up type veth peer name eth0 address {_mac(self.number)} netns {self.init_pid}")
        commands = ["link set lo up", "link set eth0 up"]
        if ipv4:
            commands += [f"address add {self.address}/16 dev eth0", *_neighbours()]
        if ipv6:
            commands += [f"address add {self.address6}/64 dev eth0 nodad"]
        subprocess.run(
            ["nsenter", "--target", str(self.init_pid), "--net", "ip", "-batch", "-"],
            input="\n".join(commands),
            text=True,
            check=True,
        )

    def add_docker_bridge(self) -> None:
        """It has the same address on every host."""
        commands = """link add docker0 up type bridge
            address add 172.17.0.1/16 dev docker0
            link add inside type veth peer name outside
            link set inside master docker0 up
            link set outside up"""
        self.run("ip", "-batch", "-", stdin=commands).succeeds()

    def crash(self) -> None:
        """Ends every process on this host at once: all are stopped first, so that none reacts to another's end."""
        for entry in self.processes():
            entry.signal(signal.SIGSTOP)
        kill_all(self.processes())

    def shut_down(self) -> None:
        self._keeper.kill()
        self._keeper.wait()

    def _holds(self, entry: ProcessEntry) -> bool:
        return entry.pid != self.init_pid and _pid_namespace(entry.pid) == _pid_namespace(self.init_pid)

    def _move_in(self) -> None:
        join_namespace(self.init_pid, "net", "uts", "ipc", "mnt")

    def _spawn(self, words: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        # This applies only to children. Unlike nsenter it puts no process in between, so signals reach the program.
        join_namespace(self.init_pid, "pid")
        try:
            return subprocess.Popen(words, **options)
        finally:
            join_namespace(os.getpid(), "pid")


def set_up_head(folder: Path) -> None:
    """Once per run, inside its namespaces."""
    (folder / "hosts").write_text(_known_names())
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
    subprocess.run(["hostname", "head"], check=True)
    _ip("link set lo up")


def add_bridge() -> None:
    _ip(f"link add eth0 address {_mac(0)} up type bridge", f"address add {HEAD_ADDRESS}/16 dev eth0", *_neighbours())


def remove_bridge() -> None:
    _ip("link delete eth0")


def _ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def _address(number: int) -> str:
    return f"10.77.1.{number}" if number else HEAD_ADDRESS


def _mac(number: int) -> str:
    return f"02:77:00:00:00:{number:02x}"


def _neighbours() -> list[str]:
    # The kernel learns only 1024 neighbours for all namespaces together, too few for 33 hosts. Fixed ones are free.
    return [f"neighbour add {_address(n)} lladdr {_mac(n)} dev eth0 nud permanent" for n in range(MOST_HOSTS + 1)]


def _known_names() -> str:
    nodes = "".join(f"{_address(n)} node{n}\n" for n in range(1, MOST_HOSTS + 1))
    return f"127.0.0.1 localhost\n{HEAD_ADDRESS} head\n{nodes}"


def _pid_namespace(pid: int) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/ns/pid")
    except OSError:
        return None
