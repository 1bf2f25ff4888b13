"""Measures rdv beside its peers, and prints medians and ratios. scripts/bench prepares and runs it."""

import argparse
import os
import resource
import sys
import tempfile
from pathlib import Path

import data_measures
import launcher_measures
import mpi_measures
import scale_measures
import step_measures
from harness import hosts, isolation
from setting import Setting

MEASURES = {
    "start": mpi_measures.start,
    "restart": step_measures.restart,
    "step": step_measures.step,
    "steps": step_measures.steps,
    "running": data_measures.running,
    "staging": data_measures.staging,
    "waiting": mpi_measures.waiting,
    "lookup": mpi_measures.lookup,
    "wire-up": scale_measures.wire_up,
    "exchange": launcher_measures.exchange,
    "million": launcher_measures.million,
    "overload": launcher_measures.overload,
    "growth": scale_measures.growth,
}
PEERS = ["mpirun", "prun", "srun", "torchrun", "ompi-server", "hydra_nameserver", "redis", "tcpstore", "etcd"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measures rdv beside its peers.")
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"{', '.join(MEASURES)}; all by default")
    parser.add_argument("--small", action="store_true", help="sizes that only show that the benchmarks work")
    parser.add_argument("--runs", type=int, metavar="N", help="runs for each median; 3, or 1 with --small")
    parser.add_argument("--without", action="append", default=[], choices=PEERS, help="leave out a peer")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the wire-up's time against hosts, as SVG")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.measures if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]!r}; choose from {', '.join(MEASURES)}")
    if arguments.runs is not None and arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if arguments.plot and arguments.measures and "wire-up" not in arguments.measures:
        parser.error("--plot draws the measure wire-up, so add that")
    if arguments.plot and not arguments.plot.parent.is_dir():
        parser.error(f"the folder for --plot, {str(arguments.plot.parent)!r}, does not exist")
    return arguments


def choose_setting(arguments: argparse.Namespace, folder: Path) -> Setting:
    small = arguments.small
    return Setting(
        folder=folder,
        runs=arguments.runs or (1 if small else 3),
        start_hosts=3 if small else 64,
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
        plot=arguments.plot and arguments.plot.resolve(),
    )


def main() -> None:
    arguments = parse_arguments()
    if not isolation.isolated():
        isolation.enter_namespaces()
        sys.exit("The benchmarks need test hosts, and this system allows no namespaces. Try it as root.")
    isolation.adopt_orphans()
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with tempfile.TemporaryDirectory(prefix="rdv-bench-") as folder:
        setting = choose_setting(arguments, Path(folder))
        chosen = arguments.measures or list(MEASURES)
        if {"million", "overload"} & set(chosen) and descriptors < setting.join_hosts + 1000:
            sys.exit(f"{setting.join_hosts} hosts need more than {descriptors} descriptors: raise ulimit -Hn.")
        hosts.set_up_head(setting.folder)
        print(f"{len(os.sched_getaffinity(0))} cores, with a load of {os.getloadavg()[0]:.2f} before the start")
        for name in chosen:
            MEASURES[name](setting)


if __name__ == "__main__":
    main()
