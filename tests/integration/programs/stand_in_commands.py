"""LSF's and PBS's commands, as far as rdv uses them, chosen by the name that this is called by.

They keep a folder for each job in STAND_IN_STATE, which harness/stand_ins.py starts and ends.
An array has two jobs at most.
"""

import itertools
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import NoReturn

STATE = Path(os.environ["STAND_IN_STATE"])
LARGEST_ARRAY = 2


def fail(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(status)


def put(path: Path, content: object) -> None:
    path.with_suffix(".draft").write_text(json.dumps(content))
    path.with_suffix(".draft").rename(path)


def number_in(pattern: str, text: str, otherwise: int = 0) -> int:
    found = re.search(pattern, text)
    return int(found[1]) if found else otherwise


def submit(script: str, size: int, nodes: int, minutes: int) -> int:
    """A job outside an array has the index 0."""
    if size > LARGEST_ARRAY:
        fail("Job array index too large. Job not submitted.", 255)
    for number in itertools.count(101):
        try:
            (STATE / str(number)).mkdir()
        except FileExistsError:
            continue
        break
    for index in range(1, size + 1) or [0]:
        (job := STATE / str(number) / str(index)).mkdir()
        (job / "script").write_text(script)
        put(job / "request", {"nodes": nodes, "minutes": minutes, "env": dict(os.environ)})
    return number


def jobs_named(name: str) -> list[Path]:
    """By 101, 101[2], 101[].head and the like."""
    number, index = number_in(r"^(\d+)", name), number_in(r"\[(\d+)\]", name)
    return sorted(request.parent for request in STATE.glob(f"{number}/{index or '*'}/request"))


def state_of(job: Path, queued: str, running: str, ended: str) -> str:
    return ended if (job / "ended").exists() else running if (job / "started").exists() else queued


def minutes_of(name: str) -> int:
    return int(json.loads((jobs_named(name)[0] / "request").read_text())["minutes"])


def bsub(words: list[str]) -> None:
    script = sys.stdin.read()
    nodes = number_in(r"#BSUB -n (\d+)", script) // number_in(r"ptile=(\d+)", script)
    size = number_in(r'#BSUB -J ".*\[1-(\d+)\]"', script)
    number = submit(script, size, nodes, number_in(r"-W (\d+)", " ".join(words)))
    print(f"Job <{number}> is submitted to default queue <normal>.")


def bjobs(words: list[str]) -> None:
    assert words[:2] == ["-noheader", "-o"]
    for name in words[3:]:
        if words[2] == "time_left":
            print("{}:{:02} L".format(*divmod(minutes_of(name), 60)) if minutes_of(name) else "-")
            continue
        assert words[2] == "stat jobid jobindex"
        for job in jobs_named(name):
            print(state_of(job, "PEND", "RUN", "DONE"), job.parent.name, job.name)


def qsub(words: list[str]) -> None:
    script = sys.stdin.read()
    size = number_in(r"#PBS -J 1-(\d+)", script)
    if size == 1:
        fail("qsub: illegal -J value", 2)
    number = submit(script, size, number_in(r"select=(\d+)", script), number_in(r"walltime=0:(\d+)", " ".join(words)))
    print(f"{number}{'[]' if size else ''}.head")


def qstat(words: list[str]) -> None:
    if words == ["-Bf"]:
        print(f"Server: head\n    server_state = Active\n    max_array_size = {LARGEST_ARRAY}")
    elif words[0] == "-f":
        print(f"Job Id: {words[1]}\n    resources_used.walltime = 00:00:00")
        if minutes_of(words[1]):
            print("    Resource_List.walltime = {:02}:{:02}:00".format(*divmod(minutes_of(words[1]), 60)))
    else:
        assert words[0] == "-t"
        list_pbs_jobs(words[1:])


def list_pbs_jobs(names: list[str]) -> None:
    print("Job id            Name             User              Time Use S Queue")
    print("----------------  ---------------- ----------------  -------- - -----")
    finished = [name for name in names if all((job / "ended").exists() for job in jobs_named(name))]
    for name in sorted(set(names) - set(finished)):
        rows = [(name.replace("[]", f"[{job.name}]"), state_of(job, "Q", "R", "X")) for job in jobs_named(name)]
        for shown, state in [(name, "B"), *rows] if "[]" in name else rows:
            print(f"{shown:17} rdv-g            user                     0 {state} workq")
    if finished:
        advice = "Job has finished, use -x or -H to obtain historical job information"
        fail("\n".join(f"qstat: {name} {advice}" for name in finished), 35)


def remove(names: list[str]) -> None:
    live = [job for name in names for job in jobs_named(name) if not (job / "ended").exists()]
    for job in live:
        (job / ("doomed" if (job / "started").exists() else "ended")).touch()
    if not live:
        fail("Job has already finished", 255)


def start_on_each_node(command: list[str]) -> None:
    job = Path(os.environ["STAND_IN_JOB"])
    put(job / "tasks", command)
    # A job may be removed just as it starts.
    while not (job / "tasks_ended").exists() and not (job / "ended").exists():
        time.sleep(0.05)


def blaunch(words: list[str]) -> None:
    assert words[:2] == ["-no-shell", "-z"] and words[2].split() == os.environ["LSB_MCPU_HOSTS"].split()[::2]
    start_on_each_node(words[3:])


def pbsdsh(words: list[str]) -> None:
    assert words[0] == "--"
    start_on_each_node(words[1:])


COMMANDS = {
    "bsub": bsub,
    "bjobs": bjobs,
    "bkill": remove,
    "blaunch": blaunch,
    "bparams": lambda _: print(f"System default parameters:\n\tMAX_JOB_ARRAY_SIZE = {LARGEST_ARRAY}"),
    "qsub": qsub,
    "qstat": qstat,
    "qdel": remove,
    "pbsdsh": pbsdsh,
}

if __name__ == "__main__":
    COMMANDS[Path(sys.argv[0]).name](sys.argv[1:])
