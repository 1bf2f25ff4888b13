"""The measures with simulated hosts: the wire-up, and how the server's costs grow."""

from pathlib import Path

from endpoints import captured
from figures import Figure, heading, save_plot, show_ratio
from setting import Setting, status_number
from simulation import ETCD, RDV, REDIS, TCPSTORE, Simulation, System

# In a timed round, each host compares the bytes of every 64th sender; in a checking round, of all.
_SAMPLED, _ALL = 64, 1
_FORMS = {"plain": "plain blobs", "unpacked": "compressed, all unpacked", "packed": "compressed, left packed"}

Figures = dict[tuple[System, str], Figure]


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
    capture = captured(setting, setting.ranks_per_host)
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

    def compare(label: str, own: str, theirs: str) -> None:
        show_ratio(label, figures[RDV, own], [figures[peer, theirs] for peer in (REDIS, TCPSTORE)])

    compare("rdv, unpacked / the faster of Redis and TCPStore", "unpacked", "plain")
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
    save_plot(path, script)


def _costs(setting: Setting, step: str, count: int) -> list[Figure]:
    """Of one step, after the hosts have connected to a fresh server."""
    hosts = 100
    cpu, memory = Figure(f"CPU for {count:,} {step}", "s"), Figure(f"memory for {count:,} {step}", "MB")
    for _ in range(setting.runs):
        with setting.cluster() as cluster:
            simulation = Simulation(cluster, RDV, hosts, captured(setting, 1).for_hosts(hosts))
            simulation.step("connect")
            connected = status_number(simulation.server.pid, "VmHWM")
            cpu.samples.append(simulation.step(step, count // hosts).server_seconds)
            memory.samples.append((status_number(simulation.server.pid, "VmHWM") - connected) * 1024 / 1e6)
    return [cpu, memory]


def growth(setting: Setting) -> None:
    heading("growth: what ten times as many cost the server, which then has ten times the bytes to deliver")
    for step in ("names", "waiters"):
        for few, many in zip(
            *(_costs(setting, step, count) for count in (setting.names // 10, setting.names)), strict=True
        ):
            few.show()
            show_ratio("    ten times as many cost", many.show(), [few])
