"""`rdv stacks` and `rdv attach` for an ordinary user under Yama, on a kernel that QEMU emulates."""

import platform
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from harness import BUILD
from harness.compiling import build_once
from harness.paths import MPI_DIR

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

TOOLS = ["sh", "mount", "ip", "setpriv", "sleep", "grep", "eu-stack", "gdb"]

INIT = """#!/bin/sh
export PATH=/bin HOME=/tmp RDV_URI=/tmp/uri
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mount -t devpts -o X-mount.mkdir devpts /dev/pts; mount -t tmpfs -o X-mount.mkdir shm /dev/shm
ip link set lo up
as_user="setpriv --reuid=1000 --regid=1000 --clear-groups"
echo 1 >/proc/sys/kernel/yama/ptrace_scope
$as_user sh /user.sh
echo 2 >/proc/sys/kernel/yama/ptrace_scope
echo == scope 2; $as_user rdv stacks g
echo == release; $as_user rdv signal g USR1
until grep -q status /tmp/log; do sleep 1; done; grep . /tmp/log
echo == end
"""

# Rank 0 is started by rdv, and the others by a wrapper.
USER = """
rdv-server --report-uri /tmp/uri --listen 127.0.0.1:0 --state none --lease 600 2>/tmp/server.log &
(rdv run --group g --jobs 1 -n 4 -- sh -c '
    trap : USR1
    case $RDV_RANK in 0) exec debuggee;; 1) debuggee spin;; *) debuggee;; esac; true'; echo status $?) >/tmp/log 2>&1 &
until [ "$(grep -sc dozes /tmp/log)" = 4 ]; do sleep 1; done
pids=$(grep -oP '(?<=process )[0-9]+' /tmp/log)
rdv signal g STOP --rank 2
echo == stranger; for pid in $pids; do eu-stack -p $pid; done
echo == stacks; rdv stacks g --rank 0-2
echo == attach; rdv attach g 3 -- -batch -ex 'print riddle'
echo == ps; rdv ps g
echo == stranger again; for pid in $pids; do eu-stack -p $pid; done
rdv signal g CONT
"""


def write_initramfs(path, files):
    """`files` has the content of each; all are executable. The format is cpio's newc."""
    folders = {"proc", "sys", "dev", "tmp"} | {str(folder) for name in files for folder in Path(name).parents}
    entries = [(name, stat.S_IFDIR | 0o1777, b"") for name in sorted(folders)]
    entries += [(name, stat.S_IFREG | 0o755, content) for name, content in files.items()]
    with path.open("wb") as archive:
        for number, (name, mode, content) in enumerate([*entries, ("TRAILER!!!", 0, b"")]):
            fields = [number + 1, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0]
            for piece in (f"070701{''.join(f'{field:08x}' for field in fields)}{name}\0".encode(), content):
                archive.write(piece + bytes(-len(piece) % 4))


def test_an_ordinary_user_traces_ranks_that_no_other_process_may(tmp_path):
    kernel, qemu = MPI_DIR / "kernel/vmlinuz", shutil.which("qemu-system-x86_64")
    if not kernel.exists() or not qemu or platform.machine() != "x86_64":
        pytest.skip("needs x86-64, and the QEMU and the kernel that scripts/test fetches for this tier")
    programs = [BUILD / "bin/rdv", BUILD / "bin/rdv-server", build_once(["gcc"], "debuggee.c", ["-g"], {})]
    programs += [Path(shutil.which(tool, path="/usr/bin:/usr/sbin")) for tool in TOOLS]
    libraries = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True)))
    libraries |= {*Path("/usr/lib/x86_64-linux-gnu/pmix2").rglob("*.so")}
    # gdb does not start without these.
    libraries |= {*Path("/usr/lib").glob("python3.*/encodings/*.py"), *Path("/usr/lib").glob("python3.*/os.py")}
    files = {f"bin/{program.name}": program.read_bytes() for program in programs}
    files |= {str(library)[1:]: Path(library).read_bytes() for library in libraries}
    write_initramfs(tmp_path / "initramfs", {**files, "init": INIT.encode(), "user.sh": USER.encode()})
    machine = [qemu, "-accel", "tcg", "-m", "1500", "-nographic", "-nic", "none", "-no-reboot", "-kernel", kernel]
    machine += ["-initrd", tmp_path / "initramfs", "-append", "console=ttyS0 loglevel=0 panic=-1"]
    console = subprocess.check_output(machine, stdin=subprocess.DEVNULL, text=True, errors="replace", timeout=800)
    print(console)  # For the report of a failure.
    said = dict(re.findall(r"== ([\w ]+)\n(.*?)(?=^== )", console, re.DOTALL | re.MULTILINE))

    assert said["stranger"].count("Operation not permitted") == 4
    assert said["stranger again"].count("Operation not permitted") == 4
    assert "No stack" not in said["stacks"]
    assert said["stacks"].count("doze at debuggee.c") == 3
    assert "$1 = 1003" in said["attach"]
    assert [row.split()[5] for row in said["ps"].splitlines()[2:4]] == ["running", "stopped"]
    assert "ptrace_scope=2" in said["scope 2"]
    assert sorted(re.findall(r"riddle (\d+)", said["release"])) == ["1000", "1001", "1002", "1003"]
    assert "status 0" in said["release"]
