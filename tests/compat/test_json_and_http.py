"""In the same situation, today's JSON and HTTP routes have all that a release's have."""

import contextlib
import http.client
import json
import re

from harness import wait_until
from harness.launch import start_group, start_job
from harness.process import PATIENCE
from versions import AGAINST_RELEASES, TODAY

pytestmark = AGAINST_RELEASES

# These differ from run to run, or are words for people. Of all others the value counts too.
VARYING = re.compile(r".*_ms|revision|leases|waiting_calls|held_bytes|id|pid|failure|text")
# rdv's own names and fences are no part of the promise, and neither are its words for a way in.
INTERNAL = re.compile(r"\[rdv/|'rdv/|\.mpi = ")
GROUPS = ("finished", "failed", "running", "gathering")


def facts_in(value, path):
    """A line for each leaf. An element of a list goes by its name, or what it has instead, since more may be added."""
    if isinstance(value, list):
        return {fact for element in value for fact in facts_in(element, f"{path}[{label_of(element)}]")}
    if isinstance(value, dict):
        return {fact for key, field in value.items() for fact in facts_in(field, f"{path}.{key}")}
    # Which job is the slowest is a matter of chance.
    if value is None or ".slowest." in path:
        return {path}
    if VARYING.fullmatch(path.rpartition(".")[2]):
        return {path, f"{path} is {type(value).__name__}"}
    return {path, f"{path} = {value!r}"}


def label_of(element):
    fields = element if isinstance(element, dict) else {}
    return next((fields[key] for key in ("name", "kind", "rank") if key in fields), "")


def facts_of_routes(port, secret):
    facts = set()
    for path in ("/", "/page.js", "/page.css", "/status.json", "/metrics", "/unknown"):
        for headers in ({}, {"Authorization": f"Bearer {secret}"}):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                body = response.read().decode()
            facts.add(f"{path} {list(headers)} gives {response.status} {response.getheader('Content-Type')}")
        if path == "/status.json":
            facts |= facts_in(json.loads(body), path)
        if path == "/metrics":
            of_any_version = re.sub(r'version="[^"]+"', "version", body)
            facts |= set(re.findall(r"^# TYPE .*|^rdv_\S+", of_any_version, re.MULTILINE))
    return facts


def observe(cluster, hosts, client, server):
    """Sets up groups in every state, a name and a fence, and looks at them in every way."""
    started = cluster.server("--http", "127.0.0.1:0", "--state", "none", env=server.env)
    cluster.env.update(client.env)
    port = int(started.wait_for(r"http://127\.0\.0\.1:(\d+)/")[1])
    for command in ("publish port value", "publish gone value", "unpublish gone", "fence passed --size 1"):
        cluster.rdv(*command.split()).succeeds()
    start_job(hosts[0], "true", group="finished").succeeds()
    start_job(hosts[0], "false", group="failed").fails("status 1")
    jobs = start_group(hosts, "sleep", "1000", group="running", ranks=[2, 1])
    jobs += [start_job(hosts[0], "true", group="gathering", jobs=3, env={"RDV_INDEX": 1})]
    jobs += [hosts[0].start("rdv", "fence", "gate", "--size", 2, "--rank", 1)]

    def ask(*command):
        return [json.loads(line) for line in cluster.rdv(*command, "--json").succeeds().take_stdout().splitlines()]

    def is_set_up(status):
        states = {group["name"]: group["state"] for group in status["groups"]}
        return states == {name: name for name in GROUPS} and any(fence["name"] == "gate" for fence in status["fences"])

    cluster.wait_for_status(is_set_up, "the groups and the fence")
    wait_until(lambda: all(rank["client"] for rank in ask("ps", "running")[0]["processes"]), "the ranks' process ids")
    facts = facts_of_routes(port, started.secret)
    for command in [
        ["status"],
        ["events", "--no-follow"],
        *([view, name] for view in ("ps", "timing") for name in GROUPS),
    ]:
        facts |= facts_in(ask(*command), " ".join(command))
    for job in jobs:
        job.stop()
    started.stop()
    return {fact for fact in facts if not INTERNAL.search(fact)}


def test_nothing_is_missing(cluster, release):
    hosts = cluster.hosts(2)
    standard = observe(cluster, hosts, release, release)
    assert {"status[].groups[gathering].missing = '0,2'", "rdv_names"} <= standard
    assert not sorted(standard - observe(cluster, hosts, TODAY, TODAY))
    assert not sorted(standard - observe(cluster, hosts, release, TODAY))


def test_a_lost_or_changed_field_is_noticed(release):
    def lost(**group):
        standard = facts_in({"groups": [{"name": "g", "state": "failed", "ended_ms": 1, "min_jobs": None}]}, "")
        return standard - facts_in({"groups": [{"name": "g", **group}]}, "")

    assert not lost(state="failed", ended_ms=2, min_jobs=None, novel=1)
    assert lost(state="failed", ended_ms=2) == {".groups[g].min_jobs"}
    assert lost(state="FAILED", ended_ms=2, min_jobs=None) == {".groups[g].state = 'failed'"}
    assert lost(state="failed", ended_ms="2", min_jobs=None) == {".groups[g].ended_ms is int"}
