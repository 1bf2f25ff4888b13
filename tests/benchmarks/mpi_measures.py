"""The measures with real MPI programs: starting, waiting and looking up a name."""

import functools
import time
from collections.abc import Callable
from pathlib import Path

from figures import Figure, heading, show_ratio, show_value
from harness import BUILD, MPIS, Cluster, Host, Process, wait_until
from harness.launch import start_hold
from setting import CROWDED, HERE, PATIENCE, Setting, cpu_seconds, remote_shell

OPEN_MPI = MPIS["openmpi4"]
MPICH = MPIS["mpich4"]
OMPI_SERVER = Path("/usr/bin/ompi-server")
NAMESERVER = Path("/usr/bin/hydra_nameserver")
OWN_PROCESSES = {"rdv", "rank-keeper", "step-keeper", "pmix-server"}
NO_RDV = {"RDV_URI": None}

# Begins the jobs that come early, and returns what starts the last.
Way = Callable[[Cluster, list[Host]], Callable[[], Process]]


@functools.cache
def _start_program(rdv: bool = False) -> Path:
    return OPEN_MPI.compile(HERE / "programs/start.c", "-O2", *(["-DWITH_RDV"] if rdv else []), rdv=rdv)


def _start_ompi_server(cluster: Cluster) -> list[str]:
    """Returns the flags that lead mpirun to it."""
    uri = cluster.folder / "ompi-server.uri"
    cluster.head.start(OMPI_SERVER, "--no-daemonize", "--report-uri", uri, env=OPEN_MPI.env)
    wait_until(lambda: uri.exists() and uri.read_text().endswith("\n"), "the URI of ompi-server")
    return ["--ompi-server", f"file:{uri}"]


def _mpirun_on(cluster: Cluster, hosts: list[Host], env: dict[str, object]) -> Callable[[], Process]:
    names = ",".join(host.name for host in hosts)
    command = ["--leave-session-attached", "--host", names, _start_program(), "launch", 0, len(hosts)]
    env = {**env, "OMPI_MCA_plm_rsh_no_tree_spawn": 1}
    return lambda: OPEN_MPI.start(cluster.head, *command, ranks=len(hosts), env=env, **CROWDED)


def _by_mpirun(cluster: Cluster, hosts: list[Host]) -> Callable[[], Process]:
    return _mpirun_on(cluster, hosts, {**NO_RDV, "OMPI_MCA_plm_rsh_agent": remote_shell(cluster, hosts)})


def _by_mpirun_through_rsh(cluster: Cluster, hosts: list[Host]) -> Callable[[], Process]:
    cluster.server()
    for host in hosts:
        start_hold(host, jobs=len(hosts), **CROWDED)
    cluster.wait_for_jobs("g", len(hosts), PATIENCE)
    [shell] = BUILD.glob("lib*/**/mpi/rdv-rsh")
    return _mpirun_on(cluster, hosts, {"RDV_GROUP": "g", "OMPI_MCA_plm_rsh_agent": shell})


def _alone(_: Cluster, hosts: list[Host]) -> Callable[[], Process]:
    return lambda: OPEN_MPI.start(hosts[-1], _start_program(), "launch", 0, 1, env=NO_RDV)


def _by_ompi_server(way: str, cluster: Cluster, hosts: list[Host]) -> Callable[[], Process]:
    flags = _start_ompi_server(cluster)

    def start(job: int) -> Process:
        return OPEN_MPI.start(hosts[job], *flags, _start_program(), way, job, len(hosts), env=NO_RDV, **CROWDED)

    for job in [start(job) for job in range(len(hosts) - 1)]:
        job.wait_for("^waiting", PATIENCE)
    return lambda: start(len(hosts) - 1)


def _once_others_wait(
    cluster: Cluster, hosts: list[Host], start: Callable[[Host], Process], group: str = "start"
) -> Callable[[], Process]:
    cluster.server()
    for host in hosts[:-1]:
        start(host)
    cluster.wait_for_jobs(group, len(hosts) - 1, PATIENCE)
    return lambda: start(hosts[-1])


def _by_join(cluster: Cluster, hosts: list[Host], ranks: int = 1) -> Callable[[], Process]:
    command = [_start_program(rdv=True), "join", 0, len(hosts)]
    return _once_others_wait(cluster, hosts, lambda host: OPEN_MPI.start(host, *command, ranks=ranks, **CROWDED))


def _by_rdv_run(cluster: Cluster, hosts: list[Host]) -> Callable[[], Process]:
    command = ["rdv", "run", "--group", "start", "--jobs", len(hosts), "--", _start_program(), "launch", 0, len(hosts)]
    return _once_others_wait(cluster, hosts, lambda host: host.start(*command, env=OPEN_MPI.env, **CROWDED))


def _by_rdv_hold(cluster: Cluster, hosts: list[Host]) -> Callable[[], Process]:
    return _once_others_wait(cluster, hosts, lambda host: start_hold(host, jobs=len(hosts)), "g")


def _cpu_by_process(cluster: Cluster) -> dict[tuple[int, str], float]:
    return {(entry.pid, entry.name): cpu_seconds(entry.pid) for entry in cluster.processes()}


def _sample_start(setting: Setting, way: Way, figure: Figure, own_share: Figure | None = None) -> None:
    with setting.cluster() as cluster:
        start_last = way(cluster, cluster.hosts(1 if way is _alone else setting.start_hosts))
        time.sleep(setting.start_hosts / 64)  # Lets the others come to rest.
        before = _cpu_by_process(cluster)
        began = time.monotonic_ns()
        ended = int(start_last().wait_for(r"ended at (\d+)\n", PATIENCE)[1])
        figure.samples.append((ended - began) / 1e9)
        if own_share:
            used = {key: seconds - before.get(key, 0) for key, seconds in _cpu_by_process(cluster).items()}
            own = sum(seconds for (_, name), seconds in used.items() if name in {*OWN_PROCESSES, "rdv-server"})
            own_share.samples.append(100 * own / sum(used.values()))


def _time_start(setting: Setting, label: str, way: Way, present: bool = True) -> Figure:
    figure, own_share = Figure(label, "s"), Figure("  the share of rdv's own processes in its CPU time", "%")
    for _ in range(setting.runs if present else 0):
        _sample_start(setting, way, figure, own_share if way is _by_rdv_run else None)
    figure.show()
    if own_share.samples:
        own_share.show()
    return figure


def _has_ompi_server(setting: Setting) -> bool:
    return setting.has("ompi-server", OMPI_SERVER)


def start(setting: Setting) -> None:
    count = setting.start_hosts
    heading(f"start: from starting the last of {count} jobs, on a host each, to the first checked Allreduce")
    _start_program()
    _time_start(setting, "one job alone, the floor", _alone)
    mpirun = _time_start(setting, f"mpirun -n {count}", _by_mpirun, "mpirun" not in setting.without)
    ompi_server = [
        _time_start(setting, f"ompi-server, {way}", functools.partial(_by_ompi_server, way), _has_ompi_server(setting))
        for way in ("one-by-one", "tree")
    ]
    join = _time_start(setting, "rdv_comm_join", _by_join)
    show_ratio("rdv_comm_join / mpirun", join, [mpirun])
    show_ratio("rdv_comm_join / the faster ompi-server way", join, ompi_server)
    show_ratio("rdv run / mpirun", _time_start(setting, "rdv run", _by_rdv_run), [mpirun])


def rsh(setting: Setting) -> None:
    heading(f"rsh: from starting Open MPI's mpirun for {setting.start_hosts} hosts to the first checked Allreduce")
    _start_program()
    direct, through = Figure("entering the hosts directly", "s"), Figure("through rdv rsh", "s")
    # The two take turns, since the machine's speed drifts by more than they differ.
    for _ in range(setting.runs):
        _sample_start(setting, _by_mpirun, direct)
        _sample_start(setting, _by_mpirun_through_rsh, through)
    show_ratio("rdv rsh / directly", through.show(), [direct.show()])


def _percent_of_core(setting: Setting, label: str, way: Way, programs: set[str]) -> Figure:
    with setting.cluster() as cluster:
        hosts = cluster.hosts(3)
        way(cluster, hosts)
        pids = [entry.pid for entry in hosts[1].processes() if entry.name in programs]
        assert len(pids) >= len(programs), f"{label}: not all of {programs} are running"
        time.sleep(setting.waiting_seconds / 5)  # Leaves out the start.
        began, used = time.monotonic(), sum(map(cpu_seconds, pids))
        time.sleep(setting.waiting_seconds)
        share = (sum(map(cpu_seconds, pids)) - used) / (time.monotonic() - began)
    return Figure(label, "%", [100 * share])


def waiting(setting: Setting) -> None:
    heading(f"waiting: the share of a core that a waiting job uses over {setting.waiting_seconds} s")
    peer = Figure("a rank in MPI_Comm_accept that is not its root", "%")
    if _has_ompi_server(setting):
        peer = _percent_of_core(setting, peer.label, functools.partial(_by_ompi_server, "one-by-one"), {"start"})
    peer.show()
    ways: list[tuple[str, Way, set[str]]] = [
        ("a rank in rdv_comm_join, with its agent", _by_join, {"start", "rdv"}),
        ("two ranks in rdv_comm_join, with their agent", functools.partial(_by_join, ranks=2), {"start", "rdv"}),
        ("rdv run, with all its processes", _by_rdv_run, OWN_PROCESSES),
        ("rdv hold, with all its processes", _by_rdv_hold, OWN_PROCESSES),
    ]
    for label, way, programs in ways:
        show_value(label, _percent_of_core(setting, label, way, programs).median, "%")


def lookup(setting: Setting) -> None:
    heading(f"lookup: MPI_Lookup_name in an unchanged program, the median of {setting.lookups} calls")
    open_mpi = [OPEN_MPI.compile(HERE / "programs/lookup.c", rdv=False), setting.lookups]
    ompi_server, hydra = Figure("ompi-server", "µs"), Figure("hydra_nameserver, with MPICH", "µs")
    preloaded, run = Figure("rdv, preloaded under mpirun", "µs"), Figure("rdv run", "µs")
    with setting.cluster() as cluster:
        host = cluster.host()
        cluster.server()
        preload = ["-x", f"LD_PRELOAD={BUILD}/lib/librdvclient.so"]
        rdv_run = ["rdv", "run", "--group", "lookup", "--jobs", 1, "--"]
        ways: list[tuple[Figure, Callable[[], Process]]] = [
            (preloaded, lambda: OPEN_MPI.start(host, *preload, *open_mpi)),
            (run, lambda: host.start(*rdv_run, *open_mpi, env=OPEN_MPI.env)),
        ]
        if _has_ompi_server(setting):
            flags = _start_ompi_server(cluster)
            ways.append((ompi_server, lambda: OPEN_MPI.start(host, *flags, *open_mpi, env=NO_RDV)))
        if setting.has("hydra_nameserver", NAMESERVER):
            cluster.head.start(NAMESERVER)
            wait_until(lambda: ":6392 " in cluster.head.run("ss", "-ltn").stdout, "hydra_nameserver")
            mpich = ["-nameserver", "head", MPICH.compile(HERE / "programs/lookup.c", rdv=False), setting.lookups]
            ways.append((hydra, lambda: MPICH.start(host, *mpich)))
        for figure, begin in ways * (2 * setting.runs - 1):
            seconds = [float(line) for line in begin().succeeds(PATIENCE).stdout.split()]
            assert len(seconds) == setting.lookups
            figure.samples.append(1e6 * Figure("", "s", seconds).median)
    for figure in (ompi_server, hydra, preloaded, run):
        figure.show()
    show_ratio("rdv, preloaded / ompi-server", preloaded, [ompi_server])
    show_ratio("rdv run / ompi-server", run, [ompi_server])
