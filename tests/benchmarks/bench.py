"""Measures rdv beside its peers, and prints medians and ratios. scripts/bench prepares and runs it."""

import argparse
import os
import resource
import sys
import tempfile
from pathlib import Path

import data_measures
import hours_measure
import launcher_measures
import mpi_measures
import queue_measures
import scale_measures
import step_measures
import supervision_measure
import workload
from harness import hosts, isolation
from setting import Setting

MEASURES = {
    "queues": queue_measures.queues,
    "start": mpi_measures.start,
    "restart": step_measures.restart,
    "step": step_measures.step,
    "steps": step_measures.steps,
    "rsh": mpi_measures.rsh,
    "running": data_measures.running,
    "staging": data_measures.staging,
    "waiting": mpi_measures.waiting,
    "lookup": mpi_measures.lookup,
    "wire-up": scale_measures.wire_up,
    "exchange": launcher_measures.exchange,
    "million": launcher_measures.million,
    "overload": launcher_measures.overload,
    "supervision": supervision_measure.supervision,
    "growth": scale_measures.growth,
}
NAMES = ["hours", *MEASURES]
MOST_NODES = 1024
PEERS = ["mpirun", "prun", "srun", "torchrun", "ompi-server", "hydra_nameserver", "redis", "tcpstore", "etcd"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measures rdv beside its peers.")
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"{', '.join(NAMES)}; all by default")
    parser.add_argument("--small", action="store_true", help="sizes that only show that the benchmarks work")
    parser.add_argument(
        "--runs", type=int, metavar="N", help="runs for each median, 3 by default; for hours, 200 moments"
    )
    parser.add_argument("--without", action="append", default=[], choices=PEERS, help="leave out a peer")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the hours, or else the wire-up, as SVG")
    parser.add_argument("--trace", type=Path, metavar="FILE.swf", help="for hours: the log to replay")
    parser.add_argument("--seed", type=int, default=1, help="for hours without --trace: which workload to make up")
    parser.add_argument("--nodes", type=int, metavar="N", help="for hours: the hosts to ask for; 64%% by default")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.measures if name not in NAMES]:
        parser.error(f"there is no measure {unknown[0]!r}; choose from {', '.join(NAMES)}")
    if arguments.runs is not None and arguments.runs < 1:
        parser.error("--runs must be at least 1")
    arguments.measures = arguments.measures or NAMES
    if arguments.plot and not {"hours", "wire-up"} & set(arguments.measures):
        parser.error("--plot draws the measure hours or wire-up, so add one")
    if arguments.trace and "hours" not in arguments.measures:
        parser.error("--trace is for the measure hours, so add that")
    if arguments.plot and not arguments.plot.parent.is_dir():
        parser.error(f"the folder for --plot, {str(arguments.plot.parent)!r}, does not exist")
    return arguments


def choose_setting(arguments: argparse.Namespace, folder: Path) -> Setting:
    small = arguments.small
    return Setting(
        folder=folder,
        runs=arguments.runs or (1 if small else 3),
        start_hosts=3 if small else 64,
        busy_seconds=5 if small else 120,
        waiting_seconds=1 if small else 5,
        lookups=100 if small else 2000,
        wire_up_hosts=(8, 160) if small else (32, 128, 512, 2048),
        ranks_per_host=2 if small else 32,
        join_hosts=200 if small else 16384,
        names=2000 if small else 200_000,
        restart_hosts=(2, 3) if small else (4, 64),
        held_hosts=2 if small else 8,
        steps=4 if small else 1000,
        output_bytes=1_000_000 if small else 100_000_000,
        staged_bytes=1_000_000 if small else 256_000_000,
        staged_files=500 if small else 50_000,
        mean_ranks=4 if small else 64,
        exchange_hosts=(32,) if small else (32, 128, 512, 1024),
        without=tuple(arguments.without),
        plot=arguments.plot.resolve() if arguments.plot and "hours" not in arguments.measures else None,
    )


def measure_hours(arguments: argparse.Namespace) -> None:
    try:
        jobs = workload.read_log(arguments.trace) if arguments.trace else workload.seeded(arguments.seed, days=340)
    except (OSError, EOFError, ValueError) as error:
        sys.exit(f"cannot replay {str(arguments.trace)!r}: {error}")
    most = min(jobs.hosts, MOST_NODES)
    nodes = min(max(jobs.hosts * 16 // 100 * 4, 1), 256) if arguments.nodes is None else arguments.nodes
    if not 1 <= nodes <= most:
        sys.exit(f"--nodes takes 1 to {most} for {jobs.name}")
    hours_measure.hours(jobs, nodes, arguments.runs or (2 if arguments.small else 200), arguments.plot)


def main() -> None:
    arguments = parse_arguments()
    chosen = [name for name in arguments.measures if name in MEASURES]
    # The others need test hosts, for which this program starts again.
    if "hours" in arguments.measures and (not chosen or isolation.isolated()):
        measure_hours(arguments)
    if not chosen:
        return
    if not isolation.isolated():
        isolation.enter_namespaces()
        sys.exit("The benchmarks need test hosts, and this system allows no namespaces. Try it as root.")
    isolation.adopt_orphans()
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with tempfile.TemporaryDirectory(prefix="rdv-bench-") as folder:
        setting = choose_setting(arguments, Path(folder))
        if {"million", "overload"} & set(chosen) and descriptors < setting.join_hosts + 1000:
            sys.exit(f"{setting.join_hosts} hosts need more than {descriptors} descriptors: raise ulimit -Hn.")
        hosts.set_up_head(setting.folder)
        print(f"{len(os.sched_getaffinity(0))} cores, with a load of {os.getloadavg()[0]:.2f} before the start")
        for name in chosen:
            MEASURES[name](setting)


if __name__ == "__main__":
    main()
