"""Moves the whole test run into private namespaces, whose network leads nowhere."""

import ctypes
import os
import subprocess
import sys

UNSHARE = ("unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc")

_INSIDE = "RDV_TEST_INSIDE_NAMESPACES"
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None, use_errno=True)

# A system may allow namespaces and still refuse what the hosts need in them.
_TRIAL = "mount -t tmpfs tmpfs /dev/shm && ip link add br0 type bridge && ip link add master br0 type veth"


def isolated() -> bool:
    return _INSIDE in os.environ


def enter_namespaces() -> None:
    """Starts this program again inside namespaces. Returns only if they are not allowed."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = [*UNSHARE, *as_root]
    if subprocess.run([*unshare, "sh", "-c", _TRIAL], capture_output=True, check=False).returncode != 0:
        return
    os.environ[_INSIDE] = "1"
    # The shell stays as process 1, which pytest cannot be: that one ignores most signals.
    os.execvp("unshare", [*unshare, "sh", "-c", '"$@"; exit $?', "sh", sys.executable, *sys.orig_argv[1:]])


def adopt_orphans() -> None:
    """Keeps daemons among this process's descendants, where the search for leftovers finds them."""
    _check(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), "prctl")


def join_namespace(pid: int, *kinds: str) -> None:
    # All are opened first, because /proc is another one once the mount namespace has changed.
    for descriptor in [os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in kinds]:
        try:
            _check(_libc.setns(descriptor, 0), "setns")
        finally:
            os.close(descriptor)


def _check(result: int, call: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), f"{call}: {os.strerror(ctypes.get_errno())}")
