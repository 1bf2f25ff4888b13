"""A server with the right port and identity, and without the secret, learns nothing and orders nothing."""

import socket
import ssl

import pytest
from harness.process import PATIENCE
from harness.relay import recorded_relay


def take_the_place_of(cluster, server):
    """Kills the server, and starts another with its address and identity."""
    server.kill()
    forged = cluster.folder / "forged"
    forged.write_text(server.uri.replace(server.secret, "0" * 32))
    listen = f"127.0.0.1:{server.port}"
    impostor = cluster.server("--listen", listen, "--secret-file", forged, uri_file=cluster.folder / "impostor")
    assert (impostor.identity, impostor.port) == (server.identity, server.port)
    return impostor


def test_a_waiting_job_ignores_an_impostor_and_runs_when_its_server_is_back(cluster):
    server = cluster.server("--listen", "127.0.0.1:0")
    run = ["rdv", "run", "--group", "g", "--jobs", 2, "--", "echo", "started"]
    job = cluster.head.start(*run)
    cluster.wait_for_jobs("g", 1)
    impostor = take_the_place_of(cluster, server)
    accomplice = cluster.head.start(*run, env={"RDV_URI": impostor.uri})
    cluster.head.run(*run).fails("does not know the secret")
    job.wait_for("waiting for the server")
    # It would have said "refused a client" if anybody had shown it another secret.
    assert "refused" not in impostor.stderr and job.stdout == "" and accomplice.stdout == ""
    accomplice.stop()
    impostor.stop()

    cluster.server("--listen", f"127.0.0.1:{server.port}")
    assert cluster.head.run(*run).succeeds().stdout == job.succeeds().stdout == "started\n"


def test_a_client_says_nothing_of_itself_while_it_finds_out_why_the_handshake_failed(cluster):
    server = cluster.server("--listen", "127.0.0.1:0")
    impostor = take_the_place_of(cluster, server)
    with recorded_relay(impostor, connections=2) as (address, sent):
        cluster.rdv("publish", "telling", "value", "--uri", server.uri_at(address)).fails("does not know the secret")
    assert b"PRI * HTTP/2.0" in sent
    assert not [word for word in (server.secret.encode(), b"telling", b"head") if word in sent]


def test_the_servers_own_certificate_is_of_no_use_without_its_key(cluster):
    server = cluster.server("--listen", "127.0.0.1:0")
    shown = ssl.get_server_certificate(("127.0.0.1", server.port))
    (cluster.folder / "shown.pem").write_text(shown)
    # The nearest that a stranger can get: the same name and dates, signed with a key of its own.
    cluster.head.run("openssl", "genpkey", "-algorithm", "ed25519", "-out", "own.key").succeeds()
    cluster.head.run(
        "openssl", "x509", "-in", "shown.pem", "-signkey", "own.key", "-preserve_dates", "-out", "own.pem"
    ).succeeds()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cluster.folder / "own.pem", cluster.folder / "own.key")
    context.set_alpn_protocols(["h2"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        client = cluster.head.start("rdv", "status", "--uri", server.uri_at(f"127.0.0.1:{listener.getsockname()[1]}"))
        with listener.accept()[0] as connection, pytest.raises((ssl.SSLError, ConnectionError)):
            context.wrap_socket(connection, server_side=True)
    client.stop()
