"""Servers behind a firewall that lets in only some ports."""

import pytest

pytestmark = pytest.mark.needs_hosts

FIREWALL = """table inet firewall {
    chain in {
        type filter hook input priority 0
        iif != lo tcp flags & (syn | ack) == syn tcp dport != 7000-7001 drop
    }
}
"""


def start_pair_behind_firewalls(cluster, **variables):
    hosts = cluster.hosts(2)
    for host in hosts:
        host.run("nft", "-f", "-", stdin=FIREWALL).succeeds()
    return [host.start("rdv", "fence", "gate", "--size", 2, env={"RDV_AUTOSTART": 1, **variables}) for host in hosts]


def test_an_autostarted_server_takes_a_port_of_the_range(cluster):
    for job in start_pair_behind_firewalls(cluster, RDV_PORT_RANGE="7000-7001"):
        job.succeeds()
    assert (cluster.folder / "uri.log").read_text().count("serves at") == 1
    cluster.rdv("stop").succeeds()


@pytest.mark.ci
def test_jobs_that_cannot_reach_each_others_servers_give_up_with_the_cause(cluster):
    for job in start_pair_behind_firewalls(cluster):
        job.wait(timeout=90)
        job.fails("gives up.*firewall.*RDV_PORT_RANGE")
    # The advice works at once.
    cluster.rdv("publish", "port", "x", env={"RDV_AUTOSTART": 1, "RDV_PORT_RANGE": "7000-7001"}).succeeds()
    cluster.rdv("stop").succeeds()


def test_servers_take_the_free_ports_of_the_range_until_none_is_left(cluster):
    servers = []
    for port in (7000, 7001):
        servers.append(cluster.head.start("rdv-server", "--port-range", "7000-7001"))
        servers[-1].wait_for(f":{port}")
    cluster.head.run("rdv-server", "--port-range", "7000-7001").fails("no port from 7000 to 7001 is free")
    assert [server.stop() for server in servers] == [0, 0]


@pytest.mark.parametrize("text", ["7001-7000", "0-10", "1-65536", "1-2-3", "high"])
def test_a_bad_range_is_refused_before_any_wait(cluster, text):
    job = cluster.rdv("lookup", "--wait", "port", env={"RDV_AUTOSTART": 1, "RDV_PORT_RANGE": text})
    job.fails("RDV_PORT_RANGE takes LOW-HIGH")
