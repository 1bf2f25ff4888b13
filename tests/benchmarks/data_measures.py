"""The measures of what passes through a launcher, or beside it: a running program, its output, and staged files."""

import os
import time
from collections.abc import Callable

from figures import Figure, heading, show_ratio, show_value
from harness import MPIS, Cluster, Host, Process
from harness.launch import start_group
from setting import CROWDED, HERE, PATIENCE, Setting

OPEN_MPI = MPIS["openmpi4"]


def running(setting: Setting) -> None:
    heading(f"running: two ranks on a host, each bound to a core, and {setting.output_bytes / 1e6:g} MB of output")
    program = OPEN_MPI.compile(HERE / "programs/running.c", "-O2", rdv=False)
    kinds = {"ping-pong": "µs", "Allreduce of 8 kB": "µs", "a sweep over 128 MB": "µs", "output": "s"}
    figures = {(way, kind): Figure(f"{kind}, {way}", kinds[kind]) for kind in kinds for way in ("mpirun", "rdv run")}
    env = {**OPEN_MPI.env, "OMPI_MCA_mpi_yield_when_idle": None}
    with setting.cluster() as cluster:
        cluster.server()
        host = cluster.host()
        (cluster.folder / "lines").write_text(("x" * 99 + "\n") * (setting.output_bytes // 200))
        ways: dict[str, list[object]] = {
            "mpirun": [OPEN_MPI.launcher[0], "--use-hwthread-cpus", "--bind-to", "hwthread", "-n", 2],
            "rdv run": ["rdv", "run", "--group", "g", "--jobs", 1, "--bind-to", "core", "-n", 2, "--"],
        }
        for way, words in [*ways.items()] * setting.quick_runs:
            said = host.run(*words, program, setting.lookups, env=env).succeeds().stdout.split()
            began = time.monotonic()
            job = host.start(*words, "cat", "lines", env=env)
            job.popen.wait()
            values = [*(1e6 * float(seconds) for seconds in said), time.monotonic() - began]
            assert job.succeeds().stdout_path.stat().st_size == setting.output_bytes
            job.stdout_path.write_text("")
            for kind, value in zip(kinds, values, strict=True):
                figures[way, kind].samples.append(value)
    for kind in kinds:
        peer, own = (figures[way, kind].show() for way in ways)
        # A virtual machine's two cores are near each other in some runs and far apart in others.
        show_value(f"{kind}, the best of rdv run / that of mpirun", min(own.samples) / min(peer.samples))


# A host's /tmp is its own, and in memory.
_STAGED = "/tmp/staged"
_FINGERPRINT = f"find {_STAGED} -type f | sort | xargs cat | cksum"

Copier = Callable[[Cluster, list[Host]], float]


def _by_staging(cluster: Cluster, hosts: list[Host]) -> float:
    for job in start_group(hosts, "true", flags=["--stage", _STAGED], **CROWDED):
        job.popen.wait()
        job.succeeds()
    group = cluster.group("g")
    return (max(int(member["staged_ms"]) for member in group["members"]) - int(group["sealed_ms"])) / 1000


def _by_broadcast(_: Cluster, hosts: list[Host]) -> float:
    program = OPEN_MPI.compile(HERE / "programs/broadcast.c", "-O2", rdv=False)
    jobs = start_group(hosts, program, _STAGED, env={**OPEN_MPI.env}, **CROWDED)
    return float("".join(job.succeeds(PATIENCE).stdout for job in jobs))


def _by_tar(cluster: Cluster, hosts: list[Host]) -> float:
    pipes = [cluster.folder / f"pipe.{host.name}" for host in hosts[1:]]
    for pipe in pipes:
        pipe.unlink(missing_ok=True)
        os.mkfifo(pipe)
    readers: list[Process] = [
        host.start("tar", "-xPf", pipe, **CROWDED) for host, pipe in zip(hosts[1:], pipes, strict=True)
    ]
    began = time.monotonic()
    hosts[0].start("sh", "-c", f'tar -cPf - {_STAGED} | tee "$@" >/dev/null', "sh", *pipes, **CROWDED)
    assert [reader.popen.wait() for reader in readers] == [0] * len(readers)
    return time.monotonic() - began


def _time_copying(setting: Setting, make: str, peer_name: str, by_peer: Copier) -> None:
    peer, own = Figure(peer_name, "s"), Figure("rdv run --stage", "s")
    with setting.cluster() as cluster:
        cluster.server()
        hosts = cluster.hosts(4)
        expected = hosts[0].run("sh", "-c", f"{make}; {_FINGERPRINT}").succeeds().stdout
        for figure, copy in [(peer, by_peer), (own, _by_staging)] * setting.runs:
            figure.samples.append(copy(cluster, hosts))
            for host in hosts[1:]:
                assert host.run("sh", "-c", f"{_FINGERPRINT}; rm -r {_STAGED}").succeeds().stdout == expected
    show_ratio(f"rdv run --stage / {peer_name}", own.show(), [peer.show()])


def staging(setting: Setting) -> None:
    heading(f"staging: a file of {setting.staged_bytes / 1e6:g} MB from one host to three")
    _time_copying(setting, f"head -c {setting.staged_bytes} /dev/urandom >{_STAGED}", "MPI_Bcast", _by_broadcast)
    heading(f"  the same with {setting.staged_files:,} files of 1 kB, in folders of 500")
    folder = f"mkdir -p {_STAGED}/$n && head -c 500000 /dev/urandom | split -b 1000 - {_STAGED}/$n/"
    _time_copying(setting, f"for n in $(seq {setting.staged_files // 500}); do {folder}; done", "tar", _by_tar)
