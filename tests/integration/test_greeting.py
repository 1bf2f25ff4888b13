"""Who gets past the greeting: a plain gRPC client with TLS does; other releases, and streams without TLS, do not."""

import base64
import contextlib
import json
import re
import shutil
import socket
import ssl
import subprocess
import threading

import pytest
from harness import BUILD, SOURCE, compile_c
from harness.agent import Agent
from harness.process import PATIENCE

PROTOCOL = 3
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM, END_HEADERS = 1, 4
# As gRPC writes it into the trailers: the name, the value's length, and the value.
UNAUTHENTICATED = b"grpc-status\x0216"
PUBLISH = """
    requests { lease: 7 open_lease {} }
    requests { lease: 7 id: 1 publish { name: "port" value: "here" persistent: true } }"""


def protoc(action, message, data):
    command = ["protoc", f"--{action}=rdv.v1.{message}", f"-I{SOURCE}/proto", "rdv/v1/rdv.proto"]
    return subprocess.run(command, input=data, capture_output=True, check=True, timeout=PATIENCE).stdout


def grpc_message(message, text):
    data = protoc("encode", message, text.encode())
    return len(data).to_bytes(5, "big") + data


def http2_frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + payload


def http2_frames(stream):
    while len(head := stream.read(9)) == 9:
        yield head[3], head[4], int.from_bytes(head[5:], "big"), stream.read(int.from_bytes(head[:3], "big"))


def http2_headers(stream, fields):
    block = b"".join(
        bytes([0, len(name), *name.encode(), len(value), *value.encode()]) for name, value in fields.items()
    )
    return http2_frame(HEADERS, END_HEADERS, stream, block)


class PlainClient(contextlib.ExitStack):
    """An Attach stream that uses none of rdv's code. Messages are in protobuf's text format."""

    def __init__(self, port, certificate=None):
        super().__init__()
        self.socket = self.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE))
        if certificate:
            context = ssl.create_default_context(cafile=certificate)
            # From Python 3.13 on, that wants more of a certificate than gRPC's libraries do.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            context.set_alpn_protocols(["h2"])
            self.socket = self.enter_context(context.wrap_socket(self.socket, server_hostname="rdv-server"))
        request = {":method": "POST", ":scheme": "https" if certificate else "http", ":authority": "rdv-server"}
        request |= {":path": "/rdv.v1.Rendezvous/Attach", "te": "trailers", "content-type": "application/grpc"}
        self.socket.sendall(PREFACE + http2_frame(SETTINGS, 0, 0) + http2_headers(1, request))
        self.trailers = b""
        self.messages = self._read(self.enter_context(self.socket.makefile("rb")))

    def send(self, text):
        self.socket.sendall(http2_frame(DATA, 0, 1, grpc_message("Upstream", text)))

    def _read(self, stream):
        data = b""
        for kind, flags, _, payload in http2_frames(stream):
            if kind == HEADERS and flags & END_STREAM:
                self.trailers = payload
                return
            data += payload if kind == DATA else b""
            while len(data) >= (end := 5 + int.from_bytes(data[1:5], "big")):
                yield " ".join(protoc("decode", "Downstream", data[5:end]).decode().split())
                data = data[end:]


def run_documented_recipe(cluster, server, flags=()):
    """Runs the commands in docs/reference/server.md that write the certificate to trust."""
    section = (SOURCE / "docs/reference/server.md").read_text().partition("## A gRPC client of your own")[2]
    from_secret, from_uri = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[:2]
    return cluster.head.run("bash", "-ec", from_uri if flags else from_secret, env={"URI": server.uri})


@contextlib.contextmanager
def attached(cluster, *flags):
    server = cluster.server("--listen", "127.0.0.1:0", *flags)
    run_documented_recipe(cluster, server, flags).succeeds()
    with PlainClient(server.port, cluster.folder / "server.pem") as client:
        greeting = next(client.messages)
        assert f"protocol: {PROTOCOL}" in greeting and "refusal" not in greeting
        yield server, client


@pytest.mark.parametrize("flags", [[], ["--tls"]], ids=["default", "tls"])
def test_a_plain_client_gets_in_as_the_docs_say(cluster, flags):
    with attached(cluster, *flags) as (server, client):
        client.send(f'hello {{ secret: "{server.secret}" protocol: {PROTOCOL} }} {PUBLISH}')
        assert "error" not in next(message for message in client.messages if "calls { lease: 7 id: 1 }" in message)
    assert cluster.rdv("lookup", "port").succeeds().stdout == "here\n"


def test_the_documented_recipe_trusts_no_server_with_another_secret(cluster):
    server = cluster.server("--listen", "127.0.0.1:0")
    server.uri = server.uri.replace(server.secret, "0" * 32)
    assert run_documented_recipe(cluster, server).wait() != 0
    assert not (cluster.folder / "server.pem").exists()


@pytest.mark.parametrize(("protocol", "age"), [(0, "an earlier"), (PROTOCOL + 1, "a later")])
def test_the_calls_of_another_release_are_refused_and_have_no_effect(cluster, protocol, age):
    with attached(cluster) as (server, client):
        client.send(f'hello {{ secret: "{server.secret}" protocol: {protocol} }} {PUBLISH}')
        [refusal] = client.messages
    assert f'id: 1 }} error {{ code: UNSUPPORTED message: "this client is of {age} release' in refusal
    assert "welcome" not in refusal and "notice" not in refusal and UNAUTHENTICATED in client.trailers
    assert cluster.status()["names"] == []


@pytest.mark.parametrize("calls", ["", "requests { lease: 7 id: 1 await_step {} }"], ids=["idle", "running job"])
def test_a_client_of_another_release_that_would_show_no_error_gets_a_notice(cluster, calls):
    with attached(cluster) as (server, client):
        client.send(f'hello {{ secret: "{server.secret}" }} {calls}')
        [refusal] = client.messages
    assert 'notice: "this client is of an earlier release' in refusal and UNAUTHENTICATED in client.trailers


@pytest.mark.parametrize("sends_secret", [False, True], ids=["silent", "eager"])
def test_without_tls_the_greeting_says_so_and_the_stream_ends(cluster, sends_secret):
    server = cluster.server("--listen", "127.0.0.1:0")
    with PlainClient(server.port) as client:
        if sends_secret:
            client.send(f'hello {{ secret: "{server.secret}" protocol: {PROTOCOL} }} {PUBLISH}')
        greeting, notice = client.messages
    assert server.identity in greeting and re.search('refusal: "[^"]*only over TLS', greeting)
    # A notice beside the greeting means "try again", as a standby's does.
    assert "notice" not in greeting and re.match('notice: "[^"]*only over TLS', notice)
    assert UNAUTHENTICATED in client.trailers and cluster.status()["names"] == []


def test_without_tls_the_stream_has_ended_before_a_client_can_answer_the_greeting(cluster):
    server = cluster.server("--listen", "127.0.0.1:0")
    for _ in range(20):
        with PlainClient(server.port) as client:
            while server.identity.encode() not in (packet := client.socket.recv(65536)):
                assert packet
            assert UNAUTHENTICATED in packet


class OtherRelease:
    """Greets each stream as a server with another protocol does, and records the messages that it is sent."""

    IDENTITY, SECRET = "1" * 16, "2" * 32

    def __init__(self, cluster, protocol, tls):
        self.greetings, self.received = 0, b""
        self._greeting = grpc_message(
            "Downstream", f'greeting {{ server_id: "{self.IDENTITY}" host: "elder" pid: 42 protocol: {protocol} }}'
        )
        self._context, pin = self._make_certificate(cluster) if tls else (None, "")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.uri = f"rdv://127.0.0.1:{self._listener.getsockname()[1]}/{self.IDENTITY}{pin}/{self.SECRET}"
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join(PATIENCE)
        self._listener.close()

    @staticmethod
    def _make_certificate(cluster):
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=rdv-server"
        cluster.head.run("openssl", *request.split(), "-keyout", "own.key", "-out", "own.pem").succeeds()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cluster.folder / "own.pem", cluster.folder / "own.key")
        context.set_alpn_protocols(["h2"])
        der = ssl.PEM_cert_to_DER_cert((cluster.folder / "own.pem").read_text())
        return context, "." + base64.urlsafe_b64encode(der).decode().rstrip("=")

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                raw = self._listener.accept()[0]
                raw.settimeout(PATIENCE)
                with raw, contextlib.suppress(OSError):
                    self._greet(self._context.wrap_socket(raw, server_side=True) if self._context else raw)

    def _greet(self, connection):
        with connection, connection.makefile("rb") as stream:
            if stream.read(len(PREFACE)) != PREFACE:
                return
            connection.sendall(http2_frame(SETTINGS, 0, 0))
            for kind, _, number, payload in http2_frames(stream):
                if kind == HEADERS:
                    self.greetings += 1
                    connection.sendall(http2_headers(number, {":status": "200", "content-type": "application/grpc"}))
                    connection.sendall(http2_frame(DATA, 0, number, self._greeting))
                elif kind == DATA:
                    self.received += payload


@pytest.fixture(params=[(0, False), (0, True), (2, True), (PROTOCOL + 1, True)], ids=["0.1", "0.1 tls", "0.2", "later"])
def other_release(request, cluster):
    protocol, tls = request.param
    with contextlib.closing(OtherRelease(cluster, protocol, tls)) as server:
        server.age = "an earlier" if protocol < PROTOCOL else "a later"
        cluster.uri_file.write_text(server.uri + "\n")
        yield server


def test_a_server_of_another_release_is_refused_at_its_first_greeting(cluster, other_release):
    refusal = f"the server at 127.0.0.1:[0-9]+ is of {other_release.age} release of rdv"
    command = cluster.rdv("lookup", "--wait", "port", env={"RDV_AUTOSTART": 1}).fails(refusal, status=1)
    assert len(command.stderr.splitlines()) == 1 and other_release.greetings == 1
    cluster.head.run(compile_c("plain_client.c"), "lookup", "port", 1).fails("UNSUPPORTED: " + refusal)
    assert other_release.received == b"" and cluster.uri_file.read_text().strip() == other_release.uri


def test_a_running_server_of_another_release_keeps_its_uri_file_and_its_state(cluster, other_release):
    cluster.head.run("rdv-server", "--report-uri", cluster.uri_file).fails(
        r"belongs to the rdv-server on elder \(pid 42"
    )

    cluster.server("--state", "state", uri_file=cluster.folder / "first").stop()
    claim = cluster.folder / "state.servers/1"
    claim.write_text(f"host elder\npid 42\nuri {other_release.uri}\n")
    before = (cluster.folder / "state").read_bytes()
    cluster.head.run("rdv-server", "--state", "state").fails("in use by the rdv-server on elder")
    assert (cluster.folder / "state").read_bytes() == before and list(claim.parent.iterdir()) == [claim]


@pytest.mark.parametrize(("hello", "age"), [("", "an earlier"), ('{"hello":{"protocol":99}}\n', "a later")])
def test_the_agent_refuses_each_call_of_another_releases_library(cluster, hello, age):
    cluster.server()
    with Agent(cluster, "agent"), socket.socket(socket.AF_UNIX) as library:
        library.settimeout(PATIENCE)
        library.connect(str(cluster.folder / "agent"))
        library.sendall(f'{hello}{{"lease":"5","openLease":{{}}}}\n'.encode())
        with library.makefile() as lines:
            assert json.loads(next(lines)) == {"greeting": {"protocol": PROTOCOL}}
            for number, call in enumerate(['"publish":{"name":"port"}', '"enterFence":{"queue":true}'], 1):
                library.sendall(f'{{"lease":"5","id":"{number}",{call}}}\n'.encode())
                [reply] = json.loads(next(lines))["replies"]
                assert reply["calls"] == [{"lease": "5", "id": str(number)}] and reply["error"]["code"] == "UNSUPPORTED"
                assert f"librdvclient is of {age} release" in reply["error"]["message"]
        assert cluster.status()["names"] == []


OTHER_AGENT = """#!/usr/bin/python3
import os, socket
print("started", file=open("starts", "a"), flush=True)
if os.fork() == 0:
    listener = socket.socket(fileno=3)
    listener.setblocking(True)
    connection = listener.accept()[0]
    connection.recv(65536)
    connection.sendall(b'%s\\n')
"""


@pytest.mark.parametrize(
    ("first_line", "age"),
    [('{"notice":"the agent has dropped this client"}', "an earlier"), ('{"greeting":{"protocol":99}}', "a later")],
)
def test_the_library_refuses_another_releases_agent_and_starts_no_second(cluster, first_line, age):
    cluster.server()
    for name in ("lib", "bin"):
        (cluster.folder / name).mkdir()
    shutil.copy(BUILD / "lib/librdvclient.so.0", cluster.folder / "lib")
    (cluster.folder / "bin/rdv").write_text(OTHER_AGENT % first_line)
    (cluster.folder / "bin/rdv").chmod(0o755)
    client = cluster.head.run(compile_c("plain_client.c"), "publish", "port", 1, env={"LD_LIBRARY_PATH": "lib"})
    client.fails(f"^UNSUPPORTED: .* agent is of {age} release")
    assert len(client.stderr.splitlines()) == 1 and (cluster.folder / "starts").read_text() == "started\n"
