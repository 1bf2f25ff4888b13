"""The first run and the recipes, typed as they stand in their pages. test_solvers.py has the solvers' recipes."""

import re
import subprocess

import pytest
from harness import SOURCE
from harness.schedulers import Slurm


def edited(text, changes):
    for old, new in changes.items():
        assert old in text, f"the page no longer has {old!r}"
        text = text.replace(old, new)
    return text


class Page:
    """What a page asks of its reader, in order.

    A block after the words "as `NAME`:" is a file to save. Any other `sh` block holds commands. In a `console` block
    the commands follow "$ ", and the other lines are what they print.
    """

    def __init__(self, name, after="# ", until=None):
        section = (SOURCE / "docs" / name).read_text().split(after, 1)[1]
        section = section[: section.index(until)] if until else section
        self.files, self.commands, self.shown = {}, [], []
        for file, language, text in re.findall(r"(?:as\s`(\S+)`:\n\n)?```(\w+)\n(.*?)```", section, re.S):
            if file:
                self.files[file] = text
                self.commands.append(f"cat >{file} <<'END_OF_FILE'\n{text}END_OF_FILE")
                continue
            assert language in ("sh", "console"), f"{name} does not say what to do with:\n{text}"
            for line in re.sub(r" *\\\n *", " ", text).splitlines():
                if language == "sh" or line.startswith("$ "):
                    self.commands.append(line.removeprefix("$ "))
                elif line not in ("", "..."):
                    self.shown.append(line)

    def command(self, start):
        (found,) = {command for command in self.commands if command.startswith(start)}
        return found

    def before(self, start):
        return self.commands[: self.commands.index(self.command(start))]

    def starting_at(self, start):
        return self.commands[len(self.before(start)) :]

    def expect_shown_in(self, output):
        printed = {substance(line) for line in output.splitlines()}
        absent = [line for line in self.shown if substance(line) not in printed and not re.search(FLEETING, line)]
        assert self.shown and not absent, "the page shows lines that were not printed:\n" + "\n".join(absent)


# A wait that is over before rdv has looked gets no line.
FLEETING = r"^rdv: .*(waiting for the first job|hosts have arrived|runs with)"
VARYING = [
    r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d",
    r"\b(\d[\d.]*[dhms])+\b",
    r"host-hours: .*",
    r"\bjob \d+",
    r"\d+ bytes",
    r"\b(node\d|head|desk)\b",
    r"(?<![\w.])/[\w./-]+",
]


def substance(line):
    """The line without its times, ids, sizes, hosts and folders."""
    return tuple(re.sub("|".join(VARYING), "*", line).split())


class Terminal:
    """One shell, so that `cd`, `export` and `&` work as they do for the reader."""

    def __init__(self, host, **env):
        self.shell = host.start("bash", stdin=subprocess.PIPE, env=env)
        self.count = 0

    def type(self, *commands, status=0):
        """Waits for each command in turn, and returns what was printed meanwhile."""
        start = len(self.output)
        for command in commands:
            self.count += 1
            self.shell.write(f"{{ {command}\n}} </dev/null 2>&1; echo command {self.count} gave $? >&2\n")
            actual = int(self.shell.wait_for(rf"command {self.count} gave (\d+)\n", timeout=150)[1])
            assert actual == status, f"`{command}` exited with {actual}:\n{self.output[start:]}"
        return self.output[start:]

    @property
    def output(self):
        return self.shell.stdout

    def close(self):
        self.shell.close_stdin()
        return self.shell.succeeds().stdout


@pytest.fixture
def terminal(cluster, mpi):
    """Opens a terminal of a user who has rdv and an MPI on PATH, and has not yet named a server."""
    cluster.env |= mpi.env
    return lambda host=cluster.head, **env: Terminal(host, **{"RDV_URI": None, **env})


FIRST_RUN = "first-run.md"


@pytest.mark.needs_hosts
def test_the_first_run_on_one_machine(cluster, terminal):
    page, user = Page(FIRST_RUN, until="## On a cluster"), terminal()
    user.type(*page.before("rdv status"))
    user.type("until grep -qs 'have arrived' first.out; do sleep 0.1; done")
    *good, typo = page.before("rdv why")[len(page.before("rdv status")) :]
    assert "4 ranks agree that the sum is 6" in user.type(*good)
    user.type(typo, status=3)
    user.type(*page.starting_at("rdv why"))
    page.expect_shown_in(user.close())
    assert not (cluster.folder / "rdv.uri").exists()


@pytest.mark.ci
def test_the_first_run_on_a_cluster(scheduler, terminal):
    page, user = Page(FIRST_RUN, after="## On a cluster"), terminal()
    user.type(*Page(FIRST_RUN).before("rdv-server"))
    output = user.type(*page.commands, "rdv stop")
    assert len(set(re.findall(r"rank \d of 4 is on (node\d)", output))) == 2
    page.expect_shown_in(user.close())


@pytest.mark.ci
def test_a_job_script_runs_as_one_job_and_as_three(scheduler, terminal):
    page, user = Page("recipes/job-script.md"), terminal()
    output = user.type(*page.commands, "rdv stop")
    assert output.count("6 ranks find that pi is 3.141593") == 2
    page.expect_shown_in(user.close())


@pytest.mark.ci
def test_an_ensemble_shares_its_hosts_and_outlives_a_bad_case(scheduler, cluster, terminal):
    page, user = Page("recipes/ensemble.md"), terminal()
    user.type(*page.commands)
    scheduler.wait_until_empty()
    user.type("rdv stop")
    page.expect_shown_in(user.close())
    assert (cluster.folder / "failed").read_text() == "-1\n"
    for power in range(1, 7):
        assert f"{1 / (power + 1):.4f}" in (cluster.folder / f"case{power}.out").read_text()


@pytest.mark.ci
def test_two_batch_jobs_accept_and_connect(scheduler, cluster, terminal):
    page, user = Page("recipes/accept-connect.md"), terminal()
    user.type(*page.before("cat ask.out"))
    scheduler.wait_until_empty()
    assert "12 squared is 144" in user.type(*page.starting_at("cat ask.out"))
    page.expect_shown_in(user.close())


@pytest.mark.ci
@pytest.mark.parametrize("scheduler", [lambda cluster: Slurm(cluster, cluster.hosts(2))], indirect=True, ids=["slurm"])
def test_files_go_to_hosts_that_share_none_and_come_back(scheduler, cluster, terminal):
    # Each host has a /tmp of its own, so the jobs see neither the user's home nor the working folder.
    page, user = Page("recipes/no-shared-files.md"), terminal(cluster.host("login"), HOME="/tmp/home", USER="me")
    user.type("mkdir ~ && cd", *page.commands)
    page.expect_shown_in(user.close())
    scheduler.wait_until_empty()
    for host in scheduler.hosts:
        assert host.run("sh", "-c", "ls /tmp/me-squares/part.*").succeeds().stdout.count("part") == 2
