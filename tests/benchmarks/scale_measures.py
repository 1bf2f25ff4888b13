"""The measures with simulated hosts: the wire-up, a large group, and how the server's costs grow."""

import functools
import subprocess
from dataclasses import dataclass
from pathlib import Path

import endpoints
from figures import Figure, heading, show_ratio, show_target
from setting import Setting, status_number
from simulation import ETCD, RDV, REDIS, TCPSTORE, Simulation, System

# In a timed round, each host compares the bytes of every 64th sender; in a checking round, of all.
_SAMPLED, _ALL = 64, 1
_FORMS = {"plain": "plain blobs", "unpacked": "compressed, all unpacked", "packed": "compressed, left packed"}

Figures = dict[tuple[System, str], Figure]


@functools.cache
def _capture(setting: Setting, ranks: int) -> endpoints.Capture:
    with setting.cluster() as cluster:
        return endpoints.capture(cluster, ranks)


def _wire_up_through(system: System, setting: Setting, hosts: int, payload: bytes, in_full: bool) -> Figures:
    """`in_full` adds the other forms and the checking rounds."""
    forms = ["unpacked", "packed"] if system is RDV else ["plain"] if system is ETCD else list(_FORMS)
    forms = forms if in_full else forms[:1]
    figures = {form: Figure(f"{system.name}, {_FORMS[form]}", "s") for form in forms}
    if system.installed and system.name.lower() not in setting.without:
        with setting.cluster() as cluster:
            simulation = Simulation(cluster, system, hosts, payload)
            apart = [Figure("    apart: connecting", "s", [simulation.step("connect").seconds])]
            # etcd takes so long that it gets a single round, in which the check weighs little.
            runs, stride = (1, _ALL) if system is ETCD else (setting.runs, _SAMPLED)
            for form in [form for form in forms if form != "packed" and stride != _ALL]:
                label = f"    apart: a round that checks every byte, {form}"
                apart.append(Figure(label, "s", [simulation.step(form, _ALL).seconds]))
            server = Figure(f"    the server's CPU time in a round, {forms[0]}", "s")
            for form in forms * runs:
                cost = simulation.step(form, stride)
                figures[form].samples.append(cost.seconds)
                server.samples += [cost.server_seconds] if form == forms[0] else []
        shown = [*figures.values(), *([server, *apart] if in_full else [])]
    else:
        shown = list(figures.values())
    for figure in shown:
        figure.show()
    return {(system, form): figure for form, figure in figures.items()}


def wire_up(setting: Setting) -> None:
    capture = _capture(setting, setting.ranks_per_host)
    by_hosts: dict[int, Figures] = {}
    for hosts in setting.wire_up_hosts:
        payload = capture.for_hosts(hosts)
        heading(
            f"wire-up: from {hosts:,} connected hosts until each has the endpoints of all "
            f"{hosts * setting.ranks_per_host:,} ranks ({len(payload) / 1000:,.0f} kB)"
        )
        by_hosts[hosts] = figures = {}
        for system in (REDIS, TCPSTORE, ETCD, RDV):
            figures.update(_wire_up_through(system, setting, hosts, payload, hosts == setting.wire_up_hosts[-1]))

    def compare(label: str, own: str, theirs: str, limit: float | None = None) -> None:
        show_ratio(label, figures[RDV, own], [figures[peer, theirs] for peer in (REDIS, TCPSTORE)], limit)

    compare("rdv, unpacked / the faster of Redis and TCPStore", "unpacked", "plain", 0.5)
    compare("the same with compressed blobs, all unpacked", "unpacked", "unpacked")
    compare("the same with compressed blobs, all left packed", "packed", "packed")
    if setting.plot:
        _plot(setting.plot, by_hosts, setting.ranks_per_host)


def _plot(path: Path, by_hosts: dict[int, Figures], ranks: int) -> None:
    curves = [key for key, figure in by_hosts[min(by_hosts)].items() if figure.samples]
    script = [
        "set terminal svg size 640,400 background 'white' font 'sans,13'",
        f"set logscale xy; set grid; set key top left; set xtics ({','.join(map(str, by_hosts))})",
        f"set xlabel 'hosts, with {ranks} ranks each'; set ylabel 'seconds until every host has every endpoint'",
        "plot " + ", ".join(f"'-' with linespoints linewidth 2 title '{system.name}'" for system, _ in curves),
    ]
    for curve in curves:
        script += [f"{hosts} {figures[curve].median}" for hosts, figures in by_hosts.items()] + ["e"]
    drawn = subprocess.run(["gnuplot"], input="\n".join(script).encode(), stdout=subprocess.PIPE, check=True)
    path.write_bytes(drawn.stdout)


@dataclass(frozen=True)
class _Load:
    """One step, after the hosts have connected to a fresh server."""

    hosts: int
    step: str
    amount: int = 0


@functools.cache
def _measure(setting: Setting, load: _Load) -> dict[str, Figure]:
    payload = _capture(setting, 1).for_hosts(load.hosts)
    figures: dict[str, Figure] = {}
    for _ in range(setting.runs):
        with setting.cluster() as cluster:
            simulation = Simulation(cluster, RDV, load.hosts, payload)
            pid = simulation.server.pid
            empty = status_number(pid, "VmHWM")
            connecting = simulation.step("connect")
            connected = status_number(pid, "VmHWM")
            cost = simulation.step(load.step, load.amount)
            peak = status_number(pid, "VmHWM")
            for label, unit, value in (
                ("connecting", "s", connecting.seconds),
                ("time", "s", cost.seconds),
                ("CPU", "s", cost.server_seconds + (connecting.server_seconds if load.step == "join" else 0)),
                ("memory", "MB", (peak - (empty if load.step == "join" else connected)) * 1024 / 1e6),
                ("per host", "kB", peak * 1024 / 1000 / load.hosts),
                ("threads", "", status_number(pid, "Threads")),
            ):
                figures.setdefault(label, Figure(label, unit)).samples.append(value)
    return figures


def _show_as(label: str, figure: Figure) -> Figure:
    return Figure(label, figure.unit, figure.samples).show()


def group(setting: Setting) -> None:
    hosts = setting.join_hosts
    heading(f"group: {hosts:,} hosts of one rank join, seal and fence, and each fetches 8 peers' endpoints")
    large, small = (_measure(setting, _Load(count, "join")) for count in (hosts, hosts // 10))
    _show_as("from all connected until all have checked their peers", large["time"])
    _show_as("    apart: connecting", large["connecting"])
    show_target("the server's peak RSS for each host", large["per host"].median, 60, "kB")
    _show_as(f"the server's threads with {hosts // 10:,} hosts", small["threads"])
    show_target(f"the server's threads with {hosts:,} hosts", large["threads"].median, small["threads"].median)


def growth(setting: Setting) -> None:
    heading("growth: what ten times as many cost the server, which then has ten times the bytes to deliver")
    clients = 100
    each = setting.names // clients
    for what, count, small, large in (
        ("hosts", setting.join_hosts, _Load(setting.join_hosts // 10, "join"), _Load(setting.join_hosts, "join")),
        ("names", setting.names, _Load(clients, "names", each // 10), _Load(clients, "names", each)),
        ("waiters", setting.names, _Load(clients, "waiters", each // 10), _Load(clients, "waiters", each)),
    ):
        for cost in ("CPU", "memory"):
            few = _show_as(f"{cost} for {count // 10:,} {what}", _measure(setting, small)[cost])
            many = _show_as(f"{cost} for {count:,} {what}", _measure(setting, large)[cost])
            show_ratio(f"    growth of {cost} with {what}", many, [few], 10)
