"""The measures of hosts that last: a restart, one step, and many small ones."""

import contextlib
import functools
import re
import signal
import time
from collections.abc import Callable
from pathlib import Path

from figures import Figure, heading, show_ratio
from harness import MPIS, Cluster, Host, Mpi, Process, compile_c, wait_until
from harness.launch import start_hold
from harness.paths import MPI_DIR, SERVERS
from harness.schedulers import Slurm, schedulers_mounted
from setting import CROWDED, HERE, PATIENCE, Setting, remote_shell

TORCHRUN = MPI_DIR / "pytorch/bin/torchrun"
# After this many seconds a step counts as hung.
_HUNG = 5

# Gathers the hosts, and returns the words that start a step. The number of ranks follows them.
Launcher = Callable[[Cluster, list[Host]], list[object]]


def _starts_of(jobs: list[Process], count: int) -> list[int]:
    """When each job's rank has started for that time."""

    def stamps() -> list[int] | None:
        found = [re.findall(r"running at (\d+)\n", job.stdout) for job in jobs]
        return [int(each[count - 1]) for each in found] if all(len(each) >= count for each in found) else None

    return wait_until(stamps, f"start {count} of all ranks", PATIENCE)


def _time_restarts(setting: Setting, label: str, count: int, words: list[object] | None) -> Figure:
    figure = Figure(f"{label}, {count} hosts", "s")
    if words is None:
        return figure.show()
    with setting.cluster() as cluster:
        cluster.server()
        hosts = cluster.hosts(count)
        program = compile_c(HERE / "programs/stamp.c")
        jobs = [host.start(*words, program, **CROWDED) for host in hosts]
        _starts_of(jobs, 1)
        for run in range(setting.quick_runs):
            time.sleep(1.5 + count / 64)  # Lets the launchers make their next sandboxes.
            [victim] = hosts[-1].processes(program.name)
            began = time.monotonic_ns()
            victim.signal(signal.SIGKILL)
            time.sleep(count / 128)  # Looking at the output would take a core from them.
            figure.samples.append((max(_starts_of(jobs, run + 2)) - began) / 1e9)
    return figure.show()


def restart(setting: Setting) -> None:
    heading("restart: from killing a rank until all ranks of the next attempt run")
    few, many = setting.restart_hosts
    restarts = ["--max-restarts", 10 * setting.quick_runs]
    torchrun = [TORCHRUN, *restarts, "--nnodes", few, "--rdzv-backend=c10d", "--rdzv-endpoint=node1", "--no-python"]
    peer = _time_restarts(setting, "torchrun", few, torchrun if setting.has("torchrun", TORCHRUN) else None)
    for count in (few, many):
        # The kills follow each other so closely that rdv would take them for a crash loop.
        words = ["rdv", "run", *restarts, "--restart-pause=0", "--group=g", "--jobs", count, "--"]
        own = _time_restarts(setting, "rdv run", count, words)
        show_ratio(f"rdv on {count} hosts / torchrun on {few}", own, [peer])


def _held(cluster: Cluster, hosts: list[Host]) -> list[object]:
    cluster.server()
    for host in hosts:
        start_hold(host, jobs=len(hosts), **CROWDED)
    cluster.wait_for_jobs("g", len(hosts))
    return ["rdv", "mpiexec", "--group", "g", "-n"]


def _prte(cluster: Cluster, hosts: list[Host]) -> list[object]:
    programs, uri = MPI_DIR / "openmpi5/bin", cluster.folder / "prte.uri"
    cluster.env.update(PRTE_ALLOW_RUN_AS_ROOT=1, PRTE_ALLOW_RUN_AS_ROOT_CONFIRM=1)
    env = {"PRTE_MCA_plm_ssh_agent": remote_shell(cluster, hosts), "PRTE_MCA_plm_ssh_no_tree_spawn": 1}
    names = ",".join(host.name for host in hosts)
    flags = ["--leave-session-attached", "--host", names, "--report-uri", uri]
    cluster.head.start(programs / "prte", *flags, env=env, **CROWDED).wait_for("DVM ready")
    return [programs / "prun", "--dvm-uri", f"file:{uri}", "--bind-to", "none", "-n"]


def _allocation(mpi: str, cluster: Cluster, hosts: list[Host]) -> list[object]:
    slurm = Slurm(cluster, hosts)
    slurm.ask("salloc", "--no-shell", "--ntasks-per-node=1", "--nodes", len(hosts))
    return ["srun", "--quiet", "--jobid=1", "--exact", f"--mpi={mpi}", "-n"]


def _launchers(setting: Setting, mpi: Mpi | None) -> dict[str, Launcher | None]:
    """Each peer starts the MPI that it was built with."""
    peers: dict[str, Launcher | None] = {}
    if not mpi or mpi.name == "openmpi5":
        peers["prun"] = _prte if setting.has("prun", MPI_DIR / "openmpi5/bin/prun") else None
    if not mpi or mpi.name == "openmpi4":
        srun = functools.partial(_allocation, "pmix" if mpi else "none")
        peers["srun"] = srun if setting.has("srun", SERVERS / "usr/bin/srun") else None
    return {**peers, "rdv mpiexec": _held}


def _time_command(cluster: Cluster, command: list[object], lines: int) -> float | None:
    """None if it hangs or fails."""
    began = time.monotonic()
    process = cluster.head.start("timeout", "--signal=KILL", _HUNG, *command, **CROWDED)
    status = process.popen.wait()
    seconds = time.monotonic() - began
    return seconds if status == 0 and process.stdout.count("\n") == lines else None


def _compare(setting: Setting, mpi: Mpi | None, measure: Callable[[Cluster, list[object]], list[float | None]]) -> None:
    figures = []
    for name, launcher in _launchers(setting, mpi).items():
        figures.append(figure := Figure(name, "s"))
        if launcher:
            mounted = schedulers_mounted() if name == "srun" else contextlib.nullcontext()
            with mounted, setting.cluster() as cluster:
                cluster.env.update(mpi.env if mpi else {})
                samples = measure(cluster, launcher(cluster, cluster.hosts(setting.held_hosts)))
                figure.samples = [seconds for seconds in samples if seconds is not None]
                figure.failures = samples.count(None)
                assert launcher is not _held or not figure.failures, "a step of rdv's has failed"
        figure.show()
    for peer in figures[:-1]:
        show_ratio(f"rdv mpiexec / {peer.label}", figures[-1], [peer])


def step(setting: Setting) -> None:
    count = setting.held_hosts

    def measure(program: object, cluster: Cluster, words: list[object]) -> list[float | None]:
        samples = []
        for _ in range(setting.quick_runs):
            time.sleep(0.3)  # Lets the last step be cleared away.
            samples.append(_time_command(cluster, [*words, count, program], count))
        return samples

    heading(f"step: hostname on {count} held hosts, from the command to its exit")
    _compare(setting, None, functools.partial(measure, "hostname"))
    for mpi in (MPIS["openmpi4"], MPIS["openmpi5"]):
        if Path(mpi.launcher[0]).exists():
            heading(f"  the same with MPI_Init, an Allreduce and MPI_Finalize, on {mpi.name}")
            _compare(setting, mpi, functools.partial(measure, mpi.compile("plain_world.c", rdv=False)))


def steps(setting: Setting) -> None:
    count, at_once = setting.steps, setting.held_hosts

    def measure(cluster: Cluster, words: list[object]) -> list[float | None]:
        (cluster.folder / "steps").write_text("step\n" * count)
        command = ["xargs", "--arg-file=steps", "-P", at_once, "-I", "STEP", *words, 1, "hostname"]
        began = time.time()
        xargs = cluster.head.start(*command, **CROWDED)
        while xargs.running and time.time() - max(began, xargs.stdout_path.stat().st_mtime) < _HUNG:
            time.sleep(0.2)
        done = xargs.stdout.count("\n")
        # A launcher that hangs is credited with the rate that it had until then.
        seconds = (xargs.stdout_path.stat().st_mtime - began) * count / done if done else None
        return [seconds, *[None] * (count - done)]

    heading(f"steps: {count:,} steps of one rank on {at_once} held hosts, {at_once} at a time")
    _compare(setting, None, measure)
