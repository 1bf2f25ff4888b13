"""Today's commands have a release's flags, results, exit statuses and variables. The release itself is the standard."""

import re
import shlex

import pytest
from harness.launch import start_group
from versions import AGAINST_RELEASES, TODAY

pytestmark = AGAINST_RELEASES

# Each line with the exit status that it has always had.
SESSION = [
    (0, "publish port first"),
    (1, "publish port second"),
    (0, "publish --replace port 'two words'"),
    (0, "lookup port"),
    (0, "lookup --wait --take port"),
    (1, "lookup port"),
    (1, "lookup --wait --timeout 0.1 port"),
    (1, "unpublish port"),
    (0, "publish -- -dash ''"),
    (0, "unpublish -- -dash"),
    (0, "fence gate --size 1 --rank 0 --data here"),
    (1, "fence gate --size 2 --timeout 0.1"),
    (2, "fence gate"),
    (2, "nonsense"),
    (2, "status --nonsense"),
    (1, "lookup --uri rdv://nonsense port"),
    (1, "status unknown"),
    (1, "ps unknown"),
    (1, "timing unknown"),
    (1, "cancel unknown"),
    (0, "exec -- echo preloaded"),
    (127, "exec -- ./missing"),
    (0, "submit --jobs 2 --submit-command 'cat >job.{index}' -- true"),
    (0, "run --group a --jobs 1 --label --capture -- echo hello"),
    (0, "logs a"),
    (0, "logs a --rank 0"),
    (0, "status a --watch --json"),
    (7, "run --group b --jobs 1:2 --last-call 0 -n 2 -- sh -c 'exit 7'"),
    (1, "status b --watch --json"),
    (137, "run --group c --jobs 1 -- sh -c 'kill -9 $$'"),
    (127, "run --group d --jobs 1 -- ./missing"),
    (126, "run --group d --jobs 1 -- /etc/passwd"),
    (1, "run --group d --jobs 2 --timeout 0.1 -- true"),
    (2, "run --group d --jobs 0 -- true"),
    (0, "stop"),
    (1, "lookup --timeout 0.1 port"),
]


def flags_in(text):
    """Each flag of a help text, and whether it takes a value."""
    options = re.findall(r"^  (-[^ ]+)( [^ ]+)?", text, re.MULTILINE)
    return {(name, bool(value)) for names, value in options for name in names.split(",")}


def test_every_command_has_its_flags(cluster, release):
    def help_of(version, command):
        return cluster.head.run(*command, "--help", env=version.env).succeeds().take_stdout()

    names = re.findall(r"^  (\w+)  ", help_of(release, ["rdv"]), re.MULTILINE)
    assert {"run", "stop"} <= set(names)
    for command in [["rdv-server"], ["rdv"], *(["rdv", name] for name in names)]:
        assert not flags_in(help_of(release, command)) - flags_in(help_of(TODAY, command)), command


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("--label", "--tag", ("--label", False)),
        ("--label ", "--label TEXT", ("--label", False)),
        ("-n,", "", ("-n", True)),
    ],
)
def test_a_changed_flag_is_noticed(cluster, release, old, new, lost):
    text = cluster.rdv("run", "--help", env=release.env).succeeds().stdout
    assert flags_in(text) - flags_in(text.replace(old, new)) == {lost}


def play(cluster, client, server):
    """What each line prints, apart from JSON, which has tests of its own."""
    started = cluster.server(env=server.env)
    printed = []
    for status, line in SESSION:
        command = cluster.rdv(*shlex.split(line), env=client.env)
        assert command.returncode == status, f"{line}: {client.name} with the server of {server.name}"
        printed.append((line, "" if "--json" in line else command.stdout))
    started.succeeds()
    return printed


def test_commands_print_and_return_the_same_on_todays_server(cluster, release):
    standard = play(cluster, release, release)
    assert play(cluster, TODAY, TODAY) == standard
    assert play(cluster, release, TODAY) == standard


def test_ranks_get_their_variables(cluster, release):
    documented = re.compile(
        r"RDV_\w+|OMPI_COMM_WORLD_\w+|PMI_(RANK|SIZE)|MPI_LOCAL\w+|MASTER_\w+|\w*RANK|\w*WORLD_SIZE"
    )
    hosts = cluster.hosts(2)

    def variables(version):
        server = cluster.server("--state", "none", env=version.env)
        env = {**version.env, "MASTER_ADDR": "first", "MASTER_PORT": 29500}
        jobs = start_group(hosts, "env", ranks=[2, 1], flags=["--torch", "--label"], env=env)
        lines = [line for job in jobs for line in job.succeeds().stdout.splitlines()]
        server.stop()
        return {line for line in lines if documented.fullmatch(line.partition(" ")[2].partition("=")[0])}

    standard = variables(release)
    assert {"[1] RDV_LOCAL_SIZE=2", "[2] GROUP_RANK=1"} <= standard
    assert not standard - variables(TODAY)
