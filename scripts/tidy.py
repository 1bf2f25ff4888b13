"""Runs clang-tidy on source files, as few translation units as they allow.

Most of clang-tidy's time goes into the standard and protobuf headers, once for each unit. So the files of a top-level
folder are checked as one. If they do not compile as one, as when two have the same private name, they are checked in
the batches that the build compiles.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

TOP = Path(__file__).resolve().parents[1]
# Warnings are the compiler's job, and clang does not know all of GCC's.
QUIET = ["--quiet", "--extra-arg=-w", "--extra-arg=-fno-caret-diagnostics"]


class Batch(NamedTuple):
    sources: list[Path]
    # Each is an option that matters to the preprocessor, with its value.
    flags: list[str]


def batches_by_folder(build: Path, wanted: set[Path]) -> dict[str, list[Batch]]:
    """Removes from `wanted` the files that it finds in the build."""
    folders = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        names = re.findall(r'#include "(.*)"', unit.read_text()) if unit.parent.name == "Unity" else [unit]
        sources = [path for name in names if (path := Path(name).resolve()) in wanted]
        wanted.difference_update(sources)
        if sources:
            words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
            flags = [word for word in words if word.startswith(("-D", "-I", "-isystem", "-std"))]
            # The programs under tests/ have the same entry points, so their batches stay apart.
            folder = sources[0].relative_to(TOP).parts[0]
            folders[str(unit) if folder == "tests" else folder].append(Batch(sources, flags))
    return folders


def tidy(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = ["clang-tidy", *QUIET, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


def is_clean(result: subprocess.CompletedProcess[str]) -> bool:
    print(result.stdout, end="", flush=True)
    return result.returncode == 0


def check(batches: list[Batch], unit: Path) -> bool:
    unit.write_text("".join(f'#include "{source}"\n' for batch in batches for source in batch.sources))
    result = tidy(unit, "--", *dict.fromkeys(flag for batch in batches for flag in batch.flags))
    if len(batches) > 1 and (error := re.search(r".*\[clang-diagnostic-error\]", result.stdout)):
        print(f"Checking a folder in {len(batches)} parts, which is slower. As one it gave:\n  {error[0]}", flush=True)
        return [check([batch], unit) for batch in batches].count(False) == 0
    return is_clean(result)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder, with its generated headers")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--parallel", type=int, default=1, metavar="N")
    arguments = parser.parse_args()
    build, wanted = arguments.build, {file.resolve() for file in arguments.files}
    folders = batches_by_folder(build, wanted).values()
    largest_first = sorted(folders, key=lambda batches: -sum(len(batch.sources) for batch in batches))
    with ThreadPoolExecutor(arguments.parallel) as pool:
        runs = [pool.submit(check, each, build / f"tidy_{number}.cpp") for number, each in enumerate(largest_first)]
        # For a file that the build leaves out, clang-tidy borrows the flags of a neighbour.
        runs += [pool.submit(lambda path: is_clean(tidy("-p", build, path)), path) for path in sorted(wanted)]
    return 0 if all(run.result() for run in runs) else 1


if __name__ == "__main__":
    sys.exit(main())
