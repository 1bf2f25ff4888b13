"""Runs many seeds of the chaos suite side by side, on a finished build, and counts how they ended."""

import argparse
import os
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

FOLDER = Path(__file__).resolve().parent
# Each pytest process has its own namespaces, and takes this many seeds one after the other.
BATCH = 10


def run_batch(test: str, seeds: range, folder: Path) -> Counter[str]:
    name = f"{seeds[0]}-{seeds[-1]}"
    results, log = folder / f"{name}.xml", folder / f"{name}.log"
    command = [sys.executable, "-B", "-m", "pytest", f"{FOLDER}/{test}", "-o", "junit_family=xunit1"]
    with log.open("w") as output:
        env = {**os.environ, "RDV_TEST_TIER": "ci", "RDV_TEST_SEEDS": name}
        subprocess.run([*command, f"--junitxml={results}"], env=env, stdout=output, stderr=output, check=False)
    counts: Counter[str] = Counter()
    outcomes = {}
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else []:
        counts.update(f"{fact.get('name')}: {fact.get('value')}" for fact in case.iter("property"))
        problem = next((child for child in case if child.tag in ("failure", "error")), None)
        if problem is not None:
            print(
                f"FAILED {case.get('name')}, see {log}: {problem.get('message', '').splitlines()[0][:200]}", flush=True
            )
            outcomes[case.get("name")] = "failed"
        outcomes.setdefault(case.get("name"), "passed" if case.find("skipped") is None else "skipped")
    return counts + Counter(outcomes.values()) + Counter(failed=len(seeds) - len(outcomes))


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/test --chaos", description=__doc__)
    parser.add_argument("runs", type=int)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--parallel", type=int, default=4 * len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--restarts", action="store_true", help="kill the server in the middle of restarts")
    parser.add_argument("--survivors", action="store_true", help="lose two hosts under a program that respawns")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.first < 0 or arguments.parallel < 1:
        parser.error("the runs and --parallel must be at least 1, and --first at least 0")
    test = "test_restarts" if arguments.restarts else "test_faults"
    test = "test_survivors.py::test_survivors" if arguments.survivors else f"test_seeds.py::{test}"
    folder = Path(os.environ.get("RDV_TEST_BUILD_DIR") or FOLDER.parents[1] / "build") / "chaos" / test.split("::")[1]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    seeds = range(arguments.first, arguments.first + arguments.runs)
    size = min(BATCH, -(-len(seeds) // arguments.parallel))
    with ThreadPoolExecutor(arguments.parallel) as pool:
        batches = pool.map(
            lambda start: run_batch(test, seeds[start : start + size], folder), range(0, len(seeds), size)
        )
        counts = sum(batches, Counter[str]())
    for fact in sorted(fact for fact in counts if ":" in fact):
        print(f"{counts[fact]:6}  {fact}")
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped")))
    return 1 if counts["failed"] or not counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
