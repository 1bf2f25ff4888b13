"""The hours from submitting to the result, with `rdv submit --nodes` and with plain jobs, on model schedulers."""

import os
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from figures import save_plot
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
    unfinished = (
        f"  unfinished: {plain.unfinished} plain, {rdv.unfinished} rdv" if plain.unfinished or rdv.unfinished else ""
    )
    figures = f"{plain.hours:9.1f}{rdv.hours:9.1f}{ratio:>13}{plain.cost:12.3f}{rdv.cost:10.3f}"
    return f"    {result.scheduler.name:20}{figures}{unfinished}"


def draw(results: list[Result], title: str, file: Path) -> None:
    works = list(dict.fromkeys(result.work for result in results))
    script = [
        "set terminal svg size 960,340 font 'sans-serif,12' background 'white' noenhanced",
        f"set multiplot layout 1,{len(works)} title {quoted(title)} margins 0.02,0.98,0.22,0.76 spacing 0.04",
        "set style fill solid noborder; set boxwidth 0.38; set border 1; unset ytics; set xtics scale 0",
        "set xrange [-0.5:2.5]; set key reverse Left samplen 2",
    ]
    for number, work in enumerate(works):
        own = [result for result in results if result.work == work and result.scheduler.tells]
        names = [one.scheduler.name.replace(" ", "\\n") for one in own]
        rows = [f'{place} {one.plain.hours} {one.rdv.hours} "{names[place]}"' for place, one in enumerate(own)]
        tallest = max(way.hours for one in own for way in (one.plain, one.rdv))
        script += [
            "$hours << END",
            *rows,
            "END",
            f"set title {quoted(work.name)}; set yrange [0:{tallest * 1.15 + 0.01}]",
        ]
        # A key is no wider than its own plot, so the first two plots each name one of the colours.
        script.append(f"set key at screen {0.42 + 0.16 * number},0.08 center top")
        series = ["$hours using 1:(NaN):xtic(4) notitle"]
        for shift, column, name, colour in (
            (-0.2, 2, "plain jobs", "#a6adb5"),
            (0.2, 3, "rdv submit --nodes", "#1f6fb2"),
        ):
            at = f"$hours using ($1+{shift}):{column}"
            label = f"(sprintf('%.{0 if tallest >= 20 else 1}f', ${column}))"
            series.append(f"{at} with boxes linecolor '{colour}' title '{name if number == column - 2 else ''}'")
            series.append(f"{at}:{label} with labels offset 0,0.6 notitle")
        script.append("plot " + ", ".join(series))
    save_plot(file, script)


def quoted(text: str) -> str:
    """For gnuplot, which runs no command within single quotes."""
    return "'" + " ".join(text.replace("'", "''").split()) + "'"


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
