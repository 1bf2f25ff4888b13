"""The hours from submitting to the result, with `rdv submit --nodes` and with plain jobs, on model schedulers."""

import os
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness import BUILD
from workload import HOUR, Workload


class Scheduler(NamedTuple):
    name: str
    reservations: int
    tells: bool = True


class Work(NamedTuple):
    name: str
    least_hosts: int
    hosts: int
    seconds: int

    @property
    def is_one_run(self) -> bool:
        return self.seconds < 4 * HOUR


class Way(NamedTuple):
    """The means over all moments. `cost` is the host-hours that were held, over those that the work needs."""

    hours: float
    cost: float
    unfinished: int


@dataclass(frozen=True)
class Result:
    work: Work
    scheduler: Scheduler
    plain: Way
    rdv: Way


SCHEDULERS = (Scheduler("no reservations", 0), Scheduler("one reservation", 1), Scheduler("all reserved", 1_000_000))
SILENT_SCHEDULERS = (Scheduler("none, not told", 0, tells=False), Scheduler("one, not told", 1, tells=False))


def replay(workload: Workload, moments: list[int], work: Work, scheduler: Scheduler) -> Result:
    words = [workload.hosts, scheduler.reservations, "told" if scheduler.tells else "untold", *work[1:], *moments]
    log = "".join(" ".join(map(str, job)) + "\n" for job in workload.jobs)
    model = [str(BUILD / "benchmarks/hours_model"), *map(str, words)]
    lines = subprocess.run(model, input=log, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()

    def way(own_lines: list[str]) -> Way:
        starts, ends, held, finished = zip(*([float(word) for word in line.split()] for line in own_lines), strict=True)
        hours = statistics.mean(starts if work.is_one_run else ends) / HOUR
        return Way(hours, statistics.mean(held) / (work.seconds * work.hosts), finished.count(0))

    return Result(work, scheduler, way(lines[0::2]), way(lines[1::2]))


def show(result: Result) -> str:
    plain, rdv = result.plain, result.rdv
    ratio = f"{rdv.hours / plain.hours:.3f}" if plain.hours else "-"
    unfinished = f"  unfinished: {plain.unfinished} plain, {rdv.unfinished} rdv" if plain.unfinished or rdv.unfinished else ""
    figures = f"{plain.hours:9.1f}{rdv.hours:9.1f}{ratio:>13}{plain.cost:12.3f}{rdv.cost:10.3f}"
    return f"    {result.scheduler.name:20}{figures}{unfinished}"


def draw(results: list[Result], title: str, file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    works = list(dict.fromkeys(result.work for result in results))
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    figure.suptitle(title, fontsize=11)
    for place, work in enumerate(works):
        axes = figure.add_subplot(1, len(works), place + 1)
        own = [result for result in results if result.work == work and result.scheduler.tells]
        for shift, label, colour, hours in (
            (-0.2, "plain jobs", "#a6adb5", [result.plain.hours for result in own]),
            (0.2, "rdv submit --nodes", "#1f6fb2", [result.rdv.hours for result in own]),
        ):
            bars = axes.barh([row + shift for row in range(len(own))], hours, 0.38, color=colour, label=label)
            axes.bar_label(bars, [f"{value:.0f} h" if value >= 20 else f"{value:.1f} h" for value in hours], padding=3)
        axes.set_title(work.name, fontsize=10, loc="left")
        axes.set_yticks(range(len(own)), [result.scheduler.name if place == 0 else "" for result in own])
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.margins(x=0.2)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes = figure.axes[0]
    figure.legend(*axes.get_legend_handles_labels(), loc="lower center", ncol=2, frameon=False, bbox_to_anchor=(0.5, -0.1))
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rdv"}):
        figure.savefig(file, format="svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})


def hours(workload: Workload, hosts: int, moments: int, plot: Path | None) -> None:
    least = max(hosts // 4, 1)
    single = Work("until a run of 4 hours starts", hosts, hosts, 4 * HOUR - 600)
    chain = Work(f"46 hours of work, --nodes {hosts}", hosts, hosts, 46 * HOUR)
    growing = Work(f"the same, --nodes {least}:{hosts}", least, hosts, 46 * HOUR)
    cases = [(single, scheduler) for scheduler in SCHEDULERS + SILENT_SCHEDULERS]
    cases += [(work, scheduler) for work in (chain, growing) for scheduler in SCHEDULERS]
    title = f"{hosts} of {workload.hosts} hosts on {workload.name}, the mean of {moments} moments"
    print(f"\nhours: {title}")
    print(f"{'':24}{'plain, h':>9}{'rdv, h':>9}{'rdv / plain':>13}{'plain, cost':>12}{'rdv, cost':>10}")
    results: list[Result] = []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for result in pool.map(lambda case: replay(workload, workload.moments(moments), *case), cases):
            if not results or results[-1].work != result.work:
                print(f"  {result.work.name}")
            print(show(result), flush=True)
            results.append(result)
    print("  The cost is the host-hours that were held, over those that the work needs.")
    if plot:
        draw(results, f"Hours in a model: {title}", plot)
