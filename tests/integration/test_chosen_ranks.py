"""Which rank reads stdin, which are heard, and how their lines are labelled."""

import pytest
from harness.launch import start_group, start_hold, start_job, start_step

ECHO = ["sh", "-c", 'echo "got $(cat)"; echo "error $RDV_RANK" >&2']
CHOICES = ["--stdin", 3, "--output-from", "0,2-3", "--label-host"]


@pytest.fixture(autouse=True)
def server(cluster):
    return cluster.server()


def lines(text):
    return sorted(text.splitlines())


def test_in_a_run(cluster):
    first, second = hosts = cluster.hosts(2)
    jobs = start_group(hosts, *ECHO, ranks=[2], flags=[*CHOICES, "--capture"], stdin="words")
    # The first job says that it waits if the second is over a tenth of a second behind.
    errors = jobs[0].succeeds().stderr.removeprefix('rdv: waiting for group "g": 1 of 2 jobs have arrived\n')
    assert (jobs[0].stdout, errors) == (f"[{first.name}:0] got \n", f"[{first.name}:0] error 0\n")
    assert lines(jobs[1].succeeds().stdout) == [f"[{second.name}:2] got ", f"[{second.name}:3] got words"]
    assert lines(cluster.rdv("logs", "g", "--rank", 1).succeeds().stdout) == ["error 1", "got "]
    assert start_job(first, *ECHO, group="h", flags=["--stdin", "none"], stdin="words").succeeds().stdout == "got \n"


def test_in_a_step(cluster):
    first, second = hosts = cluster.hosts(2)
    jobs = []
    for host in hosts:
        jobs.append(start_hold(host, jobs=2, slots=2))
        cluster.wait_for_jobs("g", len(jobs))
    step = start_step(cluster.head, *CHOICES, *ECHO, stdin="words").succeeds()
    assert lines(step.stdout) == [f"[{first.name}:0] got ", f"[{second.name}:2] got ", f"[{second.name}:3] got words"]
    assert "error 1" not in step.stderr
    start_step(cluster.head, "--stdin", 4, "true").fails("--stdin names rank 4, but the last rank is 3", 1)
    cluster.rdv("release", "g").succeeds()
    for job in jobs:
        job.succeeds()


@pytest.mark.parametrize("command", [["run", "--jobs", 1], ["submit", "--jobs", 1], ["mpiexec"]], ids=lambda c: c[0])
def test_a_wrong_choice_is_refused_before_the_wait(cluster, command):
    for flag, value, reason in [
        ("--stdin", "all", "takes one rank, or none"),
        ("--stdin", 2, "names rank 2, but the last rank is 1"),
        ("--output-from", "1,", "takes ranks, such as"),
        ("--output-from", "2-5", "names 2-5, but the last rank is 1"),
    ]:
        cluster.rdv(*command, "--group", "g", "-n", 2, flag, value, "--", "true").fails(f"{flag} {reason}", 2)


def test_submit_hands_the_choices_to_its_jobs(cluster):
    flags = ["--scheduler", "slurm", "--dry-run", "--jobs", 2, "-n", 2, *CHOICES, "--start-stopped"]
    script = cluster.rdv("submit", *flags, "--", "true").succeeds().stdout
    for word in ("--stdin=3", "--output-from=0,2-3", "--label-host", "--start-stopped"):
        assert word in script
