"""Lists the skipped and failed tests in a folder of JUnit files, and ends with the totals."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree


class Result(NamedTuple):
    name: str
    outcome: str
    reason: str = ""


def read_cases(path: Path) -> Iterator[Result]:
    for case in ElementTree.parse(path).iter("testcase"):
        name = case.attrib["name"]
        if case.find("failure") is not None or case.find("error") is not None:
            yield Result(name, "failed")
        elif (skip := case.find("skipped")) is not None:
            yield Result(name, "skipped", skip.get("message", ""))
        else:
            yield Result(name, "passed")


def read_folder(folder: Path) -> Iterator[Result]:
    """CTest counts a pytest file as one test. Its single tests take its place, unless they hide its failure."""
    if not (folder / "ctest.xml").exists():
        return
    for whole in read_cases(folder / "ctest.xml"):
        details = folder / f"{whole.name}.xml"
        parts = list(read_cases(details)) if details.exists() else []
        yield from (part._replace(name=f"{whole.name} {part.name}") for part in parts)
        if not details.exists() or (whole.outcome == "failed" and all(part.outcome != "failed" for part in parts)):
            yield whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--passed", action="append", default=[], metavar="NAME", help="a further check that passed")
    parser.add_argument("--failed", action="append", default=[], metavar="NAME", help="a further check that failed")
    arguments = parser.parse_args()
    results = list(read_folder(arguments.folder))
    results += [Result(name, "passed") for name in arguments.passed]
    results += [Result(name, "failed") for name in arguments.failed]

    lists = defaultdict(list)
    for result in results:
        if result.outcome != "passed":
            lists[f"Skipped ({result.reason})" if result.outcome == "skipped" else "FAILED"].append(result.name)
    for title in sorted(lists, reverse=True):
        print(f"\n{title}:", *lists[title], sep="\n  ")
    outcomes = [result.outcome for result in results]
    print("\n" + ", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("passed", "failed", "skipped")))


if __name__ == "__main__":
    main()
