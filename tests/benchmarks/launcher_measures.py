"""The measures with simulated launchers: a million ranks, the exchange of endpoints, and a server in trouble."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

from endpoints import captured
from figures import Figure, heading, show_ratio, show_value
from harness import Process
from setting import Setting, cpu_seconds, status_number
from simulation import LAUNCHERS, Simulation

# Jobs come one after another, so each process lets this many of its hosts dial at a time.
_ARRIVING = 16


@contextlib.contextmanager
def _simulate(setting: Setting, hosts: int) -> Iterator[Simulation]:
    endpoints = captured(setting, 1).for_hosts(hosts)
    with setting.cluster() as cluster:
        yield Simulation(cluster, LAUNCHERS, hosts, endpoints)


def _start(setting: Setting, simulation: Simulation, hosts: int) -> Figure:
    """Returns the server's CPU time."""
    connecting = simulation.step("connect", _ARRIVING)
    connected = status_number(simulation.server.pid, "VmHWM")
    starting = simulation.step("start-on-demand", setting.mean_ranks)
    print(f"  {hosts:,} hosts, {hosts * setting.mean_ranks:,} ranks:")
    show_value("  connecting", connecting.seconds, "s")
    show_value("  joining, starting the step and fetching", starting.seconds, "s")
    show_value("  the server's RSS when all have connected", connected * 1024 / 1e6, "MB")
    show_value("  the server's peak RSS", status_number(simulation.server.pid, "VmHWM") * 1024 / 1e6, "MB")
    show_value("  the server's CPU time for connecting", connecting.server_seconds, "s")
    show_value("  the server's CPU time for the rest", starting.server_seconds, "s")
    # Each host sends one heartbeat in this time.
    interval = setting.waiting_seconds + 8 * (hosts // 1000)
    used = cpu_seconds(simulation.server.pid)
    time.sleep(interval)
    share = (cpu_seconds(simulation.server.pid) - used) / interval
    show_value("  the share of a core that heartbeats take afterwards", 100 * share, "%")
    assert " was silent" not in simulation.server.stderr, "the server has lost a host"
    return Figure("", "s", [connecting.server_seconds + starting.server_seconds])


def million(setting: Setting) -> None:
    heading("million: hosts of uneven sizes join and start a step, and each fetches the endpoints of 16 others")
    few, many = setting.join_hosts // 20 * 2, setting.join_hosts
    with _simulate(setting, few) as simulation:
        small = _start(setting, simulation, few)
    with _simulate(setting, many) as simulation:
        show_ratio("the server's CPU time, for ten times the hosts", _start(setting, simulation, many), [small])
        began = time.monotonic()
        simulation.server.kill()
        simulation.server = simulation.cluster.server()
        cost = simulation.step("fetch")
        show_value("from killing the server until each host has 16 more", time.monotonic() - began, "s")
        show_value("  the new server's CPU time", cost.server_seconds, "s")
        show_value("  its peak RSS", status_number(simulation.server.pid, "VmHWM") * 1024 / 1e6, "MB")


def exchange(setting: Setting) -> None:
    ranks = setting.mean_ranks
    heading(f"exchange: hosts of {ranks} ranks on average join and start, until each has the endpoints of 16 others")
    for hosts in setting.exchange_hosts:
        figures = {way: Figure(f"{hosts:,} hosts, {way}", "s") for way in ("all", "on-demand")}
        for way in [*figures] * setting.runs:
            with _simulate(setting, hosts) as simulation:
                simulation.step("connect", _ARRIVING)
                figures[way].samples.append(simulation.step(f"start-{way}", ranks).seconds)
        show_ratio("  on-demand / all", figures["on-demand"].show(), [figures["all"].show()])


@contextlib.contextmanager
def _held_to(share: float, process: Process) -> Iterator[None]:
    period = 0.2
    over = threading.Event()

    def throttle() -> None:
        while not over.wait(share * period):
            process.signal(signal.SIGSTOP)
            over.wait((1 - share) * period)
            process.signal(signal.SIGCONT)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def overload(setting: Setting) -> None:
    heading("overload: all hosts dial at once, and the server is stopped for 85% of the time")
    hosts = setting.join_hosts // 8
    with _simulate(setting, hosts) as simulation, _held_to(0.15, simulation.server):
        cost = simulation.step("connect")
    show_value(f"{hosts:,} hosts: until all have an answer", cost.seconds, "s")
    show_value("  the server's CPU time", cost.server_seconds, "s")
