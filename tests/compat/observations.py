"""Describes what users can see of an installed rdv, as sets of lines.

freeze.py writes a release's lines to files. The tests make the same observations of today's build, which must give
every one of those lines. `release` is the number of the release whose features an observation may use.
"""

import contextlib
import http.client
import json
import re
import shlex
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness import Cluster, Host, wait_until
from harness.launch import start_group, start_job
from harness.process import PATIENCE


def symbols_of(library: Path) -> set[str]:
    """Which of PMIx's calls the bridge stands in for is its own affair, so only rdv's names count."""
    names = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--just-symbols", library], text=True)
    headers = subprocess.check_output(["objdump", "--private-headers", library], text=True)
    sonames = {f"SONAME {name}" for name in re.findall(r"SONAME +(\S+)", headers)}
    return sonames | {name for name in names.split() if name.startswith("rdv_")}


def flags_in(help_text: str) -> set[str]:
    """Each flag, followed by VALUE if it takes one."""
    options = re.findall(r"^ {2,6}(-[^\s,]+(?:, ?-[^\s,]+)*)( \S)?", help_text, re.MULTILINE)
    return {name.strip() + (" VALUE" if value else "") for names, value in options for name in names.split(",")}


def flags(cluster: Cluster) -> set[str]:
    def help_of(command: str) -> str:
        return cluster.head.run(*command.split(), "--help").succeeds().take_stdout()

    names = re.findall(r"^  (\w+)  ", help_of("rdv"), re.MULTILINE)
    commands = ["rdv-server", "rdv", *(f"rdv {name}" for name in names)]
    return {f"{command} {flag}" for command in commands for flag in flags_in(help_of(command))}


# Each command with the first release that has it.
_SESSION = [
    (1, "publish port first"),
    (1, "publish port second"),
    (1, "publish --replace port 'two words'"),
    (1, "lookup port"),
    (1, "lookup --wait --take port"),
    (1, "lookup -- port"),
    (1, "lookup --wait --timeout 0.1 port"),
    (1, "unpublish port"),
    (1, "publish -- -dash ''"),
    (1, "unpublish -- -dash"),
    (1, "fence gate --size 1 --rank 0 --data here"),
    (1, "fence gate --size 2 --timeout 0.1"),
    (1, "fence gate"),
    (1, "nonsense"),
    (1, "status --nonsense"),
    (1, "lookup --uri rdv://nonsense port"),
    (1, "status unknown"),
    (1, "ps unknown"),
    (1, "timing unknown"),
    (1, "cancel unknown"),
    (1, "exec -- echo preloaded"),
    (1, "exec -- ./missing"),
    (1, "submit --jobs 2 --submit-command 'cat >job.{index}' -- true"),
    (1, "run --group a --jobs 1 --label --capture -- echo hello"),
    (1, "logs a"),
    (1, "logs a --rank 0"),
    (1, "status a --watch --json"),
    (1, "run --group b --jobs 1:2 --last-call 0 -n 2 -- sh -c 'exit 7'"),
    (1, "status b --watch --json"),
    (1, "run --group c --jobs 1 -- sh -c 'kill -9 $$'"),
    (1, "run --group d --jobs 1 -- ./missing"),
    (1, "run --group d --jobs 1 -- /etc/passwd"),
    (1, "run --group d --jobs 2 --timeout 0.1 -- true"),
    (1, "run --group d --jobs 0 -- true"),
    (2, "run --group e --jobs 1 --max-restarts 1 -- sh -c 'echo $RDV_RESTART_COUNT; exit 3'"),
    (2, "hold --group f --jobs 1 -n 2 -- rdv mpiexec -n 2 echo step"),
    (2, "hold --group h --jobs 1 -- rdv mpiexec -n 1 sh -c 'exit 5'"),
    (2, "why a --json"),
    (2, "why b --json"),
    (2, "why unknown"),
    (2, "release unknown"),
    (2, "stacks unknown"),
    (1, "stop"),
    (1, "lookup --timeout 0.1 port"),
]


def session(cluster: Cluster, release: int) -> set[str]:
    """Each command's exit status and what it prints, apart from JSON, which `json_and_http` looks at."""
    server = cluster.server()
    lines = set()
    for since, line in _SESSION:
        if since <= release:
            command = cluster.rdv(*shlex.split(line))
            printed = "" if "--json" in line else f" and prints {command.stdout!r}"
            lines.add(f"rdv {line} exits with {command.returncode}{printed}")
    server.succeeds()
    return lines


def variables_of_ranks(cluster: Cluster, hosts: list[Host]) -> set[str]:
    documented = r"RDV_\w+|OMPI_COMM_WORLD_\w+|PMI_(?:RANK|SIZE)|MPI_LOCAL\w+|MASTER_\w+|\w*RANK|\w*WORLD_SIZE"
    server = cluster.server("--state", "none")
    env: dict[str, object] = {"MASTER_ADDR": "first", "MASTER_PORT": 29500}
    jobs = start_group(hosts, "env", ranks=[2, 1], flags=["--torch", "--label"], env=env)
    printed = "".join(job.succeeds().stdout for job in jobs).replace(str(cluster.folder), "FOLDER")
    server.stop()
    return set(re.findall(rf"^\S+ (?:{documented})=.*", printed, re.MULTILINE))


def known_variables(cluster: Cluster, names: Iterable[str]) -> set[str]:
    """Those of `names` that rdv does not warn of."""

    def is_known(name: str) -> bool:
        return f"{name} means nothing" not in cluster.rdv("exec", "--", "true", env={name: ""}).stderr

    return set(filter(is_known, names))


# These are words for people, or change from one look to the next.
_FLEETING = "revision|leases|waiting_calls|held_bytes|now_ms|.*_host_ms|text|summary|activity|trouble|lines|about"
# These differ from run to run too, but a state keeps them.
_PER_RUN = ".*_ms|id|pid|failure|output_files|path|queued|staging|wire-up|running"
# rdv's own names and fences are no part of the promise.
_INTERNAL = re.compile(r"\[rdv/|'rdv/")


def facts_in(value: Any, path: str, varying: str = f"{_FLEETING}|{_PER_RUN}") -> set[str]:
    """A line for each leaf, and one with its value, or only with its type if its key is `varying`.

    An element of a list goes by its name, or what it has instead, since more may be added.
    """
    if isinstance(value, list):
        return {fact for element in value for fact in facts_in(element, f"{path}[{_label_of(element)}]", varying)}
    if isinstance(value, dict):
        return {fact for key, field in value.items() for fact in facts_in(field, f"{path}.{key}", varying)}
    if _INTERNAL.search(f"{path} {value!r}"):
        return set()
    # The slowest job and a live process's figures are matters of chance, and `mpi` has rdv's own words for a way in.
    if value is None or re.search(r"\.(slowest|process)\.|\.mpi$", path):
        return {path}
    if re.fullmatch(varying, path.rpartition(".")[2].removesuffix("[]")):
        return {path, f"{path} is {type(value).__name__}"}
    return {path, f"{path} = {value!r}"}


def _label_of(element: Any) -> Any:
    fields = element if isinstance(element, dict) else {}
    return next((fields[key] for key in ("name", "kind", "rank") if key in fields), "")


def ask(cluster: Cluster, *command: str) -> list[Any]:
    return [json.loads(line) for line in cluster.rdv(*command, "--json").succeeds().take_stdout().splitlines()]


def _routes(port: int, token: str) -> set[str]:
    facts = set()
    for path in ("/", "/page.js", "/page.css", "/status.json", "/metrics", "/unknown"):
        for how, headers in (("without", {}), ("with", {"Authorization": f"Bearer {token}"})):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                body = response.read().decode()
            facts.add(f"{path} {how} the token gives {response.status} {response.getheader('Content-Type')}")
        if path == "/status.json":
            facts |= facts_in(json.loads(body), path)
        if path == "/metrics":
            of_any_version = re.sub(r'version="[^"]+"', "version", body)
            facts |= set(re.findall(r"^# TYPE .*|^rdv_\S+", of_any_version, re.MULTILINE))
    return facts


def json_and_http(cluster: Cluster, hosts: list[Host], release: int) -> set[str]:
    """Sets up groups in every state, a name and a fence, and looks at them in every way."""
    groups = ("finished", "failed", "running", "gathering")
    server = cluster.server("--http", "127.0.0.1:0", "--state", "none")
    port = int(server.wait_for(r"http://127\.0\.0\.1:(\d+)/")[1])
    for line in ("publish port value", "publish gone value", "unpublish gone", "fence passed --size 1"):
        cluster.rdv(*line.split()).succeeds()
    start_job(hosts[0], "true", group="finished").succeeds()
    start_job(hosts[0], "false", group="failed").fails("status 1")
    jobs = start_group(hosts, "sleep", "1000", group="running", ranks=[2, 1])
    jobs += [start_job(hosts[0], "true", group="gathering", jobs=3, env={"RDV_INDEX": 1})]
    jobs += [hosts[0].start("rdv", "fence", "gate", "--size", 2, "--rank", 1)]

    def is_set_up(status: Any) -> bool:
        states = {group["name"]: group["state"] for group in status["groups"]}
        return states == {name: name for name in groups} and any(fence["name"] == "gate" for fence in status["fences"])

    cluster.wait_for_status(is_set_up, "the groups and the fence")
    wait_until(lambda: all(rank["client"] for rank in ask(cluster, "ps", "running")[0]["processes"]), "the ranks' ids")
    # Release 1 has no read-only token, and takes the secret in its place.
    web = cluster.rdv("web", "--token")
    facts = _routes(port, web.stdout.strip() if web.returncode == 0 else server.secret)
    views = ["ps", "timing", *(["why"] if release >= 2 else [])]
    for command in [["status"], ["events", "--no-follow"], *([view, name] for view in views for name in groups)]:
        facts |= facts_in(ask(cluster, *command), " ".join(command))
    for job in jobs:
        job.stop()
    server.stop()
    return facts


def stored(cluster: Cluster) -> set[str]:
    """All that the commands show of a server's state, with its ids and times."""
    status = cluster.status()
    facts = facts_in({key: status[key] for key in ("groups", "names")}, "status", _FLEETING)
    # These run side by side, since each waits some seconds for jobs that do not answer.
    views = {group["name"]: cluster.head.start("rdv", "ps", group["name"], "--json") for group in status["groups"]}
    for name, view in views.items():
        shown = facts_in([json.loads(view.succeeds().take_stdout())], f"ps {name}", _FLEETING)
        # A job is asked about its live processes, so the state does not hold that part.
        facts |= {fact for fact in shown if not re.search(r"\.process\b", fact)}
    facts |= {f"{group['name']} is queued" for group in status.get("queued_groups", [])}
    for name in status["names"]:
        facts |= facts_in(cluster.rdv("lookup", name["name"]).take_stdout(), f"lookup[{name['name']}]")
    identity, secret = cluster.uri_file.read_text().split("/")[-2:]
    return facts | {f"identity {identity}", f"secret {secret.strip()}"}
