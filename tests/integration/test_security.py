"""Nobody gets in without the secret, and rdv gives it away to nobody."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import GROUP, compile_c, expect_merged, start_join
from harness.relay import recorded_relay

TLS_HANDSHAKE = b"\x16\x03"


def test_a_wrong_secret_can_do_nothing(cluster):
    server = cluster.server()
    cluster.rdv("publish", "port", "kept").succeeds()
    almost = server.uri[:-1] + ("0" if server.uri[-1] != "0" else "1")
    for arguments in (["lookup", "port"], ["unpublish", "port"], ["publish", "other", "x"], ["status"], ["stop"]):
        assert cluster.rdv(*arguments, "--uri", almost).fails("secret", status=1).stdout == ""
    assert [entry["name"] for entry in cluster.status()["names"]] == ["port"]


def test_the_secret_is_in_no_output_and_on_no_command_line(cluster):
    server = cluster.server("-d")
    cluster.env["RDV_URI"] = server.uri
    holder = cluster.host().start(compile_c("plain_client.c"), "hold", "port", 1, stdin=subprocess.PIPE)
    holder.wait_for("holding")
    assert cluster.processes("rdv"), "the agent runs"
    assert not [entry.command for entry in cluster.processes() if server.secret in entry.command]

    commands = [cluster.rdv("status").succeeds(), cluster.rdv("status", "--json").succeeds(), cluster.rdv("--help")]
    commands.append(cluster.rdv("lookup", "--help").succeeds())
    for damaged in (server.uri + "0", server.uri[:-1], server.uri[1:], server.uri.replace(server.identity, "0" * 16)):
        commands.append(cluster.rdv("status", "--timeout", 0.3, env={"RDV_URI": damaged}).fails(r"\S"))
    holder.close_stdin()
    holder.succeeds()
    server.stop()
    for process in (server, holder, *commands):
        assert server.secret[:-1] not in process.output


@pytest.mark.parametrize("tls", [False, True], ids=["default", "tls"])
def test_tls_hides_the_secret_and_the_values(cluster, tls):
    server = cluster.server("--listen", "127.0.0.1:0", *(["--tls"] if tls else []))
    with recorded_relay(server) as (address, sent):
        cluster.rdv("publish", "port", "a telling value", "--uri", server.uri_at(address)).succeeds()
    assert sent.startswith(TLS_HANDSHAKE) and b"a telling value" not in sent and server.secret.encode() not in sent


def test_the_secret_does_not_go_to_a_stranger_on_the_port(cluster):
    stranger = cluster.server("--listen", "127.0.0.1:0", uri_file=cluster.folder / "other")
    ours = cluster.server()
    with recorded_relay(stranger) as (address, sent):
        cluster.rdv("status", "--timeout", 1, "--uri", ours.uri_at(address)).fails(r"\S", status=1)
    assert sent and ours.secret.encode() not in sent


def test_only_the_pinned_certificate_is_accepted(cluster):
    other = cluster.server("--tls", uri_file=cluster.folder / "other")
    server = cluster.server("--tls")
    identity, _, certificate = server.identity.partition(".")
    wrong = server.uri.replace(certificate, other.identity.partition(".")[2])
    for uri in (wrong, server.uri.replace(server.identity, identity)):
        cluster.rdv("publish", "port", "x", "--timeout", 1, "--uri", uri).fails(r"\S", status=1)
    cluster.rdv("lookup", "port").fails('"port"')


def test_mpi_jobs_merge_over_tls_across_a_restart(cluster, mpi):
    server = cluster.server("--tls")
    cluster.env["RDV_URI"] = server.uri
    first = start_join(mpi, cluster.host(), 2)
    cluster.wait_for_jobs(GROUP, 1)
    server.kill()
    assert cluster.server("--tls").uri == server.uri
    cluster.wait_for_jobs(GROUP, 1)
    expect_merged([first, start_join(mpi, cluster.host(), 2)])


ASK_THE_AGENT = r"""
import contextlib, os, socket, sys
os.setuid(int(sys.argv[2]))
with socket.socket(socket.AF_UNIX) as agent:
    agent.connect("\0" + sys.argv[1])
    with contextlib.suppress(ConnectionError):
        agent.sendall(b'{"hello":{"protocol":3}}\n')
        agent.sendall(b'{"lease":"1","openLease":{}}\n{"lease":"1","id":"1","getStatus":{}}\n')
        lines = agent.makefile()
        print(lines.readline() + lines.readline(), end="")
"""


@pytest.mark.needs_hosts
def test_an_agent_serves_only_its_own_user(cluster):
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        pytest.skip("needs a second user, and so root")
    cluster.server()
    host = cluster.host()
    holder = host.start(compile_c("plain_client.c"), "hold", "port", 1, stdin=subprocess.PIPE)
    holder.wait_for("holding")
    [name] = set(re.findall(r"@(rdv-agent-\w+)", host.run("cat", "/proc/net/unix").stdout))
    own, other = (host.run(sys.executable, "-c", ASK_THE_AGENT, name, user).succeeds().stdout for user in (0, 65534))
    assert '"port"' in own and other == ""
    holder.close_stdin()
    holder.succeeds()


@pytest.mark.parametrize(
    "slip", [lambda uri: uri[6:], lambda uri: uri.replace("://", "//"), lambda uri: f"RDV_URI={uri}"]
)
def test_a_mistyped_or_misplaced_uri_does_not_show_the_secret(cluster, slip):
    uri = cluster.server().uri
    secret = uri.rpartition("/")[2]
    for words in (["status", "--uri", slip(uri)], ["why", slip(uri)], ["status", f"--url={slip(uri)}"], [slip(uri)]):
        command = cluster.rdv(*words)
        assert command.returncode != 0
        assert secret not in command.stderr + command.stdout


def test_where_a_policy_forbids_ed25519_a_default_server_works_and_a_client_names_the_way_out(cluster):
    (cluster.folder / "fips.cnf").write_text(
        "openssl_conf = a\n[a]\nssl_conf = b\n[b]\nsystem_default = c\n"
        "[c]\nSignatureAlgorithms = ECDSA+SHA256:RSA-PSS+SHA256\n"
    )
    policy = {"OPENSSL_CONF": cluster.folder / "fips.cnf"}
    cluster.server(env=policy)
    cluster.rdv("status", env=policy).succeeds()
    other = cluster.server(uri_file=cluster.folder / "other")
    cluster.rdv("status", "--uri", other.uri, env=policy).fails("Ed25519.*--tls", 1)
